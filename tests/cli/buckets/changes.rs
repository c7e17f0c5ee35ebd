//! An input that changes while it is read.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::http::Reply;
use super::servers::Cloud;
use super::steps::{Paused, finish};
use super::{Bucket, Proxy};
use crate::inputs::writers::{arrow_file, csv, gzip, parquet};
use crate::support::{Sandbox, documents, to_lines};

const CHANGED: &str = "changed while it was read";

/// Lines that fill two ranges, and differ from those of another letter in nothing else.
fn lines(letter: &str) -> String {
    format!("{}\n", letter.repeat(999)).repeat(5000)
}

#[test]
fn a_file_that_is_replaced_cut_or_removed_in_a_bucket_stops_the_run() {
    for cloud in [Cloud::S3, Cloud::Gcs, Cloud::Azure] {
        for (input, later) in
            [("in/a.txt", Some(lines("b"))), ("in/*.txt", Some("b\n".into())), ("in --format text", None)]
        {
            let bucket = Bucket::on(cloud);
            bucket.put("in/a.txt", lines("a"));
            let command = format!("convert s3:{input} -o ds");
            let paused = Paused::start(&bucket, &command, |request| {
                request.range().is_some_and(|range| range.start > 0)
            });
            later.map_or_else(|| bucket.delete("in/a.txt"), |later| bucket.put("in/a.txt", later));
            finish(paused.release()).exits(3, &["in/a.txt", CHANGED]);
            assert!(!bucket.sandbox.path("ds/manifest.json").exists());
        }
    }
}

#[test]
fn a_sample_that_grows_in_a_bucket_is_not_cut() {
    let bucket = Bucket::new();
    bucket.put("in/a.png", [1]);
    let paused =
        Paused::start(&bucket, "convert s3:in -o ds --format files", |request| request.range().is_some());
    bucket.put("in/a.png", [1, 2]);
    finish(paused.release()).exits(3, &[CHANGED]);
}

#[test]
fn a_file_that_is_replaced_on_a_web_server_stops_the_run() {
    let dates = ["Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"];
    for (header, values, ranges) in [
        ("ETag", ["\"1\"", "\"2\""], true),
        ("Last-Modified", dates, true),
        ("ETag", ["W/\"1\"", "W/\"2\""], false),
    ] {
        let (files, requests) = ([lines("a"), lines("b")], AtomicUsize::new(0));
        let server = Proxy::answering(move |request| {
            let now = usize::from(requests.fetch_add(1, Relaxed) >= 2);
            let headers = format!("{header}: {}\r\n", values[now]);
            Some(Reply::part_of(files[now].as_bytes(), request.range().filter(|_| ranges), &headers))
        });
        Sandbox::new().run(&format!("convert {}/a.txt -o ds", server.url())).exits(3, &[CHANGED]);
    }
}

#[test]
fn a_store_that_lists_other_tags_than_it_serves_is_still_read() {
    let bucket = Bucket::new().behind(|request, pass_on| {
        pass_on(&request)
            .map(|reply| Reply { head: reply.head.replace("ETag: \"", "ETag: \"other"), ..reply })
    });
    bucket.put("in/a.jsonl", to_lines(&documents(0..3)));
    bucket.run("convert s3:in -o ds").ok();
}

#[test]
fn a_local_file_that_changes_stops_the_run_in_every_format() {
    let samples = documents(0..50);
    for (name, bytes) in [
        ("a.jsonl", to_lines(&samples).into_bytes()),
        ("a.jsonl.gz", gzip(to_lines(&samples).as_bytes())),
        ("a.csv", csv(&samples).into_bytes()),
        ("a.parquet", parquet(&samples)),
        ("a.arrow", arrow_file(&samples)),
        ("images/a.png", vec![1]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(name, &bytes);
        // Files are read ahead, but not this many.
        (0..50).for_each(|number| sandbox.write(&format!("between/{number}.jsonl"), "{\"id\":0}"));
        let command = format!(
            "convert - between {} -o ds --on-error skip --threads 2",
            name.split('/').next().unwrap()
        );
        let mut child = sandbox.command(&command).stdin(Stdio::piped()).spawn().unwrap();
        // It has looked at every input by the time that it reads this far into the first.
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(to_lines(&documents(0..3000)).as_bytes()).unwrap();
        sandbox.write(name, &bytes);
        drop(pipe);
        finish(child).exits(3, &[name, CHANGED]);
    }
}
