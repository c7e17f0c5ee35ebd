//! The BLAKE3 hashes of whole files, computed on every core.

use std::sync::Arc;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};
use shardctl_format::Hash;

use crate::base::error::Result;
use crate::base::parallel::{Job, Pending, look_ahead};
use crate::storage::{Context, Store};

/// Smaller jobs would not be worth waking a thread for.
const JOB_BYTES: u64 = 2 << 20;

/// The hash of each of `files`, which are names with sizes. `progress` is told of the bytes read.
pub(crate) fn hash_shards(
    context: &Context,
    store: &Arc<dyn Store>,
    files: Vec<(String, u64)>,
    progress: impl Fn(u64),
) -> Result<Vec<Hash>> {
    // A power of two, so that each stretch is a subtree of BLAKE3's tree. A local one fits a core's cache.
    let stretch = store.tuning().job_bytes.next_power_of_two() / 2;
    let job_bytes = JOB_BYTES.max(stretch);
    let ranges = |start: u64, end: u64, step: u64| {
        (0..(end - start).div_ceil(step).max(1))
            .map(move |at| start + at * step..end.min(start + (at + 1) * step))
    };
    let jobs = files.iter().flat_map(|(name, size)| {
        ranges(0, *size, job_bytes).map(move |range| {
            let (bytes, is_whole) = (range.end - range.start, *size <= stretch);
            let fetches: Vec<_> = ranges(range.start, range.end, stretch)
                .map(|range| (range.start, store.fetch(name, range)))
                .collect();
            let hash = move |(offset, fetch): (u64, Pending<bytes::Bytes>)| {
                let mut hasher = blake3::Hasher::new();
                hasher.set_input_offset(offset).update(&fetch.wait()?);
                Ok(if is_whole { hasher.finalize().into() } else { hasher.finalize_non_root() })
            };
            let run =
                move || Ok((bytes, fetches.into_iter().map(hash).collect::<Result<Vec<ChainingValue>>>()?));
            Ok((bytes, Job::new(bytes / 4, run)))
        })
    });
    let mut results = context.pool.run(look_ahead(store.tuning().look_ahead, jobs));
    let mut hashes = Vec::with_capacity(files.len());
    for (_, size) in &files {
        let mut subtrees = Vec::new();
        for result in results.by_ref().take(ranges(0, *size, job_bytes).count()) {
            let (bytes, values) = result?;
            progress(bytes);
            subtrees.extend(values);
        }
        hashes.push(match halves(&subtrees) {
            Some((left, right)) => merge_subtrees_root(&left, &right, Mode::Hash).into(),
            None => Hash(subtrees[0]),
        });
    }
    Ok(hashes)
}

/// The two children of the node over `subtrees`, if there are several.
fn halves(subtrees: &[ChainingValue]) -> Option<(ChainingValue, ChainingValue)> {
    let merge = |subtrees| {
        halves(subtrees)
            .map_or(subtrees[0], |(left, right)| merge_subtrees_non_root(&left, &right, Mode::Hash))
    };
    let (left, right) = subtrees.split_at(subtrees.len().next_power_of_two() / 2);
    (subtrees.len() > 1).then(|| (merge(left), merge(right)))
}
