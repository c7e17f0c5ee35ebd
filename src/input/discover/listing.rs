//! Files under one root: a folder on this machine, a prefix in a bucket, or an archive.

use std::ffi::OsString;
use std::fs;
use std::io::{BufReader, ErrorKind, Read};
use std::num::NonZeroU64;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use object_store::path::PathPart;
use serde::de::DeserializeOwned;
use serde_json::json;
use shardctl_format::Hash;

use super::archive::Member;
use crate::base::error::{At, Error, Result};
use crate::base::parallel::{Job, Pending, Pool};
use crate::input::hash_of;
use crate::input::remote::ReadAhead;
use crate::input::source::{LocalFile, Source, fingerprint_of, short_fingerprint};
use crate::storage::{Listed, Pinned, Store};

const FILES_A_JOB: usize = 64;

/// It is kept small, since there may be millions.
#[derive(Clone)]
pub(in crate::input) struct Entry {
    /// From the root.
    pub path: Box<Path>,
    pub size: u64,
    /// Changes whenever the file at this path may have. `None` if that cannot be told.
    pub fingerprint: Option<NonZeroU64>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Local,
    Remote(Arc<Pinned>),
    Member(Box<Member>),
}

#[derive(Clone)]
enum Root {
    Local { path: PathBuf, absolute: PathBuf },
    Remote { url: String, store: Arc<dyn Store>, read_ahead: ReadAhead },
    Archive(Source),
}

#[derive(Clone)]
pub(in crate::input) struct Listing {
    /// How a message names the root.
    pub name: String,
    root: Root,
    pub files: Vec<Entry>,
    /// The hidden folders, and what is neither file nor folder.
    pub unlisted: Vec<PathBuf>,
    /// Whether `files` are all files under the root, sorted.
    pub is_whole: bool,
}

impl Entry {
    fn local(path: &Path, file: &fs::Metadata) -> Self {
        Self { path: path.into(), size: file.len(), fingerprint: fingerprint_of(file), place: Place::Local }
    }

    fn all_under(root: &Path, paths: &[PathBuf]) -> Result<Vec<Self>> {
        let entry = |path: &PathBuf| {
            Ok(Self::local(path.strip_prefix(root).unwrap_or(path), &fs::metadata(path).at(path.display())?))
        };
        paths.iter().map(entry).collect()
    }

    fn remote(file: Listed) -> Self {
        let (path, size) = (Path::new(&file.name).into(), file.size);
        let fingerprint =
            file.tag.as_ref().and_then(|tag| short_fingerprint(format!("{size} {tag}").as_bytes()));
        Self { path, size, fingerprint, place: Place::Remote(Pinned::new(file).into()) }
    }
}

pub(super) fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Files are sorted by the bytes of their whole paths, as a bucket lists them.
fn order(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

impl Listing {
    fn new(name: String, root: Root, files: Vec<Entry>) -> Self {
        Self { name, root, files, unlisted: Vec::new(), is_whole: false }
    }

    /// The folder `root`, of which nothing is listed.
    pub fn local(root: &Path) -> Self {
        let name = if root.as_os_str().is_empty() { ".".into() } else { root.display().to_string() };
        let absolute = std::path::absolute(Path::new(".").join(root)).unwrap_or_else(|_| root.into());
        Self::new(name, Root::Local { path: root.into(), absolute }, Vec::new())
    }

    /// Some of its files.
    pub(super) fn with_files(&self, files: Vec<Entry>) -> Self {
        Self::new(self.name.clone(), self.root.clone(), files)
    }

    /// Takes its files for all that there are.
    pub(super) fn make_whole(&mut self) {
        self.files.sort_unstable_by(|a, b| order(&a.path).cmp(order(&b.path)));
        self.is_whole = true;
    }

    /// The files at any depth under `folder`, sorted, except those under `output`.
    pub(super) fn of_folder(folder: &Path, output: Option<&Path>, pool: &Pool) -> Result<Self> {
        let mut listing = Self::local(folder);
        let mut walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        let mut next_job = || {
            let mut files = Vec::new();
            while files.len() < FILES_A_JOB
                && let Some(found) = walk.next()
            {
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
                    files.push(found.into_path());
                } else if !kind.is_dir() {
                    listing.unlisted.push(relative(path));
                } else if is_hidden(path) {
                    listing.unlisted.push(relative(path));
                    walk.skip_current_dir();
                } else if output.is_some() && path.canonicalize().ok().as_deref() == output {
                    walk.skip_current_dir();
                }
            }
            let root = folder.to_owned();
            Ok((!files.is_empty()).then(|| Job::new(0, move || Entry::all_under(&root, &files))))
        };
        // Asking for each file's size takes far longer than finding its name.
        for files in pool.run(std::iter::from_fn(|| next_job().transpose())) {
            listing.files.extend(files?);
        }
        listing.make_whole();
        listing.unlisted.sort_unstable();
        Ok(listing)
    }

    /// These files in this order, under the deepest folder that holds them all.
    pub(super) fn of_files(paths: &[PathBuf]) -> Result<Self> {
        let mut folders = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        let root = folders.find(|folder| paths.iter().all(|path| path.starts_with(folder)));
        let root = root.unwrap_or(Path::new(""));
        Ok(Self { files: Entry::all_under(root, paths)?, ..Self::local(root) })
    }

    /// These files of `store`, whose root is `url`, in this order.
    pub fn of_store(url: &str, store: Arc<dyn Store>, files: Vec<Listed>, read_ahead: ReadAhead) -> Self {
        let (name, files) = (store.locate(""), files.into_iter().map(Entry::remote).collect());
        Self::new(name, Root::Remote { url: url.into(), store, read_ahead }, files)
    }

    /// The last of the `members` of `archive` that has each path, and the paths that several have.
    pub(super) fn of_archive(
        archive: Source,
        members: Vec<(Box<Path>, u64, Member)>,
    ) -> (Self, Vec<Box<Path>>) {
        let fingerprint = archive.fingerprint.and_then(|whole| short_fingerprint(&whole.0));
        let entry =
            |(path, size, member)| Entry { path, size, fingerprint, place: Place::Member(Box::new(member)) };
        let (mut files, mut repeated) = (Vec::from_iter(members.into_iter().rev().map(entry)), Vec::new());
        files.sort_by(|a, b| order(&a.path).cmp(order(&b.path)));
        files.dedup_by(|earlier, last| {
            repeated.extend((earlier.path == last.path).then(|| last.path.clone()));
            earlier.path == last.path
        });
        (
            Self { is_whole: true, ..Self::new(archive.name.to_string(), Root::Archive(archive), files) },
            repeated,
        )
    }

    pub(super) fn is_archive(&self) -> bool {
        matches!(self.root, Root::Archive(_))
    }

    /// Whether `file` is a member of an archive that would be unpacked outside its folder.
    pub fn leads_out(&self, file: &Entry) -> bool {
        self.is_archive() && file.path.components().any(|step| !matches!(step, Component::Normal(_)))
    }

    /// Where `path` lies, if the root is a folder on this machine.
    pub fn local_path(&self, path: &Path) -> Option<PathBuf> {
        if let Root::Local { path: root, .. } = &self.root { Some(root.join(path)) } else { None }
    }

    /// Whether there is anything at `path`, listed or not. `None` unless the root is on this machine.
    pub fn exists(&self, path: &Path) -> Option<bool> {
        self.local_path(path).map(|path| path.exists())
    }

    /// Starts to look for the file at `path`, listed or not.
    pub fn look_up(&self, path: PathBuf) -> Pending<Option<Entry>> {
        let found = match &self.root {
            Root::Local { path: root, .. } => match fs::metadata(root.join(&path)) {
                Ok(file) => Ok(file.is_file().then(|| Entry::local(&path, &file))),
                Err(error) if !leads_nowhere(&error) => Err(error).at(self.locate(&path)),
                Err(_) => Ok(None),
            },
            Root::Remote { store, .. } if !self.is_whole => {
                let key = path.to_string_lossy();
                // A bucket cannot be asked for such a key.
                if key.split('/').any(|part| PathPart::parse(part).is_err())
                    || key.is_empty()
                    || key.starts_with('/')
                {
                    return Pending::new(async { Ok(None) });
                }
                let asking = store.start_stat(&key);
                return Pending::new(async { Ok(asking.await?.map(Entry::remote)) });
            }
            _ => Ok(self.find(&path).cloned()),
        };
        Pending::new(std::future::ready(found))
    }

    /// Whether the store keeps `file` packed, so that its listed size is not that of its content.
    /// In a bucket this takes a request, since no listing tells.
    pub fn is_packed(&self, file: &Entry) -> Result<bool> {
        let (Root::Remote { store, .. }, Place::Remote(pinned)) = (&self.root, &file.place) else {
            return Ok(false);
        };
        store.fetch_pinned(pinned, 0..file.size.min(1)).wait().map(|_| pinned.is_packed())
    }

    /// Starts to read all of `file`. If the store keeps it packed, it is unpacked until it exceeds `limit`.
    pub fn fetch(&self, file: &Entry, limit: u64) -> Pending<Bytes> {
        let range = 0..file.size;
        let (Root::Remote { store, .. }, Place::Remote(pinned)) = (&self.root, &file.place) else {
            if !self.is_archive() {
                let file = self.local_file(file);
                return Pending::new(async move { file.read(range) });
            }
            let (source, mut bytes) = (self.source(file), Vec::new());
            return Pending::new(async move {
                if source.size().is_some() {
                    return source.read_at(range);
                }
                // The archive may state any size, and memory that is never written to costs nothing.
                bytes.reserve_exact(usize::try_from(range.end).unwrap_or_default());
                source.stream(0)?.read_to_end(&mut bytes).at(&source.name)?;
                Ok(bytes.into())
            });
        };
        let (fetch, place, pinned) =
            (store.fetch_pinned(pinned, range), self.locate(&file.path), pinned.clone());
        Pending::new(async move {
            let (stored, mut unpacked) = (fetch.await?, Vec::new());
            if !pinned.is_packed() {
                return Ok(stored);
            }
            MultiGzDecoder::new(&*stored).take(limit + 1).read_to_end(&mut unpacked).at(place)?;
            Ok(unpacked.into())
        })
    }

    fn local_file(&self, file: &Entry) -> LocalFile {
        LocalFile { path: self.location(&file.path).into(), fingerprint: file.fingerprint }
    }

    /// Where the file at `path` is among the files of a sorted listing.
    pub fn position(&self, path: &Path) -> Option<usize> {
        self.files.binary_search_by(|file| order(&file.path).cmp(order(path))).ok()
    }

    /// The file at `path` in a sorted listing. No name can lead out of the root this way.
    pub(super) fn find(&self, path: &Path) -> Option<&Entry> {
        self.position(path).map(|at| &self.files[at])
    }

    /// How a message names `path`.
    pub fn locate(&self, path: &Path) -> String {
        match &self.root {
            Root::Remote { store, .. } => store.locate(&path.to_string_lossy()),
            _ => self.location(path).display().to_string(),
        }
    }

    /// The name under which the folder at `path` can be opened, unless it lies in an archive.
    pub(super) fn location(&self, path: &Path) -> OsString {
        match &self.root {
            Root::Local { path: root, .. } => root.join(path).into(),
            // A key may start with a slash, and must not become a path on this machine.
            Root::Remote { url, .. } => format!("{}/{}", url.trim_end_matches('/'), path.display()).into(),
            Root::Archive(archive) => format!("{}/{}", archive.name, path.display()).into(),
        }
    }

    /// Differs between places, and is the same for one place however its root was named.
    pub(super) fn full_name(&self, path: &Path) -> OsString {
        match &self.root {
            Root::Local { absolute, .. } => absolute.join(path).into(),
            Root::Remote { store, .. } => store.full_name(&path.to_string_lossy()).into(),
            Root::Archive(_) => self.locate(path).into(),
        }
    }

    /// Changes whenever any of its files may have.
    pub fn fingerprint(&self) -> Option<Hash> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.full_name(Path::new("")).as_encoded_bytes());
        for file in &self.files {
            hasher.update(&[0]).update(&file.fingerprint?.get().to_le_bytes()).update(order(&file.path));
        }
        Some(hasher.finalize().into())
    }

    pub fn source(&self, file: &Entry) -> Source {
        let fingerprint = || Some(hash_of(json!([file.fingerprint?, self.full_name(&file.path)])));
        match (&self.root, &file.place) {
            (Root::Remote { store, read_ahead, .. }, Place::Remote(pinned)) => {
                let remote = read_ahead.add(store.clone(), pinned.clone());
                Source::remote(self.locate(&file.path), remote, fingerprint())
            }
            (Root::Archive(archive), Place::Member(member)) => {
                member.source(archive, &self.locate(&file.path), file.size)
            }
            _ => Source::file(self.local_file(file), file.size, fingerprint()),
        }
    }

    /// Whether `file` is the one that has the canonical path `other`.
    pub(super) fn is_same_file(&self, file: &Entry, other: &Path) -> bool {
        self.local_path(&file.path).is_some_and(|path| path.canonicalize().is_ok_and(|path| path == other))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, file: &Entry) -> Result<T> {
        let source = self.source(file);
        serde_json::from_reader(BufReader::new(source.stream(0)?))
            .map_err(std::io::Error::from)
            .at(&source.name)
    }
}

/// Whether `error` says that there is no file at a path, or that none could have such a path.
fn leads_nowhere(error: &std::io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

pub(super) fn walk_error(error: walkdir::Error, folder: &Path) -> Error {
    let failure = match error.io_error() {
        None => Error::data("the link leads to a folder that holds it"),
        Some(cause) if cause.kind() == ErrorKind::NotFound => Error::data("the link leads nowhere"),
        Some(cause) => Error::environment(cause),
    };
    failure.at(error.path().unwrap_or(folder).display()).with_source(error)
}
