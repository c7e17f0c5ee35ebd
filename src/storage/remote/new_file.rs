//! Files on their way into a bucket: in one request if they are small, else in parts.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use object_store::multipart::PartId;
use object_store::{Attribute, Attributes, ObjectStoreExt, PutPayload};
use shardctl_format::manifest::{PARITY_FOLDER, SHARDS_FOLDER};

use super::RemoteStore;
use super::address::Service;
use super::failure::{Failure, if_present};
use super::retry::Request;
use crate::base::error::{At, Error, Result};
use crate::base::observer::{Observer, Unobserved};
use crate::base::parallel::Pending;
use crate::storage::{NewFile, runtime};

const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
const MOST_PARTS_IN_FLIGHT: usize = 8;
/// A file that waits for its name moves to a temporary file at this size.
const MOST_IN_MEMORY: u64 = 96 << 20;
/// A run that has failed should not wait long for the store to abort its upload.
const ABORT_BUDGET: Duration = Duration::from_secs(3);

fn dropped() -> Error {
    Error::conflict("the unfinished upload is gone, as after a `gc`").with_help("run the command again")
}

/// What the file `name` is stored with. Manifests and pages get no class, since every reader starts with them.
fn attributes(store: &RemoteStore, name: &str) -> Attributes {
    let is_bulk =
        name.split_once('/').is_some_and(|(folder, _)| [SHARDS_FOLDER, PARITY_FOLDER].contains(&folder));
    let class = store.context.store_options.storage_class.clone().filter(|_| is_bulk);
    Attributes::from_iter(class.map(|class| (Attribute::StorageClass, class)))
}

/// A file whose name is not known yet, and which so cannot be sent yet.
pub(super) struct Unnamed {
    store: RemoteStore,
    in_memory: Vec<Bytes>,
    spilled: Option<File>,
    size: u64,
}

impl Unnamed {
    pub fn new(store: RemoteStore) -> Self {
        Self { store, in_memory: Vec::new(), spilled: None, size: 0 }
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match self.spilled.take() {
            Some(file) => self.spilled.insert(file),
            None => self.spilled.insert(tempfile::tempfile()?),
        };
        self.in_memory.drain(..).try_for_each(|bytes| file.write_all(&bytes))
    }
}

impl NewFile for Unnamed {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        self.in_memory.push(bytes);
        if self.size > MOST_IN_MEMORY { self.spill().at(std::env::temp_dir().display()) } else { Ok(()) }
    }

    fn finish(self: Box<Self>, name: &str) -> Result<()> {
        let mut named = Box::new(Named::new(self.store, name, self.size, Arc::new(Unobserved)));
        if let Some(mut file) = self.spilled {
            file.rewind()?;
            for _ in 0..self.size.div_ceil(PART_BYTES) {
                let mut bytes = Vec::with_capacity(usize::try_from(PART_BYTES).unwrap_or_default());
                (&file).take(PART_BYTES).read_to_end(&mut bytes)?;
                named.write(bytes.into())?;
            }
        }
        self.in_memory.into_iter().try_for_each(|bytes| named.write(bytes))?;
        named.finish(name)
    }
}

/// A file that is sent as it is written, and appears when it is finished.
pub(super) struct Named {
    store: RemoteStore,
    name: String,
    size: u64,
    attributes: Attributes,
    progress: Arc<dyn Observer>,
    /// The same for all parts but the last, as some stores demand.
    part_bytes: usize,
    unsent: Vec<Bytes>,
    unsent_bytes: usize,
    /// The multipart upload, from its start until it is complete.
    upload: Option<String>,
    in_flight: VecDeque<Pending<PartId>>,
    sent: Vec<PartId>,
}

impl Named {
    pub fn new(store: RemoteStore, name: &str, size: u64, progress: Arc<dyn Observer>) -> Self {
        let attributes = attributes(&store, name);
        // `object_store` cannot give a class to a file that is sent to Azure in parts.
        let goes_whole = !attributes.is_empty() && matches!(store.address.service, Service::Azure(_));
        let most_parts = if goes_whole { 1 } else { MOST_PARTS };
        Self {
            store,
            name: name.to_owned(),
            size,
            attributes,
            progress,
            part_bytes: usize::try_from(PART_BYTES.max(size.div_ceil(most_parts))).unwrap_or(usize::MAX),
            unsent: Vec::new(),
            unsent_bytes: 0,
            upload: None,
            in_flight: VecDeque::new(),
            sent: Vec::new(),
        }
    }

    fn take_unsent(&mut self) -> PutPayload {
        self.unsent_bytes = 0;
        self.unsent.drain(..).collect()
    }

    /// Starts `request`, whose body has `bytes` bytes.
    fn send<T: Send + 'static>(&self, bytes: u64, request: Request<T>) -> Pending<T> {
        let (progress, sending) =
            (self.progress.clone(), Request { sent_bytes: bytes, ..request }.in_turn(bytes));
        runtime::start(sending.inspect_ok(move |_| progress.advance(bytes)))
    }

    fn send_part(&mut self) -> Result<()> {
        let attributes = self.attributes.clone();
        let create = |bucket: Arc<dyn super::Objects>, path| async move {
            Ok(bucket.create_multipart_opts(&path, attributes.into()).await?)
        };
        let upload =
            self.upload.take().map_or_else(|| self.store.bucket_request(&self.name, create).wait(), Ok)?;
        self.upload = Some(upload.clone());
        self.wait_for_parts(MOST_PARTS_IN_FLIGHT - 1)?;
        let (number, part) = (self.sent.len() + self.in_flight.len(), self.take_unsent());
        let bytes = part.content_length() as u64;
        let put = self.store.bucket_request(&self.name, move |bucket, path| async move {
            if_present(bucket.put_part(&path, &upload, number, part).await)?.ok_or_else(|| dropped().into())
        });
        self.in_flight.push_back(self.send(bytes, put));
        Ok(())
    }

    fn wait_for_parts(&mut self, leave: usize) -> Result<()> {
        while self.in_flight.len() > leave {
            self.sent.extend(self.in_flight.pop_front().map(Pending::wait).transpose()?);
        }
        Ok(())
    }

    fn complete(&mut self, upload: String) -> Result<()> {
        self.send_part()?;
        self.wait_for_parts(0)?;
        let (parts, size) = (std::mem::take(&mut self.sent), self.size);
        let was_tried = Arc::new(AtomicBool::new(false));
        let complete = self.store.bucket_request(&self.name, move |bucket, path| async move {
            let is_retry = was_tried.swap(true, Relaxed);
            // The parts are also gone if an earlier try completed the upload and the reply was lost.
            match bucket.complete_multipart(&path, &upload, parts).await.map_err(Failure::from) {
                Err(failure) if failure.is_missing() || failure.code() == Some("InvalidBlockList") => {
                    if !is_retry || if_present(bucket.head(&path).await)?.is_none_or(|file| file.size != size)
                    {
                        return Err(dropped().into());
                    }
                    Ok(())
                }
                completed => completed.map(drop),
            }
        });
        complete.wait().map(|()| self.upload = None)
    }
}

impl NewFile for Named {
    fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            if self.unsent_bytes == self.part_bytes {
                self.send_part()?;
            }
            let fitting = bytes.split_to(bytes.len().min(self.part_bytes - self.unsent_bytes));
            self.unsent_bytes += fitting.len();
            self.unsent.push(fitting);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, _: &str) -> Result<()> {
        if let Some(upload) = self.upload.clone() {
            return self.complete(upload);
        }
        let (whole, attributes) = (self.take_unsent(), self.attributes.clone());
        let put = self.store.bucket_request(&self.name, |bucket, path| async move {
            Ok(bucket.put_opts(&path, whole, attributes.into()).await?)
        });
        self.send(self.size, put).wait().map(drop)
    }
}

/// A bucket charges for the parts of an upload until it is aborted.
impl Drop for Named {
    fn drop(&mut self) {
        self.in_flight.clear();
        if let Some(upload) = self.upload.take() {
            let abort = self.store.bucket_request(&self.name, |bucket, path| async move {
                Ok(bucket.abort_multipart(&path, &upload).await?)
            });
            // The error that led here is the one to report.
            let _ = Request { budget: Some(ABORT_BUDGET), ..abort }.wait();
        }
    }
}
