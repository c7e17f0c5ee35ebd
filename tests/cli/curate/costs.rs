//! A read costs the columns that it asks for, and a change costs what changed. The proxy counts the bytes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{convert, noise, write_scores};
use crate::buckets::Bucket;
use crate::buckets::proxy::Logged;
use crate::buckets::steps::{number, shard_bytes_sent};
use crate::support::{Sandbox, to_lines};

const SAMPLES: u64 = 4000;

static IMAGES: LazyLock<Vec<String>> = LazyLock::new(|| (0..SAMPLES).map(|id| noise(id, 8000)).collect());

static FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", &pictures(0), "");
    sandbox.files("ds")
});

fn pictures(first_id: u64) -> Vec<Value> {
    let picture =
        |(image, id): (&String, u64)| json!({ "id": first_id + id, "label": id * id % 97, "image": image });
    IMAGES.iter().zip(0..).map(picture).collect()
}

fn bucket_with_pictures() -> Bucket {
    let bucket = Bucket::new();
    FILES.iter().for_each(|(name, bytes)| bucket.put(&format!("ds/{name}"), bytes.clone()));
    bucket
}

/// Runs a command that may read and write these percentages of the dataset, in this many requests.
#[track_caller]
fn within(bucket: &Bucket, command: &str, read: f64, written: f64, requests: usize) -> Vec<Logged> {
    // What the command before it has cached would hide its cost.
    let _ = std::fs::remove_dir_all(bucket.sandbox.path(".cache"));
    bucket.proxy.take_log();
    bucket.run(command).ok();
    let (log, size) = (bucket.proxy.take_log(), FILES.values().map(Vec::len).sum::<usize>() as f64);
    let percent = |bytes: fn(&Logged) -> u64| 100.0 * log.iter().map(bytes).sum::<u64>() as f64 / size;
    let (received, sent) = (percent(|request| request.received), percent(|request| request.sent));
    assert!(
        received > 0.0 && received <= read && sent <= written && log.len() <= requests,
        "`{command}` read {received:.2}% and wrote {sent:.2}%, in {} requests",
        log.len()
    );
    log
}

#[test]
fn whatever_names_small_columns_reads_only_their_track() {
    let bucket = bucket_with_pictures();
    for command in [
        "cat s3:ds --columns label",
        "cat s3:ds --columns label --shuffle --batch-size 64",
        "export s3:ds --columns id,label -o labels.parquet",
        "convert s3:ds --columns id,label -o labels",
        "convert s3:ds --columns id --where label<10 -o ids",
    ] {
        within(&bucket, command, 1.0, 0.0, 15);
    }
    assert_eq!(bucket.samples("labels").len() as u64, SAMPLES);
    assert_eq!(bucket.samples("ids").len(), (0..SAMPLES).filter(|id| id * id % 97 < 10).count());
    within(&bucket, "dedup s3:ds --on label --name unique", 2.0, 0.5, 50);
    assert_eq!(bucket.samples("s3:ds@unique --columns label").len(), 49);
}

#[test]
fn a_block_without_a_chosen_sample_is_not_fetched() {
    let bucket = bucket_with_pictures();
    bucket.run("select s3:ds --where id%1000=7 --name few").ok();
    for command in ["cat s3:ds@few", "cat s3:ds@few --shuffle", "download s3:ds@few few"] {
        within(&bucket, command, 5.0, 0.0, 40);
    }
    assert_eq!(bucket.samples("few").len(), 4);
}

#[test]
fn a_filtered_copy_fetches_only_the_blocks_of_its_samples() {
    let bucket = bucket_with_pictures();
    within(&bucket, "convert s3:ds --where id%1000=7 -o few", 5.0, 0.0, 40);
    assert_eq!(bucket.samples("few").len(), 4);
}

#[test]
fn an_added_column_costs_its_own_size() {
    let bucket = bucket_with_pictures();
    write_scores(&bucket.sandbox, 0..SAMPLES);
    let notes = Vec::from_iter((0..SAMPLES).map(|id| json!({ "note": noise(id, 45) })));
    let alone = number(&convert(&bucket.sandbox, "notes", &notes, "")["stored_bytes"]);
    let log = within(&bucket, "add-columns s3:ds in.jsonl", 0.1, 1.0, 30);
    let sent = shard_bytes_sent(&log);
    assert!(sent <= alone + alone / 10, "{sent} bytes for a column of {alone}");
    assert!(log.iter().map(|request| request.sent).sum::<u64>() - sent < 100_000);
    within(&bucket, "add-columns s3:ds scores.jsonl --on id", 1.0, 0.5, 40);
    let last = json!({ "note": noise(SAMPLES - 1, 45), "score": (SAMPLES - 1) * 3 });
    assert_eq!(bucket.samples("s3:ds --columns note,score").last(), Some(&last));
    within(&bucket, "remove s3:ds --columns note", 0.5, 0.5, 30);
}

#[test]
fn ten_labels_are_fixed_without_writing_an_image() {
    let bucket = bucket_with_pictures();
    let fixes = Vec::from_iter((0..10).map(|fix| json!({ "id": fix * 397, "label": 1000 })));
    bucket.sandbox.write("fixes.jsonl", to_lines(&fixes));
    // The ten samples are hashed again, which takes a block of images each.
    within(&bucket, "update s3:ds fixes.jsonl --on id", 10.0, 1.0, 70);
    let labels = bucket.samples("s3:ds --columns id,label");
    assert_eq!(Vec::from_iter(labels.into_iter().filter(|sample| sample["label"] == 1000)), fixes);
}

#[test]
fn renumbered_ids_send_no_image_again() {
    let bucket = bucket_with_pictures();
    let renumbered = convert(&bucket.sandbox, "renumbered", &pictures(1_000_000), "");
    within(&bucket, "upload renumbered s3:ds --overwrite", 2.0, 2.0, 40);
    assert_eq!(bucket.json("verify s3:ds@2")["id"], renumbered["id"]);
}

#[test]
fn selecting_and_splitting_copy_nothing() {
    let bucket = bucket_with_pictures();
    bucket.sandbox.write("keys.jsonl", "{\"id\":5}\n{\"id\":3000}\n");
    for command in [
        "select s3:ds --where label<50 --name low",
        "select s3:ds --fraction 0.1 --name tenth",
        "split s3:ds train=0.9 test=0.1",
        "split s3:ds a=0.5 b=0.5 --stratify label",
        "remove s3:ds --keys keys.jsonl --on id",
        "select s3:ds --where label>10",
    ] {
        within(&bucket, command, 2.0, 0.5, 45);
    }
    assert_eq!(bucket.json("info s3:ds")["names"].as_object().unwrap().len(), 6);
}
