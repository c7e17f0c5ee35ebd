//! The tokenizer of one record, with a fast path for long strings.

use jiter::Jiter;

use super::strings;
use super::syntax::Failure;

/// About how large a column of long texts gets in one chunk.
const EXPECTED_TEXT: usize = 1100 << 10;

pub(super) struct Tokens<'a> {
    pub jiter: Jiter<'a>,
    record: &'a [u8],
    /// Where the record starts in the input.
    start: usize,
    /// Where the text of `jiter` starts in the record.
    passed: usize,
}

impl<'a> Tokens<'a> {
    /// `tape` is a buffer that the tokenizer may use.
    pub fn new(record: &'a [u8], start: usize, tape: Vec<u8>) -> Self {
        Self { jiter: Jiter::with_tape(record, tape).with_allow_inf_nan(), record, start, passed: 0 }
    }

    /// Where the next token starts in the input.
    pub fn offset(&self) -> usize {
        self.start + self.passed + self.jiter.current_index()
    }

    /// Appends to `out` the string that was just peeked at, if it is long and valid. Says whether it did.
    pub fn long_string(&mut self, out: &mut Vec<u8>) -> bool {
        let inside = self.passed + self.jiter.current_index() + 1;
        let text = &self.record[inside..];
        if !strings::is_long(text) {
            return false;
        }
        // Growing step by step would copy the column several times over.
        if out.capacity() - out.len() < text.len() && out.len() > EXPECTED_TEXT / 64 {
            out.reserve(text.len().max(EXPECTED_TEXT.saturating_sub(out.len())));
        }
        let Some(length) = strings::unescape(text, out) else {
            return false;
        };
        // The tokenizer cannot be moved on, but it has no state besides its position.
        self.passed = inside + length;
        let tape = std::mem::replace(&mut self.jiter, Jiter::new(&[])).into_tape();
        self.jiter = Jiter::with_tape(&self.record[self.passed..], tape).with_allow_inf_nan();
        true
    }

    /// `failure`, with its place counted from the start of the record.
    pub fn placed(&self, mut failure: Failure) -> Failure {
        if let Failure::Syntax(error) = &mut failure {
            error.index += self.passed;
        }
        failure
    }
}
