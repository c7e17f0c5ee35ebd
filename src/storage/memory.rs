//! A store in memory, for tests. It is also the plainest statement of what a store must do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use shardctl_format::Hash;

use super::{Listed, NewFile, Revision, Store, Tuning, cut_short, missing, over_limit, slice};
use crate::base::error::Result;
use crate::base::observer::{Observer, Unobserved};
use crate::base::parallel::Pending;
use crate::base::process::lock;

/// Its clones hold the same files.
#[derive(Clone, Default)]
pub(crate) struct MemoryStore(Arc<Mutex<BTreeMap<String, Bytes>>>);

fn listed((name, bytes): (&String, &Bytes)) -> Listed {
    let tag = Some(Hash::of(bytes).to_string());
    Listed { name: name.clone(), size: bytes.len() as u64, modified: SystemTime::UNIX_EPOCH, tag }
}

impl Store for MemoryStore {
    fn locate(&self, name: &str) -> String {
        format!("memory:/{name}")
    }

    fn tuning(&self) -> Tuning {
        Tuning { renames: false, ..Tuning::LOCAL }
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>> {
        match lock(&self.0).get(name) {
            Some(bytes) if bytes.len() as u64 > limit => Err(over_limit(limit).at(self.locate(name))),
            found => Ok(found.map(|bytes| Revision { bytes: bytes.clone(), version: None })),
        }
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        Pending::new(std::future::ready(match lock(&self.0).get(name) {
            Some(bytes) if range.end <= bytes.len() as u64 => Ok(slice(bytes, 0, &range)),
            Some(_) => Err(cut_short(range.end).at(self.locate(name))),
            None => Err(missing(self.locate(name))),
        }))
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        Ok(lock(&self.0).get_key_value(name).map(listed))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        Ok(lock(&self.0).iter().filter(|(name, _)| name.starts_with(&prefix)).map(listed).collect())
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        self.create_as("", 0, Arc::new(Unobserved))
    }

    fn create_as(&self, _: &str, _: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(MemoryFile { store: self.clone(), bytes: Vec::new(), progress }))
    }

    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mut files = lock(&self.0);
        let unchanged = files.get(name) == expected.map(|file| &file.bytes);
        if unchanged {
            files.insert(name.to_owned(), bytes);
        }
        Ok(unchanged)
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        lock(&self.0).retain(|name, _| !names.contains(name));
        Ok(())
    }
}

struct MemoryFile {
    store: MemoryStore,
    bytes: Vec<u8>,
    progress: Arc<dyn Observer>,
}

impl NewFile for MemoryFile {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.progress.advance(bytes.len() as u64);
        self.bytes.extend_from_slice(&bytes);
        Ok(())
    }

    fn finish(self: Box<Self>, name: &str) -> Result<()> {
        lock(&self.store.0).insert(name.to_owned(), self.bytes.into());
        Ok(())
    }
}
