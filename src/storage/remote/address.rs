//! URLs, taken apart.

use url::Url;

use crate::base::error::{At, Error, Result};

/// Whom requests go to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Service {
    /// The profile is one that the URL names, as in `s3://PROFILE@BUCKET`.
    S3 {
        bucket: String,
        profile: Option<String>,
    },
    Gcs(String),
    Azure(String),
    /// A web server, by its origin.
    Web(String),
    /// The Hugging Face Hub, whose rate limits hold for all repositories together.
    Hub,
}

#[derive(Clone)]
pub(super) struct Address {
    pub service: Service,
    root: Root,
}

#[derive(Clone)]
enum Root {
    /// As with the clouds' own tools, a key is taken as it is written: `%` and `?` mean nothing.
    Key {
        /// How a message names the root.
        url: String,
        key: String,
    },
    Url(Url),
}

impl Address {
    pub fn parse(location: &str) -> Result<Self> {
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let named =
            host.split_once('@').filter(|(profile, _)| scheme.eq_ignore_ascii_case("s3") && is_name(profile));
        let (profile, bucket) =
            named.map_or((None, host), |(profile, bucket)| (Some(profile.to_owned()), bucket));
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" => Service::S3 { bucket: bucket.to_owned(), profile },
            "gs" => Service::Gcs(bucket.to_owned()),
            "az" => Service::Azure(bucket.to_owned()),
            "http" | "https" => {
                let url = Url::parse(location)
                    .map_err(|error| Error::usage(format!("bad URL: {error}")).with_source(error))?;
                let service = Service::Web(url.origin().ascii_serialization());
                return Ok(Self { service, root: Root::Url(url) });
            }
            _ => {
                let error = Error::usage(format!("`{scheme}://` is not a known kind of URL"));
                return Err(error.with_help("use a path, or s3://, gs://, az://, hf://, http:// or https://"));
            }
        };
        // The URL is not repeated, since what is wrong with it may be a password.
        if !is_name(bucket) {
            let error = Error::usage(format!("what follows `{scheme}://` is not the name of a bucket"));
            return Err(
                error.with_help("keys go in the environment or a profile, and a server in --endpoint")
            );
        }
        let key = checked(key).at(location)?;
        Ok(Self { service, root: Root::Key { url: join(&format!("{scheme}://{host}"), &key), key } })
    }

    /// The folder `path` of a repository, which messages call `url` and whose keys start with `prefix`.
    pub fn on_hub(url: &str, prefix: &str, path: &str) -> Result<Self> {
        let url = join(url, path);
        let key = join(prefix, &checked(path).at(&url)?);
        Ok(Self { service: Service::Hub, root: Root::Key { url, key } })
    }

    /// What the service knows a file by: its key in the bucket, or its whole URL.
    pub fn key(&self, name: &str) -> String {
        match &self.root {
            Root::Key { key, .. } => join(key, name),
            Root::Url(root) => below(root, name).into(),
        }
    }

    /// What the keys of all files under the root start with.
    pub fn prefix(&self) -> String {
        let root = self.key("");
        if root.is_empty() { root } else { root + "/" }
    }

    /// The URL of a file, without the parts that can hold a secret.
    pub fn locate(&self, name: &str) -> String {
        match &self.root {
            Root::Key { url, .. } => join(url, name),
            Root::Url(root) => format!("{}{}", root.origin().ascii_serialization(), below(root, name).path()),
        }
    }
}

fn checked(key: &str) -> Result<String> {
    let unusable =
        |error| Error::usage("a key cannot hold `//`, `.`, `..` or a control character").with_source(error);
    object_store::path::Path::parse(key).map(String::from).map_err(unusable)
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

pub(super) fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || name.is_empty() { "" } else { "/" };
    format!("{folder}{separator}{name}")
}

fn below(root: &Url, name: &str) -> Url {
    let mut url = root.clone();
    if !name.is_empty()
        && let Ok(mut path) = url.path_segments_mut()
    {
        path.pop_if_empty().extend(name.split('/'));
    }
    url
}
