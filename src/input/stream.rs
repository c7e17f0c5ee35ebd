//! All pieces of all inputs, decoded side by side and delivered in order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use shardctl_format::{JsonWriter, Schema};

use super::cast::cast;
use super::prefetch::Prefetch;
use super::rejects::RejectsFile;
use super::{InputOptions, Inputs, OnError, Piece, Reject};
use crate::base::batch::{Batch, size_of_rows};
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::base::text::counted;
use crate::read::{choose_columns, unknown_column};
use crate::storage::Context;

/// How many skipped records are shown one by one.
const SHOWN_REJECTS: u64 = 10;
/// Enough of the columns that were left out to help with a misspelt name.
const REMEMBERED_COLUMNS: usize = 100;

/// Which piece, of which part, of which input.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Address {
    input: usize,
    part: usize,
    piece: usize,
}

/// A place between two pieces, with the tallies up to it. Reading can start again from there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    next: Address,
    /// The records before it in its input.
    records: u64,
    pub input_bytes: u64,
    /// The bad records that were left out.
    pub skipped: u64,
    rejects_bytes: u64,
    remarks: BTreeMap<String, u64>,
}

/// A piece whose batches have been worked on.
type Worked<T> = (Address, Vec<T>, Piece);

/// What the work made of each batch of each piece. It ends with the first error.
pub(crate) struct Reading<T> {
    inputs: Inputs,
    context: Context,
    pieces: Box<dyn Iterator<Item = Result<Worked<T>>> + Send>,
    position: Position,
    rejects: Option<RejectsFile>,
    other_columns: Vec<String>,
}

impl Inputs {
    /// Reads on from `position`, and hands each batch to `work` on the thread that decoded it.
    ///
    /// If `work` blames one row, that row is a bad record, and it gets the others again.
    pub fn read<T, F>(&self, position: Position, context: &Context, work: F) -> Result<Reading<T>>
    where
        T: Send + 'static,
        F: Fn(&Batch) -> Result<T> + Send + Sync + 'static,
    {
        let rejects = self
            .options
            .rejects
            .as_ref()
            .map(|path| RejectsFile::open(path, position.rejects_bytes))
            .transpose()?;
        let shared = Arc::new((self.clone(), work));
        let jobs = self.jobs(position.next, context).map(move |job| {
            let ((address, job), shared) = (job?, shared.clone());
            Ok(Job::new(job.weight, move || {
                let (inputs, work) = &*shared;
                let worked = crate::base::panics::catch_bugs(|| work_on((job.run)()?, &inputs.options, work));
                let (outputs, piece) =
                    worked.map_err(|error| error.at(inputs.inputs[address.input].name()))?;
                Ok((address, outputs, piece))
            }))
        });
        let pieces = Box::new(crate::base::parallel::until_error(context.pool.run(jobs)));
        Ok(Reading {
            inputs: self.clone(),
            context: context.clone(),
            pieces,
            position,
            rejects,
            other_columns: Vec::new(),
        })
    }

    /// Decodes every piece, for what its job does on the side.
    pub(super) fn decode_all(&self, context: &Context) -> Result<()> {
        let jobs = self.jobs(Address::default(), context).map(|job| job.map(|(_, job)| job));
        context
            .pool
            .run(jobs)
            .try_for_each(|piece| piece.map(|piece| context.observer.advance(piece.input_bytes)))
    }

    /// The jobs from `start` on. The parts after the current one are already being read.
    fn jobs(
        &self,
        start: Address,
        context: &Context,
    ) -> impl Iterator<Item = Result<(Address, Job<Piece>)>> + Send + use<> {
        let (inputs, pool) = (self.clone(), context.pool.clone());
        let mut parts = (start.input..self.inputs.len()).flat_map(move |input| {
            let parts = inputs.inputs[input].parts(&inputs.options);
            let parts = parts.unwrap_or_else(|error| vec![Box::new(std::iter::once(Err(error)))]);
            let first = if input == start.input { start.part } else { 0 };
            parts.into_iter().enumerate().skip(first).map(move |(part, jobs)| {
                let piece = if (input, part) == (start.input, start.part) { start.piece } else { 0 };
                // Not `skip`, which would drop an error too.
                let jobs = jobs.enumerate().filter(move |(number, job)| *number >= piece || job.is_err());
                (Address { input, part, piece }, jobs.map(|(_, job)| job))
            })
        });
        let (mut open, inputs) = (VecDeque::new(), self.inputs.clone());
        std::iter::from_fn(move || {
            loop {
                let room = (pool.threads() + 1).saturating_sub(open.len());
                open.extend(
                    parts
                        .by_ref()
                        .take(room)
                        .map(|(address, jobs)| (address, Prefetch::new(&pool, Box::new(jobs)))),
                );
                let (next, jobs) = open.front_mut()?;
                if let Some(job) = jobs.next() {
                    let address = *next;
                    next.piece += 1;
                    return Some(
                        job.map(|job| (address, job)).map_err(|error| error.at(inputs[address.input].name())),
                    );
                }
                open.pop_front();
            }
        })
    }
}

fn work_on<T>(
    mut piece: Piece,
    options: &InputOptions,
    work: &impl Fn(&Batch) -> Result<T>,
) -> Result<(Vec<T>, Piece)> {
    let mut outputs = Vec::new();
    for (uncast, records) in std::mem::take(&mut piece.batches) {
        let raw = |row| -> Result<Bytes> {
            let mut raw = Vec::new();
            if options.rejects.is_some() {
                JsonWriter::samples(&uncast.records.slice(row, 1))?.write(0, &mut raw);
            }
            Ok(raw.into())
        };
        let mut batch = uncast.clone();
        let misfits = options.schema.as_ref().map(|schema| cast(&mut batch, schema)).transpose()?;
        // The rows between the misfits, last first.
        let (mut stretches, mut end): (Vec<Range<usize>>, _) = (Vec::new(), batch.rows());
        for (row, cause) in misfits.into_iter().flatten().rev() {
            piece.rejects.push(Reject { record: records[row], cause, help: None, raw: raw(row)? });
            stretches.push(row + 1..std::mem::replace(&mut end, row));
        }
        stretches.push(0..end);
        stretches.retain(|rows| !rows.is_empty() || batch.rows() == 0);
        while let Some(rows) = stretches.pop() {
            let stretch =
                if rows.len() == batch.rows() { batch.clone() } else { batch.slice(rows.clone())? };
            let (row, cause) = match first_too_large(&stretch, options).ok_or_else(|| work(&stretch)) {
                Ok(row) => (rows.start + row, None),
                Err(Ok(output)) => {
                    outputs.push(output);
                    continue;
                }
                Err(Err(error)) => {
                    (rows.start + error.row().ok_or_else(|| error.clone())?, Some(error.cause().to_owned()))
                }
            };
            piece.rejects.push(match cause {
                Some(cause) => Reject { record: records[row], cause, help: None, raw: raw(row)? },
                None => Reject::too_large(records[row], options, raw(row)?),
            });
            stretches
                .extend([row + 1..rows.end, rows.start..row].into_iter().filter(|rows| !rows.is_empty()));
        }
    }
    piece.rejects.sort_by_key(|reject| reject.record);
    Ok((outputs, piece))
}

fn first_too_large(batch: &Batch, options: &InputOptions) -> Option<usize> {
    let over = |records: &_| size_of_rows(records) > options.max_sample_size;
    over(&batch.records).then(|| (0..batch.rows()).find(|row| over(&batch.records.slice(*row, 1))))?
}

impl<T> Reading<T> {
    /// The position before the next piece, and what the work made of its batches.
    pub fn next(&mut self) -> Result<Option<(Position, Vec<T>)>> {
        let Some((address, outputs, piece)) = self.pieces.next().transpose()? else { return Ok(None) };
        if address.input != self.position.next.input {
            self.position.records = 0;
        }
        self.position.next = address;
        let before = self.position.clone();
        self.reject(&piece)?;
        let position = &mut self.position;
        position.records += piece.records;
        position.input_bytes += piece.input_bytes;
        piece
            .remarks
            .into_iter()
            .for_each(|(remark, count)| *position.remarks.entry(remark).or_default() += count);
        for name in piece.other_columns {
            if self.other_columns.len() < REMEMBERED_COLUMNS && !self.other_columns.contains(&name) {
                self.other_columns.push(name);
            }
        }
        self.context.observer.advance(piece.input_bytes);
        Ok(Some((before, outputs)))
    }

    /// How a message names the input of the latest piece.
    pub fn input_name(&self) -> &str {
        self.inputs.inputs[self.position.next.input].name()
    }

    fn reject(&mut self, piece: &Piece) -> Result<()> {
        let rejects = &piece.rejects;
        for reject in rejects {
            let place = match (&piece.place, usize::try_from(reject.record)) {
                (Some(place), Ok(record)) => place(record),
                _ => {
                    self.inputs.inputs[self.position.next.input].place(self.position.records + reject.record)
                }
            };
            if self.inputs.options.on_error == OnError::Fail {
                let skip = "--on-error skip leaves such records out and counts them";
                let help = reject.help.map_or(skip.to_owned(), |help| format!("{help}; {skip}"));
                return Err(Error::data(&reject.cause).at(place).with_help(help));
            }
            if self.position.skipped < SHOWN_REJECTS {
                self.context.observer.warn(&format!("skipped {place}: {}", reject.cause));
            }
            self.position.skipped += 1;
        }
        if let Some(file) = self.rejects.as_mut().filter(|_| !rejects.is_empty()) {
            self.position.rejects_bytes += file.write(rejects.iter().map(|reject| &reject.raw[..]))?;
        }
        Ok(())
    }

    /// Ends the reading with its warnings. Gives the tallies, and `schema` in the order of `--columns`.
    pub fn finish(self, mut schema: Schema) -> Result<(Position, Schema)> {
        for (remark, count) in &self.position.remarks {
            let often = if *count > 1 { format!(" ({})", counted(*count, "time")) } else { String::new() };
            self.context.observer.warn(&format!("{remark}{often}"));
        }
        let options = &self.inputs.options;
        for column in options.schema.iter().flat_map(|declared| &declared.columns) {
            if options.wants(&column.name) && schema.column(&column.name).is_none() {
                let name = &column.name;
                self.context
                    .observer
                    .warn(&format!("--schema names the column `{name}`, which no sample has"));
                schema.columns.push(column.clone());
            }
        }
        let known = || {
            schema.columns.iter().map(|column| &column.name).chain(&self.other_columns).map(String::as_str)
        };
        let schema = match &self.inputs.options.columns {
            // Input without a single column shows no name to be wrong.
            Some(names) if known().next().is_some() => {
                match names.iter().find(|name| schema.column(name).is_none()) {
                    Some(name) => return Err(unknown_column(name, known())),
                    None => choose_columns(&schema, names)?,
                }
            }
            _ => schema,
        };
        Ok((self.position, schema))
    }
}
