//! CSV and TSV. A first pass over all files finds the types, since `1.50` cannot return from a float.

mod cells;
mod chunks;
mod columns;
mod header;
mod syntax;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cells::{Survey, Type};
use chunks::{Chunk, Chunks, Decode};
use columns::Cells;
use header::Header;
pub(super) use header::looks_tabular;

use super::encoding::BYTE_ORDER_MARK;
use super::file::{self, LINE};
use super::source::Source;
use super::{CsvOptions, Decoded, Input, InputOptions, Inputs};
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::process::lock;
use crate::storage::Context;

const NO_QUOTES: &str = "--no-quotes takes quotes for ordinary characters";
const ESCAPE: &str = r#"--escape '\' reads \" as a quote inside a cell, as Spark writes it"#;
/// Any two files show that they have no header.
const COMPARED_HEADERS: usize = 8;

/// A file, and the delimiter that its format suggests.
pub(super) type Delimited = (Source, u8);

/// The type of each column. A column that is not in it is text.
#[derive(Default)]
pub(super) struct Types(BTreeMap<String, Type>);

fn has_escaped_quote(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\\\"").is_some()
}

fn unclosed_quote(record: &[u8]) -> Error {
    let help = if has_escaped_quote(record) { ESCAPE } else { NO_QUOTES };
    Error::data("a quote opens a cell here and is not closed at the end of a cell").with_help(help)
}

/// A warning if the first lines of `files` differ as rows do, and so may not be headers.
pub(super) fn lacking_headers(files: &[Delimited], options: &CsvOptions) -> Option<String> {
    if options.header_line.is_some() || files.len() < 2 {
        return None;
    }
    let names = |(source, delimiter): &Delimited| {
        let head = source.head().ok()?;
        let header = Header::of(
            head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head),
            &source.name,
            *delimiter,
            options,
        )
        .ok()?;
        Some((source.name.clone(), header.names)).filter(|(_, names)| !names.is_empty())
    };
    let mut headers = files.iter().take(COMPARED_HEADERS).filter_map(names);
    let (first, own) = headers.next()?;
    // Rows may share a value, such as a label.
    let is_unlike = |names: &[String]| {
        names.len() == own.len() && 2 * names.iter().filter(|name| own.contains(name)).count() <= own.len()
    };
    let (other, _) = headers.find(|(_, names)| is_unlike(names))?;
    Some(format!(
        "the first lines of {first} and {other} name different columns; --header-line 0 reads them as samples, and --header-line 1 says that they are headers"
    ))
}

/// The input that hands each chunk of a file to `decode`.
fn chunked((source, delimiter): Delimited, decode: Decode) -> Input {
    file::sequential(source, LINE, move |reader| Chunks::open(reader, delimiter, decode.clone()))
}

impl Types {
    /// Reads all of `files`, none of which is a pipe.
    pub fn find(files: Vec<Delimited>, options: &Arc<InputOptions>, context: &Context) -> Result<Self> {
        if files.is_empty() {
            return Ok(Self::default());
        }
        let columns = Arc::new(Mutex::new(BTreeMap::<String, Survey>::new()));
        let shared = columns.clone();
        let survey = move |chunk: &Chunk, options: &InputOptions| {
            let surveys = survey(chunk, options);
            let mut columns = lock(&shared);
            for (name, survey) in chunk.header.names.iter().zip(&surveys) {
                columns.entry(name.clone()).or_default().merge(survey);
            }
            Ok(Decoded::default())
        };
        let inputs = files.into_iter().map(|file| chunked(file, Arc::new(survey.clone()))).collect();
        let inputs = Inputs {
            inputs,
            options: options.clone(),
            datasets: Arc::default(),
            commits: Arc::default(),
            previews: Arc::default(),
        };
        context.observer.begin("finding types", inputs.size());
        // The jobs give no batches, and fill in `columns` instead.
        let jobs = inputs.jobs(Default::default(), &context.pool).map(|job| job.map(|(_, job)| job));
        for decoded in context.pool.run(jobs) {
            context.observer.advance(decoded?.input_bytes);
        }
        let columns = std::mem::take(&mut *lock(&columns));
        let commas = options.csv.decimal_comma || columns.values().any(|column| column.seen.proves_commas());
        let doubt = |(name, column): (&String, &Survey)| match column.stray_word() {
            _ if !options.wants(name) || options.declared(name).is_some() => None,
            Some(cell) => Some(format!(
                "column `{name}` is mostly numbers, and stays text for cells such as `{}`; --schema sets its type",
                String::from_utf8_lossy(cell)
            )),
            None => match column.seen.narrowest(commas) {
                Type::Ambiguous => Some(format!(
                    "column `{name}` stays text: its commas or points could mark decimals or thousands; --decimal-comma, --thousands or --schema says how to read it"
                )),
                Type::Float if options.csv.thousands.is_none() && column.seen.may_have_thousands() => {
                    Some(format!(
                        "column `{name}` is read with decimal points, which could also set off thousands; --thousands . reads 1.234 as 1234, and --thousands , says that they are decimals"
                    ))
                }
                _ => None,
            },
        };
        options.warn_of_each(context, columns.iter().filter_map(doubt))?;
        Ok(Self(columns.into_iter().map(|(name, column)| (name, column.seen.narrowest(commas))).collect()))
    }

    pub fn input(self: &Arc<Self>, file: Delimited) -> Input {
        let types = self.clone();
        chunked(file, Arc::new(move |chunk, options| types.decode(chunk, options)))
    }

    fn decode(&self, chunk: &Chunk, options: &InputOptions) -> Result<Decoded> {
        let (header, mut cells, mut records) = (&chunk.header, Vec::new(), Vec::new());
        let mut decoded = chunk.scan(options, |line, row| {
            cells.extend_from_slice(row);
            records.push(line);
        });
        let mut columns = Vec::new();
        for (position, name) in header.names.iter().enumerate() {
            let found = self.0.get(name).copied().unwrap_or(Type::Text);
            let cells = cells.chunks_exact(header.names.len()).map(|row| &row[position]);
            let cells = Cells { name, text: &chunk.text, cells, thousands: options.csv.thousands };
            match options.declared(name) {
                _ if !options.wants(name) => decoded.other_columns.push(name.clone()),
                Some(declared) => {
                    columns.push(
                        cells.for_cast(declared, found == Type::CommaFloat || options.csv.decimal_comma)?,
                    );
                }
                // A delimiter at the end of each line makes such a column, which nobody meant.
                None if found == Type::Null && header.unnamed[position] => {}
                None => columns.push(cells.typed(found)?),
            }
        }
        decoded.batches.push((Batch::from_columns(columns, records.len())?, records));
        Ok(decoded)
    }
}

fn survey(chunk: &Chunk, options: &InputOptions) -> Vec<Survey> {
    let mut columns = vec![Survey::default(); chunk.header.names.len()];
    let expects_commas = options.csv.decimal_comma || chunk.header.syntax.delimiter == b';';
    chunk.scan(options, |_, cells| {
        for (column, cell) in columns.iter_mut().zip(cells) {
            column.add(&chunk.text[cell.range.clone()], expects_commas, options.csv.thousands);
        }
    });
    columns
}
