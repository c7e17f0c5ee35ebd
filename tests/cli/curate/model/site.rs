//! The real dataset of a model test, in a folder or a bucket.

use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use super::state::{State, Table};
use crate::buckets::http::Request;
use crate::buckets::{Bucket, Fault};
use crate::support::{Output, Sandbox, parse_lines, wait_until};

pub enum Site {
    Folder(Sandbox),
    Bucket(Bucket),
}

impl Site {
    pub fn sandbox(&self) -> &Sandbox {
        match self {
            Self::Folder(sandbox) | Self::Bucket(Bucket { sandbox, .. }) => sandbox,
        }
    }

    /// In `arguments`, `DS` stands for the dataset.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = match self {
            Self::Folder(sandbox) => sandbox.command(&arguments.replace("DS", "ds")),
            Self::Bucket(bucket) => bucket.command(&arguments.replace("DS", "s3:ds")),
        };
        command.env("SHARDCTL_CACHE_DIR", self.sandbox().path("cache"));
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap().into()
    }

    /// Every kept version and name, after checking all of them.
    pub fn read(&self) -> State {
        self.run("verify DS --deep").ok();
        let info = self.run("info DS --json").exits(0, &[]).json();
        let table = |suffix: &str| Table::of(parse_lines(&self.run(&format!("cat DS{suffix}")).ok()));
        let names = info["names"].as_object().unwrap().keys();
        let mut state = State {
            current: table(""),
            names: names.map(|name| (name.clone(), table(&format!("@{name}")))).collect(),
            ..State::default()
        };
        for version in info["versions"].as_array().unwrap().iter().map(|version| &version["version"]) {
            let read = if *version == info["version"] {
                state.current.clone()
            } else {
                table(&format!("@{version}"))
            };
            state.versions.insert(version.as_u64().unwrap(), read);
        }
        state
    }

    pub fn has_parity(&self) -> bool {
        self.run("info DS --json").json()["parity"].is_object()
    }

    pub fn get(&self, file: &str) -> Vec<u8> {
        match self {
            Self::Folder(sandbox) => sandbox.read(&format!("ds/{file}")),
            Self::Bucket(bucket) => bucket.get(&format!("ds/{file}")),
        }
    }

    pub fn delete(&self, file: &str) {
        match self {
            Self::Folder(sandbox) => std::fs::remove_file(sandbox.path(&format!("ds/{file}"))).unwrap(),
            Self::Bucket(bucket) => bucket.delete(&format!("ds/{file}")),
        }
    }

    /// Every file of the dataset and of the cache.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files =
            Vec::from_iter(["ds", "cache"].iter().flat_map(|folder| self.sandbox().files(folder)));
        if let Self::Bucket(bucket) = self {
            files.extend(bucket.list("ds").into_keys().map(|name| (name.clone(), bucket.get(&name))));
        }
        files
    }
}

/// Starts `command`, and calls `meanwhile` when it makes a request that `matches` or has ended.
///
/// That request waits until then, and meets the fault that `meanwhile` gives.
pub fn hold(
    bucket: &Bucket,
    mut command: Command,
    matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
    meanwhile: impl FnOnce(&mut Child) -> Option<Fault>,
) -> Output {
    let (arrived, verdict) = (Arc::new(AtomicBool::new(false)), Arc::new(std::sync::OnceLock::new()));
    let (arrives, awaited) = (arrived.clone(), verdict.clone());
    bucket.proxy.inject(move |request| {
        (matches(request) && !arrives.swap(true, SeqCst)).then(|| *awaited.wait()).flatten()
    });
    let mut child = command.spawn().unwrap();
    wait_until(|| arrived.load(SeqCst) || child.try_wait().unwrap().is_some());
    bucket.proxy.heal();
    verdict.set(meanwhile(&mut child)).unwrap();
    child.wait_with_output().unwrap().into()
}

pub fn kill_after(mut command: Command, delay: Duration) -> Output {
    let mut child = command.spawn().unwrap();
    sleep(delay);
    child.kill().unwrap();
    child.wait_with_output().unwrap().into()
}
