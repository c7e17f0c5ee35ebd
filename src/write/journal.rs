//! What a run has finished, so that the same command can go on from there.
//!
//! Nothing here is part of a dataset. File times and paths go into the journal's key, and never
//! into a shard, which is why a resumed run ends with the same bytes as an unbroken one.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::{Extent, Shard, Span};
use shardctl_format::track::Layout;
use shardctl_format::{Content, Hash, Schema};

use super::catalog::are_intact;
use super::{Destination, Publication, copy_to_versions, publish};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::storage::{Context, Store, UNFINISHED_FOLDER, unfinished_names};

const EXTENSION: &str = ".record";
/// Stands for the hash of the current manifest where there is none.
const NO_VERSION: &str = "new";

/// The state of a run between two blocks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub content: Content,
    /// The contents of the added parts.
    #[serde(default)]
    pub parts: Vec<Content>,
    /// Absent until it is chosen.
    pub layout: Option<Arc<Layout>>,
    pub schema: Option<Arc<Schema>>,
    /// The columns that have had no value yet.
    #[serde(default)]
    pub unfilled: Arc<BTreeSet<String>>,
    /// The caller's note of a place in its input.
    pub bookmark: Arc<Value>,
    /// How many samples came after that place.
    pub since_bookmark: u64,
}

/// A place in the input: a bookmark, and how many samples after it.
pub(super) type Place = (Arc<Value>, u64);

impl Progress {
    pub fn place(&self) -> Place {
        (self.bookmark.clone(), self.since_bookmark)
    }

    pub fn move_to(&mut self, place: Place) {
        (self.bookmark, self.since_bookmark) = place;
    }
}

/// One shard of a run. It is recorded before the shard gets its name, so none is ever unrecorded.
#[derive(Serialize, Deserialize)]
pub(super) struct ShardRecord {
    pub shard: Shard,
    /// The shards of all tracks end together. The last of them has each track's spans since the ones before.
    #[serde(default)]
    pub tracks: Vec<Vec<Span>>,
    /// Likewise the extents.
    #[serde(default)]
    pub extents: Vec<Extent>,
    /// It has this too, unless it ends the run: those shards are quicker to write again than to account for.
    pub progress: Option<Progress>,
}

/// Recorded just before a commit. If it names the current manifest, the command has done its work.
#[derive(Serialize, Deserialize)]
pub(super) struct CommitNote {
    pub manifest: Hash,
    pub bookmark: Value,
}

#[derive(Clone)]
pub(crate) struct Journal {
    store: Arc<dyn Store>,
    /// Starts the name of every record of this command.
    command: String,
    /// Starts the names of those that it wrote on top of the current version.
    run: String,
}

impl Journal {
    /// The journal of a command. `key` holds everything that decides what the command writes.
    pub fn new(destination: &Destination, key: &str) -> Self {
        let command = format!("{UNFINISHED_FOLDER}/{}", Hash::of(key.as_bytes()).short());
        let run =
            format!("{command}-{}", destination.origin().map_or(NO_VERSION.into(), |hash| hash.short()));
        Self { store: destination.store.clone(), command, run }
    }

    /// The shards that were recorded by runs that found no version.
    pub(super) fn shards_of_first_runs(store: &dyn Store) -> Result<Vec<String>> {
        let is_first = |name: &str| name.ends_with(EXTENSION) && name.rsplit('-').nth(1) == Some(NO_VERSION);
        shards_of(store, &unfinished_names(store, is_first)?)
    }

    fn shard_file(&self, sequence: u64) -> String {
        format!("{}-{sequence:08}{EXTENSION}", self.run)
    }

    fn commit_file(&self) -> String {
        format!("{}-commit{EXTENSION}", self.command)
    }

    pub(super) fn record(&self, sequence: u64, record: &ShardRecord) -> Result<()> {
        put_record(self.store.as_ref(), &self.shard_file(sequence), record)
    }

    pub(super) fn commit_note(&self) -> Result<Option<CommitNote>> {
        get_record(self.store.as_ref(), &self.commit_file())
    }

    pub(super) fn note_commit(&self, note: &CommitNote) -> Result<()> {
        put_record(self.store.as_ref(), &self.commit_file(), note)
    }

    /// Publishes so that a rerun after a kill can tell, and ends the journal.
    pub fn publish(
        &self,
        destination: &Destination,
        next: impl Into<Publication>,
        bookmark: Value,
    ) -> Result<Dataset> {
        let dataset =
            publish(destination, Publication { note: Some((self.clone(), bookmark)), ..next.into() })?;
        if let Err(error) = self.clear() {
            destination.context.observer.warn(&format!("the run's notes could not be removed: {error}"));
        }
        Ok(dataset)
    }

    /// Does what remained to do when the command was killed just after its commit.
    pub fn finish_publishing(&self, destination: &Destination) -> Result<()> {
        copy_to_versions(destination)?;
        self.clear()
    }

    /// The shards that the run can go on after: all up to the first that is not intact.
    pub(super) fn finished(&self, context: &Context) -> Result<Vec<ShardRecord>> {
        let mut finished: Vec<ShardRecord> = Vec::new();
        while let Some(record) = shard_record(self.store.as_ref(), &self.shard_file(finished.len() as u64))? {
            finished.push(record);
        }
        let shards: Vec<Shard> = finished.iter().map(|record| record.shard.clone()).collect();
        finished.truncate(
            are_intact(context, &self.store, &shards)?.iter().take_while(|intact| **intact).count(),
        );
        while finished.pop_if(|record| record.progress.is_none()).is_some() {}
        Ok(finished)
    }

    /// Removes the shards and records of other runs, or with `own_too` of all. The caller holds the
    /// lock, so they are abandoned. Says whether there were other runs.
    pub(super) fn discard(&self, destination: &Destination, own_too: bool) -> Result<bool> {
        let mut abandoned = unfinished_names(self.store.as_ref(), |name| name.ends_with(EXTENSION))?;
        let has_others = abandoned.iter().any(|name| !name.starts_with(&self.run));
        let kept: Vec<_> = abandoned.extract_if(.., |name| !own_too && name.starts_with(&self.run)).collect();
        let mut shards = shards_of(self.store.as_ref(), &abandoned)?;
        if !shards.is_empty() {
            let mut needed = destination.published_files()?;
            needed.extend(shards_of(self.store.as_ref(), &kept)?);
            shards.retain(|file| !needed.contains(file));
        }
        self.store.delete(&[shards, abandoned].concat())?;
        Ok(has_others)
    }

    /// Removes this command's records, that of the commit last.
    pub(super) fn clear(&self) -> Result<()> {
        let is_own = |name: &str| name.starts_with(&self.command) && name != self.commit_file();
        self.store.delete(&unfinished_names(self.store.as_ref(), is_own)?)?;
        self.store.delete(&[self.commit_file()])
    }
}

fn shard_record(store: &dyn Store, name: &str) -> Result<Option<ShardRecord>> {
    Ok(get_record::<ShardRecord>(store, name)?.filter(|record| record.shard.check().is_ok()))
}

fn shards_of(store: &dyn Store, records: &[String]) -> Result<Vec<String>> {
    let records = records.iter().filter_map(|name| shard_record(store, name).transpose());
    records.map(|record| Ok(record?.shard.file())).collect()
}

pub(crate) fn put_record(store: &dyn Store, name: &str, record: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(record).expect("a record has only text keys");
    store.put(name, [&Hash::of(&json).0[..], &json].concat().into())
}

/// A record that is damaged counts as absent.
pub(crate) fn get_record<T: DeserializeOwned>(store: &dyn Store, name: &str) -> Result<Option<T>> {
    let Some(file) = store.read(name, MAX_MANIFEST_BYTES)? else { return Ok(None) };
    let whole = file.bytes.split_at_checked(32).filter(|(hash, json)| *hash == Hash::of(json).0);
    Ok(whole.and_then(|(_, json)| serde_json::from_slice(json).ok()))
}
