//! Steps that several of these tests take.

use std::process::Child;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::http::Request;
use super::proxy::Logged;
use super::{Bucket, Fault};
use crate::support::{Output, Sandbox, to_lines};

/// Small enough for a few thousand samples to make many blocks and several shards.
pub const SMALL: &str = "--block-size 4KiB --shard-size 100KiB";

/// Converts `samples` afresh into the folder `name`.
pub fn convert(sandbox: &Sandbox, name: &str, samples: &[Value], flags: &str) -> Value {
    let _ = std::fs::remove_dir_all(sandbox.path(name));
    sandbox.write("in.jsonl", to_lines(samples));
    sandbox.json(&format!("convert in.jsonl -o {name} {flags}"))
}

/// Ten scattered edits, and one insertion at the front.
pub fn edit(samples: &mut Vec<Value>, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..10 {
        let at = random.usize(..samples.len());
        samples[at]["text"] = format!("{} edit {seed}", samples[at]["text"].as_str().unwrap()).into();
    }
    samples.insert(0, json!({ "id": 1_000_000 + seed, "text": "new" }));
}

/// A dataset of about `megabytes` in one shard.
pub fn convert_large(sandbox: &Sandbox, name: &str, megabytes: usize) {
    let samples: Vec<_> =
        (0..megabytes * 10).map(|id| json!({ "text": format!("{id:10}").repeat(10_000) })).collect();
    convert(sandbox, name, &samples, "--compression none --layout rows");
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub fn shard_bytes_sent(log: &[Logged]) -> u64 {
    log.iter()
        .filter(|request| request.is_shard() && request.method == "PUT")
        .map(|request| request.sent)
        .sum()
}

pub fn is_commit(request: &Request) -> bool {
    request.method == "PUT"
        && percent_encoding::percent_decode_str(&request.path).decode_utf8_lossy().ends_with("/manifest.json")
}

pub fn finish(child: Child) -> Output {
    child.wait_with_output().unwrap().into()
}

/// A command that is held up at one request.
pub struct Paused {
    child: Child,
    release: Sender<Option<Fault>>,
}

impl Paused {
    /// Starts a command, and waits until it makes a request that `matches`.
    pub fn start(
        bucket: &Bucket,
        arguments: &str,
        matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        let ((arrive, arrived), (release, released)) = (channel(), channel());
        let released: Mutex<Option<Receiver<_>>> = Mutex::new(Some(released));
        bucket.proxy.inject(move |request| {
            let released = released.lock().unwrap().take_if(|_| matches(request))?;
            arrive.send(()).unwrap();
            released.recv().unwrap_or(Some(Fault::Reset))
        });
        let mut child = bucket.command(arguments).spawn().unwrap();
        while arrived.recv_timeout(Duration::from_millis(50)).is_err() {
            assert!(child.try_wait().unwrap().is_none(), "it ended early: {}", finish(child).stderr);
        }
        Self { child, release }
    }

    pub fn release(self) -> Child {
        self.release.send(None).unwrap();
        self.child
    }

    /// The request never reaches the server.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
