//! Slips on the command line that would otherwise do harm without a word.

use crate::support::{Sandbox, documents, to_lines};

fn with_dataset() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("raw/a.jsonl", to_lines(&documents(0..10)));
    sandbox.run("convert raw -o ds").ok();
    sandbox
}

#[test]
fn every_file_that_a_shell_puts_after_against_is_a_reference() {
    let sandbox = with_dataset();
    sandbox.write("t1.jsonl", to_lines(&documents(0..2)));
    sandbox.write("t2.jsonl", to_lines(&documents(8..15)));
    sandbox.run("dedup ds --against t1.jsonl t2.jsonl -o clean").ok();
    assert_eq!(sandbox.samples("clean"), documents(2..8));
}

#[test]
fn a_gate_that_cannot_fail_says_so() {
    let sandbox = with_dataset();
    sandbox.write("empty.jsonl", "");
    sandbox.write("other.jsonl", "{\"id\":1,\"question\":\"why\"}\n");
    let gate = |flags: &str| sandbox.run(&format!("dedup ds --dry-run --json --max-duplicates {flags}"));
    gate("0 --on text --against empty.jsonl").exits(0, &["--against holds no sample"]);
    gate("0 --against other.jsonl").exits(0, &["only one side", "`question`, `text`"]);
    assert_eq!(gate("1").exits(0, &["never fails"]).json()["ok"], true);
    let failed = gate("0 --against raw").exits(1, &[]);
    assert!(failed.json()["ok"] == false && !failed.stderr.contains("warning"));
}

#[test]
fn a_mistyped_destination_makes_no_folder() {
    let sandbox = with_dataset();
    let before = sandbox.files("");
    sandbox.run("upload ds s3:/bucket/data").exits(2, &["two slashes"]);
    sandbox.run("convert raw --output=~/data").exits(2, &["$HOME"]);
    sandbox.run("convert raw -o -").exits(2, &["cannot be piped"]);
    sandbox.run("convert raw -o raw").exits(2, &["both an input and the output"]);
    sandbox.run("export ds -o all.jsonl.gz --format jsonl").exits(2, &["does not compress"]);
    sandbox.run("convert raw -o ds --append --rejects ds/manifest.json").exits(2, &["part of a dataset"]);
    sandbox.run("dedup raw --dry-run --report ds/versions/000001.json").exits(2, &["part of a dataset"]);
    assert!(sandbox.files("") == before);
    sandbox.run("upload ds ./s3:/bucket/data").ok();
}

#[test]
fn skipping_every_record_does_not_replace_a_good_version() {
    let sandbox = with_dataset();
    sandbox.write("table.csv", "a,b\n1,2\n");
    for command in ["convert", "dedup"] {
        let run = sandbox.run(&format!("{command} table.csv --format jsonl --rejects bad -o ds --overwrite"));
        run.exits(1, &["no record could be read: 2 bad records"]);
        assert_eq!(sandbox.read("bad"), sandbox.read("table.csv"));
    }
    assert_eq!(sandbox.json("info ds")["version"], 1);
}

#[test]
fn what_is_left_out_is_named() {
    let sandbox = with_dataset();
    sandbox.write("ds/later.jsonl", "{}\n");
    sandbox.run("convert ds -o copy").exits(0, &["read as a dataset, without later.jsonl"]);
    sandbox.run("export ds --range 10.. -o none.jsonl").exits(0, &["--range holds no sample"]);
}

#[test]
fn dedup_against_a_folder_counts_the_dataset_in_it_that_is_appended_to() {
    let sandbox = Sandbox::new();
    for (name, ids) in [("a", 0..10), ("b", 10..20), ("new", 0..30)] {
        sandbox.write(&format!("{name}.jsonl"), to_lines(&documents(ids)));
    }
    sandbox.run("convert a.jsonl -o corpus/1").ok();
    for (input, flag) in [("b", "--append"), ("new", "--append"), ("new", "--overwrite")] {
        sandbox.run(&format!("dedup {input}.jsonl -o corpus/2 {flag} --against corpus")).ok();
        assert_eq!(sandbox.samples("corpus/2"), documents(if input == "b" { 10..20 } else { 10..30 }));
    }
    sandbox.run("dedup {a,b}.jsonl -o out --report b.jsonl").exits(2, &["would overwrite"]);
}
