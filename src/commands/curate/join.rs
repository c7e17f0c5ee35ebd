//! Matching the rows of an input with the samples of a dataset, by key or by position, in bounded memory.

use std::cell::RefCell;
use std::ffi::OsString;
use std::sync::Arc;

use serde::Serialize;
use shardctl_format::{Bitmap, Column, JsonWriter, SampleHash, Samples, Schema};

use super::Curation;
use super::joined::Joined;
use super::room::Room;
use crate::base::batch::Batch;
use crate::base::error::{At, Error, Result};
use crate::base::text::{counted, listed};
use crate::dataset::Dataset;
use crate::dataset::meanings::Meanings;
use crate::input::{InputOptions, Inputs, cast_or_blame};
use crate::read::{self, OpenPiece, Wanted, choose_columns};
use crate::storage::Context;
use crate::storage::scratch::sort::Runs;
use crate::write::Spill;

/// How many keys or samples without a match are shown.
const EXAMPLES: usize = 5;
const LONGEST_EXAMPLE: usize = 100;

/// Inputs with keys, and perhaps with values for the samples that have those keys.
#[derive(Clone)]
pub(crate) struct Values {
    pub inputs: Vec<OsString>,
    pub options: InputOptions,
    /// The columns of the key. Without any, there is a row for each sample, in order.
    pub on: Vec<String>,
}

impl Values {
    pub(super) fn discover(&self, context: &Context) -> Result<Inputs> {
        let mut options = self.options.clone();
        if let Some(names) = &mut options.columns {
            names.retain(|name| !self.on.contains(name));
            names.extend(self.on.iter().cloned());
        }
        Inputs::discover(&self.inputs, options, None, context)
    }

    pub(super) fn discover_keys(&self, context: &Context) -> Result<Inputs> {
        Self { options: InputOptions { columns: Some(Vec::new()), ..self.options.clone() }, ..self.clone() }
            .discover(context)
    }
}

/// How keys and samples met. The keys are those of `--json`.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Matches {
    pub keys: u64,
    pub matched_samples: u64,
    pub unmatched_keys: u64,
    pub unmatched_samples: u64,
    /// Some of those keys, as JSON, and the numbers of some of those samples.
    pub unmatched_key_examples: Vec<String>,
    pub unmatched_sample_examples: Vec<u64>,
}

impl Matches {
    /// Fails if no key has a sample, since then the wrong file or column was more likely named.
    pub(super) fn check(&self) -> Result<()> {
        if self.matched_samples > 0 {
            return Ok(());
        }
        let cause = format!("no sample has a key of the input, which has {}", counted(self.keys, "key"));
        Err(Error::data(cause)
            .with_help(format!("the keys include: {}", listed(&self.unmatched_key_examples))))
    }
}

/// An input that has been read.
pub(super) struct Staged {
    room: Room,
    rows: Arc<Spill>,
    schema: Schema,
    on: Vec<String>,
    /// The hash of each key, and its row.
    keys: Runs,
    /// The rows whose keys have had no sample in any dataset so far.
    unmatched: RefCell<Bitmap>,
}

fn record(key: &SampleHash, number: u64) -> [u64; 3] {
    [u64::from_le_bytes(key.hash.bytes_at(0)), u64::from_le_bytes(key.hash.bytes_at(8)), number]
}

impl Staged {
    /// Reads all of `inputs`, and casts the columns that `types` has.
    pub fn read(inputs: &Inputs, on: &[String], types: Option<Schema>, curation: &Curation) -> Result<Self> {
        let (context, room) = (curation.context(), Room::of(curation));
        let key_columns = on.to_vec();
        let prepare = move |batch: &Batch| {
            let cast = types.as_ref().map(|types| cast_or_blame(batch, types)).transpose()?;
            let (samples, schema) = Samples::from_batch(&cast.as_ref().unwrap_or(batch).records)?;
            // This finds JSON that cannot be stored, while the row can still be told.
            samples
                .project(|name| schema.column(name).is_some_and(|column| column.any(&Column::is_json)))
                .hash()?;
            let keys = if key_columns.is_empty() {
                Vec::new()
            } else {
                samples.project(|name| key_columns.iter().any(|key| key == name)).hash()?
            };
            match keys.iter().position(|key| (key.columns as usize) < key_columns.len()) {
                Some(row) => Err(Error::bad_row(
                    row,
                    format!("the record has no value for the key `{}`", key_columns.join(","))).with_help("--on names whole columns, which the input and the dataset must both have; that of a text file is `text`")),
                None => Ok((samples, schema, keys)),
            }
        };
        context.observer.begin("reading", inputs.size());
        let (mut rows, mut keys) = (room.spill()?, room.sorter()?);
        let (mut joined, mut meanings) = (None::<Schema>, Meanings::default());
        meanings.add(curation.source.columns())?;
        let mut reading = inputs.read(Default::default(), context, prepare)?;
        while let Some((_, batches)) = reading.next()? {
            for (samples, schema, hashes) in batches {
                meanings.add(&schema).at(reading.input_name())?;
                joined = Some(
                    joined.map_or(Ok(schema.clone()), |known| known.join(&schema)).at(reading.input_name())?,
                );
                hashes.iter().zip(rows.rows()..).try_for_each(|(key, row)| keys.push(record(key, row)))?;
                rows.push(&samples)?;
            }
        }
        let (_, schema) = reading.finish(joined.unwrap_or_default())?;
        Ok(Self {
            unmatched: Bitmap::of_range(0..rows.rows()).into(),
            rows: rows.finish(&schema),
            schema,
            on: on.to_vec(),
            keys: keys.finish()?,
            room,
        })
    }

    /// Rows that were made for the samples of a dataset, one for each.
    pub fn in_order(rows: Spill, schema: Schema, curation: &Curation) -> Result<Self> {
        let room = Room::of(curation);
        Ok(Self {
            unmatched: Bitmap::of_range(0..rows.rows()).into(),
            rows: rows.finish(&schema),
            schema,
            on: Vec::new(),
            keys: room.sorter::<3>()?.finish()?,
            room,
        })
    }

    /// Its columns other than the key. It is an error if there is none.
    pub fn value_columns(&self) -> Result<Schema> {
        let mut values = self.schema.clone();
        values.columns.retain(|column| !self.on.contains(&column.name));
        if values.columns.is_empty() {
            Err(Error::data("the input has no column besides the key"))
        } else {
            Ok(values)
        }
    }

    /// Finds the row of each sample of `dataset` that has one.
    pub fn join(&self, dataset: &Dataset) -> Result<Joined> {
        let (room, rows, on) = (self.room.clone(), self.rows.clone(), self.on.clone());
        if !on.is_empty() {
            let (pairs, samples, matches) = self.pair(&self.keys_of(dataset)?, dataset.len())?;
            return Ok(Joined { room, rows, on, pairs: Some(pairs), samples, matches: Some(matches) });
        } else if rows.rows() != dataset.len() {
            let (rows, samples) = (counted(rows.rows(), "row"), counted(dataset.len(), "sample"));
            let error = Error::data(format!("the input has {rows}, and the dataset has {samples}"));
            return Err(error.with_help("without --on, there must be one row for each sample, in order"));
        }
        Ok(Joined { room, rows, on, pairs: None, samples: Bitmap::of_range(0..dataset.len()), matches: None })
    }

    /// The hash of each sample's key, and its number. Only the tracks of the key are read.
    fn keys_of(&self, dataset: &Dataset) -> Result<Runs> {
        let columns = choose_columns(dataset.columns(), &self.on).at(dataset.store().locate(""))?;
        for (own, given) in
            columns.columns.iter().filter_map(|own| Some((own, self.schema.column(&own.name)?)))
        {
            if !are_comparable(&own.plain(), &given.plain()) {
                let error = Error::data(format!(
                    "the key `{}` is {given} in the input, but {own} in the dataset",
                    own.name
                ));
                return Err(error.with_help(format!("--schema casts it to {own}")));
            }
        }
        let (on, wanted) = (self.on.clone(), Wanted::columns(dataset.outline(), &columns));
        let hash = move |piece: OpenPiece| {
            let keys = piece.samples()?.project(|name| on.iter().any(|key| key == name)).hash();
            Ok((
                piece.piece.samples(),
                keys.map_err(|error| piece.placed(error))?,
                piece.piece.stored_bytes(),
            ))
        };
        self.room.context.observer.begin("matching", None);
        let mut sorter = self.room.sorter()?;
        for keys in read::map_pieces(dataset, wanted, 0..dataset.len(), hash) {
            let (samples, keys, bytes) = keys?;
            keys.iter().zip(samples).try_for_each(|(key, sample)| sorter.push(record(key, sample)))?;
            self.room.context.observer.advance(bytes);
        }
        sorter.finish()
    }

    /// Each sample that has a row, with that row.
    fn pair(&self, of_samples: &Runs, count: u64) -> Result<(Runs, Bitmap, Matches)> {
        let (mut keys, mut samples) = (self.room.merge::<3>(&self.keys)?, self.room.merge::<3>(of_samples)?);
        let (mut pairs, mut matched, mut found) = (self.room.sorter()?, Bitmap::default(), Bitmap::default());
        let (mut next, mut previous) = (samples.next()?, None::<[u64; 3]>);
        while let Some(key @ [.., row]) = keys.next()? {
            if let Some([.., earlier]) = previous.replace(key).filter(|previous| previous[..2] == key[..2]) {
                let (key, first, second) = (self.shown_key(row)?, earlier + 1, row + 1);
                return Err(Error::data(format!(
                    "the key {key} is repeated in the input, in rows {first} and {second}"
                )));
            }
            let mut is_matched = false;
            while let Some(own @ [.., sample]) = next.filter(|own| own[..2] <= key[..2]) {
                if own[..2] == key[..2] {
                    pairs.push([sample, row])?;
                    matched.insert(sample);
                    is_matched = true;
                }
                next = samples.next()?;
            }
            found.extend(is_matched.then_some(row));
        }
        self.room.files.release(&of_samples.file);
        self.unmatched.replace_with(|unmatched| unmatched.without(&found));
        let matches = self.with_keys_so_far(Matches {
            matched_samples: matched.len(),
            unmatched_samples: count - matched.len(),
            unmatched_sample_examples: Bitmap::of_range(0..count)
                .without(&matched)
                .iter()
                .take(EXAMPLES)
                .collect(),
            ..Matches::default()
        })?;
        Ok((pairs.finish()?, matched, matches))
    }

    /// `matches`, where a key counts as matched if it has had a sample in any dataset so far.
    pub fn with_keys_so_far(&self, matches: Matches) -> Result<Matches> {
        let unmatched = self.unmatched.borrow();
        let unmatched_key_examples =
            unmatched.iter().take(EXAMPLES).map(|row| self.shown_key(row)).collect::<Result<_>>()?;
        Ok(Matches {
            keys: self.rows.rows(),
            unmatched_keys: unmatched.len(),
            unmatched_key_examples,
            ..matches
        })
    }

    /// Whether every key has had a sample in some dataset.
    pub fn is_all_matched(&self) -> bool {
        self.unmatched.borrow().is_empty()
    }

    fn shown_key(&self, row: u64) -> Result<String> {
        let (schema, mut json) = (choose_columns(self.rows.schema(), &self.on)?, Vec::new());
        JsonWriter::samples(&self.rows.take(&[row])?.to_batch(&schema, &schema.to_arrow())?)?
            .write(0, &mut json);
        Ok(String::from_utf8_lossy(&json).chars().take(LONGEST_EXAMPLE).collect())
    }
}

/// Whether a key of the one plain type can be meant to equal one of the other. A float cannot tell large integers apart.
fn are_comparable(own: &Column, given: &Column) -> bool {
    let is_float = |column: &Column| column.any(&|part| part.data_type().is_floating());
    let is_open = |column: &Column| column.is_json() || column.is_null();
    let are_integers = own.data_type().is_integer() && given.data_type().is_integer();
    is_open(own)
        || is_open(given)
        || are_integers
        || (is_float(own) == is_float(given) && own.join(given).is_ok_and(|joined| !joined.is_json()))
}
