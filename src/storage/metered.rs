//! A store that counts what is written to it, and for a dry run throws that away.

use std::fs::FileType;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::{Listed, NewFile, Revision, Store, Tuning, UNFINISHED_FOLDER};
use crate::base::error::Result;
use crate::base::observer::Observer;
use crate::base::parallel::Pending;

pub(crate) struct Metered {
    inner: Arc<dyn Store>,
    written: Arc<AtomicU64>,
    is_dry_run: bool,
}

struct MeteredFile {
    inner: Option<Box<dyn NewFile>>,
    size: u64,
    written: Arc<AtomicU64>,
}

impl Metered {
    pub fn new(inner: Arc<dyn Store>, is_dry_run: bool) -> Arc<Self> {
        Arc::new(Self { inner, written: Arc::default(), is_dry_run })
    }

    /// The bytes of the files that were finished, apart from a writer's progress files.
    pub fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }

    fn file(&self, create: impl FnOnce() -> Result<Box<dyn NewFile>>) -> Result<Box<dyn NewFile>> {
        let inner = (!self.is_dry_run).then(create).transpose()?;
        Ok(Box::new(MeteredFile { inner, size: 0, written: self.written.clone() }))
    }
}

fn count(written: &AtomicU64, name: &str, size: u64) {
    written.fetch_add(if name.starts_with(UNFINISHED_FOLDER) { 0 } else { size }, Relaxed);
}

impl NewFile for MeteredFile {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        self.inner.as_mut().map_or(Ok(()), |file| file.write(bytes))
    }

    fn finish(self: Box<Self>, name: &str) -> Result<()> {
        count(&self.written, name, self.size);
        self.inner.map_or(Ok(()), |file| file.finish(name))
    }
}

impl Store for Metered {
    fn locate(&self, name: &str) -> String {
        self.inner.locate(name)
    }

    fn tuning(&self) -> Tuning {
        self.inner.tuning()
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>> {
        self.inner.read(name, limit)
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        self.inner.fetch(name, range)
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        self.inner.stat(name)
    }

    fn obstacle(&self, name: &str) -> Option<FileType> {
        self.inner.obstacle(name)
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.inner.list(folder)
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        self.file(|| self.inner.create())
    }

    fn create_as(&self, name: &str, size: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        self.file(|| self.inner.create_as(name, size, progress))
    }

    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        count(&self.written, name, bytes.len() as u64);
        if self.is_dry_run { Ok(()) } else { self.inner.put(name, bytes) }
    }

    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        count(&self.written, name, bytes.len() as u64);
        if self.is_dry_run { Ok(true) } else { self.inner.swap(name, expected, bytes) }
    }

    fn ignores_conditions(&self, name: &str, stale: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        if self.is_dry_run { Ok(false) } else { self.inner.ignores_conditions(name, stale, bytes) }
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        if self.is_dry_run { Ok(()) } else { self.inner.delete(names) }
    }
}
