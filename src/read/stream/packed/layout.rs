//! Which tokens of which texts lie in a sequence.
//!
//! Only the start of each group of texts stays in memory. The places within a group are worked out when they are needed.

use std::ops::Range;
use std::sync::Arc;

use futures_lite::future::block_on;
use serde::Serialize;
use shardctl_format::Hash;
use shardctl_format::order::{Fit, GROUP_TEXTS, Packing, Placed};

use super::lengths::{Lengths, cached};
use crate::base::error::{Error, Result};
use crate::base::memory_cache::MemoryCache;
use crate::base::parallel::look_ahead;
use crate::base::process::Registry;
use crate::dataset::Dataset;
use crate::read::scattered_reads;

/// For the whole process. It holds a group for each unit in the windows of 64 lanes.
const MEMORY: u64 = 80 << 20;

/// What became of the tokens of a dataset when it was packed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PackedTotals {
    /// The tokens of texts that are in the sequences.
    pub tokens: u64,
    /// The tokens that fill the sequences up.
    pub padding: u64,
    /// The tokens of texts that are in no sequence.
    pub leftover_tokens: u64,
    /// The texts that were cut or left out.
    pub too_long: u64,
}

/// Consecutive tokens of one text in one sequence.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    /// The number of the text in the source.
    pub text: u64,
    /// How many of the text's tokens are kept, in this sequence and in others.
    pub kept: u32,
    /// Where the segment starts in the text.
    pub from: u32,
    pub length: u32,
    /// The position of the sequence among those that were asked for.
    pub row: u32,
    /// Where the segment starts in the sequence.
    pub to: u32,
}

/// Those of `segments`, which are sorted by their texts, that belong to any of `texts`.
pub(super) fn of_texts(segments: &[Segment], texts: Range<u64>) -> &[Segment] {
    let before = |text| segments.partition_point(|segment| segment.text < text);
    &segments[before(texts.start)..before(texts.end)]
}

pub(super) struct Layout {
    groups: Groups,
    summary: Arc<Summary>,
}

/// What follows from the lengths of all texts.
struct Summary {
    /// Where each group starts among the tokens of all sequences, and where the last one ends.
    starts: Vec<u64>,
    tokens: u64,
    kept_tokens: u64,
    too_long: u64,
}

/// Works out groups, and keeps the latest.
#[derive(Clone)]
struct Groups {
    lengths: Lengths,
    packing: Packing,
    id: Hash,
    /// By the id of the packed dataset and the number of the group. A summary has no number.
    known: Arc<MemoryCache<(Hash, Option<usize>)>>,
}

struct Group {
    placed: Vec<Placed>,
    /// The tokens that it takes, with the padding.
    size: u64,
    tokens: u64,
    too_long: u64,
}

impl Layout {
    pub fn new(source: &Dataset, packing: Packing) -> Result<Self> {
        static SHARED: Registry<(), MemoryCache<(Hash, Option<usize>)>> = Registry::new();
        let (lengths, id) = (Lengths::new(source, &packing.column)?, packing.id(source.manifest().id()));
        let groups = Groups { lengths, packing, id, known: SHARED.get((), || MemoryCache::new(MEMORY)) };
        let summary = block_on(groups.known.get_or_load(&(id, None), groups.summary()))?;
        Ok(Self { groups, summary })
    }

    pub fn source(&self) -> &Dataset {
        self.groups.lengths.source()
    }

    pub fn packing(&self) -> &Packing {
        &self.groups.packing
    }

    pub fn sequences(&self) -> u64 {
        self.summary.starts[self.summary.starts.len() - 1] / u64::from(self.packing().length)
    }

    pub fn totals(&self) -> PackedTotals {
        let room = self.sequences() * u64::from(self.packing().length);
        let (tokens, too_long) = (self.summary.kept_tokens.min(room), self.summary.too_long);
        PackedTotals {
            tokens,
            padding: room - tokens,
            leftover_tokens: self.summary.tokens - tokens,
            too_long,
        }
    }

    /// The segments of each of `sequences`, in the order in which they lie there.
    pub async fn segments(&self, sequences: impl Iterator<Item = u64>) -> Result<Vec<Segment>> {
        let (starts, length) = (&self.summary.starts, u64::from(self.packing().length));
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let (mut segments, mut latest) = (Vec::new(), None::<(usize, Arc<Group>)>);
        // In stored order each group is looked up once, and the segments come nearly sorted by their texts.
        let mut sequences = Vec::from_iter(sequences.zip(0..));
        sequences.sort_unstable();
        for (sequence, row) in sequences {
            let (first, end) = (sequence * length, (sequence + 1) * length);
            let numbers = starts.partition_point(|start| *start <= first) - 1..;
            for number in numbers.take_while(|number| starts[*number] < end) {
                let group = match latest.take().filter(|(latest, _)| *latest == number) {
                    Some((_, group)) => group,
                    None => self.groups.get(number).await?,
                };
                let origin = starts[number];
                let before = group.placed.partition_point(|placed| origin + placed.end() <= first);
                for placed in group.placed[before..].iter().take_while(|placed| origin + placed.start < end) {
                    let start = first.max(origin + placed.start);
                    segments.push(Segment {
                        text: number as u64 * GROUP_TEXTS + u64::from(placed.text),
                        kept: placed.length,
                        from: narrow(start - origin - placed.start),
                        length: narrow(end.min(origin + placed.end()) - start),
                        row,
                        to: narrow(start - first),
                    });
                }
                latest = Some((number, group));
            }
        }
        Ok(segments)
    }
}

impl Groups {
    async fn get(&self, number: usize) -> Result<Arc<Group>> {
        let load = async {
            let (first, source) = (number as u64 * GROUP_TEXTS, self.lengths.source());
            let lengths = self.lengths.of(first..source.len().min(first + GROUP_TEXTS)).await?;
            let mut too_long =
                (first..).zip(&lengths).filter(|(_, tokens)| self.packing.kept(**tokens) < **tokens);
            if self.packing.fit == Fit::Whole
                && let Some((text, tokens)) = too_long.next()
            {
                let length = self.packing.length;
                let error =
                    Error::data(format!("sample {text} has {tokens} tokens, and a sequence only {length}"));
                let help =
                    "too_long=\"cut\" keeps the start of such a text, and too_long=\"skip\" leaves it out";
                return Err(error.at(source.store().locate("")).with_help(help));
            }
            let (placed, size) = self.packing.place(&lengths);
            let (tokens, bytes) = (lengths.iter().copied().map(u64::from).sum(), size_of_val(&placed[..]));
            Ok((Group { placed, size, tokens, too_long: too_long.count() as u64 }, bytes as u64))
        };
        self.known.get_or_load(&(self.id, Some(number)), load).await
    }

    /// With its size in bytes. It blocks while the pool goes through the groups.
    async fn summary(&self) -> Result<(Summary, u64)> {
        let source = self.lengths.source();
        let count = usize::try_from(source.len().div_ceil(GROUP_TEXTS)).unwrap_or(usize::MAX);
        let (pool, groups) = (source.context().pool.clone(), self.clone());
        let compute = move || {
            let start = |number| {
                let groups = groups.clone();
                Ok((0, pool.spawn(async move { groups.get(number).await })))
            };
            // The three totals, and then the starts.
            let mut words = vec![0; 4];
            for group in look_ahead(scattered_reads(u64::MAX), (0..count).map(start)) {
                let group = group?.wait()?;
                words[0] += group.tokens;
                words[1] += group.placed.iter().map(|placed| u64::from(placed.length)).sum::<u64>();
                words[2] += group.too_long;
                words.push(words[words.len() - 1] + group.size);
            }
            Ok(words)
        };
        let name = format!("summary of {}", self.id);
        let words: Vec<u64> = cached(source, &name, count + 4, async { compute() }).await?;
        let summary = Summary {
            tokens: words[0],
            kept_tokens: words[1],
            too_long: words[2],
            starts: words[3..].to_vec(),
        };
        Ok((summary, size_of_val(&words[..]) as u64))
    }
}
