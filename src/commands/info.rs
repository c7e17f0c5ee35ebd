//! `info`: what a dataset holds, from its manifest, the pages of its history and its labels.

use std::collections::HashSet;

use serde::Serialize;
use shardctl_format::manifest::{LargeTotals, Names, Snapshot, Version};
use shardctl_format::track::Holds;
use shardctl_format::{Column, Hash, TOKENIZER_KEY};

use super::protect::ParityInfo;
use crate::base::error::{Result, damage};
use crate::dataset::meanings::{ClassNames, class_names, text_labels};
use crate::dataset::{Dataset, pages, versions};

/// `info` is meant to be quick, so it fetches no more than this for the names of the classes.
const MOST_LABEL_BYTES: u64 = 16 << 20;

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Info {
    pub id: Hash,
    pub version: u64,
    pub manifest_hash: Hash,
    pub format_version: u32,
    pub samples: u64,
    /// The rows that are still stored, and are not among its samples.
    pub unselected_rows: u64,
    pub shards: usize,
    /// The Arrow bytes of its blocks.
    pub raw_bytes: u64,
    /// The sizes of its shards.
    pub stored_bytes: u64,
    /// The part of that which holds samples of other versions only.
    pub dead_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_values: Option<LargeInfo>,
    /// Only `info` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parity: Option<ParityInfo>,
    pub columns: Vec<ColumnInfo>,
    #[serde(skip_serializing_if = "ClassNames::is_empty")]
    pub class_names: ClassNames,
    pub versions: Vec<Version>,
    pub names: Names,
}

/// The values that are stored in chunks.
#[derive(Serialize)]
pub(crate) struct LargeInfo {
    pub count: u64,
    /// Their summed lengths.
    pub bytes: u64,
    /// What their chunks take, compressed and each once.
    pub stored_bytes: u64,
    /// What they would take more, if equal chunks were not shared.
    pub saved_bytes: u64,
    /// The part of `stored_bytes` that the version before has too. Only a command that writes gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused_bytes: Option<u64>,
}

impl LargeInfo {
    fn of(dataset: &Dataset) -> Option<Self> {
        let sum = |value: fn(&LargeTotals) -> u64| {
            dataset.manifest().large_totals().map(|(_, totals)| value(totals)).fold(0, u64::saturating_add)
        };
        let (count, stored_bytes) = (sum(|totals| totals.values), sum(|totals| totals.stored_bytes));
        let saved_bytes = sum(|totals| totals.span_bytes).saturating_sub(stored_bytes);
        let bytes = sum(|totals| totals.raw_bytes);
        (count > 0).then_some(Self { count, bytes, stored_bytes, saved_bytes, reused_bytes: None })
    }
}

/// The stored bytes of the chunks of `dataset` that lie in shards of the version `before`.
fn reused_chunk_bytes(dataset: &Dataset, before: &Version) -> Result<u64> {
    let (store, mut reused) = (dataset.store().as_ref(), dataset.snapshot()?.clone());
    let old = pages::shards(store, &versions::earlier(store, before)?)?;
    let old = HashSet::<_>::from_iter(old.iter().map(|shard| shard.hash));
    reused.extents.retain(|extent| old.contains(&reused.shards[extent.span.shard].hash));
    Ok(reused.large_totals().values().map(|totals| totals.stored_bytes).sum())
}

#[derive(Serialize)]
pub(crate) struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The hash of the tokenizer's file, if these are token ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    /// Only `info` gives it. What the other commands print of columns does not depend on the layout.
    #[serde(flatten)]
    pub size: Option<ColumnSize>,
}

#[derive(Serialize)]
pub(crate) struct ColumnSize {
    /// What reading it fetches: the bytes of the tracks that hold it, and of its chunks.
    pub stored_bytes: u64,
    /// Whether other columns lie in those too.
    pub shared: bool,
}

impl Info {
    /// What `info` says.
    pub fn with_sizes(dataset: &Dataset) -> Result<Self> {
        let (mut info, manifest) = (Self::stated(dataset)?, dataset.manifest());
        info.parity = manifest.history().parity.as_ref().map(|parity| ParityInfo {
            scheme: parity.scheme,
            shards: parity.shards(),
            stored_bytes: parity.stored_bytes,
        });
        let of_chunks =
            manifest.large_totals().map(|(_, totals)| totals.span_bytes).fold(0, u64::saturating_add);
        let sizes = sizes(dataset.outline(), manifest.totals().span_bytes.saturating_sub(of_chunks));
        for (column, mut size) in info.columns.iter_mut().zip(sizes) {
            let large = manifest.large_totals().find(|(name, _)| **name == column.name);
            size.stored_bytes =
                size.stored_bytes.saturating_add(large.map_or(0, |(_, totals)| totals.stored_bytes));
            if text_labels(manifest.schema()).is_some_and(|labels| labels.name == column.name) {
                let observer = &dataset.context().observer;
                match (size.stored_bytes <= MOST_LABEL_BYTES)
                    .then(|| damage(dataset.class_names()))
                    .transpose()?
                {
                    Some(Ok(names)) => info.class_names = names,
                    Some(Err(error)) => observer.warn(&format!("the labels cannot be read: {error}")),
                    None => observer
                        .note("the labels take too long to read; `class_names` in Python lists the classes"),
                }
            }
            column.size = Some(size);
        }
        Ok(info)
    }

    /// What a command says of the version that it has written.
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let mut info = Self::stated(dataset)?;
        if let (Some(large), [.., before, _]) = (&mut info.large_values, &info.versions[..]) {
            // The version is published by now, whatever has become of the one before.
            large.reused_bytes = damage(reused_chunk_bytes(dataset, before))?.ok();
        }
        Ok(info)
    }

    fn stated(dataset: &Dataset) -> Result<Self> {
        let (manifest, totals) = (dataset.manifest(), dataset.manifest().totals());
        Ok(Self {
            id: manifest.id(),
            version: dataset.version(),
            manifest_hash: manifest.hash(),
            format_version: manifest.format_version(),
            samples: dataset.len(),
            unselected_rows: manifest.outline().rows() - dataset.len(),
            shards: totals.shards,
            raw_bytes: totals.raw_bytes,
            stored_bytes: totals.stored_bytes,
            dead_bytes: totals.dead_bytes,
            large_values: LargeInfo::of(dataset),
            parity: None,
            columns: manifest.schema().columns.iter().map(ColumnInfo::of).collect(),
            class_names: class_names(manifest.schema()),
            versions: dataset.versions()?,
            names: manifest.history().names.clone(),
        })
    }
}

impl ColumnInfo {
    fn of(column: &Column) -> Self {
        let tokenizer = column.metadata.get(TOKENIZER_KEY).cloned();
        Self { name: column.name.clone(), type_name: column.to_string(), tokenizer, size: None }
    }
}

fn sizes(outline: &Snapshot, span_bytes: u64) -> Vec<ColumnSize> {
    let (layout, rows) = (outline.layout(), outline.rows());
    let bytes_of = |part: usize, holds: &Holds| {
        let tracks =
            outline.tracks.iter().filter(|track| track.role.part == part && track.role.holds == *holds);
        tracks.fold((0u64, 0u64), |(rows, bytes), track| {
            (rows.saturating_add(track.count), bytes.saturating_add(track.stored_bytes))
        })
    };
    // For each column: its part, the bytes of its own tracks, and whether those have every row.
    let own = |column: &Column| {
        let part = layout.part_of(&column.name);
        let (covered, bytes) = bytes_of(part, &Holds::Column(column.name.clone()));
        (part, bytes, covered >= rows && rows > 0)
    };
    let (places, mut in_rest) =
        (Vec::from_iter(outline.schema.columns.iter().map(own)), vec![0; outline.parts.len() + 1]);
    places.iter().filter(|(.., is_separate)| !is_separate).for_each(|(part, ..)| in_rest[*part] += 1);
    let rest_bytes =
        |part| if outline.tracks.is_empty() { span_bytes } else { bytes_of(part, &Holds::Rest).1 };
    let size = |(part, bytes, is_separate): (usize, u64, bool)| ColumnSize {
        stored_bytes: if is_separate { bytes } else { bytes.saturating_add(rest_bytes(part)) },
        shared: !is_separate && in_rest[part] > 1,
    };
    places.into_iter().map(size).collect()
}
