//! A plain web server. It cannot list or be written to, and may not know ranges.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, AsHeaderName, CACHE_CONTROL, CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use quick_cache::sync::Cache;
use reqwest::{RequestBuilder, Response};
use tempfile::NamedTempFile;

use super::backend::{Backend, Objects, collect};
use super::failure::{Failure, Tried};
use super::hub::Token;
use super::transport::{Pulse, Transport};
use crate::base::error::{At, Error, Result};
use crate::storage::pinned::Served;
use crate::storage::{Listed, Revision, cut_short, read_range};

/// How many whole files are kept of a server that does not know ranges.
const MOST_COPIES: usize = 8;

pub(super) struct Web {
    transport: Transport,
    /// Sent with every request.
    token: Option<Token>,
    ignores_ranges: AtomicBool,
    /// Whole files and their tags, by their URLs.
    copies: Cache<String, Arc<(NamedTempFile, Option<String>)>>,
    /// Beats while a copy arrives, for the reads that wait for it.
    copying: Pulse,
}

pub(super) fn header(response: &Response, name: impl AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn tag(response: &Response) -> Option<String> {
    header(response, ETAG).or(header(response, LAST_MODIFIED)).map(str::to_owned)
}

fn file(size: u64, tag: Option<String>) -> Listed {
    Listed { name: String::new(), size, modified: SystemTime::UNIX_EPOCH, tag }
}

/// The first byte of a partial answer, and the size of the whole file.
fn extent(response: &Response) -> Option<(u64, u64)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

pub(super) fn body(response: Response) -> impl Stream<Item = Tried<Bytes>> {
    let pulse = Pulse::current();
    response.bytes_stream().map_err(Failure::network).inspect(move |_| pulse.beat())
}

impl Web {
    pub fn new() -> Result<Self> {
        Ok(Self::over(Transport::new(true)?, None))
    }

    pub fn over(transport: Transport, token: Option<Token>) -> Self {
        Self {
            transport,
            token,
            ignores_ranges: AtomicBool::new(false),
            copies: Cache::new(MOST_COPIES),
            copying: Pulse::new(),
        }
    }

    pub fn get(&self, url: &str) -> Result<RequestBuilder> {
        let authorization = self.token.as_ref().map(Token::authorization).transpose()?.flatten();
        Ok(authorization
            .into_iter()
            .fold(self.transport.0.get(url), |get, value| get.header(AUTHORIZATION, value)))
    }

    async fn get_range(&self, url: &str, range: &Range<u64>) -> Tried<Response> {
        let wanted = format!("bytes={}-{}", range.start, range.end - 1);
        self.transport.send(self.get(url)?.header(RANGE, wanted)).await
    }

    /// Runs `work` on a temporary copy of the whole file.
    async fn with_copy<T>(
        &self,
        url: &str,
        work: impl FnOnce(&std::path::Path, Listed) -> Result<T>,
    ) -> Tried<T> {
        let copy = tokio::select! {
            copy = self.copies.get_or_insert_async(url, self.download(url)) => copy?,
            never = Pulse::current().echo(&self.copying) => match never {},
        };
        let (path, tag) = (copy.0.path(), copy.1.clone());
        Ok(work(path, file(path.metadata().at(path.display())?.len(), tag))?)
    }

    async fn download(&self, url: &str) -> Tried<Arc<(NamedTempFile, Option<String>)>> {
        let folder = std::env::temp_dir();
        let mut file = NamedTempFile::new().at(folder.display())?;
        let response = self.transport.send(self.get(url)?).await?;
        let tag = tag(&response);
        let mut chunks = std::pin::pin!(body(response));
        while let Some(chunk) = chunks.try_next().await? {
            self.copying.beat();
            file.write_all(&chunk).at(folder.display())?;
        }
        Ok(Arc::new((file, tag)))
    }
}

#[async_trait::async_trait]
impl Backend for Web {
    async fn read(&self, url: &str, limit: u64) -> Tried<Revision> {
        let response = self.transport.send(self.get(url)?.header(CACHE_CONTROL, "no-cache")).await?;
        let length = response.content_length().unwrap_or(0);
        Ok(Revision { bytes: collect(body(response), length, limit).await?, version: None })
    }

    async fn fetch(&self, url: &str, range: Range<u64>) -> Tried<(Bytes, Served)> {
        if !self.ignores_ranges.load(Relaxed) {
            let (response, length) = (self.get_range(url, &range).await?, range.end - range.start);
            let whole = response.content_length().filter(|_| response.status() == 200).map(|size| (0, size));
            match extent(&response).or(whole) {
                Some((_, size)) if size < range.end => return Err(cut_short(range.end).into()),
                Some((start, size))
                    if start == range.start
                        && response.content_length().is_none_or(|sent| sent == length) =>
                {
                    let served = Served { file: file(size, tag(&response)), is_packed: false };
                    return Ok((collect(body(response), length, length).await?, served));
                }
                _ => self.ignores_ranges.store(true, Relaxed),
            }
        }
        self.with_copy(url, |path, file| {
            if file.size < range.end {
                return Err(cut_short(range.end));
            }
            Ok((read_range(path, range)?, Served { file, is_packed: false }))
        })
        .await
    }

    /// Asks for one byte, since a signed URL allows no `HEAD`.
    async fn stat(&self, url: &str) -> Tried<Listed> {
        let response = match self.get_range(url, &(0..1)).await {
            Err(failure) if failure.status() == Some(416) => return Ok(file(0, None)),
            other => other?,
        };
        if self.copies.get(url).is_some_and(|copy| copy.1 != tag(&response)) {
            self.copies.remove(url);
        }
        let whole = response.content_length().filter(|_| response.status() == 200);
        match extent(&response).map(|(_, size)| size).or(whole) {
            Some(size) => Ok(file(size, tag(&response))),
            None => self.with_copy(url, |_, file| Ok(file)).await,
        }
    }

    fn bucket(&self) -> Tried<Arc<dyn Objects>> {
        let error = Error::usage("a web server can only be read: it cannot be listed or written to");
        Err(error.with_help("for a bucket, use s3:// with --endpoint").into())
    }
}
