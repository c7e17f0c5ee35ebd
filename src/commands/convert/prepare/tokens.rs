//! `--tokenize` and `--pack`: from a column of texts or chats to columns of token ids.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, ListArray, UInt8Array, UInt32Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, Field, FieldRef};
use shardctl_format::{Samples, TOKENIZER_KEY};

use super::chat::{ChatTemplate, JsonColumn, TOOLS};
use super::tokenizer::{SpecialTokens, Tokenizer};
use crate::base::error::{Error, Result};
use crate::dataset::meanings::{CHAT_TEMPLATE_KEY, EOS_KEY};
use crate::expr::select::{Values, at_path};

/// The name of the column of token ids.
const TOKENS: &str = "tokens";
/// The name of the column that is 1 for each token of the assistant's.
const MASK: &str = "mask";

/// `--tokenize` and the flags that go with it.
#[derive(Clone)]
pub(crate) struct TokenizeOptions {
    /// The path of the text or the messages in a sample.
    pub path: String,
    pub tokenizer: PathBuf,
    pub chat_template: Option<PathBuf>,
    pub eos: Option<String>,
    pub special_tokens: Option<SpecialTokens>,
}

pub(super) struct Tokenizing {
    pub options: TokenizeOptions,
    pub tokenizer: Tokenizer,
    pub template: Option<ChatTemplate>,
}

/// The tokens of some texts, end to end.
#[derive(Default)]
pub(super) struct Tokens {
    pub ids: Vec<u32>,
    /// As long as `ids` for chats, and otherwise empty.
    pub mask: Vec<u8>,
}

/// What the texts of one batch gave.
pub(super) struct Documents {
    pub tokens: Tokens,
    /// How many tokens each row has, unless it is null.
    lengths: Vec<Option<usize>>,
    /// How often they hold the text of a special token.
    pub special_tokens: u64,
}

impl Tokenizing {
    pub fn load(options: TokenizeOptions) -> Result<Self> {
        let TokenizeOptions { tokenizer: file, chat_template, eos, special_tokens, .. } = &options;
        let tokenizer = Tokenizer::load(
            file,
            eos.as_deref(),
            special_tokens.unwrap_or_default(),
            chat_template.is_some(),
        )?;
        let template = chat_template.as_ref().map(|path| ChatTemplate::load(path, file)).transpose()?;
        Ok(Self { options, tokenizer, template })
    }

    /// The names of the columns that it makes.
    pub fn outputs(&self) -> &[&'static str] {
        if self.template.is_some() { &[TOKENS, MASK] } else { &[TOKENS] }
    }

    /// The tokens of each of `samples`. A null has none, not even `--eos`.
    pub fn encode(&self, samples: &Samples) -> Result<Documents> {
        let mut documents =
            Documents { tokens: Tokens::default(), lengths: vec![None; samples.len()], special_tokens: 0 };
        let Some(values) = at_path(samples, &self.options.path)? else { return Ok(documents) };
        let chats = match &self.template {
            Some(template) => {
                let tools = at_path(samples, TOOLS)?.as_ref().map(JsonColumn::new).transpose()?;
                Some((template, JsonColumn::new(&values)?, tools))
            }
            None => None,
        };
        let (mut encoder, tokens) = (self.tokenizer.encoder(), &mut documents.tokens);
        for (row, length) in documents.lengths.iter_mut().enumerate() {
            let start = tokens.ids.len();
            let mut encode = || match &chats {
                Some((template, messages, tools)) => {
                    template.encode((messages, tools.as_ref()), row, &mut encoder, tokens)
                }
                None => {
                    let Some(text) = text_in(&values, row)? else { return Ok(None) };
                    encoder.encode(&text, &mut tokens.ids)?;
                    Ok(Some(self.tokenizer.find_special(&text).count() as u64))
                }
            };
            let Some(special_tokens) = encode().map_err(|error| blame(row, error))? else { continue };
            tokens.ids.extend(self.tokenizer.eos);
            if chats.is_some() {
                tokens.mask.resize(tokens.ids.len(), 0);
            }
            *length = Some(tokens.ids.len() - start);
            documents.special_tokens += special_tokens;
        }
        Ok(documents)
    }

    /// The columns with one list for each document.
    pub fn lists(&self, Documents { tokens, lengths, .. }: Documents) -> Result<Vec<(Field, ArrayRef)>> {
        let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or_default()));
        let nulls =
            lengths.contains(&None).then(|| NullBuffer::from_iter(lengths.iter().map(Option::is_some)));
        self.columns(tokens, |item, values| ListArray::try_new(item, offsets.clone(), values, nulls.clone()))
    }

    /// The columns of sequences of `length` tokens, which `tokens` fill exactly.
    pub fn sequences(&self, tokens: Tokens, length: i32) -> Result<Vec<(Field, ArrayRef)>> {
        self.columns(tokens, |item, values| FixedSizeListArray::try_new(item, length, values, None))
    }

    fn columns<Lists: Array + 'static>(
        &self,
        tokens: Tokens,
        group: impl Fn(FieldRef, ArrayRef) -> Result<Lists, ArrowError>,
    ) -> Result<Vec<(Field, ArrayRef)>> {
        let column = |name: &str, values: ArrayRef, metadata: HashMap<String, String>| {
            let lists = group(Field::new_list_field(values.data_type().clone(), true).into(), values)?;
            let field = Field::new(name, lists.data_type().clone(), true).with_metadata(metadata);
            Ok((field, Arc::new(lists) as ArrayRef))
        };
        let metadata = [
            (TOKENIZER_KEY, Some(self.tokenizer.hash.to_string())),
            (EOS_KEY, self.tokenizer.eos.map(|id| id.to_string())),
            (CHAT_TEMPLATE_KEY, self.template.as_ref().map(|template| template.hash.to_string())),
        ];
        let metadata = metadata.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let exactly = arrow_cast::CastOptions { safe: false, ..Default::default() };
        let ids =
            arrow_cast::cast_with_options(&UInt32Array::from(tokens.ids), &self.tokenizer.id_type, &exactly)?;
        let mask = self
            .template
            .as_ref()
            .map(|_| column(MASK, Arc::new(UInt8Array::from(tokens.mask)), HashMap::new()));
        [column(TOKENS, ids, metadata.collect())].into_iter().chain(mask).collect()
    }
}

impl Documents {
    /// How many texts were not null.
    pub fn count(&self) -> usize {
        self.lengths.iter().flatten().count()
    }
}

/// `error` as the fault of `row`, which makes that a bad record.
pub(super) fn blame(row: usize, error: Error) -> Error {
    let blamed = Error::bad_row(row, error.cause());
    error.help().into_iter().fold(blamed, Error::with_help).with_source(error)
}

fn text_in(texts: &Values, row: usize) -> Result<Option<Cow<'_, str>>> {
    let not_text = || {
        Error::data("the value to tokenize is not text").with_help("a list of messages needs --chat-template")
    };
    if texts.array.is_null(row) || texts.column.is_null() {
        return Ok(None);
    }
    let text = texts.array.as_string_opt::<i32>().ok_or_else(not_text)?.value(row);
    if texts.column.is_json() {
        serde_json::from_str(text).map_err(|_| not_text())
    } else {
        Ok(Some(text.into()))
    }
}
