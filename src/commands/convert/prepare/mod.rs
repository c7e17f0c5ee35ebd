//! What `convert` can do to samples on their way: filter, tokenize and pack.

mod required;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Field;
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};
use shardctl_format::{Samples, Schema};

pub(crate) use required::RequiredPaths;
use tokens::{TOKENS, Tokenizer};

use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::expr::filter::Filter;
use crate::expr::select::at_path;
use crate::write::{Prepared, Settings, SharedLayout};

/// The flags, as they were given.
#[derive(Clone, Default)]
pub(crate) struct PrepareOptions {
    pub filter: Option<String>,
    /// The tokenizer's file, and the path of the text.
    pub tokenize: Option<(PathBuf, String)>,
    pub eos: Option<String>,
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
}

/// What passes from batch to batch: the tally, and the tokens that wait for the rest of their sequence.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Carried {
    pub tally: Tally,
    unpacked: Vec<u32>,
}

/// A batch after the work that needs no order.
pub(crate) struct Worked {
    tally: Tally,
    output: Output,
}

enum Output {
    Samples(Prepared),
    Tokens(Vec<u32>),
}

pub(crate) struct Preparation {
    options: PrepareOptions,
    filter: Option<Filter>,
    tokenizer: Option<(Tokenizer, String)>,
    /// The columns to write, if `--columns` names them.
    columns: Option<Vec<String>>,
}

impl Preparation {
    /// Checks the expression and the tokenizer.
    pub fn new(options: PrepareOptions, columns: Option<Vec<String>>) -> Result<Arc<Self>> {
        let filter = options.filter.as_deref().map(Filter::parse).transpose()?;
        let load = |(file, path): &(PathBuf, String)| {
            Ok::<_, Error>((Tokenizer::load(file, options.eos.as_deref())?, path.clone()))
        };
        let tokenizer = options.tokenize.as_ref().map(load).transpose()?;
        let mut preparation = Self { options, filter, tokenizer, columns };
        if preparation.options.pack.is_some() {
            let others = preparation
                .columns
                .iter()
                .flatten()
                .any(|name| name != TOKENS && !preparation.is_tokenized(name));
            if others {
                return Err(Error::usage("--pack joins samples, so it keeps no column but `tokens`")
                    .with_help("leave out --columns"));
            }
            preparation.columns = None;
        }
        Ok(Arc::new(preparation))
    }

    fn is_tokenized(&self, column: &str) -> bool {
        self.tokenizer.as_ref().is_some_and(|(_, path)| path == column)
    }

    pub fn condition(&self) -> Option<String> {
        self.options.filter.clone()
    }

    /// The values that it reads, each of which some sample must have.
    pub fn paths(&self) -> Vec<String> {
        let filtered = self.filter.iter().flat_map(|filter| filter.paths.iter().cloned());
        filtered.chain(self.tokenizer.iter().map(|(_, path)| path.clone())).collect()
    }

    /// The columns to read, where the input can leave the others out before they are looked at.
    pub fn columns_to_read(&self) -> Option<Vec<String>> {
        self.columns.clone().filter(|_| self.paths().is_empty())
    }

    /// All values that are looked at or written, unless that is every column.
    pub fn paths_to_read(&self) -> Option<Vec<String>> {
        (self.columns.is_some() || self.options.pack.is_some())
            .then(|| self.columns_kept().cloned().chain(self.paths()).collect())
    }

    /// Whether the values of this column of the input are written.
    pub fn copies(&self, column: &str) -> bool {
        self.options.pack.is_none() && self.keeps(column)
    }

    /// The columns to write that come from the input.
    pub fn columns_kept(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().flatten().filter(|name| self.tokenizer.is_none() || *name != TOKENS)
    }

    /// Everything here that decides which samples come out.
    pub fn settings(&self) -> Settings {
        // Every field is named, so that a new one cannot be forgotten. The tokenizer counts by its hash.
        let PrepareOptions { filter, tokenize, eos, pack } = self.options.clone();
        let settings = [
            ("--where", filter),
            ("--columns", self.columns.as_ref().map(|names| serde_json::json!(names).to_string())),
            ("--tokenizer", self.tokenizer.as_ref().map(|(tokenizer, _)| tokenizer.hash.short())),
            ("--tokenize", tokenize.map(|(_, path)| path)),
            ("--eos", eos),
            ("--pack", pack.map(|length| length.to_string())),
        ];
        settings
            .into_iter()
            .map(|(flag, value)| (flag.to_owned(), value.unwrap_or_else(|| "not given".to_owned())))
            .collect()
    }

    /// Filters and tokenizes one batch.
    pub fn work(&self, batch: &Batch, layout: &SharedLayout) -> Result<Worked> {
        let mut tally = Tally::default();
        if self.filter.is_none() && self.tokenizer.is_none() {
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
                    Error::bad_row(before_filter.map_or(row, |(row, _)| row), error.cause())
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
        if let Some((tokenizer, path)) = &self.tokenizer {
            let documents =
                tokenizer.encode(at_path(&Samples::from_batch(kept)?.0, path)?.as_ref(), kept.num_rows())?;
            (tally.documents, tally.tokens) = (documents.count() as u64, documents.ids.len() as u64);
            tally.without_text = kept.num_rows() as u64 - tally.documents;
            if self.options.pack.is_some() {
                return Ok(Output::Tokens(documents.ids));
            }
            if columns.iter().any(|(field, _)| field.name() == TOKENS) {
                return Err(Error::usage("the input has a column `tokens` already")
                    .with_help("--columns can leave it out"));
            }
            columns.push(tokenizer.lists(documents)?);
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
        match (worked.output, &self.tokenizer, self.options.pack) {
            (Output::Tokens(ids), Some((tokenizer, _)), Some(length)) => {
                state.unpacked.extend(ids);
                let sequences = state.unpacked.len() / length.cast_unsigned() as usize;
                let rest = state.unpacked.split_off(sequences * length.cast_unsigned() as usize);
                sum.leftover_tokens = rest.len() as u64;
                let column = tokenizer.sequences(std::mem::replace(&mut state.unpacked, rest), length)?;
                Prepared::new(&Batch::from_columns(vec![column], sequences)?, layout)
            }
            (Output::Samples(samples), ..) => Ok(samples),
            (Output::Tokens(_), ..) => unreachable!("only packing gives bare tokens"),
        }
    }

    /// `schema` in the order of `--columns`, where `tokens` comes last unless it is named.
    pub fn ordered(&self, mut schema: Schema) -> Schema {
        let last = |name: &str| self.tokenizer.is_some() && name == TOKENS;
        let place = |name: &str| self.columns.iter().flatten().position(|wanted| wanted == name);
        schema.columns.sort_by_key(|column| (place(&column.name).unwrap_or(usize::MAX), last(&column.name)));
        schema
    }
}
