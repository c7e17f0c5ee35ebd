//! Where an export goes, so that it is never seen half written.
//!
//! One file appears in one step. In a folder, the file that readers open first is a placeholder
//! that they all refuse, for as long as the others are coming and going. On this machine that is
//! an instant, because parts wait in a hidden folder. A bucket cannot rename, so there it is the
//! whole export.

use std::ffi::OsStr;
use std::sync::Arc;

use bytes::Bytes;
use shardctl_format::manifest::CURRENT_FILE;

use super::format::{Format, MDS_INDEX};
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::storage::{self, Context, Listed, Lock, NewFile, Store, UNFINISHED_FOLDER};

const PLACEHOLDER: &[u8] = b"This export is not finished. Run `shardctl export --overwrite` again.\n";
const WAITING_PREFIX: &str = "export-";

pub(super) struct Output {
    store: Arc<dyn Store>,
    /// The format of the parts, unless the output is one file.
    parts: Option<Format>,
    overwrite: bool,
    /// The name of the file that makes the export whole, and the file once it is written.
    first: (String, Option<Box<dyn NewFile>>),
    current: Option<Box<dyn NewFile>>,
    ended_files: usize,
    /// The parts that are in the store: their names there, and the names that they should have.
    stored: Vec<(String, String)>,
    /// The files of the export that this one replaces.
    replaced: Vec<String>,
    has_placeholder: bool,
    bytes: u64,
    _lock: Option<Lock>,
}

/// A folder that an export may write into, its lock, and the files that it has.
type Claimed = (Arc<dyn Store>, Option<Lock>, Vec<Listed>);

pub(super) fn claim_folder(path: &OsStr, overwrite: bool, context: &Context) -> Result<Claimed> {
    let store = storage::open(path, context)?;
    let refuse = |cause| Error::usage(cause).at(store.locate(""));
    if store.obstacle("").is_some_and(|found| !found.is_dir()) {
        return Err(refuse("the export would be a folder of parts, and this is a file"));
    }
    if store.size(CURRENT_FILE)?.is_some() {
        return Err(refuse("this folder holds a dataset").with_help("export to a folder of its own"));
    }
    let (lock, existing) = (store.lock()?, store.list("")?);
    if !overwrite && existing.iter().any(|file| !file.name.starts_with('.')) {
        return Err(
            refuse("the folder is not empty").with_help("--overwrite replaces an earlier export in it")
        );
    }
    Ok((store, lock, existing))
}

impl Output {
    fn new(store: Arc<dyn Store>, parts: Option<Format>, first: String, overwrite: bool) -> Self {
        Self {
            store,
            parts,
            overwrite,
            first: (first, None),
            current: None,
            ended_files: 0,
            stored: Vec::new(),
            replaced: Vec::new(),
            has_placeholder: false,
            bytes: 0,
            _lock: None,
        }
    }

    pub fn file(folder: &OsStr, name: String, overwrite: bool, context: &Context) -> Result<Self> {
        let store = storage::open(folder, context)?;
        if store.obstacle(&name).is_some_and(|found| found.is_dir()) {
            let error = Error::usage("this is a folder, and the name says to write one file");
            return Err(error
                .at(store.locate(&name))
                .with_help("end the name with `/` to write parts in it"));
        }
        let output = Self::new(store, None, name, overwrite);
        output.refuse_existing_file().map(|()| output)
    }

    pub fn folder(path: &OsStr, format: Format, overwrite: bool, context: &Context) -> Result<Self> {
        let (store, lock, existing) = claim_folder(path, overwrite, context)?;
        let (hidden, found): (Vec<_>, Vec<_>) =
            existing.into_iter().map(|file| file.name).partition(|name| name.starts_with('.'));
        let abandoned = |name: &String| name.starts_with(&waiting_name(""));
        store.delete(&hidden.into_iter().filter(abandoned).collect::<Vec<_>>())?;

        let has_mds =
            format == Format::Mds || found.iter().any(|name| Format::of_part(name) == Some(Format::Mds));
        let (replaced, others): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|name| Format::of_part(name).is_some() || has_mds && name == MDS_INDEX);
        if !others.is_empty() {
            context.observer.warn(&format!("these files are no export's, and stay: {}", listed(others)));
        }
        let mut output = Self::new(store, Some(format), format.first_file(), overwrite);
        (output.replaced, output._lock) = (replaced, lock);
        Ok(output)
    }

    pub fn place(&self) -> String {
        self.store.locate(if self.parts.is_some() { "" } else { &self.first.0 })
    }

    fn refuse_existing_file(&self) -> Result<()> {
        if self.parts.is_none() && !self.overwrite && self.store.size(&self.first.0)?.is_some() {
            return Err(Error::usage("the file exists")
                .at(self.place())
                .with_help("--overwrite replaces it"));
        }
        Ok(())
    }

    fn take_or_create(&mut self) -> Result<Box<dyn NewFile>> {
        self.current.take().map_or_else(|| self.store.create(), Ok)
    }

    /// Adds to the current file.
    pub fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.bytes += bytes.len() as u64;
        let file = self.take_or_create()?;
        self.current.insert(file).write(bytes)
    }

    pub fn end_file(&mut self) -> Result<()> {
        let file = self.take_or_create()?;
        let name = self.parts.map(|format| format.file_name(self.ended_files));
        self.ended_files += 1;
        let Some(name) = name.filter(|name| *name != self.first.0) else {
            self.first.1 = Some(file);
            return Ok(());
        };
        let stored = match self.store.tuning().renames {
            true => waiting_name(&self.ended_files.to_string()),
            false => self.make_way().map(|()| name.clone())?,
        };
        self.stored.push((stored.clone(), name));
        file.finish(&stored)
    }

    /// Puts up the placeholder, and takes away the export that this one replaces.
    fn make_way(&mut self) -> Result<()> {
        if !self.has_placeholder {
            self.store.put(&self.first.0, Bytes::from_static(PLACEHOLDER))?;
            self.has_placeholder = true;
            self.replaced.retain(|name| *name != self.first.0);
            self.store.delete(&self.replaced)?;
        }
        Ok(())
    }

    /// Makes the export whole, with `index` if its format has one. Gives its files and bytes.
    pub fn finish(mut self, index: Option<Bytes>) -> Result<(u64, u64)> {
        if let Some(index) = index {
            self.write(index)?;
            self.first.1 = self.current.take();
        }
        let first = self.first.1.take().expect("an export has a part or an index");
        if self.parts.is_some() {
            self.make_way()?;
        }
        for (stored, name) in self.stored.iter_mut().filter(|(stored, name)| stored != name) {
            self.store.rename(stored, name)?;
            stored.clone_from(name);
        }
        // It may have come while the export ran.
        self.refuse_existing_file()?;
        first.finish(&self.first.0)?;
        self.has_placeholder = false;
        Ok((self.stored.drain(..).len() as u64 + 1, self.bytes))
    }
}

/// It has no extension, so that no glob for parts finds it.
fn waiting_name(number: &str) -> String {
    format!("{UNFINISHED_FOLDER}/{WAITING_PREFIX}{number}")
}

impl Drop for Output {
    /// Tidying is best effort. The placeholder stays for as long as any part does.
    fn drop(&mut self) {
        (self.current, self.first.1) = (None, None);
        let mut parts: Vec<_> = self.stored.drain(..).map(|(stored, _)| stored).collect();
        if self.has_placeholder {
            parts.append(&mut self.replaced);
        }
        if (parts.is_empty() || self.store.delete(&parts).is_ok()) && self.has_placeholder {
            let _ = self.store.delete(std::slice::from_ref(&self.first.0));
        }
        self.store.tidy();
    }
}
