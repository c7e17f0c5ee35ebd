//! Finding the file that a table names, and never one outside the table's folder.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::base::error::{At, Error, Result};
use crate::base::parallel::Pending;
use crate::base::process::lock;
use crate::input::discover::{Entry, Listing};
use crate::input::path_columns::PathColumns;
use crate::input::remote::ReadAhead;
use crate::storage::{self, Context, HubUrl};

const ROOT_HELP: &str = "--attach-root names another folder that paths start from";

/// The folder that the paths in a table start from.
#[derive(Clone)]
pub(in crate::input) struct TableFolder {
    pub listing: Arc<Listing>,
    /// From the root of the listing.
    path: PathBuf,
    /// The table, if it is a file of the listing.
    table: Option<PathBuf>,
    /// Set for the table of an image folder.
    pub image_columns: Option<Arc<PathColumns>>,
}

impl TableFolder {
    pub fn of(listing: &Arc<Listing>, table: &Path, image_columns: Option<Arc<PathColumns>>) -> Self {
        let path = table.parent().unwrap_or(Path::new("")).into();
        Self { listing: listing.clone(), path, table: Some(table.into()), image_columns }
    }

    pub fn root(listing: Listing) -> Self {
        Self { listing: Arc::new(listing), path: PathBuf::new(), table: None, image_columns: None }
    }

    /// For a table that lies in no folder, such as a pipe.
    pub fn current() -> Self {
        Self::root(Listing::local(Path::new("")))
    }

    /// The path from the root of the listing that `name` stands for. `None` if it leads out of this folder.
    pub fn resolve(&self, name: &str) -> Option<PathBuf> {
        let mut inside = PathBuf::new();
        // Tables that were written on Windows have its separator.
        for step in Path::new(&name.replace('\\', "/")).components() {
            match step {
                Component::Normal(step) => inside.push(step),
                Component::CurDir => {}
                Component::ParentDir if inside.pop() => {}
                _ => return None,
            }
        }
        Some(self.path.join(inside))
    }

    /// Whether `name` is that of a file on this machine.
    pub fn has_local_file(&self, name: &str) -> bool {
        self.listing.exists(&self.path.join(name)) == Some(true)
    }
}

/// A file, and the listing that can read it.
pub(super) type Located = (Arc<Listing>, Entry);

/// Looks for the files of one table.
pub(super) struct Locator {
    pub folder: TableFolder,
    /// That folder with all links resolved, if it is on this machine.
    real_folder: Option<PathBuf>,
    /// The same for the table. In Hugging Face's download cache, it and its files are links into one other folder.
    real_table: Option<PathBuf>,
    /// The buckets that URLs have named.
    buckets: Mutex<HashMap<String, Arc<Listing>>>,
    context: Context,
}

impl Locator {
    pub fn new(folder: TableFolder, context: &Context) -> Result<Self> {
        let real = |path: &Path| {
            let path = folder.listing.local_path(path)?;
            Some(Path::new(".").join(&path).canonicalize().at(path.display()))
        };
        let real_folder = real(&folder.path).transpose()?;
        let real_table = folder.table.as_deref().and_then(real).transpose()?;
        Ok(Self { folder, real_folder, real_table, buckets: Mutex::default(), context: context.clone() })
    }

    /// Starts to look for the file `name`. A data error means that the name is not allowed.
    pub fn find(&self, name: &str) -> Result<Pending<Option<Located>>> {
        let leads_out = |how: &str| {
            let folder = self.folder.listing.locate(&self.folder.path);
            let folder = if folder.is_empty() { "." } else { &folder };
            Error::data(format!("the path `{name:.300}` leads out of {folder}{how}")).with_help(ROOT_HELP)
        };
        let is_allowed = |path: &Path| {
            self.real_folder.as_ref().is_some_and(|folder| path.starts_with(folder))
                || self.real_table.as_ref().is_some_and(|table| table.parent() == path.parent())
        };
        let (listing, path) = match self.folder.resolve(name) {
            _ if storage::is_url(name.as_ref()) => self.in_bucket(name)?,
            Some(path) => (self.folder.listing.clone(), path),
            // An absolute path may well lead into the folder.
            None if name.starts_with('/') && self.starts_inside(name.as_ref()) => {
                (self.folder.listing.clone(), name.into())
            }
            None => return Err(leads_out("")),
        };
        if listing
            .local_path(&path)
            .and_then(|path| path.canonicalize().ok())
            .is_some_and(|real| !is_allowed(&real))
        {
            return Err(leads_out(" through a link"));
        }
        let looking = listing.look_up(path);
        Ok(Pending::new(async move { Ok(looking.await?.map(|file| (listing, file))) }))
    }

    fn starts_inside(&self, path: &Path) -> bool {
        let is_own = |folder: &Path| folder.canonicalize().ok() == self.real_folder;
        self.real_folder.is_some() && !path.iter().any(|step| step == "..") && path.ancestors().any(is_own)
    }

    /// A table must not make this machine call a server of its choosing, so only buckets and the Hub are read.
    fn in_bucket(&self, url: &str) -> Result<(Arc<Listing>, PathBuf)> {
        let parts = url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split_once('/')?)));
        let is_plain =
            |bucket: &str| bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let (root, key) = match (parts, HubUrl::parse(url)) {
            (Some((scheme @ ("s3" | "gs" | "az"), (bucket, key))), _) if is_plain(bucket) => {
                (format!("{scheme}://{bucket}/"), key)
            }
            (Some(("hf", _)), Ok(place)) => (place.root.to_owned(), place.path),
            _ => {
                let error =
                    Error::data(format!("`{url:.300}` is neither a path nor the URL of a file in a bucket"));
                return Err(error.with_help("download the files of a web server first"));
            }
        };
        let mut buckets = lock(&self.buckets);
        if !buckets.contains_key(&root) {
            let store = storage::open(root.as_ref(), &self.context)?;
            buckets.insert(
                root.clone(),
                Listing::of_store(&root, store, Vec::new(), ReadAhead::default()).into(),
            );
        }
        Ok((buckets[&root].clone(), key.into()))
    }
}
