//! Reading all inputs: their chunks are decoded side by side, and delivered in order.
//!
//! On the pool, each chunk is decoded, cast, and handed to the caller's work. On the caller's
//! thread, [`Reading`] then takes the results in order, and reports bad records and warnings.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardctl_format::{JsonWriter, Schema};

use super::cast::{Misfits, cast};
use super::handles::{read_handles, without_handles};
use super::jobs::Address;
use super::rejects::RejectsFile;
use super::{Decoded, Input, InputOptions, Inputs, OnError};
use crate::base::batch::{Batch, size_of_rows};
use crate::base::error::{At, Error, Result};
use crate::base::panics::catch_bugs;
use crate::base::parallel::{Job, until_error};
use crate::base::text::counted;
use crate::read::{choose_columns, unknown_column};
use crate::storage::Context;

/// How many skipped records are shown one by one.
const SHOWN_REJECTS: u64 = 10;
/// Enough of the columns that were left out to help with a misspelt name.
const REMEMBERED_COLUMNS: usize = 100;

/// A place between two chunks, with the counts up to it. Reading can start again from there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    next: Address,
    /// The records before it in its input.
    records: u64,
    pub input_bytes: u64,
    /// The bad records that were left out.
    pub skipped: u64,
    /// The length of the `--rejects` file.
    rejects_bytes: u64,
    warnings: BTreeMap<String, u64>,
}

/// A chunk whose batches the caller's work has turned into `outputs`.
struct Finished<T> {
    address: Address,
    outputs: Vec<T>,
    decoded: Decoded,
}

/// A pass over the inputs. It ends with the first error.
pub(crate) struct Reading<T> {
    inputs: Inputs,
    context: Context,
    chunks: Box<dyn Iterator<Item = Result<Finished<T>>> + Send>,
    position: Position,
    rejects: Option<RejectsFile>,
    other_columns: Vec<String>,
}

impl Inputs {
    /// Reads on from `position`, and hands each batch to `work` on the thread that decoded it.
    ///
    /// If `work` blames one row, that row is a bad record, and `work` gets the others again.
    pub fn read<T, F>(&self, position: Position, context: &Context, work: F) -> Result<Reading<T>>
    where
        T: Send + 'static,
        F: Fn(&Batch) -> Result<T> + Send + Sync + 'static,
    {
        let open_rejects = |path| RejectsFile::open(path, position.rejects_bytes);
        let rejects = self.options.rejects.as_deref().map(open_rejects).transpose()?;
        let (inputs, work) = (self.clone(), Arc::new(work));
        let jobs = self.jobs(position.next, &context.pool).map(move |job| {
            let ((address, job), inputs, work) = (job?, inputs.clone(), work.clone());
            let name = inputs.inputs[address.input].name.clone();
            let finish = move || {
                let mut decoded = (job.run)()?;
                let outputs = work_on(&mut decoded, &inputs.options, &*work)?;
                Ok(Finished { address, outputs, decoded })
            };
            Ok(Job::new(job.weight, move || catch_bugs(finish).at(name)))
        });
        let chunks = Box::new(until_error(context.pool.run(jobs)));
        let (inputs, context) = (self.clone(), context.clone());
        Ok(Reading { inputs, context, chunks, position, rejects, other_columns: Vec::new() })
    }
}

/// Casts the batches of `decoded` and hands them to `work`. Rows that fail either become its rejects.
fn work_on<T>(
    decoded: &mut Decoded,
    options: &InputOptions,
    work: &impl Fn(&Batch) -> Result<T>,
) -> Result<Vec<T>> {
    let mut outputs = Vec::new();
    for (original, records) in std::mem::take(&mut decoded.batches) {
        let mut batch = original.clone();
        let mut bad_rows = read_handles(&mut batch, options, &mut decoded.streamed_bytes)?;
        let misfits = options.schema.as_ref().map(|schema| cast(&mut batch, schema)).transpose()?;
        bad_rows.extend(too_large(&batch, options));
        bad_rows.extend(misfits.into_iter().flatten());
        outputs.extend(work_around(&batch, &mut bad_rows, work)?);
        for (row, error) in bad_rows {
            let mut raw = Vec::new();
            if options.rejects.is_some() {
                JsonWriter::samples(&without_handles(original.records.slice(row, 1))?)?.write(0, &mut raw);
            }
            decoded.reject(records[row], error, raw.into());
        }
    }
    decoded.rejects.sort_by_key(|reject| reject.record);
    Ok(outputs)
}

fn too_large(batch: &Batch, options: &InputOptions) -> Misfits {
    let is_over = |records: &_| size_of_rows(records) > options.max_sample_size;
    let suspects = if is_over(&batch.records) { 0..batch.rows() } else { 0..0 };
    suspects
        .filter(|row| is_over(&batch.records.slice(*row, 1)))
        .map(|row| (row, options.too_large()))
        .collect()
}

/// Hands `work` each run of rows between the `bad_rows`, and adds to those the rows that it blames.
fn work_around<T>(
    batch: &Batch,
    bad_rows: &mut Misfits,
    work: &impl Fn(&Batch) -> Result<T>,
) -> Result<Vec<T>> {
    let (mut outputs, mut start) = (Vec::new(), 0);
    // A batch without rows gets one turn too, since it has columns.
    while start < batch.rows().max(1) {
        let end = bad_rows.range(start..).next().map_or(batch.rows(), |(row, _)| *row);
        let result = match end - start {
            rows if rows == batch.rows() => work(batch).map(Some),
            0 => Ok(None),
            _ => work(&batch.slice(start..end)?).map(Some),
        };
        match result {
            Ok(output) => {
                outputs.extend(output);
                start = end + 1;
            }
            Err(error) => {
                let Some(row) = error.row() else { return Err(error) };
                bad_rows.insert(start + row, error);
            }
        }
    }
    Ok(outputs)
}

impl<T> Reading<T> {
    /// The position before the next chunk, and what the work made of its batches.
    pub fn next(&mut self) -> Result<Option<(Position, Vec<T>)>> {
        let Some(Finished { address, outputs, decoded }) = self.chunks.next().transpose()? else {
            return Ok(None);
        };
        if address.input != self.position.next.input {
            self.position.records = 0;
        }
        self.position.next = address;
        let before = self.position.clone();
        self.report_rejects(&decoded)?;
        self.position.records += decoded.records;
        self.position.input_bytes += decoded.input_bytes;
        for (warning, times) in decoded.warnings {
            // Otherwise it is shown once, at the end.
            if self.inputs.options.strict {
                self.inputs.options.warn(&self.context, &warning).at(self.input_name())?;
            }
            *self.position.warnings.entry(warning).or_default() += times;
        }
        for name in decoded.other_columns {
            if self.other_columns.len() < REMEMBERED_COLUMNS && !self.other_columns.contains(&name) {
                self.other_columns.push(name);
            }
        }
        // Whoever reads a handle reports that, and so progress moves evenly through a large file.
        self.context.observer.advance(decoded.input_bytes.saturating_sub(decoded.streamed_bytes));
        Ok(Some((before, outputs)))
    }

    fn input(&self) -> &Input {
        &self.inputs.inputs[self.position.next.input]
    }

    /// How a message names the input of the latest chunk.
    pub fn input_name(&self) -> &str {
        &self.input().name
    }

    /// Fails at the first bad record, or with `--on-error skip` counts and keeps them all.
    fn report_rejects(&mut self, decoded: &Decoded) -> Result<()> {
        for reject in &decoded.rejects {
            let place = match (&decoded.place, usize::try_from(reject.record)) {
                (Some(place), Ok(record)) => place(record),
                _ => (self.input().place)(self.position.records + reject.record),
            };
            let cause = reject.error.cause();
            if self.inputs.options.on_error == OnError::Fail {
                let skip = "--on-error skip leaves such records out and counts them";
                let help = reject.error.help().map_or(skip.to_owned(), |help| format!("{help}; {skip}"));
                return Err(Error::data(cause).at(place).with_help(help).with_source(reject.error.clone()));
            }
            if self.position.skipped < SHOWN_REJECTS {
                self.inputs.options.warn(&self.context, &format!("skipped {place}: {cause}"))?;
            }
            self.position.skipped += 1;
        }
        if let Some(file) = &mut self.rejects {
            self.position.rejects_bytes +=
                file.write(decoded.rejects.iter().map(|reject| &reject.raw[..]))?;
        }
        Ok(())
    }

    /// Ends the reading with its warnings. Gives the counts, and `schema` in the order of `--columns`.
    pub fn finish(self, mut schema: Schema) -> Result<(Position, Schema)> {
        let (options, context) = (&self.inputs.options, &self.context);
        for (warning, times) in &self.position.warnings {
            let often = if *times > 1 { format!(" ({})", counted(*times, "time")) } else { String::new() };
            options.warn(context, &format!("{warning}{often}"))?;
        }
        for column in options.schema.iter().flat_map(|declared| &declared.columns) {
            if options.wants(&column.name) && schema.column(&column.name).is_none() {
                options.warn(
                    context,
                    &format!("--schema names the column `{}`, which no sample has", column.name),
                )?;
                schema.columns.push(column.clone());
            }
        }
        // Input without a single column shows no name to be wrong.
        let has_columns = !schema.columns.is_empty() || !self.other_columns.is_empty();
        if let Some(names) = options.columns.as_ref().filter(|_| has_columns) {
            if let Some(name) = names.iter().find(|name| schema.column(name).is_none()) {
                let known = schema.columns.iter().map(|column| &column.name).chain(&self.other_columns);
                return Err(unknown_column(name, known.map(String::as_str)));
            }
            schema = choose_columns(&schema, names)?;
        }
        Ok((self.position, schema))
    }
}
