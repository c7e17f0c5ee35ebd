//! Names, and what the other commands make of them.

use serde_json::json;

use super::{convert, dataset_id, heavy, only, run_all, with_dataset, write_scores};
use crate::buckets::Bucket;
use crate::buckets::steps::{Paused, finish, is_commit};

#[test]
fn a_name_opens_its_version_after_all_others_are_collected() {
    let sandbox = with_dataset(&heavy(0..100));
    let good = sandbox.json("select ds --where label=1 --name good");
    assert!(sandbox.samples("ds") == heavy(0..100));
    convert(&sandbox, "ds", &heavy(200..210), "--overwrite");
    run_all(&sandbox, &["tag ds@1 v1.0", "gc ds --keep 1 --grace 0s", "verify ds --deep"]);
    assert!(sandbox.samples("ds@v1.0") == heavy(0..100));
    for name in ["good", &good["manifest_hash"].as_str().unwrap()[..12]] {
        assert!(sandbox.samples(&format!("ds@{name}")) == only(&heavy(0..100), |id| id % 5 == 1));
    }
    let listed = &sandbox.json("info ds")["names"]["good"];
    assert_eq!(json!([listed["id"], listed["samples"]]), json!([good["id"], 20]));
    sandbox.run("info ds").exits(0, &["@good", "@v1.0"]);
}

#[test]
fn a_name_is_checked_and_never_moved_by_a_slip() {
    let sandbox = with_dataset(&heavy(0..100));
    sandbox.run("tag ds all").ok();
    let before = sandbox.files("ds");
    for name in ["12", "deadbeef", "a/b", "_a"] {
        sandbox.run(&format!("tag ds {name}")).exits(2, &["cannot be a name"]);
    }
    sandbox.run("select ds --where id<5 --name all").exits(2, &["exists already", "--overwrite"]);
    sandbox.run("tag ds al --delete").exits(2, &["all"]);
    sandbox.run("cat ds@al").exits(2, &["all"]);
    assert!(sandbox.files("ds") == before);
    assert_eq!(sandbox.json("select ds --where id<5 --name all --overwrite")["samples"], 5);
}

#[test]
fn writing_to_a_path_that_looks_like_a_name_warns() {
    let sandbox = with_dataset(&heavy(0..10));
    sandbox.write("more.jsonl", "{\"a\":1}\n");
    sandbox.run("convert more.jsonl -o ds@v1.0").exits(0, &["warning", "shardctl tag"]);
    sandbox.run("upload ds ds@v2.0").exits(0, &["warning", "shardctl tag"]);
    assert_eq!(sandbox.samples("ds@v1.0"), [json!({ "a": 1 })]);
    assert_eq!(sandbox.json("info ds")["version"], 1);
    assert!(!sandbox.run("convert more.jsonl -o alone@v1.0").exits(0, &[]).stderr.contains("tag"));
}

#[test]
fn diff_counts_selected_samples_and_added_columns() {
    let sandbox = with_dataset(&heavy(0..300));
    write_scores(&sandbox, 0..300);
    sandbox.write("fixes.csv", "id,label\n5,9\n200,9\n");
    convert(&sandbox, "rows", &heavy(0..300), "--layout rows");
    run_all(&sandbox, &["select ds --where label<3 --name some", "update ds fixes.csv --on id --name fixed"]);
    sandbox.run("add-columns ds scores.jsonl --on id --name scored").ok();
    for (pair, expected) in [
        ("ds ds@some", [180, 0, 120]),
        ("ds@some ds", [180, 120, 0]),
        ("rows ds@some", [180, 0, 120]),
        ("ds ds@fixed", [298, 2, 2]),
        ("rows ds", [300, 0, 0]),
    ] {
        let report = sandbox.run(&format!("diff {pair} --json")).json();
        let counts = ["shared_samples", "added_samples", "removed_samples"].map(|key| &report[key]);
        assert_eq!(json!(counts), json!(expected), "{pair}");
    }
    assert_eq!(sandbox.run("diff ds ds@scored --json").json()["added_columns"], json!(["score"]));
}

#[test]
fn info_shows_the_size_of_each_column() {
    let sandbox = with_dataset(&heavy(0..300));
    let info = sandbox.json("info ds");
    let sizes =
        Vec::from_iter((0..3).map(|column| info["columns"][column]["stored_bytes"].as_u64().unwrap()));
    assert!(sizes[0] < 6000 && sizes[0] == sizes[1] && (130_000..190_000).contains(&sizes[2]), "{sizes:?}");
}

#[test]
fn a_new_name_does_not_cost_a_running_writer_its_commit() {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "ds", &heavy(0..100), "");
    write_scores(&bucket.sandbox, 0..100);
    bucket.put_folder("ds");
    let writers = [
        "convert in.jsonl -o s3:ds --append",
        "add-columns s3:ds scores.jsonl --on id",
        "select s3:ds --where id<50 --name low",
        "remove s3:ds --where id=3",
        "gc s3:ds --compact",
        "upload ds s3:ds --overwrite",
    ];
    for (number, command) in writers.iter().enumerate() {
        let (before, writer) = (bucket.json("info s3:ds"), Paused::start(&bucket, command, is_commit));
        bucket.run(&format!("tag s3:ds during{number}")).ok();
        finish(writer.release()).ok();
        assert_eq!(
            bucket.json("info s3:ds")["names"][format!("during{number}")]["id"],
            before["id"],
            "{command}"
        );
    }
    assert_eq!(bucket.json("verify s3:ds --deep")["id"], dataset_id(&bucket.sandbox, "ds"));

    let writer = Paused::start(&bucket, "select s3:ds --where id<5 --name same", is_commit);
    bucket.run("tag s3:ds same").ok();
    finish(writer.release()).exits(3, &[]);
    assert_eq!(bucket.json("info s3:ds@same")["samples"], 100);
}
