//! Many versions and many small shards.

use std::ops::Range;
use std::sync::Arc;

use serde_json::json;
use shardctl::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use shardctl::{WriteOptions, Writer};

use super::{SMALL, convert, dataset_id, heavy, id_of, run_all, with_dataset};
use crate::support::Sandbox;

/// Appends each of `ids` as a version of its own.
fn append_each(sandbox: &Sandbox, ids: Range<i64>) {
    for id in ids {
        let batch =
            RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef)]).unwrap();
        let mut writer = Writer::create(sandbox.path("ds"), WriteOptions::new().append()).unwrap();
        writer.write(&batch).unwrap();
        writer.finish().unwrap();
    }
}

#[test]
fn a_long_history_grows_by_about_the_same_for_each_version() {
    let sandbox = Sandbox::new();
    let size = || {
        ["ds/versions", "ds/pages"].map(|folder| sandbox.files(folder).values().map(Vec::len).sum::<usize>())
    };
    // Pages merge every 128 versions, so the stretches that are compared lie that far apart.
    let sizes = [0..144, 144..176, 176..272, 272..304].map(|ids| {
        append_each(&sandbox, ids);
        size().iter().sum::<usize>()
    });
    // If each version repeated all before it, the later stretch would take 1.8 times as much.
    let (earlier, later) = (sizes[1] - sizes[0], sizes[3] - sizes[2]);
    assert!(later < earlier + earlier / 4, "{earlier} bytes, and then {later}");
    for version in [1, 129, 200, 304] {
        assert!(sandbox.samples(&format!("ds@{version}")).iter().map(id_of).eq(0..version));
    }
    assert_eq!(
        sandbox.json("gc ds --keep 168 --grace 0s")["kept_versions"],
        json!(Vec::from_iter(137..=304))
    );
    sandbox.run("cat ds@136").exits(2, &[]);
    run_all(
        &sandbox,
        &["tag ds@137 old", "verify ds@200 --quick", "gc ds --keep 1 --grace 0s", "verify ds --deep"],
    );
    assert!(sandbox.samples("ds@old").iter().map(id_of).eq(0..137));
}

#[test]
fn keep_does_not_count_changes_of_names() {
    let sandbox = with_dataset(&heavy(0..50));
    run_all(&sandbox, &["remove ds --where id=1", "tag ds a", "remove ds --where id=2"]);
    run_all(&sandbox, &["tag ds b", "split ds c=0.5 d=0.5", "tag ds b --delete"]);
    assert_eq!(sandbox.json("gc ds --keep 2")["dropped_versions"], json!([1]));
    assert_eq!(sandbox.json("info ds@2")["samples"], 49);
}

#[test]
fn compaction_merges_tiny_shards_and_keeps_the_id() {
    for flags in ["--layout rows", ""] {
        let sandbox = Sandbox::new();
        for start in (0..100).step_by(10) {
            convert(&sandbox, "ds", &heavy(start..start + 10), &format!("--append {flags}"));
        }
        let (id, shards) = (dataset_id(&sandbox, "ds"), sandbox.shards("ds").len());
        sandbox.run("gc ds --compact --keep 1").ok();
        assert!(sandbox.shards("ds").len() <= shards / 5, "{:?}", sandbox.shards("ds"));
        assert_eq!(sandbox.json("verify ds --deep")["id"], id);
        assert_eq!(sandbox.json("gc ds --compact --keep 1")["rewritten_bytes"], 0);
    }
}

#[test]
fn compaction_lists_the_names_that_still_hold_removed_samples() {
    let sandbox = with_dataset(&heavy(0..300));
    run_all(&sandbox, &["tag ds all", "remove ds --where id%2=0"]);
    let (would, done) =
        (sandbox.json("gc ds --compact --keep 1 --dry-run"), sandbox.json("gc ds --compact --keep 1"));
    assert!([would, done].iter().all(|report| report["names_with_removed_samples"] == json!(["all"])));
    assert!(sandbox.samples("ds@all") == heavy(0..300));
    run_all(&sandbox, &["tag ds all --delete", "gc ds --keep 1 --grace 0s", "verify ds --deep"]);
    let copy = sandbox.json(&format!("convert ds -o copy {SMALL}"))["stored_bytes"].as_u64().unwrap();
    let stored = sandbox.files("ds/shards").values().map(|bytes| bytes.len() as u64).sum::<u64>();
    assert!(
        stored < copy + copy / 4 && sandbox.json("info ds")["unselected_rows"] == 0,
        "{stored} for {copy}"
    );
}

#[test]
fn a_name_can_be_moved_to_the_compacted_samples() {
    let sandbox = with_dataset(&heavy(0..100));
    run_all(
        &sandbox,
        &["remove ds --where id%2=0", "tag ds odd", "gc ds --compact", "tag ds odd --overwrite"],
    );
    assert_eq!(sandbox.json("gc ds --compact --keep 1")["names_with_removed_samples"], json!([]));
}
