//! Files under one root, on this machine or in a bucket.

use std::ffi::OsString;
use std::fs;
use std::io::{BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;
use serde_json::json;
use shardctl_format::Hash;

use crate::base::error::{At, Error, Result};
use crate::base::parallel::Pending;
use crate::input::remote::ReadAhead;
use crate::input::source::{LocalFile, Source, fingerprint_of};
use crate::storage::{Listed, Pinned, Store};

#[derive(Clone)]
pub(in crate::input) struct Entry {
    /// From the root.
    pub path: PathBuf,
    pub size: u64,
    pub fingerprint: Option<Hash>,
    /// Set for a file in a store.
    pinned: Option<Arc<Pinned>>,
}

enum Root {
    Local(PathBuf),
    Remote { url: String, store: Arc<dyn Store>, read_ahead: ReadAhead },
}

pub(in crate::input) struct Listing {
    /// How a message names the root.
    pub name: String,
    root: Root,
    pub files: Vec<Entry>,
    /// The hidden folders, and what is neither file nor folder.
    pub unlisted: Vec<PathBuf>,
}

fn entry(root: &Path, path: &Path, file: &fs::Metadata) -> Result<Entry> {
    let fingerprint = Some(fingerprint_of(path, file)?);
    Ok(Entry {
        path: path.strip_prefix(root).unwrap_or(path).into(),
        size: file.len(),
        fingerprint,
        pinned: None,
    })
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn order(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

impl Listing {
    fn local(root: &Path) -> Self {
        let name = if root.as_os_str().is_empty() { ".".into() } else { root.display().to_string() };
        Self { name, root: Root::Local(root.into()), files: Vec::new(), unlisted: Vec::new() }
    }

    /// The files at any depth under `folder`, sorted, except those under `output`.
    pub(super) fn of_folder(folder: &Path, output: Option<&Path>) -> Result<Self> {
        let mut listing = Self::local(folder);
        let mut walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        while let Some(found) = walk.next() {
            let found = match found {
                // Editors leave hidden links that lead nowhere.
                Err(error) if error.path().is_some_and(|path| path != folder && is_hidden(path)) => {
                    listing.unlisted.extend(error.path().map(relative));
                    continue;
                }
                found => found.map_err(|error| walk_error(error, folder))?,
            };
            let (path, kind) = (found.path(), found.file_type());
            if kind.is_file() {
                listing.files.push(entry(folder, path, &fs::metadata(path).at(path.display())?)?);
            } else if !kind.is_dir() {
                listing.unlisted.push(relative(path));
            } else if is_hidden(path) {
                listing.unlisted.push(relative(path));
                walk.skip_current_dir();
            } else if output.is_some() && path.canonicalize().ok().as_deref() == output {
                walk.skip_current_dir();
            }
        }
        listing.sort();
        Ok(listing)
    }

    /// These files in this order, under the deepest folder that holds them all.
    pub(super) fn of_files(paths: &[PathBuf]) -> Result<Self> {
        let mut folders = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let root = folders.find(|folder| paths.iter().all(|path| path.starts_with(folder)));
        let root = root.unwrap_or(Path::new(""));
        let files = paths.iter().map(|path| entry(root, path, &fs::metadata(path).at(path.display())?));
        Ok(Self { files: files.collect::<Result<_>>()?, ..Self::local(root) })
    }

    /// These files of `store`, whose root is `url`, in this order.
    pub(super) fn of_store(
        url: &str,
        store: Arc<dyn Store>,
        files: Vec<Listed>,
        read_ahead: ReadAhead,
    ) -> Self {
        let entry = |file: Listed| {
            let (size, place) = (file.size, store.locate(&file.name));
            let fingerprint =
                file.tag.as_ref().map(|tag| Hash::of(format!("{size} {} {place}", json!(tag)).as_bytes()));
            Entry {
                path: file.name.clone().into(),
                size,
                fingerprint,
                pinned: Some(Pinned::new(file).into()),
            }
        };
        let (name, files) = (store.locate(""), files.into_iter().map(entry).collect());
        Self { name, root: Root::Remote { url: url.into(), store, read_ahead }, files, unlisted: Vec::new() }
    }

    /// Whether there is anything at `path`, listed or not. `None` if it would take a request to tell.
    pub(super) fn exists(&self, path: &Path) -> Option<bool> {
        if let Root::Local(root) = &self.root { Some(root.join(path).exists()) } else { None }
    }

    pub fn store(&self) -> Option<&dyn Store> {
        if let Root::Remote { store, .. } = &self.root { Some(store.as_ref()) } else { None }
    }

    fn local_file(&self, file: &Entry) -> LocalFile {
        LocalFile { path: self.location(&file.path).into(), fingerprint: file.fingerprint }
    }

    /// Whether the store keeps `file` packed, so that its listed size is not that of its content.
    /// In a bucket this takes a request, since no listing tells.
    pub fn is_packed(&self, file: &Entry) -> Result<bool> {
        let Some((store, pinned)) = self.store().zip(file.pinned.as_ref()) else { return Ok(false) };
        store.fetch_pinned(pinned, 0..file.size.min(1)).wait().map(|_| pinned.is_packed())
    }

    /// Starts to read all of `file`. If the store keeps it packed, it is unpacked until it exceeds `limit`.
    pub fn fetch(&self, file: &Entry, limit: u64) -> Pending<Bytes> {
        let range = 0..file.size;
        let Some((store, pinned)) = self.store().zip(file.pinned.clone()) else {
            let file = self.local_file(file);
            return Pending::new(async move { file.read(range) });
        };
        let (fetch, place) = (store.fetch_pinned(&pinned, range), self.locate(&file.path));
        Pending::new(async move {
            let (stored, mut unpacked) = (fetch.await?, Vec::new());
            if !pinned.is_packed() {
                return Ok(stored);
            }
            MultiGzDecoder::new(&*stored).take(limit + 1).read_to_end(&mut unpacked).at(place)?;
            Ok(unpacked.into())
        })
    }

    /// By the bytes of whole paths, as a bucket lists them.
    fn sort(&mut self) {
        self.files.sort_unstable_by(|a, b| order(&a.path).cmp(order(&b.path)));
        self.unlisted.sort_unstable();
    }

    /// The file at `path` in a sorted listing. No name can lead out of the root this way.
    pub(super) fn find(&self, path: &Path) -> Option<&Entry> {
        self.files.binary_search_by(|file| order(&file.path).cmp(order(path))).ok().map(|at| &self.files[at])
    }

    /// How a message names `path`.
    pub fn locate(&self, path: &Path) -> String {
        match &self.root {
            Root::Local(root) => root.join(path).display().to_string(),
            Root::Remote { store, .. } => store.locate(&path.to_string_lossy()),
        }
    }

    /// The name under which the folder at `path` can be opened.
    pub(super) fn location(&self, path: &Path) -> OsString {
        match &self.root {
            Root::Local(root) => root.join(path).into(),
            // A key may start with a slash, and must not become a path on this machine.
            Root::Remote { url, .. } => format!("{}/{}", url.trim_end_matches('/'), path.display()).into(),
        }
    }

    pub fn source(&self, file: &Entry) -> Source {
        match (&self.root, &file.pinned) {
            (Root::Remote { store, read_ahead, .. }, Some(pinned)) => {
                let remote = read_ahead.add(store.clone(), pinned.clone());
                Source::remote(self.locate(&file.path), remote, file.fingerprint)
            }
            _ => Source::file(self.local_file(file), file.size),
        }
    }

    /// Whether `file` is the one that has the canonical path `other`.
    pub(super) fn is_same_file(&self, file: &Entry, other: &Path) -> bool {
        matches!(&self.root, Root::Local(root) if root.join(&file.path).canonicalize().is_ok_and(|path| path == other))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, file: &Entry) -> Result<T> {
        let source = self.source(file);
        serde_json::from_reader(BufReader::new(source.stream(0)?))
            .map_err(std::io::Error::from)
            .at(&source.name)
    }
}

pub(super) fn walk_error(error: walkdir::Error, folder: &Path) -> Error {
    let failure = match error.io_error() {
        None => Error::data("the link leads to a folder that holds it"),
        Some(cause) if cause.kind() == ErrorKind::NotFound => Error::data("the link leads nowhere"),
        Some(cause) => Error::environment(cause),
    };
    failure.at(error.path().unwrap_or(folder).display()).with_source(error)
}
