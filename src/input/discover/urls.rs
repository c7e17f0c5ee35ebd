//! Files, prefixes, patterns and datasets in a bucket or on a web server.

use std::ffi::OsStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use shardctl_format::manifest::CURRENT_FILE;

use super::containers::Container;
use super::patterns::{MATCHING, WILDCARDS, expand_braces, no_match, no_such_file};
use super::{Finder, Listing, waiting_pool};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::parallel::Job;
use crate::dataset::location::resolve;
use crate::input::Format;
use crate::storage::{self, Listed, Store};

/// A URL, split after the last folder that holds no pattern.
struct Url<'a> {
    folder: &'a str,
    rest: &'a str,
    /// With its `?`. Only a web server has one, and it may hold a secret.
    query: &'a str,
    is_web: bool,
}

impl<'a> Url<'a> {
    fn new(url: &'a str) -> Self {
        let is_web = url.get(..4).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http"));
        let (path, query) = url.split_at(url.find('?').filter(|_| is_web).unwrap_or(url.len()));
        let host = path.find("://").map_or(0, |at| at + 3);
        let root = path[host..].find('/').map_or(path.len(), |at| host + at);
        let is_special = |sign| sign == '{' || !is_web && WILDCARDS.contains(&sign);
        let plain = path[root..].find(is_special).map_or(path.len(), |at| root + at);
        // The root of a store cannot hold two slashes in a row, but the name of a file in it can.
        let plain = path[root..plain].find("//").filter(|_| !is_web).map_or(plain, |at| root + at);
        let (folder, rest) = path.split_at(path[root..plain].rfind('/').map_or(root, |at| root + at));
        Self { folder, rest: rest.strip_prefix('/').unwrap_or(rest), query, is_web }
    }

    fn with(&self, name: &str) -> String {
        format!("{}/{name}{}", self.folder, self.query)
    }

    fn stat(&self, store: &Arc<dyn Store>, name: &str) -> Job<Option<Listed>> {
        let name = if self.is_web { percent_decode_str(name).decode_utf8_lossy() } else { name.into() };
        let (store, name) = (store.clone(), name.into_owned());
        Job::new(0, move || if name.is_empty() || name.ends_with('/') { Ok(None) } else { store.stat(&name) })
    }
}

impl Finder<'_> {
    pub(super) fn add_url(&mut self, url: &str) -> Result<()> {
        self.end_loose_files()?;
        let url = Url::new(url);
        let root = url.with("");
        let (store, names) = (storage::open(root.as_ref(), self.context)?, expand_braces(url.rest)?);
        let pool = if names.len() > 1 { waiting_pool()? } else { self.context.pool.clone() };
        let is_bucket = !url.is_web && !storage::is_hub(root.as_ref());
        let (mut files, mut everything) = (Vec::new(), None);
        for (name, file) in names.iter().zip(pool.run(names.iter().map(|name| Ok(url.stat(&store, name))))) {
            // A web server may answer for a folder with a page or a refusal. So does S3 if we may not list.
            let may_be_folder = if url.is_web { Format::from_name(name).is_none() } else { file.is_err() };
            // Some tools mark a folder with an empty file of its name.
            let is_marker = |file: &Listed| {
                file.size == 0 && is_bucket && store.list(name).is_ok_and(|files| !files.is_empty())
            };
            if may_be_folder && self.holds_dataset(&url.with(name)).unwrap_or(false) {
                self.add_remote_files(&root, &store, std::mem::take(&mut files))?;
                self.add_dataset(url.with(name).as_ref())?;
            } else if let Some(file) = file?.filter(|file| !is_marker(file)) {
                files.push(file);
            } else if !url.is_web && name.contains(WILDCARDS) {
                let everything = match &mut everything {
                    Some(listed) => listed,
                    None => everything.insert(store.list("")?),
                };
                files.extend(matching(everything, name, &store.locate(name))?);
            } else if let Some(index) = self.index_of_prefix(name)
                && let Some(file) = (url.stat(&store, &index).run)()?
            {
                files.push(file);
            } else {
                self.add_remote_files(&root, &store, std::mem::take(&mut files))?;
                self.add_prefix(&url.with(name), url.is_web)?;
            }
        }
        self.add_remote_files(&root, &store, files)
    }

    pub(super) fn holds_dataset(&self, location: &str) -> Result<bool> {
        let store = storage::open(resolve(location.as_ref(), self.context).0, self.context)?;
        Ok(Container::Dataset.suits(self.options.format) && store.stat(CURRENT_FILE)?.is_some())
    }

    fn add_remote_files(&mut self, root: &str, store: &Arc<dyn Store>, files: Vec<Listed>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let listing = Listing::of_store(root, store.clone(), files, self.read_ahead.clone());
        self.add_named_files(listing)
    }

    fn add_prefix(&mut self, location: &str, is_web: bool) -> Result<()> {
        if self.holds_dataset(location)? {
            match self.add_dataset(location.as_ref()) {
                // Other tools write a manifest.json too, and the listing tells whose it is.
                Err(error)
                    if error.kind() == ErrorKind::Data
                        && resolve(location.as_ref(), self.context).1.is_none() => {}
                added => return added,
            }
        }
        let store = storage::open(OsStr::new(location), self.context)?;
        if is_web {
            let help = "a web server cannot be listed: name its files, as in part-{00..15}.jsonl";
            return Err(no_such_file(store.locate("")).with_help(help));
        }
        let mut files = store.list("")?;
        files.retain(|file| {
            self.output_url.as_ref().is_none_or(|output| !store.locate(&file.name).starts_with(output))
        });
        if files.is_empty() {
            return Err(no_such_file(store.locate("")));
        }
        let mut listing = Listing::of_store(location, store, files, self.read_ahead.clone());
        listing.is_whole = true;
        self.add_folder(listing)
    }
}

fn matching(files: &[Listed], pattern: &str, place: &str) -> Result<Vec<Listed>> {
    let pattern =
        glob::Pattern::new(pattern).map_err(|error| Error::wrap(ErrorKind::Usage, error).at(place))?;
    let files: Vec<Listed> =
        files.iter().filter(|file| pattern.matches_with(&file.name, MATCHING)).cloned().collect();
    if files.is_empty() { Err(no_match(place)) } else { Ok(files) }
}
