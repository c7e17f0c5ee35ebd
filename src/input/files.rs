//! Files such as images, each of which is a sample.

use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use shardctl_format::Hash;

use super::discover::{Entry, Listing};
use super::rows::{Rows, Value};
use super::{Input, InputOptions, Part, Piece};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::base::parallel::Pending;
use crate::base::parallel::look_ahead;

/// What opening a file costs, in bytes read.
const FILE_WEIGHT: u64 = 4 << 10;

#[derive(Clone)]
pub(super) struct Files {
    listing: Arc<Listing>,
    labelled: bool,
}

impl Files {
    pub fn input(listing: Listing) -> Box<dyn Input> {
        let labelled = listing.files.iter().any(|file| steps(&file.path).count() > 1);
        Box::new(Self { listing: Arc::new(listing), labelled })
    }

    /// Starts to read `files`, and gives the job that makes their piece.
    fn job(&self, files: Range<usize>, weight: u64, options: Arc<InputOptions>) -> Job<Piece> {
        let fetch = |file: &Entry| {
            let size = if options.wants("data") { file.size } else { 0 };
            (size <= options.max_sample_size).then(|| self.listing.fetch(file, size))
        };
        let (input, fetches) = (self.clone(), self.listing.files[files.clone()].iter().map(fetch).collect());
        Job::new(weight, move || input.read(&input.listing.files[files], fetches, &options))
    }

    fn read(
        &self,
        files: &[Entry],
        fetches: Vec<Option<Pending<bytes::Bytes>>>,
        options: &InputOptions,
    ) -> Result<Piece> {
        let mut read = Vec::with_capacity(files.len());
        for (file, fetch) in files.iter().zip(fetches) {
            let path = steps(&file.path).collect::<Option<Vec<_>>>().map(|steps| steps.join("/"));
            read.push((path, fetch.map(Pending::wait).transpose()?));
        }
        let mut rows = Rows::new(options);
        for (file, read) in files.iter().zip(&read) {
            let raw = || self.listing.locate(&file.path).into();
            match read {
                (None, _) => rows.reject("the name of the file is not UTF-8".into(), None, raw()),
                (_, None) => rows.reject_too_large(raw()),
                (Some(path), Some(data)) => {
                    let mut row = vec![("path", Value::Text(path)), ("data", Value::Bytes(data))];
                    row.extend(path.split_once('/').map(|(label, _)| ("label", Value::Text(label))));
                    rows.push(row)?;
                }
            }
        }
        Ok(Piece { input_bytes: files.iter().map(|file| file.size).sum(), ..rows.finish()? })
    }
}

/// The names along `path`, without `..` or a root, which a later extraction could be misled by.
fn steps(path: &Path) -> impl Iterator<Item = Option<&str>> {
    path.components()
        .filter(|step| matches!(step, Component::Normal(_)))
        .map(|step| step.as_os_str().to_str())
}

impl Input for Files {
    fn name(&self) -> &str {
        &self.listing.name
    }

    fn size(&self) -> Option<u64> {
        Some(self.listing.files.iter().map(|file| file.size).sum())
    }

    fn stamp(&self) -> Option<Hash> {
        let mut hasher = blake3::Hasher::new();
        for file in &self.listing.files {
            hasher.update(&file.stamp?.0).update(file.path.as_os_str().as_encoded_bytes());
        }
        Some(hasher.finalize().into())
    }

    fn place(&self, record: u64) -> String {
        let file = usize::try_from(record).ok().and_then(|record| self.listing.files.get(record));
        file.map_or_else(|| self.name().to_owned(), |file| self.listing.locate(&file.path))
    }

    fn columns(&self) -> Result<Option<Vec<String>>> {
        let names = ["path", "data"].into_iter().chain(self.labelled.then_some("label"));
        Ok(Some(names.map(str::to_owned).collect()))
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        let (input, options, mut end) = (self.clone(), options.clone(), 0);
        let jobs = std::iter::from_fn(move || {
            let (start, mut weight) = (end, 0);
            while weight < PIECE_BYTES
                && let Some(file) = input.listing.files.get(end)
            {
                (weight, end) = (weight + file.size + FILE_WEIGHT, end + 1);
            }
            (start < end).then(|| Ok((weight, input.job(start..end, weight, options.clone()))))
        });
        Ok(vec![match self.listing.store() {
            Some(store) => Box::new(look_ahead(store.tuning().look_ahead, jobs)),
            None => Box::new(jobs.map(|job| job.map(|(_, job)| job))),
        }])
    }
}
