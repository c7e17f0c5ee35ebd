//! Finding a reference, such as a question of a benchmark, inside a longer text.
//!
//! Chunks are too coarse for a sentence, so this goes by grams: every 16 consecutive bytes of
//! normalised text. A text contains a reference if it has enough of the reference's grams.

use super::bloom::BloomFilter;
use super::pair::{Likeness, Relation, Similarity};
use super::search::{Found, Method};
use super::sketch::{keep_smallest, mix};

/// A shorter reference would be found in texts that have nothing to do with it.
const SHORTEST_REFERENCE: usize = 32;
/// Of a long reference, the grams with the smallest hashes stand for all.
const MOST_GRAMS: usize = 128;

fn grams(text: &[u8]) -> impl Iterator<Item = u32> {
    text.trim_ascii_end().array_windows::<16>().map(|gram| {
        let [first, second] = [0, 1].map(|half| u64::from_le_bytes(gram.as_chunks().0[half]));
        (mix(first, second) >> 32) as u32
    })
}

/// Looks for this share of a reference's grams.
#[derive(Clone, Copy)]
pub(super) struct Containment(pub Similarity);

impl Method for Containment {
    type Gram = u32;
    type Index = Index;
    const GRAM_BYTES: usize = 32;

    fn grams(self, text: &[u8]) -> Box<[u32]> {
        let mut chosen = if text.len() > SHORTEST_REFERENCE { grams(text).collect() } else { Vec::new() };
        keep_smallest(&mut chosen, MOST_GRAMS);
        // A row of dashes is long, and still says little.
        if chosen.len() > SHORTEST_REFERENCE - 16 { chosen.as_slice().into() } else { Box::default() }
    }

    fn index(self, references: Vec<(u64, Box<[u32]>)>) -> Index {
        Index::new(references, self.0)
    }

    fn search(self, index: &Index, text: &[u8]) -> Option<Found> {
        let (reference, similarity) = index.search(text)?;
        let likeness = Likeness { similarity, relation: Relation::Contains };
        Some(Found { reference, likeness, words: String::new() })
    }
}

/// Some of the references, each with its number.
pub(super) struct Index {
    references: Vec<(u64, Box<[u32]>)>,
    /// Of the references' grams.
    filter: BloomFilter,
    /// Grams, each with the position of a reference, in order.
    postings: Vec<(u32, usize)>,
    threshold: Similarity,
}

impl Index {
    fn new(references: Vec<(u64, Box<[u32]>)>, threshold: Similarity) -> Self {
        let mut all: Vec<u32> = references.iter().flat_map(|(_, grams)| grams.iter().copied()).collect();
        all.sort_unstable();
        let filter = BloomFilter::of(all.iter().copied());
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

    /// The first reference that `text` contains.
    fn search(&self, text: &[u8]) -> Option<(u64, Similarity)> {
        let mut present: Vec<u32> = grams(text).filter(|gram| self.filter.may_have(*gram)).collect();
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
