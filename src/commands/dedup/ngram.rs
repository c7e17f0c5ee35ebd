//! Finding the texts that share a run of words, an n-gram, with a reference.
//!
//! The words of a run are counted in the reference, and only their letters are compared. So
//! `well-known` meets `well known` and `wellknown` alike. A run may then have any number of words in
//! the text, and is looked up by its first bytes wherever a word starts.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;
use xxhash_rust::xxh3::xxh3_64;

use super::bloom::BloomFilter;
use super::pair::{Likeness, Relation, Similarity};
use super::search::{Found, Method};
use super::sketch::mix;
use super::words::Words;

/// A run is looked up by this many bytes, if it has them. Few texts share so many by chance.
const LONG_PREFIX: usize = 32;

/// Looks for runs of this many words.
#[derive(Clone, Copy)]
pub(super) struct Ngrams(pub usize);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gram {
    /// The hash of its first bytes.
    prefix: u64,
    length: usize,
    hash: u64,
    /// See [`Ngrams::head`].
    head: u32,
}

pub(super) struct Index {
    /// The number of each reference, and how many different grams it has.
    references: Vec<(u64, usize)>,
    /// In order, each with the position of the first reference that has it.
    grams: Vec<(Gram, usize)>,
    heads: BloomFilter,
    /// For the short grams and for the long ones: where those with each prefix lie.
    prefixes: [HashMap<u64, Range<usize>, RandomState>; 2],
}

impl Ngrams {
    /// How many bytes the prefix of a short gram has, and that of a long one.
    fn prefix_lengths(self) -> [usize; 2] {
        [self.0.min(LONG_PREFIX - 1), LONG_PREFIX]
    }

    /// A cheap hash of the first of `letters`: as many as every run has, up to 16.
    #[inline]
    fn head(self, letters: &[u8]) -> u32 {
        let padded = || std::array::from_fn(|at| letters.get(at).copied().unwrap_or_default());
        let first = u128::from_le_bytes(letters.first_chunk().copied().unwrap_or_else(padded));
        let kept = (first << (8 * 16usize.saturating_sub(self.0))).to_le_bytes();
        let [low, high] = [0, 1].map(|half| u64::from_le_bytes(kept.as_chunks().0[half]));
        (mix(low, high) >> 32) as u32
    }
}

impl Method for Ngrams {
    type Gram = Gram;
    type Index = Index;
    const GRAM_BYTES: usize = 128;

    fn grams(self, text: &[u8]) -> Box<[Gram]> {
        let Words { letters, bounds } = Words::of(text);
        let gram = |run: &[usize]| {
            let letters = &letters[run[0]..run[self.0]];
            let prefix = &letters[..self.prefix_lengths()[usize::from(letters.len() >= LONG_PREFIX)]];
            Gram {
                prefix: xxh3_64(prefix),
                length: letters.len(),
                hash: xxh3_64(letters),
                head: self.head(letters),
            }
        };
        let mut grams: Vec<Gram> = bounds.windows(self.0 + 1).map(gram).collect();
        grams.sort_unstable();
        grams.dedup();
        grams.into()
    }

    fn index(self, sought: Vec<(u64, Box<[Gram]>)>) -> Index {
        let references = Vec::from_iter(sought.iter().map(|(number, grams)| (*number, grams.len())));
        let mut grams = Vec::with_capacity(references.iter().map(|(_, count)| count).sum());
        for (position, (_, own)) in sought.into_iter().enumerate() {
            grams.extend(own.iter().map(|gram| (*gram, position)));
        }
        grams.sort_unstable();
        grams.dedup_by_key(|(gram, _)| *gram);
        let (mut prefixes, mut start) = (<[HashMap<_, _, _>; 2]>::default(), 0);
        for same in grams.chunk_by(|(a, _), (b, _)| a.prefix == b.prefix) {
            let (gram, end) = (same[0].0, start + same.len());
            prefixes[usize::from(gram.length >= LONG_PREFIX)].insert(gram.prefix, start..end);
            start = end;
        }
        let heads = BloomFilter::of(grams.iter().map(|(gram, _)| gram.head));
        Index { references, grams, heads, prefixes }
    }

    fn search(self, index: &Index, text: &[u8]) -> Option<Found> {
        let words = Words::of(text);
        // The position of the first reference so far, and the first words that the text shares with it.
        let (mut first, mut shared) = (None::<(usize, Range<usize>)>, Vec::new());
        let may_start =
            |(_, start): &(usize, &usize)| index.heads.may_have(self.head(&words.letters[**start..]));
        for (word, start) in words.bounds.iter().enumerate().filter(may_start) {
            for (prefixes, length) in index.prefixes.iter().zip(self.prefix_lengths()) {
                let Some(prefix) = words.letters.get(*start..start + length) else { break };
                let Some(candidates) = prefixes.get(&xxh3_64(prefix)) else { continue };
                for ((gram, position), run) in runs_at(&words, word, &index.grams[candidates.clone()]) {
                    match &first {
                        Some((found, _)) if *found < position => continue,
                        Some((found, _)) if *found == position => {}
                        _ => (first, shared) = (Some((position, run)), Vec::new()),
                    }
                    shared.push(gram.hash);
                }
            }
        }
        let (position, run) = first?;
        let (reference, grams) = index.references[position];
        shared.sort_unstable();
        shared.dedup();
        let likeness =
            Likeness { similarity: Similarity::of(shared.len(), grams), relation: Relation::Overlaps };
        Some(Found { reference, likeness, words: words.shown(run) })
    }
}

/// Those of `candidates` that start at `word` and end where a word ends, each with its words.
fn runs_at(
    words: &Words,
    word: usize,
    mut candidates: &[(Gram, usize)],
) -> impl Iterator<Item = ((Gram, usize), Range<usize>)> {
    // References with one template share a prefix by the thousand, but have only a few lengths.
    let by_length = std::iter::from_fn(move || {
        let length = candidates.first()?.0.length;
        candidates.split_off(..candidates.partition_point(|(gram, _)| gram.length == length))
    });
    by_length.filter_map(move |same| {
        let letters = words.bounds[word]..words.bounds[word] + same[0].0.length;
        let end = words.bounds.binary_search(&letters.end).ok()?;
        let hash = xxh3_64(&words.letters[letters]);
        Some((same[same.binary_search_by_key(&hash, |(gram, _)| gram.hash).ok()?], word..end))
    })
}
