//! What killed runs leave in a bucket, and how `gc` clears it.

use serde_json::json;

use super::Bucket;
use super::http::Reply;
use super::servers::Cloud;
use super::steps::{Paused, SMALL, convert, convert_large, finish, is_commit};
use crate::support::documents;

#[test]
fn the_parts_that_a_killed_upload_left_are_aborted() {
    for cloud in [Cloud::S3, Cloud::Gcs] {
        let bucket = Bucket::on(cloud);
        convert_large(&bucket.sandbox, "data", 10);
        for name in ["ds", "ds2"] {
            Paused::start(&bucket, &format!("upload data s3:{name}"), |request| {
                request.path.contains("partNumber")
            })
            .kill();
        }
        for (arguments, aborted) in
            [("ds --grace 99y", 0), ("ds --grace 0s --dry-run", 1), ("ds --grace 0s", 1)]
        {
            assert_eq!(
                bucket.json(&format!("gc s3:{arguments}"))["aborted_uploads"],
                aborted,
                "{cloud:?} {arguments}"
            );
        }
        bucket.run("gc s3:ds").exits(2, &["no dataset here"]);
        bucket.run("upload data s3:ds2").ok();
        assert_eq!(
            [1, 0],
            [(); 2].map(|()| bucket.json("gc s3:ds2 --grace 0s")["aborted_uploads"].as_u64().unwrap())
        );
        bucket.run("verify s3:ds2").ok();
    }
}

#[test]
fn without_the_right_to_list_uploads_the_rest_is_done() {
    let bucket = Bucket::new().behind(|request, pass_on| match request.path.contains("?uploads") {
        true => Some(Reply::refusal(&request, 403, "AccessDenied")),
        false => pass_on(&request),
    });
    convert(&bucket.sandbox, "data", &documents(0..5), "");
    (0..2).for_each(|_| drop(bucket.run("upload data s3:ds --overwrite --no-reuse").ok()));
    let output = bucket.run("gc s3:ds --keep 1 --json").exits(0, &["uploads may remain"]);
    assert_eq!(output.json()["dropped_versions"], json!([1]));
}

#[test]
fn a_dataset_that_was_never_published_is_cleared_after_its_grace() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..2000), SMALL);
    Paused::start(&bucket, "upload data s3:uploaded", is_commit).kill();
    Paused::start(&bucket, &format!("convert in.jsonl -o s3:converted {SMALL}"), is_commit).kill();
    bucket.run("convert in.jsonl -o s3:tasks --task 0/2").ok();
    for name in ["uploaded", "converted", "tasks"] {
        bucket.put(&format!("{name}/notes.txt"), "mine");
        let before = bucket.list(name);
        assert!(bucket.json(&format!("gc s3:{name}"))["spared_bytes"].as_u64() > Some(0));
        bucket.run(&format!("gc s3:{name} --grace 0s --dry-run")).ok();
        assert_eq!(bucket.list(name), before);
        assert_eq!(bucket.json(&format!("gc s3:{name} --grace 0s"))["deleted_files"], before.len() - 1);
        assert_eq!(Vec::from_iter(bucket.list(name).into_keys()), [format!("{name}/notes.txt")]);
    }
}

#[test]
fn shards_that_have_lost_their_manifests_go_only_when_asked() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..50), "");
    // What an earlier writer left does not speak for the shards of a later one.
    Paused::start(&bucket, "convert in.jsonl -o s3:ds --where id<5", is_commit).kill();
    bucket.run("upload data s3:ds").ok();
    Paused::start(&bucket, "convert in.jsonl -o s3:ds --append", is_commit).kill();
    bucket.delete("ds/manifest.json");
    bucket.run("gc s3:ds --grace 0s --unpublished").exits(1, &["shardctl index"]);
    bucket.list("ds/versions").keys().for_each(|name| bucket.delete(name));
    bucket.run("gc s3:ds --grace 0s").exits(1, &["shardctl index", "--unpublished"]);
    bucket.run("gc s3:ds --grace 0s --unpublished").ok();
    assert!(bucket.list("ds").is_empty());
}

#[test]
fn a_first_writer_whose_shards_were_cleared_publishes_nothing() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..50), "");
    let is_last_note =
        |request: &super::http::Request| request.method == "PUT" && request.path.contains("-commit");
    let paused = Paused::start(&bucket, "convert in.jsonl -o s3:ds", is_last_note);
    bucket.run("gc s3:ds --grace 0s").ok();
    finish(paused.release()).exits(3, &["a `gc` removed this shard"]);
    assert!(!bucket.list("ds").contains_key("ds/manifest.json"));
}

#[test]
fn an_upload_whose_parts_are_aborted_sends_them_again() {
    let bucket = Bucket::new();
    convert_large(&bucket.sandbox, "data", 10);
    convert(&bucket.sandbox, "small", &documents(0..5), "");
    bucket.run("upload small s3:ds").ok();
    let paused = Paused::start(&bucket, "upload data s3:ds --overwrite", |request| {
        request.path.contains("partNumber")
    });
    assert_eq!(bucket.json("gc s3:ds --grace 0s")["aborted_uploads"], 1);
    finish(paused.release()).ok();
    bucket.run("verify s3:ds --expect-samples 100").ok();
}
