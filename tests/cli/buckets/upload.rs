//! What `upload` sends, and what it leaves.

use serde_json::{Value, json};

use super::Bucket;
use super::steps::{Paused, SMALL, convert, convert_large, edit, is_commit, number, shard_bytes_sent};
use crate::support::documents;

#[test]
fn a_dataset_goes_to_a_bucket_to_another_and_back_unchanged() {
    let bucket = Bucket::new();
    let local = convert(&bucket.sandbox, "data", &documents(0..2000), SMALL);
    let planned = bucket.json("upload data s3:one --dry-run");
    assert!(bucket.list("one").is_empty());
    let sent = bucket.json("upload data s3:one");
    assert_eq!([&sent["id"], &sent["uploaded_bytes"]], [&local["id"], &local["stored_bytes"]]);
    assert_eq!(planned["uploaded_bytes"], sent["uploaded_bytes"]);
    assert_eq!([&planned["published"], &planned["new_version"], &sent["published"]], [false, true, true]);
    bucket.run("upload s3:one s3:two").ok();
    bucket.run("upload s3:two back").ok();
    assert!(bucket.sandbox.files("back") == bucket.sandbox.files("data"));
}

#[test]
fn large_shards_go_in_parts_from_upload_and_from_convert() {
    let bucket = Bucket::new();
    convert_large(&bucket.sandbox, "data", 18);
    for command in ["upload data s3:copy", "convert in.jsonl -o s3:direct --compression none --layout rows"] {
        bucket.run(command).ok();
        let log = bucket.proxy.take_log();
        assert_eq!(log.iter().filter(|request| request.path.contains("partNumber")).count(), 3);
    }
    let shard = &bucket.sandbox.shards("data")[0];
    for copy in ["copy", "direct"] {
        assert!(bucket.get(&shard.replacen("data", copy, 1)) == bucket.sandbox.read(shard));
    }
}

#[test]
fn unchanged_data_sends_nothing_and_other_data_needs_a_flag() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..1000), SMALL);
    bucket.run("upload data s3:data").ok();
    convert(&bucket.sandbox, "relaid", &documents(0..1000), "--level 9");
    bucket.proxy.take_log();
    for command in ["upload data s3:data", "upload data s3:data --overwrite", "upload relaid s3:data"] {
        let again = bucket.json(command);
        assert_eq!([&again["version"], &again["uploaded_bytes"]], [1, 0]);
    }
    let other = convert(&bucket.sandbox, "other", &documents(1000..1500), SMALL);
    bucket.run("upload other s3:data").exits(2, &["already exists", "--overwrite"]);
    assert!(bucket.proxy.take_log().iter().all(|request| request.method == "GET"));

    assert_eq!(bucket.json("upload other s3:data --append")["uploaded_bytes"], other["stored_bytes"]);
    assert_eq!(bucket.samples("s3:data"), documents(0..1500));
    bucket.run("upload relaid s3:data --overwrite").exits(0, &["almost nothing could be reused"]);
    assert_eq!(bucket.json("upload data s3:data --overwrite --no-reuse")["reused_bytes"], 0);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn ten_edits_and_an_insertion_send_under_a_hundredth() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..24_000));
    let flags = "--block-size 2KiB --shard-size 1MiB";
    convert(&bucket.sandbox, "data", &samples, flags);
    bucket.run("upload data s3:data").ok();
    edit(&mut samples, 1);
    let local = convert(&bucket.sandbox, "data", &samples, flags);
    let stored = number(&local["stored_bytes"]);
    bucket.proxy.take_log();

    let report = bucket.json("upload data s3:data --overwrite");
    let log = bucket.proxy.take_log();
    let (sent, fetched) =
        log.iter().fold((0, 0), |sums, request| (sums.0 + request.sent, sums.1 + request.received));
    println!("of {stored} bytes, {sent} were sent and {fetched} fetched");
    assert!(sent * 100 <= stored && fetched * 15 <= stored);
    assert_eq!(report["uploaded_bytes"], shard_bytes_sent(&log));
    let old: Value = serde_json::from_slice(&bucket.get("data/versions/000001.json")).unwrap();
    let indexes: Vec<u64> =
        old["shards"].as_array().unwrap().iter().map(|shard| number(&shard["index_offset"])).collect();
    let mut reads = log.iter().filter(|request| request.is_shard() && request.method == "GET");
    assert!(reads.all(|request| indexes.contains(&request.range.as_ref().unwrap().start)));
    bucket.run(&format!("verify s3:data --deep --expect-id {}", local["id"].as_str().unwrap())).ok();
    assert_eq!(bucket.samples("s3:data@1 --limit 100"), documents(0..100));
}

#[test]
fn removed_samples_do_not_travel() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..1000));
    samples[500]["text"] = "a private matter".into();
    convert(&bucket.sandbox, "data", &samples, "--block-size 4KiB --compression none");
    samples.remove(500);
    bucket.sandbox.write("in.jsonl", crate::support::to_lines(&samples));
    let local = bucket.json("convert in.jsonl -o data --block-size 4KiB --compression none --overwrite");
    assert!(number(&local["dead_bytes"]) > 0);
    bucket.run("upload data s3:data").ok();
    assert_eq!(bucket.samples("s3:data"), samples);
    assert!(!bucket.holds_text("data", "a private matter"));
}

#[test]
fn missing_and_cut_shards_are_sent_again() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..3000));
    convert(&bucket.sandbox, "data", &samples, SMALL);
    bucket.run("upload data s3:data").ok();
    let shards = bucket.sandbox.shards("data");
    bucket.delete(&shards[0]);
    bucket.put(&shards[1], "cut");
    bucket.put(&shards[2], vec![0; bucket.get(&shards[2]).len()]);
    let report = bucket.json("upload data s3:data");
    assert_eq!([&report["version"], &report["mended_shards"]], [1, 3]);
    bucket.run("verify s3:data").ok();

    bucket.delete(&shards[1]);
    edit(&mut samples, 1);
    convert(&bucket.sandbox, "data", &samples, SMALL);
    bucket.run("upload data s3:data --overwrite").exits(0, &["version 1 stays damaged"]);
    bucket.run("verify s3:data@2 --deep").ok();
}

#[test]
fn a_damaged_source_publishes_nothing_and_its_parts_are_aborted() {
    let bucket = Bucket::new();
    convert_large(&bucket.sandbox, "data", 10);
    bucket.sandbox.flip_byte(&bucket.sandbox.shards("data")[0], 9_000_000);
    bucket.run("upload data s3:data").exits(1, &["data/shards/000000-", "does not match its hash"]);
    assert!(bucket.list("data").is_empty());
    let mut about_shards = bucket.proxy.take_log().into_iter().filter(|request| request.is_shard());
    let last = about_shards.rfind(|request| request.method != "PUT").unwrap();
    assert!(last.method == "DELETE" && last.path.contains("uploadId"), "{last:?}");
}

#[test]
fn after_a_kill_only_what_is_missing_is_sent() {
    let bucket = Bucket::new();
    let local = convert(&bucket.sandbox, "data", &documents(0..3000), SMALL);
    Paused::start(&bucket, "upload data s3:data", is_commit).kill();
    bucket.run("info s3:data").exits(1, &[]);
    let lost = &bucket.sandbox.shards("data")[1];
    bucket.delete(lost);
    bucket.proxy.take_log();
    assert_eq!(bucket.json("upload data s3:data")["id"], local["id"]);
    assert_eq!(shard_bytes_sent(&bucket.proxy.take_log()), bucket.sandbox.read(lost).len() as u64);
}

#[test]
fn an_append_that_is_killed_after_its_commit_is_not_made_twice() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..100), "");
    bucket.run("upload data s3:data").ok();
    Paused::start(&bucket, "upload data s3:data --append", |request| request.path.ends_with("000002.json"))
        .kill();
    assert_eq!(bucket.json("upload data s3:data --append")["samples"], 200);
    assert_eq!(bucket.json("upload data s3:data --append")["samples"], 300);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn an_append_of_another_type_is_refused_before_anything_is_sent() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &[json!({ "a": 1 })], "");
    bucket.run("upload data s3:data").ok();
    convert(&bucket.sandbox, "data", &[json!({ "a": "one" })], "");
    bucket.run("upload data s3:data --append").exits(1, &["column `a`"]);
    assert_eq!(bucket.list("data/shards").len(), 1);
}
