//! From text to token ids, with the `tokenizer.json` of a Hugging Face model.
//!
//! The ids are those of the `tokenizers` crate, version 0.23. [`byte_level`] gives them faster for most language models.
//! Version 1.0 of the crate cannot take the place of either. It has no offsets, which a chat's mask needs. It gives
//! BERT other ids for some characters, which would change datasets. And its BPE is slower than [`byte_level`].

mod byte_level;

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use arrow_schema::DataType;
use byte_level::{ByteLevel, Vocabulary, Worker};
use shardctl_format::Hash;
use tokenizers::{Model, OffsetType, PreTokenizer};

use crate::base::error::{At, Error, Result};
use crate::base::panics::catch_bad_data;
use crate::base::text::listed;

/// What the text of a special token becomes where a sample holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SpecialTokens {
    /// The special token
    #[default]
    Parse,
    /// The tokens of ordinary text
    Text,
}

pub(super) struct Tokenizer {
    byte_level: Option<ByteLevel>,
    library: Library,
    pub hash: Hash,
    /// The narrowest type that holds every id.
    pub id_type: DataType,
    pub eos: Option<u32>,
    pub special_tokens: SpecialTokens,
    special_texts: AhoCorasick,
}

/// The crate's tokenizer, which is slow to load and so is loaded only for a text that needs it.
struct Library {
    json: Vec<u8>,
    parses_special: bool,
    loaded: OnceLock<Result<tokenizers::Tokenizer, String>>,
}

impl Library {
    fn get(&self) -> Result<&tokenizers::Tokenizer> {
        let load = || {
            let mut library = tokenizers::Tokenizer::from_bytes(&self.json)?;
            // A file may ask for both, and they would cut documents short or add tokens.
            library.with_truncation(None)?.with_padding(None);
            library.set_encode_special_tokens(!self.parses_special);
            tokenizers::Result::Ok(library)
        };
        let checked =
            || catch_bad_data(|| load().map_err(Error::data)).map_err(|error| error.cause().to_string());
        self.loaded.get_or_init(checked).as_ref().map_err(not_a_tokenizer)
    }
}

fn not_a_tokenizer(cause: impl std::fmt::Display) -> Error {
    Error::usage(format!("this is not a tokenizer file: {cause}"))
        .with_help("--tokenizer takes the tokenizer.json of a Hugging Face model")
}

impl Tokenizer {
    /// A chat's text has special tokens of the template's, so there they are always parsed.
    pub fn load(
        path: &Path,
        eos: Option<&str>,
        special_tokens: SpecialTokens,
        is_chat: bool,
    ) -> Result<Self> {
        if !path.is_file() {
            return Err(not_a_tokenizer("there is no such file").at(path.display()));
        }
        let json = std::fs::read(path).at(path.display())?;
        let (hash, parses_special) = (Hash::of(&json), special_tokens == SpecialTokens::Parse || is_chat);
        let library = Library { json, parses_special, loaded: OnceLock::new() };
        let (byte_level, vocabulary, added) = match ByteLevel::load(&library.json) {
            Some((byte_level, vocabulary)) => {
                let added = Vec::from_iter(byte_level.added_tokens().cloned());
                (Some(byte_level), vocabulary, added)
            }
            None => {
                let library = library.get().at(path.display())?;
                let added = library.get_added_tokens_decoder().into_values().collect();
                (None, Vocabulary::from_iter(library.get_vocab(true)), added)
            }
        };
        let id_type = match vocabulary.values().copied().max().unwrap_or_default() {
            0..=0xff => DataType::UInt8,
            0x100..=0xffff => DataType::UInt16,
            _ => DataType::UInt32,
        };
        let mut special =
            Vec::from_iter(added.into_iter().filter(|token| token.special).map(|token| token.content));
        special.sort();
        let id_of = |token: &str| {
            vocabulary.get(token).copied().ok_or_else(|| {
                let error = Error::usage(format!("--eos `{token}` is not one token of this tokenizer"));
                error.at(path.display()).with_help(format!("its special tokens: {}", listed(&special)))
            })
        };
        let eos = eos.map(id_of).transpose()?;
        let special_texts = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&special);
        let special_texts = special_texts.map_err(not_a_tokenizer).at(path.display())?;
        Ok(Self { byte_level, library, hash, id_type, eos, special_tokens, special_texts })
    }

    /// Where the text of a special token starts in `text`.
    pub fn find_special(&self, text: &str) -> impl Iterator<Item = usize> {
        self.special_texts.find_iter(text).map(|found| found.start())
    }

    pub fn encoder(&self) -> Encoder<'_> {
        let worker =
            self.byte_level.as_ref().map(|byte_level| byte_level.worker(self.library.parses_special));
        Encoder { tokenizer: self, worker }
    }
}

/// A tokenizer in the hands of one thread.
pub(super) struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    worker: Option<Worker<'a>>,
}

impl Encoder<'_> {
    /// Appends the ids of `text`.
    pub fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        if self.worker.as_mut().and_then(|worker| worker.encode(text, ids)).is_none() {
            let library = self.tokenizer.library.get()?;
            ids.extend(checked(|| library.encode_fast(text, false))?.get_ids());
        }
        Ok(())
    }

    /// The same, and gives the bytes of `text` that each id stands for.
    ///
    /// `separator` is taken out of the text after its special tokens are found, so it hides those that it lies in.
    pub fn encode_with_offsets(
        &mut self,
        text: &str,
        separator: Option<&str>,
        ids: &mut Vec<u32>,
    ) -> Result<Vec<Range<usize>>> {
        let worker = self.worker.as_mut().filter(|_| separator.is_none());
        if let Some(offsets) = worker.and_then(|worker| worker.encode_with_offsets(text, ids)) {
            return Ok(offsets);
        }
        let library = self.tokenizer.library.get()?;
        let encoding = checked(|| {
            let mut words =
                library.get_added_vocabulary().extract_and_normalize(library.get_normalizer(), text);
            separator.map(|separator| words.normalize(|word| word.replace(separator, ""))).transpose()?;
            library.get_pre_tokenizer().map(|splitter| splitter.pre_tokenize(&mut words)).transpose()?;
            words.tokenize(|word| library.get_model().tokenize(word.get()))?;
            words.into_encoding(None, 0, OffsetType::Byte)
        })?;
        ids.extend(encoding.get_ids());
        Ok(encoding.get_offsets().iter().map(|(start, end)| *start..*end).collect())
    }
}

fn checked<T>(encode: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    catch_bad_data(|| Ok(encode()))?
        .map_err(|error| Error::data(format!("the tokenizer fails: {error}")).with_source(error))
}
