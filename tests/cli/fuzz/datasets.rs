//! Datasets that are damaged in one layer, and have the right hashes in all layers above it.

use std::fs;

use serde_json::{Value, json};
use shardctl::stream::{Checkpoint, Loader, StreamOptions};
use shardctl::{Dataset, ErrorKind};
use shardctl_format::{Content, Hash, Schema};

use super::mutate::{self, pick};
use super::{fuzz, survive, survive_cleanly};
use crate::damage::forge_manifest;
use crate::support::{Output, Sandbox, fixture};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "..", "id", "pages", "null", "json", "string", "int8", "uint64", "float16", "list", "struct", "map", "binary",
    "fixed_size_list[0]", "fixed_size_list[2147483647]", "fixed_size_binary[2147483647]", "fixed_size_binary[-1]",
    "dictionary[int8]", "run_end_encoded[int16]", "decimal32[99,-128]", "timestamp[ns,Nowhere]", "time32[ns]",
    "0000000000000000000000000000000000000000000000000000000000000000",
];

const COMMANDS: [&str; 11] = [
    "info ds",
    "cat ds",
    "cat ds --shuffle --batch-size 2",
    "cat ds --range 1..3",
    "verify ds --quick",
    "verify ds --deep",
    "upload ds copy",
    "diff sound ds",
    "index ds ds -o joined",
    "convert ds -o again",
    "gc ds --compact --keep 1",
];

/// A dataset of one shard, taken apart.
#[derive(Clone)]
pub struct Parts {
    pub blocks: Vec<Vec<u8>>,
    pub entries: Vec<u8>,
    pub trailer: Value,
    manifest: Vec<u8>,
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

impl Parts {
    /// Of `input`, converted to raw blocks of a sample or two.
    pub fn of(input: &str) -> Self {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command("convert -o ds --compression none --block-size 1KiB");
        Output::from(command.arg(fixture(input)).output().unwrap()).ok();
        let (manifest, shard) = (sandbox.read("ds/manifest.json"), sandbox.read(&sandbox.shards("ds")[0]));
        let listed = &serde_json::from_slice::<Value>(&manifest).unwrap()["shards"][0];
        let index = &shard[number(&listed["index_offset"])..shard.len() - 48];
        let (entries, rest) = index.split_at(64 * number(&listed["blocks"]));
        let block = |entry: &[u8]| {
            let [offset, length] =
                [8, 20].map(|at| u32::from_le_bytes(entry[at..at + 4].try_into().unwrap()));
            shard[offset as usize..][..length as usize].to_vec()
        };
        let trailer = serde_json::from_slice(&rest[40..]).unwrap();
        Self { blocks: entries.chunks(64).map(block).collect(), entries: entries.to_vec(), trailer, manifest }
    }

    /// Makes the entries say where the blocks are and what their checksums are.
    pub fn list_blocks(&mut self) {
        let mut offset = 16;
        for (block, entry) in self.blocks.iter().zip(self.entries.chunks_mut(64)) {
            entry[8..16].copy_from_slice(&(offset as u64).to_le_bytes());
            entry[20..28].copy_from_slice(&(block.len() as u32).to_le_bytes().repeat(2));
            entry[32..].copy_from_slice(&Hash::of(block).0);
            offset += block.len();
        }
    }

    /// Writes the dataset, with every hash and the id worked out afresh after `change` to the manifest.
    pub fn seal(mut self, sandbox: &Sandbox, name: &str, change: impl FnOnce(&mut Value)) {
        let mut shard = [&shardctl_format::shard::HEADER[..], &self.blocks.concat()].concat();
        let directory = [&[0; 8][..], &Hash::of(&self.entries).0].concat();
        let placed = [("index_offset", json!(shard.len())), ("index_hash", json!(Hash::of(&directory)))];
        for (key, value) in &placed {
            self.trailer.get_mut(key).into_iter().for_each(|stated| *stated = value.clone());
        }
        let trailer = self.trailer.to_string().into_bytes();
        let footer = [&(trailer.len() as u64).to_le_bytes()[..], &Hash::of(&trailer).0, b"SHARDCTL"].concat();
        shard.extend([self.entries, directory, trailer, footer].concat());
        let (hash, size) = (Hash::of(&shard), shard.len());
        let file = format!("000000-{}.shard", hash.short());
        sandbox.write(&format!("{name}/shards/{file}"), shard);
        sandbox.write(&format!("{name}/manifest.json"), self.manifest);
        forge_manifest(sandbox, name, |manifest| {
            let named = [("name", json!(file)), ("hash", json!(hash)), ("size", json!(size))];
            placed.into_iter().chain(named).for_each(|(key, value)| manifest["shards"][0][key] = value);
            change(manifest);
            let content = serde_json::from_value::<Content>(manifest.clone());
            let schema = serde_json::from_value::<Schema>(manifest["schema"].clone());
            if let (Ok(content), Ok(Ok(schema))) = (content, schema.map(|schema| Schema::new(schema.columns)))
            {
                manifest["id"] = json!(content.id(&schema));
            }
        });
    }
}

fn originals() -> [Parts; 2] {
    ["format-1/types", "reviews.jsonl"].map(Parts::of)
}

/// What passes `verify --deep` must read, and [`COMMANDS`] must survive the rest.
fn use_it(sandbox: &Sandbox, random: &mut fastrand::Rng, run: fn(&Sandbox, &str) -> Output) {
    let (verified, read) = (run(sandbox, "verify ds --deep"), run(sandbox, "cat ds"));
    assert!(verified.code != 0 || read.code == 0, "{}", read.stderr);
    run(sandbox, pick::<&str>(random, &COMMANDS));
}

#[test]
fn an_undamaged_dataset_is_put_together_again() {
    for mut parts in originals() {
        let sandbox = Sandbox::new();
        parts.list_blocks();
        parts.clone().seal(&sandbox, "sound", |_| ());
        parts.seal(&sandbox, "ds", |_| ());
        COMMANDS.iter().for_each(|command| drop(survive(&sandbox, command).ok()));
    }
}

#[test]
fn a_damaged_block() {
    let originals = originals();
    fuzz(|sandbox, random| {
        let mut parts = pick(random, &originals).clone();
        parts.clone().seal(sandbox, "sound", |_| ());
        let block = random.usize(..parts.blocks.len());
        mutate::binary(random, &mut parts.blocks[block]);
        parts.list_blocks();
        parts.seal(sandbox, "ds", |_| ());
        use_it(sandbox, random, survive);
    });
}

#[test]
fn a_damaged_index() {
    let originals = originals();
    fuzz(|sandbox, random| {
        let mut parts = pick(random, &originals).clone();
        parts.clone().seal(sandbox, "sound", |_| ());
        let start = 64 * random.usize(..parts.blocks.len());
        let mut fields = parts.entries[start..start + 32].to_vec();
        mutate::binary(random, &mut fields);
        parts.entries[start..]
            .iter_mut()
            .zip(&fields[..fields.len().min(32)])
            .for_each(|(to, from)| *to = *from);
        parts.seal(sandbox, "ds", |_| ());
        use_it(sandbox, random, survive_cleanly);
    });
}

#[test]
fn a_damaged_manifest() {
    let originals = originals();
    fuzz(|sandbox, random| {
        let parts = pick(random, &originals);
        parts.clone().seal(sandbox, "sound", |_| ());
        parts.clone().seal(sandbox, "ds", |manifest| mutate::value(random, manifest, WORDS));
        use_it(sandbox, random, survive_cleanly);
    });
}

#[test]
fn a_column_that_no_block_has() {
    let [_, original] = originals();
    fuzz(|sandbox, random| {
        let mut column = json!({"name": "added", "type": pick(random, WORDS)});
        for _ in 0..random.u8(..3) {
            let outer = [
                "list",
                "struct",
                "fixed_size_list[0]",
                "fixed_size_list[2147483647]",
                "dictionary[int8]",
                "run_end_encoded[int16]",
            ];
            column = json!({"name": "added", "type": pick(random, &outer), "children": [column]});
        }
        column["required"] = (random.u8(..8) == 0).into();
        original.clone().seal(sandbox, "sound", |_| ());
        original.clone().seal(sandbox, "ds", |manifest| {
            manifest["schema"]["columns"].as_array_mut().unwrap().push(column)
        });
        use_it(sandbox, random, survive_cleanly);
    });
}

#[test]
fn a_damaged_trailer() {
    let originals = originals();
    fuzz(|sandbox, random| {
        let mut parts = pick(random, &originals).clone();
        parts.clone().seal(sandbox, "sound", |_| ());
        mutate::value(random, &mut parts.trailer, WORDS);
        parts.seal(sandbox, "ds", |_| ());
        survive_cleanly(sandbox, "verify ds --quick");
        fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
        if survive_cleanly(sandbox, "index ds").code == 0 {
            use_it(sandbox, random, survive_cleanly);
        }
    });
}

#[test]
fn a_damaged_checkpoint() {
    let sound: Value =
        serde_json::from_slice(&fs::read(fixture("format-1/checkpoint.json")).unwrap()).unwrap();
    let dataset = Dataset::open(fixture("format-1/versions")).unwrap();
    fuzz(|_, random| {
        let mut checkpoint = sound.clone();
        mutate::value(random, &mut checkpoint, WORDS);
        let resumed = Checkpoint::from_json(&checkpoint.to_string())
            .and_then(|checkpoint| Loader::new(&dataset, StreamOptions::new(8).resume(checkpoint)));
        match resumed {
            Ok(loader) => {
                let batches = loader.start().unwrap().map(|batch| batch.unwrap().num_rows() as u64);
                assert_eq!(batches.sum::<u64>(), loader.samples(loader.first_epoch()), "{checkpoint}");
            }
            Err(error) => {
                assert!(
                    error.kind() == ErrorKind::Usage || checkpoint["order"] != 1,
                    "{checkpoint}: {error}"
                );
            }
        }
    });
}
