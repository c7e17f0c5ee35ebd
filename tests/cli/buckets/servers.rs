//! The servers that tests run against. Each starts when it is first needed, and ends with the tests.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::http::{self, Request};

pub const KEY: &str = "made-up-key";
pub const SECRET: &str = "made-up-secret";
pub const REGION: &str = "eu-north-1";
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
    /// Runs what `configure` adds to a command, in a new folder, until it answers 200 to `probe`.
    fn start(probe: &Request, configure: impl FnOnce(&mut Command, &Path, SocketAddr)) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISE]).arg(&folder).current_dir(&folder).env("HOME", &folder);
        configure(&mut command, &folder, address);
        let supervisor =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let start = Instant::now();
        while http::forward(address, probe).is_none_or(|reply| reply.status() != 200) {
            let log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
            assert!(start.elapsed() < Duration::from_secs(90), "the server did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
        Self { address, _supervisor: supervisor }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// It has the bucket `test`.
pub static MINIO: LazyLock<Server> = LazyLock::new(|| {
    Server::start(&Request::get("/minio/health/cluster"), |command, folder, address| {
        std::fs::create_dir_all(folder.join("data/test")).unwrap();
        command.arg(std::env::var_os("SHARDCTL_MINIO").map_or_else(|| program("minio"), PathBuf::from));
        command.args([
            "server",
            "data",
            "--certs-dir",
            "certs",
            "--quiet",
            "--address",
            &address.to_string(),
        ]);
        command.envs([
            ("MINIO_ROOT_USER", KEY),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_SITE_REGION", REGION),
        ]);
        command.envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]);
    })
});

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
