//! The commands that were written for folders, on buckets and web servers.

use std::time::Duration;

use super::{Bucket, Fault, Proxy, environment};
use crate::support::{Output, Sandbox, documents, parse_lines, to_lines};

/// Runs the binary where no request can go anywhere but to loopback.
fn run(sandbox: &Sandbox, arguments: &str) -> Output {
    environment(&mut sandbox.command(arguments), "http://127.0.0.1:9").output().unwrap().into()
}

fn convert(sandbox: &Sandbox) {
    sandbox.write("in.jsonl", to_lines(&documents(0..3000)));
    sandbox.run("convert in.jsonl -o data --shard-size 200KiB").ok();
}

#[test]
fn converting_into_a_bucket_gives_the_same_files_as_into_a_folder() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox);
    bucket.run("convert in.jsonl -o s3:a%20b?/data --shard-size 200KiB").ok();
    let local = bucket.sandbox.files("data");
    assert_eq!(bucket.list("a%20b?").len(), local.len());
    for (name, bytes) in local {
        assert!(bucket.get(&format!("a%20b?/data/{name}")) == bytes, "{name}");
    }
    bucket.run("verify s3:a%20b?/data --deep").ok();
    bucket.proxy.take_log();
    assert_eq!(bucket.json("info s3:a%20b?/data")["samples"], 3000);
    assert_eq!(bucket.proxy.take_log().len(), 1);
}

#[test]
fn faults_change_nothing_in_what_is_read() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox);
    bucket.put_folder("data");
    for fault in [Fault::Status(503), Fault::Status(429), Fault::Reset, Fault::ResetMidBody, Fault::LoseReply]
    {
        bucket.proxy.inject_once(fault, |request| request.path.contains("/shards/"));
    }
    bucket.proxy.inject_once(Fault::ResetMidBody, |_| true);
    bucket.proxy.shape(Duration::from_millis(5), 50e6);
    assert_eq!(bucket.samples("s3:data"), documents(0..3000));
    assert_eq!(bucket.proxy.take_log().iter().filter(|request| request.fault.is_some()).count(), 6);
}

#[test]
fn a_web_server_is_read_with_or_without_ranges() {
    let sandbox = Sandbox::new();
    convert(&sandbox);
    for ranges in [true, false] {
        let server = Proxy::web(sandbox.path(""), ranges);
        let url = format!("{}/data", server.url());
        assert_eq!(parse_lines(&run(&sandbox, &format!("cat {url}")).ok()), documents(0..3000));
        assert!(server.take_log().iter().all(|request| !request.is_listing()));
        run(&sandbox, &format!("verify {url} --deep")).ok();
        run(&sandbox, &format!("info {url}-absent")).exits(2, &["there is no dataset here"]);
        run(&sandbox, &format!("convert in.jsonl -o {url}-new")).exits(2, &["can only be read"]);
    }
}
