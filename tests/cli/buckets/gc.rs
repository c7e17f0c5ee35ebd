//! `gc`, alone and beside writers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use shardctl::arrow_array::{ArrayRef, RecordBatch, StringArray};
use shardctl::{WriteOptions, Writer};

use super::Bucket;
use super::http::Request;
use super::steps::{Paused, SMALL, convert, edit, finish, is_commit, number};
use crate::support::documents;

/// Publishes each of `versions` at `target`, converted afresh.
fn publish(bucket: &Bucket, target: &str, versions: &[Vec<Value>], flags: &str) {
    for samples in versions {
        convert(&bucket.sandbox, "local", samples, flags);
        bucket.run(&format!("upload local {target} --overwrite")).ok();
    }
}

fn is_deletion(request: &Request) -> bool {
    request.path.contains("?delete")
}

#[test]
fn old_versions_go_and_kept_ones_keep_their_numbers_and_hashes() {
    let bucket = Bucket::new();
    let versions = [documents(5000..6000), documents(0..1000), documents(0..1200), documents(300..1200)];
    for target in ["s3:data", "data"] {
        publish(&bucket, target, &versions, SMALL);
        let before = bucket.json(&format!("info {target}"));
        let mut planned = bucket.json(&format!("gc {target} --keep 2 --dry-run"));
        assert_eq!(bucket.samples(&format!("{target}@1")), versions[0]);
        let done = bucket.json(&format!("gc {target} --keep 2"));
        planned["dry_run"] = false.into();
        assert_eq!(planned, done);
        assert_eq!([&done["dropped_versions"], &done["kept_versions"]], [&json!([1, 2]), &json!([3, 4])]);
        assert!(number(&done["freed_bytes"]) > 100_000);

        let hash = before["manifest_hash"].as_str().unwrap();
        assert_eq!(bucket.json(&format!("info {target}@{hash}"))["manifest_hash"], hash);
        assert_eq!(bucket.samples(&format!("{target}@3")), versions[2]);
        bucket.run(&format!("cat {target}@2")).exits(2, &["there is no version 2", "3, 4"]);
        assert_eq!(bucket.json(&format!("gc {target} --keep 2"))["deleted_files"], 0);
        bucket.run(&format!("verify {target} --deep")).ok();
    }
    std::fs::remove_file(bucket.sandbox.path("data/manifest.json")).unwrap();
    bucket.run("index data").ok();
    publish(&bucket, "data", &versions[..1], SMALL);
    assert_eq!(bucket.json("info data")["versions"].as_array().unwrap().len(), 3);
    bucket.run("verify data").ok();
}

#[test]
fn files_that_no_manifest_names_get_their_grace_and_strangers_stay() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..10)], "");
    let intact = bucket.list("data").len();
    for name in
        ["shards/000000-orphan.shard", ".shardctl-unfinished/old.record", "README", "shards/notes.txt"]
    {
        bucket.put(&format!("data/{name}"), "123");
    }
    let report = bucket.json("gc s3:data --keep 1");
    assert_eq!([&report["deleted_files"], &report["spared_bytes"]], [0, 3]);
    assert_eq!(bucket.json("gc s3:data --keep 1 --grace 0s")["deleted_files"], 2);
    assert_eq!(bucket.list("data").len(), intact + 2);
    bucket.run("gc nothing --keep 1").exits(2, &["there is no dataset here"]);
}

#[test]
fn nothing_is_deleted_while_a_kept_version_is_unreadable() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..10), documents(10..20), documents(20..30)], "");
    bucket.put("data/versions/000002.json", "damaged");
    bucket.run("gc s3:data --keep 2 --grace 0s").exits(1, &["000002.json", "nothing was deleted"]);
    assert_eq!(bucket.list("data/shards").len(), 3);
}

#[test]
fn compaction_leaves_no_removed_sample() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..2000));
    samples[700]["text"] = "a private matter".into();
    let first = samples.clone();
    samples.remove(700);
    publish(&bucket, "s3:data", &[first, samples.clone()], &format!("{SMALL} --compression none"));
    bucket
        .run("gc s3:data --keep 2 --compact --dry-run")
        .exits(0, &["@1, @2, @3", "removed samples can remain"]);
    bucket.run("gc s3:data --keep 1").ok();
    assert!(bucket.holds_text("data", "a private matter"));
    let report = bucket.json("gc s3:data --keep 1 --compact");
    assert!(
        report["kept_versions"] == json!([3]) && number(&report["rewritten_bytes"]) < 150_000,
        "{report}"
    );
    assert!(!bucket.holds_text("data", "a private matter"));
    assert_eq!(bucket.samples("s3:data"), samples);
    assert_eq!(bucket.json("gc s3:data --keep 1 --compact")["version"], 3);
    bucket.run("verify s3:data --deep").ok();
}

/// The requests and the bytes of a full read.
fn cost_of_reading(bucket: &Bucket, target: &str) -> (f64, f64) {
    bucket.proxy.take_log();
    bucket.run(&format!("cat {target}")).ok();
    let log = bucket.proxy.take_log();
    (log.len() as f64, log.iter().map(|request| request.received as f64).sum())
}

#[test]
fn fifty_versions_read_and_compact_nearly_as_a_fresh_copy_does() {
    // A scale model of 200 MB with ten edits a version: the same share of blocks dies, and small
    // shards give a fresh copy as many requests. The benchmark runs the real size.
    let bucket = Bucket::new();
    let mut texts: Vec<_> = (0..1500).map(|id| format!("{id:5}").repeat(1000)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for version in 0..=50 {
        (0..3).for_each(|_| texts[random.usize(..1500)].push('!'));
        texts.insert(0, format!("new {version}"));
        let _ = std::fs::remove_dir_all(bucket.sandbox.path("local"));
        let shard_size = if version % 50 == 0 { 36 << 10 } else { 64 << 20 };
        let options = WriteOptions::new().uncompressed().block_size(2 << 10).shard_size(shard_size);
        let mut writer = Writer::create(bucket.sandbox.path("local"), options).unwrap();
        let column: ArrayRef = Arc::new(StringArray::from_iter_values(&texts));
        writer.write(&RecordBatch::try_from_iter([("text", column)]).unwrap()).unwrap();
        writer.finish().unwrap();
        bucket.run("upload local data --overwrite").ok();
    }
    bucket.put_folder("data");
    bucket.run("upload local s3:fresh").ok();
    let (aged, fresh) = (cost_of_reading(&bucket, "s3:data"), cost_of_reading(&bucket, "s3:fresh"));
    bucket.run("gc s3:data --keep 1 --compact").ok();
    let stored = |folder| bucket.list(folder).values().sum::<u64>() as f64;
    let ratios = [aged.0 / fresh.0, aged.1 / fresh.1, stored("data") / stored("fresh")];
    println!("requests, bytes and storage: {ratios:?}");
    assert!(ratios[0] <= 1.5 && ratios[1] <= 1.2 && ratios[2] <= 1.2);
    assert_eq!(bucket.json("verify s3:data --deep")["id"], bucket.json("info local")["id"]);
}

#[test]
fn a_writer_whose_shards_are_collected_sends_them_again() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..500), documents(500..1000)], SMALL);
    convert(&bucket.sandbox, "local", &documents(0..500), SMALL);
    let upload = Paused::start(&bucket, "upload local s3:data --overwrite", is_commit);
    bucket.run("gc s3:data --keep 1 --grace 0s").ok();
    finish(upload.release()).exits(0, &["planned again", "is at version 3"]);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn a_writer_outlasts_a_compaction_of_the_shards_that_it_reuses() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..1000));
    publish(&bucket, "s3:data", &[documents(0..1200), samples.clone()], SMALL);
    edit(&mut samples, 1);
    convert(&bucket.sandbox, "local", &samples, SMALL);
    let upload = Paused::start(&bucket, "upload local s3:data --overwrite", is_commit);
    bucket.run("gc s3:data --keep 1 --compact").ok();
    finish(upload.release()).exits(0, &["is at version 4"]);
    assert_eq!(bucket.samples("s3:data"), samples);
    bucket.run("verify s3:data").ok();
}

#[test]
fn a_writer_waits_for_a_running_collection() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..10), documents(10..20)], "");
    bucket.sandbox.write("more.jsonl", crate::support::to_lines(&documents(20..30)));
    let gc = Paused::start(&bucket, "gc s3:data --keep 1", is_deletion);
    let noted = |request: &Request| request.method == "PUT" && request.path.ends_with("commit.record");
    let mut writer = Paused::start(&bucket, "convert more.jsonl -o s3:data --append", noted).release();
    std::thread::sleep(Duration::from_secs(1));
    assert!(writer.try_wait().unwrap().is_none());
    finish(gc.release()).ok();
    finish(writer).exits(0, &["is at version 3"]);
    assert_eq!(bucket.samples("s3:data"), documents(10..30));
    bucket.run("verify s3:data").ok();
}

#[test]
fn a_collector_that_loses_to_a_writer_spares_what_it_published() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..10), documents(10..20)], "");
    let gc = Paused::start(&bucket, "gc s3:data --keep 1 --grace 0s", is_commit);
    publish(&bucket, "s3:data", &[documents(0..10)], "");
    finish(gc.release()).exits(0, &["@2, @3"]);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn a_killed_collection_is_finished_by_running_it_again() {
    let bucket = Bucket::new();
    publish(&bucket, "s3:data", &[documents(0..10), documents(10..20)], "");
    let published = bucket.list("data/shards");
    Paused::start(&bucket, "gc s3:data --keep 1", is_deletion).kill();
    bucket.run("verify s3:data").ok();
    bucket.run("upload local s3:data --append").exits(3, &["run `shardctl gc` again"]);
    bucket.run("gc s3:data --keep 1").ok();
    // The refused upload has left an empty shard, which gets its grace.
    let left = bucket.list("data/shards");
    assert_eq!((left.len(), left.keys().filter(|shard| published.contains_key(*shard)).count()), (2, 1));
    bucket.run("upload local s3:data --append").ok();
    bucket.run("verify s3:data").ok();
}
