//! `verify` and the reader on damaged datasets.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use shardctl::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use shardctl::{Dataset, ErrorKind};
use shardctl_format::block::{self, BlockInfo, Compression};
use shardctl_format::{Hash, Samples};

use crate::support::{Sandbox, documents, to_lines};

fn sharded() -> (Sandbox, Vec<String>) {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..1000)));
    sandbox.run("convert in.jsonl -o ds --block-size 4KiB --shard-size 40KB").ok();
    let shards = sandbox.shards("ds");
    (sandbox, shards)
}

fn problems(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    let report = sandbox.run(&format!("verify {arguments} --json")).exits(1, &[]).json();
    assert_eq!(report["ok"], false);
    report["problems"].as_array().unwrap().clone()
}

/// Changes the manifest, and gives it the hash that goes with the change.
pub fn forge_manifest(sandbox: &Sandbox, dataset: &str, change: impl FnOnce(&mut Value)) {
    let mut manifest: Value =
        serde_json::from_slice(&sandbox.read(&format!("{dataset}/manifest.json"))).unwrap();
    manifest.as_object_mut().unwrap().shift_remove("hash");
    change(&mut manifest);
    let covered = format!("\",{}", &manifest.to_string()[1..]);
    sandbox.write(
        &format!("{dataset}/manifest.json"),
        format!("{{\n  \"hash\": \"{}{covered}", Hash::of(covered.as_bytes())),
    );
}

#[test]
fn a_flipped_bit_anywhere_in_any_file_is_caught_and_never_read_as_data() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", "{\"a\":\"only in the first version\"}\n");
    sandbox.write("b.jsonl", "{\"b\":1}\n");
    sandbox.run("convert a.jsonl -o ds").ok();
    sandbox.run("convert b.jsonl -o ds --overwrite").ok();
    let read = || Dataset::open(sandbox.path("ds"))?.scan().batches()?.collect::<Result<Vec<_>, _>>();
    let expected = read().unwrap();
    let files = sandbox.files("ds");
    assert_eq!(files.len(), 5);
    for (name, bytes) in files {
        for offset in 0..bytes.len() {
            sandbox.flip_byte(&format!("ds/{name}"), offset);
            sandbox.run("verify ds --threads 1").exits(1, &[&name]);
            match read() {
                Ok(batches) => assert_eq!(batches, expected),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Data, "{error}"),
            }
            sandbox.write(&format!("ds/{name}"), &bytes);
        }
    }
}

#[test]
fn every_problem_is_reported_with_the_samples_that_it_costs() {
    let (sandbox, shards) = sharded();
    sandbox.flip_byte(&shards[0], 3000);
    sandbox.flip_byte(&shards[0], 30_000);
    fs::remove_file(sandbox.path(&shards[1])).unwrap();
    sandbox.write(&shards[3], &sandbox.read(&shards[3])[..999]);
    for depth in ["", "--deep"] {
        let found = problems(&sandbox, &format!("ds {depth}"));
        let files: Vec<String> =
            found.iter().map(|problem| format!("ds/{}", problem["file"].as_str().unwrap())).collect();
        assert_eq!(files, [0, 0, 1, 3].map(|shard| shards[shard].clone()));

        let mut intact_from = 0;
        for problem in &found {
            let [start, end] = ["start", "end"].map(|key| problem["samples"][key].as_u64().unwrap());
            assert_eq!(
                sandbox.samples(&format!("ds --range {intact_from}..{start}")),
                documents(intact_from..start)
            );
            for sample in [start, end - 1] {
                sandbox
                    .run(&format!("cat ds --range {sample}.. --limit 1"))
                    .exits(1, &[problem["file"].as_str().unwrap()]);
            }
            intact_from = end;
        }
        assert_eq!(sandbox.samples(&format!("ds --range {intact_from}..")), documents(intact_from..1000));
    }
    assert_eq!(problems(&sandbox, "ds --quick").len(), 2);
}

#[test]
fn large_shards_have_the_hash_that_blake3_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..9000)));
    for (name, size) in [("one", "1GB"), ("many", "600KB")] {
        sandbox.run(&format!("convert in.jsonl -o {name} --compression none --shard-size {size}")).ok();
        sandbox.run(&format!("verify {name}")).ok();
        for shard in sandbox.shards(name) {
            assert!(shard.contains(&Hash::of(&sandbox.read(&shard)).short()));
        }
    }
    sandbox.flip_byte(&sandbox.shards("one")[0], 2_500_000);
    assert_eq!(problems(&sandbox, "one").len(), 1);
}

#[test]
fn gates_fail_on_another_count_id_or_schema() {
    let (sandbox, _) = sharded();
    let info = sandbox.json("info ds");
    sandbox.write("info.json", info.to_string());
    sandbox.write("plain.json", r#"{"text": "string", "id": "int64"}"#);
    sandbox.write("other.json", r#"{"id": "int32", "label": "bool"}"#);
    sandbox.write("broken.json", r#"{"id": "integer"}"#);
    let id = info["id"].as_str().unwrap();
    sandbox.run(&format!("verify ds --expect-samples 1000 --expect-id {id} --expect-schema info.json")).ok();
    sandbox.run("verify ds --quick --expect-schema plain.json").ok();
    assert_eq!(
        problems(
            &sandbox,
            &format!("ds --expect-samples 999 --expect-id {} --expect-schema other.json", "0".repeat(64))
        )
        .len(),
        5
    );
    sandbox
        .run("verify ds --expect-schema broken.json")
        .exits(2, &["broken.json", "`integer` is not a type"]);
    sandbox.run("verify nowhere").exits(2, &["no dataset"]);
}

#[test]
fn a_manifest_that_is_wrong_under_a_right_hash_is_refused() {
    let (sandbox, _) = sharded();
    let intact = sandbox.read("ds/manifest.json");
    for (pointer, value) in [
        ("/shards/0/name", json!("../../in.jsonl")),
        ("/shards/0/blocks", json!(u32::MAX)),
        ("/shards/0/index_offset", json!(u64::MAX)),
        ("/shards/0/samples", json!(u64::MAX)),
        ("/spans/0/shard", json!(99)),
        ("/spans/0/first", json!(u64::MAX)),
        ("/spans/0/count", json!(1)),
        ("/samples", json!(999)),
        ("/version", json!(0)),
        ("/schema/columns/0/type", json!("list")),
        ("/schema/columns/0/type", json!("string")),
    ] {
        sandbox.write("ds/manifest.json", &intact);
        forge_manifest(&sandbox, "ds", |manifest| *manifest.pointer_mut(pointer).unwrap() = value);
        assert_eq!(sandbox.run("cat ds").exits(1, &[]).stdout, "", "{pointer}");
        sandbox.run("verify ds").exits(1, &[]);
    }
    sandbox.write("ds/manifest.json", &intact);
    forge_manifest(&sandbox, "ds", |manifest| manifest["spans"].as_array_mut().unwrap().swap(0, 1));
    fs::remove_dir_all(sandbox.path("ds/versions")).unwrap();
    sandbox.run("verify ds").ok();
    sandbox.run("verify ds --deep").exits(1, &["do not add up to the dataset's id"]);
}

#[test]
fn a_newer_format_or_an_unknown_feature_is_refused_by_name() {
    let (sandbox, _) = sharded();
    forge_manifest(&sandbox, "ds", |manifest| manifest["later_key"] = json!(1));
    sandbox.run("info ds").ok();
    forge_manifest(&sandbox, "ds", |manifest| manifest["requires_to_write"] = json!(["later"]));
    sandbox.run("cat ds").ok();
    for command in ["gc ds", "tag ds v1", "convert ds -o ds --append"] {
        sandbox.run(command).exits(3, &["changing the dataset requires `later`", "upgrade"]);
    }
    forge_manifest(&sandbox, "ds", |manifest| manifest["requires"] = json!(["selections"]));
    sandbox.run("info ds").exits(3, &["`selections`", "upgrade"]);
    let newer = sandbox.files("ds");
    sandbox.run("index ds").exits(3, &["`selections`"]);
    assert!(sandbox.files("ds") == newer);
    forge_manifest(&sandbox, "ds", |manifest| manifest["format_version"] = json!(3));
    sandbox.run("cat ds").exits(3, &["format 3"]);
}

#[test]
fn a_malformed_block_is_refused_and_does_not_disturb_the_next_with_its_schema() {
    let block = |name: &str, value: i64| {
        let column = Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        let (samples, _) =
            Samples::from_batch(&RecordBatch::try_from_iter([(name, column)]).unwrap()).unwrap();
        (samples.hash().unwrap()[0].hash, block::encode(vec![samples], Compression::None).unwrap())
    };
    let (_, (info, bytes)) = block("a", 0);
    // The last eight bytes are the end marker, which a reader does not insist on.
    let cut = (0..bytes.len()).filter(|end| *end != bytes.len() - 8).map(|end| bytes[..end].to_vec());
    let longer = [[&bytes[..], &[0]].concat(), [&bytes[..bytes.len() - 8], &bytes[..]].concat()];
    for (number, forged) in (1..).zip(cut.chain(longer)) {
        let (length, checksum) = (forged.len().try_into().unwrap(), Hash::of(&forged));
        let info = BlockInfo { stored_bytes: length, raw_bytes: length, checksum, ..info };
        assert!(info.decode(forged.into()).is_err(), "{length} bytes");
        for name in ["a", "b", &format!("c{number}")] {
            let (hash, (info, bytes)) = block(name, number);
            assert_eq!(info.decode(bytes).unwrap().hash().unwrap()[0].hash, hash);
        }
    }
}
