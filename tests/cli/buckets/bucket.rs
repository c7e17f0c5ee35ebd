//! A place in a bucket for each test.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::TryStreamExt;
use object_store::path::PathPart;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::{Builder, Runtime};

use super::http::{Reply, Request, forward};
use super::proxy::Proxy;
use super::servers::Cloud;
use crate::support::{Output, Sandbox};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// A sandbox, and an empty prefix in a bucket that its commands reach through a proxy of their own.
///
/// In arguments, `s3:NAME` stands for the URL of NAME under that prefix, whichever the cloud.
pub struct Bucket {
    pub sandbox: Sandbox,
    pub proxy: Proxy,
    cloud: Cloud,
    client: Box<dyn ObjectStore>,
    prefix: String,
}

impl Bucket {
    pub fn new() -> Self {
        Self::on(Cloud::S3)
    }

    pub fn on(cloud: Cloud) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let prefix = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self {
            sandbox: Sandbox::new(),
            proxy: Proxy::to(cloud.address()),
            cloud,
            client: cloud.client(),
            prefix,
        }
    }

    /// Puts `server` in place of the proxy. It gets each request, and the means to pass one on.
    pub fn behind(
        self,
        server: impl Fn(Request, &dyn Fn(&Request) -> Option<Reply>) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let address = self.cloud.address();
        let proxy =
            Proxy::answering(move |request| server(request.clone(), &|request| forward(address, request)));
        Self { proxy, ..self }
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}://test/{}/{name}", self.cloud.scheme(), self.prefix)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let expand = |word: &str| match word.strip_prefix("s3:").filter(|name| !name.starts_with("//")) {
            Some(name) => self.url(name),
            None => word.to_owned(),
        };
        let mut command = self.sandbox.command("");
        command
            .args(arguments.split_whitespace().map(expand))
            .env("XDG_CACHE_HOME", self.sandbox.path(".cache"));
        self.cloud.log_in(&mut command, &self.proxy.url());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        self.run(&format!("{arguments} --json")).exits(0, &[]).json()
    }

    #[track_caller]
    pub fn samples(&self, arguments: &str) -> Vec<serde_json::Value> {
        crate::support::parse_lines(&self.run(&format!("cat {arguments}")).ok())
    }

    fn key(&self, name: &str) -> object_store::path::Path {
        // Part by part, so that empty parts stay.
        name.split('/')
            .fold(self.prefix.as_str().into(), |key, part| key.join(PathPart::parse(part).unwrap()))
    }

    /// This and the calls below go round the proxy.
    pub fn put(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        RUNTIME.block_on(self.client.put(&self.key(name), bytes.into().into())).unwrap();
    }

    /// Copies a folder of the sandbox to the same name in the bucket.
    pub fn put_folder(&self, folder: &str) {
        for (name, bytes) in self.sandbox.files(folder) {
            self.put(&format!("{folder}/{name}"), bytes);
        }
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        RUNTIME.block_on(async { self.client.get(&self.key(name)).await?.bytes().await }).unwrap().into()
    }

    pub fn delete(&self, name: &str) {
        RUNTIME.block_on(self.client.delete(&self.key(name))).unwrap();
    }

    pub fn holds_text(&self, folder: &str, text: &str) -> bool {
        self.list(folder).keys().any(|name| memchr::memmem::find(&self.get(name), text.as_bytes()).is_some())
    }

    /// The size of every file under `folder`, by the name that [`Self::get`] takes.
    pub fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        let listing = self.client.list(Some(&self.key(folder)));
        let named =
            listing.map_ok(|file| (file.location.as_ref()[self.prefix.len() + 1..].to_owned(), file.size));
        RUNTIME.block_on(named.try_collect()).unwrap()
    }
}
