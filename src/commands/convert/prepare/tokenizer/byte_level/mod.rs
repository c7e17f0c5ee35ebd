//! Byte-level BPE, which most language models use, with the ids of the `tokenizers` crate and many times its speed.
//!
//! A text is cut at its added tokens, and then into words. A word's bytes are merged into tokens when it is first
//! seen, and its ids are remembered. Whatever this module does not know, it declines, and the crate does it.

mod cache;
mod file;
mod merges;
mod words;

use std::ops::Range;

use aho_corasick::AhoCorasick;
use cache::WordCache;
pub(super) use file::Vocabulary;
use merges::{Merges, Symbol};
use regex_automata::util::pool::{Pool, PoolGuard};
use tokenizers::{AddedToken, NormalizedString};
use words::{Pattern, Splitter, stretches};

pub(super) struct ByteLevel {
    /// The added tokens that are looked for before the text is normalized, and those after.
    added: [AddedTokens; 2],
    /// Whether texts are normalized to NFC.
    composes: bool,
    pattern: Pattern,
    merges: Merges,
    /// By id, how many bytes of text a token stands for.
    lengths: Vec<usize>,
    workspaces: Pool<Workspace>,
}

struct AddedTokens {
    finder: AhoCorasick,
    /// In the order of the finder's patterns.
    tokens: Vec<(u32, AddedToken)>,
}

/// What one thread has learnt so far, and its buffers.
#[derive(Default)]
struct Workspace {
    splitter: Splitter,
    cache: WordCache,
    symbols: Vec<Symbol>,
}

pub(super) struct Worker<'a> {
    tokenizer: &'a ByteLevel,
    parses_special: bool,
    workspace: PoolGuard<'a, Workspace, fn() -> Workspace>,
}

impl ByteLevel {
    pub fn worker(&self, parses_special: bool) -> Worker<'_> {
        Worker { tokenizer: self, parses_special, workspace: self.workspaces.get() }
    }

    /// Whether the normalizer may change `text`.
    fn normalizes(&self, text: &str) -> bool {
        self.composes && !text.is_ascii() && !unicode_normalization::is_nfc(text)
    }
}

impl Worker<'_> {
    /// Appends the ids of `text`, unless it declines that text.
    pub fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Option<()> {
        let (ByteLevel { added: [raw, normalized], .. }, first) = (self.tokenizer, ids.len());
        let done = self.between_added(raw, text, ids, |worker, text, ids| {
            if worker.tokenizer.normalizes(text) {
                // The crate's own tables, which are of an older Unicode.
                let mut text = NormalizedString::from(text);
                worker.between_added(normalized, text.nfc().get(), ids, Self::encode_words)
            } else {
                worker.between_added(normalized, text, ids, Self::encode_words)
            }
        });
        done.or_else(|| {
            ids.truncate(first);
            None
        })
    }

    /// The same, and gives the bytes of `text` that each id stands for. It declines if they are not simply consecutive.
    pub fn encode_with_offsets(&mut self, text: &str, ids: &mut Vec<u32>) -> Option<Vec<Range<usize>>> {
        if self.tokenizer.normalizes(text) {
            return None;
        }
        let (mut own, mut end) = (Vec::new(), 0);
        self.encode(text, &mut own)?;
        let offsets = Vec::from_iter(own.iter().map(|id| {
            let start = end;
            end += self.tokenizer.lengths[*id as usize];
            start..end
        }));
        // They fall short if the vocabulary lacks one of the bytes.
        (end == text.len()).then(|| ids.extend(own)).map(|()| offsets)
    }

    /// Appends the id of each of the `added` tokens in `text`, and has `encode` do the text between them.
    fn between_added(
        &mut self,
        added: &AddedTokens,
        text: &str,
        ids: &mut Vec<u32>,
        encode: impl Fn(&mut Self, &str, &mut Vec<u32>) -> Option<()>,
    ) -> Option<()> {
        let mut start = 0;
        // A finder without patterns would still read the whole text.
        for found in added.finder.find_iter(if added.tokens.is_empty() { "" } else { text }) {
            let (id, token) = &added.tokens[found.pattern()];
            if token.special && !self.parses_special {
                continue;
            } else if token.lstrip || token.rstrip || token.single_word {
                return None;
            }
            encode(self, &text[start..found.start()], ids)?;
            ids.push(*id);
            start = found.end();
        }
        encode(self, &text[start..], ids)
    }

    fn encode_words(&mut self, text: &str, ids: &mut Vec<u32>) -> Option<()> {
        let (Workspace { splitter, cache, symbols }, tokenizer) = (&mut *self.workspace, self.tokenizer);
        for text in stretches(text.as_bytes()) {
            let words = splitter.split(tokenizer.pattern, text)?;
            cache.encode(text, words, ids, |word, ids| tokenizer.merges.apply(word, symbols, ids));
        }
        Some(())
    }
}
