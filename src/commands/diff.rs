//! `diff`: what two datasets share.
//!
//! Equal blocks are matched from the indexes. Only the other blocks are read, to match their samples.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use shardctl_format::Hash;

use crate::base::error::Result;
use crate::base::large;
use crate::dataset::{Dataset, meanings};
use crate::read::{self, Block, Fetched, NeedsBlocks, Picked, Piece, Wanted};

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

/// How many times each block or piece is in both datasets.
type Matches<K> = HashMap<K, u64>;

/// Each of `items`, and whether it uses up one of `matches`.
fn matched<T, K: std::hash::Hash + Eq>(
    items: impl Iterator<Item = Result<T>>,
    key: fn(&T) -> K,
    mut matches: Matches<K>,
) -> impl Iterator<Item = Result<(T, bool)>> {
    items.map(move |item| {
        let item = item?;
        let left = matches.get_mut(&key(&item)).filter(|left| **left > 0);
        Ok((item, left.map(|left| *left -= 1).is_some()))
    })
}

/// What `old` and `new` share, and the summed `size` of that, of all of `old` and of all of `new`.
fn compare<T, K: std::hash::Hash + Eq, I: Iterator<Item = Result<T>>>(
    [old, new]: [I; 2],
    key: fn(&T) -> K,
    size: fn(&T) -> u64,
) -> Result<(Matches<K>, [u64; 3])> {
    let (mut of_old, mut shared, [mut in_both, mut in_old, mut in_new]) =
        (Matches::new(), Matches::new(), [0; 3]);
    for item in old {
        let item = item?;
        *of_old.entry(key(&item)).or_default() += 1;
        in_old += size(&item);
    }
    for item in matched(new, key, of_old) {
        let (item, is_shared) = item?;
        if is_shared {
            *shared.entry(key(&item)).or_default() += 1;
            in_both += size(&item);
        }
        in_new += size(&item);
    }
    Ok((shared, [in_both, in_old, in_new]))
}

fn block_key(block: &Block) -> (Hash, Range<usize>) {
    (*block.checksum(), block.part.clone())
}

/// The blocks of a piece, its rows among them, and where the values lie whose chunks are not among those.
type PieceKey = (Vec<(Hash, Range<usize>)>, Picked, Option<(Hash, u64)>);

fn piece_key((version, piece): &(Hash, Piece)) -> PieceKey {
    let place = piece.has_handles().then_some((*version, piece.first_sample));
    (piece.blocks().iter().map(block_key).collect(), piece.picked.clone(), place)
}

/// The blocks that hold a sample of `dataset`.
fn live_blocks(dataset: &Dataset) -> impl Iterator<Item = Result<Block>> {
    read::blocks(dataset)
        .filter(|block| block.as_ref().map_or(true, |block| !dataset.samples_in(&block.rows()).is_empty()))
        .chain(read::chunks(dataset))
}

/// The pieces that tell the samples of `dataset` apart: those of its hashes, or else those of all its columns.
fn pieces(dataset: &Dataset, by_hashes: bool) -> impl Iterator<Item = Result<(Hash, Piece)>> + use<> {
    let outline = dataset.outline();
    let wanted = match by_hashes {
        true => Wanted::columns(outline, &Default::default()).with_hashes(0..=outline.parts.len()),
        false => Wanted::columns(outline, &outline.schema).streamed(),
    };
    let version = dataset.manifest().hash();
    read::pieces(dataset, Arc::new(wanted), 0..dataset.len()).map(move |piece| Ok((version, piece?)))
}

/// With `quick` no block is read, so a sample counts as shared only if its whole block is.
pub(crate) fn diff(old: &Dataset, new: &Dataset, quick: bool) -> Result<Difference> {
    let (_, [shared_bytes, old_bytes, new_bytes]) =
        compare([old, new].map(live_blocks), block_key, Block::stored_bytes)?;
    let (added_bytes, removed_bytes) = (new_bytes - shared_bytes, old_bytes.saturating_sub(shared_bytes));
    let (same, by_hashes) =
        (old.id() == new.id(), old.outline().layout().parts == new.outline().layout().parts);
    let count = |(_, piece): &(Hash, Piece)| piece.samples().count() as u64;
    let (matches, [mut shared_samples, ..]) =
        compare([old, new].map(|dataset| pieces(dataset, by_hashes)), piece_key, count)?;
    if same {
        shared_samples = old.len();
    } else if !quick && shared_samples < old.len().min(new.len()) {
        let passes = (old.len().saturating_add(new.len()) - 2 * shared_samples).div_ceil(MOST_HASHES);
        old.context().observer.begin("comparing", None);
        for pass in 0..passes {
            let hashes = |dataset| unmatched_samples(dataset, by_hashes, &matches, pass, passes);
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

/// The sorted hashes of the samples in the pieces without a match, as far as they fall to `pass`.
fn unmatched_samples(
    dataset: &Dataset,
    by_hashes: bool,
    matches: &Matches<PieceKey>,
    pass: u64,
    passes: u64,
) -> Result<Vec<u128>> {
    let pieces = matched(pieces(dataset, by_hashes), piece_key, matches.clone())
        .filter(|piece| !matches!(piece, Ok((_, true))));
    let parts = dataset.outline().parts.len() + 1;
    let hash = move |fetched: &mut Fetched, piece: Piece| {
        let (open, mut sums) = (fetched.open(&piece)?, vec![0u128; piece.samples().count()]);
        for part in 0..if by_hashes { parts } else { 1 } {
            let hashes = if by_hashes {
                open.hashes(part)?
            } else {
                large::hash(&open.samples()?).map_err(|error| open.placed(error))?
            };
            sums.iter_mut().zip(hashes).for_each(|(sum, sample)| {
                *sum = sum.wrapping_add(u128::from_le_bytes(sample.hash.bytes_at(0)))
            });
        }
        sums.retain(|hash| hash % u128::from(passes) == u128::from(pass));
        Ok((sums, piece.stored_bytes()))
    };
    let mut all = Vec::new();
    for block in read::map_fetched(dataset, pieces.map(|item| item.map(|((_, piece), _)| piece)), hash) {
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
