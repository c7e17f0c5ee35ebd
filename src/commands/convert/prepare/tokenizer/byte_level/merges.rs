//! Merging the bytes of one word into tokens: always the pair of the lowest rank, and of those the first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use foldhash::fast::RandomState;

/// In place of a rank: the pair has no merge.
const NO_MERGE: u32 = u32::MAX - 1;
/// In place of the rank of two bytes: no merge joins a token that ends in the first to one that starts with the second.
const NEVER_JOINED: u32 = u32::MAX;
/// In place of a symbol's rank: it has become part of the symbol before it.
const GONE: u32 = u32::MAX;
/// Up to this many symbols, looking through all for the next merge is faster than a queue.
const FEW: usize = 48;

pub(super) struct Merges {
    /// A vocabulary may lack bytes, which are then dropped.
    of_byte: [Option<u32>; 256],
    /// The rank of each pair of ids that has a merge.
    ranks: HashMap<(u32, u32), u32, RandomState>,
    /// The same for all pairs of bytes.
    byte_ranks: Vec<[u32; 256]>,
    /// By rank, the id that a merge gives.
    results: Vec<u32>,
    /// Words that are one token whatever the merges say.
    pub whole_words: HashMap<Vec<u8>, u32, RandomState>,
}

/// A token of a word that is being merged.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    id: u32,
    /// Of its merge with the next symbol.
    rank: u32,
}

impl Merges {
    pub fn new(of_byte: [Option<u32>; 256], count: usize) -> Self {
        Self {
            of_byte,
            ranks: HashMap::with_capacity_and_hasher(count, RandomState::default()),
            byte_ranks: vec![[NEVER_JOINED; 256]; 256],
            results: Vec::with_capacity(count),
            whole_words: HashMap::default(),
        }
    }

    /// Adds the merge of the next rank. `seam` is the last byte of the pair's first token, and the first of its second.
    pub fn push(&mut self, pair: (u32, u32), seam: [u8; 2], result: u32) -> Option<()> {
        let (rank, [last, first]) = (u32::try_from(self.results.len()).ok()?, seam.map(usize::from));
        self.ranks.insert(pair, rank);
        self.results.push(result);
        let is_of_bytes = (self.of_byte[last], self.of_byte[first]) == (Some(pair.0), Some(pair.1));
        let byte_rank = &mut self.byte_ranks[last][first];
        *byte_rank = if is_of_bytes { rank } else { NO_MERGE.min(*byte_rank) };
        Some(())
    }

    /// Appends the ids of `word`. `symbols` is an empty buffer.
    pub fn apply(&self, word: &[u8], symbols: &mut Vec<Symbol>, ids: &mut Vec<u32>) {
        if let Some(id) = self.whole_words.get(word) {
            return ids.push(*id);
        }
        let mut last = 0;
        for byte in word.iter().map(|byte| usize::from(*byte)) {
            let Some(id) = self.of_byte[byte] else { continue };
            match (symbols.last_mut(), self.byte_ranks[last][byte]) {
                (None, _) => {}
                // No token reaches across these two bytes, so what lies before them can be merged by itself.
                (_, NEVER_JOINED) => self.merge(symbols, ids),
                (Some(before), rank) => before.rank = rank,
            }
            symbols.push(Symbol { id, rank: NO_MERGE });
            last = byte;
        }
        self.merge(symbols, ids);
    }

    fn rank(&self, first: Symbol, second: Option<&Symbol>) -> u32 {
        second.and_then(|second| self.ranks.get(&(first.id, second.id))).map_or(NO_MERGE, |rank| *rank)
    }

    /// Merges all `symbols`, and moves their ids to `ids`.
    fn merge(&self, symbols: &mut Vec<Symbol>, ids: &mut Vec<u32>) {
        if symbols.len() > FEW {
            self.merge_many(symbols);
        }
        while let Some((rank, at)) = lowest(symbols) {
            symbols.remove(at + 1);
            symbols[at].id = self.results[rank as usize];
            for changed in at.saturating_sub(1)..at + 1 {
                symbols[changed].rank = self.rank(symbols[changed], symbols.get(changed + 1));
            }
        }
        ids.extend(symbols.drain(..).map(|symbol| symbol.id));
    }

    /// The same merges in a linked list, so that a word of megabytes does not take quadratic time.
    #[cold]
    fn merge_many(&self, symbols: &mut Vec<Symbol>) {
        let mut links = Vec::from_iter((0..symbols.len()).map(|at| (at.checked_sub(1), at + 1)));
        let entry =
            |at: usize, symbol: Symbol| (symbol.rank < NO_MERGE).then_some(Reverse((symbol.rank, at)));
        let mut queue = BinaryHeap::from_iter((0..symbols.len()).filter_map(|at| entry(at, symbols[at])));
        while let Some(Reverse((rank, at))) = queue.pop() {
            // The pair may have changed since it was queued.
            if symbols[at].rank != rank {
                continue;
            }
            let (previous, next) = links[at];
            let after = links[next].1;
            (symbols[at].id, symbols[next].rank) = (self.results[rank as usize], GONE);
            links[at].1 = after;
            if let Some(link) = links.get_mut(after) {
                link.0 = Some(at);
            }
            for changed in previous.into_iter().chain([at]) {
                symbols[changed].rank = self.rank(symbols[changed], symbols.get(links[changed].1));
                queue.extend(entry(changed, symbols[changed]));
            }
        }
        symbols.retain(|symbol| symbol.rank != GONE);
    }
}

/// The rank and the position of the next merge.
#[expect(clippy::cast_possible_truncation, reason = "the two are the halves of one number")]
fn lowest(symbols: &[Symbol]) -> Option<(u32, usize)> {
    let both = (0..).zip(symbols).map(|(at, symbol): (u64, _)| u64::from(symbol.rank) << 32 | at).min()?;
    Some(((both >> 32) as u32, both as u32 as usize)).filter(|(rank, _)| *rank < NO_MERGE)
}
