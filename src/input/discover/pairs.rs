//! Megatron's `.idx` and `.bin`, of which either stands for both.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::files::name_hash;
use super::{Entry, Finder, Listing};
use crate::base::error::{Error, Result};
use crate::input::source::Source;
use crate::input::{Format, megatron};

const INDEX: &str = "idx";
const TOKENS: &str = "bin";

/// The path of the other half, if `path` is named like one.
pub(super) fn other_half(path: &Path) -> Option<PathBuf> {
    match path.extension()?.to_str()? {
        INDEX => Some(path.with_extension(TOKENS)),
        TOKENS => Some(path.with_extension(INDEX)),
        _ => None,
    }
}

fn is_index(file: &Entry) -> bool {
    file.path.extension() == Some(INDEX.as_ref())
}

/// A warning if the files that would each be a sample seem to be pairs.
pub(super) fn taken_for_samples(listing: &Listing) -> Option<String> {
    let index = listing.files.iter().find(|file| is_index(file))?;
    megatron::starts(&listing.source(index).head().ok()?).then(|| {
        let path = index.path.display();
        format!("{path} becomes one sample of bytes; --format megatron reads the sequences that it lists")
    })
}

impl Finder<'_> {
    /// Megatron itself names a pair without the extension.
    pub(super) fn index_of_prefix(&self, prefix: &str) -> Option<String> {
        (self.options.format == Some(Format::Megatron)).then(|| format!("{prefix}.{INDEX}"))
    }

    /// The source of each file of `listing`. A half stands for its pair, and leaves `listing` if the other came before.
    pub(super) fn paired_sources(&self, listing: &mut Listing) -> Result<Vec<Source>> {
        let may_be_pairs = self.options.format.is_none_or(|format| format == Format::Megatron);
        let (mut sources, mut kept, mut halves) = (Vec::new(), Vec::new(), HashSet::new());
        for file in &listing.files {
            let mut pair = None;
            if let Some(other) = other_half(&file.path).filter(|_| may_be_pairs) {
                if halves.contains(&other) {
                    continue;
                }
                pair = self.pair(listing, file, &other)?;
                if pair.is_some() && self.seen_files.contains(&name_hash(listing, &other)) {
                    continue;
                }
                halves.extend(pair.is_some().then(|| file.path.to_path_buf()));
            }
            sources.push(pair.unwrap_or_else(|| listing.source(file)));
            kept.push(file.clone());
        }
        listing.files = kept;
        Ok(sources)
    }

    /// The index with its tokens as its companion. `None` if `file` turns out to be of another format.
    fn pair(&self, listing: &Listing, file: &Entry, other: &Path) -> Result<Option<Source>> {
        let is_stated = self.options.format.is_some();
        let found = match listing.look_up(other.into()).wait() {
            // A server may refuse to say that a file is not there, and most `.bin` files have no index.
            Err(_) if !is_stated && !is_index(file) => None,
            found => found?,
        };
        let (index, tokens) =
            if is_index(file) { (Some(file), found.as_ref()) } else { (found.as_ref(), Some(file)) };
        let index = index.map(|index| listing.source(index));
        if !is_stated
            && !index.as_ref().map_or(Ok(false), |index| index.head().map(|head| megatron::starts(&head)))?
        {
            return Ok(None);
        }
        let (Some(mut index), Some(tokens)) = (index, tokens) else {
            let cause =
                format!("this is half of a pair of Megatron, and {} is missing", listing.locate(other));
            return Err(Error::data(cause)
                .at(listing.locate(&file.path))
                .with_help("put both files in one folder, not compressed"));
        };
        index.companion = Some(listing.source(tokens).into());
        Ok(Some(index))
    }
}
