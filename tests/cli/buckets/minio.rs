//! One MinIO for all tests, and a place in it for each.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};

use super::http::{self, Request};
use super::proxy::Proxy;
use crate::support::{Output, Sandbox};

pub const KEY: &str = "made-up-key";
pub const SECRET: &str = "made-up-secret";
pub const REGION: &str = "eu-north-1";
/// Nothing listens on the discard port.
const NOWHERE: &str = "127.0.0.1:9";

/// The shell's input ends when the tests do, however they end.
const SUPERVISE: &str = r#"trap '' INT
"$0" server "$1/data" --address "$2" --certs-dir "$1/certs" --quiet >"$1/log" 2>&1 &
read -r _; kill -9 $!; wait; rm -rf "$1""#;

struct Minio {
    address: SocketAddr,
    client: AmazonS3,
    runtime: tokio::runtime::Runtime,
    _supervisor: Child,
}

static MINIO: LazyLock<Minio> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep();
    std::fs::create_dir_all(folder.join("data/test")).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", SUPERVISE]).arg(program()).arg(&folder).arg(address.to_string());
    command.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET), ("MINIO_SITE_REGION", REGION)]);
    command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]).env("HOME", &folder);
    let supervisor =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while http::forward(address, &Request::get("/minio/health/cluster"))
        .is_none_or(|reply| reply.status() != 200)
    {
        let log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
        assert!(start.elapsed() < Duration::from_secs(90), "MinIO did not start:\n{log}");
        std::thread::sleep(Duration::from_millis(50));
    }
    let client = AmazonS3Builder::new()
        .with_client_options(ClientOptions::new().with_allow_http(true).with_no_system_certificates(true))
        .with_endpoint(format!("http://{address}"))
        .with_bucket_name("test")
        .with_region(REGION)
        .with_access_key_id(KEY)
        .with_secret_access_key(SECRET);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    Minio { address, client: client.build().unwrap(), runtime, _supervisor: supervisor }
});

fn program() -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut usual =
        [installed].into_iter().chain(std::env::split_paths(&path)).map(|folder| folder.join("minio"));
    let found =
        std::env::var_os("SHARDCTL_MINIO").map(PathBuf::from).or_else(|| usual.find(|file| file.is_file()));
    found.expect("these tests need MinIO: run scripts/install-minio, or set SHARDCTL_MINIO to its path")
}

/// Gives `command` made-up keys and `endpoint`, and no way to any real login or metadata service.
pub fn environment<'a>(command: &'a mut Command, endpoint: &str) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|cloud| upper.starts_with(cloud))
            || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_REGION", REGION)]);
    command.envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")]);
    command.envs([("AWS_ENDPOINT_URL", endpoint), ("AWS_EC2_METADATA_DISABLED", "true")]);
    command.envs(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"].map(|name| (name, NOWHERE)));
    let urls = ["AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "IDENTITY_ENDPOINT"];
    command.envs(urls.map(|name| (name, format!("http://{NOWHERE}"))))
}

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
        Self { sandbox: Sandbox::new(), proxy: Proxy::to(MINIO.address), prefix }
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
