//! Every command that writes, killed at random points: it leaves the old or the new, and a rerun finishes.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::buckets::Bucket;
use crate::support::{Output, Sandbox, documents, to_lines};

const KILLS: u32 = 100;
const LAYOUT: &str = "--block-size 1KiB --shard-size 4KB";
/// Only a writer that holds the folder's lock removes the half-written files of others.
const PARTIAL: &str = ".shardctl-unfinished/partial-";

/// Writes `old.jsonl`, and `new.jsonl` with a few edits and duplicates, and converts each.
fn prepare(sandbox: &Sandbox) {
    let mut samples = documents(0..60);
    sandbox.write("old.jsonl", to_lines(&samples));
    samples.iter_mut().step_by(25).for_each(|sample| sample["text"] = "edited".into());
    sandbox.write("new.jsonl", to_lines(&samples));
    for name in ["old", "new"] {
        sandbox.run(&format!("convert {name}.jsonl -o {name} {LAYOUT}")).ok();
    }
}

/// A sandbox in which `commands` have run.
fn after(commands: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    for command in commands {
        sandbox.run(&command.replace("LAYOUT", LAYOUT)).ok();
    }
    sandbox
}

/// One random point in each hundredth of `duration`.
fn points(duration: Duration) -> impl Iterator<Item = Duration> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..KILLS).map(move |slot| duration.mul_f64((f64::from(slot) + random.f64()) / f64::from(KILLS)))
}

/// Says whether it was still running.
fn kill_after(mut command: Command, delay: Duration) -> bool {
    let mut child = command.spawn().unwrap();
    std::thread::sleep(delay);
    child.kill().unwrap();
    child.wait().unwrap().code().is_none()
}

/// Which version `verify` found to be whole, if any.
fn version(verify: Output) -> Value {
    if verify.code != 0 {
        return Value::Null;
    }
    let report = verify.json();
    json!([report["version"], report["id"]])
}

fn dataset(sandbox: &Sandbox) -> Value {
    version(sandbox.run("verify ds --json"))
}

/// Kills `command`, which writes to `ds`. `seen` is what a reader makes of that folder.
///
/// A rerun must end with the files of an unbroken run, but for those that start as one of `may_differ`.
fn survives_kills(sandbox: &Sandbox, command: &str, seen: impl Fn(&Sandbox) -> Value, may_differ: &[&str]) {
    let command = &command.replace("LAYOUT", LAYOUT);
    let files = || {
        let mut files = sandbox.files("ds");
        files.remove(".shardctl-unfinished/lock");
        files
    };
    let must_match =
        |(name, _): &(&String, &Vec<u8>)| !may_differ.iter().any(|start| name.starts_with(start));
    let (before, old, started) = (files(), seen(sandbox), Instant::now());
    sandbox.run(command).ok();
    let (duration, unbroken, new) = (started.elapsed(), files(), seen(sandbox));
    assert!(before != unbroken);
    let mut hits = 0;
    for delay in points(duration) {
        let _ = fs::remove_dir_all(sandbox.path("ds"));
        before.iter().for_each(|(name, bytes)| sandbox.write(&format!("ds/{name}"), bytes));
        hits += u32::from(kill_after(sandbox.command(command), delay));
        let left = files();
        if left == before || left == unbroken {
            continue;
        }
        let found = seen(sandbox);
        assert!(found == old || found == new, "{found} is neither {old} nor {new}: {:?}", left.keys());
        let (rerun, finished) = (sandbox.run(command), files());
        assert!(
            rerun.code == 0 && finished.iter().filter(must_match).eq(unbroken.iter().filter(must_match)),
            "left {:#?}\nthen {}{:#?}\nand not {:#?}",
            left.keys(),
            rerun.stderr,
            finished.keys(),
            unbroken.keys()
        );
        assert!(may_differ.is_empty() || seen(sandbox) == new);
    }
    assert!(hits > 0);
}

#[test]
fn convert() {
    survives_kills(&after(&[]), "convert new.jsonl -o ds LAYOUT", dataset, &[]);
}

#[test]
fn convert_append() {
    survives_kills(&after(&["upload old ds"]), "convert new.jsonl -o ds LAYOUT --append", dataset, &[]);
}

#[test]
fn convert_overwrite() {
    survives_kills(&after(&["upload old ds"]), "convert new.jsonl -o ds LAYOUT --overwrite", dataset, &[]);
}

#[test]
fn convert_task() {
    survives_kills(&after(&[]), "convert new.jsonl -o ds LAYOUT --task 0/2", dataset, &[PARTIAL]);
}

#[test]
fn dedup() {
    survives_kills(&after(&[]), "dedup old new -o ds LAYOUT --on text", dataset, &[]);
}

#[test]
fn index_after_tasks() {
    let tasks = ["convert new.jsonl -o ds LAYOUT --task 0/2", "convert new.jsonl -o ds LAYOUT --task 1/2"];
    survives_kills(&after(&tasks), "index ds", dataset, &[]);
}

#[test]
fn index_rebuilding() {
    let sandbox = after(&["convert old.jsonl -o ds LAYOUT", "convert new.jsonl -o ds LAYOUT --append"]);
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    fs::remove_dir_all(sandbox.path("ds/versions")).unwrap();
    survives_kills(&sandbox, "index ds", dataset, &[]);
}

#[test]
fn index_joining() {
    survives_kills(&after(&["upload old ds"]), "index new old -o ds --append", dataset, &[]);
}

#[test]
fn upload_to_a_folder() {
    survives_kills(&after(&["upload old ds"]), "upload new ds --overwrite", dataset, &[]);
}

#[test]
fn gc() {
    let sandbox = after(&["upload old ds", "upload new ds --overwrite"]);
    // The manifest counts the collector's rounds.
    survives_kills(&sandbox, "gc ds --keep 1 --compact --grace 0s", dataset, &["manifest.json"]);
}

#[test]
fn verify_repairing() {
    let sandbox = after(&["upload old ds"]);
    let shards = sandbox.shards("ds");
    sandbox.flip_byte(&shards[0], 100);
    fs::remove_file(sandbox.path(&shards[1])).unwrap();
    survives_kills(&sandbox, "verify ds --repair-from old", dataset, &[]);
}

#[test]
fn export_to_a_file() {
    let content = |sandbox: &Sandbox| sandbox.read("ds/all.jsonl").into();
    survives_kills(
        &after(&["export old -o ds/all.jsonl"]),
        "export new -o ds/all.jsonl --overwrite",
        content,
        &[PARTIAL],
    );
}

#[test]
fn export_to_a_folder() {
    let read_back = |sandbox: &Sandbox| {
        let output = sandbox.run("convert ds -o back --overwrite --json");
        if output.code == 0 { output.json()["id"].clone() } else { Value::Null }
    };
    survives_kills(
        &after(&[]),
        "export new -o ds --format parquet --part-size 4KB --overwrite",
        read_back,
        &[],
    );
}

#[test]
fn upload_to_a_bucket() {
    let bucket = Bucket::new();
    prepare(&bucket.sandbox);
    let old_files = bucket.sandbox.files("old");
    let restored = |name: &str| {
        old_files.iter().for_each(|(file, bytes)| bucket.put(&format!("{name}/{file}"), bytes.clone()));
        format!("upload new s3:{name} --overwrite")
    };
    let seen = |name: &str| version(bucket.run(&format!("verify s3:{name} --json")));
    let command = restored("unbroken");
    let (old, started) = (seen("unbroken"), Instant::now());
    bucket.run(&command).ok();
    let (duration, new) = (started.elapsed(), seen("unbroken"));
    assert!(old != new && !old.is_null() && !new.is_null());
    for (number, delay) in points(duration).enumerate() {
        let name = &number.to_string();
        let command = restored(name);
        kill_after(bucket.command(&command), delay);
        let found = seen(name);
        assert!(found == old || found == new, "{found} is neither {old} nor {new}");
        bucket.run(&command).ok();
        assert_eq!(bucket.get(&format!("{name}/manifest.json")), bucket.get("unbroken/manifest.json"));
    }
}
