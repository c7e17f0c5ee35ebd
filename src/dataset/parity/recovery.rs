//! Rebuilding a range of a lost or damaged shard from the same range of the other files of its group.
//!
//! All of this blocks its thread. A rebuild holds a group's worth of bytes, so the threads bound the memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use shardctl_format::erasure::{self, ALIGNMENT};
use shardctl_format::manifest::{GroupFile, Shard};

use super::{read_pages, stripe_bytes};
use crate::base::error::{Error, ErrorKind, Result, damage};
use crate::base::process::lock;
use crate::base::text::listed;
use crate::dataset::{Dataset, versions};
use crate::storage::{Store, slice};

/// How many guesses are made at which other files are damaged. That is all of them for 4 files to 16 shards.
const MOST_GUESSES: usize = 1200;

/// The shards of a dataset that have been read through parity, by their paths.
#[derive(Default)]
pub(in crate::dataset) struct Recovery(Mutex<HashMap<String, Arc<Loss>>>);

/// A shard that cannot be read, and its group.
struct Loss {
    /// The group's shards, and then its parity files.
    files: Vec<GroupFile>,
    shards: usize,
    /// The position of the shard in `files`.
    lost: usize,
    /// The positions of the files that had to be left out last time. They are likely to be damaged again.
    suspects: Mutex<Vec<usize>>,
}

impl Dataset {
    /// The same, but its readers fail at damage that parity would have got them past.
    pub(crate) fn without_parity(self) -> Self {
        Self { uses_parity: false, ..self }
    }

    /// The bytes `range` of the shard in `file`, where reading them has failed with `error`. They pass `check`.
    ///
    /// If the shard has no parity, that error stands. Any other data error has no place yet.
    pub(crate) fn rebuild(
        &self,
        file: &str,
        range: &Range<u64>,
        error: Error,
        check: impl Fn(&[u8]) -> bool,
    ) -> Result<Bytes> {
        if !self.uses_parity || error.kind() != ErrorKind::Data {
            return Err(error);
        }
        let recovery = &self.opened.recovery;
        let (store, known) = (self.store().as_ref(), lock(&recovery.0).get(file).cloned());
        if let Some(bytes) =
            known.as_ref().map(|loss| loss.rebuild(store, range, &check)).transpose()?.flatten()
        {
            return Ok(bytes);
        }
        // Even if its group is known, since `gc` may have moved the shard to another.
        let Some(loss) = self.find_group(file)? else { return Err(error) };
        let is_new = known.is_none_or(|known| known.files != loss.files);
        let Some(bytes) = is_new.then(|| loss.rebuild(store, range, &check)).transpose()?.flatten() else {
            let cause = format!("{}, and its group has lost more than the parity covers", error.cause());
            return Err(Error::data(cause).with_help("`shardctl verify` lists all damage"));
        };
        if lock(&recovery.0).insert(file.to_owned(), Arc::new(loss)).is_none() {
            let (place, cause) = (store.locate(file), error.cause());
            self.context().observer.warn(&format!(
                "{place}: {cause}, so it is read through parity, which is slower; `shardctl verify --repair` restores it"
            ));
        }
        Ok(bytes)
    }

    /// As [`Self::rebuild`]. If the parity is not enough, the error names all samples of the shard.
    pub(in crate::dataset) fn rebuild_naming_samples(
        &self,
        file: &str,
        range: &Range<u64>,
        error: Error,
        check: impl Fn(&[u8]) -> bool,
    ) -> Result<Bytes> {
        let samples = || {
            let snapshot = self.snapshot().ok()?;
            let position = snapshot.shards.iter().position(|shard| shard.file() == file)?;
            let ranges = snapshot.samples_of_shard(position, 0..snapshot.shards[position].samples);
            Some(format!(" (samples {})", listed(ranges.iter().map(|range| format!("{range:?}")))))
        };
        self.rebuild(file, range, error, check).map_err(|error| {
            let is_placed = error.is_placed();
            error.at(self.store().locate(file) + &(!is_placed).then(samples).flatten().unwrap_or_default())
        })
    }

    /// Only the current manifest knows the parity, whichever version is being read.
    fn find_group(&self, file: &str) -> Result<Option<Loss>> {
        let store = self.store().as_ref();
        let current = versions::current(store).ok().flatten().map(|(manifest, _)| manifest);
        let parity = &current.as_ref().unwrap_or(self.manifest()).history().parity;
        for page in parity.iter().flat_map(|parity| read_pages(store, &parity.groups)) {
            for group in page?.1.unwrap_or_default() {
                if let Some(lost) = group.shards.iter().map(Shard::file).position(|path| path == file) {
                    let (files, shards) = (group.all_files().collect(), group.shards.len());
                    return Ok(Some(Loss { files, shards, lost, suspects: Mutex::default() }));
                }
            }
        }
        Ok(None)
    }
}

impl Loss {
    /// A damaged file among the others shows only in a result that fails `check`. So each is left out in turn.
    fn rebuild(
        &self,
        store: &dyn Store,
        range: &Range<u64>,
        check: &dyn Fn(&[u8]) -> bool,
    ) -> Result<Option<Bytes>> {
        let (last, spare) = (lock(&self.suspects).clone(), self.files.len() - self.shards - 1);
        let others = Vec::from_iter(
            (0..self.files.len()).filter(|at| *at != self.lost && self.files[*at].size > range.start),
        );
        let guesses = (0..=spare).flat_map(|count| subsets(&others, count)).filter(|guess| *guess != last);
        for suspects in [last.clone()].into_iter().chain(guesses).take(MOST_GUESSES) {
            let Some(bytes) = self.decode(store, range, &suspects)? else { break };
            if check(&bytes) {
                *lock(&self.suspects) = suspects;
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Uses `suspects` only in place of files that cannot be read. `None` if too few can.
    fn decode(&self, store: &dyn Store, range: &Range<u64>, suspects: &[usize]) -> Result<Option<Bytes>> {
        let mut sources = Vec::from_iter((0..self.files.len()).filter(|at| *at != self.lost));
        sources.sort_by_key(|at| suspects.contains(at));
        let (first, step) = (range.start - range.start % ALIGNMENT, stripe_bytes(store, self.shards));
        let (end, mut rebuilt) = (range.end.next_multiple_of(ALIGNMENT), Vec::new());
        for start in (0..(end - first).div_ceil(step)).map(|number| first + number * step) {
            let stripe = start..end.min(start + step);
            let Some(files) = self.fetch(store, &stripe, &sources)? else { return Ok(None) };
            let length = usize::try_from(stripe.end - start).unwrap_or_default();
            rebuilt.extend(erasure::decode(&files, self.shards, self.lost, length)?);
        }
        Ok(Some(slice(&rebuilt.into(), first, range)))
    }

    /// `stripe` of the first of `sources` that can be read, as many as the group has shards.
    fn fetch(
        &self,
        store: &dyn Store,
        stripe: &Range<u64>,
        sources: &[usize],
    ) -> Result<Option<Vec<Option<Bytes>>>> {
        let (mut files, mut sources, mut lacking) =
            (vec![None; self.files.len()], sources.iter(), self.shards);
        while lacking > 0 {
            let start = |at: &usize| {
                let GroupFile { path, size, .. } = &self.files[*at];
                (*at, (stripe.start < *size).then(|| store.fetch(path, stripe.start..stripe.end.min(*size))))
            };
            let fetches = Vec::from_iter(sources.by_ref().take(lacking).map(start));
            if fetches.len() < lacking {
                return Ok(None);
            }
            for (at, fetch) in fetches {
                files[at] = fetch.map_or(Ok(Ok(Bytes::new())), |fetch| damage(fetch.wait()))?.ok();
                lacking -= usize::from(files[at].is_some());
            }
        }
        Ok(Some(files))
    }
}

/// Each choice of `count` of `items`.
fn subsets(items: &[usize], count: usize) -> Box<dyn Iterator<Item = Vec<usize>> + '_> {
    let Some(fewer) = count.checked_sub(1) else { return Box::new([Vec::new()].into_iter()) };
    Box::new((fewer..items.len()).flat_map(move |last| {
        subsets(&items[..last], fewer).map(move |before| [&before[..], &[items[last]]].concat())
    }))
}
