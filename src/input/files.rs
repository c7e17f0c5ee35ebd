//! Files such as images, each of which is a sample.

use std::path::{Component, Path};
use std::sync::Arc;

use super::blob::{self, Blob, Origin, Purpose};
use super::discover::{Entry, Listing};
use super::rows::{Rows, Value};
use super::{Contents, Decoded, Input, InputOptions, unreadable};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result, damage};
use crate::base::parallel::{Job, Pending, look_ahead};

/// What opening a file costs, in bytes read.
const FILE_WEIGHT: u64 = 4 << 10;

pub(super) fn input(listing: Listing) -> Input {
    let fingerprint = listing.files.iter().try_fold(blake3::Hasher::new(), |mut hasher, file| {
        hasher.update(&file.fingerprint?.0).update(file.path.as_os_str().as_encoded_bytes());
        Some(hasher)
    });
    let listing = Arc::new(listing);
    let for_places = listing.clone();
    Input {
        name: listing.name.as_str().into(),
        size: Some(listing.files.iter().map(|file| file.size).sum()),
        fingerprint: fingerprint.map(|hasher| hasher.finalize().into()),
        place: Arc::new(move |record| {
            let file = usize::try_from(record).ok().and_then(|record| for_places.files.get(record));
            file.map_or_else(|| for_places.name.clone(), |file| for_places.locate(&file.path))
        }),
        open: Arc::new(move |options| Ok(contents(&listing, options.clone()))),
    }
}

fn contents(listing: &Arc<Listing>, options: Arc<InputOptions>) -> Contents {
    let (shared, mut end) = (listing.clone(), 0);
    let jobs = std::iter::from_fn(move || {
        let (listing, options, start) = (shared.clone(), options.clone(), end);
        let (mut weight, mut fetches) = (0, Vec::new());
        while weight < CHUNK_BYTES
            && let Some(file) = listing.files.get(end)
        {
            fetches.push(match options.wants("data") {
                true => blob::load(file.size, Origin::Listed(&listing, file), Purpose::Binary, &options),
                false => Pending::new(async { Ok(Blob::default()) }),
            });
            (weight, end) = (weight + blob::weight(file.size, Purpose::Binary) + FILE_WEIGHT, end + 1);
        }
        let job = Job::new(weight, move || decode(&listing, &listing.files[start..end], fetches, &options));
        (start < end).then_some(Ok((weight, job)))
    });
    let contents = match listing.store() {
        Some(store) => Contents::of(look_ahead(store.tuning().look_ahead, jobs)),
        None => Contents::of(jobs.map(|job| job.map(|(_, job)| job))),
    };
    let has_labels = listing.files.iter().any(|file| steps(&file.path).count() > 1);
    let columns = ["path", "data"].into_iter().chain(has_labels.then_some("label"));
    Contents { columns: Some(columns.map(str::to_owned).collect()), ..contents }
}

fn decode(
    listing: &Listing,
    files: &[Entry],
    fetches: Vec<Pending<Blob>>,
    options: &InputOptions,
) -> Result<Decoded> {
    let mut read = Vec::with_capacity(files.len());
    for (file, fetch) in files.iter().zip(fetches) {
        let path = steps(&file.path).collect::<Option<Vec<_>>>().map(|steps| steps.join("/"));
        read.push((path, damage(fetch.wait())?));
    }
    let mut rows = Rows::new(options);
    for (file, read) in files.iter().zip(&read) {
        let raw = || listing.locate(&file.path).into();
        match read {
            (None, _) => rows.reject(Error::data("the name of the file is not UTF-8"), raw()),
            (_, Err(error)) => rows.reject(error.clone(), raw()),
            (Some(path), Ok(data)) => {
                let mut row = vec![("path", Value::Text(path)), ("data", Value::File(data))];
                row.extend(path.split_once('/').map(|(label, _)| ("label", Value::Text(label))));
                rows.push(row)?;
            }
        }
    }
    let mut decoded = Decoded { input_bytes: files.iter().map(|file| file.size).sum(), ..rows.finish()? };
    for pointer in read.iter().filter_map(|(_, data)| unreadable::pointer(data.as_ref().ok()?.bytes())) {
        decoded.warn(&format!("{pointer}; {}", pointer.help().unwrap_or_default()), 1);
    }
    Ok(decoded)
}

/// The names along `path`, without `..` or a root, which a later extraction could be misled by.
fn steps(path: &Path) -> impl Iterator<Item = Option<&str>> {
    path.components()
        .filter(|step| matches!(step, Component::Normal(_)))
        .map(|step| step.as_os_str().to_str())
}
