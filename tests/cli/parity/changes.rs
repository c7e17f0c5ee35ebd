//! Parity while the dataset changes.

use serde_json::json;

use super::{SMALL, is_protected, lose, parity_files, protected};
use crate::buckets::steps::{convert, edit};
use crate::support::{Sandbox, documents, to_lines};

#[test]
fn every_commit_carries_the_parity() {
    let samples = documents(0..300);
    let sandbox = protected(&samples, "");
    let parity = sandbox.json("info ds")["parity"].clone();
    sandbox.write("more.jsonl", to_lines(&documents(300..310)));
    sandbox.write("scores.jsonl", "{\"id\": 1, \"score\": 2}\n");
    for command in [
        "tag ds first",
        "convert more.jsonl -o ds --append",
        "remove ds --where id=5",
        "add-columns ds scores.jsonl --on id",
        "convert more.jsonl -o ds --overwrite --task 0/1",
        "index ds",
        "upload ds@first ds --overwrite",
        "gc ds",
    ] {
        sandbox.run(command).ok();
        assert_eq!(sandbox.json("info ds")["parity"], parity, "{command}");
    }
    lose(&sandbox, "ds/manifest.json");
    sandbox.run("index ds").ok();
    let manifest: serde_json::Value =
        serde_json::from_slice(&sandbox.read("ds/versions/000001.json")).unwrap();
    lose(&sandbox, &format!("ds/shards/{}", manifest["shards"][0]["name"].as_str().unwrap()));
    assert_eq!(sandbox.samples("ds@first"), samples);
}

#[test]
fn gc_leaves_what_it_keeps_protected() {
    let mut samples = documents(0..600);
    let sandbox = protected(&samples, "--group 4");
    sandbox.write("ds/parity/notes.txt", "not ours");
    samples.drain(..250);
    edit(&mut samples, 1);
    sandbox.write("in.jsonl", to_lines(&samples));
    sandbox.run(&format!("convert in.jsonl -o ds --overwrite {SMALL}")).ok();
    let (planned, done) = (sandbox.json("gc ds --keep 1 --dry-run"), sandbox.json("gc ds --keep 1"));
    assert!(done["parity_bytes"].as_u64().unwrap() > 0 && done["parity_bytes"] == planned["parity_bytes"]);
    assert_eq!(done["spared_bytes"], 0);
    for _ in 0..2 {
        is_protected(&sandbox);
        let shards = sandbox.shards("ds");
        let (parity, on_disk) = (&sandbox.json("info ds")["parity"], sandbox.files("ds/parity"));
        assert_eq!(parity["shards"], shards.len());
        assert_eq!(parity["stored_bytes"], on_disk.values().flatten().count() - on_disk["notes.txt"].len());
        lose(&sandbox, &shards[0]);
        assert_eq!(sandbox.samples("ds"), samples);
        sandbox.run("verify ds --repair").ok();
        assert_eq!(sandbox.run("gc ds --keep 1 --compact --grace 0s").exits(0, &[]).stderr, "");
    }
}

#[test]
fn gc_deletes_nothing_that_a_lost_shard_needs() {
    let sandbox = protected(&documents(0..300), "");
    let old = sandbox.shards("ds");
    sandbox.write("in.jsonl", to_lines(&documents(1000..1100)));
    sandbox.run("convert in.jsonl -o ds --overwrite").ok();
    sandbox.run("protect ds --group 15").ok();
    lose(&sandbox, sandbox.shards("ds").iter().find(|shard| !old.contains(shard)).unwrap());
    let before = sandbox.files("ds");
    sandbox.run("gc ds --keep 1").exits(1, &["the file is missing", "verify --repair"]);
    assert!(sandbox.files("ds") == before);
    sandbox.run("verify ds --repair").ok();
    sandbox.run("gc ds --keep 1").ok();
    is_protected(&sandbox);
}

#[test]
fn compaction_merges_the_groups_of_many_small_runs() {
    let sandbox = protected(&documents(0..10), "");
    for start in [10, 20] {
        sandbox.write("in.jsonl", to_lines(&documents(start..start + 10)));
        sandbox.run("convert in.jsonl -o ds --append").ok();
        sandbox.run("protect ds").ok();
    }
    assert_eq!(parity_files(&sandbox).len(), 6);
    sandbox.run("gc ds --compact").ok();
    assert_eq!(parity_files(&sandbox).len(), 2);
    is_protected(&sandbox);
}

#[test]
fn an_erased_sample_cannot_be_rebuilt() {
    let (sandbox, mut samples) = (Sandbox::new(), documents(0..300));
    samples[150]["text"] = "a private matter".into();
    convert(&sandbox, "ds", &samples, &format!("{SMALL} --compression none"));
    // With groups of one shard and of all, of which only the last are still listed.
    sandbox.run("protect ds --group 1").ok();
    sandbox.run("protect ds --group 16").ok();
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, b"a private matter").is_some();
    let before = sandbox.files("ds");
    // Somebody has kept the old manifests and all other shards, and takes the parity that the dataset has now.
    let can_rebuild = || {
        let _ = std::fs::remove_dir_all(sandbox.path("old"));
        let kept = before.iter().filter(|(name, bytes)| !name.starts_with("parity/") && !holds(bytes));
        kept.for_each(|(name, bytes)| sandbox.write(&format!("old/{name}"), bytes));
        let parity = sandbox.files("ds/parity");
        parity.iter().for_each(|(name, bytes)| sandbox.write(&format!("old/parity/{name}"), bytes));
        sandbox.run("verify old --repair");
        sandbox.files("old/shards").values().any(|bytes| holds(bytes))
    };
    assert!(can_rebuild());
    sandbox.run("remove ds --where id=150 --erase").ok();
    assert!(!can_rebuild());
    let after = sandbox.files("ds");
    assert!(
        !after
            .iter()
            .any(|(name, bytes)| holds(bytes) || name.starts_with("parity/") && before.contains_key(name))
    );
    is_protected(&sandbox);
    assert_eq!(sandbox.json("info ds")["parity"]["shards"], json!(sandbox.shards("ds").len()));
}
