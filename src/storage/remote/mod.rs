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
use backend::{Backend, Objects, listed, path};
use bytes::Bytes;
use failure::{Failure, Tried, if_present};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::PutMode;
use object_store::path::Path;
use retry::Request;
pub(crate) use session::Sessions;

use super::{Context, Listed, NewFile, Revision, Store, Tuning, cut_short, missing, runtime};
use crate::base::error::{Error, Result};
use crate::base::observer::Observer;
use crate::base::parallel::Pending;

/// As many as every kind of bucket deletes in one request.
const DELETED_AT_ONCE: usize = 256;

#[derive(Clone)]
pub(super) struct RemoteStore {
    address: Address,
    context: Context,
}

impl RemoteStore {
    pub fn new(url: &str, context: &Context) -> Result<Self> {
        Ok(Self { address: Address::parse(url)?, context: context.clone() })
    }

    /// A request about the file `name`. Each try calls a clone of `once` with the file's key.
    fn request<T, R>(
        &self,
        name: &str,
        once: impl FnOnce(Arc<dyn Backend>, String) -> R + Clone + Send + Sync + 'static,
    ) -> Request<T>
    where
        R: Future<Output = Tried<T>> + Send + 'static,
    {
        let (key, context) = (self.address.key(name), &self.context);
        Request {
            start_try: Box::new(move |backend| Box::pin(once.clone()(backend, key.clone()))),
            session: context.sessions.get(&self.address.service, &context.store_options),
            counters: context.counters.clone(),
            observer: context.observer.clone(),
            place: self.locate(name),
            hedged: false,
            sent_bytes: 0,
            budget: context.store_options.retry_for,
        }
    }

    /// As [`Self::request`], for what a bucket can do and a web server cannot.
    fn bucket_request<T, R>(
        &self,
        name: &str,
        once: impl FnOnce(Arc<dyn Objects>, Path) -> R + Clone + Send + Sync + 'static,
    ) -> Request<T>
    where
        R: Future<Output = Tried<T>> + Send,
    {
        self.request(name, |backend, key| async move { once(backend.bucket()?, path(&key)?).await })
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
        let read = self
            .request(name, move |backend, key| async move { if_present(backend.read(&key, limit).await) });
        let count = |file: &Revision| {
            _ = self.context.counters.fetched_bytes.fetch_add(file.bytes.len() as u64, Relaxed)
        };
        Ok(read.wait()?.inspect(count))
    }

    fn fetch(&self, name: &str, range: Range<u64>) -> Pending<Bytes> {
        if range.is_empty() {
            return Pending::new(async { Ok(Bytes::new()) });
        }
        let (length, place) = (range.end - range.start, self.locate(name));
        let request = self.request(name, |backend, key| async move {
            backend.fetch(&key, range.clone()).await.map_err(|failure| match failure {
                _ if failure.is_missing() => missing(place).into(),
                _ if failure.status() == Some(416) => cut_short(range.end).into(),
                other => other,
            })
        });
        let (counters, started) = (self.context.counters.clone(), Instant::now());
        runtime::start(Request { hedged: true, ..request }.in_turn(length).inspect_ok(move |_| {
            counters.fetched_bytes.fetch_add(length, Relaxed);
            counters.fetch_times.add(started.elapsed());
        }))
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        // A whole bucket is no file.
        if self.address.key(name).is_empty() {
            return Ok(None);
        }
        let stat = self.request(name, |backend, key| async move { if_present(backend.stat(&key).await) });
        Ok(stat.wait()?.map(|file| Listed { name: name.to_owned(), ..file }))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let list = self.bucket_request(folder, |bucket, path| async move {
            Ok(bucket.list(Some(&path)).map_ok(listed).try_collect().await?)
        });
        let mut files: Vec<Listed> = list.wait()?;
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

    fn create_as(&self, name: &str, size: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(new_file::Named::new(self.clone(), name, size, progress)))
    }

    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mode = expected.and_then(|file| file.version.clone()).map_or(PutMode::Create, PutMode::Update);
        let tries = Arc::new(AtomicU32::new(0));
        let (counted, sent) = (tries.clone(), bytes.clone());
        let put = self.bucket_request(name, |bucket, path| async move {
            counted.fetch_add(1, Relaxed);
            let Err(error) = bucket.put_opts(&path, sent.into(), mode.into()).await else { return Ok(true) };
            match Failure::from(error) {
                failure if failure.is_unmet_condition() => Ok(false),
                failure if failure.status() == Some(501) => {
                    let error =
                        Error::environment("the store has no conditional writes, and publishing needs them");
                    Err(error.with_source(failure).into())
                }
                failure => Err(failure),
            }
        });
        // What was in the way may be an earlier try of ours whose reply was lost.
        Ok(put.wait()?
            || (tries.load(Relaxed) > 1
                && self.read(name, u64::MAX)?.is_some_and(|file| file.bytes == bytes)))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        for names in names.chunks(DELETED_AT_ONCE) {
            let paths: Tried<Vec<Path>> = names.iter().map(|name| path(&self.address.key(name))).collect();
            let delete = self.bucket_request("", |bucket, _| async move {
                let mut deleted = bucket.delete_stream(stream::iter(paths?).map(Ok).boxed());
                while let Some(result) = deleted.next().await {
                    if !matches!(result, Err(object_store::Error::NotFound { .. })) {
                        if_present(result)?;
                    }
                }
                Ok(())
            });
            delete.wait()?;
        }
        Ok(())
    }
}
