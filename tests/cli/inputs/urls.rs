//! Inputs in a bucket and on a web server.

use serde_json::json;

use super::with_files;
use super::writers::{csv, gzip, mds, parquet};
use crate::buckets::{Bucket, Proxy};
use crate::support::{documents, to_lines};

#[test]
fn files_patterns_prefixes_and_datasets_are_read_from_a_bucket() {
    let (bucket, samples) = (Bucket::new(), documents(0..6));
    bucket.put("in/part-09.jsonl.gz", gzip(to_lines(&samples[..3]).as_bytes()));
    bucket.put("in/part-10.jsonl.gz", gzip(to_lines(&samples[3..]).as_bytes()));
    bucket.put("in/_SUCCESS", "");
    bucket.put("all.csv", csv(&samples));
    bucket.run("convert s3:all.csv -o s3:sets/one").ok();
    for input in
        ["in", "in/", "in/*.gz", "in/part-{09..10}.jsonl.gz", "all.csv", "sets/one", "sets/one@1", "sets"]
    {
        bucket.run(&format!("convert s3:{input} -o ds --overwrite")).ok();
        assert_eq!(bucket.samples("ds"), samples, "{input}");
    }
    bucket.run("convert s3:in/part-{09..11}.jsonl.gz -o none").exits(2, &["part-11", "no such file"]);
    bucket.run("convert s3:in/*.csv -o none").exits(2, &["matches nothing"]);
}

#[test]
fn folders_of_files_and_of_mds_are_read_from_a_bucket() {
    let (bucket, (index, shard)) = (Bucket::new(), mds(&[("s", "str")], &[vec![b"hi"]]));
    bucket.put("mds/index.json", index.to_string());
    bucket.put("mds/0.mds", shard);
    bucket.put("pets/cat/1.png", [1]);
    bucket.run("convert s3:mds -o a").ok();
    assert_eq!(bucket.samples("a"), [json!({"s": "hi"})]);
    bucket.run("convert s3:pets -o b").ok();
    assert_eq!(bucket.samples("b"), [json!({"path": "cat/1.png", "data": "AQ==", "label": "cat"})]);
}

#[test]
fn a_large_file_takes_few_requests_and_is_fetched_about_once() {
    let bucket = Bucket::new();
    let samples: Vec<_> =
        (0..900).map(|id| json!({"id": id, "text": format!("{id:04}").repeat(2500)})).collect();
    let mut ids = Vec::new();
    for (name, bytes) in [("a.jsonl", to_lines(&samples).into_bytes()), ("a.parquet", parquet(&samples))] {
        let size = bytes.len() as u64;
        bucket.put(name, bytes);
        let converted = bucket.json(&format!("convert s3:{name} -o ds-{name}"));
        assert_eq!(converted["samples"], 900);
        ids.push(converted["id"].clone());
        let log = bucket.proxy.take_log();
        let ranges: std::collections::HashSet<_> =
            log.iter().filter_map(|request| request.range.clone()).collect();
        assert!(log.len() <= 10 && ranges.len() <= 4, "{log:?}");
        assert!(ranges.iter().map(|range| range.end - range.start).sum::<u64>() < size + size / 20);
    }
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn files_and_datasets_are_read_from_a_web_server_and_a_token_is_not_shown() {
    let samples = documents(0..4);
    let sandbox = with_files(&[
        ("www/0.parquet", &parquet(&samples[..2])),
        ("www/1.parquet", &parquet(&samples[2..])),
        ("www/bad.jsonl", b"{"),
    ]);
    sandbox.run("convert www/*.parquet -o www/set").ok();
    for ranges in [true, false] {
        let server = Proxy::web(sandbox.path("www"), ranges);
        for input in ["{0..1}.parquet?token=secret", "set"] {
            sandbox.run(&format!("convert {}/{input} -o ds --overwrite", server.url())).ok();
            assert_eq!(sandbox.samples("ds"), samples);
        }
        let failed = sandbox.run(&format!("convert {}/bad.jsonl?token=secret -o bad", server.url()));
        assert!(!failed.exits(1, &["bad.jsonl:1"]).stderr.contains("secret"));
    }
}
