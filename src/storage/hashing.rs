//! The BLAKE3 hashes of whole files, computed on every core.

use std::sync::Arc;

use blake3::hazmat::{ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};
use shardctl_format::Hash;

use crate::base::error::Result;
use crate::base::parallel::{Job, look_ahead};
use crate::storage::{Context, Store};

/// Smaller jobs would not be worth waking a thread for.
const JOB_BYTES: u64 = 2 << 20;

/// The hash of a file, from stretches that are hashed apart. All but the last have one length, a power of two.
#[derive(Clone, Default)]
pub(crate) struct TreeHash(Vec<ChainingValue>);

impl TreeHash {
    /// For `bytes`, which lie at `offset` in a file of `size` bytes.
    pub fn of_stretch(bytes: &[u8], offset: u64, size: u64) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.set_input_offset(offset).update(bytes);
        Self(vec![if bytes.len() as u64 == size {
            hasher.finalize().into()
        } else {
            hasher.finalize_non_root()
        }])
    }

    pub fn append(&mut self, next: Self) {
        self.0.extend(next.0);
    }

    /// It must have all stretches of the file.
    pub fn finish(&self) -> Hash {
        match halves(&self.0) {
            Some((left, right)) => merge_subtrees_root(&left, &right, Mode::Hash).into(),
            None => Hash(self.0[0]),
        }
    }
}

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
            let (bytes, size) = (range.end - range.start, *size);
            let fetches: Vec<_> = ranges(range.start, range.end, stretch)
                .map(|range| (range.start, store.fetch(name, range)))
                .collect();
            let run = move || {
                let mut hash = TreeHash::default();
                for (offset, fetch) in fetches {
                    hash.append(TreeHash::of_stretch(&fetch.wait()?, offset, size));
                }
                Ok((bytes, hash))
            };
            Ok((bytes, Job::new(bytes / 4, run)))
        })
    });
    let mut results = context.pool.run(look_ahead(store.tuning().look_ahead, jobs));
    let mut hashes = Vec::with_capacity(files.len());
    for (_, size) in &files {
        let mut hash = TreeHash::default();
        for result in results.by_ref().take(ranges(0, *size, job_bytes).count()) {
            let (bytes, more) = result?;
            progress(bytes);
            hash.append(more);
        }
        hashes.push(hash.finish());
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
