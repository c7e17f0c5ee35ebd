//! Buckets and web servers.
//!
//! A [`RemoteStore`] turns each call into a [`Request`], which makes tries on a [`Backend`] until
//! one succeeds. Large ones first wait their turn at the session's gate.

mod address;
mod aws;
mod backend;
mod clouds;
mod concurrency;
mod failure;
mod hedge;
mod new_file;
mod retry;
mod session;
mod transport;
mod web;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use address::Address;
use backend::{Backend, listed, path};
use bytes::Bytes;
use failure::{Failure, Tried, if_present};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::PutMode;
use retry::{Request, Try};
pub(crate) use session::Sessions;

use super::{Counters, Listed, NewFile, Revision, Store, StoreOptions, Tuning, cut_short, missing, runtime};
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::Pending;
use crate::storage::Context;

/// As many as every kind of bucket deletes in one request.
const DELETED_AT_ONCE: usize = 256;

#[derive(Clone)]
pub(super) struct RemoteStore {
    address: Address,
    options: StoreOptions,
    sessions: Arc<Sessions>,
    counters: Arc<Counters>,
    observer: Arc<dyn Observer>,
}

impl RemoteStore {
    pub fn new(url: &str, context: &Context) -> Result<Self> {
        Ok(Self {
            address: Address::parse(url)?,
            options: context.store_options.clone(),
            sessions: context.sessions.clone(),
            counters: context.counters.clone(),
            observer: context.observer.clone(),
        })
    }

    fn request(&self, name: &str) -> Request {
        Request {
            session: self.sessions.get(&self.address.service, &self.options),
            counters: self.counters.clone(),
            observer: self.observer.clone(),
            place: self.locate(name),
            hedged: false,
            sent_bytes: 0,
            budget: self.options.retry_for,
        }
    }

    /// Makes a small request about `name` at once. `once` is given the file's key.
    fn call<T, F, R>(&self, name: &str, once: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(Arc<dyn Backend>, String) -> R + Send + Sync + 'static,
        R: Future<Output = Tried<T>> + Send + 'static,
    {
        runtime::start(self.request(name).run(Try::new(self.address.key(name), once))).wait()
    }

    fn start_fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        let request = Request { hedged: true, ..self.request(name) };
        let (length, counters, place) = (range.end - range.start, self.counters.clone(), self.locate(name));
        let once = Try::new(self.address.key(name), move |backend, key| {
            let (range, counters, place) = (range.clone(), counters.clone(), place.clone());
            async move {
                let bytes = backend.fetch(&key, range.clone()).await.map_err(|failure| match failure {
                    _ if failure.is_missing() => missing(place).into(),
                    _ if failure.status() == Some(416) => cut_short(range.end).into(),
                    other => other,
                })?;
                counters.fetched_bytes.fetch_add(length, Relaxed);
                Ok(bytes)
            }
        });
        let (counters, started) = (self.counters.clone(), Instant::now());
        let fetched = request.in_turn(length, once);
        runtime::start(fetched.inspect_ok(move |_| counters.fetch_times.add(started.elapsed())))
    }
}

impl Store for RemoteStore {
    fn locate(&self, name: &str) -> String {
        self.address.locate(name)
    }

    fn tuning(&self) -> Tuning {
        Tuning::NETWORK
    }

    fn read(&self, name: &str, limit: u64) -> Result<Option<Revision>> {
        let file =
            self.call(name, move |backend, key| async move { if_present(backend.read(&key, limit).await) })?;
        self.counters
            .fetched_bytes
            .fetch_add(file.as_ref().map_or(0, |file| file.bytes.len() as u64), Relaxed);
        Ok(file)
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        if range.is_empty() {
            return Pending::new(async { Ok(Bytes::new()) });
        }
        self.start_fetch(name, range)
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        // A whole bucket is no file.
        if self.address.key(name).is_empty() {
            return Ok(None);
        }
        let file = self.call(name, |backend, key| async move { if_present(backend.stat(&key).await) })?;
        Ok(file.map(|file| Listed { name: name.to_owned(), ..file }))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let mut files: Vec<Listed> = self.call(folder, |backend, key| async move {
            Ok(backend.bucket()?.list(Some(&path(&key)?)).map_ok(listed).try_collect().await?)
        })?;
        let root = self.address.key("");
        for file in &mut files {
            file.name = file.name.strip_prefix(&root).unwrap_or_default().trim_start_matches('/').to_owned();
        }
        // Some tools mark a folder with an empty file of its name.
        let parents =
            files.iter().flat_map(|file| file.name.match_indices('/').map(|(at, _)| &file.name[..at]));
        let folders: HashSet<String> = parents.chain([folder]).map(str::to_owned).collect();
        files.retain(|file| file.size > 0 || !folders.contains(&file.name));
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(new_file::Unnamed::new(self.clone())))
    }

    fn create_as(&self, name: &str, size: u64) -> Result<Box<dyn NewFile>> {
        let mut file = new_file::Named::new(self.clone(), name, size);
        file.observed = true;
        Ok(Box::new(file))
    }

    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mode = expected.and_then(|file| file.version.clone()).map_or(PutMode::Create, PutMode::Update);
        let (tries, sent) = (Arc::new(AtomicU32::new(0)), bytes.clone());
        let counted = tries.clone();
        let swapped = self.call(name, move |backend, key| {
            let (mode, sent) = (mode.clone(), sent.clone());
            counted.fetch_add(1, Relaxed);
            async move {
                match backend
                    .bucket()?
                    .put_opts(&path(&key)?, sent.into(), mode.into())
                    .await
                    .map_err(Failure::from)
                {
                    Ok(_) => Ok(true),
                    Err(failure) if failure.is_transient() => Err(failure),
                    Err(failure)
                        if failure.is_missing() || matches!(failure.status(), Some(304 | 409 | 412)) =>
                    {
                        Ok(false)
                    }
                    Err(failure) if failure.status() == Some(501) => Err(Error::environment(
                        "the store has no conditional writes, and publishing needs them",
                    )
                    .into()),
                    Err(failure) => Err(failure),
                }
            }
        })?;
        // What was in the way may be an earlier try of ours whose reply was lost.
        Ok(swapped
            || (tries.load(Relaxed) > 1
                && self.read(name, u64::MAX)?.is_some_and(|file| file.bytes == bytes)))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        names.chunks(DELETED_AT_ONCE).try_for_each(|names| {
            let keys: Vec<String> = names.iter().map(|name| self.address.key(name)).collect();
            self.call("", move |backend, _| {
                let paths: Tried<Vec<_>> = keys.iter().map(|key| path(key)).collect();
                async move {
                    let mut deleted = backend.bucket()?.delete_stream(stream::iter(paths?).map(Ok).boxed());
                    while let Some(result) = deleted.next().await {
                        if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                            if_present(result.map_err(Failure::from))?;
                        }
                    }
                    Ok(())
                }
            })
        })
    }
}
