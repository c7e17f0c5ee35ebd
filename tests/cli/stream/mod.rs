//! The training stream: its order, its delivery and its cache.

mod cache;
mod loader;
mod lookup;
mod order;
mod prefetch;
mod shared_cache;
mod stages;

use serde_json::Value;
use shardctl::arrow_array::RecordBatch;
use shardctl::arrow_array::cast::AsArray;
use shardctl::arrow_array::types::Int64Type;

use crate::support::{Sandbox, documents, to_lines};

/// Makes the dataset `name` of the documents with these ids, in many blocks and several shards.
fn convert(sandbox: &Sandbox, name: &str, ids: std::ops::Range<u64>, flags: &str) {
    let command = format!("convert - --format jsonl -o {name} --block-size 4KiB --shard-size 64KiB {flags}");
    sandbox.pipe(&command, to_lines(&documents(ids)).as_bytes()).ok();
}

fn ids_of(batch: &RecordBatch) -> Vec<u64> {
    batch["id"].as_primitive::<Int64Type>().values().iter().map(|id| id.cast_unsigned()).collect()
}

fn ids(samples: &[Value]) -> Vec<u64> {
    samples.iter().map(|sample| sample["id"].as_u64().unwrap()).collect()
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}
