//! Buckets, web servers and the Hugging Face Hub.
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
pub(super) mod hub;
mod listing;
mod new_file;
mod rate_limit;
mod retry;
mod session;
mod transport;
mod uploads;
mod web;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use address::Address;
use backend::{Backend, Objects, packed, path};
use bytes::Bytes;
use failure::{Failure, Tried, if_present};
use futures::{StreamExt, TryFutureExt, stream};
use object_store::path::Path;
use object_store::{PutMode, UpdateVersion};
use retry::Request;
pub(crate) use session::Sessions;

use super::pinned::{Served, bare_tag};
use super::{
    Context, Listed, NewFile, Pinned, Revision, Store, Tuning, changed, cut_short, missing, runtime,
};
use crate::base::error::{Error, ErrorKind, Result};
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

    /// Starts to read `range`. `judge` has the last word on each try, given what the server said of the file.
    fn fetch_judged(
        &self,
        name: &str,
        range: Range<u64>,
        judge: impl FnOnce(Tried<&Served>) -> Tried<()> + Clone + Send + Sync + 'static,
    ) -> Pending<Bytes> {
        if range.is_empty() {
            return Pending::new(async { Ok(Bytes::new()) });
        }
        let (length, place) = (range.end - range.start, self.locate(name));
        let request = self.request(name, |backend, key| async move {
            let fetched = backend.fetch(&key, range.clone()).await.map_err(|failure| match failure {
                _ if failure.is_missing() => missing(place).into(),
                _ if failure.status() == Some(416) => cut_short(range.end).into(),
                other => other,
            });
            judge(fetched.as_ref().map(|(_, served)| served).map_err(Failure::clone))?;
            Ok(fetched?.0)
        });
        let (counters, started) = (self.context.counters.clone(), Instant::now());
        runtime::start(Request { hedged: true, ..request }.in_turn(length).inspect_ok(move |_| {
            counters.fetched_bytes.fetch_add(length, Relaxed);
            counters.fetch_times.add(started.elapsed());
        }))
    }

    /// One conditional write. Gives whether it went through, and whether it took several tries.
    fn put_if(&self, name: &str, expected: Option<UpdateVersion>, bytes: Bytes) -> Result<(bool, bool)> {
        let (mode, tries) = (expected.map_or(PutMode::Create, PutMode::Update), Arc::new(AtomicU32::new(0)));
        let counted = tries.clone();
        let put = self.bucket_request(name, |bucket, path| async move {
            counted.fetch_add(1, Relaxed);
            let Err(error) = bucket.put_opts(&path, bytes.into(), mode.into()).await else { return Ok(true) };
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
        Ok((put.wait()?, tries.load(Relaxed) > 1))
    }

    /// `files` by their names from the root, and not by their whole keys.
    fn relative(&self, files: Vec<Listed>) -> Vec<Listed> {
        let prefix = self.address.prefix();
        let rename =
            |file: Listed| Some(Listed { name: file.name.strip_prefix(&prefix)?.to_owned(), ..file });
        let mut files: Vec<_> = files.into_iter().filter_map(rename).collect();
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files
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
        self.fetch_judged(name, range, |served| if served?.is_packed { Err(packed().into()) } else { Ok(()) })
    }

    fn fetch_pinned(&self, file: &Arc<Pinned>, range: Range<u64>) -> Pending<Bytes> {
        let pinned = file.clone();
        self.fetch_judged(&file.listed.name, range, move |served| match served {
            // The listing had these bytes, and now the file is gone or shorter.
            Err(Failure::Final(error)) if error.kind() == ErrorKind::Data => Err(changed().into()),
            served => Ok(pinned.check(served?)?),
        })
    }

    fn stat(&self, name: &str) -> Result<Option<Listed>> {
        self.start_stat(name).wait()
    }

    fn start_stat(&self, name: &str) -> Pending<Option<Listed>> {
        // A whole bucket is no file.
        if self.address.key(name).is_empty() {
            return Pending::new(async { Ok(None) });
        }
        let stat = self.request(name, |backend, key| async move { if_present(backend.stat(&key).await) });
        let name = name.to_owned();
        runtime::start(stat.in_turn(0).map_ok(|file| file.map(|file| Listed { name, ..file })))
    }

    fn has_storage_classes(&self) -> bool {
        true
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let (mut files, mut next) = (Vec::new(), None);
        // Each page is a request of its own, so that a failure repeats only that page.
        loop {
            let list = self.request(folder, |backend, key| async move {
                listing::page(backend.bucket()?.as_ref(), &key, next).await
            });
            let page;
            (page, next) = list.wait()?;
            files.extend(page);
            if next.is_none() {
                listing::drop_markers(&mut files);
                return Ok(self.relative(files));
            }
        }
    }

    fn create(&self) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(new_file::Unnamed::new(self.clone())))
    }

    fn create_as(&self, name: &str, size: u64, progress: Arc<dyn Observer>) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(new_file::Named::new(self.clone(), name, size, progress)))
    }

    fn swap(&self, name: &str, expected: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        let mut expected = expected.and_then(|file| file.version.clone());
        loop {
            let (is_written, was_retried) = self.put_if(name, expected.clone(), bytes.clone())?;
            let quoted =
                expected.as_ref().and_then(|old| old.e_tag.clone()).filter(|tag| tag != bare_tag(tag));
            if is_written || !was_retried && quoted.is_none() {
                return Ok(is_written);
            }
            let Some(now) = self.read(name, u64::MAX)? else { return Ok(false) };
            // What was in the way may be an earlier try of ours whose reply was lost.
            if was_retried && now.bytes == bytes {
                return Ok(true);
            }
            // Some versions of Ceph refuse the right tag if it is in quotes.
            match quoted.filter(|_| now.version == expected).zip(expected.as_mut()) {
                Some((tag, expected)) => expected.e_tag = Some(bare_tag(&tag).to_owned()),
                None => return Ok(false),
            }
        }
    }

    fn ignores_conditions(&self, name: &str, stale: Option<&Revision>, bytes: Bytes) -> Result<bool> {
        Ok(self.put_if(name, stale.and_then(|file| file.version.clone()), bytes)?.0)
    }

    fn open_uploads(&self) -> Result<Vec<Listed>> {
        let prefix = self.address.prefix();
        Ok(self.relative(
            self.request("", |backend, _| async move { backend.open_uploads(&prefix).await }).wait()?,
        ))
    }

    fn abort_upload(&self, upload: &Listed) -> Result<()> {
        let id = upload.tag.clone().unwrap_or_default();
        let abort = self.bucket_request(&upload.name, |bucket, path| async move {
            if_present(bucket.abort_multipart(&path, &id).await).map(drop)
        });
        abort.wait()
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
