//! Files such as images. Each is a sample, or with `--group-by-stem` a field of one.

use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use super::blob::{self, Blob, Origin, Purpose};
use super::discover::{Entry, Listing};
use super::path_columns::PathColumns;
use super::rows::{Rows, Value};
use super::stems::Stems;
use super::{Contents, Decoded, Input, InputOptions, Part, unreadable};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result, damage};
use crate::base::parallel::{Job, Pending};

/// What opening a file costs, in bytes read.
pub(super) const FILE_WEIGHT: u64 = 4 << 10;
/// A folder is divided into about this many parts, so that tasks get even shares.
const PARTS: u64 = 256;
const PART_BYTES: Range<u64> = 32 << 10..8 << 20;

pub(super) struct Files {
    pub listing: Listing,
    pub columns: PathColumns,
    /// Set if the files that share a key are one sample.
    pub stems: Option<Stems>,
}

/// A file that has been read, or the reason why it makes its sample a bad record.
pub(super) type Loaded<'a> = (&'a Entry, Result<Blob>);

impl Files {
    pub fn into_input(self) -> Input {
        let (name, listing) = (Arc::<str>::from(self.listing.name.as_str()), &self.listing);
        let (size, fingerprint) = (listing.files.iter().map(|file| file.size).sum(), listing.fingerprint());
        let files = Arc::new(self);
        Input {
            name: name.clone(),
            size: Some(size),
            fingerprint,
            // Each chunk names its own records.
            place: Arc::new(move |_| name.to_string()),
            open: Arc::new(move |options| Ok(files.contents(options))),
            is_scanned: false,
            attached: None,
        }
    }

    /// What a file's content is read for. `None` if its column is not wanted.
    fn purpose(&self, file: &Entry, options: &InputOptions) -> Option<Purpose> {
        match &self.stems {
            Some(stems) => stems.purpose(file, options),
            None => options.wants("data").then_some(Purpose::Binary),
        }
    }

    fn weight(&self, file: &Entry, options: &InputOptions) -> u64 {
        self.purpose(file, options).map_or(0, |purpose| blob::weight(file.size, purpose))
    }

    fn share_sample(&self, one: &Entry, next: &Entry) -> bool {
        self.stems.as_ref().is_some_and(|stems| stems.share_key(one, next))
    }

    /// `files` in runs of whole samples, each of about `most` by `weigh`, and each with what it weighs.
    fn runs(
        self: Arc<Self>,
        mut files: Range<usize>,
        most: u64,
        weigh: impl Fn(&Self, &Entry) -> u64,
    ) -> impl Iterator<Item = (Range<usize>, u64)> {
        std::iter::from_fn(move || {
            let (all, start, mut weight) = (&self.listing.files, files.start, 0);
            let goes_on = |at: usize| self.share_sample(&all[at - 1], &all[at]);
            while !files.is_empty() && (weight < most || goes_on(files.start)) {
                weight += weigh(&self, &all[files.start]) + FILE_WEIGHT;
                files.start += 1;
            }
            (start < files.start).then_some((start..files.start, weight))
        })
    }

    fn contents(self: &Arc<Self>, options: &Arc<InputOptions>) -> Contents {
        let all = &self.listing.files;
        let total: u64 = all.iter().map(|file| file.size + FILE_WEIGHT).sum();
        let part = |(files, size)| {
            let (this, options, weighing) = (self.clone(), options.clone(), options.clone());
            let weigh = move |this: &Self, file: &Entry| this.weight(file, &weighing);
            let chunks = self.clone().runs(files, CHUNK_BYTES, weigh);
            Part {
                size,
                jobs: Box::new(chunks.map(move |(files, weight)| Ok(this.job(files, weight, &options)))),
            }
        };
        let part_bytes = (total / PARTS).clamp(PART_BYTES.start, PART_BYTES.end);
        let parts = self.clone().runs(0..all.len(), part_bytes, |_, file| file.size).map(part).collect();
        let names = || ["path", "data"].into_iter().chain(self.columns.names()).map(str::to_owned).collect();
        Contents { columns: self.stems.is_none().then(names), parts }
    }

    /// Files in a bucket are on their way as soon as the job is made.
    fn job(self: &Arc<Self>, files: Range<usize>, weight: u64, options: &Arc<InputOptions>) -> Job<Decoded> {
        let load = |file: &Entry, fits: bool| match self.purpose(file, options) {
            _ if !fits => Pending::new(std::future::ready(Err(options.too_large()))),
            Some(purpose) => blob::load(file.size, Origin::Listed(&self.listing, file), purpose, options),
            None => Pending::new(async { Ok(Blob::default()) }),
        };
        let mut loading = Vec::with_capacity(files.len());
        for sample in self.listing.files[files.clone()].chunk_by(|one, next| self.share_sample(one, next)) {
            let fits =
                sample.iter().map(|file| self.weight(file, options)).sum::<u64>() <= options.max_sample_size;
            loading.extend(sample.iter().map(|file| load(file, fits)));
        }
        let (this, options) = (self.clone(), options.clone());
        Job::new(weight, move || this.decode(files, loading, &options))
    }

    fn decode(
        self: Arc<Self>,
        files: Range<usize>,
        loading: Vec<Pending<Blob>>,
        options: &InputOptions,
    ) -> Result<Decoded> {
        let (entries, mut loaded) = (&self.listing.files[files.clone()], Vec::with_capacity(files.len()));
        for (file, loading) in entries.iter().zip(loading) {
            let fault = if self.listing.leads_out(file) {
                Some("the path leads out of the archive")
            } else {
                file.path.to_str().is_none().then_some("the name of the file is not UTF-8")
            };
            loaded.push((
                file,
                fault.map_or_else(|| damage(loading.wait()), |fault| Ok(Err(Error::data(fault))))?,
            ));
        }
        let pointers =
            Vec::from_iter(loaded.iter().filter_map(|(_, data)| pointer_warning(data.as_ref().ok()?)));
        let mut decoded = match &self.stems {
            Some(stems) => stems.decode(&self, loaded, options)?,
            None => {
                let this = self.clone();
                let place =
                    move |record: usize| this.listing.locate(&this.listing.files[files.start + record].path);
                Decoded { place: Some(Box::new(place)), ..self.one_sample_each(&loaded, options)? }
            }
        };
        pointers.iter().for_each(|warning| decoded.warn(warning, 1));
        Ok(Decoded { input_bytes: entries.iter().map(|file| file.size).sum(), ..decoded })
    }

    fn one_sample_each(&self, loaded: &[Loaded], options: &InputOptions) -> Result<Decoded> {
        let (paths, mut rows) =
            (Vec::from_iter(loaded.iter().map(|(file, _)| plain(&file.path))), Rows::new(options));
        for ((file, data), path) in loaded.iter().zip(&paths) {
            match data {
                Err(error) => rows.reject(error.clone(), self.listing.locate(&file.path).into()),
                Ok(data) => {
                    let mut row = vec![("path", Value::Text(path)), ("data", Value::File(data))];
                    row.extend(
                        self.columns.of(path).into_iter().map(|(name, text)| (name, Value::Text(text))),
                    );
                    rows.push(row)?;
                }
            }
        }
        rows.finish()
    }
}

/// A warning if `content` only stands for a file that was never fetched.
pub(super) fn pointer_warning(content: &Blob) -> Option<String> {
    unreadable::pointer(content.bytes())
        .map(|pointer| format!("{pointer}; {}", pointer.help().unwrap_or_default()))
}

/// `path` without `..` or a root, which a later extraction could be misled by.
pub(super) fn plain(path: &Path) -> String {
    let steps = path.components().filter(|step| matches!(step, Component::Normal(_)));
    Vec::from_iter(steps.map(|step| step.as_os_str().to_string_lossy())).join("/")
}
