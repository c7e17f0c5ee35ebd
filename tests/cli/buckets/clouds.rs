//! The whole life of a dataset in each kind of bucket, and what is peculiar to GCS and Azure.

use serde_json::json;

use super::http::{Reply, Request, forward};
use super::servers::Cloud;
use super::steps::{Paused, SMALL, convert, convert_large, edit, finish, is_commit, number};
use super::{Bucket, Fault, gcs};
use crate::inputs::writers::gzip;
use crate::support::{documents, to_lines};

fn lives_its_life(cloud: Cloud) {
    let (bucket, mut samples) = (Bucket::on(cloud), documents(0..3000));
    bucket.put("raw/a.jsonl", to_lines(&samples));
    let first = bucket.run(&format!("convert s3:raw -o s3:ds {SMALL} --json")).exits(0, &[]);
    assert_eq!(first.stderr, "");

    edit(&mut samples, 1);
    convert(&bucket.sandbox, "edited", &samples, SMALL);
    let sent = bucket.json("upload edited s3:ds --overwrite");
    assert!(number(&sent["uploaded_bytes"]) * 4 < number(&sent["reused_bytes"]), "{sent}");

    for (name, id) in [("slow", 5000), ("quick", 6000)] {
        bucket.sandbox.write(&format!("{name}.jsonl"), to_lines(&documents(id..id + 1)));
    }
    let slow = Paused::start(&bucket, "convert slow.jsonl -o s3:ds --append", is_commit);
    bucket.run("convert quick.jsonl -o s3:ds --append").ok();
    finish(slow.release()).exits(3, &["another writer"]);
    samples.extend(documents(6000..6001));

    assert_eq!(bucket.json("gc s3:ds --keep 1 --compact --grace 0s")["dropped_versions"], json!([1, 2, 3]));
    assert_eq!(bucket.list("ds/versions").len(), 1);
    assert_eq!(bucket.list("ds/.shardctl-unfinished"), [].into());
    bucket.run("verify s3:ds --deep").ok();
    assert_eq!(bucket.samples("s3:ds"), samples);
    let mut shuffled = bucket.samples("s3:ds --shuffle");
    assert_ne!(shuffled, samples);
    [&mut shuffled, &mut samples].into_iter().for_each(|all| all.sort_by_key(|sample| number(&sample["id"])));
    assert_eq!(shuffled, samples);
}

#[test]
fn in_minio() {
    lives_its_life(Cloud::S3);
}

#[test]
fn in_azurite() {
    lives_its_life(Cloud::Azure);
}

#[test]
fn in_the_gcs_emulator() {
    lives_its_life(Cloud::Gcs);
}

#[test]
fn a_lost_reply_to_the_last_step_of_a_large_upload_does_no_harm() {
    for cloud in [Cloud::Azure, Cloud::Gcs] {
        let bucket = Bucket::on(cloud);
        convert_large(&bucket.sandbox, "data", 10);
        bucket.proxy.inject_once(Fault::LoseReply, |request| {
            request.path.contains("comp=blocklist")
                || request.method == "POST" && request.path.contains("uploadId")
        });
        bucket.run("upload data s3:copy").ok();
        assert!(bucket.proxy.take_log().iter().any(|request| request.fault.is_some()));
        bucket.run("verify s3:copy").ok();
    }
}

#[test]
fn a_folder_of_a_hierarchical_namespace_is_no_file() {
    let bucket = Bucket::on(Cloud::Azure).behind(|request, pass_on| {
        let headers = "x-ms-resource-type: directory\r\nETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
        if request.path.ends_with("/raw") || request.path.ends_with("/ds") { Some(Reply::new(200, headers, "")) } else { pass_on(&request) }
    });
    bucket.put("raw/a.jsonl", to_lines(&documents(0..3)));
    bucket.run("convert s3:raw -o s3:ds").ok();
    bucket.run("convert s3:ds -o copy").ok();
    assert_eq!(bucket.samples("copy"), documents(0..3));
}

#[test]
fn what_gcs_keeps_gzipped_is_read_as_its_content() {
    let bucket = Bucket::on(Cloud::Gcs);
    let put_gzipped = |name: &str, bytes: &[u8]| {
        let (mut put, body) = (Request::get(&bucket.url(name)["gs:/".len()..]), gzip(bytes));
        let headers = [
            ("authorization", format!("Bearer {}", gcs::TOKEN)),
            ("content-encoding", "gzip".into()),
            ("content-length", body.len().to_string()),
        ];
        put.headers.extend(headers.map(|(name, value)| (name.into(), value)));
        assert_eq!(
            forward(Cloud::Gcs.address(), &Request { method: "PUT".into(), body, ..put }).unwrap().status(),
            200
        );
    };
    put_gzipped("a.jsonl", to_lines(&documents(0..2000)).as_bytes());
    bucket.run("convert s3:a.jsonl -o ds").ok();
    assert_eq!(bucket.samples("ds"), documents(0..2000));

    put_gzipped("images/a.png", &[0; 3000]);
    bucket.run("convert s3:images -o images").ok();
    assert_eq!(bucket.samples("images"), [json!({"path": "a.png", "data": "A".repeat(4000)})]);
    bucket.run("convert s3:images -o small --max-sample-size 1KiB").exits(1, &["a.png", "size limit"]);

    // This one is large enough to be streamed, even when packed.
    let video = crate::large::noise(1, 17 << 20);
    put_gzipped("videos/a.mp4", &video);
    bucket.run("convert s3:videos --format files -o videos").ok();
    bucket.run("export videos -o restored --format files").ok();
    assert!(bucket.sandbox.read("restored/a.mp4") == video);

    bucket.sandbox.files("ds").iter().for_each(|(name, bytes)| put_gzipped(&format!("ds/{name}"), bytes));
    bucket.run("cat s3:ds").exits(1, &["Content-Encoding: gzip", "shardctl upload"]);
}
