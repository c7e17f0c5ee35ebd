//! The places where datasets and inputs lie, behind one trait.

mod ahead;
mod local;
mod options;

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use ahead::ahead;
use bytes::Bytes;
pub(crate) use local::{LocalStore, read_range};
pub(crate) use options::{Counters, StoreOptions};

use crate::context::Context;
use crate::error::{Error, Result};

/// The folder for what a writer has not published yet. No reader looks at it.
pub(crate) const UNFINISHED_FOLDER: &str = ".shardctl-unfinished";

/// A read that has been asked for. Calling it waits for the bytes.
pub(crate) type Fetch = Box<dyn FnOnce() -> Result<Bytes> + Send>;

/// A small file as it was when it was read.
#[derive(Clone)]
pub(crate) struct Revision {
    pub bytes: Bytes,
}

/// A file in a listing.
pub(crate) struct Listed {
    /// Its path from the root of the store.
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// Keeps other writers out for as long as it lives.
pub(crate) type Lock = Box<dyn Send + Sync>;

/// Files under one root, named by relative paths with `/`. Calls block, and errors name the file.
pub(crate) trait Store: Send + Sync {
    /// How a message names a file, or with `""` the root. It holds no secret.
    fn locate(&self, name: &str) -> String;

    /// The folder, if the files are on this machine.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// A whole file, or `None` if there is none. One of more than `limit` bytes is a data error.
    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>>;

    /// Starts to read exactly `range`. A file that is missing or too short is a data error.
    fn fetch(&self, name: &str, range: Range<u64>) -> Fetch;

    /// The length of a file, or `None` if there is none.
    fn size(&self, name: &str) -> Result<Option<u64>>;

    /// The files under `folder`, at any depth, sorted by name.
    fn list(&self, folder: &str) -> Result<Vec<Listed>>;

    /// Starts a file whose name may depend on what it will hold.
    fn create(&self) -> Result<Box<dyn NewFile>>;

    /// Writes a small file in one durable step.
    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let mut file = self.create()?;
        file.write(bytes)?;
        file.finish(name)
    }

    /// As [`Self::put`], but only if the file is still `expected`. Says whether it was.
    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool>;

    /// Removes files. One that is not there is no error.
    fn delete(&self, names: &[String]) -> Result<()>;

    /// Keeps other writers out, where the store can. Fails with a conflict if one is at work.
    fn lock(&self) -> Result<Option<Lock>> {
        Ok(None)
    }
}

/// A file that nobody sees until it is finished. Dropping it leaves nothing behind.
pub(crate) trait NewFile: Send {
    fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes the file durable under `name`, in place of any other of that name.
    fn finish(self: Box<Self>, name: &str) -> Result<()>;
}

/// The store whose root is `location`.
pub(crate) fn open(location: &OsStr, _context: &Context) -> Result<Arc<dyn Store>> {
    if location.is_empty() {
        return Err(Error::usage("the name of a dataset is empty"));
    }
    if location.to_string_lossy().contains("://") {
        return Err(Error::usage("this build reads and writes local folders only"));
    }
    Ok(Arc::new(LocalStore::new(location.into())))
}

/// The error for a file that a manifest names and a store lacks.
pub(crate) fn missing(place: String) -> Error {
    Error::data("the file is missing").at(place)
}
