//! Which files are garbage.

use std::collections::HashSet;
use std::time::Duration;

use shardctl_format::manifest::{SHARDS_FOLDER, Shard, Snapshot, VERSIONS_FOLDER};

use super::Collected;
use crate::error::{ErrorKind, Result};
use crate::read::{Dataset, versions};
use crate::store::{LOCK_FILE, Listed, UNFINISHED_FOLDER};

pub(super) struct Plan {
    /// In the order of deletion: shards before the manifests that name them.
    pub doomed: Vec<Listed>,
    spared_bytes: u64,
}

fn files(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.shards.iter().map(Shard::file)
}

/// Whatever else lies among the shards is somebody's own file.
fn is_shard(file: &Listed) -> bool {
    file.name.ends_with(".shard") && file.name.matches('/').count() == 1
}

impl Plan {
    /// The garbage once the versions before `oldest` are dropped, and `next` is published.
    pub fn make(current: &Dataset, next: Option<&Snapshot>, oldest: u64, grace: Duration) -> Result<Self> {
        let store = current.store().as_ref();
        let (mut needed, mut released) = (HashSet::new(), HashSet::new());
        needed.extend(next.into_iter().flat_map(files));
        if current.version() >= oldest { &mut needed } else { &mut released }
            .extend(files(current.snapshot()));
        for version in current.manifest().history().earlier.iter().filter(|version| version.version >= oldest)
        {
            let help = "nothing was deleted; repair this version, or drop it with a smaller --keep";
            needed.extend(files(
                versions::earlier(store, version).map_err(|error| error.with_help(help))?.snapshot(),
            ));
        }

        let mut manifests = Vec::new();
        for file in store.list(VERSIONS_FOLDER)? {
            // A manifest past the current one is a version that `index` may yet bring back.
            let outside = |number: &u64| *number < oldest || *number > current.version();
            let Some(number) = versions::number_of(&file.name).filter(outside) else { continue };
            let manifest = match versions::read(store, &file.name) {
                Err(error) if error.kind() == ErrorKind::Data => None,
                other => other?,
            };
            let names = manifest.iter().flat_map(|(manifest, _)| files(manifest.snapshot()));
            if number < oldest {
                released.extend(names);
                manifests.push(file);
            } else {
                needed.extend(names);
            }
        }

        let is_old = |file: &Listed| file.modified.elapsed().unwrap_or_default() >= grace;
        let unneeded = store
            .list(SHARDS_FOLDER)?
            .into_iter()
            .filter(|file| is_shard(file) && !needed.contains(&file.name));
        let (mut doomed, spared): (Vec<_>, Vec<_>) =
            unneeded.partition(|file| released.contains(&file.name) || is_old(file));
        doomed.extend(manifests);
        let lock = format!("{UNFINISHED_FOLDER}/{LOCK_FILE}");
        doomed.extend(
            store.list(UNFINISHED_FOLDER)?.into_iter().filter(|file| file.name != lock && is_old(file)),
        );
        Ok(Self { doomed, spared_bytes: spared.iter().map(|file| file.size).sum() })
    }

    pub fn bytes(&self) -> u64 {
        self.doomed.iter().map(|file| file.size).sum()
    }

    pub fn add_to(&self, report: &mut Collected) {
        report.deleted_files += self.doomed.len() as u64;
        report.freed_bytes += self.bytes();
        report.spared_bytes += self.spared_bytes;
    }
}
