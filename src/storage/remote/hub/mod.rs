//! Dataset repositories on the Hugging Face Hub, for reading only.
//!
//! A context reads each revision at one commit. Nothing in a commit changes, so what has been listed also
//! answers later questions, which spares requests that the Hub would count against its rate limits.

mod client;
mod login;
mod url;

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
pub(super) use client::Hub;
pub(super) use login::Token;

pub(crate) use self::url::{HubUrl, is_hub, takes_revision};
use self::url::{at_commit, is_commit};
use super::RemoteStore;
use super::address::{Address, join};
use super::failure::if_present;
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::Pending;
use crate::base::process::lock;
use crate::storage::{Context, Listed, NewFile, Pinned, Revision, Store, Tuning};

/// The commits that a context reads, by repository and revision. A failure is kept too, so that it is waited for once.
#[derive(Default)]
pub(crate) struct Commits(Mutex<BTreeMap<RepositoryAndRevision, Result<Arc<Commit>>>>);

type RepositoryAndRevision = (String, String);

struct Commit {
    id: String,
    /// By folder: all files under it, sorted by their paths in the repository.
    listings: Mutex<HashMap<String, Arc<[Listed]>>>,
}

pub(in crate::storage) struct HubStore {
    remote: RemoteStore,
    commit: Arc<Commit>,
    /// The store's root in the repository.
    path: String,
}

fn read_only() -> Error {
    Error::usage("the Hub can only be read").with_help(
        "write to a folder, and publish that with `hf upload OWNER/NAME FOLDER --repo-type dataset`",
    )
}

/// Fails if `location` is on the Hub, before any work is done for it.
pub(crate) fn refuse_hub(location: &OsStr) -> Result<()> {
    match location.to_str().filter(|_| is_hub(location)) {
        Some(url) => HubUrl::parse(url).and(Err(read_only().at(url))),
        None => Ok(()),
    }
}

impl Commits {
    fn pin(&self, url: &HubUrl<'_>, context: &Context) -> Result<Arc<Commit>> {
        let key = (url.repository.to_owned(), url.revision.clone());
        let ask = |(repository, revision): &(String, String)| {
            let mut id = revision.clone();
            // A commit needs no request, which counts where each of many workers opens a dataset.
            if !is_commit(revision) {
                let remote = RemoteStore {
                    address: Address::on_hub(url.root, repository, "")?,
                    context: context.clone(),
                };
                let revision = revision.clone();
                let request = remote.request("", |backend, repository| async move {
                    backend.hub()?.commit(&repository, &revision).await
                });
                id = request.wait()?;
                context.observer.note(&format!("{} is read as {}", url.root, at_commit(repository, &id)));
            }
            Ok(Arc::new(Commit { id, listings: Mutex::default() }))
        };
        lock(&self.0).entry(key).or_insert_with_key(ask).clone()
    }

    /// `location` with the commit at which it was read, if it is on the Hub.
    pub fn pinned(&self, location: &OsStr) -> OsString {
        let pin = |url: &str| {
            let HubUrl { repository, revision, path, .. } = HubUrl::parse(url).ok()?;
            let commit = lock(&self.0).get(&(repository.to_owned(), revision))?.clone().ok()?;
            Some(join(&at_commit(repository, &commit.id), path))
        };
        location.to_str().filter(|_| is_hub(location)).and_then(pin).map_or(location.into(), OsString::from)
    }

    /// The URL of each commit.
    pub fn urls(&self) -> Vec<String> {
        let commits = lock(&self.0);
        let urls = commits
            .iter()
            .map(|((repository, _), commit)| Some(at_commit(repository, &commit.as_ref().ok()?.id)));
        urls.flatten().collect()
    }
}

impl Commit {
    /// The listing of `folder` or of a folder around it, if there is one.
    fn listing(&self, folder: &str) -> Option<Arc<[Listed]>> {
        let listings = lock(&self.listings);
        let mut folders = folder.match_indices('/').map(|(at, _)| &folder[..at]).chain([folder, ""]);
        folders.find_map(|folder| listings.get(folder).cloned())
    }
}

impl HubStore {
    pub fn open(url: &str, context: &Context) -> Result<Self> {
        let url = HubUrl::parse(url)?;
        let commit = context.commits.pin(&url, context)?;
        let address = Address::on_hub(url.root, &join(url.repository, &commit.id), url.path)?;
        Ok(Self {
            remote: RemoteStore { address, context: context.clone() },
            commit,
            path: url.path.to_owned(),
        })
    }

    /// Each page is a request of its own, so that a failure repeats only that page.
    fn list_pages(&self, folder: &str) -> Result<Arc<[Listed]>> {
        let (mut files, mut next) = (Vec::new(), Some("recursive=true".to_owned()));
        while let Some(query) = next {
            let is_first = files.is_empty();
            let request = self.remote.request(folder, move |backend, key| async move {
                let page = backend.hub()?.page(&key, &query).await;
                // The folder may not be there. A later page has to be, or files would be left out.
                if is_first { if_present(page).map(Option::unwrap_or_default) } else { page }
            });
            let page;
            (page, next) = request.wait()?;
            files.push(page);
        }
        let mut files = files.concat();
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files.into())
    }

    /// What [`Store::stat`] would give, if the listings so far tell.
    fn listed(&self, name: &str) -> Option<Option<Listed>> {
        let path = join(&self.path, name);
        let is_folder = |files: &Arc<[Listed]>| files.first().is_some_and(|file| file.name != path);
        if path.is_empty() || lock(&self.commit.listings).get(&path).is_some_and(is_folder) {
            return Some(None);
        }
        let files = self.commit.listing(path.rsplit_once('/').unwrap_or_default().0)?;
        let found = files.binary_search_by(|file| file.name.cmp(&path)).ok();
        Some(found.map(|at| Listed { name: name.to_owned(), ..files[at].clone() }))
    }

    fn refuse<T>(&self) -> Result<T> {
        Err(read_only().at(self.locate("")))
    }
}

impl Store for HubStore {
    fn locate(&self, name: &str) -> String {
        self.remote.locate(name)
    }

    fn full_name(&self, name: &str) -> String {
        self.remote.address.key(name)
    }

    fn tuning(&self) -> Tuning {
        self.remote.tuning()
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>> {
        self.remote.read(name, limit)
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        self.remote.fetch(name, range)
    }

    fn fetch_pinned(&self, file: &Arc<Pinned>, range: Range<u64>) -> Pending<Bytes> {
        self.remote.fetch_pinned(file, range)
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        self.start_stat(name).wait()
    }

    fn start_stat(&self, name: &str) -> Pending<Option<Listed>> {
        let known = self.listed(name).map(|file| Pending::new(std::future::ready(Ok(file))));
        known.unwrap_or_else(|| self.remote.start_stat(name))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let path = join(&self.path, folder);
        let files = match self.commit.listing(&path) {
            Some(files) => files,
            None => {
                let files = self.list_pages(folder)?;
                lock(&self.commit.listings).insert(path.clone(), files.clone());
                files
            }
        };
        let prefix = |path: &str| if path.is_empty() { String::new() } else { format!("{path}/") };
        let (inside, root) = (prefix(&path), prefix(&self.path));
        let files = files[files.partition_point(|file| file.name < inside)..].iter();
        let relative = |file: &Listed| Listed { name: file.name[root.len()..].to_owned(), ..file.clone() };
        Ok(files.take_while(|file| file.name.starts_with(&inside)).map(relative).collect())
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        self.refuse()
    }

    fn create_as(&self, _: &str, _: u64, _: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        self.refuse()
    }

    fn swap(&self, _: &str, _: Option<&Revision>, _: Bytes) -> Result<bool> {
        self.refuse()
    }

    fn delete(&self, _: &[String]) -> Result<()> {
        self.refuse()
    }
}
