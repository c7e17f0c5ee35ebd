//! Folders of media: pairs of files, columns from paths, image folders and class names.

use serde_json::json;

use super::writers::{tar, zip};
use super::{converted, doubted, with_files};
use crate::support::{Sandbox, to_lines};

#[test]
fn files_with_one_stem_give_what_webdataset_gives() {
    let files: [(&str, &[u8]); 8] = [
        ("a-b.JPG", &[1]),
        ("a-b.cls", b"7\n"),
        ("a.cls", b"3"),
        ("a.jpg", &[2]),
        ("a.json", b"\xef\xbb\xbf{\"k\": 1}\r\n"),
        ("v1.0/a.cls", b"4"),
        ("v1.0/a.png", &[3]),
        ("v1.0/a.seg.png", &[4]),
    ];
    let sandbox = with_files(&[("in.tar", &tar(&files)), ("in/README.md", b"Hello"), ("in/._a.jpg", b"")]);
    files.iter().for_each(|(name, bytes)| sandbox.write(&format!("in/{name}"), bytes));
    let expected = converted(&sandbox, "in.tar", &[]);
    assert_eq!(
        expected[1],
        json!({"__key__": "a", "jpg": "Ag==", "cls": 3, "json": {"k": 1}, "png": null, "seg.png": null})
    );
    for input in ["in", "in.tar"] {
        assert_eq!(converted(&sandbox, &format!("{input} --group-by-stem --strict"), &[]), expected);
    }
    sandbox.run("convert in -o other").exits(2, &["--group-by-stem"]);
    sandbox.run("convert in -o other --group-by-stem --format csv").exits(2, &["whole files"]);
}

#[test]
fn half_a_pair_is_a_bad_record() {
    let sandbox =
        with_files(&[("in/a.jpg", &[1]), ("in/a.txt", b"one"), ("in/b.jpg", &[2]), ("in/c.txt", b"three")]);
    sandbox.run("convert in -o ds --group-by-stem").exits(1, &["b.jpg has no `txt` file", "--allow-missing"]);
    let samples = converted(&sandbox, "in --group-by-stem --on-error skip", &["c.txt has no `image` file"]);
    assert_eq!(samples, json!([{"__key__": "a", "jpg": "AQ==", "txt": "one"}]));
    let samples = converted(&sandbox, "in --group-by-stem --allow-missing --columns txt", &[]);
    assert_eq!(samples, json!([{"txt": "one"}, {"txt": null}, {"txt": "three"}]));
}

#[test]
fn a_pattern_chooses_files_and_makes_columns() {
    let sandbox = with_files(&[
        ("in/x/cat (1)_7.0.png", &[1]),
        ("in/x/cat (1)_7.0.txt", b"one"),
        ("in/y/z/dog_8.0.png", &[2]),
        ("in/y/z/dog_8.0.txt", b"two"),
        ("rows/en/0.jsonl", b"{\"n\":1}"),
    ]);
    let flags = "--format files --path-pattern **/{label}_{n}.?.png --columns label,n";
    let samples = doubted(&sandbox, &format!("in {flags}"), &["passed over 2 files"]);
    assert_eq!(samples, json!([{"label": "cat (1)", "n": "7"}, {"label": "dog", "n": "8"}]));
    let samples = converted(&sandbox, "in --group-by-stem --key-ends last-dot --path-pattern {top}/**", &[]);
    assert_eq!(samples[1], json!({"__key__": "y/z/dog_8.0", "png": "Ag==", "txt": "two", "top": "y"}));
    assert_eq!(converted(&sandbox, "rows --path-pattern {lang}/*", &[]), json!([{"n": 1, "lang": "en"}]));
    for (pattern, text) in
        [("{a", "not closed"), ("{a}/{a}", "already"), ("{data}/*", "already"), ("*", "no file matches")]
    {
        sandbox.run(&format!("convert in -o bad --format files --path-pattern {pattern}")).exits(2, &[text]);
    }
}

#[test]
fn an_image_folder_has_classes_or_tables() {
    let sandbox = with_files(&[
        ("classes/train/yes/a.wav", &[1]),
        ("classes/val/no/b.WAV", &[2]),
        ("classes/notes.txt", b""),
        (
            "tables/test/metadata.jsonl",
            br#"{"file_name": "b.mp4", "text": "two", "mask_file_name": "m.png"}"#,
        ),
        ("tables/test/b.mp4", &[2]),
        ("tables/test/m.png", &[3]),
        ("tables/train/metadata.csv", b"text,file_name\none,x/a.mp4\n"),
        ("tables/train/x/a.mp4", &[1]),
    ]);
    let expected = json!([
        {"path": "train/yes/a.wav", "data": "AQ==", "split": "train", "label": "yes"},
        {"path": "val/no/b.WAV", "data": "Ag==", "split": "validation", "label": "no"},
    ]);
    assert_eq!(converted(&sandbox, "classes --format imagefolder", &["notes.txt"]), expected);
    let expected = json!([
        {"path": "test/b.mp4", "data": "Ag==", "text": "two", "mask": "Aw==", "split": "test"},
        {"path": "train/x/a.mp4", "data": "AQ==", "text": "one", "mask": null, "split": "train"},
    ]);
    let arguments = "tables --format imagefolder --columns path,data,text,mask,split";
    assert_eq!(converted(&sandbox, &format!("{arguments} --strict"), &[]), expected);
    sandbox.write("tables/train/forgotten.mp4", "");
    assert_eq!(doubted(&sandbox, arguments, &["no table names: train/forgotten.mp4"]), expected);
    sandbox.write("tables/train/metadata.csv", "text,file\none,x/a.mp4\n");
    sandbox
        .run("convert tables --format imagefolder -o bad")
        .exits(1, &["metadata.csv", "no column `file_name`"]);
}

#[test]
fn tasks_share_out_the_samples_of_a_folder() {
    let (sandbox, mut rows) = (Sandbox::new(), Vec::new());
    for number in 0..60 {
        sandbox.write(&format!("in/{number}.png"), [number]);
        sandbox.write(&format!("in/{number}.txt"), "caption");
        rows.push(json!({"f": format!("{number}.png")}));
    }
    sandbox.write("t.jsonl", to_lines(&rows));
    for (case, input) in
        ["in --group-by-stem", "t.jsonl --attach f=image --attach-root in"].iter().enumerate()
    {
        for task in 0..3 {
            let samples =
                sandbox.json(&format!("convert {input} -o {case} --task {task}/3"))["samples"].as_u64();
            assert!((15..25).contains(&samples.unwrap()), "{input}: {samples:?}");
        }
        sandbox.run(&format!("index {case}")).ok();
        assert_eq!(json!(sandbox.samples(&case.to_string())), converted(&sandbox, input, &[]));
    }
}

#[test]
fn large_files_are_streamed_from_every_layout_except_lists() {
    let video = Vec::from_iter((0..=250).cycle().take(17 << 20));
    let sandbox = with_files(&[
        ("in/metadata.jsonl", br#"{"file_name": "a.mp4", "all": ["a.mp4"]}"#),
        ("in/a.mp4", &video),
        ("in.zip", &zip(&[("a.mp4", &video)])),
    ]);
    let layouts = [
        "in --format imagefolder",
        "in/metadata.jsonl --attach file_name=data",
        "in/a.mp4 --group-by-stem",
        "in.zip",
    ];
    for (case, input) in layouts.iter().enumerate() {
        sandbox.run(&format!("convert {input} -o ds --overwrite")).ok();
        sandbox.run(&format!("export ds -o {case} --format files")).ok();
        assert!(sandbox.read(&format!("{case}/a.mp4")) == video, "{input}");
    }
    let list = "convert in/metadata.jsonl --attach all=all -o list";
    sandbox.run(&format!("{list} --max-sample-size 16MiB")).exits(1, &["size limit"]);
    assert!(sandbox.json(list)["raw_bytes"].as_u64() > Some(17 << 20));

    // These take no room on the disk, and would take more memory than there is.
    std::fs::File::create(sandbox.path("in/a.mp4")).unwrap().set_len(600 << 20).unwrap();
    sandbox.write("in/many.jsonl", json!({"all": vec!["a.mp4"; 8]}).to_string());
    sandbox.run_capped("convert in/many.jsonl --attach all=all -o many").exits(1, &["size limit"]);
}

#[test]
fn info_names_the_classes_of_a_label_column() {
    let sandbox = with_files(&[("in/dog/1.png", &[1]), ("in/dog/2.png", &[2]), ("in/\u{1b}cat/1.png", &[3])]);
    sandbox.run("convert in -o ds").ok();
    let info = sandbox.json("info ds");
    assert_eq!(info["class_names"], json!({"label": ["\u{1b}cat", "dog"]}));
    assert!(!sandbox.run("info ds").exits(0, &["classes", "cat, dog"]).stdout.contains('\u{1b}'));
    // A part of the data has the same schema, though it lacks a class.
    sandbox.write("schema.json", info.to_string());
    sandbox.run("select ds --where label='dog' --name dogs").ok();
    assert_eq!(sandbox.json("info ds@dogs")["class_names"], json!({"label": ["dog"]}));
    sandbox.run("verify ds@dogs --expect-schema schema.json").ok();
    sandbox.shards("ds").iter().for_each(|shard| sandbox.write(shard, ""));
    sandbox.run("info ds").exits(0, &["the labels cannot be read", "samples"]);
}
