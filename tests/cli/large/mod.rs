//! Large binary values, which lie in chunks outside their rows.

mod curating;
mod reading;
mod streaming;
mod writing;

use std::collections::BTreeMap;

use shardctl::Dataset;
use shardctl::arrow_array::cast::AsArray;

use crate::support::Sandbox;

const MB: usize = 1_000_000;

/// By name.
type Files = BTreeMap<String, Vec<u8>>;

/// Bytes that depend on `seed` alone, and do not compress.
pub fn noise(seed: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

/// Large and small files in turns. `d` starts as `b` does, and `f` compresses.
fn mixed() -> Files {
    let files = [
        ("a", noise(1, 900)),
        ("b", noise(2, 3 * MB)),
        ("c", noise(3, 1 << 20)),
        ("d", [noise(2, 2 * MB), noise(4, MB)].concat()),
        ("e", Vec::new()),
        ("f", [vec![0; MB], noise(5, 100).repeat(5000)].concat()),
        ("g", noise(6, (1 << 20) + 1)),
        ("h", noise(7, 5000)),
    ];
    files.into_iter().map(|(name, bytes)| (format!("{name}.mp4"), bytes)).collect()
}

fn write_folder(sandbox: &Sandbox, folder: &str, files: &Files) {
    let _ = std::fs::remove_dir_all(sandbox.path(folder));
    files.iter().for_each(|(name, bytes)| sandbox.write(&format!("{folder}/{name}"), bytes));
}

/// A sandbox in which the folder `in` and the dataset `ds` have `files`.
fn with_dataset(files: &Files, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    write_folder(&sandbox, "in", files);
    sandbox.run(&format!("convert in --format files -o ds {flags}")).ok();
    sandbox
}

/// Checks that `dataset` has just `files`, and that it adds up to its id.
#[track_caller]
fn has(sandbox: &Sandbox, dataset: &str, files: &Files) {
    let mut found = Files::new();
    for batch in
        Dataset::open(sandbox.path(dataset)).unwrap().scan().columns(["path", "data"]).batches().unwrap()
    {
        let batch = batch.unwrap();
        let rows = batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_binary::<i32>());
        found.extend(rows.map(|(path, data)| (path.unwrap().to_owned(), data.unwrap().to_vec())));
    }
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(files.keys()));
    assert!(found == *files, "{dataset} has other bytes");
    sandbox.run(&format!("verify {dataset} --deep")).ok();
}

fn without(mut files: Files, names: &[&str]) -> Files {
    files.retain(|name, _| !names.contains(&name.as_str()));
    files
}

fn size_on_disk(sandbox: &Sandbox, dataset: &str) -> usize {
    sandbox.files(dataset).values().map(Vec::len).sum()
}

/// Whether a file under `folder` holds `bytes`.
fn holds(sandbox: &Sandbox, folder: &str, bytes: &[u8]) -> bool {
    sandbox.files(folder).values().any(|file| memchr::memmem::find(file, bytes).is_some())
}
