//! CSV and TSV. A first pass over all files finds the types, since `1.50` cannot return from a float.

mod cells;
mod chunks;
mod columns;
mod layout;
mod syntax;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use cells::{Survey, Type};
use chunks::{Chunk, Chunks};
use columns::Cells;
pub(super) use layout::looks_tabular;

use super::file::{File, Unit, sequential};
use super::source::Source;
use super::{Input, InputOptions, Inputs, Piece};
use crate::base::batch::Batch;
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::storage::Context;

const UNCLOSED: &str = "a quote opens a cell here and is not closed at the end of a cell";
const NO_QUOTES: &str = "--no-quotes takes quotes for ordinary characters";

/// A file, and the delimiter that its format suggests.
pub(super) type Delimited = (Source, u8);

/// The type of each column. A column that is not in it is text.
#[derive(Default)]
pub(super) struct Types(BTreeMap<String, Type>);

/// The input whose pieces `decode` makes from the chunks of `file`.
fn chunked(
    (source, delimiter): Delimited,
    decode: impl Fn(&Chunk, &InputOptions) -> Result<Piece> + Clone + Send + Sync + 'static,
) -> Box<dyn Input> {
    File::input(source, Unit::Line, move |source, options| {
        let (name, shared) = (source.name.clone(), (decode.clone(), options.clone()));
        Ok(sequential(source, move |reader| {
            let mut chunks = Chunks::open(reader, &name, delimiter, &shared.1)?;
            Ok(move || {
                let (decode, options) = shared.clone();
                Ok(chunks
                    .next()?
                    .map(|chunk| Job::new(chunk.text.len() as u64, move || decode(&chunk, &options))))
            })
        }))
    })
}

impl Types {
    /// Reads all of `files`, none of which is a pipe.
    pub fn find(files: Vec<Delimited>, options: &Arc<InputOptions>, context: &Context) -> Result<Self> {
        let columns = Arc::new(Mutex::new(BTreeMap::<String, Survey>::new()));
        let shared = columns.clone();
        let survey = move |chunk: &Chunk, options: &InputOptions| {
            let surveys = survey(chunk, options);
            let mut columns = shared.lock().unwrap_or_else(PoisonError::into_inner);
            for (name, survey) in chunk.layout.names.iter().zip(&surveys) {
                columns.entry(name.clone()).or_default().merge(survey);
            }
            Ok(Piece::default())
        };
        let inputs = files.into_iter().map(|file| chunked(file, survey.clone())).collect();
        let inputs = Inputs { inputs, options: options.clone(), glimpse: None };
        context.observer.begin("finding types", inputs.size());
        inputs.decode_all(context)?;
        let columns = std::mem::take(&mut *columns.lock().unwrap_or_else(PoisonError::into_inner));
        let commas = options.csv.decimal_comma || columns.values().any(|column| column.seen.proves_commas());
        let doubt = |(name, column): (&String, &Survey)| match column.spoiler() {
            _ if !options.wants(name) || options.declared(name).is_some() => None,
            Some(cell) => Some(format!(
                "column `{name}` is mostly numbers, and stays text for cells such as `{}`; --schema sets its type",
                String::from_utf8_lossy(cell)
            )),
            None => (column.seen.narrowest(commas) == Type::Ambiguous).then(|| {
                format!(
                    "column `{name}` stays text: its commas or points could mark decimals or thousands; \
                     --decimal-comma or --schema says how to read it"
                )
            }),
        };
        super::warn_of_each(columns.iter().filter_map(doubt), context);
        Ok(Self(columns.into_iter().map(|(name, column)| (name, column.seen.narrowest(commas))).collect()))
    }

    pub fn input(self: &Arc<Self>, file: Delimited) -> Box<dyn Input> {
        let types = self.clone();
        chunked(file, move |chunk, options| types.decode(chunk, options))
    }

    fn decode(&self, chunk: &Chunk, options: &InputOptions) -> Result<Piece> {
        let (layout, mut cells, mut records) = (&chunk.layout, Vec::new(), Vec::new());
        let mut piece = chunk.scan(options, |line, row| {
            cells.extend_from_slice(row);
            records.push(line);
        });
        let mut columns = Vec::new();
        for (position, name) in layout.names.iter().enumerate() {
            let found = self.0.get(name).copied().unwrap_or(Type::Text);
            let cells = cells.chunks_exact(layout.names.len()).map(|row| &row[position]);
            let cells = Cells { name, text: &chunk.text, cells };
            match options.declared(name) {
                _ if !options.wants(name) => piece.other_columns.push(name.clone()),
                Some(declared) => {
                    columns.push(
                        cells.for_cast(declared, found == Type::CommaFloat || options.csv.decimal_comma)?,
                    );
                }
                // What a delimiter at the end of each line makes.
                None if found == Type::Null && layout.unnamed[position] => {}
                None => columns.push(cells.typed(found)?),
            }
        }
        piece.batches.push((Batch::from_columns(columns, records.len())?, records));
        Ok(piece)
    }
}

fn survey(chunk: &Chunk, options: &InputOptions) -> Vec<Survey> {
    let mut columns = vec![Survey::default(); chunk.layout.names.len()];
    let expects_commas = options.csv.decimal_comma || chunk.layout.syntax.delimiter == b';';
    chunk.scan(options, |_, cells| {
        for (column, cell) in columns.iter_mut().zip(cells) {
            column.add(&chunk.text[cell.range.clone()], expects_commas);
        }
    });
    columns
}
