//! What every store must do. The trait is private, so this is compiled into the library's own tests.
#![allow(clippy::cast_possible_truncation)]

#[path = "../cli/buckets/gcs.rs"]
mod gcs;
#[allow(dead_code)]
#[path = "../cli/buckets/http.rs"]
mod http;
#[allow(dead_code)]
#[path = "../cli/buckets/proxy.rs"]
mod proxy;
#[allow(dead_code)]
#[path = "../cli/buckets/servers.rs"]
mod servers;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use self::servers::Cloud;
use super::memory::MemoryStore;
use super::{Context, Store};
use crate::base::error::ErrorKind;
use crate::base::observer::Observer;

/// `shards-old` shares a prefix with the folder `shards`, and is not in it.
const FILES: [(&str, &str); 5] = [
    ("empty", ""),
    ("manifest.json", "0123456789"),
    ("shards-old", "old"),
    ("shards/a b%20+é.shard", "first"),
    ("shards/deep/b.shard", "second"),
];

fn open(location: impl AsRef<std::ffi::OsStr>) -> Arc<dyn Store> {
    super::open(location.as_ref(), &Context::new(None).unwrap()).unwrap()
}

fn content(store: &dyn Store, name: &str) -> Option<Bytes> {
    store.read(name, u64::MAX).unwrap().map(|file| file.bytes)
}

fn names(store: &dyn Store, folder: &str) -> Vec<String> {
    store.list(folder).unwrap().into_iter().map(|file| file.name).collect()
}

fn fill(store: &dyn Store) {
    FILES.iter().for_each(|(name, text)| store.put(name, Bytes::from(*text)).unwrap());
}

fn reads(store: &dyn Store) {
    for (name, text) in FILES {
        assert_eq!(content(store, name).unwrap(), text);
        let file = store.stat(name).unwrap().unwrap();
        assert_eq!((file.name.as_str(), file.size), (name, text.len() as u64));
    }
    for (range, text) in [(0..10, "0123456789"), (3..5, "34"), (9..10, "9"), (4..4, "")] {
        assert_eq!(store.fetch("manifest.json", range).wait().unwrap(), text);
    }
    assert!(content(store, "absent").is_none() && store.stat("absent").unwrap().is_none());
    assert!(store.read("manifest.json", 10).is_ok());
    let failures = [
        (store.read("manifest.json", 9).map(drop), "manifest.json: the file is over the limit"),
        (store.fetch("manifest.json", 5..11).wait().map(drop), "manifest.json: the file is cut short"),
        (store.fetch("manifest.json", 20..30).wait().map(drop), "manifest.json: the file is cut short"),
        (store.fetch("absent", 0..1).wait().map(drop), "absent: the file is missing"),
    ];
    for (result, message) in failures {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Data && error.to_string().contains(message), "{error}");
    }
}

fn lists(store: &dyn Store) {
    assert_eq!(names(store, ""), FILES.map(|(name, _)| name));
    assert_eq!(names(store, "shards"), [FILES[3].0, FILES[4].0]);
    assert_eq!(store.list("shards/deep").unwrap()[0].size, 6);
    assert!(names(store, "absent").is_empty() && names(store, "manifest.json").is_empty());
}

#[derive(Default)]
struct Progress(AtomicU64);

impl Observer for Progress {
    fn advance(&self, bytes: u64) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

/// A bucket takes a file of this size in two parts.
fn writes_large_files_in_one_step(store: &dyn Store) {
    let bytes: Bytes = (0..9u8).flat_map(|byte| vec![byte; 1 << 20]).collect();
    let progress = Arc::new(Progress::default());
    let mut dropped = store.create_as("large", bytes.len() as u64, Arc::new(Progress::default())).unwrap();
    dropped.write(bytes.clone()).unwrap();
    drop(dropped);
    for file in [store.create(), store.create_as("large", bytes.len() as u64, progress.clone())] {
        let mut file = file.unwrap();
        file.write(bytes.slice(..1000)).unwrap();
        file.write(bytes.slice(1000..)).unwrap();
        assert!(store.stat("large").unwrap().is_none());
        file.finish("large").unwrap();
        assert!(content(store, "large").unwrap() == bytes);
        store.delete(&["large".into(), "absent".into()]).unwrap();
    }
    assert_eq!(progress.0.load(Relaxed), bytes.len() as u64);
    assert_eq!(names(store, ""), FILES.map(|(name, _)| name));
}

fn swaps(store: &dyn Store) {
    assert!(store.swap("swapped", None, "one".into()).unwrap());
    assert!(!store.swap("swapped", None, "two".into()).unwrap());
    let one = store.read("swapped", 9).unwrap();
    assert!(store.swap("swapped", one.as_ref(), "three".into()).unwrap());
    assert!(!store.swap("swapped", one.as_ref(), "four".into()).unwrap());
    for stale in [None, one.as_ref()] {
        assert!(!store.ignores_conditions("swapped", stale, "five".into()).unwrap());
    }
    assert_eq!(content(store, "swapped").unwrap(), "three");
    store.delete(&["swapped".into()]).unwrap();
}

fn renames_and_locks_if_it_says_so(store: &dyn Store) {
    let renames = store.tuning().renames;
    assert_eq!(store.rename("shards-old", "new").is_ok(), renames);
    assert_eq!([content(store, "new").is_some(), content(store, "shards-old").is_none()], [renames; 2]);
    if let Some(lock) = store.lock().unwrap() {
        assert_eq!(store.lock().err().unwrap().kind(), ErrorKind::Conflict);
        drop(lock);
        assert!(store.lock().is_ok());
    }
}

fn passes(store: &dyn Store) {
    fill(store);
    reads(store);
    lists(store);
    writes_large_files_in_one_step(store);
    swaps(store);
    renames_and_locks_if_it_says_so(store);
}

/// A bucket's login comes from the environment, so the test runs again in a process that has one.
fn passes_in_a_bucket(cloud: Cloud) {
    if std::env::var_os("SHARDCTL_LOGGED_IN").is_some() {
        return passes(open(format!("{}://test/suite", cloud.scheme())).as_ref());
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env("SHARDCTL_LOGGED_IN", "1");
    cloud.log_in(&mut again, &format!("http://{}", cloud.address()));
    let printed = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

#[test]
fn memory() {
    passes(&MemoryStore::default());
}

#[test]
fn folder() {
    let scratch = tempfile::tempdir().unwrap();
    passes(open(scratch.path().join("new/store")).as_ref());
}

#[test]
fn s3() {
    passes_in_a_bucket(Cloud::S3);
}

#[test]
fn gcs() {
    passes_in_a_bucket(Cloud::Gcs);
}

#[test]
fn azure() {
    passes_in_a_bucket(Cloud::Azure);
}

#[test]
fn web_server_with_and_without_ranges() {
    let scratch = tempfile::tempdir().unwrap();
    fill(open(scratch.path()).as_ref());
    for ranges in [true, false] {
        let store = open(proxy::Proxy::web(scratch.path().into(), ranges).url());
        reads(store.as_ref());
        assert_eq!(store.list("").unwrap_err().kind(), ErrorKind::Usage);
        assert_eq!(store.put("new", "text".into()).unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[test]
fn an_error_keeps_its_cause_and_no_secret() {
    let error = open("http://127.0.0.1:9/data?made-up").read("file", 1).err().unwrap();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source());
    assert_eq!(
        causes.last().unwrap().downcast_ref::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::ConnectionRefused
    );
    assert!(!format!("{error:?}").contains("made-up"));
}
