use std::process::Command;

use serde_json::json;

use super::families;
use crate::support::{Output, Sandbox, documents, to_lines};

#[test]
fn an_unknown_column_lists_the_known_ones() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&[json!({ "text": "a", "meta": { "url": "b" } })]));
    for name in ["txt", "meta.uri", "text.url"] {
        let expected = [&format!("there is no column `{name}`"), "meta, meta.url, text"];
        sandbox.run(&format!("dedup in.jsonl -o out --on text,{name}")).exits(2, &expected);
    }
    sandbox.run("dedup in.jsonl --dry-run --columns txt").exits(2, &["there is no column `txt`"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("in.jsonl", &["a"]);
    let before = sandbox.files("");
    for (flags, message) in [
        ("", "--output"),
        ("--dry-run --threshold 0.5", "--near"),
        ("--dry-run --near --threshold 0", "above 0"),
        ("--dry-run --max-duplicates 5", "from 0 to 1"),
        ("--dry-run --on id,text --against in.jsonl --against-on text", "as many"),
        ("--dry-run --report ./in.jsonl", "would overwrite"),
    ] {
        sandbox.run(&format!("dedup in.jsonl {flags}")).exits(2, &[message]);
    }
    sandbox.run("dedup *.jsonl --dry-run --report in.jsonl").exits(2, &["would overwrite"]);
    assert_eq!(sandbox.files(""), before);
}

#[test]
fn an_existing_dataset_is_kept_unless_a_new_version_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("in.jsonl", &["a", "a"]);
    sandbox.run("convert in.jsonl -o out").ok();
    sandbox.run("dedup in.jsonl --on text -o out").exits(2, &["--overwrite"]);
    assert_eq!(sandbox.json("dedup in.jsonl --on text -o out --overwrite")["version"], 2);
    assert_eq!((sandbox.samples("out@1").len(), sandbox.samples("out").len()), (2, 1));
}

#[test]
fn a_dataset_can_be_its_own_input_or_reference() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("old.jsonl", &["a", "b", "a"]);
    sandbox.write_texts("new.jsonl", &["b", "c", "c"]);
    sandbox.run("convert old.jsonl -o out").ok();
    sandbox.run("dedup out --on text -o out --overwrite").ok();
    sandbox.run("dedup new.jsonl --on text --against out -o out --append").ok();
    assert_eq!(sandbox.samples("out --columns text"), ["a", "b", "c"].map(|text| json!({ "text": text })));
}

#[test]
fn empty_input_gives_an_empty_dataset_and_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox
        .run("dedup in.jsonl --on text --near --against in.jsonl -o out")
        .exits(0, &["the input is empty"]);
    assert_eq!(sandbox.json("info out")["samples"], 0);
}

#[test]
fn a_bad_record_stops_the_run_or_is_skipped_once() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1}\n{\"a\":\n{\"a\":1}\n{\"a\":2}\n");
    sandbox
        .run("dedup in.jsonl -o out --report report --scratch .")
        .exits(1, &["in.jsonl:2", "--on-error skip"]);
    assert_eq!(Vec::from_iter(sandbox.files("").into_keys()), ["in.jsonl"]);

    let output = sandbox.run("dedup in.jsonl -o out --rejects rejects --json").exits(0, &[]);
    assert_eq!((output.stderr.matches("in.jsonl:2").count(), &output.json()["skipped"]), (1, &json!(1)));
    assert_eq!(sandbox.read("rejects"), b"{\"a\":\n");
    assert_eq!(sandbox.samples("out"), [json!({ "a": 1 }), json!({ "a": 2 })]);
}

/// Runs the binary where no file can grow past `blocks` of 512 bytes, as on a disk that is full.
fn run_with_little_room(sandbox: &Sandbox, blocks: u64, arguments: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""),
        "sh",
        env!("CARGO_BIN_EXE_shardctl"),
    ]);
    shell.args(arguments.split(' ')).current_dir(sandbox.path("")).output().unwrap().into()
}

#[test]
fn a_full_scratch_disk_stops_the_run_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("in.jsonl", &families(500, 1));
    let command = "dedup in.jsonl --near -o out --report report --scratch .";
    run_with_little_room(&sandbox, 64, command).exits(3, &["scratch folder", "--scratch"]);
    assert_eq!(Vec::from_iter(sandbox.files("").into_keys()), ["in.jsonl"]);
    sandbox
        .run("dedup in.jsonl -o out --scratch absent")
        .exits(3, &["absent: cannot use the scratch folder"]);
}

#[test]
fn a_run_that_was_cut_off_continues_with_the_same_result() {
    let sandbox = Sandbox::new();
    let mut samples: Vec<_> = (0..60).flat_map(|step| documents(step * 80..step * 80 + 100)).collect();
    // Its shard is the first that is too large to be written.
    samples.push(json!({ "id": 0, "text": super::prose(150_000, 1) }));
    samples.extend(documents(4700..5000));
    sandbox.write("in.jsonl", to_lines(&samples));
    let command = "dedup in.jsonl --block-size 16KiB --shard-size 64KiB -o";
    run_with_little_room(&sandbox, 800, &format!("{command} resumed")).exits(3, &["resumed"]);
    assert!(!sandbox.path("resumed/manifest.json").exists());
    sandbox.run(&format!("{command} resumed")).exits(0, &["continuing after"]);
    assert_eq!(sandbox.json(&format!("{command} unbroken"))["kept"], 5001);
    assert_eq!(sandbox.files("resumed"), sandbox.files("unbroken"));
}

#[test]
fn a_run_that_was_cut_off_continues_with_the_same_cuts() {
    let (sandbox, header) = (Sandbox::new(), super::prose(2000, 0));
    let mut texts = Vec::from_iter((1..200).map(|seed| format!("{header} {}", super::prose(300, seed))));
    // Its shard is the first that is too large to be written.
    texts.insert(190, super::prose(150_000, 200));
    sandbox.write_texts("in.jsonl", &texts);
    let command = "dedup in.jsonl --on text --passages 10kB --block-size 16KiB --shard-size 64KiB -o";
    run_with_little_room(&sandbox, 800, &format!("{command} resumed")).exits(3, &["resumed"]);
    sandbox.run(&format!("{command} resumed")).exits(0, &["continuing after"]);
    assert_eq!(sandbox.json(&format!("{command} unbroken"))["passages"]["shortened"], 198);
    assert_eq!(sandbox.files("resumed"), sandbox.files("unbroken"));
}
