//! Cutting a text into words. `bitcannon` does that without a regex engine, for the patterns that it knows.

use bitcannon::classify::{Atom, CONT, classify, in_mask, mask};
use bitcannon::{Span, regexes};

/// About how many bytes are split at once, so that their words stay in the processor's cache.
const STRETCH: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pattern {
    Gpt2,
    /// GPT-2's, after the text is cut at each digit.
    Gpt2BetweenDigits,
    Cl100k,
    Qwen2,
    Qwen35,
    O200k,
    Tekken,
    DeepSeek,
}

/// The buffers that splitting takes.
#[derive(Default)]
pub(super) struct Splitter {
    /// The class of the character at each byte.
    classes: Vec<u8>,
    bitmaps: [Vec<u64>; 3],
    words: Vec<Span>,
    finer_words: Vec<Span>,
}

impl Pattern {
    /// The one that splits as `expressions` do, if each cuts the words of the one before.
    pub fn of(expressions: &[&str]) -> Option<Self> {
        // Files have line ends either as they are or escaped.
        let escaped = expressions.iter().map(|regex| regex.replace('\r', r"\r").replace('\n', r"\n"));
        let escaped = Vec::from_iter(escaped);
        let known: [(&[&str], _); _] = [
            (&[regexes::GPT2], Self::Gpt2),
            (&[regexes::CL100K], Self::Cl100k),
            (&[&regexes::CL100K.replace("{1,3}", "")], Self::Qwen2),
            (&[regexes::QWEN35], Self::Qwen35),
            (&[regexes::O200K], Self::O200k),
            (&[regexes::TEKKEN], Self::Tekken),
            (regexes::DEEPSEEK, Self::DeepSeek),
        ];
        known.iter().find(|(regexes, _)| *regexes == escaped).map(|(_, pattern)| *pattern)
    }
}

/// `text` in parts that can be split by themselves: every pattern ends a word after a letter or digit that white space follows.
pub(super) fn stretches(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let is_end = |at: &usize| text[at - 1].is_ascii_alphanumeric() && matches!(text[*at], b' ' | b'\n');
        let end = (STRETCH..text.len()).find(is_end).unwrap_or(text.len());
        text.split_off(..end).filter(|stretch| !stretch.is_empty())
    })
}

impl Splitter {
    /// The words of `text`, which is UTF-8, unless it declines that text.
    pub fn split(&mut self, pattern: Pattern, text: &[u8]) -> Option<&[Span]> {
        u32::try_from(text.len()).ok()?;
        if self.classes.len() < text.len() {
            self.classes.resize(text.len(), 0);
            self.words.resize(text.len() + 1, Span::default());
            self.bitmaps.iter_mut().for_each(|bitmap| bitmap.resize(2 * (text.len().div_ceil(64) + 1), 0));
        }
        let Self { classes, bitmaps: [starts, flags, later], words, finer_words } = self;
        let classes = &mut classes[..text.len()];
        classify(text, classes);
        let count = match pattern {
            Pattern::Gpt2 | Pattern::Gpt2BetweenDigits => {
                bitcannon::bitcannon_byte_level(text, classes, starts, flags, words)
            }
            Pattern::Cl100k => bitcannon::bitcannon_cl100k(text, classes, starts, flags, words),
            Pattern::Qwen2 => bitcannon::bitcannon_qwen(text, classes, starts, flags, words),
            Pattern::Qwen35 => bitcannon::bitcannon_qwen35(text, classes, starts, words),
            Pattern::O200k => bitcannon::bitcannon_o200k(text, classes, starts, flags, later, words),
            Pattern::Tekken => bitcannon::bitcannon_tekken(text, classes, starts, flags, later, words),
            Pattern::DeepSeek => bitcannon::bitcannon_deepseek(text, classes, starts, words),
        };
        if pattern != Pattern::Gpt2BetweenDigits {
            Some(&words[..count])
        } else if classes.contains(&(Atom::NumericOther as u8)) {
            // Whether this is a digit depends on the version of Unicode.
            None
        } else {
            isolate_digits(&words[..count], classes, finer_words);
            Some(finer_words)
        }
    }
}

/// Turns GPT-2's `words` into those that it would give if the text were first cut at each digit.
fn isolate_digits(words: &[Span], classes: &[u8], finer: &mut Vec<Span>) {
    let is = |at: u32, class: u16| classes.get(at as usize).is_some_and(|found| in_mask(*found, class));
    finer.clear();
    for word in words {
        let first_digit = word.start + u32::from(classes[word.start as usize] == Atom::Space as u8);
        if !is(first_digit, mask::NUMERIC) {
            finer.push(*word);
            continue;
        }
        // The white space before a number now ends a text, so it is one word.
        let mut start = word.start;
        while let Some(spaces) = finer.pop_if(|last| is_blank(classes, *last)) {
            start = spaces.start;
        }
        for at in (first_digit..word.end).filter(|at| classes[*at as usize] != CONT).chain([word.end]) {
            finer.extend((start < at).then_some(Span::new(start, at)));
            start = at;
        }
    }
}

fn is_blank(classes: &[u8], word: Span) -> bool {
    classes[word.range()].iter().all(|class| *class == CONT || in_mask(*class, mask::WS))
}
