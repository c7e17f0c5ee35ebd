//! `stats`: what the columns of a dataset hold, from one pass in bounded memory.
//!
//! The pool makes a [`tally`] of each piece. Those are merged in the order of the pieces, so threads change nothing.
//! Each [`column`]'s figures follow from its tally, and [`cards`] choose what people see of them.

pub(crate) mod cards;
mod column;
mod compare;
mod counter;
mod distribution;
mod examples;
mod html;
mod json;
mod numbers;
mod scale;
mod tally;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use cards::Card;
use column::{ColumnStats, Place};
use compare::Shift;
use counter::Room;
pub(crate) use distribution::BINS;
use indicatif::HumanCount;
use serde::Serialize;
use shardctl_format::limits::MAX_COLUMNS;
use shardctl_format::{Bitmap, Schema};
use tally::{Budget, Tally};

use crate::base::batch::size_of_rows;
use crate::base::error::Result;
use crate::base::parallel::{BYTES_A_THREAD, Job};
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::dataset::meanings::class_names;
use crate::expr::filter::Filter;
use crate::read::{self, Piece, Wanted, choose_columns, unknown_column};
use crate::storage::{Context, is_url};

/// About how many bytes a tally takes for each byte of its piece, if no value repeats.
const TALLY_BYTES: u64 = 4;

pub(crate) struct Options<'a> {
    pub dataset: &'a OsStr,
    pub compare: Option<&'a OsStr>,
    pub columns: Option<&'a [String]>,
    pub condition: Option<&'a str>,
}

/// The keys are those of `--json`.
#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    own: Side,
    #[serde(skip_serializing_if = "Option::is_none")]
    compared: Option<Side>,
    /// The largest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    shifts: Option<Vec<Shift>>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
}

/// The figures of one dataset.
#[derive(Serialize)]
pub(crate) struct Side {
    pub dataset: String,
    id: String,
    samples: u64,
    /// With those that fail the condition.
    all_samples: u64,
    columns: Vec<ColumnStats>,
    #[serde(skip)]
    chosen: Chosen,
}

/// The samples and columns that are looked at.
struct Chosen {
    /// It has only those samples.
    dataset: Dataset,
    /// Their numbers in the whole dataset, unless they are all.
    numbers: Option<Bitmap>,
    columns: Schema,
}

pub(crate) fn stats(options: &Options, context: &Context) -> Result<Report> {
    let filter = options.condition.map(Filter::parse).transpose()?;
    let own = Dataset::open_in(options.dataset, context)?;
    let other = options.compare.map(|location| Dataset::open_in(location, context)).transpose()?;
    // A column may be missing from one of two datasets, since that is a difference worth showing.
    let mut known = Vec::from_iter(
        [&own]
            .into_iter()
            .chain(&other)
            .flat_map(|dataset| &dataset.columns().columns)
            .map(|column| column.name.as_str()),
    );
    if let Some(unknown) = options.columns.into_iter().flatten().find(|name| !known.contains(&name.as_str()))
    {
        let mut seen = HashSet::new();
        known.retain(|name| seen.insert(*name));
        return Err(unknown_column(unknown, known));
    }
    let side = |location: &OsStr, dataset: &Dataset| -> Result<Side> {
        let chosen = Chosen::new(dataset, options.columns, filter.as_ref())?;
        Ok(Side {
            dataset: shown_location(location, dataset),
            id: dataset.id(),
            samples: chosen.dataset.len(),
            all_samples: dataset.len(),
            columns: chosen.figures()?,
            chosen,
        })
    };
    let mut report = Report {
        own: side(options.dataset, &own)?,
        compared: options
            .compare
            .zip(other.as_ref())
            .map(|(location, other)| side(location, other))
            .transpose()?,
        shifts: None,
        condition: options.condition.map(str::to_owned),
    };
    if report.compared.is_some() {
        report.shifts = Some(report.rows().into_iter().filter_map(|row| row.shift).collect());
    }
    Ok(report)
}

/// `location` as the user gave it, but without a URL's password and query, since a report gets passed around.
fn shown_location(location: &OsStr, dataset: &Dataset) -> String {
    let (whole, root) = (location.to_string_lossy(), dataset.root(location).to_string_lossy());
    if is_url(location) { dataset.store().locate("") + &whole[root.len()..] } else { whole.into_owned() }
}

impl Chosen {
    fn new(dataset: &Dataset, names: Option<&[String]>, filter: Option<&Filter>) -> Result<Self> {
        let whole = dataset.columns();
        let own = |names: &[String]| {
            Vec::from_iter(names.iter().filter(|name| whole.column(name).is_some()).cloned())
        };
        let columns = names.map_or_else(|| Ok(whole.clone()), |names| choose_columns(whole, &own(names)))?;
        let numbers = filter.map(|filter| filter.matching(dataset, 0..u64::MAX, u64::MAX)).transpose()?;
        let dataset =
            numbers.as_ref().map_or_else(|| Ok(dataset.clone()), |numbers| dataset.only(numbers))?;
        Ok(Self { dataset, numbers, columns })
    }

    /// Those that may have large values, which are never read whole.
    fn binary_columns(&self) -> Vec<String> {
        let binary =
            self.columns.columns.iter().filter(|column| column.plain().data_type() == DataType::Binary);
        binary.map(|column| column.name.clone()).collect()
    }

    fn figures(&self) -> Result<Vec<ColumnStats>> {
        let (plain, observer) = (self.columns.plain(), &self.dataset.context().observer);
        let mut totals = Vec::from_iter(plain.columns.iter().map(|_| Tally::default()));
        let mut spare_members = MAX_COLUMNS;
        observer.begin("reading", None);
        for tallied in tally_pieces(&self.dataset.for_scanning(), plain.clone(), &self.binary_columns()) {
            let (tallies, stored_bytes) = tallied?;
            let sizes = totals.iter().zip(&tallies).map(|(total, tally)| total.size().max(tally.size()));
            let mut budget = Budget { room: Room::shared_by(sizes.sum()), spare_members };
            for ((total, tally), column) in totals.iter_mut().zip(tallies).zip(&plain.columns) {
                total.merge(tally, Some(column), &mut budget);
            }
            spare_members = budget.spare_members;
            observer.advance(stored_bytes);
        }
        let (slots, class_names) = (self.dataset.len(), &class_names(&self.columns));
        let figures = totals.into_iter().zip(&self.columns.columns).map(|(total, column)| {
            ColumnStats::new(
                total,
                &Place { name: column.name.clone(), column: Some(column), slots, class_names },
            )
        });
        Ok(figures.collect())
    }
}

/// For each piece of `dataset`, a tally of each of the `plain` columns, and the piece's stored bytes.
fn tally_pieces(
    dataset: &Dataset,
    plain: Schema,
    binary_columns: &[String],
) -> impl Iterator<Item = Result<(Vec<Tally>, u64)>> + use<> {
    let wanted = Wanted::columns(dataset.outline(), &plain).with_handles(binary_columns);
    let (arrow, shared) = (plain.to_arrow(), Arc::new((dataset.clone(), plain)));
    // Tallying is a job of its own. A tally can be larger than its piece, so fewer of them may wait, and the
    // many large values that one job decodes have their headers fetched side by side.
    let jobs = read::map_pieces(dataset, wanted, 0..dataset.len(), move |open| {
        let (batch, piece, shared) = (open.to_batch(&shared.1, &arrow)?, open.piece.clone(), shared.clone());
        let weight = (size_of_rows(&batch) * TALLY_BYTES).min(BYTES_A_THREAD);
        Ok(Job::new(weight, move || {
            Ok((tally_piece(&shared.0, &shared.1, &piece, &batch)?, piece.stored_bytes()))
        }))
    });
    dataset.context().pool.run(jobs)
}

fn tally_piece(dataset: &Dataset, plain: &Schema, piece: &Piece, batch: &RecordBatch) -> Result<Vec<Tally>> {
    let columns = plain.columns.iter().zip(batch.columns());
    columns
        .map(|(column, array)| {
            Tally::of_large(dataset, piece, &column.name)?.map_or_else(|| Tally::of(column, array), Ok)
        })
        .collect()
}

/// A column or a field, in each of the datasets.
struct Row<'a> {
    name: &'a str,
    sides: Vec<Option<&'a ColumnStats>>,
    shift: Option<Shift>,
}

impl Report {
    pub fn sides(&self) -> Vec<&Side> {
        [&self.own].into_iter().chain(&self.compared).collect()
    }

    /// One for each column and field: in their own order, or with the largest shifts first.
    pub fn cards(&self) -> Vec<Card> {
        self.rows().into_iter().map(|row| Card::new(row.name, &row.sides, row.shift)).collect()
    }

    /// Such as "3 of 12 samples, where stars > 4".
    pub fn describe(&self, side: &Side) -> String {
        let all = counted(side.all_samples, "sample");
        match &self.condition {
            Some(condition) => format!("{} of {all}, where {condition}", HumanCount(side.samples)),
            None => all,
        }
    }

    pub fn has_estimates(&self) -> bool {
        self.sides().iter().flat_map(|side| side.flattened()).any(|column| !column.estimated.is_empty())
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let (sides, mut rows, mut positions) = (self.sides(), Vec::<Row>::new(), HashMap::new());
        for (at, side) in sides.iter().enumerate() {
            for column in side.flattened() {
                // A column may have the name of a field, such as `meta.url`. Each gets a row.
                let known: &mut Vec<usize> = positions.entry(&column.name).or_default();
                let position =
                    known.iter().copied().find(|row| rows[*row].sides[at].is_none()).unwrap_or_else(|| {
                        known.push(rows.len());
                        rows.push(Row { name: &column.name, sides: vec![None; sides.len()], shift: None });
                        rows.len() - 1
                    });
                rows[position].sides[at] = Some(column);
            }
        }
        if self.compared.is_some() {
            rows.iter_mut().for_each(|row| row.shift = Some(Shift::between(row.name, &row.sides)));
            let size = |row: &Row| row.shift.as_ref().map_or(0.0, |shift| shift.shift);
            rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
        }
        rows
    }
}

impl Side {
    fn flattened(&self) -> Vec<&ColumnStats> {
        let mut all = Vec::new();
        self.columns.iter().for_each(|column| column.flatten(&mut all));
        all
    }
}
