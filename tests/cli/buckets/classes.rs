//! Storage classes, and shards that are archived.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::Bucket;
use super::http::{Reply, Request};
use super::servers::Cloud;
use super::steps::{SMALL, convert, convert_large};
use crate::support::documents;

fn class_of(request: &Request) -> Option<&str> {
    ["x-amz-storage-class", "x-goog-storage-class", "x-ms-access-tier"]
        .into_iter()
        .find_map(|name| request.header(name))
}

/// Whether `request` is the one that decides the class of a new file.
fn creates(request: &Request) -> bool {
    let query = request.path.split_once('?').map_or("", |(_, query)| query);
    request.method == "PUT" && (query.is_empty() || query.contains("comp=blocklist"))
        || request.method == "POST" && query.starts_with("uploads")
}

fn is_in(folder: &str, request: &Request) -> bool {
    percent_encoding::percent_decode_str(&request.path).decode_utf8_lossy().contains(&format!("/{folder}/"))
}

#[test]
fn shards_get_the_class_in_every_cloud_and_nothing_else_does() {
    for (cloud, class) in
        [(Cloud::S3, "REDUCED_REDUNDANCY"), (Cloud::Gcs, "NEARLINE"), (Cloud::Azure, "Cool")]
    {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        let noted = seen.clone();
        let bucket = Bucket::on(cloud).behind(move |request, pass_on| {
            if creates(&request) {
                let is_bulk = is_in("shards", &request) || is_in("parity", &request);
                noted.lock().unwrap().insert((is_bulk, class_of(&request).map(str::to_owned)));
            }
            pass_on(&request)
        });
        // It is large enough to go in parts.
        convert_large(&bucket.sandbox, "large", 9);
        convert(&bucket.sandbox, "small", &documents(0..300), SMALL);
        for command in [
            "upload large s3:large",
            "convert in.jsonl -o s3:ds",
            "remove s3:ds --where id=3 --erase",
            "index small -o s3:joined",
        ] {
            bucket.run(&format!("{command} --storage-class {class}")).ok();
            let expected = BTreeSet::from([(false, None), (true, Some(class.to_owned()))]);
            assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), expected, "{cloud:?}: {command}");
        }
        bucket.run("verify s3:large").ok();
    }
}

#[test]
fn a_class_that_would_have_no_effect_is_refused_or_pointed_out() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..300), SMALL);
    bucket.run("upload data copy --storage-class GLACIER").exits(2, &["copy", "is for buckets"]);
    bucket.run("export data -o s3:a.jsonl --storage-class GLACIER").exits(2, &["--storage-class"]);
    bucket.run("upload data s3:ds --storage-class a:b").exits(2, &["letters, digits"]);
    bucket.run("upload data s3:ds --storage-class CHILLY").exits(3, &["no such storage class"]);
    assert!(!bucket.list("ds").contains_key("ds/manifest.json") && !bucket.sandbox.path("copy").exists());

    assert_eq!(bucket.run("upload data s3:ds --storage-class STANDARD").exits(0, &[]).stderr, "");
    bucket
        .run("upload data s3:ds --storage-class REDUCED_REDUNDANCY")
        .exits(0, &["keep their storage class"]);
}

const READERS: [&str; 5] =
    ["cat s3:ds", "cat s3:ds --shuffle", "verify s3:ds", "download s3:ds copy", "export s3:ds -o out.jsonl"];

#[test]
fn a_dataset_in_glacier_is_described_and_says_how_to_restore_it() {
    let archived = Arc::new(AtomicBool::new(true));
    let is_archived = archived.clone();
    let bucket = Bucket::new().behind(move |request, pass_on| {
        match is_archived.load(Relaxed) && request.method == "GET" && request.path.ends_with(".shard") {
            true => Some(Reply::refusal(&request, 403, "InvalidObjectState")),
            false => pass_on(&request),
        }
    });
    convert(&bucket.sandbox, "data", &documents(0..300), SMALL);
    bucket.run("upload data s3:ds").ok();
    assert_eq!(bucket.json("info s3:ds")["samples"], 300);
    for command in READERS {
        bucket.run(command).exits(3, &[".shard", "the file is archived", "aws s3api restore-object"]);
    }
    archived.store(false, Relaxed);
    assert_eq!(bucket.samples("s3:ds"), documents(0..300));
}

#[test]
fn a_dataset_can_be_written_straight_into_an_archive() {
    let bucket = Bucket::on(Cloud::Azure);
    convert(&bucket.sandbox, "data", &documents(0..300), SMALL);
    for command in [
        "upload data s3:ds",
        "convert in.jsonl -o s3:ds --append",
        "upload data s3:ds --overwrite --no-reuse",
        "convert in.jsonl -o s3:direct",
    ] {
        bucket.run(&format!("{command} --storage-class Archive")).ok();
    }
    bucket.run("tag s3:ds@2 twice").ok();
    assert_eq!(bucket.json("info s3:ds@twice")["samples"], 600);
    for command in READERS {
        bucket.run(command).exits(3, &[".shard", "the file is archived", "az storage blob set-tier"]);
    }
}
