//! The cache that nodes share, in a folder and in MinIO.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use super::{ids, sorted};
use crate::buckets::proxy::Logged;
use crate::buckets::{Bucket, Fault, KEY, REGION, SECRET, environment};
use crate::large::noise;
use crate::support::{Output, documents, parse_lines, to_lines};

/// With many lanes, even a small dataset takes many requests.
const SHUFFLE: &str = "--shuffle --batch-size 8 --lanes 128";
const SMALL: &str = "--block-size 2KiB --shard-size 64KiB";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Folder,
    Bucket,
}

const KINDS: [Kind; 2] = [Kind::Folder, Kind::Bucket];

/// The dataset `data` in a bucket, and a shared cache. One in a bucket has an endpoint and a profile of its own.
struct Cluster {
    source: Bucket,
    near: Bucket,
    kind: Kind,
}

impl Cluster {
    fn new(kind: Kind, samples: u64, flags: &str) -> Self {
        let (source, near) = (Bucket::new(), Bucket::new());
        let convert = format!("convert - --format jsonl -o data {flags}");
        source.sandbox.pipe(&convert, to_lines(&documents(0..samples)).as_bytes()).ok();
        source.put_folder("data");
        let login = format!("aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\nregion = {REGION}");
        source
            .sandbox
            .write("config", format!("[profile near]\n{login}\nendpoint_url = {}\n", near.proxy.url()));
        Self { source, near, kind }
    }

    fn location(&self) -> String {
        match self.kind {
            Kind::Folder => "shared".into(),
            Kind::Bucket => self.near.url("shared").replace("//", "//near@"),
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.source.command(arguments);
        command.env("AWS_CONFIG_FILE", self.source.sandbox.path("config"));
        command.env("SHARDCTL_SHARED_CACHE", self.location());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap().into()
    }

    fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).exits(0, &[]).json()
    }

    /// `cat` of the bucket without a disk cache, which must print what `cat` of the folder does.
    #[track_caller]
    fn cat(&self, name: &str, flags: &str) -> Output {
        let output = self.run(&format!("cat s3:{name} {flags} --cache-size 0 --stats")).exits(0, &[]);
        assert!(output.stdout == self.source.run(&format!("cat {name} {flags}")).ok(), "{flags}");
        output
    }

    /// The requests for the source's shards since the last call.
    fn fetches(&self) -> Vec<Logged> {
        Vec::from_iter(self.source.proxy.take_log().into_iter().filter(Logged::is_shard))
    }

    fn entries(&self) -> BTreeMap<String, Vec<u8>> {
        match self.kind {
            Kind::Folder => self.source.sandbox.files("shared"),
            Kind::Bucket => {
                let entry = |name: String| (name["shared/".len()..].to_owned(), self.near.get(&name));
                self.near.list("shared").into_keys().map(entry).collect()
            }
        }
    }

    fn put(&self, name: &str, bytes: Vec<u8>) {
        match self.kind {
            Kind::Folder => self.source.sandbox.write(&format!("shared/{name}"), bytes),
            Kind::Bucket => self.near.put(&format!("shared/{name}"), bytes),
        }
    }

    /// Makes a pipe in `folder` for each entry. Opening one blocks, as on a mount that hangs.
    fn make_pipes(&self, folder: &str) {
        for pipe in self.entries().keys().map(|name| self.source.sandbox.path(folder).join(name)) {
            fs::create_dir_all(pipe.parent().unwrap()).unwrap();
            assert!(Command::new("mkfifo").arg(pipe).status().unwrap().success());
        }
    }

    fn holds(&self, text: &str) -> bool {
        self.entries().values().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }
}

fn counter(output: &Output, name: &str) -> u64 {
    serde_json::from_str::<Value>(output.stderr.lines().last().unwrap()).unwrap()[name].as_u64().unwrap()
}

#[track_caller]
fn assert_warns_once(output: &Output, cause: &str) {
    let warnings = Vec::from_iter(output.stderr.lines().filter(|line| line.contains("warning")));
    assert!(warnings.len() == 1 && warnings[0].contains("shared cache"), "{}", output.stderr);
    assert!(warnings[0].contains(cause), "{}", output.stderr);
}

/// The nodes of a job run at the same time, and each has an empty disk cache.
#[test]
fn four_jobs_on_eight_nodes_fetch_the_dataset_about_once() {
    const SAMPLES: u64 = 12_000;
    let cluster =
        Cluster::new(Kind::Folder, SAMPLES, "--compression none --block-size 3KiB --shard-size 2MiB");
    let stored: u64 = cluster.source.list("data").values().sum();
    let mut hedges = 0;
    for seed in 0..4 {
        let start = |node| {
            let order = format!("--shuffle --seed {seed} --batch-size 50 --rank {node} --world-size 8");
            let flags = format!("--columns id --stats --threads 1 --cache-dir node-{seed}-{node}");
            cluster.command(&format!("cat s3:data {order} {flags}")).spawn().unwrap()
        };
        let nodes = Vec::from_iter((0..8).map(start));
        let outputs =
            Vec::from_iter(nodes.into_iter().map(|node| Output::from(node.wait_with_output().unwrap())));
        hedges += outputs.iter().map(|output| counter(output, "hedges")).sum::<u64>();
        let all = outputs.into_iter().flat_map(|output| ids(&parse_lines(&output.ok())));
        assert!(sorted(all.collect()).into_iter().eq(0..SAMPLES));
    }
    let replies = Vec::from_iter(cluster.source.proxy.take_log().iter().map(|request| request.received));
    // Hedges depend on how busy this machine is.
    let fetched = replies.iter().sum::<u64>().saturating_sub(hedges * stored / 64);
    assert!(fetched * 10 <= stored * 12, "{fetched} bytes of {stored}");
}

#[test]
fn nodes_that_fill_one_page_of_a_bucket_keep_each_others_bytes() {
    let cluster = Cluster::new(Kind::Bucket, 400, "--block-size 2KiB");
    let start = |node| {
        let share = format!("--shuffle --lanes 4 --rank {node} --world-size 4");
        cluster.command(&format!("cache warm s3:data --cache-size 0 {share}")).spawn().unwrap()
    };
    for node in Vec::from_iter((0..4).map(start)) {
        Output::from(node.wait_with_output().unwrap()).ok();
    }
    assert_eq!(cluster.entries().len(), 1);
    cluster.fetches();
    cluster.cat("data", "");
    assert!(cluster.fetches().is_empty());
}

#[test]
fn what_one_job_has_read_serves_every_other_way_to_read() {
    for kind in KINDS {
        let cluster = Cluster::new(kind, 1000, "--separate text --block-size 4KiB");
        for place in ["data", "s3:data"] {
            cluster.source.run(&format!("select {place} --where id%7=2 --name some")).ok();
        }
        let requests = |output: Output| counter(&output, "requests") - counter(&output, "hedges");
        let cat = "cat s3:data --shuffle --prefetch 0 --stats --cache-dir";
        let without = requests(cluster.source.run(&format!("{cat} one")));
        assert!(requests(cluster.run(&format!("{cat} other"))) * 10 <= without * 12);
        cluster.fetches();
        for (name, flags) in [
            ("data", "--shuffle --seed 5 --lanes 4 --rank 1 --world-size 3"),
            ("data", "--shuffle --columns id"),
            ("data", "--range 300..420 --columns text"),
            ("data", "--where id>990"),
            ("data@some", "--shuffle"),
        ] {
            assert!(counter(&cluster.cat(name, flags), "shared_cache_hits") > 0);
            assert!(cluster.fetches().is_empty(), "{name} {flags}");
        }
    }
}

#[test]
fn large_values_span_pages_and_are_shared_too() {
    for kind in KINDS {
        let cluster = Cluster::new(kind, 1, "");
        cluster.source.sandbox.write("files/large.bin", noise(1, 1_700_000));
        cluster.source.run("convert files --format files -o large").ok();
        cluster.source.put_folder("large");
        cluster.cat("large", "");
        assert!(!cluster.fetches().is_empty());
        cluster.cat("large", "--shuffle");
        assert!(cluster.fetches().is_empty());
    }
}

#[test]
fn a_damaged_entry_is_fetched_again_and_replaced() {
    for kind in KINDS {
        let cluster = Cluster::new(kind, 1000, SMALL);
        cluster.run("cache warm s3:data --cache-size 0").ok();
        let entries = cluster.entries();
        assert!(entries.len() >= 3);
        for (number, (name, mut bytes)) in entries.clone().into_iter().enumerate() {
            match number % 3 {
                0 => bytes[1000] ^= 1,
                1 => bytes.truncate(bytes.len() / 2),
                _ => bytes = noise(2, 600_000),
            }
            cluster.put(&name, bytes);
        }
        cluster.fetches();
        assert!(!cluster.cat("data", "").stderr.contains("warning"));
        assert!(!cluster.fetches().is_empty());
        cluster.cat("data", "--shuffle");
        assert!(cluster.fetches().is_empty());
    }
}

/// A bucket that is half full starts to give `fault` in mid-epoch, to the requests with these methods.
fn failing_bucket(fault: Fault, methods: &'static [&str], cause: &str) -> Vec<Logged> {
    let cluster = Cluster::new(Kind::Bucket, 2048, SMALL);
    cluster.run("cache warm s3:data --cache-size 0 --shuffle --lanes 2 --world-size 2").ok();
    cluster.near.proxy.take_log();
    let count = AtomicU32::new(0);
    cluster.near.proxy.inject(move |request| {
        (count.fetch_add(1, Relaxed) >= 20 && methods.contains(&&*request.method)).then_some(fault)
    });
    let output = cluster.cat("data", SHUFFLE);
    assert_warns_once(&output, cause);
    assert!(counter(&output, "shared_cache_hits") > 0);
    Vec::from_iter(cluster.near.proxy.take_log().into_iter().filter(|request| request.fault.is_some()))
}

#[test]
fn a_bucket_that_dies_is_done_without() {
    failing_bucket(Fault::Reset, &["GET", "PUT"], "");
}

#[test]
fn a_bucket_that_stalls_is_not_waited_for_by_each_read() {
    let stalled = failing_bucket(Fault::Stall(Duration::from_secs(600)), &["GET", "PUT"], "no answer");
    assert!(stalled.len() < 64, "{} of over 128 requests", stalled.len());
}

#[test]
fn a_bucket_that_is_full_or_read_only_is_still_read() {
    for (status, cause) in [(507, "is full"), (403, "denied")] {
        assert!(failing_bucket(Fault::Status(status), &["PUT"], cause).len() <= 16);
    }
}

#[test]
fn a_folder_that_goes_or_hangs_is_done_without() {
    for hangs in [false, true] {
        let cluster = Cluster::new(Kind::Folder, 2048, SMALL);
        cluster.run("cache warm s3:data --cache-size 0 --shuffle --lanes 2 --world-size 2").ok();
        let sandbox = &cluster.source.sandbox;
        let [link, working, broken] = ["shared", "working", "broken"].map(|name| sandbox.path(name));
        cluster.make_pipes("pipes");
        sandbox.write("file", "no folder");
        symlink(if hangs { "pipes" } else { "file" }, &broken).unwrap();
        fs::rename(&link, working).unwrap();
        symlink("working", &link).unwrap();
        let count = AtomicU32::new(0);
        cluster.source.proxy.inject(move |_| {
            (count.fetch_add(1, Relaxed) == 12).then(|| fs::rename(&broken, &link).unwrap()).and(None)
        });
        let output = cluster.cat("data", SHUFFLE);
        // A write may fail first, even on a pipe.
        assert_warns_once(&output, "");
        assert!(counter(&output, "shared_cache_hits") > 0);
    }
}

#[test]
fn a_folder_that_hangs_from_the_start_is_waited_for_once() {
    let cluster = Cluster::new(Kind::Folder, 500, SMALL);
    cluster.run("cache warm s3:data --cache-size 0").ok();
    cluster.make_pipes("pipes");
    assert_warns_once(&cluster.cat("data", &format!("{SHUFFLE} --shared-cache pipes")), "no answer");
}

#[test]
fn a_full_folder_is_done_without() {
    let cluster = Cluster::new(Kind::Folder, 500, SMALL);
    // A limit on the size of files fails writes, as a full disk does.
    let mut full = Command::new("sh");
    full.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_shardctl"), "cat"]);
    full.arg(cluster.source.url("data")).args(["--shuffle", "--cache-size", "0", "--shared-cache"]);
    full.arg(cluster.source.sandbox.path("shared"));
    let full = Output::from(environment(&mut full, &cluster.source.proxy.url()).output().unwrap());
    assert_warns_once(&full, "too large");
    assert!(full.ok() == cluster.cat("data", "--shuffle").stdout);
}

#[test]
fn no_batch_waits_for_a_write_and_the_end_of_the_job_does() {
    let cluster = Cluster::new(Kind::Bucket, 300, SMALL);
    let writes = std::sync::Arc::new(std::sync::RwLock::new(()));
    let (held, gate) = (writes.write().unwrap(), writes.clone());
    cluster.near.proxy.inject(move |request| (request.method == "PUT").then(|| drop(gate.read())).and(None));
    let mut reader = cluster.command("cat s3:data --shuffle").spawn().unwrap();
    let lines = std::io::BufRead::lines(std::io::BufReader::new(reader.stdout.take().unwrap()));
    assert_eq!(lines.take(300).count(), 300);
    assert!(cluster.entries().is_empty());
    drop(held);
    assert_eq!(Output::from(reader.wait_with_output().unwrap()).exits(0, &[]).stderr, "");
    cluster.fetches();
    cluster.cat("data", "");
    assert!(cluster.fetches().is_empty());
}

#[test]
#[ignore = "slow: it sends 100 MB through MinIO"]
fn what_does_not_fit_into_memory_waits_in_the_disk_cache() {
    let cluster = Cluster::new(Kind::Bucket, 1, "");
    for seed in 0..50 {
        cluster.source.sandbox.write(&format!("files/{seed}.bin"), noise(seed, 2_000_000));
    }
    cluster.source.run("convert files --format files -o s3:large").ok();
    cluster.near.proxy.shape(Duration::ZERO, 8e6);
    let cat = "cat s3:large --shuffle --format arrow";
    let first = cluster.command(cat).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&first.stderr), "");
    cluster.near.proxy.shape(Duration::ZERO, 1e12);
    cluster.fetches();
    assert!(cluster.command(&format!("{cat} --cache-dir other")).output().unwrap().stdout == first.stdout);
    assert!(cluster.fetches().is_empty());
}

#[test]
fn warm_fills_it_whatever_the_disk_cache_has_and_clear_removes_nothing_else() {
    for kind in KINDS {
        let cluster = Cluster::new(kind, 500, SMALL);
        let mut others = cluster.source.sandbox.files("data");
        others.insert("shardctl-shared-1/a/notes.txt".into(), b"mine".into());
        others.iter().for_each(|(name, bytes)| cluster.put(name, bytes.clone()));

        assert!(cluster.json("cache warm s3:data --shared-cache=").get("shared").is_none());
        assert!(cluster.entries() == others);
        let stored: u64 = cluster.source.list("data/shards").values().sum();
        let warmed = cluster.json("cache warm s3:data");
        assert!(warmed["complete"] == true && warmed["fetched_bytes"].as_u64().unwrap() > stored * 9 / 10);
        cluster.fetches();
        cluster.run("cache warm s3:data --cache-dir other").ok();
        cluster.cat("data", "--shuffle");
        assert!(cluster.fetches().is_empty());

        let info = cluster.json("cache info")["shared"].clone();
        assert_eq!(info["files"], cluster.source.sandbox.shards("data").len());
        assert!(info["bytes"].as_u64().unwrap() > stored * 9 / 10);
        assert_eq!(cluster.json("cache clear")["shared"]["freed_bytes"], info["bytes"]);
        assert!(cluster.entries() == others);
    }
}

#[test]
fn warm_fails_if_it_cannot_write_and_a_wrong_name_is_refused() {
    let cluster = Cluster::new(Kind::Bucket, 100, SMALL);
    cluster.near.proxy.inject(|request| (request.method == "PUT").then_some(Fault::Status(403)));
    cluster.run("cache warm s3:data").exits(3, &["denied", "--shared-cache"]);
    cluster.run("cat s3:data --shared-cache ftp://near").exits(2, &["the shared cache", "ftp://"]);
    cluster.run("cat s3:data --shared-cache gs:/near").exits(2, &["two slashes"]);
    cluster.run("remove data --where id=1 --erase --shared-cache ftp://near").exits(2, &["ftp://"]);
    assert_eq!(cluster.json("info data")["version"], 1);
}

#[test]
fn a_folder_is_cached_only_on_request_and_verify_believes_no_cache() {
    let cluster = Cluster::new(Kind::Folder, 500, SMALL);
    let expected = cluster.run("cat data --shuffle").ok();
    cluster.run("cache warm data").ok();
    assert!(cluster.entries().is_empty());
    cluster.run("cache warm data --shared-cache shared").ok();

    let shard = &cluster.source.sandbox.shards("data")[0];
    cluster.source.sandbox.flip_byte(shard, 900);
    cluster.source.put(shard, cluster.source.sandbox.read(shard));
    for place in ["data", "s3:data"] {
        assert!(cluster.run(&format!("cat {place} --shuffle --shared-cache shared")).ok() == expected);
        cluster.run(&format!("verify {place} --deep")).exits(1, &[&shard["data/".len()..]]);
    }
    // What is damaged at the source is not passed on.
    cluster.run("cache warm data --shared-cache fresh").exits(1, &["checksum"]);
}

#[test]
fn erasing_reaches_it_and_leaves_the_other_shards() {
    let text = |id: usize| documents(0..500)[id]["text"].as_str().unwrap().to_owned();
    for kind in KINDS {
        let cluster = Cluster::new(kind, 500, &format!("{SMALL} --compression none"));
        cluster.run("cache warm s3:data").ok();
        assert!(cluster.holds(&text(7)));
        cluster.run("remove s3:data --where id=7 --erase").ok();
        assert!(!cluster.holds(&text(7)) && cluster.holds(&text(490)));
        // Now shards have been deleted, of which it may have copies.
        cluster.run("remove s3:data --where id=490 --erase").exits(0, &["whole shared cache"]);
        assert!(cluster.entries().is_empty());
    }
    let cluster = Cluster::new(Kind::Bucket, 20, "--compression none");
    cluster.near.proxy.inject(|_| Some(Fault::Status(403)));
    cluster.run("remove s3:data --where id=7 --erase").exits(0, &["shared cache may keep"]);
    assert!(!cluster.source.holds_text("data", &text(7)));
}
