//! `diff`: what two datasets share.
//!
//! Equal blocks are matched from the indexes. Only the other blocks are read, to match their samples.

use std::collections::HashMap;

use serde::Serialize;
use shardctl_format::Hash;

use crate::base::error::Result;
use crate::dataset::{Dataset, meanings};
use crate::read::{self, Block, StoredBlock};

/// How many sample hashes are held at once. More than that are compared in several passes.
const MOST_HASHES: u64 = 16 << 20;

/// The keys are those of `--json`. What is added is in the second dataset alone.
#[derive(Serialize)]
pub(crate) struct Difference {
    /// Whether they have the same id: the same samples, in the same order.
    pub same: bool,
    pub shared_samples: u64,
    pub added_samples: u64,
    pub removed_samples: u64,
    /// The stored bytes of blocks.
    pub shared_bytes: u64,
    pub added_bytes: u64,
    pub removed_bytes: u64,
    pub added_columns: Vec<String>,
    pub removed_columns: Vec<String>,
    /// Those with another type, or with other class names.
    pub retyped_columns: Vec<String>,
}

/// How many times each block is in both datasets.
type Matches = HashMap<(Hash, usize, usize), u64>;

fn key(block: &Block) -> (Hash, usize, usize) {
    (block.entry.info.checksum, block.rows.start, block.rows.end)
}

/// Each block of `dataset`, and whether it uses up one of `matches`.
fn matched(dataset: &Dataset, mut matches: Matches) -> impl Iterator<Item = Result<(Block, bool)>> + use<> {
    read::blocks(dataset, 0..dataset.len()).map(move |block| {
        let block = block?;
        let left = matches.get_mut(&key(&block)).filter(|left| **left > 0);
        Ok((block, left.map(|left| *left -= 1).is_some()))
    })
}

/// With `quick` no block is read, so a sample counts as shared only if its whole block is.
pub(crate) fn diff(old: &Dataset, new: &Dataset, quick: bool) -> Result<Difference> {
    let (mut of_old, mut old_bytes) = (Matches::new(), 0);
    for block in read::blocks(old, 0..old.len()) {
        let block = block?;
        *of_old.entry(key(&block)).or_default() += 1;
        old_bytes += u64::from(block.entry.info.stored_bytes);
    }
    let (mut matches, mut shared_samples, mut shared_bytes, mut added_bytes) = (Matches::new(), 0, 0, 0);
    for block in matched(new, of_old) {
        let (block, is_shared) = block?;
        if is_shared {
            *matches.entry(key(&block)).or_default() += 1;
            shared_samples += block.rows.len() as u64;
        }
        *if is_shared { &mut shared_bytes } else { &mut added_bytes } +=
            u64::from(block.entry.info.stored_bytes);
    }

    let (same, removed_bytes) = (old.id() == new.id(), old_bytes.saturating_sub(shared_bytes));
    if same {
        shared_samples = old.len();
    } else if !quick && shared_samples < old.len().min(new.len()) {
        let passes = (old.len().saturating_add(new.len()) - 2 * shared_samples).div_ceil(MOST_HASHES);
        old.context().observer.begin("comparing", Some(passes.saturating_mul(added_bytes + removed_bytes)));
        for pass in 0..passes {
            let hashes = |dataset| unmatched_samples(dataset, &matches, pass, passes);
            shared_samples += in_common(&hashes(old)?, &hashes(new)?);
        }
    }

    let (before, after) = (old.columns(), new.columns());
    let only_in = |one: &shardctl_format::Schema, other: &shardctl_format::Schema| {
        one.columns
            .iter()
            .map(|column| column.name.clone())
            .filter(|name| other.column(name).is_none())
            .collect()
    };
    let retyped = after.columns.iter().filter(|column| {
        before.column(&column.name).is_some_and(|earlier| earlier.to_string() != column.to_string())
    });
    let mut retyped_columns = Vec::from_iter(retyped.map(|column| column.name.clone()));
    let redefined =
        meanings::changed(before, after).into_iter().filter(|path| !retyped_columns.contains(path));
    retyped_columns.extend(redefined.collect::<Vec<_>>());
    Ok(Difference {
        same,
        shared_samples,
        added_samples: new.len() - shared_samples,
        removed_samples: old.len() - shared_samples,
        shared_bytes,
        added_bytes,
        removed_bytes,
        added_columns: only_in(after, before),
        removed_columns: only_in(before, after),
        retyped_columns,
    })
}

/// The sorted hashes of the samples in the blocks without a match, as far as they fall to `pass`.
fn unmatched_samples(dataset: &Dataset, matches: &Matches, pass: u64, passes: u64) -> Result<Vec<u128>> {
    let blocks = matched(dataset, matches.clone()).filter(|block| !matches!(block, Ok((_, true))));
    let hash = move |stored: StoredBlock| {
        let samples = stored.decode()?.hash().map_err(|error| stored.placed(error))?;
        let starts =
            samples.iter().filter_map(|sample| sample.hash.0.first_chunk().copied().map(u128::from_le_bytes));
        let hashes = starts.filter(|hash| hash % u128::from(passes) == u128::from(pass));
        Ok((Vec::from_iter(hashes), stored.block.stored_bytes()))
    };
    let mut all = Vec::new();
    for block in read::map_blocks(dataset, blocks.map(|block| Ok(block?.0)), hash) {
        let (hashes, bytes) = block?;
        dataset.context().observer.advance(bytes);
        all.extend(hashes);
    }
    all.sort_unstable();
    Ok(all)
}

/// How many items of two sorted lists can be paired off.
fn in_common(one: &[u128], other: &[u128]) -> u64 {
    let mut other = other.iter().peekable();
    let is_paired = |item: &&u128| {
        while other.next_if(|next| next < item).is_some() {}
        other.next_if_eq(item).is_some()
    };
    one.iter().filter(is_paired).count() as u64
}
