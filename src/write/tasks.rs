//! What a finished task leaves for `index` to publish.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shardctl_format::Hash;
use shardctl_format::manifest::Snapshot;

use super::Mode;
use super::journal::{get_record, put_record};
use crate::error::Result;
use crate::store::{Store, UNFINISHED_FOLDER};
use crate::task::Task;

const EXTENSION: &str = ".task";
/// Starts the name of every file in [`UNFINISHED_FOLDER`] that one stage of a job leaves for the next.
pub(crate) const STAGE_FILES: &str = "dedup-";

/// What all tasks of a job must agree on, each under the name that a message gives it.
pub(crate) type Settings = BTreeMap<String, String>;

/// A task, and the job that it is part of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub task: Task,
    pub settings: Settings,
}

impl Assignment {
    /// The same for all tasks of one job.
    pub fn job(&self) -> Hash {
        Hash::of(serde_json::json!([self.task.count, self.settings]).to_string().as_bytes())
    }
}

/// Written when all of a task's shards are durable. A rerun writes the same again.
#[derive(Serialize, Deserialize)]
pub(crate) struct FinishedTask {
    pub assignment: Assignment,
    pub mode: Mode,
    pub snapshot: Snapshot,
}

impl FinishedTask {
    /// It leaves out the job, so that a rerun with mended options replaces the record.
    pub fn file(&self) -> String {
        let Task { index, count } = self.assignment.task;
        format!("{UNFINISHED_FOLDER}/{index:06}-of-{count}{EXTENSION}")
    }

    pub(super) fn record(&self, store: &dyn Store) -> Result<()> {
        put_record(store, &self.file(), self)
    }

    /// The files of all finished tasks.
    pub fn files(store: &dyn Store) -> Result<Vec<String>> {
        let names = store.list(UNFINISHED_FOLDER)?.into_iter().map(|file| file.name);
        Ok(names.filter(|name| name.ends_with(EXTENSION)).collect())
    }

    /// Removes the records `files`, after what the earlier stages of their job left.
    pub fn clear(store: &dyn Store, files: &[String]) -> Result<()> {
        let (names, prefix) = (
            store.list(UNFINISHED_FOLDER)?.into_iter().map(|file| file.name),
            format!("{UNFINISHED_FOLDER}/{STAGE_FILES}"),
        );
        store.delete(&names.filter(|name| name.starts_with(&prefix)).collect::<Vec<_>>())?;
        store.delete(files)
    }

    /// The record in `file`, unless it is gone or damaged.
    pub fn read(store: &dyn Store, file: &str) -> Result<Option<Self>> {
        get_record(store, file)
    }
}
