//! From text to token ids, with the `tokenizer.json` of a Hugging Face model.

use std::ops::Range;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use arrow_schema::DataType;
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
    library: tokenizers::Tokenizer,
    pub hash: Hash,
    /// The narrowest type that holds every id.
    pub id_type: DataType,
    pub eos: Option<u32>,
    pub special_tokens: SpecialTokens,
    special_texts: AhoCorasick,
}

impl Tokenizer {
    /// A chat's text has special tokens of the template's, so there they are always parsed.
    pub fn load(
        path: &Path,
        eos: Option<&str>,
        special_tokens: SpecialTokens,
        is_chat: bool,
    ) -> Result<Self> {
        let broken = |cause: &dyn std::fmt::Display| {
            let error = Error::usage(format!("this is not a tokenizer file: {cause}")).at(path.display());
            error.with_help("--tokenizer takes the tokenizer.json of a Hugging Face model")
        };
        if !path.is_file() {
            return Err(broken(&"there is no such file"));
        }
        let bytes = std::fs::read(path).at(path.display())?;
        let loaded = catch_bad_data(|| {
            tokenizers::Tokenizer::from_bytes(&bytes).map_err(|error| Error::data(&error).with_source(error))
        });
        let mut library = loaded.map_err(|error| broken(&error.cause()).with_source(error))?;
        // A file may ask for both, and they would cut documents short or add tokens.
        library.with_truncation(None).map_err(|error| broken(&error))?;
        library.with_padding(None);
        library.set_encode_special_tokens(special_tokens == SpecialTokens::Text && !is_chat);
        let id_type = match library.get_vocab(true).into_values().max().unwrap_or_default() {
            0..=0xff => DataType::UInt8,
            0x100..=0xffff => DataType::UInt16,
            _ => DataType::UInt32,
        };
        let added = library.get_added_tokens_decoder().into_values();
        let mut special = Vec::from_iter(added.filter(|token| token.special).map(|token| token.content));
        special.sort();
        let id_of = |token: &str| {
            library.token_to_id(token).ok_or_else(|| {
                let error = Error::usage(format!("--eos `{token}` is not one token of this tokenizer"));
                error.at(path.display()).with_help(format!("its special tokens: {}", listed(&special)))
            })
        };
        let eos = eos.map(id_of).transpose()?;
        let special_texts = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&special);
        let special_texts = special_texts.map_err(|error| broken(&error))?;
        Ok(Self { library, hash: Hash::of(&bytes), id_type, eos, special_tokens, special_texts })
    }

    /// Where the text of a special token starts in `text`.
    pub fn find_special(&self, text: &str) -> impl Iterator<Item = usize> {
        self.special_texts.find_iter(text).map(|found| found.start())
    }

    pub fn encoder(&self) -> Encoder<'_> {
        Encoder { tokenizer: self }
    }
}

/// A tokenizer in the hands of one thread.
pub(super) struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
}

impl Encoder<'_> {
    /// Appends the ids of `text`.
    pub fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        ids.extend(checked(|| self.tokenizer.library.encode_fast(text, false))?.get_ids());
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
        let library = &self.tokenizer.library;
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
