//! The servers that tests run against. Each starts when it is first needed, and ends with the tests.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder};
use object_store::client::HttpRequestBody;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientOptions, ObjectStore, aws::AmazonS3Builder};

use super::gcs;
use super::http::{self, Request};
use super::proxy::Proxy;

pub const KEY: &str = "made-up-key";
pub const SECRET: &str = "made-up-secret";
pub const REGION: &str = "eu-north-1";
/// `made-up` in base64.
const AZURE_KEY: &str = "bWFkZS11cA==";
/// Nothing listens on the discard port.
const NOWHERE: &str = "127.0.0.1:9";

/// The shell's input ends when the tests do, however they end.
const SUPERVISE: &str = r#"trap '' INT
"$@" >log 2>&1 &
read -r _; kill -9 $!; wait; rm -rf "$0""#;

pub struct Server {
    pub address: SocketAddr,
    _supervisor: Child,
}

impl Server {
    /// Runs what `configure` adds to a command, in a new folder, and waits until it `is_ready`.
    fn start(
        is_ready: impl Fn(SocketAddr) -> bool,
        configure: impl FnOnce(&mut Command, &Path, SocketAddr),
    ) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISE]).arg(&folder).current_dir(&folder).env("HOME", &folder);
        configure(&mut command, &folder, address);
        let supervisor =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let start = Instant::now();
        while !is_ready(address) {
            let log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
            assert!(start.elapsed() < Duration::from_secs(90), "the server did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
        Self { address, _supervisor: supervisor }
    }
}

/// It has the bucket `test`.
pub static MINIO: LazyLock<Server> = LazyLock::new(|| minio(None));

/// With a folder that holds `public.crt` and `private.key`, it speaks HTTPS.
pub fn minio(certificates: Option<&Path>) -> Server {
    let is_ready = |address| match certificates {
        Some(_) => TcpStream::connect(address).is_ok(),
        None => grants(address, &Request::get("/minio/health/cluster")),
    };
    Server::start(is_ready, |command, folder, address| {
        std::fs::create_dir_all(folder.join("data/test")).unwrap();
        command.arg(std::env::var_os("SHARDCTL_MINIO").map_or_else(|| program("minio"), PathBuf::from));
        command.args(["server", "data", "--quiet", "--address", &address.to_string()]);
        command.arg("--certs-dir").arg(certificates.unwrap_or("certs".as_ref()));
        command.envs([
            ("MINIO_ROOT_USER", KEY),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_SITE_REGION", REGION),
        ]);
        command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]);
    })
}

/// It has the account `lab`, with the container `test`.
static AZURITE: LazyLock<Server> = LazyLock::new(|| {
    let path = "/lab/test?restype=container";
    let mut signed =
        ::http::Request::put(format!("http://127.0.0.1{path}")).body(HttpRequestBody::empty()).unwrap();
    let key = AzureCredential::AccessKey(AzureAccessKey::try_new(AZURE_KEY).unwrap());
    AzureAuthorizer::new(&key, "lab").try_authorize(&mut signed).unwrap();
    let mut create = Request { method: "PUT".into(), ..Request::get(path) };
    create.headers.extend(
        signed.headers().iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())),
    );
    Server::start(
        |address| grants(address, &create),
        |command, _, address| {
            command.arg(program("azurite-blob")).args([
                "--blobHost",
                "127.0.0.1",
                "--blobPort",
                &address.port().to_string(),
            ]);
            command.args([
                "--inMemoryPersistence",
                "--silent",
                "--disableTelemetry",
                "--skipApiVersionCheck",
            ]);
            command.env("AZURITE_ACCOUNTS", format!("lab:{AZURE_KEY}"));
        },
    )
});

static GCS: LazyLock<Proxy> = LazyLock::new(gcs::start);

fn grants(server: SocketAddr, request: &Request) -> bool {
    http::forward(server, request).is_some_and(|reply| reply.status() < 300)
}

/// A kind of store, and the server that stands in for it.
#[derive(Clone, Copy, Debug)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    pub fn scheme(self) -> &'static str {
        ["s3", "gs", "az"][self as usize]
    }

    pub fn address(self) -> SocketAddr {
        match self {
            Self::S3 => MINIO.address,
            Self::Gcs => GCS.address,
            Self::Azure => AZURITE.address,
        }
    }

    /// As [`environment`], with a login for this cloud.
    pub fn log_in<'a>(self, command: &'a mut Command, endpoint: &str) -> &'a mut Command {
        environment(command, endpoint);
        match self {
            Self::S3 => command,
            Self::Gcs => command.envs([("GOOGLE_BASE_URL", endpoint), ("GOOGLE_BEARER_TOKEN", gcs::TOKEN)]),
            Self::Azure => command.envs([
                ("AZURE_STORAGE_ENDPOINT", &*format!("{endpoint}/lab")),
                ("AZURE_STORAGE_ACCOUNT", "lab"),
                ("AZURE_STORAGE_KEY", AZURE_KEY),
            ]),
        }
    }

    /// A client of the bucket `test` that is none of ours.
    pub fn client(self) -> Box<dyn ObjectStore> {
        let options = ClientOptions::new().with_allow_http(true).with_no_system_certificates(true);
        let url = format!("http://{}", self.address());
        match self {
            Self::S3 => {
                let builder = AmazonS3Builder::new()
                    .with_client_options(options)
                    .with_endpoint(url)
                    .with_region(REGION);
                Box::new(
                    builder
                        .with_bucket_name("test")
                        .with_access_key_id(KEY)
                        .with_secret_access_key(SECRET)
                        .build()
                        .unwrap(),
                )
            }
            Self::Gcs => {
                let builder =
                    GoogleCloudStorageBuilder::new().with_client_options(options).with_bucket_name("test");
                let builder = builder.with_config(GoogleConfigKey::BaseUrl, url);
                Box::new(builder.with_config(GoogleConfigKey::BearerToken, gcs::TOKEN).build().unwrap())
            }
            Self::Azure => {
                let builder =
                    MicrosoftAzureBuilder::new().with_client_options(options).with_endpoint(url + "/lab");
                Box::new(
                    builder
                        .with_account("lab")
                        .with_container_name("test")
                        .with_access_key(AZURE_KEY)
                        .build()
                        .unwrap(),
                )
            }
        }
    }
}

fn program(name: &str) -> PathBuf {
    let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut usual =
        [installed].into_iter().chain(std::env::split_paths(&path)).map(|folder| folder.join(name));
    usual.find(|file| file.is_file()).unwrap_or_else(|| panic!("these tests need {name}: run scripts/setup"))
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
