//! Which files are garbage.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use shardctl_format::manifest::{
    Group, NAMED_EXTENSION, PAGES_FOLDER, PARITY_FOLDER, Page, Parity, SHARDS_FOLDER, VERSIONS_FOLDER,
};
use shardctl_format::{Hash, Manifest};

use crate::base::error::{Result, damage};
use crate::dataset::parity::Groups;
use crate::dataset::{Dataset, pages, versions};
use crate::storage::{Listed, Store, UNFINISHED_FOLDER, shard_files, unfinished_files};

pub(super) struct Plan {
    /// In the order of deletion: parity before its shards, and shards before the manifests that name them.
    pub garbage: Vec<Listed>,
    /// The bytes of the files that no manifest names, and that are too young to delete.
    pub spared_bytes: u64,
}

/// What lies in a folder among the shards is somebody's own file.
fn is_top_level(file: &Listed) -> bool {
    file.name.matches('/').count() == 1
}

fn is_page(file: &Listed) -> bool {
    let name = file.name.strip_prefix(PAGES_FOLDER).and_then(|name| name.strip_prefix('/')?.split_once('.'));
    name.is_some_and(|(hash, extension)| {
        hash.parse::<Hash>().is_ok() && ["json", "bitmap", NAMED_EXTENSION].contains(&extension)
    })
}

pub(super) fn is_older(file: &Listed, grace: Duration) -> bool {
    file.modified.elapsed().unwrap_or_default() >= grace
}

/// The parity files, shards and pages in `store`, whether or not a manifest names them.
pub(super) fn stored_files(store: &dyn Store) -> Result<Vec<Listed>> {
    let pages = store.list(PAGES_FOLDER)?.into_iter().filter(is_page);
    let parity = store.list(PARITY_FOLDER)?.into_iter().filter(|file| Group::is_path(&file.name));
    Ok(parity.chain(shard_files(store)?.into_iter().filter(is_top_level)).chain(pages).collect())
}

pub(super) fn abandoned_uploads(store: &dyn Store, grace: Duration) -> Result<Vec<Listed>> {
    let mut uploads = store.open_uploads()?;
    uploads.retain(|upload| {
        let folder = upload.name.split('/').next().unwrap_or_default();
        [SHARDS_FOLDER, PARITY_FOLDER, UNFINISHED_FOLDER].contains(&folder)
            && is_top_level(upload)
            && is_older(upload, grace)
    });
    Ok(uploads)
}

/// The pages of the parity that earlier versions list, by their paths.
#[derive(Default)]
struct OldParity(HashMap<String, Page>);

impl OldParity {
    fn add(&mut self, manifest: &Manifest) {
        let parity = manifest.history().parity.iter();
        self.0.extend(parity.flat_map(|parity| parity.page_files().zip(parity.groups.iter().copied())));
    }

    /// Those that are not `needed`, and the parity files that they list.
    fn files(mut self, store: &dyn Store, needed: &HashSet<String>) -> Result<Vec<String>> {
        self.0.retain(|file, _| !needed.contains(file));
        let groups = Groups::of_pages(store, &Vec::from_iter(self.0.values().copied()))?.groups;
        Ok(groups.iter().flat_map(Group::files).map(|file| file.path).chain(self.0.into_keys()).collect())
    }
}

impl Plan {
    /// The garbage once the versions before `oldest` are dropped. The files in `needed` stay in any case.
    pub fn make(current: &Dataset, needed: Vec<String>, oldest: u64, grace: Duration) -> Result<Self> {
        let store = current.store().as_ref();
        // Damage to any page of the current version is a reason to keep the earlier ones.
        current.snapshot()?;
        // `released` holds the files of dropped versions. No writer is about to publish those, so they get no grace.
        let (mut needed, mut released) = (HashSet::<String>::from_iter(needed), HashSet::new());
        if current.version() >= oldest { &mut needed } else { &mut released }
            .extend(pages::files(store, current.manifest())?);
        let help = "nothing was deleted; repair this name, or delete it with `shardctl tag --delete`";
        needed.extend(
            versions::files_of_names(store, current.manifest()).map_err(|error| error.with_help(help))?,
        );
        let mut old_parity = OldParity::default();
        for version in current.versions()?.iter().rev().skip(1).filter(|version| version.version >= oldest) {
            let help = "nothing was deleted; repair this version, or drop it with a smaller --keep";
            let files = versions::earlier(store, version)
                .inspect(|manifest| old_parity.add(manifest))
                .and_then(|manifest| pages::files(store, &manifest));
            needed.extend(files.map_err(|error| error.with_help(help))?);
        }

        let mut manifests = Vec::new();
        for file in store.list(VERSIONS_FOLDER)? {
            // A manifest past the current one is a version that `index` may yet bring back.
            let outside = |number: &u64| *number < oldest || *number > current.version();
            let Some(number) = versions::number_of(&file.name).filter(outside) else { continue };
            let files = |found: Option<_>| {
                let Some((manifest, _)) = found else { return Ok(Vec::new()) };
                old_parity.add(&manifest);
                let of_names =
                    if number < oldest { Vec::new() } else { versions::files_of_names(store, &manifest)? };
                Ok([pages::files(store, &manifest)?, of_names].concat())
            };
            let names = damage(versions::read(store, &file.name).and_then(files))?.unwrap_or_default();
            if number < oldest {
                released.extend(names);
                manifests.push(file);
            } else {
                needed.extend(names);
            }
        }

        let parity = current.manifest().history().parity.as_ref();
        needed.extend(parity.into_iter().flat_map(Parity::page_files));
        // A group that loses a shard is replaced before anything is deleted.
        for group in Groups::read(store, parity)?.groups {
            let stays = group.shards.iter().all(|shard| needed.contains(&shard.file()));
            if stays { &mut needed } else { &mut released }.extend(group.files().map(|file| file.path));
        }
        released.extend(old_parity.files(store, &needed)?);

        let is_old = |file: &Listed| is_older(file, grace);
        let unneeded = stored_files(store)?.into_iter().filter(|file| !needed.contains(&file.name));
        let (mut garbage, spared): (Vec<_>, Vec<_>) =
            unneeded.partition(|file| released.contains(&file.name) || is_old(file));
        garbage.extend(manifests);
        garbage.extend(unfinished_files(store)?.into_iter().filter(is_old));
        Ok(Self { garbage, spared_bytes: spared.iter().map(|file| file.size).sum() })
    }

    pub fn bytes(&self) -> u64 {
        self.garbage.iter().map(|file| file.size).sum()
    }
}
