//! Changing a dataset's parity: which groups stay, which are made, and the version that publishes them.

mod encode;

use std::collections::{BTreeMap, HashMap, HashSet};

pub(crate) use encode::write_parity;
use shardctl_format::Manifest;
use shardctl_format::manifest::{Group, PARITY_FOLDER, PageFile, Parity, Scheme, Shard};

use super::{Destination, Publication, copy_to_versions, get_record, publish, put_record};
use crate::base::error::Result;
use crate::dataset::parity::Groups;
use crate::dataset::{Dataset, pages, versions};
use crate::storage::{Store, unfinished_names};

/// Followed by a group's key, this names the record that its files are stored.
const RECORDS: &str = ".shardctl-unfinished/parity-";

/// The parity that a dataset is to have. Nothing has been written yet.
pub(crate) struct ParityPlan {
    current: Dataset,
    scheme: Scheme,
    /// The groups that stay as they are.
    pub kept: Vec<Group>,
    /// The shards of the groups that are to be made.
    pub new: Vec<Vec<Shard>>,
}

impl ParityPlan {
    /// Covers the shards of every version and name as `scheme` says. A scheme without files removes the parity.
    pub fn covering_all(current: &Dataset, scheme: Scheme) -> Result<Self> {
        if scheme.files == 0 {
            return Ok(Self::new(current, scheme, Vec::new(), BTreeMap::new()));
        }
        let store = current.store().as_ref();
        let parity = current.manifest().history().parity.as_ref().filter(|parity| parity.scheme == scheme);
        let (mut kept, sizes) = (Groups::read(store, parity)?.groups, stored_sizes(store)?);
        kept.retain(|group| is_stored(group, &sizes));
        Ok(Self::new(current, scheme, kept, kept_shards(current, 0)?))
    }

    /// The change that must come before the versions below `oldest` lose their shards, if there is one.
    ///
    /// With `merges`, groups that are not full are made again if that gives fewer.
    pub fn before_collection(current: &Dataset, oldest: u64, merges: bool) -> Result<Option<Self>> {
        let Some(parity) = &current.manifest().history().parity else { return Ok(None) };
        let Groups { groups: mut kept, damaged_pages } =
            Groups::read(current.store().as_ref(), Some(parity))?;
        let (shards, before, full) = (kept_shards(current, oldest)?, kept.len(), parity.scheme.group.into());
        kept.retain(|group| group.shards.iter().all(|shard| shards.contains_key(&shard.name)));
        let short = Vec::from_iter(kept.iter().map(|group| group.shards.len()).filter(|count| *count < full));
        if merges && short.iter().sum::<usize>().div_ceil(full) < short.len() {
            kept.retain(|group| group.shards.len() >= full);
        }
        let changes = kept.len() < before || !damaged_pages.is_empty();
        Ok(changes.then(|| Self::new(current, parity.scheme, kept, shards)))
    }

    /// Makes groups of those `shards`, by name, that are in none of `kept`.
    fn new(current: &Dataset, scheme: Scheme, kept: Vec<Group>, mut shards: BTreeMap<String, Shard>) -> Self {
        kept.iter().flat_map(|group| &group.shards).for_each(|shard| _ = shards.remove(&shard.name));
        // A parity file is as long as the longest shard of its group, so shards of like size go together.
        let mut shards = Vec::from_iter(shards.into_values());
        shards.sort_by_key(|shard| std::cmp::Reverse(shard.size));
        let new = shards.chunks(scheme.group.into()).map(<[Shard]>::to_vec).collect();
        Self { current: current.clone(), scheme, kept, new }
    }

    /// The sizes of the parity files that are to be made.
    pub fn new_bytes(&self) -> u64 {
        self.new.iter().map(|shards| Group::file_size(shards) * u64::from(self.scheme.files)).sum()
    }

    /// Whether the dataset has this parity already.
    pub fn is_done(&self) -> bool {
        self.new.is_empty() && self.listed(&self.kept).0 == self.current.manifest().history().parity
    }

    /// What the manifest says of `groups`, and the files of their pages.
    fn listed(&self, groups: &[Group]) -> (Option<Parity>, Vec<PageFile>) {
        let (parity, pages) = Parity::new(self.scheme, groups);
        ((self.scheme.files > 0).then_some(parity), pages)
    }

    /// Makes the new groups, and publishes a version with the same samples. Gives it, and the bytes written.
    pub fn publish(&self, destination: &Destination) -> Result<(Dataset, u64)> {
        let store = destination.store.as_ref();
        let (made, written_bytes) = self.make_groups(destination)?;
        let (parity, pages) = self.listed(&[&self.kept[..], &made].concat());
        let mut needs =
            Vec::from_iter(made.iter().flat_map(Group::all_files).map(|file| (file.path, file.size)));
        let is_done = self.is_done();
        for (file, bytes) in pages {
            needs.push((file.clone(), bytes.len() as u64));
            // Even a page that is listed already, since it may be damaged.
            if !is_done {
                store.put(&file, bytes.into())?;
            }
        }
        let mut history = destination.next_history()?;
        let published = if history.parity == parity {
            copy_to_versions(destination).map(|()| self.current.clone())?
        } else {
            (history.parity, history.same_as) = (parity, destination.origin());
            let mut publication =
                Publication::from(Manifest::new(self.current.snapshot()?.clone(), history)?);
            publication.needs = needs;
            publish(destination, publication)?
        };
        store.delete(&unfinished_names(store, |name| name.starts_with(RECORDS))?)?;
        Ok((published, written_bytes))
    }

    /// Each group leaves a record, so that a command that was cut off or lost its commit need not make it again.
    fn make_groups(&self, destination: &Destination) -> Result<(Vec<Group>, u64)> {
        let (store, files) = (destination.store.as_ref(), self.scheme.files.into());
        let record = |shards: &[Shard]| format!("{RECORDS}{}", Group::key(shards, files));
        let records = HashSet::<_>::from_iter(unfinished_names(store, |name| name.starts_with(RECORDS))?);
        let sizes = if records.is_empty() { HashMap::new() } else { stored_sizes(store)? };
        let (mut made, mut to_make, mut written_bytes) = (HashMap::new(), Vec::new(), 0);
        for (shards, name) in self.new.iter().map(|shards| (shards, record(shards))) {
            let recorded = records.contains(&name).then(|| get_record::<Group>(store, &name)).transpose()?;
            match recorded.flatten().filter(|group| is_stored(group, &sizes)) {
                Some(group) => _ = made.insert(name, group),
                None => to_make.push(shards.clone()),
            }
        }
        let context = &destination.context;
        context.observer.begin("protecting", Some(to_make.iter().flatten().map(|shard| shard.size).sum()));
        write_parity(context, store, &to_make, files, |group| {
            let name = record(&group.shards);
            written_bytes += group.files().map(|file| file.size).sum::<u64>();
            put_record(store, &name, &group).map(|()| _ = made.insert(name, group))
        })?;
        Ok((self.new.iter().filter_map(|shards| made.remove(&record(shards))).collect(), written_bytes))
    }
}

fn stored_sizes(store: &dyn Store) -> Result<HashMap<String, u64>> {
    Ok(store.list(PARITY_FOLDER)?.into_iter().map(|file| (file.name, file.size)).collect())
}

fn is_stored(group: &Group, sizes: &HashMap<String, u64>) -> bool {
    group.files().all(|file| sizes.get(&file.path) == Some(&file.size))
}

/// The shards of the names, and of the versions from `oldest` on, by their names.
fn kept_shards(current: &Dataset, oldest: u64) -> Result<BTreeMap<String, Shard>> {
    let (store, mut all) = (current.store().as_ref(), BTreeMap::new());
    let mut add = |manifest: &Manifest| {
        let shards = pages::shards(store, manifest);
        shards.map(|shards| all.extend(shards.into_iter().map(|shard| (shard.name.clone(), shard))))
    };
    if current.version() >= oldest {
        add(current.manifest())?;
    }
    for target in current.manifest().history().names.values() {
        add(&versions::named(store, target.hash)?)?;
    }
    for version in current.versions()?.iter().rev().skip(1).filter(|version| version.version >= oldest) {
        add(&versions::earlier(store, version)?)?;
    }
    Ok(all)
}
