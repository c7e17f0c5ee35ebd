//! The last stage: the samples that stay, through the writer of `convert`.

use std::collections::VecDeque;
use std::ops::Range;

use arrow_array::BooleanArray;
use arrow_schema::DataType;
use arrow_select::filter::filter_record_batch;
use serde::{Deserialize, Serialize};
use shardctl_format::{Column, Kind, Schema};

use super::Work;
use super::passages::Passages;
use super::sources::changed;
use crate::base::batch::{Batch, size_of_rows};
use crate::base::error::{At, Result};
use crate::base::parallel::{Job, Queue};
use crate::input::{Inputs, Position};
use crate::storage::scratch::sort::{Merge, Runs};
use crate::write::{Prepared, Run, SharedLayout};

/// A place in the inputs, and how many samples lie before it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    position: Position,
    samples: u64,
}

/// What goes of a sample, in one word: all of it, or a range of the bytes of its text.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Deletion(pub u64);

impl Deletion {
    pub const SAMPLE: Self = Self(0);

    pub fn of_bytes(bytes: Range<u64>) -> Self {
        Self(bytes.start << 32 | bytes.end)
    }

    fn bytes(self) -> Option<Range<usize>> {
        let [start, end] = [self.0 >> 32, self.0 << 32 >> 32].map(|at| usize::try_from(at).unwrap_or(0));
        (self != Self::SAMPLE).then_some(start..end)
    }
}

/// A batch, and what goes of its rows.
struct Edited {
    batch: Batch,
    removed: Vec<usize>,
    cuts: Vec<(usize, Range<usize>)>,
}

impl Edited {
    fn prepare(&self, passages: Option<&Passages>, layout: &SharedLayout) -> Result<Vec<Prepared>> {
        match passages.filter(|_| !self.cuts.is_empty()) {
            Some(passages) => prepare(&passages.cut(&self.batch, &self.cuts)?, &self.removed, layout),
            None => prepare(&self.batch, &self.removed, layout),
        }
    }
}

/// The rows of `batch` other than `removed`, typed as if there had been no others.
fn prepare(batch: &Batch, removed: &[usize], layout: &SharedLayout) -> Result<Vec<Prepared>> {
    if removed.is_empty() {
        return Ok(vec![Prepared::new(batch, layout)?]);
    }
    if batch.has_inferred_types() {
        let starts = [0].into_iter().chain(removed.iter().map(|row| row + 1));
        let between =
            starts.zip(removed.iter().copied().chain([batch.rows()])).map(|(start, end)| start..end);
        let prepare = |rows: Range<usize>| Prepared::new(&batch.slice(rows)?, layout);
        return between.filter(|rows| !rows.is_empty()).map(prepare).collect();
    }
    let mut keep = vec![true; batch.rows()];
    removed.iter().for_each(|row| keep[*row] = false);
    Ok(vec![Prepared::new(&filter_record_batch(&batch.records, &BooleanArray::from(keep))?.into(), layout)?])
}

impl Work<'_> {
    /// `schema`, and as a column of nulls whatever `--columns` names besides.
    pub(super) fn with_chosen_columns(&self, mut schema: Schema) -> Schema {
        let absent = self.chosen_columns.iter().filter(|name| schema.column(name).is_none());
        let nulls: Vec<_> =
            absent.map(|name| Column::new(name, Kind::Scalar(DataType::Null), Vec::new())).collect();
        schema.columns.extend(nulls);
        schema
    }

    /// Writes the `samples` samples of `inputs` from `start` on, but for `removals`. Gives their schema.
    pub(super) fn write_kept(
        &self,
        inputs: &Inputs,
        samples: u64,
        removals: &Runs,
        start: Bookmark,
        run: &mut Run,
    ) -> Result<Schema> {
        let Bookmark { position, samples: mut number } = start;
        let mut removals = Merge::<2>::new(&self.work_files, [removals], self.memory / 4)?;
        while removals.peek().is_some_and(|removed| removed < number) {
            removals.next()?;
        }
        self.context
            .observer
            .begin("writing", inputs.size().map(|size| size.saturating_sub(position.input_bytes)));
        // A batch's numbers are known only when it is delivered, so preparing it is a second job.
        let rules = self.rules.clone();
        let check =
            move |batch: &Batch| rules.checked(batch).map(|_| (size_of_rows(&batch.records), batch.clone()));
        let mut reading = inputs.read(position, &self.rereading(), check)?;
        let (mut preparing, mut places) = (Queue::new(&self.context.pool), VecDeque::new());
        let mut ended = false;
        loop {
            while !ended && !preparing.is_full() {
                let Some((position, batches)) = reading.next()? else {
                    ended = true;
                    break;
                };
                places.push_back((Bookmark { position, samples: number }, reading.input_name().to_owned()));
                let (mut weight, mut chosen) = (0, Vec::new());
                for (size, batch) in batches {
                    let (mut removed, mut cuts) = (Vec::new(), Vec::new());
                    for row in 0..batch.rows() {
                        while let Some([_, deletion]) = removals.next_of(number)? {
                            match Deletion(deletion).bytes() {
                                Some(bytes) => cuts.push((row, bytes)),
                                None => removed.push(row),
                            }
                        }
                        number += 1;
                    }
                    weight += size;
                    chosen.push(Edited { batch, removed, cuts });
                }
                let (layout, passages) = (run.layout(), self.rules.passages.clone());
                let prepare =
                    move || chosen.iter().map(|edited| edited.prepare(passages.as_ref(), &layout)).collect();
                preparing.push(Job::<Vec<_>>::new(weight, prepare));
            }
            let Some((prepared, (before, name))) = preparing.pop().zip(places.pop_front()) else { break };
            run.bookmark(&before);
            prepared
                .and_then(|all| all.into_iter().flatten().try_for_each(|batch| run.write(batch)))
                .at(name)?;
        }
        if number != samples {
            return Err(changed());
        }
        let (position, schema) = reading.finish(self.with_chosen_columns(run.schema()))?;
        run.bookmark(&Bookmark { position, samples });
        Ok(schema)
    }
}
