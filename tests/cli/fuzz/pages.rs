//! Large values and parity, whose pages are damaged and have the right hashes, or whose files are just damaged.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};
use shardctl_format::Hash;

use super::mutate::{self, pick};
use super::{fuzz, survive, survive_cleanly};
use crate::damage::forge_manifest;
use crate::large::noise;
use crate::support::Sandbox;

const WORDS: &[&str] =
    &["", "data", "path", "../x.shard", "0000000000000000000000000000000000000000000000000000000000000000"];
/// Where the manifest lists a page.
const PAGES: [&str; 4] = ["/pages/extents/0", "/pages/spans/1", "/pages/shards/0", "/parity/groups/0"];

const COMMANDS: [&str; 12] = [
    "info ds",
    "cat ds --shuffle --batch-size 2",
    "verify ds --quick",
    "verify ds --repair",
    "upload ds copy",
    "index ds ds -o joined",
    "convert ds -o again",
    "convert in --format files -o ds --overwrite",
    "export ds -o out --format files",
    "protect ds --parity 1",
    "remove ds --where path='b' --erase --cache-dir cache",
    "gc ds --compact --keep 1 --grace 0s",
];

/// The folder `in` and the dataset `ds`, whose two large values share chunks, and what `cat` prints of it.
static ORIGINAL: LazyLock<(BTreeMap<String, Vec<u8>>, String)> = LazyLock::new(|| {
    let (sandbox, large) = (Sandbox::new(), [1, 2].map(|seed| noise(seed, 53).repeat(10_000)).concat());
    for (name, bytes) in [("a", &b"small"[..]), ("b", &large), ("c", &[&large[..], b"more"].concat())] {
        sandbox.write(&format!("in/{name}"), bytes);
    }
    sandbox.run("convert in --format files -o ds").ok();
    sandbox.run("protect ds --parity 2").ok();
    (sandbox.files(""), sandbox.run("cat ds").ok())
});

fn lay_out(sandbox: &Sandbox) {
    ORIGINAL.0.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
}

fn change_manifest(sandbox: &Sandbox, change: impl FnOnce(&mut Value)) {
    forge_manifest(sandbox, "ds", change);
    sandbox.write("ds/versions/000002.json", sandbox.read("ds/manifest.json"));
}

/// Changes the list in the page at `place`, and stores it under its new hash.
fn change_page(sandbox: &Sandbox, place: &str, change: impl FnOnce(&mut Value)) {
    change_manifest(sandbox, |manifest| {
        let page = manifest.pointer_mut(place).unwrap();
        let file = |page: &Value| format!("ds/pages/{}.json", page["hash"].as_str().unwrap());
        let mut list = serde_json::from_slice(&sandbox.read(&file(page))).unwrap();
        change(&mut list);
        let text = list.to_string();
        (page["hash"], page["size"]) = (json!(Hash::of(text.as_bytes())), json!(text.len()));
        sandbox.write(&file(page), text);
    });
}

/// What passes `verify --deep` must read as it did, and [`COMMANDS`] must survive the rest.
fn use_it(sandbox: &Sandbox, random: &mut Rng) {
    let (verified, read) = (survive_cleanly(sandbox, "verify ds --deep"), survive_cleanly(sandbox, "cat ds"));
    assert!(verified.code != 0 || read.stdout == ORIGINAL.1, "{}", read.stderr);
    survive_cleanly(sandbox, pick::<&str>(random, &COMMANDS));
}

#[test]
fn an_undamaged_dataset_is_put_together_again() {
    for command in COMMANDS {
        let sandbox = Sandbox::new();
        lay_out(&sandbox);
        PAGES.iter().for_each(|place| change_page(&sandbox, place, |_| ()));
        survive(&sandbox, command).ok();
    }
}

#[test]
fn a_damaged_page_or_list_of_pages() {
    fuzz(|sandbox, random| {
        lay_out(sandbox);
        let (place, key) = (*pick(random, &PAGES), *pick(random, &["pages", "parity"]));
        match random.u8(..3) {
            0 => change_manifest(sandbox, |manifest| mutate::value(random, &mut manifest[key], WORDS)),
            _ => change_page(sandbox, place, |list| mutate::value(random, list, WORDS)),
        }
        use_it(sandbox, random);
    });
}

#[test]
fn any_two_damaged_files_of_a_group_are_read_around_and_repaired() {
    let is_coded = |name: &&String| name.ends_with(".shard") || name.ends_with(".parity");
    let coded = Vec::from_iter(ORIGINAL.0.keys().filter(is_coded));
    fuzz(|sandbox, random| {
        lay_out(sandbox);
        for name in random.choose_multiple(&coded, 2) {
            let mut bytes = sandbox.read(name);
            mutate::binary(random, &mut bytes);
            sandbox.write(name, bytes);
        }
        assert!(survive_cleanly(sandbox, "cat ds").ok() == ORIGINAL.1);
        survive_cleanly(sandbox, "verify ds --repair").ok();
        assert!(coded.iter().all(|name| sandbox.read(name) == ORIGINAL.0[*name]));
    });
}
