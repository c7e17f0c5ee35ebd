//! Reading a `tokenizer.json`, if it describes byte-level BPE and nothing else that changes ids.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};
use foldhash::fast::RandomState;
use regex_automata::util::pool::Pool;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenizers::AddedToken;

use super::merges::Merges;
use super::words::Pattern;
use super::{AddedTokens, ByteLevel, Workspace};

/// The id of each token, as the file spells it.
pub(crate) type Vocabulary = std::collections::HashMap<String, u32, RandomState>;

#[derive(Deserialize)]
struct File<'a> {
    added_tokens: Vec<Added>,
    normalizer: Value,
    pre_tokenizer: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    vocab: Vocabulary,
    #[serde(borrow)]
    merges: Vec<&'a RawValue>,
    dropout: Option<f32>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

impl ByteLevel {
    /// The tokenizer in `json`, and all its tokens.
    pub fn load(json: &[u8]) -> Option<(Self, Vocabulary)> {
        let file: File = serde_json::from_slice(json).ok()?;
        let composes = match steps(&file.normalizer, "normalizers")[..] {
            [] => false,
            [only] if only["type"] == "NFC" => true,
            _ => return None,
        };
        let pattern = pattern(&file.pre_tokenizer)?;
        let merges = file.model.merges()?;

        let (mut vocabulary, mut added) = (file.model.vocab, [Vec::new(), Vec::new()]);
        let mut lengths = vec![0; vocabulary.len()];
        for (token, id) in &vocabulary {
            // No id is left out, and none is given twice.
            *lengths.get_mut(*id as usize).filter(|length| **length == 0)? = token.chars().count();
        }
        for Added { id, token } in file.added_tokens {
            // The crate numbers added tokens itself, whatever the file says.
            let next = u32::try_from(vocabulary.len()).ok()?;
            let is_repeated = added.iter().flatten().any(|(other, _)| *other == id);
            let is_changed = composes && token.normalized && !unicode_normalization::is_nfc(&token.content);
            if *vocabulary.entry(token.content.clone()).or_insert(next) != id
                || token.content.is_empty()
                || is_repeated
                || is_changed
            {
                return None;
            }
            lengths.resize(vocabulary.len(), 0);
            lengths[id as usize] = token.content.len();
            added[usize::from(token.normalized)].push((id, token));
        }
        let [raw, normalized] = added.map(AddedTokens::new);
        let workspaces = Pool::new(Workspace::default as fn() -> Workspace);
        Some((
            Self { added: [raw?, normalized?], composes, pattern, merges, lengths, workspaces },
            vocabulary,
        ))
    }

    pub fn added_tokens(&self) -> impl Iterator<Item = &AddedToken> {
        self.added.iter().flat_map(|added| &added.tokens).map(|(_, token)| token)
    }
}

impl AddedTokens {
    fn new(tokens: Vec<(u32, AddedToken)>) -> Option<Self> {
        let texts = tokens.iter().map(|(_, token)| &token.content);
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts).ok()?;
        Some(Self { finder, tokens })
    }
}

impl Model<'_> {
    fn merges(&self) -> Option<Merges> {
        let spelling = byte_spelling();
        let of_byte = spelling.map(|letter| self.vocab.get(letter.encode_utf8(&mut [0; 4])).copied());
        let replaces_unknown = self.unk_token.is_some() || self.byte_fallback == Some(true);
        if self.kind.as_ref().is_some_and(|kind| kind != "BPE")
            || self.dropout.is_some_and(|share| share != 0.0)
            || [&self.continuing_subword_prefix, &self.end_of_word_suffix]
                .into_iter()
                .flatten()
                .any(|affix| !affix.is_empty())
            || replaces_unknown && of_byte.contains(&None)
        {
            return None;
        }
        let mut byte_of = [None; 0x144];
        (0..=u8::MAX).zip(spelling).for_each(|(byte, letter)| byte_of[letter as usize] = Some(byte));
        let byte = |letter: char| *byte_of.get(letter as usize)?;

        let (mut merges, mut joined) = (Merges::new(of_byte, self.merges.len()), String::new());
        for merge in &self.merges {
            let (left, right) = sides(merge)?;
            joined.clear();
            joined.extend([&*left, &*right]);
            let [left_id, right_id, id] =
                [&*left, &*right, &joined].map(|token| self.vocab.get(token).copied());
            let seam = [byte(left.chars().next_back()?)?, byte(right.chars().next()?)?];
            merges.push((left_id?, right_id?), seam, id?)?;
        }
        if self.ignore_merges == Some(true) {
            let bytes = |token: &str| token.chars().map(byte).collect::<Option<_>>();
            merges.whole_words.extend(self.vocab.iter().filter_map(|(token, id)| Some((bytes(token)?, *id))));
        }
        Some(merges)
    }
}

/// The two tokens of a merge, which is `["a", "b"]` or, in older files, `"a b"`.
fn sides(merge: &RawValue) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    if merge.get().starts_with('[') {
        return serde_json::from_str(merge.get()).ok();
    }
    let both: String = serde_json::from_str(merge.get()).ok()?;
    let (left, right) = both.split_once(' ').filter(|_| !both.starts_with("#version"))?;
    Some((left.to_owned().into(), right.to_owned().into()))
}

/// The letter that stands for each byte in a vocabulary. Bytes that are not printable get those from U+0100 on.
fn byte_spelling() -> [char; 256] {
    let (mut spelling, mut spare) = (['\0'; 256], '\u{100}'..);
    for (byte, letter) in (0..=u8::MAX).zip(&mut spelling) {
        let is_printable = matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
        *letter = if is_printable { byte.into() } else { spare.next().unwrap_or_default() };
    }
    spelling
}

/// A normalizer or pre-tokenizer as a list. A `Sequence` has its own under `key`.
fn steps<'a>(part: &'a Value, key: &str) -> Vec<&'a Value> {
    match part[key].as_array() {
        Some(inner) => inner.iter().flat_map(|step| steps(step, key)).collect(),
        None => Vec::from_iter((!part.is_null()).then_some(part)),
    }
}

fn pattern(pre_tokenizer: &Value) -> Option<Pattern> {
    let steps = steps(pre_tokenizer, "pretokenizers");
    let (last, earlier) = steps.split_last()?;
    if last["type"] != "ByteLevel" || last["add_prefix_space"] != false {
        return None;
    }
    // The pre-tokenizer `ByteLevel` has GPT-2's pattern built in.
    match (earlier, last["use_regex"] != false) {
        ([], true) => Some(Pattern::Gpt2),
        ([digits], true) if digits["type"] == "Digits" && digits["individual_digits"] == true => {
            Some(Pattern::Gpt2BetweenDigits)
        }
        (_, true) => None,
        (_, false) => {
            // A known pattern that stands alone matches all of any text, so dropping the rest drops nothing.
            let keeps_all = |step: &Value| match (step["behavior"].as_str(), step["invert"].as_bool()) {
                (Some("Isolated"), Some(false)) => true,
                (Some("Removed"), Some(true)) => earlier.len() == 1,
                _ => false,
            };
            let regexes = earlier.iter().map(|step| {
                step["pattern"]["Regex"].as_str().filter(|_| step["type"] == "Split" && keeps_all(step))
            });
            Pattern::of(&regexes.collect::<Option<Vec<_>>>()?)
        }
    }
}
