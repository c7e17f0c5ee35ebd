//! Damage to the files of format 2 is reported, can be repaired, and is never read as samples.

use std::fs;

use shardctl::arrow_array::RecordBatch;
use shardctl::{Dataset, ErrorKind, Result};

use super::{convert, copy_folder, heavy, run_all, write_scores};
use crate::support::Sandbox;

/// `ds` has tracks, a part, a selection, ancestors, and a name with shards of its own. `sound` is a copy.
fn curated() -> Sandbox {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", &heavy(0..40), "--block-size 4KiB");
    write_scores(&sandbox, 0..40);
    sandbox.write("fixes.csv", "id,label\n6,9\n");
    run_all(&sandbox, &["add-columns ds scores.jsonl --on id", "remove ds --where id%7=0"]);
    run_all(
        &sandbox,
        &["select ds --where id<30 --name some", "update ds@some fixes.csv --on id --name some --overwrite"],
    );
    sandbox.run("gc ds --keep 1 --grace 0s").ok();
    copy_folder(&sandbox, "ds", "sound");
    sandbox
}

fn read(sandbox: &Sandbox, name: &str) -> Result<Vec<RecordBatch>> {
    Dataset::open(sandbox.path(name))?.scan().batches()?.collect()
}

/// Harms each file of `ds` that `is_meant` in turn, and counts them. `versions` are read meanwhile.
fn harm_each(sandbox: &Sandbox, versions: &[&str], depth: &str, is_meant: impl Fn(&str) -> bool) -> usize {
    let expected = Vec::from_iter(versions.iter().map(|name| read(sandbox, name).unwrap()));
    let files = Vec::from_iter(sandbox.files("ds").into_iter().filter(|(name, _)| is_meant(name)));
    for (name, bytes) in &files {
        let path = format!("ds/{name}");
        for offset in [Some(bytes.len() / 4), Some(bytes.len() - 1), None] {
            match offset {
                Some(offset) => sandbox.flip_byte(&path, offset),
                None => fs::remove_file(sandbox.path(&path)).unwrap(),
            }
            for (version, expected) in versions.iter().zip(&expected) {
                match read(sandbox, version) {
                    Ok(batches) => assert!(batches == *expected, "{version} with {name} damaged"),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Data, "{error}"),
                }
            }
            sandbox.run(&format!("verify ds {depth}")).exits(1, &[name]);
            sandbox.run(&format!("verify ds {depth} --repair-from sound")).exits(0, &["repaired"]);
            assert!(sandbox.read(&path) == *bytes, "{name}");
        }
    }
    files.len()
}

#[test]
fn every_file_is_checked_and_comes_back_from_a_copy() {
    let sandbox = curated();
    for (extension, least) in [(".bitmap", 4), (".manifest", 1), (".shard", 6)] {
        assert!(harm_each(&sandbox, &["ds", "ds@some"], "", |name| name.ends_with(extension)) >= least);
    }
}

#[test]
fn pages_of_lists_are_checked_too() {
    let sandbox = Sandbox::new();
    // The shards and spans are paged once they, times the versions, are over 10,000.
    convert(&sandbox, "part", &heavy(0..1), "");
    sandbox.run(&format!("index {} -o ds", "part ".repeat(1200))).ok();
    run_all(&sandbox, &["tag ds a", "tag ds b"]);
    copy_folder(&sandbox, "ds", "sound");
    let pages =
        Vec::from_iter(sandbox.files("ds/pages").into_keys().filter(|name| name.ends_with(".json")).take(2));
    assert_eq!(
        harm_each(&sandbox, &["ds"], "--quick", |name| pages.iter().any(|page| name.ends_with(page))),
        2
    );
}

#[test]
fn no_edit_builds_on_damage() {
    let sandbox = curated();
    let edits = ["select ds --fraction 0.5", "update ds fixes.csv --on id", "remove ds --columns label"];
    let ids = edits.map(|edit| sandbox.json(&format!("{edit} --dry-run"))["id"].clone());
    let mut refused = 0;
    for (name, bytes) in sandbox.files("sound").iter().filter(|(name, _)| !name.ends_with(".json")) {
        for (edit, id) in edits.iter().zip(&ids) {
            copy_folder(&sandbox, "sound", "ds");
            sandbox.flip_byte(&format!("ds/{name}"), (bytes.len() / 8 + 14).min(bytes.len() - 1));
            let output = sandbox.run(&format!("{edit} --json"));
            if output.code == 0 {
                assert_eq!(output.json()["id"], *id, "{edit} with {name} damaged");
            } else {
                output.exits(1, &[name]);
                assert!(sandbox.read("ds/manifest.json") == sandbox.read("sound/manifest.json"));
                refused += 1;
            }
        }
    }
    assert!(refused >= 9);
}

#[test]
fn a_collection_deletes_nothing_while_a_name_cannot_be_read() {
    let sandbox = curated();
    let named = sandbox.files("ds").into_keys().find(|name| name.ends_with(".manifest")).unwrap();
    sandbox.flip_byte(&format!("ds/{named}"), 300);
    sandbox.run("gc ds --keep 1 --grace 0s").exits(1, &[&named]);
    assert!(sandbox.files("ds/shards") == sandbox.files("sound/shards"));
    run_all(&sandbox, &["tag ds some --delete", "gc ds --keep 1 --grace 0s", "verify ds --deep"]);
}
