//! A place in MinIO for each test.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};

use super::proxy::Proxy;
use super::servers::{self, KEY, REGION, SECRET, environment};
use crate::support::{Output, Sandbox};

struct Minio {
    client: AmazonS3,
    runtime: tokio::runtime::Runtime,
}

static MINIO: LazyLock<Minio> = LazyLock::new(|| {
    let client = AmazonS3Builder::new()
        .with_client_options(ClientOptions::new().with_allow_http(true).with_no_system_certificates(true))
        .with_endpoint(servers::MINIO.url())
        .with_bucket_name("test")
        .with_region(REGION)
        .with_access_key_id(KEY)
        .with_secret_access_key(SECRET);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    Minio { client: client.build().unwrap(), runtime }
});

/// A sandbox, and an empty prefix in MinIO that its commands reach through a proxy of their own.
///
/// In arguments, `s3:NAME` stands for the URL of NAME under that prefix.
pub struct Bucket {
    pub sandbox: Sandbox,
    pub proxy: Proxy,
    prefix: String,
}

impl Bucket {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let prefix = format!("t{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self { sandbox: Sandbox::new(), proxy: Proxy::to(servers::MINIO.address), prefix }
    }

    pub fn url(&self, name: &str) -> String {
        format!("s3://test/{}", self.key(name))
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
        environment(&mut command, &self.proxy.url());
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
        object_store::path::Path::parse(format!("{}/{name}", self.prefix)).unwrap()
    }

    /// This and the calls below go round the proxy.
    pub fn put(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        MINIO.runtime.block_on(MINIO.client.put(&self.key(name), bytes.into().into())).unwrap();
    }

    /// Copies a folder of the sandbox to the same name in the bucket.
    pub fn put_folder(&self, folder: &str) {
        for (name, bytes) in self.sandbox.files(folder) {
            self.put(&format!("{folder}/{name}"), bytes);
        }
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        MINIO
            .runtime
            .block_on(async { MINIO.client.get(&self.key(name)).await?.bytes().await })
            .unwrap()
            .into()
    }

    pub fn delete(&self, name: &str) {
        MINIO.runtime.block_on(MINIO.client.delete(&self.key(name))).unwrap();
    }

    pub fn holds_text(&self, folder: &str, text: &str) -> bool {
        self.list(folder).keys().any(|name| memchr::memmem::find(&self.get(name), text.as_bytes()).is_some())
    }

    /// The size of every file under `folder`, by the name that [`Self::get`] takes.
    pub fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        let listing = MINIO.client.list(Some(&self.key(folder)));
        let named =
            listing.map_ok(|file| (file.location.as_ref()[self.prefix.len() + 1..].to_owned(), file.size));
        MINIO.runtime.block_on(named.try_collect()).unwrap()
    }
}
