//! The names of a dataset's classes.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::dataset::meanings::{class_names, text_labels};

/// A column with more distinct values holds free text.
const MOST_CLASSES: usize = 100_000;
/// So does one with a longer value.
const LONGEST_NAME: usize = 1000;

impl Dataset {
    /// For the Python package. The names that Hugging Face has noted, and the sorted values of a text column `label`.
    #[doc(hidden)]
    pub fn class_names(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut all = class_names(self.columns());
        let Some(column) = text_labels(self.columns()) else { return Ok(all) };
        let (scan, mut names) = (self.scan().columns([&column.name]), BTreeSet::new());
        let distinct = scan.map(scan.schema()?, |batch| {
            let labels = arrow_cast::cast(batch.column(0), &DataType::Utf8)?;
            let distinct = BTreeSet::from_iter(labels.as_string::<i32>().iter().flatten());
            Ok(Vec::from_iter(distinct.into_iter().map(str::to_owned)))
        });
        for found in distinct {
            for name in found? {
                if name.len() > LONGEST_NAME || names.insert(name) && names.len() > MOST_CLASSES {
                    return Ok(all);
                }
            }
        }
        all.insert(column.name.clone(), names.into_iter().collect());
        Ok(all)
    }
}
