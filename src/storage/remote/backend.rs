//! Single tries of the requests that a store makes, and how a bucket answers them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, UpdateVersion};

use super::failure::{Failure, Tried, failed};
use crate::base::error::Error;
use crate::storage::{Listed, Revision, cut_short, over_limit};

/// A server may state any length, so no more than this is allocated before the bytes arrive.
const MOST_RESERVED: u64 = 256 << 20;

#[async_trait::async_trait]
pub(super) trait Backend: Send + Sync {
    async fn read(&self, key: &str, limit: u64) -> Tried<Revision>;
    /// Exactly `range`, which is not empty.
    async fn fetch(&self, key: &str, range: Range<u64>) -> Tried<Bytes>;
    async fn stat(&self, key: &str) -> Tried<Listed>;
    /// The client for listing and writing. A web server has none.
    fn bucket(&self) -> Tried<Arc<dyn Objects>>;
}

pub(super) trait Objects: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Objects for T {}

pub(super) struct Bucket {
    objects: Arc<dyn Objects>,
    /// Whether no login was found, so that only a public bucket will answer.
    anonymous: bool,
}

impl Bucket {
    pub fn new(built: object_store::Result<impl Objects>, anonymous: bool) -> Tried<Self> {
        Ok(Self { objects: Arc::new(built.map_err(bad_settings)?), anonymous })
    }
}

pub(super) fn bad_settings(error: object_store::Error) -> Error {
    failed("the store's settings cannot be used", error)
}

pub(super) fn path(key: &str) -> Tried<Path> {
    Ok(Path::parse(key)
        .map_err(|error| Error::usage("a bucket cannot hold a file of this name").with_source(error))?)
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
        let found = self.objects.get(&path(key)?).await.map_err(|error| match Failure::from(error) {
            Failure::Refused(refusal) if self.anonymous && matches!(refusal.status.as_u16(), 401 | 403) => {
                let error = Error::environment("no login was found, and the file is not public");
                error
                    .with_help("set the keys in the environment, or for S3 choose a profile with --profile")
                    .into()
            }
            Failure::Refused(refusal)
                if refusal.code.is_empty() && matches!(refusal.status.as_u16(), 400 | 404) =>
            {
                let error =
                    Error::environment(format!("the server does not answer as a bucket does ({refusal})"));
                error.with_help("check --endpoint").into()
            }
            other => other,
        })?;
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        let length = found.meta.size;
        let bytes = collect(found.into_stream().err_into(), length, limit).await?;
        Ok(Revision { bytes, version: Some(version) })
    }

    async fn fetch(&self, key: &str, range: Range<u64>) -> Tried<Bytes> {
        let options = GetOptions::new().with_range(Some(range.clone()));
        let found = self.objects.get_opts(&path(key)?, options).await?;
        if found.range != range {
            return Err(cut_short(range.end).into());
        }
        collect(found.into_stream().err_into(), range.end - range.start, range.end - range.start).await
    }

    async fn stat(&self, key: &str) -> Tried<Listed> {
        Ok(listed(self.objects.head(&path(key)?).await?))
    }

    fn bucket(&self) -> Tried<Arc<dyn Objects>> {
        Ok(self.objects.clone())
    }
}
