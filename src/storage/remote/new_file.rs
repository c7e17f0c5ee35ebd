//! Files on their way into a bucket: in one request if they are small, else in parts.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use object_store::multipart::PartId;
use object_store::{ObjectStoreExt, PutPayload};

use super::RemoteStore;
use super::backend::{Backend, path};
use super::failure::{Tried, if_present};
use super::retry::{Request, Try};
use crate::base::error::{At, Error, Result};
use crate::base::parallel::Pending;
use crate::storage::NewFile;
use crate::storage::runtime;

const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;
const MOST_PARTS_IN_FLIGHT: usize = 8;
/// A file that waits for its name moves to a temporary file at this size.
const MOST_HELD: u64 = 96 << 20;
/// Whoever gives up should not wait for the store much longer.
const ABORT_BUDGET: Duration = Duration::from_secs(3);

/// A file whose name is not known yet, and which so cannot be sent yet.
pub(super) struct Unnamed {
    store: RemoteStore,
    held: Vec<Bytes>,
    spilled: Option<File>,
    size: u64,
}

impl Unnamed {
    pub fn new(store: RemoteStore) -> Self {
        Self { store, held: Vec::new(), spilled: None, size: 0 }
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match self.spilled.take() {
            Some(file) => self.spilled.insert(file),
            None => self.spilled.insert(tempfile::tempfile()?),
        };
        self.held.drain(..).try_for_each(|bytes| file.write_all(&bytes))
    }
}

impl NewFile for Unnamed {
    fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        self.held.push(bytes);
        if self.size > MOST_HELD { self.spill().at(std::env::temp_dir().display()) } else { Ok(()) }
    }

    fn finish(self: Box<Self>, name: &str) -> Result<()> {
        let mut named = Box::new(Named::new(self.store, name, self.size));
        if let Some(mut file) = self.spilled {
            file.rewind()?;
            for _ in 0..self.size.div_ceil(PART_BYTES) {
                let mut bytes = Vec::with_capacity(usize::try_from(PART_BYTES).unwrap_or_default());
                (&file).take(PART_BYTES).read_to_end(&mut bytes)?;
                named.write(bytes.into())?;
            }
        }
        self.held.into_iter().try_for_each(|bytes| named.write(bytes))?;
        named.finish(name)
    }
}

/// A file that is sent as it is written, and appears when it is finished.
pub(super) struct Named {
    store: RemoteStore,
    name: String,
    size: u64,
    /// Whether the observer is told of the bytes that have arrived.
    pub observed: bool,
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
    pub fn new(store: RemoteStore, name: &str, size: u64) -> Self {
        Self {
            store,
            name: name.to_owned(),
            size,
            observed: false,
            part_bytes: usize::try_from(PART_BYTES.max(size.div_ceil(MOST_PARTS))).unwrap_or(usize::MAX),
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

    fn transfer<T, F, R>(&self, bytes: u64, once: F) -> Pending<T>
    where
        T: Send + 'static,
        F: Fn(Arc<dyn Backend>, String) -> R + Send + Sync + 'static,
        R: Future<Output = Tried<T>> + Send + 'static,
    {
        let observer = self.observed.then(|| self.store.observer.clone());
        let sending =
            self.store.request(&self.name).in_turn(bytes, Try::new(self.store.address.key(&self.name), once));
        runtime::start(
            sending.inspect_ok(move |_| observer.iter().for_each(|observer| observer.advance(bytes))),
        )
    }

    fn send_part(&mut self) -> Result<()> {
        let upload = match self.upload.clone() {
            Some(upload) => upload,
            None => self.store.call(&self.name, |backend, key| async move {
                Ok(backend.bucket()?.create_multipart(&path(&key)?).await?)
            })?,
        };
        self.upload = Some(upload.clone());
        self.wait_for_parts(MOST_PARTS_IN_FLIGHT - 1)?;
        let (number, part) = (self.sent.len() + self.in_flight.len(), self.take_unsent());
        self.in_flight.push_back(self.transfer(part.content_length() as u64, move |backend, key| {
            let (upload, part) = (upload.clone(), part.clone());
            async move { Ok(backend.bucket()?.put_part(&path(&key)?, &upload, number, part).await?) }
        }));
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
        self.store.call(&self.name, move |backend, key| {
            let (upload, parts) = (upload.clone(), parts.clone());
            async move {
                let done = backend.bucket()?.complete_multipart(&path(&key)?, &upload, parts).await;
                // The upload is also gone if an earlier try completed it and the reply was lost.
                if if_present(done.map_err(Into::into))?.is_none()
                    && if_present(backend.stat(&key).await)?.is_none_or(|file| file.size != size)
                {
                    return Err(Error::environment("the store has dropped the unfinished upload").into());
                }
                Ok(())
            }
        })?;
        self.upload = None;
        Ok(())
    }

    fn abort(&self, upload: String) -> Result<()> {
        let request = Request { budget: Some(ABORT_BUDGET), ..self.store.request(&self.name) };
        let abort = Try::new(self.store.address.key(&self.name), move |backend, key| {
            let upload = upload.clone();
            async move { Ok(backend.bucket()?.abort_multipart(&path(&key)?, &upload).await?) }
        });
        runtime::start(request.run(abort)).wait()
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
        let whole = self.take_unsent();
        let put = self.transfer(self.size, move |backend, key| {
            let whole = whole.clone();
            async move { Ok(backend.bucket()?.put(&path(&key)?, whole).await?) }
        });
        put.wait().map(drop)
    }
}

/// A bucket charges for the parts of an upload until it is aborted.
impl Drop for Named {
    fn drop(&mut self) {
        self.in_flight.clear();
        if let Some(upload) = self.upload.take() {
            // The error that led here is the one to report.
            let _ = self.abort(upload);
        }
    }
}
