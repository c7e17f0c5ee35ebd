//! Folders whose files are not simply their rows: tables with a log, and download caches.
//!
//! They keep the files of earlier versions, so reading every file brings deleted rows back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Listing;
use crate::base::error::{At, Error, Result};
use crate::base::text::{counted, listed};
use crate::input::partition::unescape;

const DELTA_LOG: &str = "_delta_log";
const HUDI_LOG: &str = ".hoodie";
const REWRITE: &str =
    "write the table's current rows out as plain Parquet with a tool that reads it, such as DuckDB or Spark";

/// One line of a commit in a Delta table's log.
#[derive(Deserialize)]
struct DeltaAction {
    add: Option<DeltaFile>,
    remove: Option<DeltaFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeltaFile {
    path: String,
    deletion_vector: Option<IgnoredAny>,
}

/// The folders that hold a file or folder of this name.
fn holding(listing: &Listing, name: &str) -> BTreeSet<PathBuf> {
    let paths =
        listing.files.iter().map(|file| &*file.path).chain(listing.unlisted.iter().map(PathBuf::as_path));
    paths
        .filter_map(|path| path.ancestors().find(|part| part.ends_with(name))?.parent().map(Path::to_owned))
        .collect()
}

fn parquet_files<'a>(listing: &'a Listing, table: &'a Path) -> impl Iterator<Item = &'a Path> {
    let paths = listing.files.iter().filter_map(move |file| file.path.strip_prefix(table).ok());
    paths.filter(|path| {
        path.extension().is_some_and(|end| end == "parquet")
            && !path.starts_with(DELTA_LOG)
            && !path.starts_with(HUDI_LOG)
    })
}

fn may_be_stale(kind: &str) -> String {
    format!(
        "this is {kind} table, whose files may hold deleted and rewritten rows, and all are read; {REWRITE}"
    )
}

fn is_stale(kind: &str, how: &str, place: String) -> Error {
    Error::data(format!("this is {kind} table, and {how}")).at(place).with_help(REWRITE)
}

/// Fails if reading all files of the folder is sure to be wrong. Gives warnings if it may be.
pub(super) fn check(listing: &Listing, has_format: bool) -> Result<Vec<String>> {
    check_revisions(listing, has_format)?;
    let mut warnings = Vec::new();
    for table in holding(listing, DELTA_LOG) {
        warnings.extend((!delta_log_has_all_files(listing, &table)?).then(|| may_be_stale("a Delta")));
    }
    for table in holding(listing, HUDI_LOG) {
        // A name starts with the id of its group of rows, which a rewrite keeps.
        let mut groups = HashSet::new();
        if !parquet_files(listing, &table)
            .all(|path| groups.insert(path.with_file_name(name(path).split('_').next().unwrap_or_default())))
        {
            return Err(is_stale(
                "a Hudi",
                "it holds several versions of the same rows",
                listing.locate(&table),
            ));
        }
        warnings.push(may_be_stale("a Hudi"));
    }
    let mut paths = listing.files.iter().map(|file| &*file.path);
    if paths
        .clone()
        .any(|path| name(path).ends_with(".metadata.json") && path.with_file_name("").ends_with("metadata"))
        && paths.clone().any(|path| name(path).ends_with(".avro"))
    {
        if !has_format {
            return Err(is_stale(
                "an Iceberg",
                "its files may hold deleted and rewritten rows",
                listing.name.clone(),
            ));
        }
        warnings.push(may_be_stale("an Iceberg"));
    }
    if let Some(path) = paths.find(|path| name(path).starts_with("cache-") && name(path).ends_with(".arrow"))
    {
        let path = path.display();
        warnings.push(format!("{path} is a result that Hugging Face datasets has cached, so its rows may come twice; name the files to read"));
    }
    Ok(warnings)
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether the log's current files are exactly those in the folder. Fails if a file has rows that were deleted.
fn delta_log_has_all_files(listing: &Listing, table: &Path) -> Result<bool> {
    let is_commit =
        |path: &Path| path.parent() == Some(&table.join(DELTA_LOG)) && name(path).ends_with(".json");
    // Whether all rows of each file are current.
    let mut is_current = BTreeMap::new();
    for commit in listing.files.iter().filter(|file| is_commit(&file.path)) {
        let (source, mut added) = (listing.source(commit), Vec::new());
        for action in serde_json::Deserializer::from_reader(BufReader::new(source.stream(0)?)).into_iter() {
            let DeltaAction { add, remove } = action.map_err(std::io::Error::from).at(&source.name)?;
            is_current.extend(remove.map(|file| (PathBuf::from(unescape(&file.path)), false)));
            added.extend(
                add.map(|file| (PathBuf::from(unescape(&file.path)), file.deletion_vector.is_none())),
            );
        }
        is_current.extend(added);
    }
    let stale = parquet_files(listing, table).filter(|path| is_current.get(*path) == Some(&false)).count();
    if stale > 0 {
        let how =
            format!("rows that were deleted or rewritten are still in {}", counted(stale as u64, "file"));
        return Err(is_stale("a Delta", &how, listing.locate(table)));
    }
    is_current.retain(|_, is_current| *is_current);
    Ok(BTreeSet::from_iter(parquet_files(listing, table))
        .into_iter()
        .eq(is_current.keys().map(PathBuf::as_path)))
}

/// The Hugging Face Hub's cache has each file in `blobs`, and a link to it in `snapshots/COMMIT` for each revision.
fn check_revisions(listing: &Listing, has_format: bool) -> Result<()> {
    let is_revision = |folder: &&Path| {
        let parent = folder.parent().filter(|parent| !parent.as_os_str().is_empty());
        name(folder).len() == 40
            && name(folder).bytes().all(|byte| byte.is_ascii_hexdigit())
            && parent.unwrap_or(Path::new(&listing.name)).ends_with("snapshots")
    };
    let revisions: BTreeSet<&Path> =
        listing.files.iter().filter_map(|file| file.path.ancestors().skip(1).find(is_revision)).collect();
    let repositories: BTreeSet<_> = revisions.iter().map(|revision| revision.parent()).collect();
    let has_copies = !revisions.is_empty() && !has_format && !holding(listing, "blobs").is_empty();
    if revisions.len() > repositories.len() || has_copies {
        let error = Error::data(
            "this is a download cache, which holds each file several times or in several revisions",
        );
        let names = listed(revisions.iter().map(|revision| listing.locate(revision)));
        return Err(error.at(&listing.name).with_help(format!("name the folder of one revision: {names}")));
    }
    Ok(())
}

/// A warning if files that a glob matched lie in such a table.
pub(super) fn around(listing: &Listing) -> Option<String> {
    let mut logs = [(DELTA_LOG, "a Delta"), (HUDI_LOG, "a Hudi")].into_iter();
    logs.find(|(log, _)| listing.exists(log.as_ref()) == Some(true)).map(|(_, kind)| may_be_stale(kind))
}
