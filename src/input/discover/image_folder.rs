//! `--format imagefolder`: images, audio or video, laid out as Hugging Face `datasets` expects them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::folder::is_litter;
use super::{Entry, Finder, Found, Listing};
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::input::attach::TableFolder;
use crate::input::files::plain;
use crate::input::media::is_media;
use crate::input::path_columns::{PathColumns, split_named, split_of};

pub(super) fn is_metadata(file: &Entry) -> bool {
    let is_named =
        |name| ["metadata.csv", "metadata.jsonl", "metadata.parquet"].iter().any(|known| name == *known);
    file.path.file_name().is_some_and(is_named) && !is_litter(file)
}

pub(in crate::input) fn is_media_file(file: &Entry) -> bool {
    is_media(&file.path.to_string_lossy()) && !is_litter(file)
}

/// Whether the folders that hold `files` are classes: there are several, at one depth, and they are not splits.
fn has_labels(files: &[Entry]) -> bool {
    let depths = BTreeSet::from_iter(files.iter().map(|file| file.path.iter().count()));
    let folders =
        BTreeSet::from_iter(files.iter().filter_map(|file| file.path.parent()?.file_name()?.to_str()));
    depths.len() == 1 && folders.len() > 1 && !folders.iter().all(|folder| split_named(folder).is_some())
}

impl Finder<'_> {
    pub(super) fn add_image_folder(&mut self, mut listing: Listing) -> Result<()> {
        let tables = Vec::from_iter(listing.files.iter().filter(|file| is_metadata(file)).cloned());
        if tables.is_empty() {
            let is_kept = |listing: &Listing, file: &Entry| is_media_file(file) || listing.leads_out(file);
            self.keep(&mut listing, is_kept)?;
            self.keep_matching(&mut listing)?;
            let columns = self.image_columns(&listing, &listing.files, has_labels(&listing.files));
            return self.add_samples(listing, columns);
        }
        self.check_files(&listing)?;
        let (columns, listing) = (Arc::new(self.image_columns(&listing, &tables, false)), Arc::new(listing));
        for table in &tables {
            let folder = TableFolder::of(&listing, &table.path, Some(columns.clone()));
            self.found.push(Found::File {
                source: listing.source(table),
                format: None,
                partition: Vec::new(),
                folder,
            });
        }
        Ok(())
    }

    /// The columns that paths give. There is one for the split if each of `files` lies in the folder of one.
    fn image_columns(&mut self, listing: &Listing, files: &[Entry], label: bool) -> PathColumns {
        if let Some(pattern) = self.use_pattern() {
            return pattern;
        }
        // Otherwise one class that happens to be called `train` would pass for a split.
        let splits: Option<BTreeSet<_>> = files.iter().map(|file| split_of(&plain(&file.path))).collect();
        if let Some(splits) = &splits {
            let (name, splits) = (&listing.name, listed(splits));
            self.context
                .observer
                .note(&format!("{name}: the column `split` has {splits}; --where chooses one"));
        }
        PathColumns::ImageFolder { split: splits.is_some(), label }
    }
}

/// The error for a table of an image folder that names no file.
pub(in crate::input) fn no_file_names<'a>(columns: impl Iterator<Item = &'a String>) -> Error {
    Error::data("the table has no column `file_name`, `file_names`, or one that ends so").with_help(format!(
        "its columns are {}; name the table as the input, and --attach COLUMN=image reads the files of any",
        listed(columns)
    ))
}
