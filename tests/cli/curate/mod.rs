//! Format 2, and the commands that curate a dataset where it lies.

mod costs;
mod damage;
mod follow;
mod format_1;
mod history;
mod joins;
mod layout;
mod model;
mod names;
mod parts;
mod rebuild;
mod split;
mod subsets;
mod takedown;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Sandbox, to_lines};

/// Small enough for a few hundred samples to make many blocks and several shards.
const SMALL: &str = "--block-size 4KiB --shard-size 40KB";

/// Letters and digits that depend on `seed` alone, and hardly compress.
fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

/// What the text of this sample starts with, and nothing else holds.
fn mark(id: u64) -> String {
    format!("<sample {id}>")
}

fn samples(ids: Range<u64>, length: usize) -> Vec<Value> {
    ids.map(|id| json!({ "id": id, "label": id % 5, "text": mark(id) + &noise(id, length) })).collect()
}

/// Samples whose text gets a track of its own.
fn heavy(ids: Range<u64>) -> Vec<Value> {
    samples(ids, 600)
}

/// Samples that are stored in rows.
fn light(ids: Range<u64>) -> Vec<Value> {
    samples(ids, 40)
}

fn id_of(sample: &Value) -> u64 {
    sample["id"].as_u64().unwrap()
}

fn only(samples: &[Value], keeps: impl Fn(u64) -> bool) -> Vec<Value> {
    samples.iter().filter(|sample| keeps(id_of(sample))).cloned().collect()
}

#[track_caller]
fn convert(sandbox: &Sandbox, name: &str, samples: &[Value], flags: &str) -> Value {
    sandbox.write("in.jsonl", to_lines(samples));
    sandbox.json(&format!("convert in.jsonl -o {name} {flags}"))
}

/// A sandbox in which `ds` has these samples.
fn with_dataset(samples: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ds", samples, SMALL);
    sandbox
}

/// Writes `scores.jsonl`, with a score for each of `ids`.
fn write_scores(sandbox: &Sandbox, ids: impl IntoIterator<Item = u64>) {
    let scores = ids.into_iter().map(|id| json!({ "id": id, "score": id * 3 }));
    sandbox.write("scores.jsonl", to_lines(&Vec::from_iter(scores)));
}

fn with_scores(mut samples: Vec<Value>) -> Vec<Value> {
    samples.iter_mut().for_each(|sample| sample["score"] = (id_of(sample) * 3).into());
    samples
}

#[track_caller]
fn run_all(sandbox: &Sandbox, commands: &[&str]) {
    for command in commands {
        let output = sandbox.run(command);
        assert_eq!(output.code, 0, "`{command}`: {}{}", output.stdout, output.stderr);
    }
}

#[track_caller]
fn dataset_id(sandbox: &Sandbox, dataset: &str) -> Value {
    sandbox.json(&format!("info {dataset}"))["id"].clone()
}

pub fn copy_folder(sandbox: &Sandbox, from: &str, to: &str) {
    let _ = std::fs::remove_dir_all(sandbox.path(to));
    sandbox.files(from).iter().for_each(|(name, bytes)| sandbox.write(&format!("{to}/{name}"), bytes));
}

/// The files under `folder` that hold `text`.
fn holders(sandbox: &Sandbox, folder: &str, text: &str) -> Vec<String> {
    let files = sandbox.files(folder).into_iter();
    let holding = files.filter(|(_, bytes)| memchr::memmem::find(bytes, text.as_bytes()).is_some());
    holding.map(|(name, _)| name).collect()
}
