//! The second stage: from the keys in one range of hashes to confirmed pairs.
//!
//! A pair is a record of the later sample, the earlier one and their [`Likeness`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Work;
use super::pair::{Id, Likeness, Relation, Similarity};
use super::sign::{IDENTITY, Share};
use super::sketch::similarity;
use super::sketches::Sketches;
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::storage::scratch::sort::{Merge, Runs, Sorter};
use crate::storage::scratch::work_files::WorkFiles;

const CANDIDATES_A_JOB: usize = 1024;
const JOB_BYTES: u64 = 4 << 20;

/// What one task of this stage leaves.
#[derive(Serialize, Deserialize)]
pub(super) struct Matched {
    pub pairs: Runs,
    /// Only with `--passages`.
    pub repeats: Option<Runs>,
}

/// The few samples with one key that a later one is compared with. All of them would take
/// quadratic time, and [`super::resolve`] makes up for the rest.
#[derive(Default)]
struct Bucket {
    key: [u64; 2],
    first: Option<Id>,
    second: Option<Id>,
    last_reference: Option<Id>,
    last: Option<Id>,
}

impl Bucket {
    fn add(&mut self, id: Id) {
        self.second = self.second.or(self.first.map(|_| id));
        self.first.get_or_insert(id);
        self.last_reference = Some(id).filter(|id| id.is_reference()).or(self.last_reference);
        self.last = Some(id);
    }

    /// In order, and each once.
    fn members(&self) -> impl Iterator<Item = Id> {
        let mut highest = None;
        let members = [self.first, self.second, self.last_reference, self.last].into_iter().flatten();
        members.filter(move |id| highest < Some(*id) && highest.replace(*id) != Some(*id))
    }
}

impl Work<'_> {
    /// Matches the keys and the windows of `shares`, of which only this task's part is left.
    pub(super) fn match_part(&self, shares: &[Share]) -> Result<Matched> {
        let pairs = self.find_pairs(shares)?;
        let repeats = self.rules.passages.as_ref().map(|passages| self.find_repeats(shares, passages));
        Ok(Matched { pairs, repeats: repeats.transpose()? })
    }

    fn find_pairs(&self, shares: &[Share]) -> Result<Runs> {
        let (pool, own) = (&self.context.pool, WorkFiles::private(&self.scratch));
        self.context.observer.begin("matching", None);
        let files = || shares.iter().flat_map(Share::signed).map(|signed| &signed.keys);
        let mut keys = Merge::<3>::new(&self.work_files, files(), self.memory / 4)?;
        let mut pairs = Sorter::new(&self.work_files, 1, self.memory / 4, pool)?;
        let mut candidates = Sorter::new(&own, 1, self.memory / 4, pool)?;
        let counts = |earlier: &Id| earlier.is_reference() || !self.rules.only_against;
        let mut bucket = Bucket::default();
        while let Some([high, low, id]) = keys.next()? {
            if bucket.key != [high, low] {
                bucket = Bucket { key: [high, low], ..Bucket::default() };
            } else if Id(id).is_reference() {
                // References are never removed, so their likeness is of no interest.
            } else if low & IDENTITY == 0 {
                bucket.members().filter(counts).try_for_each(|earlier| candidates.push([id, earlier.0]))?;
            } else if let Some(first) = bucket.first.filter(counts) {
                pairs.push([id, first.0, Likeness::IDENTICAL.to_word()])?;
            }
            bucket.add(Id(id));
        }
        drop(keys);
        files().for_each(|keys| self.work_files.release(&keys.file));

        if let Some(threshold) = self.rules.threshold {
            let mut candidates = Merge::new(&own, [&candidates.finish()?], self.memory / 4)?;
            let sketches = Arc::new(Sketches::new(&self.work_files, shares));
            let jobs = std::iter::from_fn(|| next_distinct(&mut candidates).transpose()).map(|some| {
                let (some, sketches) = (some?, sketches.clone());
                Ok(Job::new(JOB_BYTES, move || confirm(&some, &sketches, threshold)))
            });
            for confirmed in pool.run(jobs) {
                confirmed?.into_iter().try_for_each(|pair| pairs.push(pair))?;
            }
        }
        pairs.finish()
    }
}

/// Enough candidates for a job. A pair that shares many bands is among them once.
fn next_distinct(candidates: &mut Merge<2>) -> Result<Option<Vec<[u64; 2]>>> {
    let mut some = Vec::with_capacity(CANDIDATES_A_JOB);
    while some.len() < CANDIDATES_A_JOB
        && let Some(candidate) = candidates.next()?
    {
        if some.last() != Some(&candidate) {
            some.push(candidate);
        }
    }
    Ok((!some.is_empty()).then_some(some))
}

fn confirm(candidates: &[[u64; 2]], sketches: &Sketches, threshold: Similarity) -> Result<Vec<[u64; 3]>> {
    let mut ids: Vec<Id> = candidates.as_flattened().iter().copied().map(Id).collect();
    ids.sort_unstable();
    ids.dedup();
    let loaded = sketches.load(&ids)?;
    let sketch = |id| &loaded[ids.partition_point(|other| other.0 < id)];
    let confirmed = candidates.iter().filter_map(|&[later, earlier]| {
        let likeness =
            Likeness { similarity: similarity(sketch(later), sketch(earlier)), relation: Relation::Similar };
        (likeness.similarity >= threshold).then(|| [later, earlier, likeness.to_word()])
    });
    Ok(confirmed.collect())
}
