//! `hf://datasets/OWNER/NAME[@REVISION][/PATH]`, taken apart.

use std::ffi::OsStr;

use percent_encoding::percent_decode_str;

use crate::base::error::{Error, Result};
use crate::storage::remote::address::is_name;

const SCHEME: &str = "hf://";
const DATASETS: &str = "datasets/";
/// The branch on which the Hub keeps its own Parquet copy of a dataset.
const CONVERTED: &str = "refs/convert/parquet";

pub(crate) struct HubUrl<'a> {
    /// The URL without its path, as it was written.
    pub root: &'a str,
    /// `OWNER/NAME`.
    pub repository: &'a str,
    pub revision: String,
    /// From the root of the repository, without a slash at its end.
    pub path: &'a str,
}

pub(crate) fn is_hub(location: &OsStr) -> bool {
    let scheme = location.as_encoded_bytes().get(..SCHEME.len());
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(SCHEME.as_bytes()))
}

/// Whether an `@` after `location` starts a revision of the repository, and not a version of a dataset.
pub(crate) fn takes_revision(location: &OsStr) -> bool {
    let bytes = location.as_encoded_bytes();
    is_hub(location) && !bytes.contains(&b'@') && memchr::memchr_iter(b'/', bytes).count() <= 4
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Where the first `count` parts of `text` end.
fn after_parts(text: &str, count: usize) -> usize {
    text.match_indices('/').nth(count - 1).map_or(text.len(), |(at, _)| at)
}

impl<'a> HubUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self> {
        let is_word = |text: &str| is_name(text) && !text.starts_with('.');
        let rest = url.get(SCHEME.len()..).and_then(|rest| rest.strip_prefix(DATASETS)).unwrap_or_default();
        let (repository, rest) =
            rest.split_at(after_parts(rest, 2).min(rest.find('@').unwrap_or(rest.len())));
        if !repository.split_once('/').is_some_and(|(owner, name)| is_word(owner) && is_word(name)) {
            // The URL is not repeated, since what is wrong with it may be a token.
            let error = Error::usage("what follows `hf://` does not name a dataset on the Hub");
            return Err(error.with_help("write hf://datasets/OWNER/NAME[@REVISION][/PATH]"));
        }
        // As in `huggingface_hub`, only these revisions can be written with their slashes.
        let has_slashes = ["@refs/convert/", "@refs/pr/"].iter().any(|start| rest.starts_with(start));
        let (written, path) = rest.split_at(after_parts(rest, if has_slashes { 3 } else { 1 }));
        let revision = match written.strip_prefix('@') {
            None => "main".into(),
            Some("~parquet") => CONVERTED.into(),
            Some(text) if text.contains('@') => {
                let error = Error::usage("no dataset lies here that has such a version or name");
                return Err(error.at(url).with_help("in the name of a branch, write `@` as %40"));
            }
            Some(text) => percent_decode_str(text).decode_utf8_lossy().into_owned(),
        };
        if revision.is_empty() || revision.starts_with('.') || written.contains(['*', '?', '[', '{']) {
            return Err(Error::usage("what follows the `@` is not a branch, a tag or a commit").at(url));
        }
        Ok(Self { root: &url[..url.len() - path.len()], repository, revision, path: path.trim_matches('/') })
    }

    /// Whether this is the Hub's Parquet copy, which has a folder for each config and in that one for each split.
    pub fn is_converted(&self) -> bool {
        self.revision == CONVERTED
    }
}

pub(super) fn at_commit(repository: &str, commit: &str) -> String {
    format!("{SCHEME}{DATASETS}{repository}@{commit}")
}
