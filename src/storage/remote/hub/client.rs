//! Single tries of the requests to the Hub. A key is `OWNER/NAME/COMMIT/PATH`.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use reqwest::Response;
use reqwest::redirect::{Attempt, Policy};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::login::{Token, variable};
use super::read_only;
use super::url::is_commit;
use crate::base::error::{Error, ErrorKind, Result};
use crate::storage::pinned::Served;
use crate::storage::remote::backend::{Backend, Objects, collect};
use crate::storage::remote::failure::{Failure, Tried};
use crate::storage::remote::rate_limit::Quota;
use crate::storage::remote::transport::{Transport, refusal};
use crate::storage::remote::web::{Web, body, header};
use crate::storage::{Listed, Revision, cut_short, over_limit, slice};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const LARGEST_ANSWER: u64 = 64 << 20;
/// A file that the Hub sends itself is kept whole up to this size, since each range would count against the
/// rate limit. The Hub keeps larger files on other servers.
const LARGEST_KEPT: u64 = 10 << 20;
/// For those files and for signed URLs, which take a kilobyte or two each.
const KEPT_BYTES: u64 = 128 << 20;
const MOST_REDIRECTS: usize = 10;
/// A new URL may expire before its first use too, but not again and again.
const MOST_RESOLVES: u32 = 3;

pub(in crate::storage::remote) struct Hub {
    endpoint: Url,
    token: Token,
    /// Sends the token, and so is only given URLs of the endpoint's origin.
    own: Web,
    others: Web,
    /// The Hub counts requests to its API and for files apart.
    api_quota: Quota,
    file_quota: Quota,
    resolved: Cache<String, Arc<Resolved>, BySize>,
}

/// What the Hub has answered when it was asked for a file.
struct Resolved {
    content: Content,
    size: Option<u64>,
}

enum Content {
    At(Url),
    Whole(Bytes),
}

#[derive(Clone)]
struct BySize;

impl Weighter<String, Arc<Resolved>> for BySize {
    fn weight(&self, key: &String, file: &Arc<Resolved>) -> u64 {
        let content = match &file.content {
            Content::At(url) => url.as_str().len(),
            Content::Whole(bytes) => bytes.len(),
        };
        (key.len() + content + 2 * size_of::<Resolved>()) as u64
    }
}

#[derive(Deserialize)]
struct Repository {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
}

/// A file in the commit of `key`. Nothing in a commit changes, so the commit serves as its tag.
fn file(key: &str, name: String, size: u64) -> Listed {
    let [_, _, commit, _] = parts(key);
    Listed { name, size, modified: SystemTime::UNIX_EPOCH, tag: Some(commit.to_owned()) }
}

/// The owner, the name, the commit and the path.
fn parts(key: &str) -> [&str; 4] {
    let mut parts = key.splitn(4, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

fn not_the_hub(how: impl std::fmt::Display) -> Failure {
    Error::environment(format!("the server does not answer as the Hub does: {how}"))
        .with_help("check HF_ENDPOINT")
        .into()
}

/// Follows a repository that was renamed. It stops at a file's own URL, which is kept, and before any other host.
fn redirects(endpoint: &Url) -> Policy {
    let origin = endpoint.origin();
    Policy::custom(move |attempt: Attempt<'_>| {
        let is_resolve = |url: &Url| url.path().contains("/resolve/");
        let leaves_resolve = attempt.previous().last().is_some_and(is_resolve) && !is_resolve(attempt.url());
        if attempt.url().origin() != origin || leaves_resolve || attempt.previous().len() > MOST_REDIRECTS {
            attempt.stop()
        } else {
            attempt.follow()
        }
    })
}

/// Where a redirect leads.
fn target(response: &Response) -> Option<Url> {
    response.url().join(header(response, "location").filter(|_| response.status().is_redirection())?).ok()
}

/// The query of the next page. A mirror may pass on the Hub's own links, so the rest of the link is not used.
fn next_page(response: &Response) -> Option<String> {
    let values = response.headers().get_all("link").iter().filter_map(|value| value.to_str().ok());
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let (url, _) = links.find(|(_, rest)| rest.replace('"', "").contains("rel=next"))?;
    Some(url.split_once('?').unwrap_or_default().1.to_owned())
}

async fn whole_body(response: Response, limit: u64) -> Tried<Bytes> {
    let length = response.content_length().unwrap_or(0);
    collect(body(response), length, limit).await
}

async fn json<T: DeserializeOwned>(response: Response) -> Tried<T> {
    if let Some(url) = target(&response) {
        return Err(not_the_hub(format!("it redirects to {}", url.origin().ascii_serialization())));
    }
    let bytes = whole_body(response, LARGEST_ANSWER).await?;
    serde_json::from_slice(&bytes).map_err(|_| not_the_hub("it does not send the JSON of the Hub's API"))
}

impl Hub {
    pub fn new() -> Result<Self> {
        let endpoint = Url::parse(variable("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT)).ok();
        let endpoint = endpoint
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::usage("HF_ENDPOINT is not a URL that starts with http:// or https://"))?;
        let (token, transport) =
            (Token::find(), Transport::with_redirects(endpoint.scheme() == "https", redirects(&endpoint))?);
        // In one shard, so that a whole file fits however many cores there are.
        let room = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(KEPT_BYTES)
            .build();
        let room = room.map_err(|error| Error::wrap(ErrorKind::Bug, error))?;
        Ok(Self {
            own: Web::over(transport, Some(token.clone())),
            others: Web::new()?,
            api_quota: Quota::default(),
            file_quota: Quota::default(),
            resolved: Cache::with_options(room, BySize, Default::default(), DefaultLifecycle::default()),
            endpoint,
            token,
        })
    }

    /// Each of `parts` stays one part of the path, whatever it holds.
    fn url<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(parts.into_iter().filter(|part| !part.is_empty()));
        }
        url
    }

    /// The Hub's answer, if it is a success or a redirect.
    async fn ask(&self, url: &Url, quota: &Quota) -> Tried<Response> {
        quota.check()?;
        let response = Transport::answer(self.own.get(url.as_str())?).await?;
        quota.observe(response.status(), response.headers());
        if response.status().is_success() || target(&response).is_some() {
            return Ok(response);
        }
        Err(match self.token.explain(&response) {
            Some(error) => error.into(),
            None => refusal(response).await?,
        })
    }

    /// The commit that `revision` of `repository` stands for now.
    pub async fn commit(&self, repository: &str, revision: &str) -> Tried<String> {
        let mut url = self
            .url(["api", "datasets"].into_iter().chain(repository.split('/')).chain(["revision", revision]));
        // Otherwise the answer names every file.
        url.set_query(Some("expand=sha"));
        let response = match self.ask(&url, &self.api_quota).await {
            Err(failure) if failure.is_missing() => {
                return Err(not_the_hub("it knows no such address (404)"));
            }
            response => response?,
        };
        let Repository { sha } = json(response).await?;
        if is_commit(&sha) { Ok(sha) } else { Err(not_the_hub("it names no commit")) }
    }

    /// One page of the files under a folder, by their paths in the repository, and the query of the next page.
    pub async fn page(&self, key: &str, query: &str) -> Tried<(Vec<Listed>, Option<String>)> {
        let [owner, name, commit, folder] = parts(key);
        let mut url = self.url(["api", "datasets", owner, name, "tree", commit, folder]);
        url.set_query(Some(query));
        let response = self.ask(&url, &self.api_quota).await?;
        let next = next_page(&response);
        if next.as_ref().is_some_and(|next| next == query || next.is_empty()) {
            return Err(not_the_hub("its link to the next page leads nowhere new"));
        }
        let files = json::<Vec<TreeEntry>>(response).await?.into_iter().filter(|entry| entry.kind == "file");
        Ok((files.map(|entry| file(key, entry.path, entry.size)).collect(), next))
    }

    /// It asks for no range, since the URL is to serve all of them.
    async fn resolve(&self, key: &str) -> Tried<Arc<Resolved>> {
        let [owner, name, commit, path] = parts(key);
        let url = self.url(["datasets", owner, name, "resolve", commit].into_iter().chain(path.split('/')));
        let response = self.ask(&url, &self.file_quota).await?;
        if let Some(target) = target(&response) {
            let size = header(&response, "x-linked-size").and_then(|size| size.parse().ok());
            // A connection can only be used again when its answer has been read.
            _ = whole_body(response, LARGEST_KEPT).await;
            return Ok(Arc::new(Resolved { content: Content::At(target), size }));
        }
        let size = response.content_length();
        let content = match size {
            Some(size @ ..=LARGEST_KEPT) => Content::Whole(whole_body(response, size).await?),
            _ => Content::At(response.url().clone()),
        };
        Ok(Arc::new(Resolved { content, size }))
    }

    /// What `work` makes of the file. It is resolved once, and again only when its URL has expired.
    async fn with_file<T, R>(&self, key: &str, work: impl Fn(Arc<Resolved>) -> R) -> Tried<T>
    where
        R: Future<Output = Tried<T>>,
    {
        for _ in 0..MOST_RESOLVES {
            let resolved = self.resolved.get_or_insert_async(key, self.resolve(key)).await?;
            match work(resolved.clone()).await {
                // Other reads may have found it expired too, and the first has replaced it.
                Err(failure) if matches!(failure.status(), Some(400 | 401 | 403 | 410)) => {
                    self.resolved.remove_if(key, |kept| Arc::ptr_eq(kept, &resolved));
                }
                done => return done,
            }
        }
        Err(Error::environment("the server that has the file refuses the URLs that the Hub gives for it")
            .into())
    }

    fn server_of(&self, url: &Url) -> &Web {
        if url.origin() == self.endpoint.origin() { &self.own } else { &self.others }
    }
}

#[async_trait::async_trait]
impl Backend for Hub {
    async fn read(&self, key: &str, limit: u64) -> Tried<Revision> {
        let read = |resolved: Arc<Resolved>| async move {
            match &resolved.content {
                Content::At(url) => self.server_of(url).read(url.as_str(), limit).await,
                Content::Whole(bytes) if bytes.len() as u64 > limit => Err(over_limit(limit).into()),
                Content::Whole(bytes) => Ok(Revision { bytes: bytes.clone(), version: None }),
            }
        };
        self.with_file(key, read).await
    }

    async fn fetch(&self, key: &str, range: Range<u64>) -> Tried<(Bytes, Served)> {
        let range = &range;
        let fetch = |resolved: Arc<Resolved>| async move {
            match &resolved.content {
                Content::At(url) => {
                    let (bytes, served) = self.server_of(url).fetch(url.as_str(), range.clone()).await?;
                    Ok((bytes, served.file.size))
                }
                Content::Whole(bytes) if range.end > bytes.len() as u64 => Err(cut_short(range.end).into()),
                Content::Whole(bytes) => Ok((slice(bytes, 0, range), bytes.len() as u64)),
            }
        };
        let (bytes, size) = self.with_file(key, fetch).await?;
        Ok((bytes, Served { file: file(key, String::new(), size), is_packed: false }))
    }

    async fn stat(&self, key: &str) -> Tried<Listed> {
        let stat = |resolved: Arc<Resolved>| async move {
            let size = match (&resolved.content, resolved.size) {
                (Content::At(url), None) => self.server_of(url).stat(url.as_str()).await?.size,
                (_, size) => size.unwrap_or_default(),
            };
            Ok(file(key, String::new(), size))
        };
        self.with_file(key, stat).await
    }

    fn bucket(&self) -> Tried<Arc<dyn Objects>> {
        Err(read_only().into())
    }

    fn hub(&self) -> Tried<&Self> {
        Ok(self)
    }
}
