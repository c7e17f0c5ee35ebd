//! What a run has finished, so that the same command can go on from there.
//!
//! Nothing here is part of a dataset. File times and paths go into the journal's key, and never
//! into a shard, which is why a resumed run ends with the same bytes as an unbroken one.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardctl_format::limits::MAX_MANIFEST_BYTES;
use shardctl_format::manifest::{Shard, Span};
use shardctl_format::{Content, Hash, Schema};

use crate::base::error::Result;
use crate::storage::Context;
use crate::storage::hash_shards;
use crate::storage::{Store, UNFINISHED_FOLDER};

const EXTENSION: &str = ".record";

/// The state of a run between two blocks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub content: Content,
    pub schema: Option<Arc<Schema>>,
    /// The caller's note of a place in its input.
    pub bookmark: Arc<serde_json::Value>,
    /// How many samples came after that place.
    pub since_bookmark: u64,
}

/// One shard of a run. It is recorded before the shard gets its name, so none is ever unrecorded.
#[derive(Serialize, Deserialize)]
pub(super) struct Finished {
    pub shard: Shard,
    /// The run's spans since the shard before.
    pub spans: Vec<Span>,
    /// Absent for the last shard: it is quicker to write again than to account for.
    pub progress: Option<Progress>,
}

/// Recorded just before a commit. If it names the current manifest, the command has done its work.
#[derive(Serialize, Deserialize)]
pub(super) struct Committing {
    pub manifest: Hash,
    pub bookmark: Arc<serde_json::Value>,
}

#[derive(Clone)]
pub(super) struct Journal {
    store: Arc<dyn Store>,
    /// Starts the name of every record of this command.
    command: String,
    /// The same, for this command on this version.
    run: String,
}

impl Journal {
    /// The journal of the command that `key` stands for, run on the version `base`.
    pub fn new(store: Arc<dyn Store>, key: Hash, base: Option<Hash>) -> Self {
        let command = format!("{UNFINISHED_FOLDER}/{}", key.short());
        let run = format!("{command}-{}", base.map_or("new".to_owned(), |base| base.short()));
        Self { store, command, run }
    }

    pub fn record(&self, sequence: u64, finished: &Finished) -> Result<()> {
        put_record(self.store.as_ref(), &format!("{}-{sequence:08}{EXTENSION}", self.run), finished)
    }

    pub fn record_commit(&self, committing: &Committing) -> Result<()> {
        put_record(self.store.as_ref(), &self.commit_file(), committing)
    }

    pub fn commit(&self) -> Result<Option<Committing>> {
        get_record(self.store.as_ref(), &self.commit_file())
    }

    fn commit_file(&self) -> String {
        format!("{}-commit{EXTENSION}", self.command)
    }

    /// The shards that the run can go on after: all up to the first that is not whole.
    pub fn finished(&self, context: &Context) -> Result<Vec<Finished>> {
        let mut finished: Vec<Finished> = Vec::new();
        while let Some(record) = get_record::<Finished>(
            self.store.as_ref(),
            &format!("{}-{:08}{EXTENSION}", self.run, finished.len()),
        )? && record.progress.is_some()
            && record.shard.check().is_ok()
            && self.store.size(&record.shard.file())? == Some(record.shard.size)
        {
            finished.push(record);
        }
        if self.store.folder().is_some() {
            let files = finished.iter().map(|record| (record.shard.file(), record.shard.size)).collect();
            let hashes = hash_shards(context, &self.store, files, |_| ())?;
            finished.truncate(
                finished.iter().zip(hashes).take_while(|(record, hash)| record.shard.hash == *hash).count(),
            );
        }
        Ok(finished)
    }

    /// Whether another command left records.
    pub fn others_exist(&self) -> Result<bool> {
        Ok(self.records()?.iter().any(|name| !name.starts_with(&self.run)))
    }

    /// Removes the shards of every other run, or with `own_too` of every run, and their records.
    /// The caller holds the lock, so they are abandoned. `published` gives the shards that must stay.
    pub fn discard(&self, own_too: bool, published: impl FnOnce() -> Result<HashSet<String>>) -> Result<()> {
        let (mut abandoned, mut own) = (self.records()?, Vec::new());
        if !own_too {
            own = abandoned.extract_if(.., |name| name.starts_with(&self.run)).collect();
        }
        let mut shards = self.shards_of(&abandoned)?;
        if !shards.is_empty() {
            let (published, own) = (published()?, self.shards_of(&own)?);
            shards.retain(|file| !published.contains(file) && !own.contains(file));
        }
        self.store.delete(&shards)?;
        self.store.delete(&abandoned)
    }

    /// Removes this command's records, that of the commit last.
    pub fn clear(&self) -> Result<()> {
        let mut records = self.records()?;
        records.retain(|name| name.starts_with(&self.command) && *name != self.commit_file());
        self.store.delete(&records)?;
        self.store.delete(&[self.commit_file()])
    }

    fn records(&self) -> Result<Vec<String>> {
        let files = self.store.list(UNFINISHED_FOLDER)?.into_iter();
        Ok(files.map(|file| file.name).filter(|name| name.ends_with(EXTENSION)).collect())
    }

    fn shards_of(&self, records: &[String]) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for name in records {
            let record = get_record::<Finished>(self.store.as_ref(), name)?
                .filter(|record| record.shard.check().is_ok());
            files.extend(record.map(|record| record.shard.file()));
        }
        Ok(files)
    }
}

pub(super) fn put_record(store: &dyn Store, name: &str, record: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(record).expect("a record has only text keys");
    store.put(name, [&Hash::of(&json).0[..], &json].concat().into())
}

/// A record that is damaged counts as absent.
pub(super) fn get_record<T: DeserializeOwned>(store: &dyn Store, name: &str) -> Result<Option<T>> {
    let Some(file) = store.read(name, MAX_MANIFEST_BYTES)? else { return Ok(None) };
    let whole = file.bytes.split_at_checked(32).filter(|(hash, json)| *hash == Hash::of(json).0);
    Ok(whole.and_then(|(_, json)| serde_json::from_slice(json).ok()))
}
