//! `--tokenize` and `--pack`: from text to token ids, and to sequences of one length.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeListArray, ListArray, UInt32Array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use shardctl_format::{Hash, TOKENIZER_KEY};

use crate::base::error::{At, Error, Result};
use crate::base::panics::catch_bad_data;
use crate::dataset::meanings::EOS_KEY;
use crate::expr::select::Values;

/// The name of the column of token ids.
pub(super) const TOKENS: &str = "tokens";

pub(super) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub hash: Hash,
    /// The narrowest type that holds every id.
    id_type: DataType,
    eos: Option<u32>,
}

/// The ids of some texts, end to end.
pub(super) struct Documents {
    pub ids: Vec<u32>,
    lengths: Vec<usize>,
    nulls: Option<NullBuffer>,
}

impl Tokenizer {
    pub fn load(path: &Path, eos: Option<&str>) -> Result<Self> {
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
        let mut inner = loaded.map_err(|error| broken(&error.cause()).with_source(error))?;
        // A file may ask for both, and they would cut documents short or add tokens.
        inner.with_truncation(None).map_err(|error| broken(&error))?;
        inner.with_padding(None);
        let id_type = match inner.get_vocab(true).into_values().max().unwrap_or_default() {
            0..=0xff => DataType::UInt8,
            0x100..=0xffff => DataType::UInt16,
            _ => DataType::UInt32,
        };
        let id_of = |token: &str| {
            inner.token_to_id(token).ok_or_else(|| {
                let mut special: Vec<String> =
                    inner.get_added_tokens_decoder().into_values().map(|token| token.content).collect();
                special.sort();
                let error = Error::usage(format!("--eos `{token}` is not one token of this tokenizer"))
                    .at(path.display());
                error.with_help(format!("its special tokens: {}", crate::base::text::listed(special)))
            })
        };
        Ok(Self { eos: eos.map(id_of).transpose()?, inner, hash: Hash::of(&bytes), id_type })
    }

    /// The ids of each of `texts`, of which there are `rows`. A null has none, not even `--eos`.
    pub fn encode(&self, texts: Option<&Values>, rows: usize) -> Result<Documents> {
        let (mut ids, mut lengths, mut valid) = (Vec::new(), vec![0; rows], vec![false; rows]);
        for row in 0..rows {
            let Some(text) = texts.map(|texts| text_in(texts, row)).transpose()?.flatten() else { continue };
            let encoded = catch_bad_data(|| Ok(self.inner.encode_fast(&*text, false)))?.map_err(|error| {
                Error::bad_row(row, format!("the tokenizer fails: {error}")).with_source(error)
            })?;
            ids.extend(encoded.get_ids().iter().chain(&self.eos));
            (lengths[row], valid[row]) = (encoded.len() + usize::from(self.eos.is_some()), true);
        }
        Ok(Documents {
            ids,
            lengths,
            nulls: Some(NullBuffer::from(valid)).filter(|nulls| nulls.null_count() > 0),
        })
    }

    /// The column with one list for each document.
    pub fn lists(&self, documents: Documents) -> Result<(Field, ArrayRef)> {
        let offsets = OffsetBuffer::from_lengths(documents.lengths);
        let lists = ListArray::try_new(self.item(), offsets, self.narrowed(documents.ids)?, documents.nulls)?;
        Ok(self.column(Arc::new(lists)))
    }

    /// The column of sequences of `length` tokens, which `ids` fill exactly.
    pub fn sequences(&self, ids: Vec<u32>, length: i32) -> Result<(Field, ArrayRef)> {
        let sequences = FixedSizeListArray::try_new(self.item(), length, self.narrowed(ids)?, None)?;
        Ok(self.column(Arc::new(sequences)))
    }

    fn item(&self) -> Arc<Field> {
        Arc::new(Field::new_list_field(self.id_type.clone(), true))
    }

    fn narrowed(&self, ids: Vec<u32>) -> Result<ArrayRef> {
        let exactly = arrow_cast::CastOptions { safe: false, ..Default::default() };
        Ok(arrow_cast::cast_with_options(&UInt32Array::from(ids), &self.id_type, &exactly)?)
    }

    fn column(&self, array: ArrayRef) -> (Field, ArrayRef) {
        let eos = self.eos.map(|id| (EOS_KEY, id.to_string()));
        let metadata = [(TOKENIZER_KEY, self.hash.to_string())].into_iter().chain(eos);
        let metadata: HashMap<_, _> =
            HashMap::from_iter(metadata.map(|(key, value)| (key.to_owned(), value)));
        (Field::new(TOKENS, array.data_type().clone(), true).with_metadata(metadata), array)
    }
}

impl Documents {
    /// How many texts were not null.
    pub fn count(&self) -> usize {
        self.lengths.len() - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }
}

fn text_in(texts: &Values, row: usize) -> Result<Option<std::borrow::Cow<'_, str>>> {
    let not_text = || Error::bad_row(row, "the value to tokenize is not text");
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
