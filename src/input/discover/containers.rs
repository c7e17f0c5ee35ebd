//! Folders that say for themselves which files hold their samples.

use std::path::Path;

use serde::Deserialize;
use shardctl_format::manifest::{CURRENT_FILE, PAGES_FOLDER, PARITY_FOLDER, SHARDS_FOLDER, VERSIONS_FOLDER};

use super::listing::Entry;
use super::{Finder, Found, Listing};
use crate::base::error::{At, Error, Result};
use crate::base::text::listed;
use crate::input::attach::TableFolder;
use crate::input::{Format, mds};
use crate::storage::UNFINISHED_FOLDER;

const MDS_INDEX: &str = "index.json";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Dataset,
    Mds,
    /// What Hugging Face's `Dataset.save_to_disk` writes.
    Saved,
    /// What its `DatasetDict.save_to_disk` writes.
    SavedSplits,
}

#[derive(Deserialize)]
struct SavedState {
    #[serde(rename = "_data_files")]
    files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

#[derive(Deserialize)]
struct Splits {
    splits: Vec<String>,
}

impl Container {
    /// The kind of container that `file` marks, and its folder.
    pub fn marked_by<'a>(file: &'a Entry, listing: &Listing) -> Result<Option<(Self, &'a Path)>> {
        let (Some(folder), Some(name)) = (file.path.parent(), file.path.file_name()) else { return Ok(None) };
        let mentions = |key: &str| -> Result<bool> {
            Ok(memchr::memmem::find(&listing.source(file).head()?, format!("\"{key}\"").as_bytes()).is_some())
        };
        let holds = |inner| listing.files.iter().any(|file| file.path.starts_with(folder.join(inner)));
        let kind = match name.to_str() {
            Some(CURRENT_FILE) if holds(VERSIONS_FOLDER) || holds(SHARDS_FOLDER) && mentions("requires")? => {
                Self::Dataset
            }
            Some(MDS_INDEX) if mentions("shards")? => Self::Mds,
            Some("state.json") if mentions("_data_files")? => Self::Saved,
            Some("dataset_dict.json") if mentions("splits")? => Self::SavedSplits,
            _ => return Ok(None),
        };
        Ok(Some((kind, folder)))
    }

    /// Whether `--format` lets a folder be read as this.
    pub fn suits(self, format: Option<Format>) -> bool {
        match (self, format) {
            (_, None) | (Self::Mds, Some(Format::Mds)) => true,
            // The format is then meant for other inputs, since a dataset has none.
            (Self::Dataset, Some(format)) => format != Format::Files,
            (Self::Saved | Self::SavedSplits, Some(format)) => format == Format::Arrow,
            _ => false,
        }
    }
}

/// Whether `folder` is a dataset, or what is left of one. That spares a listing of its shards.
pub(super) fn is_dataset(folder: &Path) -> bool {
    let has_versions = folder.join(VERSIONS_FOLDER).is_dir();
    folder.join(UNFINISHED_FOLDER).is_dir()
        || has_versions && (folder.join(CURRENT_FILE).is_file() || folder.join(SHARDS_FOLDER).is_dir())
}

/// The names in the folder of a dataset that are no part of it.
pub(super) fn beside_dataset(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let own = [CURRENT_FILE, SHARDS_FOLDER, VERSIONS_FOLDER, PAGES_FOLDER, PARITY_FOLDER];
    names.retain(|name| !name.starts_with('.') && !own.contains(&name.as_str()));
    names.sort();
    names
}

impl Finder<'_> {
    /// Adds the container that `marker` marks.
    pub(super) fn add_container(&mut self, kind: Container, marker: &Entry, listing: &Listing) -> Result<()> {
        let (folder, place) = (marker.path.parent().unwrap_or(Path::new("")), listing.locate(&marker.path));
        let find = |name: &str| listing.find(&folder.join(name));
        let named = |name: &str| {
            find(name).ok_or_else(|| {
                Error::data(format!("it names `{name}`, which is not in its folder")).at(&place)
            })
        };
        match kind {
            Container::Dataset if listing.is_archive() => {
                return Err(Error::usage("a dataset cannot be read inside an archive")
                    .at(place)
                    .with_help("unpack it"));
            }
            Container::Dataset => self.add_dataset(&listing.location(folder))?,
            Container::Mds => {
                let index: mds::MdsIndex = listing.parse(marker)?;
                self.warn(listing, index.unchecked_hashes())?;
                let shards =
                    index.inputs(|name| Ok(find(name).map(|file| listing.source(file)))).at(&place)?;
                self.found.extend(shards.into_iter().map(Found::Input));
            }
            Container::Saved => {
                for file in listing.parse::<SavedState>(marker)?.files {
                    let source = listing.source(named(&file.filename)?);
                    self.found.push(Found::File {
                        source,
                        format: Some(Format::Arrow),
                        partition: Vec::new(),
                        folder: TableFolder::current(),
                    });
                }
            }
            Container::SavedSplits => match &listing.parse::<Splits>(marker)?.splits[..] {
                [only] => {
                    self.add_container(Container::Saved, named(&format!("{only}/state.json"))?, listing)?
                }
                splits => {
                    let folders = listed(splits.iter().map(|split| listing.locate(&folder.join(split))));
                    let error = Error::usage(format!("the folder holds several splits: {}", listed(splits)));
                    let help = format!("name one, or each that is to be in the dataset: {folders}");
                    return Err(error.at(listing.locate(folder)).with_help(help));
                }
            },
        }
        Ok(())
    }
}
