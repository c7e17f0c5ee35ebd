//! `protect`, and living through the loss of files.

mod buckets;
mod changes;
mod losses;

use std::fs;

use serde_json::{Value, json};

use crate::buckets::steps::convert;
use crate::support::{Sandbox, documents, to_lines};

/// About a hundred samples make a shard.
const SMALL: &str = "--block-size 4KiB --shard-size 20KB";

/// A sandbox in which `ds` has `samples`, and parity that was made with `flags`.
fn protected(samples: &[Value], flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", samples, SMALL);
    sandbox.run(&format!("protect ds {flags}")).ok();
    sandbox
}

fn parity_files(sandbox: &Sandbox) -> Vec<String> {
    sandbox.files("ds/parity").into_keys().map(|name| format!("ds/parity/{name}")).collect()
}

fn lose(sandbox: &Sandbox, file: &str) {
    fs::remove_file(sandbox.path(file)).unwrap();
}

/// Changes every byte of `file`, and leaves its size.
fn garble(sandbox: &Sandbox, file: &str) {
    sandbox.write(file, Vec::from_iter(sandbox.read(file).iter().map(|byte| !byte)));
}

/// Checks that `ds` is intact, and that all its shards have parity.
#[track_caller]
fn is_protected(sandbox: &Sandbox) {
    assert_eq!(sandbox.json("verify ds")["unprotected"], json!([]));
}

#[test]
fn protect_changes_no_sample_and_does_nothing_twice() {
    let (sandbox, samples) = (Sandbox::new(), documents(0..600));
    let id = convert(&sandbox, "ds", &samples, SMALL)["id"].clone();
    let (before, mut planned) = (sandbox.files("ds"), sandbox.json("protect ds --dry-run"));
    assert!(sandbox.files("ds") == before);
    let done = sandbox.run("protect ds --json").exits(0, &["this is format 2"]).json();
    planned["dry_run"] = false.into();
    assert_eq!(planned, done);
    let (shards, bytes) = (sandbox.shards("ds").len(), sandbox.files("ds/parity").values().flatten().count());
    let parity = json!({ "files": 2, "group": 16, "shards": shards, "stored_bytes": bytes });
    assert_eq!([&done["id"], &done["parity"], &done["written_bytes"]], [&id, &parity, &bytes.into()]);
    assert_eq!(sandbox.json("info ds")["parity"], parity);
    sandbox.run("info ds").exits(0, &["2 files to a group of up to 16"]);
    assert_eq!(sandbox.samples("ds"), samples);

    let (before, again) = (sandbox.files("ds"), sandbox.json("protect ds"));
    assert_eq!([&again["new_version"], &again["new_shards"]], [&json!(false), &json!(0)]);
    assert!(sandbox.files("ds") == before);
}

#[test]
fn a_second_run_covers_only_what_is_new_and_keeps_the_settings() {
    let sandbox = protected(&documents(0..600), "--parity 1 --group 4");
    let (old, old_parity) = (sandbox.shards("ds"), parity_files(&sandbox));
    sandbox.write("more.jsonl", to_lines(&documents(600..800)));
    sandbox.run(&format!("convert more.jsonl -o ds --append {SMALL}")).ok();
    let new = Vec::from_iter(sandbox.shards("ds").into_iter().filter(|shard| !old.contains(shard)));
    let report = sandbox.run("verify ds --json").exits(0, &["there is no parity for"]).json();
    assert_eq!(report["unprotected"], json!(Vec::from_iter(new.iter().map(|shard| &shard[3..]))));

    // If it read an old shard, it would fail.
    garble(&sandbox, &old[0]);
    assert_eq!(sandbox.json("protect ds")["new_shards"], new.len());
    assert_eq!(parity_files(&sandbox).len(), old_parity.len() + 1);
    sandbox.run("verify ds --repair").ok();

    assert_eq!(sandbox.json("protect ds --parity 3")["parity"]["group"], 4);
    sandbox.run("gc ds").ok();
    assert_eq!(parity_files(&sandbox).len(), 3 * sandbox.shards("ds").len().div_ceil(4));
    is_protected(&sandbox);
    sandbox.run("protect ds --parity 0").ok();
    sandbox.run("gc ds").ok();
    assert_eq!(
        (parity_files(&sandbox).len(), sandbox.json("info ds")["format_version"].clone()),
        (0, json!(1))
    );
}

#[test]
fn the_shards_of_small_tracks_cost_little() {
    let sandbox = Sandbox::new();
    let text =
        |id: u8| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, crate::large::noise(id, 50_000));
    let samples = Vec::from_iter((0..32).map(|id| json!({ "id": id, "text": text(id) })));
    convert(&sandbox, "ds", &samples, "--block-size 1KiB --shard-size 60KB --compression none");
    let report = sandbox.json("protect ds");
    assert!(sandbox.shards("ds").len() > 32);
    let stored = sandbox.json("info ds")["stored_bytes"].as_f64().unwrap();
    assert!(report["written_bytes"].as_f64().unwrap() < 0.15 * stored, "{report} for {stored}");
}

#[test]
fn parity_is_never_made_from_a_damaged_shard() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", &documents(0..300), SMALL);
    let shard = &sandbox.shards("ds")[1];
    sandbox.flip_byte(shard, 999);
    let before = sandbox.files("ds");
    sandbox.run("protect ds").exits(1, &[shard, "does not match its hash", "only from intact shards"]);
    assert!(sandbox.files("ds") == before);
    lose(&sandbox, shard);
    sandbox.run("protect ds").exits(1, &[shard, "the file is missing"]);
}

#[test]
fn wrong_calls_are_refused() {
    let sandbox = protected(&documents(0..10), "");
    for flags in ["--parity 9", "--group 0", "--group 129"] {
        sandbox.run(&format!("protect ds {flags}")).exits(2, &["is not in"]);
    }
    sandbox.run("protect ds@1").exits(2, &["versions never change"]);
    sandbox.run("protect nothing").exits(2, &["there is no dataset here"]);
    sandbox.run("export ds -o ds/parity/out --format jsonl").exits(2, &["part of a dataset"]);
    assert!(!sandbox.path("nothing").exists());
}
