//! `--expect-media`: whether each value is an image that decodes, or other media with a valid header.

use std::io::{BufRead, BufReader, Cursor, Seek};
use std::ops::Range;
use std::sync::Mutex;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use shardctl_format::Handle;
use shardctl_format::lists::{item_range, items};

use super::gates::Tally;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::media::{self, Format};
use crate::base::process::lock;
use crate::base::text::size;
use crate::dataset::Dataset;
use crate::expr::select::Values;

const NULL: &str = "it is null";

pub(super) struct MediaCheck {
    dataset: Dataset,
    /// The most bytes that an image's file, and its pixels, may take.
    most_bytes: usize,
    /// Images of more bytes than this are decoded one at a time, so that memory does not grow with the threads.
    share: usize,
    turn: Mutex<()>,
}

/// The format of a value, or what is wrong with it.
type Verdict = Result<Format, String>;

impl MediaCheck {
    pub fn new(dataset: &Dataset, memory: u64) -> Self {
        // A decoder may need twice the pixels' bytes again for its work.
        let most_bytes = usize::try_from(memory / 4).unwrap_or(usize::MAX);
        let share = most_bytes / dataset.context().pool.threads();
        Self { dataset: dataset.clone(), most_bytes, share, turn: Mutex::default() }
    }

    /// `values` are those of `samples`, if any of them has one.
    pub fn check(&self, values: Option<Values>, samples: Range<u64>) -> Result<Tally> {
        let mut tally = Tally::default();
        for (row, sample) in samples.enumerate() {
            let mut verdicts = Vec::new();
            match &values {
                Some(values) => each_file(&values.array, row, &mut |cell| {
                    self.judge(cell, sample, &values.column.name).map(|verdict| verdicts.push(verdict))
                })?,
                None => verdicts.push(Err(NULL.into())),
            }
            for format in verdicts.iter().flatten() {
                let counts = if format.is_decoded() { &mut tally.decoded } else { &mut tally.by_header };
                *counts.entry(format.name).or_default() += 1;
            }
            if let Some((item, cause)) =
                (1..).zip(&verdicts).find_map(|(item, verdict)| Some((item, verdict.as_ref().err()?)))
            {
                tally.fail(sample, || {
                    if verdicts.len() > 1 { format!("item {item}: {cause}") } else { cause.clone() }
                });
            }
        }
        Ok(tally)
    }

    /// An error says that the value could not be read.
    fn judge(&self, cell: Option<&[u8]>, sample: u64, column: &str) -> Result<Verdict> {
        let Some(cell) = cell else { return Ok(Err(NULL.into())) };
        match Handle::of(cell).map(|_| self.dataset.open_value(sample, column)).transpose()?.flatten() {
            Some(file) => self.judge_file(file.size(), BufReader::new(file)),
            None => self.judge_file(cell.len() as u64, Cursor::new(cell)),
        }
    }

    fn judge_file(&self, length: u64, mut file: impl BufRead + Seek) -> Result<Verdict> {
        let format = match media::check_header(&mut file, length)? {
            Ok(format) if format.is_decoded() => format,
            other => return Ok(other),
        };
        let mut decode = |most_bytes: usize| -> Result<Result<()>> {
            let Some(length) = usize::try_from(length).ok().filter(|length| *length <= most_bytes) else {
                let (length, most) = (size(length), size(most_bytes as u64));
                return Ok(Err(Error::usage(format!("it has {length}, and the limit is {most}"))));
            };
            let mut bytes = vec![0; length];
            file.rewind()?;
            file.read_exact(&mut bytes)?;
            Ok(media::decode(&bytes, most_bytes).map(drop))
        };
        let is_too_large = |error: &Error| error.kind() == ErrorKind::Usage;
        let mut decoded = decode(self.share)?;
        if decoded.as_ref().is_err_and(is_too_large) {
            let _turn = lock(&self.turn);
            decoded = decode(self.most_bytes)?;
        }
        Ok(decoded.map(|()| format).map_err(|error| match is_too_large(&error) {
            true => format!(
                "the {} is too large to decode: {}, a quarter of --memory",
                format.name,
                error.cause()
            ),
            false => format!("the {} does not decode: {}", format.name, error.cause().trim()),
        }))
    }
}

/// Visits the files in `row`: its bytes, those of each item of a list, or the `bytes` of a Hugging Face image or sound.
fn each_file(
    array: &dyn Array,
    row: usize,
    visit: &mut dyn FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    match array.data_type() {
        DataType::Null => visit(None),
        _ if array.is_null(row) => visit(None),
        DataType::Binary => visit(Some(array.as_binary::<i32>().value(row))),
        DataType::FixedSizeBinary(_) => visit(Some(array.as_fixed_size_binary().value(row))),
        DataType::List(_) | DataType::FixedSizeList(..) => {
            item_range(array)(row).try_for_each(|item| each_file(&items(array), item, visit))
        }
        DataType::Struct(_) if let Some(bytes) = array.as_struct().column_by_name("bytes") => {
            each_file(bytes, row, visit)
        }
        _ => Err(Error::usage("this does not hold the bytes of files").with_help(
            "it takes a binary column; if the column names files, `convert --attach` stores them",
        )),
    }
}
