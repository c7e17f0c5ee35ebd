//! Appending, overwriting, joining, and writers that meet.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Output, Sandbox, documents, to_lines, wait_until};

#[test]
fn old_versions_stay_readable_by_number_and_by_hash() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", to_lines(&documents(0..30)));
    sandbox.write("b.jsonl", to_lines(&documents(30..50)));
    let first = sandbox.json("convert a.jsonl -o ds");
    sandbox.run("convert b.jsonl -o ds").exits(2, &["already exists", "--append", "--overwrite"]);
    assert_eq!(sandbox.json("convert b.jsonl -o ds --append")["version"], 2);
    assert_eq!(sandbox.json("convert b.jsonl -o ds --overwrite")["version"], 3);

    let hash = first["manifest_hash"].as_str().unwrap();
    for (name, ids) in [
        ("ds@1", 0..30),
        (&format!("ds@{hash}"), 0..30),
        (&format!("ds@{}", &hash[..12]), 0..30),
        ("ds@2", 0..50),
        ("ds@3", 30..50),
        ("ds", 30..50),
    ] {
        assert_eq!(sandbox.samples(name), documents(ids), "{name}");
    }
    assert_eq!(sandbox.json("info ds")["versions"].as_array().unwrap().len(), 3);
    sandbox.run("info ds@4").exits(2, &["no version 4", "1, 2, 3"]);
    sandbox.run("convert a.jsonl -o ds@1 --overwrite").exits(2, &["versions never change"]);
    sandbox.run("verify ds --deep").ok();
}

#[test]
fn written_at_once_appended_or_joined_it_has_the_same_id() {
    let sandbox = Sandbox::new();
    let parts = [
        "{\"n\":1,\"l\":[],\"j\":{}}\n{\"n\":-2}\n",
        "",
        "{\"n\":2.5,\"s\":\"new\",\"j\":7}\n",
        "{\"l\":[1],\"n\":null}\n",
    ];
    for (number, part) in parts.iter().enumerate() {
        sandbox.write(&format!("{number}.jsonl"), part);
        sandbox.run(&format!("convert {number}.jsonl -o part{number}")).ok();
        sandbox.run(&format!("convert {number}.jsonl -o appended --append")).ok();
    }
    let whole = sandbox.json("convert 0.jsonl 1.jsonl 2.jsonl 3.jsonl -o whole");
    sandbox.run("index part0 part1 part2 part3 -o joined").ok();
    for name in ["appended", "joined"] {
        let info = crate::support::without_column_sizes(sandbox.json(&format!("info {name}")));
        assert_eq!((&info["id"], &info["columns"]), (&whole["id"], &whole["columns"]));
        assert_eq!(sandbox.run(&format!("cat {name}")).ok(), sandbox.run("cat whole").ok());
        sandbox.run(&format!("verify {name} --deep")).ok();
    }
    assert!(
        sandbox
            .files("part2/shards")
            .iter()
            .all(|(name, bytes)| sandbox.files("joined/shards")[name] == *bytes)
    );

    sandbox.run("index part0 part0 -o twice").ok();
    assert_eq!(sandbox.json("info twice")["id"], sandbox.json("convert 0.jsonl 0.jsonl -o again")["id"]);
}

#[test]
fn appending_and_joining_do_not_change_what_kind_a_column_is() {
    let sandbox = Sandbox::new();
    sandbox.write("numbers.jsonl", "{\"v\":1}\n");
    sandbox.write("words.jsonl", "{\"v\":\"one\"}\n");
    sandbox.run("convert numbers.jsonl -o ds").ok();
    sandbox.run("convert words.jsonl -o words").ok();
    let before = sandbox.files("ds");
    sandbox
        .run("convert words.jsonl -o ds --append")
        .exits(1, &["words.jsonl", "`v` is string here, but int64", "--schema"]);
    sandbox.run("index words -o ds --append").exits(1, &["`v` is string here, but int64"]);
    sandbox.run("index ds words -o joined").exits(1, &["`v` is string here, but int64"]);
    assert!(sandbox.files("ds") == before && !sandbox.path("joined").exists());

    sandbox.write("schema.json", r#"{"v": "json"}"#);
    let appended = sandbox.json("convert words.jsonl -o ds --append --schema schema.json");
    assert_eq!(appended["id"], sandbox.json("convert numbers.jsonl words.jsonl -o whole")["id"]);
    assert_eq!(sandbox.samples("ds"), [json!({"v": 1}), json!({"v": "one"})]);
}

#[test]
fn overwriting_points_at_unchanged_blocks_unless_told_not_to() {
    let (sandbox, mut samples) = (Sandbox::new(), documents(0..3000));
    sandbox.write("in.jsonl", to_lines(&samples));
    let size = sandbox.json("convert in.jsonl -o ds --block-size 4KiB")["stored_bytes"].as_u64().unwrap();
    samples[1500]["text"] = json!("edited");
    samples.insert(0, json!({"id": 9999, "text": "new"}));
    sandbox.write("in.jsonl", to_lines(&samples));
    let second = sandbox.json("convert in.jsonl -o ds --block-size 4KiB --overwrite");
    assert!(
        second["stored_bytes"].as_u64().unwrap() < size + size / 25
            && second["dead_bytes"].as_u64().unwrap() > 0
    );
    assert_eq!((sandbox.samples("ds"), sandbox.samples("ds@1")), (samples, documents(0..3000)));

    for _ in 0..2 {
        let before = sandbox.shards("ds").len();
        let fresh = sandbox.json("convert in.jsonl -o ds --block-size 4KiB --overwrite --no-reuse");
        assert_eq!(
            (&fresh["id"], &fresh["shards"], &fresh["dead_bytes"]),
            (&second["id"], &json!(1), &json!(0))
        );
        assert_eq!(sandbox.shards("ds").len(), before + 1);
    }
    sandbox.run("verify ds --deep").ok();
}

#[test]
fn overwriting_does_not_reuse_a_damaged_shard() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..600)));
    sandbox.run("convert in.jsonl -o ds --block-size 4KiB --shard-size 30KB").ok();
    sandbox.flip_byte(&sandbox.shards("ds")[1], 5000);
    sandbox.run("convert in.jsonl -o ds --block-size 4KiB --shard-size 30KB --overwrite").ok();
    sandbox.run("verify ds@2 --deep").ok();
}

#[test]
fn of_two_writers_one_wins_and_the_other_is_told() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"from\":\"second\"}\n");
    let mut first = sandbox.command("convert - -o ds --overwrite").stdin(Stdio::piped()).spawn().unwrap();
    wait_until(|| {
        std::fs::File::open(sandbox.path("ds/.shardctl-unfinished/lock")).is_ok() && holds_a_lock(first.id())
    });
    sandbox.run("convert in.jsonl -o ds --overwrite").exits(3, &["another writer"]);
    first.stdin.take().unwrap().write_all(b"{\"from\":\"first\"}\n").unwrap();
    Output::from(first.wait_with_output().unwrap()).ok();
    assert_eq!(sandbox.samples("ds"), [json!({"from": "first"})]);
}

/// Trying the lock to find out could make the writer lose it.
fn holds_a_lock(process: u32) -> bool {
    let Ok(files) = std::fs::read_dir(format!("/proc/{process}/fdinfo")) else {
        std::thread::sleep(std::time::Duration::from_millis(500));
        return true;
    };
    files.flatten().any(|file| std::fs::read_to_string(file.path()).is_ok_and(|info| info.contains("lock:")))
}

#[test]
fn racing_appends_lose_nothing_silently() {
    let sandbox = Sandbox::new();
    let start = |writer: u64| {
        sandbox.write(&format!("{writer}.jsonl"), format!("{{\"writer\":{writer}}}\n"));
        sandbox.command(&format!("convert {writer}.jsonl -o ds --append")).spawn().unwrap()
    };
    let writers: Vec<_> = (0..8).map(start).collect();
    let mut winners = Vec::new();
    for (writer, child) in (0..).zip(writers) {
        match Output::from(child.wait_with_output().unwrap()) {
            output if output.code == 0 => winners.push(writer),
            output => drop(output.exits(3, &["another writer"])),
        }
    }
    let mut written: Vec<u64> =
        sandbox.samples("ds").iter().map(|sample| sample["writer"].as_u64().unwrap()).collect();
    written.sort_unstable();
    assert_eq!(written, winners);
}
