//! `info`: what a dataset holds, from its manifest alone.

use serde::Serialize;
use shardctl_format::manifest::Version;
use shardctl_format::{Hash, Schema, TOKENIZER_KEY};

use crate::dataset::Dataset;
use crate::dataset::meanings::{ClassNames, class_names};

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Info {
    pub id: Hash,
    pub version: u64,
    pub manifest_hash: Hash,
    pub samples: u64,
    pub shards: usize,
    /// The Arrow bytes of its blocks.
    pub raw_bytes: u64,
    /// The sizes of its shards.
    pub stored_bytes: u64,
    /// The part of that which holds samples of other versions only.
    pub dead_bytes: u64,
    pub columns: Vec<ColumnInfo>,
    #[serde(skip_serializing_if = "ClassNames::is_empty")]
    pub class_names: ClassNames,
    pub versions: Vec<Version>,
}

#[derive(Serialize)]
pub(crate) struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The hash of the tokenizer's file, if these are token ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
}

impl Info {
    pub fn of(dataset: &Dataset) -> Self {
        let (manifest, totals) = (dataset.manifest(), dataset.manifest().totals());
        Self {
            id: manifest.id(),
            version: dataset.version(),
            manifest_hash: manifest.hash(),
            samples: dataset.len(),
            shards: totals.shards,
            raw_bytes: totals.raw_bytes,
            stored_bytes: totals.stored_bytes,
            dead_bytes: totals.dead_bytes,
            columns: columns(manifest.schema()),
            class_names: class_names(manifest.schema()),
            versions: manifest.versions().collect(),
        }
    }
}

fn columns(schema: &Schema) -> Vec<ColumnInfo> {
    schema
        .columns
        .iter()
        .map(|column| ColumnInfo {
            name: column.name.clone(),
            type_name: column.to_string(),
            tokenizer: column.metadata.get(TOKENIZER_KEY).cloned(),
        })
        .collect()
}
