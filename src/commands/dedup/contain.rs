//! Finding a reference, such as a question of a benchmark, inside a longer text.
//!
//! Chunks are too coarse for a sentence, so this goes by grams: every 16 consecutive bytes of
//! normalised text. A text contains a reference if it has enough of the reference's grams.

use std::sync::Arc;

use super::Work;
use super::content::{Content, ContentReader};
use super::pair::{Id, Likeness, Relation, Similarity};
use super::sketch::{keep_smallest, mix};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::expr::select::{SeenPaths, checked, select};
use crate::input::{Inputs, Position};
use crate::storage::scratch::sort::{Runs, Sorter};

/// A shorter reference would be found in texts that have nothing to do with it.
const SHORTEST_REFERENCE: usize = 32;
/// Of a long reference, the grams with the smallest hashes stand for all.
const MOST_GRAMS: usize = 128;
/// What one gram costs at most while the index is built.
const GRAM_BYTES: usize = 32;

fn grams(text: &[u8]) -> impl Iterator<Item = u32> {
    text.trim_ascii_end().array_windows::<16>().map(|gram| {
        let [first, second] = [0, 1].map(|half| u64::from_le_bytes(gram.as_chunks().0[half]));
        (mix(first, second) >> 32) as u32
    })
}

/// What `each` makes of the text of each row of `batch`.
fn map_texts<T>(batch: &Batch, paths: &[String], each: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
    let contents = ContentReader::new(&select(&checked(batch)?, paths, &mut SeenPaths::default())?)?;
    let mut content = Content::default();
    (0..batch.rows()).map(|row| contents.read(row, &mut content).map(|()| each(&content.text))).collect()
}

/// The grams by which a reference is looked for. There are none if it is too short.
pub(super) fn reference_grams(text: &[u8]) -> Box<[u32]> {
    let mut chosen = if text.len() > SHORTEST_REFERENCE { grams(text).collect() } else { Vec::new() };
    keep_smallest(&mut chosen, MOST_GRAMS);
    // A row of dashes is long, and still says little.
    if chosen.len() > SHORTEST_REFERENCE - 16 { chosen.as_slice().into() } else { Box::default() }
}

/// Some of the references, each with its number.
struct Index {
    references: Vec<(u64, Box<[u32]>)>,
    /// A Bloom filter of the references' grams. It rules out most of a text's grams cheaply.
    filter: Vec<u64>,
    /// Grams, each with the position of a reference, in order.
    postings: Vec<(u32, usize)>,
    threshold: Similarity,
}

impl Index {
    fn new(references: Vec<(u64, Box<[u32]>)>, threshold: Similarity) -> Self {
        let mut all: Vec<u32> = references.iter().flat_map(|(_, grams)| grams.iter().copied()).collect();
        all.sort_unstable();
        let mut filter = vec![0; (all.len() / 2).next_power_of_two()];
        for gram in &all {
            let (word, bit) = Self::place(*gram, filter.len());
            filter[word] |= bit;
        }
        // A text that contains a reference lacks at most a few of its grams, so it is enough to list
        // one more than that. Listing the rarest keeps a template that many references share from
        // making each a candidate.
        let count = |gram: &u32| {
            all.partition_point(|other| other <= gram) - all.partition_point(|other| other < gram)
        };
        let mut postings = Vec::new();
        for (position, (_, grams)) in references.iter().enumerate() {
            let mut rarest = grams.to_vec();
            rarest.sort_by_cached_key(count);
            rarest.truncate(grams.len() + 1 - threshold.share_of(grams.len()));
            postings.extend(rarest.into_iter().map(|gram| (gram, position)));
        }
        postings.sort_unstable();
        Self { references, filter, postings, threshold }
    }

    fn place(gram: u32, words: usize) -> (usize, u64) {
        ((gram >> 6) as usize & (words - 1), 1 << (gram & 63))
    }

    /// The first reference that `text` contains.
    fn search(&self, text: &[u8]) -> Option<(u64, Similarity)> {
        let passes = |gram: &u32| {
            let (word, bit) = Self::place(*gram, self.filter.len());
            self.filter[word] & bit != 0
        };
        let mut present: Vec<u32> = grams(text).filter(passes).collect();
        present.sort_unstable();
        present.dedup();
        let (mut first, mut tried) = (None::<(usize, Similarity)>, std::collections::HashSet::new());
        for gram in &present {
            let postings = &self.postings[self.postings.partition_point(|posting| posting.0 < *gram)..];
            for (_, position) in postings.iter().take_while(|posting| posting.0 == *gram) {
                if first.is_some_and(|(found, _)| found <= *position) {
                    break;
                }
                if tried.insert(*position) {
                    let needed = &self.references[*position].1;
                    let shared = needed.iter().filter(|gram| present.binary_search(gram).is_ok()).count();
                    let similarity = Similarity::of(shared, needed.len());
                    first = (similarity >= self.threshold).then_some((*position, similarity)).or(first);
                }
            }
        }
        first.map(|(position, similarity)| (self.references[position].0, similarity))
    }
}

impl Work<'_> {
    /// The pairs of a sample of `inputs` and a reference that it contains. The inputs are read once
    /// for each part of the references that fits in memory, and a sample has one pair a part.
    ///
    /// A reference is named by its number among all, which is its [`Id`] were there only one task.
    pub(super) fn find_contained(
        &self,
        inputs: &Inputs,
        first: Id,
        references: &Inputs,
        threshold: Similarity,
    ) -> Result<Runs> {
        let mut pairs = Sorter::new(&self.work_files, 1, self.memory / 4, &self.context.pool)?;
        let paths = self.rules.reference_paths().to_vec();
        let read = move |batch: &Batch| map_texts(batch, &paths, reference_grams);
        let mut reading = references.read(Position::default(), &self.silent(), read)?;
        let (mut part, mut bytes, mut number, mut noted) = (Vec::new(), 0, 0, false);
        while let Some((_, batches)) = reading.next()? {
            for grams in batches.into_iter().flatten() {
                if bytes > self.memory / 2 {
                    if !std::mem::replace(&mut noted, true) {
                        self.context.observer.note(
                            "looking for so many references inside the inputs takes several passes; \
                             more --memory makes them fewer, and --no-containment leaves them out",
                        );
                    }
                    self.search(inputs, first, Index::new(std::mem::take(&mut part), threshold), &mut pairs)?;
                    bytes = 0;
                }
                if !grams.is_empty() {
                    bytes += grams.len() * GRAM_BYTES;
                    part.push((number, grams));
                }
                number += 1;
            }
        }
        if !part.is_empty() {
            self.search(inputs, first, Index::new(part, threshold), &mut pairs)?;
        }
        pairs.finish()
    }

    fn search(&self, inputs: &Inputs, first: Id, index: Index, pairs: &mut Sorter<3>) -> Result<()> {
        let (index, paths) = (Arc::new(index), self.rules.on.clone());
        let search = move |batch: &Batch| map_texts(batch, &paths, |text| index.search(text));
        self.context.observer.begin("searching", inputs.size());
        let (mut reading, mut ids) =
            (inputs.read(Position::default(), &self.rereading(), search)?, first.0..);
        while let Some((_, batches)) = reading.next()? {
            for (found, id) in batches.into_iter().flatten().zip(&mut ids) {
                if let Some((reference, similarity)) = found {
                    pairs.push([
                        id,
                        reference,
                        Likeness { similarity, relation: Relation::Contains }.to_word(),
                    ])?;
                }
            }
        }
        Ok(())
    }
}
