//! Bad networks and racing writers.

use std::time::{Duration, Instant};

use super::steps::{Paused, SMALL, convert, convert_large, finish, is_commit};
use super::{Bucket, Fault};
use crate::support::documents;

#[test]
fn an_upload_completes_through_errors_resets_an_outage_and_lost_replies() {
    let bucket = Bucket::new();
    convert_large(&bucket.sandbox, "large", 18);
    convert(&bucket.sandbox, "small", &documents(0..3000), "--block-size 4KiB --shard-size 20KiB");
    bucket.run("index large small -o data").ok();
    let upload = Paused::start(&bucket, "upload data s3:data", |request| request.method == "PUT");
    bucket.proxy.outage(Duration::from_secs(20), Fault::Reset);
    bucket.proxy.inject_once(Fault::LoseReply, is_commit);
    bucket.proxy.inject_once(Fault::LoseReply, |request| {
        request.method == "POST" && request.path.contains("uploadId")
    });
    bucket.proxy.inject_once(Fault::FlipBit, |request| request.path.contains("partNumber=3"));
    bucket.proxy.inject_share(0.1, Fault::Status(503));
    bucket.proxy.inject_share(0.1, Fault::ResetMidBody);
    finish(upload.release())
        .exits(0, &["retrying for up to 9m", "the store answers again", "is at version 1"]);
    let log = bucket.proxy.take_log();
    let count = |fault| log.iter().filter(|request| request.fault == Some(fault)).count();
    assert_eq!([count(Fault::LoseReply), count(Fault::FlipBit)], [2, 1]);
    assert!(count(Fault::Status(503)) > 0 && count(Fault::ResetMidBody) > 0);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn an_outage_beyond_the_budget_leaves_the_old_version() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..100), "");
    bucket.run("upload data s3:data").ok();
    convert(&bucket.sandbox, "data", &documents(100..4000), "--block-size 4KiB --shard-size 8KiB");
    bucket.proxy.inject(|request| (request.method == "PUT").then_some(Fault::Status(503)));
    let start = Instant::now();
    bucket.run("upload data s3:data --overwrite --retry-for 1s").exits(3, &["503", "gave up", "--retry-for"]);
    assert!(start.elapsed() < Duration::from_secs(15));
    assert_eq!(bucket.samples("s3:data"), documents(0..100));
}

#[test]
fn a_link_that_is_slower_than_the_budget_is_long_still_works() {
    let bucket = Bucket::new();
    convert_large(&bucket.sandbox, "data", 1);
    bucket.proxy.shape(Duration::ZERO, 300e3);
    bucket.run("upload data s3:data --retry-for 0s").ok();
    bucket.run("verify s3:data --retry-for 0s").ok();
}

#[test]
fn a_stalled_read_is_asked_for_again() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", &documents(0..2000), SMALL);
    bucket.put_folder("data");
    bucket
        .proxy
        .inject_once(Fault::Stall(Duration::from_secs(600)), |request| request.path.contains("/000002-"));
    let start = Instant::now();
    assert_eq!(bucket.samples("s3:data"), documents(0..2000));
    // Without a hedge, a silent request is given 20 s.
    assert!(start.elapsed() < Duration::from_secs(15));
}

#[test]
fn of_eight_racing_writers_each_is_published_or_told() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "base", &documents(0..10), "");
    bucket.run("upload base s3:data").ok();
    let part = |writer: u64| documents(100 * writer..100 * writer + 50);
    (1..=8).for_each(|writer| drop(convert(&bucket.sandbox, &format!("w{writer}"), &part(writer), "")));
    let (mut waiting, mut expected): (Vec<u64>, _) = ((1..=8).collect(), documents(0..10));
    while !waiting.is_empty() {
        let start = |writer| Paused::start(&bucket, &format!("upload w{writer} s3:data --append"), is_commit);
        let held: Vec<_> = waiting.iter().map(start).collect();
        let racing: Vec<_> = held.into_iter().map(Paused::release).collect();
        let (won, lost): (Vec<_>, Vec<_>) =
            waiting.iter().zip(racing.into_iter().map(finish)).partition(|(_, output)| output.code == 0);
        assert_eq!(won.len(), 1);
        expected.extend(part(*won[0].0));
        waiting = lost
            .into_iter()
            .map(|(writer, output)| (*writer, output.exits(3, &["another writer"])).0)
            .collect();
    }
    assert_eq!(bucket.samples("s3:data"), expected);
    bucket.run("verify s3:data --deep").ok();
}

#[test]
fn a_commit_whose_reply_is_lost_counts_although_another_followed() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "first", &documents(0..10), "");
    convert(&bucket.sandbox, "second", &documents(10..20), "");
    bucket.proxy.inject_once(Fault::LoseReply, is_commit);
    let retrying = Paused::start(&bucket, "upload first s3:data", is_commit);
    bucket.run("upload second s3:data --append").ok();
    finish(retrying.release()).exits(0, &["is at version 1"]);
    assert_eq!(bucket.samples("s3:data"), documents(0..20));
}
