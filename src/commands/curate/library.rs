//! What a program can do with a [`Dataset`] that it has open: narrow it in memory, and give the result a name.

use std::ffi::OsStr;
use std::sync::Arc;

use shardctl_format::Bitmap;

use super::choose::matching;
use super::since::since;
use super::{CurateOptions, Curation, Subset, Target};
use crate::base::error::{Error, Result};
use crate::dataset::Dataset;
use crate::expr::filter::Filter;

/// For the Python package. A *subset* is text that [`Dataset::narrowed`] takes, in any process.
#[doc(hidden)]
impl Dataset {
    /// The subset for which the SQL `condition` holds.
    pub fn subset_where(&self, condition: &str) -> Result<String> {
        Ok(self.as_text(&matching(
            &self.for_scanning(),
            Arc::new(Filter::parse(condition)?),
            0..self.len(),
            false,
        )?))
    }

    /// The subset of the samples with these numbers.
    pub fn subset_of(&self, samples: impl IntoIterator<Item = u64>) -> Result<String> {
        let mut numbers = Bitmap::default();
        for sample in samples {
            if sample >= self.len() {
                return Err(Error::usage(format!(
                    "there is no sample {sample}: the dataset has {}",
                    self.len()
                )));
            }
            numbers.insert(sample);
        }
        Ok(self.as_text(&Subset::of(&self.for_scanning(), numbers)?))
    }

    /// The subset of the samples that were appended after `version`: its number, its hash or its name.
    pub fn subset_since(&self, version: &str) -> Result<String> {
        Ok(serde_json::json!(since(self, version)?).to_string())
    }

    fn as_text(&self, subset: &Subset) -> String {
        if subset.len() == 0 {
            self.context().observer.warn("the selection is empty: no sample is in it");
        }
        serde_json::json!(subset).to_string()
    }

    /// A dataset in memory that has only the samples of `subset`.
    pub fn narrowed(&self, subset: &str) -> Result<Self> {
        let subset: Subset = serde_json::from_str(subset)
            .map_err(|error| Error::usage(format!("this is not a subset: {error}")))?;
        self.view(subset.snapshot(self)?)
    }

    /// Gives its samples a name in the dataset at `location`, which it was opened from, and gives the hash of their manifest.
    pub fn save(&self, location: &OsStr, name: &str, overwrite: bool) -> Result<String> {
        let target = Target { name: Some(name.to_owned()), overwrite };
        let mut curation = Curation::open(CurateOptions::new(self.root(location), target), self.context())?;
        curation.source = curation.checked(self)?;
        curation
            .set_names(vec![(name.to_owned(), Some(self.snapshot()?.clone()))])
            .map(|saved| saved.manifest_hash.to_string())
    }
}
