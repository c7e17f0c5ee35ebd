//! `verify --repair-from`.

use super::Bucket;
use super::steps::{SMALL, convert, edit};
use crate::support::documents;

#[test]
fn shards_and_manifests_come_back_from_another_copy() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..2000), SMALL);
    bucket.run("convert in.jsonl -o data --append").ok();
    bucket.put_folder("data");
    let (intact, shards) = (bucket.sandbox.files("data"), bucket.sandbox.shards("data"));
    bucket.sandbox.flip_byte(&shards[0], 5000);
    bucket.sandbox.write(&shards[1], "cut");
    std::fs::remove_file(bucket.sandbox.path(&shards[2])).unwrap();
    bucket.sandbox.flip_byte("data/manifest.json", 300);
    bucket.sandbox.flip_byte("data/versions/000001.json", 300);
    assert_eq!(bucket.json("verify data --repair-from s3:data")["repaired"].as_array().unwrap().len(), 5);
    assert!(bucket.sandbox.files("data") == intact);

    bucket.put(&shards[0], vec![0; bucket.get(&shards[0]).len()]);
    bucket.run("verify s3:data --repair-from data").exits(0, &[": repaired", "ok:"]);
}

#[test]
fn blocks_come_back_from_a_copy_that_is_laid_out_otherwise() {
    let (bucket, mut samples) = (Bucket::new(), documents(0..2000));
    convert(&bucket.sandbox, "data", &samples, SMALL);
    edit(&mut samples, 1);
    convert(&bucket.sandbox, "other", &samples, "--block-size 4KiB");
    let (intact, shards) = (bucket.sandbox.files("data"), bucket.sandbox.shards("data"));
    bucket.sandbox.flip_byte(&shards[1], 50_000);
    bucket.run("verify data --repair-from other").exits(0, &[": repaired"]);
    assert!(bucket.sandbox.files("data") == intact);
}

#[test]
fn a_copy_with_the_same_damage_changes_nothing() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..500), SMALL);
    bucket.sandbox.flip_byte(&bucket.sandbox.shards("data")[0], 5000);
    bucket.put_folder("data");
    let damaged = bucket.sandbox.files("data");
    bucket.run("verify data --repair-from s3:data").exits(1, &["cannot be repaired", "failed: 1 problem"]);
    assert!(bucket.sandbox.files("data") == damaged);
}
