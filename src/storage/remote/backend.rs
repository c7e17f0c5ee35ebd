//! Single tries of the requests that a store makes, and how a bucket answers them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::{Path, PathPart};
use object_store::{Attribute, GetOptions, GetResult, ObjectMeta, ObjectStore, UpdateVersion};

use super::failure::{Failure, Refusal, Tried, failed};
use super::hub::Hub;
use super::transport::AsStored;
use super::uploads::Uploads;
use crate::base::error::{Error, ErrorKind};
use crate::storage::pinned::Served;
use crate::storage::{Listed, Revision, cut_short, over_limit};

/// A server may state any length, so no more than this is allocated before the bytes arrive.
const MOST_RESERVED: u64 = 256 << 20;

#[async_trait::async_trait]
pub(super) trait Backend: Send + Sync {
    async fn read(&self, key: &str, limit: u64) -> Tried<Revision>;
    /// Exactly `range`, which is not empty.
    async fn fetch(&self, key: &str, range: Range<u64>) -> Tried<(Bytes, Served)>;
    async fn stat(&self, key: &str) -> Tried<Listed>;
    /// The client for listing and writing. A web server has none.
    fn bucket(&self) -> Tried<Arc<dyn Objects>>;
    /// The client for what only the Hub can do.
    fn hub(&self) -> Tried<&Hub> {
        Err(Error::new(ErrorKind::Bug, "this store is not the Hub").into())
    }
    /// The multipart uploads under `prefix` that were neither completed nor aborted.
    async fn open_uploads(&self, _prefix: &str) -> Tried<Vec<Listed>> {
        Ok(Vec::new())
    }
    /// Whether a login was looked for and not found, so that only a public bucket will answer.
    fn is_anonymous(&self) -> bool {
        false
    }
}

pub(super) trait Objects: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Objects for T {}

pub(super) struct Bucket {
    objects: Arc<dyn Objects>,
    anonymous: bool,
    /// Whether the store unpacks a file with `Content-Encoding: gzip` for its readers.
    pub unpacks_gzip: bool,
    /// Azure drops unfinished uploads by itself.
    pub uploads: Option<Uploads>,
}

impl Bucket {
    pub fn new(objects: impl Objects, anonymous: bool) -> Self {
        Self { objects: Arc::new(objects), anonymous, unpacks_gzip: false, uploads: None }
    }

    async fn get(&self, key: &str, mut options: GetOptions) -> Tried<(GetResult, Served)> {
        if self.unpacks_gzip {
            options.extensions.insert(AsStored);
        }
        let found =
            self.objects.get_opts(&path(key)?, options).await.map_err(|error| match error.into() {
                // So Azure hides a private container from those who have no login. It does not say that the file is missing.
                Failure::Refused(refusal) if self.anonymous && refusal.code == "ResourceNotFound" => {
                    Failure::Refused(Refusal { status: http::StatusCode::UNAUTHORIZED, ..refusal })
                }
                other => other,
            })?;
        let is_gzip = found.attributes.get(&Attribute::ContentEncoding).is_some_and(|name| &**name == "gzip");
        let served = Served { file: listed(found.meta.clone()), is_packed: self.unpacks_gzip && is_gzip };
        Ok((found, served))
    }
}

/// The error for a file of a dataset that another tool has gzipped on its way to GCS.
pub(super) fn packed() -> Error {
    Error::data("the file is stored with `Content-Encoding: gzip`, so its parts cannot be read")
        .with_help("send the dataset with `shardctl upload`")
}

pub(super) fn bad_settings(error: object_store::Error) -> Error {
    failed("the store's settings cannot be used", error)
}

/// Unlike `Path::parse`, it keeps two slashes in a row.
pub(super) fn path(key: &str) -> Tried<Path> {
    let path = key
        .split('/')
        .try_fold(Path::default(), |path, part| PathPart::parse(part).map(|part| path.join(part)));
    let unusable =
        "a key cannot be used if it starts with `/`, or holds a control character or a part `.` or `..`";
    Ok(path.ok().filter(|path| path.as_ref() == key).ok_or_else(|| Error::usage(unusable))?)
}

pub(super) fn listed(file: ObjectMeta) -> Listed {
    Listed {
        name: file.location.into(),
        size: file.size,
        modified: file.last_modified.into(),
        tag: file.e_tag,
    }
}

/// All of a body that is said to be `length` bytes long.
pub(super) async fn collect(body: impl Stream<Item = Tried<Bytes>>, length: u64, limit: u64) -> Tried<Bytes> {
    if length > limit {
        return Err(over_limit(limit).into());
    }
    let mut bytes = Vec::with_capacity(usize::try_from(length.min(MOST_RESERVED)).unwrap_or_default());
    let mut body = std::pin::pin!(body);
    while let Some(chunk) = body.try_next().await? {
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Err(over_limit(limit).into());
        }
        bytes.extend_from_slice(&chunk);
    }
    if (bytes.len() as u64) < length {
        return Err(Failure::Network(Error::environment("the answer ended early")));
    }
    Ok(bytes.into())
}

#[async_trait::async_trait]
impl Backend for Bucket {
    async fn read(&self, key: &str, limit: u64) -> Tried<Revision> {
        let (found, served) = self.get(key, GetOptions::new()).await.map_err(|failure| match failure {
            Failure::Refused(refusal)
                if refusal.code.is_empty() && matches!(refusal.status.as_u16(), 400 | 404) =>
            {
                let error =
                    Error::environment(format!("the server does not answer as a bucket does ({refusal})"));
                error.with_help("check --endpoint").into()
            }
            other => other,
        })?;
        if served.is_packed {
            return Err(packed().into());
        }
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        let length = found.meta.size;
        let bytes = collect(found.into_stream().err_into(), length, limit).await?;
        Ok(Revision { bytes, version: Some(version) })
    }

    async fn fetch(&self, key: &str, range: Range<u64>) -> Tried<(Bytes, Served)> {
        let (found, served) = self.get(key, GetOptions::new().with_range(Some(range.clone()))).await?;
        if found.range != range {
            return Err(if served.is_packed { packed() } else { cut_short(range.end) }.into());
        }
        let length = range.end - range.start;
        Ok((collect(found.into_stream().err_into(), length, length).await?, served))
    }

    async fn stat(&self, key: &str) -> Tried<Listed> {
        let found = match self.get(key, GetOptions::new().with_head(true)).await {
            // The answer to a HEAD has no body to say why, such as that the keys have expired.
            Err(Failure::Refused(refusal))
                if refusal.code.is_empty() && matches!(refusal.status.as_u16(), 400 | 403) =>
            {
                self.get(key, GetOptions::new()).await
            }
            found => found,
        };
        Ok(found?.1.file)
    }

    async fn open_uploads(&self, prefix: &str) -> Tried<Vec<Listed>> {
        if let Some(uploads) = &self.uploads { uploads.list(prefix).await } else { Ok(Vec::new()) }
    }

    fn is_anonymous(&self) -> bool {
        self.anonymous
    }

    fn bucket(&self) -> Tried<Arc<dyn Objects>> {
        Ok(self.objects.clone())
    }
}
