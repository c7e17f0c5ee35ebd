//! `--group-by-stem`: the files of a folder that share a key are one sample, as in WebDataset.

use std::collections::{BTreeMap, BTreeSet};

use super::blob::Purpose;
use super::discover::{Entry, Listing};
use super::files::{Files, Loaded, plain};
use super::webdataset::samples::{Chunk, Sample, key_length, purpose, split_name};
use super::{Decoded, InputOptions, KeyEnd, media};
use crate::base::error::{Error, Result};

pub(super) struct Stems {
    key_ends: Option<KeyEnd>,
    /// The kinds of file that a sample must have.
    required: Vec<String>,
}

fn name(file: &Entry) -> &[u8] {
    file.path.as_os_str().as_encoded_bytes()
}

/// Whether the name of `file` has a key and a field.
pub(super) fn has_field(file: &Entry) -> bool {
    split_name(name(file), None).is_some()
}

/// A field, with `image` for its extension if it is any image, and so on. A folder may mix JPEG and PNG.
fn kind(field: &str) -> String {
    let (start, extension) = field.split_at(field.rfind('.').map_or(0, |dot| dot + 1));
    format!("{start}{}", media::kind(extension).unwrap_or(extension))
}

impl Stems {
    /// Sorts `listing` so that the files of each sample follow each other.
    pub fn group(listing: &mut Listing, options: &InputOptions) -> Self {
        let mut stems = Self { key_ends: options.key_ends, required: Vec::new() };
        listing.files.sort_unstable_by(|a, b| (stems.key(a), name(a)).cmp(&(stems.key(b), name(b))));
        // A kind is required if most samples with several files have it. Lone files have no say, so that
        // a lone image lacks its caption however many there are.
        let (mut counts, mut samples) = (BTreeMap::<String, usize>::new(), 0);
        for files in listing.files.chunk_by(|a, b| stems.share_key(a, b)).filter(|files| files.len() > 1) {
            samples += 1;
            for kind in BTreeSet::from_iter(files.iter().map(|file| kind(&stems.field(file)))) {
                *counts.entry(kind).or_default() += 1;
            }
        }
        counts.retain(|_, count| 2 * *count > samples && !options.media.allow_missing);
        stems.required = counts.into_keys().collect();
        stems
    }

    /// With its dot, so that samples come in the order of a tar archive whose names are sorted.
    fn key<'a>(&self, file: &'a Entry) -> &'a [u8] {
        key_length(name(file), self.key_ends).map_or(name(file), |length| &name(file)[..=length])
    }

    fn field(&self, file: &Entry) -> String {
        split_name(name(file), self.key_ends).map(|(_, field)| field).unwrap_or_default()
    }

    pub fn share_key(&self, one: &Entry, other: &Entry) -> bool {
        self.key(one) == self.key(other)
    }

    /// `None` if the file's column is not wanted.
    pub fn purpose(&self, file: &Entry, options: &InputOptions) -> Option<Purpose> {
        let field = self.field(file);
        options.wants(&field).then(|| purpose(&field, options))
    }

    /// The samples of `loaded`, which has all files of each.
    pub fn decode(&self, files: &Files, loaded: Vec<Loaded>, options: &InputOptions) -> Result<Decoded> {
        let (mut chunk, mut loaded) = (Chunk::default(), loaded.into_iter().peekable());
        while let Some(&(first, _)) = loaded.peek() {
            let path = plain(&first.path);
            let key = key_length(path.as_bytes(), self.key_ends).map_or(&path[..], |length| &path[..length]);
            let texts =
                files.columns.of(&path).into_iter().map(|(name, text)| (name.into(), text.into())).collect();
            let mut sample = Sample { key: key.into(), texts, ..Sample::default() };
            let mut lacking = Vec::from_iter(&self.required);
            while let Some((file, content)) = loaded.next_if(|(file, _)| self.share_key(first, file)) {
                let field = self.field(file);
                let own = kind(&field);
                lacking.retain(|required| **required != own);
                match (content, options.wants(&field)) {
                    (Err(error), _) => sample.fault = Some(error),
                    (Ok(_), false) => _ = chunk.other_columns.insert(field),
                    (Ok(content), true) => sample.fields.push((field, content)),
                }
            }
            sample.fault = sample.fault.or_else(|| {
                let error = Error::data(format!("{path} has no `{}` file beside it", lacking.first()?));
                Some(error.with_help("--allow-missing keeps such samples, with a null"))
            });
            chunk.samples.push(sample);
        }
        chunk.decode(&files.listing.name, options)
    }
}
