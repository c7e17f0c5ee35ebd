//! `remove --erase` leaves the sample in no file.

use std::time::Instant;

use serde_json::{Value, json};

use super::model::kill_after;
use super::{convert, copy_folder, heavy, holders, light, mark, only, run_all, write_scores};
use crate::buckets::Bucket;
use crate::buckets::steps::{Paused, finish, is_commit};
use crate::support::{Output, Sandbox};

/// Text can be searched for in blocks that are not compressed.
const RAW: &str = "--compression none --block-size 4KiB --shard-size 40KB";
const ERASE: &str = "remove ds --where id=7 --erase --cache-dir cache";

fn raw(samples: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", samples, RAW);
    assert!(!holders(&sandbox, "ds", &mark(7)).is_empty());
    sandbox
}

#[test]
fn no_file_holds_the_sample_whatever_came_before() {
    let append = format!("convert in.jsonl -o ds --append {RAW}");
    let overwrite = format!("convert in.jsonl -o ds --overwrite --where id!=7 {RAW}");
    let unfinished = format!("{append} --task 0/2");
    let histories: [&[&str]; 10] = [
        &[],
        &["tag ds all", "split ds a=0.5 b=0.5", "add-columns ds scores.jsonl --on id"],
        &["remove ds --where id=7"],
        &["remove ds --where id=7", "gc ds --keep 1"],
        &["tag ds all", "remove ds --where id<20", "gc ds --compact --keep 1"],
        &["update ds fixes.csv --on id"],
        &["update ds fixes.csv --on id --name fixed", "remove ds --columns label"],
        &[&append, "tag ds gone", "tag ds gone --delete"],
        &[&overwrite],
        &[&unfinished],
    ];
    for (history, samples) in
        histories.iter().flat_map(|history| [(history, heavy(0..100)), (history, light(0..100))])
    {
        let sandbox = raw(&samples);
        write_scores(&sandbox, 0..100);
        sandbox.write("fixes.csv", "id,text\n7,changed\n");
        run_all(&sandbox, history);
        let before = sandbox.samples("ds");
        run_all(&sandbox, &[ERASE, "verify ds --deep"]);
        assert_eq!(holders(&sandbox, "ds", &mark(7)), [""; 0], "{history:?}");
        assert!(sandbox.samples("ds") == only(&before, |id| id != 7), "{history:?}");
    }
}

#[test]
fn it_reports_the_ids_that_changed_and_fails_if_it_finds_nothing() {
    let sandbox = raw(&heavy(0..100));
    run_all(&sandbox, &["select ds --where id<50 --name low", "select ds --where id>=50 --name high"]);
    let report = sandbox.json(ERASE);
    let changed = report["changed_ids"].as_array().unwrap().iter();
    let changed = Vec::from_iter(changed.map(|changed| json!([changed["name"], changed["removed_samples"]])));
    assert_eq!(json!([changed, report["dropped_versions"]]), json!([[[null, 1], ["low", 1]], [1, 2, 3]]));
    assert!(sandbox.samples("ds@low") == only(&heavy(0..50), |id| id != 7));
    assert!(sandbox.samples("ds@high") == heavy(50..100));
    let erased = sandbox.files("ds");
    sandbox.run(ERASE).exits(1, &["nothing to erase"]);
    assert!(sandbox.files("ds") == erased);
}

#[test]
fn an_erased_column_is_in_no_file() {
    for samples in [heavy(0..100), light(0..100)] {
        let sandbox = raw(&samples);
        run_all(&sandbox, &["select ds --where id<50 --name low", "remove ds --where id%3=0"]);
        run_all(&sandbox, &["remove ds --columns text --erase --cache-dir cache", "verify ds --deep"]);
        assert_eq!(holders(&sandbox, "ds", "<sample"), [""; 0]);
        assert_eq!(sandbox.samples("ds@low --range 7..8"), [json!({ "id": 7, "label": 2 })]);
    }
}

#[test]
fn after_a_kill_the_same_command_finishes() {
    let sandbox = raw(&heavy(0..200));
    run_all(&sandbox, &["tag ds all", "remove ds --where id%10=1"]);
    copy_folder(&sandbox, "ds", "before");
    let started = Instant::now();
    let unbroken = sandbox.json(ERASE);
    let duration = started.elapsed();
    for slot in 0..12 {
        copy_folder(&sandbox, "before", "ds");
        kill_after(sandbox.command(ERASE), duration.mul_f64(f64::from(slot) / 12.0));
        sandbox.run("verify ds").ok();
        let rerun = sandbox.run(ERASE);
        assert!(rerun.code == 0 || rerun.stderr.contains("nothing to erase"), "{}", rerun.stderr);
        assert_eq!(holders(&sandbox, "ds", &mark(7)), [""; 0], "slot {slot}");
        assert_eq!(sandbox.json("verify ds --deep")["id"], unbroken["id"]);
    }
}

/// Caches a dataset in a bucket, runs `history`, and erases a sample.
#[track_caller]
fn assert_forgotten_after(history: &[&str]) {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "ds", &heavy(0..100), RAW);
    bucket.sandbox.write("fixes.csv", "id,text\n8,changed\n");
    bucket.put_folder("ds");
    bucket.run("cache warm s3:ds").ok();
    assert!(!holders(&bucket.sandbox, ".cache", &mark(7)).is_empty());
    history.iter().for_each(|command| drop(bucket.run(command).ok()));
    bucket.run("remove s3:ds --where id=7 --erase").ok();
    assert!(!bucket.holds_text("ds", &mark(7)));
    assert_eq!(holders(&bucket.sandbox, ".cache", &mark(7)), [""; 0]);
}

#[test]
fn the_bucket_and_the_cache_forget_the_sample() {
    assert_forgotten_after(&["remove s3:ds --where id=7"]);
    assert_forgotten_after(&["update s3:ds fixes.csv --on id"]);
}

/// Once a shard is deleted, nothing in the dataset leads to its blocks in the cache.
#[test]
fn the_cache_forgets_blocks_that_a_collection_has_replaced() {
    assert_forgotten_after(&["update s3:ds fixes.csv --on id", "gc s3:ds --compact --keep 1"]);
}

#[test]
fn a_name_that_is_set_meanwhile_does_not_keep_the_sample() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "ds", &heavy(0..100), RAW);
    bucket.put_folder("ds");
    let erasing = Paused::start(&bucket, "remove s3:ds --where id=7 --erase", is_commit);
    bucket.run("tag s3:ds late").ok();
    finish(erasing.release()).exits(3, &[]);
    bucket.run("remove s3:ds --where id=7 --erase").ok();
    assert!(!bucket.holds_text("ds", &mark(7)) && bucket.samples("s3:ds@late").len() == 99);
}

#[test]
fn it_never_finds_nothing_while_a_file_holds_the_sample() {
    let overwrite = |condition: &str| format!("convert in.jsonl -o ds --overwrite --where {condition} {RAW}");
    let histories: [&[&str]; 3] = [
        &[&overwrite("id!=7"), "gc ds --keep 1"],
        &["update ds fixes.csv --on id", "gc ds --keep 1"],
        &["tag ds all", &overwrite("id>90 --no-reuse"), "gc ds --keep 1", "tag ds all --delete"],
    ];
    for history in histories {
        let sandbox = raw(&heavy(0..100));
        sandbox.write("fixes.csv", "id,text\n7,changed\n");
        run_all(&sandbox, history);
        let mut erase = sandbox.command("remove ds --erase --cache-dir cache --where");
        let output = Output::from(erase.arg(format!("text like '{}%'", mark(7))).output().unwrap());
        let points_to_gc = output.code == 1 && output.stderr.contains("gc");
        assert!(
            holders(&sandbox, "ds", &mark(7)).is_empty() || points_to_gc,
            "{history:?}: {}",
            output.stderr
        );
    }
}

#[test]
fn a_name_that_keeps_the_sample_under_other_values_is_pointed_out() {
    let sandbox = raw(&heavy(0..100));
    sandbox.write("flags.csv", "id,label\n7,99\n");
    run_all(&sandbox, &["tag ds unflagged", "update ds flags.csv --on id"]);
    let output = sandbox.run("remove ds --where label=99 --erase --cache-dir cache");
    assert!(
        holders(&sandbox, "ds", &mark(7)).is_empty() || output.stderr.contains("unflagged"),
        "{}",
        output.stdout
    );
}
