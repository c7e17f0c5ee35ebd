//! Writing columns that will lie beside those of a version.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use shardctl_format::limits::MAX_BLOCK_SAMPLES;
use shardctl_format::manifest::Snapshot;
use shardctl_format::{Bitmap, Samples, Schema};

use super::journal::Progress;
use super::packer::{Packed, Packer};
use super::pipeline::Pipeline;
use super::{Choice, Destination, Prepared, ShardOptions};
use crate::base::error::Result;
use crate::base::parallel::{Job, Queue};

/// Takes values for some samples, in order. The other samples, and the rows that are no samples, get nulls.
pub(crate) struct ColumnWriter {
    pipeline: Pipeline,
    preparing: Queue<Prepared>,
    schema: Schema,
    selection: Option<Bitmap>,
    first_row: u64,
    /// The rows that have not been written yet.
    left: Range<u64>,
}

impl ColumnWriter {
    /// A writer of the columns `schema`, for `rows` of `version`. Their tracks are chosen by the `first` values.
    pub fn new(
        version: &Snapshot,
        rows: Range<u64>,
        schema: Schema,
        first: impl Iterator<Item = Result<Samples>>,
        destination: &Destination,
    ) -> Result<Self> {
        let (options, pool) = (ShardOptions::like(version), &destination.context.pool);
        let packer =
            Packer::new(destination.store.clone(), options.shard_size, Vec::new(), destination.origin());
        let progress = Progress { schema: Some(Arc::new(schema.clone())), ..Progress::default() };
        let pipeline = Pipeline::new(
            progress,
            Choice::of_added(first)?,
            packer,
            Arc::default(),
            options,
            &destination.context,
        )?;
        let selection = version.selection.clone();
        Ok(Self {
            pipeline,
            preparing: Queue::new(pool),
            schema,
            selection,
            first_row: rows.start,
            left: rows,
        })
    }

    /// Gives each of `rows` the next of `values`, which have about `bytes`.
    pub fn write(&mut self, rows: &[u64], values: &Samples, bytes: u64) -> Result<()> {
        let mut done = 0;
        while let Some(last) = rows.get(done..).and_then(<[u64]>::last) {
            // Nulls may take as much room as values do.
            let most = (4 * rows.len() as u64).clamp(64, MAX_BLOCK_SAMPLES.into());
            let end = (last + 1).min(if rows[done] < self.left.start + most {
                self.left.start + most
            } else {
                rows[done]
            });
            let count = rows[done..].partition_point(|row| *row < end);
            self.write_up_to(
                end,
                &rows[done..done + count],
                values.slice(done..done + count),
                bytes * count as u64 / rows.len() as u64,
            )?;
            done += count;
        }
        Ok(())
    }

    /// Gives its tracks, and as the run what the samples among its rows add up to.
    pub fn finish(mut self) -> Result<Packed> {
        self.write_up_to(self.left.end, &[], Samples::blank(0), 0)?;
        self.drain(|_| true)?;
        self.pipeline.flush()?;
        let mut run = self.pipeline.trailer(self.schema);
        run.reused = true;
        let mut packed = self.pipeline.finish(run, false)?;
        packed.tracks.iter_mut().for_each(|(track, _)| track.first += self.first_row);
        packed.extents.iter_mut().for_each(|extent| extent.row += self.first_row);
        Ok(packed)
    }

    /// If `rows` is not empty, they and `end` lie within a block's length of the first row that is left.
    fn write_up_to(&mut self, end: u64, rows: &[u64], values: Samples, bytes: u64) -> Result<()> {
        while self.left.start < end {
            let next = self.left.start..end.min(self.left.start + u64::from(MAX_BLOCK_SAMPLES));
            self.left.start = next.end;
            let selected = self
                .selection
                .as_ref()
                .map(|kept| Vec::from_iter(next.clone().map(|row| kept.contains(row))));
            let mut given = rows.iter().zip(0..).peekable();
            let picks = UInt32Array::from_iter(
                next.map(|row| given.next_if(|(own, _)| **own == row).map(|(_, at)| at)),
            );
            let (values, layout) = (values.clone(), self.pipeline.layout.clone());
            self.preparing.push(Job::new(bytes + 64 * picks.len() as u64, move || {
                let spread =
                    if values.is_empty() { Samples::blank(picks.len()) } else { values.take(&picks)? };
                let prepared = Prepared::of_samples(spread, Schema::default(), &layout)?;
                Ok(selected.into_iter().fold(prepared, Prepared::with_selected))
            }));
            self.drain(Queue::is_full)?;
        }
        Ok(())
    }

    fn drain(&mut self, go_on: fn(&Queue<Prepared>) -> bool) -> Result<()> {
        while go_on(&self.preparing)
            && let Some(prepared) = self.preparing.pop()
        {
            self.pipeline.write(prepared?)?;
        }
        Ok(())
    }
}
