//! A condition on the samples of a dataset. It reads only its own columns.

use std::error::Error as _;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::BooleanArray;
use arrow_schema::{ArrowError, SchemaRef};
use shardctl_format::{Bitmap, Samples, Schema};

use super::Filter;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::process::lock;
use crate::dataset::Dataset;
use crate::expr::select::{SeenPaths, columns_of_paths, select};
use crate::read::{self, OpenPiece, Wanted};

/// A filter whose paths have been found among the columns of a dataset.
pub(crate) struct BoundFilter {
    pub filter: Filter,
    /// The columns that it reads, in plain types.
    pub columns: Schema,
    arrow: SchemaRef,
    seen: Mutex<SeenPaths>,
}

impl Filter {
    /// Fails if a path leads into no column of `schema`.
    pub fn bind(&self, schema: &Schema) -> Result<Arc<BoundFilter>> {
        let columns = columns_of_paths(schema, &self.paths)?.plain();
        let (filter, arrow) = (self.clone(), columns.to_arrow());
        Ok(Arc::new(BoundFilter { filter, columns, arrow, seen: Mutex::default() }))
    }

    /// The numbers of the first `most` of `samples` for which it holds. [`Dataset::only`] reads those.
    pub fn matching(&self, dataset: &Dataset, samples: Range<u64>, most: u64) -> Result<Bitmap> {
        let (bound, observer) = (self.bind(dataset.columns())?, &dataset.context().observer);
        let samples = samples.start.min(dataset.len())..samples.end.min(dataset.len());
        let (is_whole, own) = (samples == (0..dataset.len()), bound.clone());
        let pieces =
            read::map_pieces(&dataset.for_scanning(), bound.wanted(dataset), samples, move |piece| {
                Ok((own.matching(&piece)?, piece.piece.stored_bytes()))
            });
        observer.begin("selecting", None);
        let (mut matching, mut left) = (Bitmap::default(), usize::try_from(most).unwrap_or(usize::MAX));
        for piece in pieces {
            let (mut numbers, bytes) = piece?;
            numbers.truncate(left);
            left -= numbers.len();
            matching.extend(numbers);
            observer.advance(bytes);
            if left == 0 {
                return Ok(matching);
            }
        }
        if is_whole {
            bound.check_paths()?;
        }
        Ok(matching)
    }
}

impl BoundFilter {
    /// What it needs of each sample. The length of a large value is known without its chunks.
    fn wanted(&self, dataset: &Dataset) -> Wanted {
        Wanted::columns_as_handles(dataset.outline(), &self.columns)
    }

    /// True, false or null for each sample of `piece`.
    pub fn apply(&self, piece: &OpenPiece) -> Result<BooleanArray> {
        let values = Samples::from_batch(&piece.to_batch(&self.columns, &self.arrow)?)?.0;
        self.apply_to(&values, piece.piece.first_sample)
    }

    /// The same for `values` that have at least its columns. An error names its sample, counting on from `first`.
    pub fn apply_to(&self, values: &Samples, first: u64) -> Result<BooleanArray> {
        let paths = &self.filter.paths;
        if !paths.iter().all(|path| lock(&self.seen).has(path)) {
            select(values, paths, &mut lock(&self.seen))?;
        }
        self.filter.apply(values).map_err(|error| {
            let alone = |row: usize| Some((row, self.filter.apply(&values.slice(row..row + 1)).err()?));
            // Arrow blames the data for an overflow, but the dataset is intact.
            let is_of_condition = error.kind() == ErrorKind::Usage
                || error.source().is_some_and(|source| source.is::<ArrowError>());
            let Some((row, error)) = is_of_condition.then(|| (0..values.len()).find_map(alone)).flatten()
            else {
                return error;
            };
            let numbered = Error::usage(&error).at(format!("sample {}", first + row as u64));
            error.help().into_iter().fold(numbered, Error::with_help)
        })
    }

    /// The numbers of the samples of `piece` for which it holds.
    pub fn matching(&self, piece: &OpenPiece) -> Result<Vec<u64>> {
        let holds = self.apply(piece)?;
        let numbered = piece.piece.samples().zip(&holds);
        Ok(numbered.filter(|(_, holds)| *holds == Some(true)).map(|(sample, _)| sample).collect())
    }

    /// Fails if no sample so far had one of the paths. A key inside JSON is known to be misspelt only at the end.
    pub fn check_paths(&self) -> Result<()> {
        lock(&self.seen).check(&self.filter.paths)
    }
}
