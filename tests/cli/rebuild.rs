//! `index` on a dataset whose manifest is lost or damaged.

use std::fs;

use crate::support::{Sandbox, documents, to_lines};

/// A dataset of a few shards, and a second version that is written with `flags`.
fn two_versions(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", to_lines(&documents(0..300)));
    sandbox.write("b.jsonl", to_lines(&documents(100..500)));
    sandbox.run("convert a.jsonl -o ds --block-size 2KiB --shard-size 20KB").ok();
    sandbox.run(&format!("convert b.jsonl -o ds --block-size 2KiB --shard-size 20KB {flags}")).ok();
    sandbox
}

fn lose_all_manifests(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    fs::remove_dir_all(sandbox.path("ds/versions")).unwrap();
}

/// The key of the run in `message` that has this many samples.
fn key_of(message: &str, samples: u64) -> &str {
    let end = message.find(&format!(" ({samples} samples")).unwrap();
    &message[end - 16..end]
}

#[test]
fn a_lost_or_damaged_manifest_comes_back_byte_for_byte() {
    let sandbox = two_versions("--append");
    let intact = sandbox.files("ds");
    let harms: [&dyn Fn(); 5] = [
        &|| {},
        &|| fs::remove_file(sandbox.path("ds/manifest.json")).unwrap(),
        &|| sandbox.flip_byte("ds/manifest.json", 500),
        &|| sandbox.flip_byte("ds/versions/000002.json", 500),
        &|| lose_all_manifests(&sandbox),
    ];
    for harm in harms {
        harm();
        assert_eq!(sandbox.json("index ds")["samples"], 700);
        assert!(sandbox.files("ds") == intact);
    }
}

#[test]
fn other_commands_point_to_index_and_do_not_write_over_the_loss() {
    let sandbox = two_versions("--append");
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    for command in ["info ds", "verify ds", "convert a.jsonl -o ds --overwrite"] {
        sandbox.run(command).exits(1, &["manifest.json", "shardctl index"]);
    }
    assert_eq!(sandbox.samples("ds@1"), documents(0..300));
}

#[test]
fn an_older_version_is_restored_as_such_and_the_later_run_can_be_chosen() {
    let sandbox = two_versions("--append");
    let intact = sandbox.files("ds");
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    fs::remove_file(sandbox.path("ds/versions/000002.json")).unwrap();
    let restored = sandbox.run("index ds").exits(0, &["version 1 may be an older version"]);
    assert_eq!(sandbox.samples("ds"), documents(0..300));
    sandbox.run(&format!("index ds --run {}", key_of(&restored.stderr, 400))).ok();
    assert!(sandbox.files("ds") == intact);
}

#[test]
fn where_several_runs_could_be_meant_they_are_listed() {
    let sandbox = two_versions("--overwrite --no-reuse");
    lose_all_manifests(&sandbox);
    let refused = sandbox.run("index ds").exits(1, &["do not prove", "300 samples", "400 samples", "--run"]);
    assert!(!sandbox.path("ds/manifest.json").exists());
    sandbox.run("index ds --run 0123").exits(2, &["no whole run 0123"]);
    sandbox.run(&format!("index ds --run {}", key_of(&refused.stderr, 400))).ok();
    assert_eq!(sandbox.samples("ds"), documents(100..500));
}

#[test]
fn a_run_that_reused_blocks_is_not_passed_off_as_whole() {
    let sandbox = two_versions("--overwrite");
    lose_all_manifests(&sandbox);
    let refused = sandbox.run("index ds").exits(1, &["needs its manifest"]);
    sandbox.run(&format!("index ds --run {}", key_of(&refused.stderr, 400))).exits(1, &["points at blocks"]);
}

#[test]
fn a_missing_or_damaged_shard_is_never_papered_over() {
    let count = two_versions("--append").shards("ds").len();
    for position in 0..count {
        let sandbox = two_versions("--append");
        lose_all_manifests(&sandbox);
        let shard = &sandbox.shards("ds")[position];
        sandbox.flip_byte(shard, 100);
        sandbox.run("index ds").exits(1, &[shard]);
        fs::remove_file(sandbox.path(shard)).unwrap();
        sandbox.run("index ds").exits(1, &[]);
        assert!(!sandbox.path("ds/manifest.json").exists());
    }
}

#[test]
fn no_writer_starts_again_over_a_dataset_that_has_only_its_shards() {
    let sandbox = two_versions("--append");
    lose_all_manifests(&sandbox);
    for flag in ["", "--append", "--append --task 0/2"] {
        sandbox.run(&format!("convert a.jsonl -o ds {flag}")).exits(1, &["shardctl index", "--overwrite"]);
    }
    sandbox.run("convert b.jsonl -o other").ok();
    sandbox.run("upload other ds --append --dry-run").exits(0, &["shards here that no manifest names"]);
    assert_eq!(sandbox.json("index ds")["samples"], 700);
    lose_all_manifests(&sandbox);
    assert_eq!(sandbox.json("convert a.jsonl -o ds --overwrite")["samples"], 300);
}

#[test]
fn an_old_manifest_that_was_copied_back_is_noticed() {
    let sandbox = two_versions("--append");
    let intact = sandbox.files("ds");
    sandbox.write("ds/manifest.json", &intact["versions/000001.json"]);
    for command in ["verify ds", "convert a.jsonl -o ds --append", "gc ds --grace 0s"] {
        sandbox.run(command).exits(1, &["version 2 was published after it", "shardctl index"]);
    }
    sandbox.run("index ds").ok();
    assert!(sandbox.files("ds") == intact);
}

#[test]
fn versions_that_only_copied_shards_leave_a_trace() {
    let sandbox = two_versions("--append");
    sandbox.run("convert a.jsonl -o first --block-size 2KiB --shard-size 20KB").ok();
    sandbox.run("upload first ds --overwrite").ok();
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    fs::remove_file(sandbox.path("ds/versions/000003.json")).unwrap();
    sandbox.run("index ds").exits(0, &["version 2 may be an older version"]);

    fs::remove_dir_all(sandbox.path("ds")).unwrap();
    sandbox.run("index first first -o ds").ok();
    sandbox.run("verify ds --deep --expect-samples 600").ok();
    lose_all_manifests(&sandbox);
    sandbox.run("index ds").exits(1, &["do not prove", "600 samples"]);
}

#[test]
fn a_repair_does_not_go_back_to_an_older_copy() {
    let sandbox = two_versions("--append");
    sandbox.run("convert a.jsonl -o old --block-size 2KiB --shard-size 20KB").ok();
    sandbox.files("ds").iter().for_each(|(name, bytes)| sandbox.write(&format!("new/{name}"), bytes));
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    sandbox.flip_byte("ds/versions/000002.json", 500);
    sandbox.run("verify ds --repair-from old").exits(1, &["nothing shows", "shardctl index"]);
    fs::remove_dir_all(sandbox.path("ds/versions")).unwrap();
    sandbox.run("verify ds --repair-from old").exits(1, &["nothing shows"]);
    sandbox.run("verify ds --repair-from new --expect-samples 700").ok();
}
