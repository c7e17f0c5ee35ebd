//! Buckets that hold markers of folders and odd keys, and listings of many pages.

use serde_json::json;

use super::servers::Cloud;
use super::{Bucket, Fault};
use crate::support::{documents, to_lines};

#[test]
fn the_marker_of_a_folder_is_no_sample() {
    for cloud in [Cloud::Gcs, Cloud::Azure] {
        let bucket = Bucket::on(cloud);
        for marker in ["in", "in/", "in/cat", "in/cat/", "in/cat_$folder$", "in/empty/", "in/empty_$folder$"]
        {
            // Azure's client cannot write a name that ends in a slash.
            if matches!(cloud, Cloud::Gcs) || !marker.ends_with('/') {
                bucket.put(marker, "");
            }
        }
        bucket.put("in/cat/a & <b>.png", [1]);
        bucket.put("in/cat/empty.png", "");
        let expected = [
            json!({"path": "cat/a & <b>.png", "data": "AQ==", "label": "cat"}),
            json!({"path": "cat/empty.png", "data": "", "label": "cat"}),
        ];
        for input in ["s3:in", "s3:in/ --format files"] {
            bucket.run(&format!("convert {input} -o ds --overwrite")).ok();
            assert_eq!(bucket.samples("ds"), expected, "{cloud:?} {input}");
        }
    }
}

#[test]
fn keys_with_two_slashes_in_a_row_are_read() {
    for cloud in [Cloud::Gcs, Cloud::Azure] {
        let bucket = Bucket::on(cloud);
        for (id, name) in (0..).zip(["in//a.jsonl", "in/b//c.jsonl", "in/b/c.jsonl"]) {
            bucket.put(name, to_lines(&documents(id..id + 1)));
        }
        for (input, ids) in [("in", 0..3), ("in/b//c.jsonl", 1..2), ("in/b//*.jsonl", 1..2)] {
            bucket.run(&format!("convert s3:{input} -o ds --overwrite")).ok();
            assert_eq!(bucket.samples("ds"), documents(ids), "{cloud:?} {input}");
        }
    }
}

#[test]
fn s3_is_asked_for_such_a_key_as_it_is() {
    // MinIO cannot store one, so the listing is changed on its way.
    let bucket = Bucket::new().behind(|request, pass_on| {
        if request.path.ends_with("/in//a.jsonl") {
            let headers = "ETag: \"1\"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n";
            return Some(super::http::Reply::part_of(b"{\"n\":1}", request.range(), headers));
        } else if !request.path.contains("list-type") {
            return pass_on(&request);
        }
        let (_, prefix) = url::form_urlencoded::parse(request.path.as_bytes()).find(|(name, _)| name == "prefix")?;
        let entry = |name| format!("<Contents><Key>{prefix}{name}</Key><Size>7</Size><ETag>1</ETag><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>");
        Some(super::http::Reply::new(200, "", format!("<ListBucketResult>{}{}</ListBucketResult>", entry("/a.jsonl"), entry("Icon&#13;"))))
    });
    bucket.run("convert s3:in -o ds --format jsonl").ok();
    assert_eq!(bucket.samples("ds"), [json!({"n": 1})]);
    bucket.run("convert s3:in -o all --format files").exits(2, &["Icon", "control character"]);
}

#[test]
fn a_page_that_fails_is_asked_for_again_alone() {
    let bucket = Bucket::on(Cloud::Gcs);
    (0..50).for_each(|number| bucket.put(&format!("in/{number:02}.png"), [number]));
    bucket.proxy.inject_once(Fault::Status(500), |request| request.path.contains("continuation-token"));
    assert_eq!(bucket.json("convert s3:in -o ds")["samples"], 50);
    let pages = bucket.proxy.take_log().into_iter().filter(|request| request.is_listing());
    assert_eq!(
        Vec::from_iter(pages.map(|page| page.path.contains("continuation-token"))),
        [false, true, true, true]
    );
}
