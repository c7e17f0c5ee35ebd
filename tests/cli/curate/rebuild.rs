//! `index` on a dataset in format 2 whose manifests are lost.

use std::fs;

use super::{SMALL, convert, dataset_id, heavy, light, run_all, with_dataset, write_scores};
use crate::support::Sandbox;

const EDITS: [&str; 5] = [
    "select ds --where label<3",
    "remove ds --where id=7",
    "remove ds --columns text",
    "add-columns ds scores.jsonl --on id",
    "update ds fixes.csv --on id",
];

fn lose_all_manifests(sandbox: &Sandbox, dataset: &str) {
    fs::remove_file(sandbox.path(dataset).join("manifest.json")).unwrap();
    fs::remove_dir_all(sandbox.path(dataset).join("versions")).unwrap();
}

#[test]
fn tracks_come_back_from_the_trailers_byte_for_byte() {
    let sandbox = with_dataset(&heavy(0..300));
    convert(&sandbox, "ds", &heavy(300..400), &format!("{SMALL} --append --layout rows"));
    convert(&sandbox, "ds", &heavy(400..500), &format!("{SMALL} --append --separate label"));
    let intact = sandbox.files("ds");
    lose_all_manifests(&sandbox, "ds");
    assert_eq!(sandbox.json("index ds")["samples"], 500);
    assert!(sandbox.files("ds") == intact);
}

#[test]
fn a_copy_with_parts_comes_back_with_its_id() {
    let sandbox = with_dataset(&heavy(0..300));
    write_scores(&sandbox, 0..300);
    run_all(&sandbox, &["add-columns ds scores.jsonl --on id", "convert ds -o copy"]);
    lose_all_manifests(&sandbox, "copy");
    assert_eq!(sandbox.json("index copy")["id"], dataset_id(&sandbox, "ds"));
    sandbox.run("verify copy --deep").ok();
}

#[test]
fn a_missing_shard_of_any_track_is_noticed() {
    let sandbox = with_dataset(&heavy(0..150));
    lose_all_manifests(&sandbox, "ds");
    for shard in sandbox.shards("ds") {
        let bytes = sandbox.read(&shard);
        fs::remove_file(sandbox.path(&shard)).unwrap();
        sandbox.run("index ds").exits(1, &[]);
        sandbox.write(&shard, bytes);
    }
    assert_eq!(sandbox.json("index ds")["samples"], 150);
}

#[test]
fn the_version_before_a_curation_is_not_taken_for_the_last() {
    for (edit, samples) in EDITS.iter().flat_map(|edit| [(edit, heavy(0..100)), (edit, light(0..100))]) {
        let sandbox = with_dataset(&samples);
        write_scores(&sandbox, 0..100);
        sandbox.write("fixes.csv", "id,label\n5,9\n");
        sandbox.run(edit).ok();
        let intact = sandbox.files("ds");
        fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
        sandbox.run("index ds").ok();
        assert!(sandbox.files("ds") == intact, "{edit}");

        fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
        fs::remove_file(sandbox.path("ds/versions/000002.json")).unwrap();
        sandbox.run("index ds").exits(0, &["version 1 may be an older version"]);
        lose_all_manifests(&sandbox, "ds");
        sandbox.run("index ds").exits(1, &["do not prove"]);
    }
}

#[test]
fn removed_samples_do_not_come_back_after_an_append_and_a_collection() {
    let sandbox = with_dataset(&heavy(0..100));
    sandbox.run("remove ds --where id=7").ok();
    convert(&sandbox, "ds", &heavy(100..200), "--append");
    sandbox.run("gc ds --keep 1 --grace 0s").ok();
    lose_all_manifests(&sandbox, "ds");
    sandbox.run("index ds").exits(1, &["do not prove"]);
}

#[test]
fn a_lost_name_is_noticed() {
    let sandbox = with_dataset(&heavy(0..150));
    sandbox.run("select ds --where id<9 --name few").ok();
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    assert!(!sandbox.run("index ds").stderr.contains("warning"));
    for file in ["ds/manifest.json", "ds/versions/000002.json"] {
        fs::remove_file(sandbox.path(file)).unwrap();
    }
    sandbox.run("index ds").exits(0, &["version 1 may lack some names"]);
}
