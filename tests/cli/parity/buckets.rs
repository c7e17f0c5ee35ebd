//! Parity in a bucket: its requests, and other writers.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde_json::{Value, json};

use super::SMALL;
use crate::buckets::steps::{Paused, finish, is_commit};
use crate::buckets::{Bucket, Fault};
use crate::support::{documents, to_lines};

fn with_dataset(samples: &[Value], flags: &str) -> Bucket {
    let bucket = Bucket::new();
    bucket.sandbox.write("in.jsonl", to_lines(samples));
    bucket.sandbox.write("more.jsonl", to_lines(&documents(9000..9010)));
    bucket.run(&format!("convert in.jsonl -o s3:ds {flags}")).ok();
    bucket
}

fn shards(bucket: &Bucket) -> Vec<String> {
    bucket.list("ds/shards").into_keys().collect()
}

#[test]
fn a_reader_fetches_only_the_ranges_that_it_needs() {
    let samples = documents(0..3000);
    let bucket = with_dataset(&samples, "--block-size 4KiB --shard-size 200KB");
    bucket.run("protect s3:ds").ok();
    let (shards, intact) = (shards(&bucket), bucket.list("ds"));
    bucket.delete(&shards[0]);
    bucket.proxy.take_log();
    assert_eq!(bucket.samples("s3:ds --limit 1"), samples[..1]);
    let received: u64 = bucket.proxy.take_log().iter().map(|request| request.received).sum();
    assert!(received < intact[&shards[0]] / 3, "{received}");

    // A file that the store refuses to give is not lost.
    bucket.proxy.inject(|request| request.path.contains("000001-").then_some(Fault::Status(403)));
    bucket.run("cat s3:ds").exits(3, &["access is denied"]);
    bucket.proxy.heal();

    bucket.put(&shards[1], vec![0; intact[&shards[1]] as usize]);
    assert_eq!(bucket.samples("s3:ds --shuffle").len(), samples.len());
    bucket.run("verify s3:ds --repair").exits(0, &[": repaired"]);
    assert_eq!(bucket.list("ds"), intact);
}

#[test]
fn a_killed_run_is_continued() {
    let bucket = with_dataset(&documents(0..600), SMALL);
    let puts = AtomicU32::new(0);
    Paused::start(&bucket, "protect s3:ds --group 2", move |request| {
        request.method == "PUT" && request.path.contains(".parity") && puts.fetch_add(1, SeqCst) == 3
    })
    .kill();
    assert_eq!(bucket.json("verify s3:ds")["version"], 1);
    let done = bucket.json("protect s3:ds --group 2");
    assert!(done["written_bytes"].as_u64() < done["parity"]["stored_bytes"].as_u64());
    assert_eq!(bucket.json("verify s3:ds")["unprotected"], json!([]));
    assert_eq!(bucket.list("ds/.shardctl-unfinished").len(), 0);
}

#[test]
fn neither_protect_nor_a_writer_loses_its_work_to_the_other() {
    let bucket = with_dataset(&documents(0..300), SMALL);
    let writer = Paused::start(&bucket, "convert more.jsonl -o s3:ds --append", is_commit);
    bucket.run("protect s3:ds").ok();
    finish(writer.release()).ok();
    assert_eq!(bucket.json("verify s3:ds")["unprotected"].as_array().unwrap().len(), 1);

    for (group, other) in
        [(3, "tag s3:ds good"), (4, "convert in.jsonl -o s3:ds --append"), (5, "gc s3:ds --grace 0s")]
    {
        let protect = Paused::start(&bucket, &format!("protect s3:ds --group {group}"), is_commit);
        bucket.run(other).ok();
        finish(protect.release()).ok();
        assert_eq!(bucket.json("verify s3:ds")["unprotected"], json!([]), "{other}");
    }
    let info = bucket.json("info s3:ds");
    assert_eq!(
        [&info["samples"], &info["names"]["good"]["samples"], &info["parity"]["group"]],
        [610, 310, 5]
    );
}

#[test]
fn gc_publishes_new_parity_before_it_deletes_a_shard() {
    let bucket = with_dataset(&documents(0..300), SMALL);
    bucket.run("convert more.jsonl -o s3:ds --overwrite").ok();
    bucket.run("protect s3:ds").ok();
    let before = shards(&bucket);
    let gc = Paused::start(&bucket, "gc s3:ds --keep 1", |request| request.path.contains("?delete"));
    assert_eq!((bucket.json("info s3:ds")["parity"]["shards"].clone(), shards(&bucket)), (json!(1), before));
    finish(gc.release()).ok();
    assert_eq!((shards(&bucket).len(), bucket.list("ds/parity").len()), (1, 2));
}
