//! What was stored in format 1 opens as it did then.

use std::fs;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use serde_json::Value;
use shardctl::Dataset;
use shardctl::stream::{Checkpoint, Loader, StreamOptions, Tail};

use crate::support::{Sandbox, fixture, parse_lines, without_column_sizes};

fn text(name: &str) -> String {
    fs::read_to_string(fixture("format-1").join(name)).unwrap()
}

#[test]
fn datasets_open_whole_and_take_new_versions() {
    let sandbox = Sandbox::new();
    for (name, bytes) in sandbox.files(fixture("format-1").to_str().unwrap()) {
        sandbox.write(&name, bytes);
    }
    for (dataset, expected) in [("types", "types"), ("versions@2", "version-2"), ("versions", "version-3")] {
        assert_eq!(sandbox.run(&format!("cat {dataset}")).ok(), text(&format!("{expected}.jsonl")));
        sandbox.run(&format!("verify {dataset} --deep")).ok();
    }
    let (then, now) = (
        serde_json::from_str::<Value>(&text("types.json")).unwrap(),
        without_column_sizes(sandbox.json("info types")),
    );
    then.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(now[key], *value, "{key}"));
    assert_eq!(sandbox.json("convert version-2.jsonl -o versions --append")["samples"], 201);
    sandbox.run("verify versions --deep").ok();
}

#[test]
fn a_checkpoint_continues_the_same_order() {
    let dataset = Dataset::open(fixture("format-1/versions")).unwrap();
    let options = StreamOptions::new(8)
        .tail(Tail::Exact)
        .resume(Checkpoint::from_json(&text("checkpoint.json")).unwrap());
    let batches = Loader::new(&dataset, options).unwrap().start().unwrap();
    let ids: Vec<i64> = batches
        .flat_map(|batch| batch.unwrap()["id"].as_primitive::<Int64Type>().values().to_vec())
        .collect();
    let expected: Vec<i64> =
        parse_lines(&text("resumed.jsonl")).iter().map(|sample| sample["id"].as_i64().unwrap()).collect();
    assert_eq!((ids.len(), ids), (77, expected));
}
