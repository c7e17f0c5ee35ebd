//! What was stored in format 2 opens as it did then, and so do the checkpoints of order 2.
//!
//! In `fixtures/format-2`, `curated` has tracks, parts, a selection, names and ancestors, `large` has chunks, and both
//! have parity. `long` has paged lists and a collection's mark. In `samples/`, a hash stands for each binary value.

use std::collections::BTreeMap;
use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use shardctl::Dataset;
use shardctl::stream::{Checkpoint, Loader, Mix, StreamOptions};
use shardctl_format::Hash;

use crate::curate::copy_folder;
use crate::support::{Sandbox, fixture, parse_lines};

pub const CHECKPOINTS: [&str; 3] = ["following", "stages", "stages-following"];

fn text(name: &str) -> String {
    fs::read_to_string(fixture("format-2").join(name)).unwrap()
}

/// By version or name.
fn ids() -> BTreeMap<String, String> {
    serde_json::from_str(&text("ids.json")).unwrap()
}

fn expected(version: &str) -> Vec<Value> {
    parse_lines(&text(&format!("samples/{version}.jsonl")))
}

fn with_copy(dataset: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    copy_folder(&sandbox, fixture("format-2").join(dataset).to_str().unwrap(), dataset);
    sandbox
}

fn samples(sandbox: &Sandbox, version: &str) -> Vec<Value> {
    let mut samples = sandbox.samples(version);
    for data in samples.iter_mut().filter_map(|sample| sample.get_mut("data")).filter(|data| !data.is_null())
    {
        *data = json!(Hash::of(&BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()));
    }
    samples
}

fn opens_and_takes_new_versions(dataset: &str) {
    let sandbox = with_copy(dataset);
    for (version, id) in ids().iter().filter(|(version, _)| version.starts_with(dataset)) {
        assert_eq!(samples(&sandbox, version), expected(version), "{version}");
        sandbox.run(&format!("verify {version} --deep --expect-id {id}")).ok();
    }
    let names = sandbox.json(&format!("info {dataset}"))["names"].clone();
    sandbox.write("more.csv", "n\n-1\n");
    for command in [
        format!("convert more.csv -o {dataset} --append"),
        format!("remove {dataset} --where n=-1"),
        format!("gc {dataset} --compact --keep 1 --grace 0s"),
    ] {
        sandbox.run(&command).ok();
    }
    assert_eq!(samples(&sandbox, dataset), expected(dataset));
    assert_eq!(sandbox.json(&format!("verify {dataset} --deep"))["id"], ids()[dataset]);
    assert_eq!(sandbox.json(&format!("info {dataset}"))["names"], names);
}

#[test]
fn a_curated_dataset_opens_and_takes_new_versions() {
    opens_and_takes_new_versions("curated");
}

#[test]
fn large_values_open_and_take_new_versions() {
    opens_and_takes_new_versions("large");
}

#[test]
fn paged_lists_open_and_take_new_versions() {
    opens_and_takes_new_versions("long");
}

#[test]
fn parity_gives_lost_shards_back() {
    for (dataset, lost) in [("curated", 2), ("large", 3)] {
        let sandbox = with_copy(dataset);
        let stored = sandbox.files(&format!("{dataset}/shards"));
        sandbox.shards(dataset)[..lost]
            .iter()
            .for_each(|shard| fs::remove_file(sandbox.path(shard)).unwrap());
        assert_eq!(samples(&sandbox, dataset), expected(dataset));
        sandbox.run(&format!("verify {dataset} --repair")).ok();
        assert!(sandbox.files(&format!("{dataset}/shards")) == stored, "{dataset}");
    }
}

/// A training run that was stopped, and the values of the column `n` that it has yet to get.
#[derive(Deserialize)]
pub struct Run {
    datasets: Vec<String>,
    weights: Vec<f64>,
    schedule: Vec<(u64, Vec<f64>)>,
    batch_size: u64,
    pub checkpoint: Value,
    rest_of_epoch: Vec<i64>,
    next_checkpoint: Value,
    next_epoch: Vec<i64>,
}

impl Run {
    pub fn named(name: &str) -> Self {
        serde_json::from_str(&text(&format!("checkpoints/{name}.json"))).unwrap()
    }

    pub fn resume(&self, options: impl FnOnce(StreamOptions) -> StreamOptions) -> shardctl::Result<Loader> {
        let datasets =
            self.datasets.iter().map(|name| Dataset::open(fixture("format-2").join(name)).unwrap());
        let mix = Mix::new(datasets.zip(self.weights.clone()));
        let mix = self.schedule.iter().fold(mix, |mix, (at, weights)| mix.schedule(*at, weights.clone()));
        let checkpoint = Checkpoint::from_json(&self.checkpoint.to_string())?;
        Loader::new(mix, options(StreamOptions::new(self.batch_size).columns(["n"]).resume(checkpoint)))
    }
}

#[test]
fn checkpoints_continue_the_same_orders() {
    for name in CHECKPOINTS {
        let run = Run::named(name);
        let loader = run.resume(|options| options.endless(true)).unwrap();
        let mut stream = loader.start().unwrap();
        let epochs = [(&run.checkpoint, &run.rest_of_epoch), (&run.next_checkpoint, &run.next_epoch)];
        for (epoch, (checkpoint, order)) in (loader.first_epoch()..).zip(epochs) {
            assert_eq!(loader.checkpoint(epoch, 0), Checkpoint::from_json(&checkpoint.to_string()).unwrap());
            let batches = stream.by_ref().map(|batch| batch.unwrap());
            let found = batches.flat_map(|batch| batch["n"].as_primitive::<Int64Type>().values().to_vec());
            assert_eq!(Vec::from_iter(found), *order, "{name}");
        }
    }
}
