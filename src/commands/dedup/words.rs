//! Normalised text as words, without its punctuation.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use super::normalise::ascii_prefix;

/// Whether `character` is of a script without spaces, where each letter counts as a word.
fn stands_alone(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{109f}' // Thai, Lao, Tibetan and Myanmar
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3005}'..='\u{312f}' | '\u{31a0}'..='\u{31ff}' // Kana and Bopomofo
        | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}' // Han
        | '\u{a000}'..='\u{a48f}' // Yi
    )
}

/// A word is a run of letters and digits. An apostrophe is left out, and does not end it.
pub(super) struct Words {
    /// All words, with nothing between them.
    pub letters: Vec<u8>,
    /// Where each word starts in `letters`, and where the last one ends.
    pub bounds: Vec<usize>,
}

impl Words {
    pub fn of(normalised: &[u8]) -> Self {
        let words = Self { letters: vec![0; normalised.len()], bounds: Vec::new() };
        let mut splitter = Splitter { words, length: 0, count: 0, in_word: false };
        let mut rest = normalised;
        while !rest.is_empty() {
            let (ascii, after) = rest.split_at(ascii_prefix(rest));
            ascii.chunks(1024).for_each(|block| splitter.push_ascii(block));
            let other;
            (other, rest) = after.split_at(after.iter().position(u8::is_ascii).unwrap_or(after.len()));
            let other = simdutf8::basic::from_utf8(other).unwrap_or_default();
            other.chars().for_each(|character| splitter.push(character));
        }
        let Splitter { mut words, length, count, .. } = splitter;
        words.letters.truncate(length);
        words.bounds.truncate(count);
        words.bounds.push(length);
        words
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Some of the words, with spaces where their script has them.
    pub fn shown(&self, words: Range<usize>) -> String {
        let (mut shown, mut after_alone) = (String::new(), false);
        for [start, end] in self.bounds[words.start..=words.end].array_windows() {
            let word = String::from_utf8_lossy(&self.letters[*start..*end]);
            let is_alone = word.starts_with(stands_alone);
            if !(shown.is_empty() || after_alone && is_alone) {
                shown.push(' ');
            }
            shown.push_str(&word);
            after_alone = is_alone;
        }
        shown
    }
}

struct Splitter {
    /// It has room beyond the `length` bytes and `count` words so far.
    words: Words,
    length: usize,
    count: usize,
    /// Whether a letter would continue the last word.
    in_word: bool,
}

impl Splitter {
    fn make_room(&mut self, words: usize) {
        if self.words.bounds.len() < self.count + words {
            self.words.bounds.resize(self.count + words, 0);
        }
    }

    fn push_ascii(&mut self, text: &[u8]) {
        const IS_LETTER: [bool; 256] = {
            let (mut table, mut byte) = ([false; 256], 0u8);
            while byte < 0x80 {
                table[byte as usize] = byte.is_ascii_alphanumeric();
                byte += 1;
            }
            table
        };
        self.make_room(text.len());
        let (letters, bounds) = (&mut self.words.letters[..], &mut self.words.bounds[..]);
        let (mut length, mut count, mut in_word) = (self.length, self.count, self.in_word);
        // No branch depends on the text: what is not needed is overwritten.
        for byte in text {
            let is_letter = IS_LETTER[usize::from(*byte)];
            (letters[length], bounds[count]) = (*byte, length);
            count += usize::from(is_letter & !in_word);
            length += usize::from(is_letter);
            in_word = is_letter | (in_word & (*byte == b'\''));
        }
        (self.length, self.count, self.in_word) = (length, count, in_word);
    }

    fn push(&mut self, character: char) {
        match character {
            // Apostrophes, variation selectors, and the dot that is left of İ in lower case.
            '’' | 'ʼ' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}' | '\u{307}' => return,
            // The tables are slow to say that these are letters.
            '\u{4e00}'..='\u{9fff}' => self.start_word(false),
            _ if is_combining_mark(character) => {}
            _ if !character.is_alphanumeric() => return self.in_word = false,
            _ if stands_alone(character) => self.start_word(false),
            _ if !self.in_word => self.start_word(true),
            _ => {}
        }
        self.length += character.encode_utf8(&mut self.words.letters[self.length..]).len();
    }

    fn start_word(&mut self, may_continue: bool) {
        self.make_room(1);
        self.words.bounds[self.count] = self.length;
        (self.count, self.in_word) = (self.count + 1, may_continue);
    }
}

#[cfg(test)]
mod tests {
    use super::super::normalise::normalise;
    use super::*;

    #[test]
    fn words_are_letters_and_digits_or_single_letters_of_a_script_without_spaces() {
        for (text, count, shown) in [
            ("'Don't', she said—it’s well-known: 3.5!", 8, "dont she said its well known 3 5"),
            ("«Привет», İSTANBUL… ❤\u{fe0f} snake_case", 4, "привет istanbul snake case"),
            ("用Rust写，カナ。", 5, "用 rust 写カナ"),
            ("हिन्दी भाषा। ที่นี่", 4, "हिन्दी भाषा ที่นี่"),
            ("\u{301} ?!", 0, ""),
        ] {
            let mut normalised = Vec::new();
            normalise(text, &mut normalised);
            let words = Words::of(&normalised);
            assert_eq!((words.count(), &*words.shown(0..count)), (count, shown));
        }
    }
}
