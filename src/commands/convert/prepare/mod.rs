//! What `convert` can do to samples on their way: filter, tokenize and pack.

mod chat;
mod required;
mod tokenizer;
mod tokens;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Field;
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};
use shardctl_format::{Samples, Schema};

pub(crate) use required::RequiredPaths;
pub(crate) use tokenizer::SpecialTokens;
pub(crate) use tokens::TokenizeOptions;
use tokens::{Tokenizing, Tokens, blame};

use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::expr::filter::Filter;
use crate::write::{Prepared, Settings, SharedLayout};

/// The flags, as they were given.
#[derive(Clone, Default)]
pub(crate) struct PrepareOptions {
    pub filter: Option<String>,
    pub tokenize: Option<TokenizeOptions>,
    pub pack: Option<i32>,
}

/// What became of the samples. The keys are those of `--json`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// Samples that `--where` dropped.
    pub filtered: u64,
    /// Texts that were tokenized, and the tokens that they gave.
    pub documents: u64,
    pub tokens: u64,
    /// Samples whose text was null.
    pub without_text: u64,
    /// The tokens after the last whole sequence, which are not stored.
    pub leftover_tokens: u64,
    /// How often the samples held the text of a special token.
    #[serde(default)]
    pub special_tokens: u64,
}

/// What passes from batch to batch: the tally, and the tokens that wait for the rest of their sequence.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Carried {
    pub tally: Tally,
    unpacked: Vec<u32>,
    #[serde(default)]
    unpacked_mask: Vec<u8>,
}

/// A batch after the work that needs no order.
pub(crate) struct Worked {
    tally: Tally,
    output: Output,
}

#[expect(clippy::large_enum_variant, reason = "there is one for a whole batch")]
enum Output {
    Samples(Prepared),
    Tokens(Tokens),
}

pub(crate) struct Preparation {
    options: PrepareOptions,
    filter: Option<Filter>,
    tokenizing: Option<Tokenizing>,
    /// The columns to write, if `--columns` names them.
    columns: Option<Vec<String>>,
}

impl Preparation {
    /// Checks the expression and the tokenizer.
    pub fn new(options: PrepareOptions, columns: Option<Vec<String>>) -> Result<Arc<Self>> {
        let filter = options.filter.as_deref().map(Filter::parse).transpose()?;
        let tokenizing = options.tokenize.clone().map(Tokenizing::load).transpose()?;
        let mut preparation = Self { options, filter, tokenizing, columns };
        if preparation.options.pack.is_some() {
            if preparation.columns_kept().any(|name| !preparation.is_tokenized(name)) {
                let outputs = preparation.outputs().join("` and `");
                return Err(Error::usage(format!(
                    "--pack joins samples, so it keeps no column but `{outputs}`"
                ))
                .with_help("leave out --columns"));
            }
            preparation.columns = None;
        }
        Ok(Arc::new(preparation))
    }

    fn is_tokenized(&self, column: &str) -> bool {
        self.options.tokenize.as_ref().is_some_and(|tokenize| tokenize.path == column)
    }

    /// The names of the columns that tokenizing makes.
    fn outputs(&self) -> &[&'static str] {
        self.tokenizing.as_ref().map_or(&[], Tokenizing::outputs)
    }

    pub fn condition(&self) -> Option<String> {
        self.options.filter.clone()
    }

    /// The values that it reads, each of which some sample must have.
    pub fn paths(&self) -> Vec<String> {
        let filtered = self.filter.iter().flat_map(|filter| filter.paths.iter().cloned());
        filtered.chain(self.options.tokenize.iter().map(|tokenize| tokenize.path.clone())).collect()
    }

    /// The columns to read, where the input can leave the others out before they are looked at.
    pub fn columns_to_read(&self) -> Option<Vec<String>> {
        self.columns.clone().filter(|_| self.paths().is_empty())
    }

    /// All values that are looked at or written, unless that is every column.
    pub fn paths_to_read(&self) -> Option<Vec<String>> {
        let is_chat = self.tokenizing.as_ref().is_some_and(|tokenizing| tokenizing.template.is_some());
        let tools = is_chat.then(|| chat::TOOLS.to_owned());
        (self.columns.is_some() || self.options.pack.is_some())
            .then(|| self.columns_kept().cloned().chain(self.paths()).chain(tools).collect())
    }

    /// Whether the values of this column of the input are written.
    pub fn copies(&self, column: &str) -> bool {
        self.options.pack.is_none() && self.keeps(column)
    }

    /// The columns to write that come from the input.
    pub fn columns_kept(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().flatten().filter(|name| !self.outputs().contains(&name.as_str()))
    }

    /// Everything here that decides which samples come out.
    pub fn settings(&self) -> Settings {
        // Every field is named, so that a new one cannot be forgotten. Files count by their hashes.
        let PrepareOptions { filter, tokenize, pack } = self.options.clone();
        let (path, eos, special_tokens) = match tokenize {
            Some(TokenizeOptions { path, eos, special_tokens, tokenizer: _, chat_template: _ }) => {
                (Some(path), eos, special_tokens)
            }
            None => (None, None, None),
        };
        let tokenizing = self.tokenizing.as_ref();
        let settings = [
            ("--where", filter),
            ("--columns", self.columns.as_ref().map(|names| serde_json::json!(names).to_string())),
            ("--tokenizer", tokenizing.map(|tokenizing| tokenizing.tokenizer.hash.short())),
            (
                "--chat-template",
                tokenizing.and_then(|tokenizing| Some(tokenizing.template.as_ref()?.hash.short())),
            ),
            ("--tokenize", path),
            ("--special-tokens", (special_tokens == Some(SpecialTokens::Text)).then(|| "text".to_owned())),
            ("--eos", eos),
            ("--pack", pack.map(|length| length.to_string())),
        ];
        settings
            .into_iter()
            .map(|(flag, value)| (flag.to_owned(), value.unwrap_or_else(|| "not given".to_owned())))
            .collect()
    }

    /// What to say about `tally` at the end, unless the user has chosen what special tokens become.
    pub fn warning(&self, tally: &Tally) -> Option<String> {
        let is_unasked = self.options.tokenize.as_ref()?.special_tokens.is_none();
        (is_unasked && tally.special_tokens > 0).then(|| {
            format!(
                "the samples hold the text of a special token {}, and it became that token; \
                 --special-tokens text encodes it as text, and --special-tokens parse accepts this",
                counted(tally.special_tokens, "time")
            )
        })
    }

    /// Filters and tokenizes one batch.
    pub fn work(&self, batch: &Batch, layout: &SharedLayout) -> Result<Worked> {
        let mut tally = Tally::default();
        if self.filter.is_none() && self.tokenizing.is_none() {
            return Ok(Worked { tally, output: Output::Samples(Prepared::new(batch, layout)?) });
        }
        let (samples, mut schema) = Samples::from_batch(&batch.records)?;
        let mask = self.filter.as_ref().map(|filter| filter.apply(&samples)).transpose()?;
        let kept = mask
            .as_ref()
            .map_or_else(|| Ok(batch.records.clone()), |mask| filter_record_batch(&batch.records, mask))?;
        tally.filtered = (batch.rows() - kept.num_rows()) as u64;
        // The dataset has the types of all the input, whichever samples are kept.
        schema.columns.retain(|column| self.keeps(&column.name));
        let output = self.output(&kept, &schema, &samples, &mut tally, layout).map_err(|error| {
            match (error.row(), &mask) {
                (Some(row), Some(mask)) => {
                    let before_filter =
                        mask.iter().enumerate().filter(|(_, kept)| *kept == Some(true)).nth(row);
                    blame(before_filter.map_or(row, |(row, _)| row), error)
                }
                _ => error,
            }
        })?;
        Ok(Worked { tally, output })
    }

    fn keeps(&self, column: &str) -> bool {
        match &self.columns {
            Some(_) => self.columns_kept().any(|name| name == column),
            None => !self.is_tokenized(column),
        }
    }

    fn output(
        &self,
        kept: &RecordBatch,
        schema: &Schema,
        all: &Samples,
        tally: &mut Tally,
        layout: &SharedLayout,
    ) -> Result<Output> {
        let fields = kept.schema_ref().fields().iter().map(|field| field.as_ref().clone());
        let mut columns: Vec<(Field, ArrayRef)> = fields.zip(kept.columns().iter().cloned()).collect();
        columns.retain(|(field, _)| self.keeps(field.name()));
        if let Some(tokenizing) = &self.tokenizing {
            let documents = tokenizing.encode(&Samples::from_batch(kept)?.0)?;
            (tally.documents, tally.tokens) = (documents.count() as u64, documents.tokens.ids.len() as u64);
            tally.without_text = kept.num_rows() as u64 - tally.documents;
            tally.special_tokens = documents.special_tokens;
            if self.options.pack.is_some() {
                return Ok(Output::Tokens(documents.tokens));
            }
            let mut names = columns.iter().map(|(field, _)| field.name().as_str());
            if let Some(name) = names.find(|name| self.outputs().contains(name)) {
                return Err(Error::usage(format!("the input has a column `{name}` already"))
                    .with_help("--columns can leave it out"));
            }
            columns.extend(tokenizing.lists(documents)?);
        }
        Ok(Output::Samples(
            Prepared::new(&Batch::from_columns(columns, kept.num_rows())?, layout)?.typed_as(schema, all),
        ))
    }

    /// The samples that `worked` completes. Batches must come in order.
    pub fn in_order(&self, worked: Worked, state: &mut Carried, layout: &SharedLayout) -> Result<Prepared> {
        let (sum, added) = (&mut state.tally, worked.tally);
        sum.filtered += added.filtered;
        sum.documents += added.documents;
        sum.tokens += added.tokens;
        sum.without_text += added.without_text;
        sum.special_tokens += added.special_tokens;
        match (worked.output, &self.tokenizing, self.options.pack) {
            (Output::Tokens(added), Some(tokenizing), Some(length)) => {
                let sequences = (state.unpacked.len() + added.ids.len()) / length.cast_unsigned() as usize;
                let packed = sequences * length.cast_unsigned() as usize;
                let tokens = Tokens {
                    ids: take_first(packed, &mut state.unpacked, added.ids),
                    mask: take_first(packed, &mut state.unpacked_mask, added.mask),
                };
                sum.leftover_tokens = state.unpacked.len() as u64;
                Prepared::new(&Batch::from_columns(tokenizing.sequences(tokens, length)?, sequences)?, layout)
            }
            (Output::Samples(samples), ..) => Ok(samples),
            (Output::Tokens(_), ..) => unreachable!("only packing gives bare tokens"),
        }
    }

    /// `schema` in the order of `--columns`, where `tokens` and `mask` come last unless they are named.
    pub fn ordered(&self, mut schema: Schema) -> Schema {
        let last = |name: &str| self.outputs().iter().position(|output| *output == name);
        let place = |name: &str| self.columns.iter().flatten().position(|wanted| wanted == name);
        schema.columns.sort_by_key(|column| (place(&column.name).unwrap_or(usize::MAX), last(&column.name)));
        schema
    }
}

/// Takes up to `count` items off the front of `waiting`, after `added` has joined its back.
fn take_first<T>(count: usize, waiting: &mut Vec<T>, added: Vec<T>) -> Vec<T> {
    waiting.extend(added);
    let rest = waiting.split_off(count.min(waiting.len()));
    std::mem::replace(waiting, rest)
}
