//! `--attach`: the files that a table names.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::writers::zip;
use super::{converted, doubted, types, with_files};
use crate::buckets::Bucket;
use crate::support::{Sandbox, to_lines};

/// In base64, the files hold `AQ==`, `Ag==` and `Aw==`.
fn with_table(name: &str, table: &str) -> Sandbox {
    let table = (&*format!("in/{name}"), table.as_bytes());
    with_files(&[table, ("in/a.png", &[1]), ("in/sub/b.png", &[2]), ("in-secret/c.png", &[3])])
}

#[test]
fn a_path_starts_from_the_folder_of_its_table() {
    let sandbox = with_table("t.csv", "\u{feff}file;n\r\n./a.png;1\r\nsub\\b.png;2\r\nsub/../a.png;3\r\n");
    let expected = json!([
        {"file": "./a.png", "n": 1, "image": "AQ=="},
        {"file": "sub\\b.png", "n": 2, "image": "Ag=="},
        {"file": "sub/../a.png", "n": 3, "image": "AQ=="},
    ]);
    let files = sandbox.files("in");
    sandbox.write("in.zip", zip(&Vec::from_iter(files.iter().map(|(name, bytes)| (&**name, &**bytes)))));
    sandbox.write("apart/t.csv", &files["t.csv"]);
    for input in ["in/t.csv", "in", "in.zip", "apart --attach-root in", "apart --attach-root in.zip"] {
        assert_eq!(
            converted(&sandbox, &format!("{input} --attach file=image --strict"), &[]),
            expected,
            "{input}"
        );
    }
    assert_eq!(
        converted(&sandbox, "in --attach file=image --columns image", &[])[1],
        json!({"image": "Ag=="})
    );
    assert_eq!(converted(&sandbox, "in --attach file=file", &[])[1], json!({"file": "Ag==", "n": 2}));
    assert_eq!(converted(&sandbox, "in --attach file=image --where n=2", &[]), json!([expected[1]]));
    doubted(&sandbox, "in/t.csv", &["`file` only points at files", "--attach file=data"]);
    sandbox.run("convert ds -o again --attach file=copy --attach-root in").ok();
    assert_eq!(sandbox.samples("again")[1]["copy"], "Ag==");
    for (flags, text) in [
        ("fiel=image", "fiel"),
        ("file", "file_name=image"),
        ("file=n", "the table has that column"),
        ("file=a --attach n=a", "twice"),
        ("file=a --attach-root nowhere", "nowhere"),
    ] {
        sandbox.run(&format!("convert in -o bad --attach {flags}")).exits(2, &[text]);
    }
}

#[test]
fn a_list_of_paths_becomes_a_list_of_files() {
    let rows = [json!({"f": ["a.png", "sub/b.png"]}), json!({"f": []}), json!({"f": null})];
    let sandbox = with_table("t.jsonl", &to_lines(&rows));
    let samples = converted(&sandbox, "in/t.jsonl --attach f=f", &[]);
    assert_eq!(samples, json!([{"f": ["AQ==", "Ag=="]}, {"f": []}, {"f": null}]));
    assert_eq!(types(&sandbox), ["list<binary>"]);
}

#[test]
fn a_missing_file_is_a_bad_record() {
    let sandbox = with_table("t.csv", "file,n\na.png,1\ngone.png,2\n,3\nsub,4\nsub/b.png,5\n");
    let convert = "in/t.csv --attach file=image --columns n,image";
    sandbox.run(&format!("convert {convert} -o ds")).exits(1, &["t.csv", "3", "`gone.png` is missing"]);
    assert!(!sandbox.path("ds").exists());
    let samples = converted(&sandbox, &format!("{convert} --rejects bad"), &["names no file"]);
    assert_eq!(samples, json!([{"n": 1, "image": "AQ=="}, {"n": 5, "image": "Ag=="}]));
    assert!(sandbox.read("bad").starts_with(br#"{"file":"gone.png","n":2}"#));
    let samples = converted(&sandbox, &format!("{convert} --allow-missing"), &[]);
    assert_eq!((&samples[1], &samples[4]["image"]), (&json!({"n": 2, "image": null}), &json!("Ag==")));
}

#[test]
fn a_name_that_may_differ_only_in_its_unicode_form_is_said_to() {
    for (stored, named, form) in [("\u{e9}", "e\u{301}", "form NFC"), ("e\u{301}", "\u{e9}", "form NFD")] {
        let sandbox = with_table("t.csv", &format!("file,n\n{named}.png,1\n"));
        sandbox.write(&format!("in/{stored}.png"), [1]);
        sandbox.run("convert in/t.csv --attach file=image -o ds").exits(1, &["is missing", form]);
    }
}

#[test]
fn no_path_leads_out_of_the_folder() {
    let sandbox = with_table("t.jsonl", "");
    symlink("../in-secret", sandbox.path("in/folder")).unwrap();
    symlink("../in-secret/c.png", sandbox.path("in/out.png")).unwrap();
    symlink("sub/b.png", sandbox.path("in/within.png")).unwrap();
    let absolute = |name| sandbox.path(name).display().to_string();
    let secret = absolute("in-secret/c.png");
    let relative = [
        "../in-secret/c.png",
        "..\\in-secret\\c.png",
        "sub/../../in-secret/c.png",
        "folder/c.png",
        "out.png",
    ];
    let others =
        [absolute("in/../in-secret/c.png"), absolute("in/out.png"), format!("file://{secret}"), secret];
    for path in relative.into_iter().chain(others.iter().map(String::as_str)) {
        sandbox.write("in/t.jsonl", to_lines(&[json!({"f": path})]));
        let cause = if path.starts_with("file:") { "neither a path nor" } else { "leads out of" };
        sandbox
            .run("convert in/t.jsonl -o ds --attach f=image --allow-missing")
            .exits(1, &["t.jsonl:1", cause]);
    }
    sandbox.write("in/t.jsonl", to_lines(&[json!({"f": absolute("in/a.png")}), json!({"f": "within.png"})]));
    assert_eq!(converted(&sandbox, "in/t.jsonl --attach f=f", &[]), json!([{"f": "AQ=="}, {"f": "Ag=="}]));
}

#[test]
fn the_links_of_a_download_cache_are_followed() {
    let sandbox = with_files(&[("blobs/1", b"f\na.png\n"), ("blobs/2", &[1]), ("snapshot/.keep", b"")]);
    symlink("../blobs/1", sandbox.path("snapshot/t.csv")).unwrap();
    symlink("../blobs/2", sandbox.path("snapshot/a.png")).unwrap();
    assert_eq!(converted(&sandbox, "snapshot/t.csv --attach f=f", &[]), json!([{"f": "AQ=="}]));
}

#[test]
fn files_are_attached_from_a_bucket() {
    let bucket = Bucket::new();
    bucket.put("in/a b.png", [1]);
    bucket.put("other/b.png", [2]);
    let bad = ["gone.png", "../other/b.png", ".", "a\u{7}.png", &bucket.url("in/../other/b.png")]
        .map(str::to_owned);
    let paths = ["a b.png".to_owned(), bucket.url("other/b.png")].into_iter().chain(bad);
    let table = to_lines(&Vec::from_iter(paths.map(|path| json!({"f": path}))));
    bucket.put("in/t.jsonl", table.as_bytes());
    bucket.sandbox.write("t.jsonl", table);
    for input in ["s3:in/t.jsonl", "s3:in", "t.jsonl --attach-root s3:in"] {
        let convert = format!("convert {input} -o ds --overwrite --attach f=f --on-error skip");
        bucket.run(&convert).exits(0, &["`gone.png` is missing", "leads out of"]);
        assert_eq!(bucket.samples("ds"), [json!({"f": "AQ=="}), json!({"f": "Ag=="})], "{input}");
    }
}

#[test]
fn a_run_goes_on_only_if_its_attached_files_are_the_same() {
    let sandbox = Sandbox::new();
    let content = |seed: u64| {
        let mut bytes = vec![0; 100_000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    (0..40).for_each(|number| sandbox.write(&format!("in/{number}.png"), content(number)));
    sandbox.write("in/t.jsonl", to_lines(&Vec::from_iter((0..40).map(|n| json!({"f": format!("{n}.png")})))));
    let convert =
        |name: &str| sandbox.run(&format!("convert in/t.jsonl --attach f=image --shard-size 1MB -o {name}"));
    // A large value needs a page. A commit that cannot write it leaves all shards and their records.
    sandbox.write("in/39.png", content(39).repeat(11));
    for name in ["same", "changed"] {
        sandbox.write(&format!("{name}/pages"), "in the way");
        assert_ne!(convert(name).code, 0);
        fs::remove_file(sandbox.path(&format!("{name}/pages"))).unwrap();
    }
    convert("whole").ok();
    convert("same").exits(0, &["continuing after"]);
    assert!(sandbox.files("same") == sandbox.files("whole"));

    sandbox.write("in/0.png", [1]);
    convert("changed").exits(0, &["starts afresh"]);
    assert_eq!(sandbox.samples("changed --limit 1")[0]["image"], "AQ==");
}
