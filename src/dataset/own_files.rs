//! Keeping other output out of the files that make up a dataset.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use shardctl_format::manifest::{CURRENT_FILE, PAGES_FOLDER, PARITY_FOLDER, SHARDS_FOLDER, VERSIONS_FOLDER};

use super::versions;
use crate::base::error::{Error, Result};
use crate::storage::{self, Context, UNFINISHED_FOLDER};

const OWN_NAMES: [&str; 6] =
    [CURRENT_FILE, SHARDS_FOLDER, VERSIONS_FOLDER, PAGES_FOLDER, PARITY_FOLDER, UNFINISHED_FOLDER];

/// Fails if `location` is the manifest of a dataset, or lies in one of its folders or on the Hub.
pub(crate) fn refuse_own_files(location: &OsStr, context: &Context) -> Result<()> {
    storage::refuse_hub(location)?;
    let path = if storage::is_url(location) { location.into() } else { resolved(location.as_ref()) };
    let parts = path.ancestors().filter(|part| OWN_NAMES.iter().any(|name| part.ends_with(name)));
    let is_dataset = |root: &&Path| {
        let manifest =
            storage::open(root.as_os_str(), context).and_then(|store| versions::current(store.as_ref()));
        matches!(manifest, Ok(Some(_)))
    };
    parts.filter_map(Path::parent).find(is_dataset).map_or(Ok(()), |_| {
        let error = Error::usage("this is part of a dataset, and nothing else may be written there");
        Err(error.at(location.display()).with_help("choose a place outside the dataset"))
    })
}

/// `path` without links and `..`, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let real = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}
