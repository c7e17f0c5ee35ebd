//! Exports from and to a bucket.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::FORMATS;
use crate::buckets::{Bucket, Fault};
use crate::support::{documents, to_lines};

const PARTS: &str = "export data -o s3:out --format jsonl --part-size 16KiB";

fn with_dataset() -> Bucket {
    let bucket = Bucket::new();
    bucket.sandbox.write("in.jsonl", to_lines(&documents(0..200)));
    bucket.run("convert in.jsonl -o data").ok();
    bucket
}

fn files(bucket: &Bucket, folder: &str) -> BTreeMap<String, Vec<u8>> {
    bucket
        .list(folder)
        .into_keys()
        .map(|name| (name[folder.len() + 1..].to_owned(), bucket.get(&name)))
        .collect()
}

#[test]
fn a_bucket_gets_the_same_files_as_a_folder() {
    let bucket = with_dataset();
    bucket.put_folder("data");
    for format in FORMATS {
        let flags = format!("--format {format} --part-size 50KiB");
        bucket.run(&format!("export data -o {format} {flags}")).ok();
        bucket.run(&format!("export s3:data -o s3:out {flags} --overwrite")).ok();
        assert!(files(&bucket, "out") == bucket.sandbox.files(format), "{format}");
    }
    bucket.run(PARTS).exits(2, &["--overwrite"]);
    bucket.run("export data -o s3:one/all.jsonl").ok();
    bucket.run("export data -o s3:one/all.jsonl --range ..1").exits(2, &["--overwrite"]);
    assert_eq!(bucket.get("one/all.jsonl"), bucket.sandbox.read("in.jsonl"));
}

#[test]
fn a_failed_export_takes_its_parts_back() {
    let bucket = with_dataset();
    bucket.proxy.inject(|request| {
        (request.method == "PUT" && request.path.contains("part-00003")).then_some(Fault::Status(403))
    });
    bucket.run(PARTS).exits(3, &["part-00003.jsonl"]);
    assert_eq!(bucket.list("out"), BTreeMap::new());
}

#[test]
fn a_killed_export_leaves_a_folder_that_does_not_read() {
    let bucket = with_dataset();
    let stall = Fault::Stall(Duration::from_secs(600));
    bucket.proxy.inject(move |request| request.path.contains("part-00003").then_some(stall));
    let mut child = bucket.command(PARTS).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while bucket.list("out").len() < 3 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    bucket.proxy.heal();
    for (name, bytes) in files(&bucket, "out") {
        bucket.sandbox.write(&format!("copy/{name}"), bytes);
    }
    assert!(bucket.get("out/part-00000.jsonl").starts_with(b"This export is not finished"));
    bucket.run("convert copy -o back").exits(1, &["part-00000.jsonl"]);

    bucket.run(&format!("{PARTS} --overwrite")).ok();
    assert_eq!(
        files(&bucket, "out").into_values().flatten().collect::<Vec<_>>(),
        bucket.sandbox.read("in.jsonl")
    );
}
