//! Streams from MinIO, and the disk cache behind them.

use std::process::Command;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use serde_json::Value;

use super::{convert, ids, sorted};
use crate::buckets::proxy::Logged;
use crate::buckets::{Bucket, Fault, environment};
use crate::support::{Output, parse_lines};

const SHUFFLE: &str = "--shuffle --batch-size 8";

/// A bucket with the dataset `data`, and what a shuffled epoch of the local copy prints.
fn uploaded(samples: u64) -> (Bucket, String) {
    let bucket = Bucket::new();
    convert(&bucket.sandbox, "data", 0..samples, "");
    bucket.put_folder("data");
    let expected = bucket.run(&format!("cat data {SHUFFLE}")).ok();
    (bucket, expected)
}

fn cat(bucket: &Bucket, flags: &str) -> Output {
    bucket.run(&format!("cat s3:data {SHUFFLE} --cache-dir cache {flags}"))
}

fn stats(output: &Output) -> Value {
    serde_json::from_str(output.stderr.lines().last().unwrap()).unwrap()
}

/// The requests for shards since the last call.
fn shard_requests(bucket: &Bucket) -> Vec<Logged> {
    let mut log = bucket.proxy.take_log();
    assert!(!log.iter().any(Logged::is_listing));
    log.retain(Logged::is_shard);
    log
}

fn cached_bytes(bucket: &Bucket) -> u64 {
    bucket.json("cache info --cache-dir cache")["bytes"].as_u64().unwrap()
}

#[test]
fn a_second_run_reads_only_the_manifest_and_heals_what_is_damaged() {
    let (bucket, expected) = uploaded(1500);
    let cold = cat(&bucket, "--stats");
    assert!(cold.stdout == expected);
    // The loser of a hedged pair may be cancelled before it reaches the proxy.
    let [requests, hedges] = ["requests", "hedges"].map(|name| stats(&cold)[name].as_u64().unwrap());
    assert!((requests - hedges..=requests).contains(&(bucket.proxy.take_log().len() as u64)));
    let warm = cat(&bucket, "--stats --epoch 1");
    assert!(stats(&warm)["requests"] == 1 && stats(&warm)["cache_hits"].as_u64() > Some(0));

    let files = bucket.sandbox.files("cache");
    for (number, (name, bytes)) in files.iter().enumerate().filter(|(_, (_, bytes))| !bytes.is_empty()) {
        match number % 2 {
            0 => bucket.sandbox.flip_byte(&format!("cache/{name}"), bytes.len() / 2),
            _ => bucket.sandbox.write(&format!("cache/{name}"), &bytes[..bytes.len() / 2]),
        }
    }
    assert!(cat(&bucket, "").ok() == expected);
    assert!(!shard_requests(&bucket).is_empty());
    assert!(cat(&bucket, "").ok() == expected);
    assert!(shard_requests(&bucket).is_empty());
}

#[test]
fn many_processes_on_a_node_fetch_a_range_once() {
    let (bucket, _) = uploaded(4096);
    // Hedges depend on how busy this machine is.
    let unhedged = |outputs: &[Output]| {
        let hedges: u64 = outputs.iter().map(|output| stats(output)["hedges"].as_u64().unwrap()).sum();
        shard_requests(&bucket).len() as u64 - hedges
    };
    let alone = unhedged(&[bucket.run("cat s3:data --shuffle --batch-size 256 --cache-dir alone --stats")]);
    let start = |rank| {
        let flags = format!("--batch-size 4 --rank {rank} --world-size 64 --cache-dir shared --columns id");
        bucket.command(&format!("cat s3:data --shuffle --stats {flags}")).spawn().unwrap()
    };
    let ranks: Vec<_> = (0..64).map(start).collect();
    let outputs: Vec<Output> =
        ranks.into_iter().map(|rank| rank.wait_with_output().unwrap().into()).collect();
    let together = unhedged(&outputs);
    assert!(together * 10 <= alone * 12, "{together} requests against {alone}");
    let all = outputs.into_iter().flat_map(|output| ids(&parse_lines(&output.ok())));
    assert!(sorted(all.collect()).into_iter().eq(0..4096));
}

#[test]
fn a_node_fetches_its_own_share_and_keeps_it_for_the_next_epoch() {
    let (bucket, _) = uploaded(4096);
    let stored: u64 = bucket.list("data/shards").values().sum();
    let fetched = |epoch| {
        for rank in 0..4 {
            let flags = format!("--rank {rank} --world-size 4 --epoch {epoch} --cache-dir node{rank}");
            bucket.run(&format!("cat s3:data {SHUFFLE} --lanes 16 --columns id {flags}")).ok();
        }
        shard_requests(&bucket).iter().map(|request| request.received).sum::<u64>()
    };
    let first = fetched(0);
    assert!(first * 10 <= stored * 13, "{first} bytes of {stored}");
    assert_eq!(fetched(1), 0);
}

#[test]
fn a_cache_that_is_tiny_off_blocked_or_full_changes_nothing() {
    let (bucket, expected) = uploaded(1500);
    for limit in [0, 100, 60_000] {
        assert!(cat(&bucket, &format!("--cache-size {limit}")).ok() == expected);
        assert!(cached_bytes(&bucket) <= limit);
    }
    assert!(cached_bytes(&bucket) > 0);

    bucket.sandbox.write("blocked", "a file");
    let blocked = bucket.run(&format!("cat s3:data {SHUFFLE} --cache-dir blocked"));
    assert_eq!(blocked.stderr.matches("cannot add to the cache").count(), 1);
    assert!(blocked.ok() == expected);

    // A limit on the size of files fails writes part-way, as a full disk does.
    let mut full = Command::new("sh");
    full.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_shardctl"), "cat"]);
    full.arg(bucket.url("data")).args(SHUFFLE.split(' ')).arg("--cache-dir").arg(bucket.sandbox.path("full"));
    let full = Output::from(environment(&mut full, &bucket.proxy.url()).output().unwrap());
    assert!(full.exits(0, &["cannot add to the cache"]).stdout == expected);
}

#[test]
fn a_killed_reader_leaves_a_cache_that_works() {
    let (bucket, expected) = uploaded(1500);
    let (reached, waiting) = std::sync::mpsc::channel();
    let count = std::sync::atomic::AtomicU32::new(0);
    bucket.proxy.inject(move |_| {
        let stalled = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= 30;
        stalled.then(|| reached.send(())).map(|_| Fault::Stall(std::time::Duration::from_secs(5)))
    });
    let mut reader = bucket.command(&format!("cat s3:data {SHUFFLE} --cache-dir cache")).spawn().unwrap();
    waiting.recv().unwrap();
    reader.kill().unwrap();
    reader.wait().unwrap();
    bucket.proxy.heal();
    assert!(bucket.sandbox.files("cache").keys().any(|name| name.contains("claims/")));
    assert!(cat(&bucket, "").ok() == expected);
}

#[test]
fn damage_on_the_way_is_fetched_again_and_lasting_damage_is_named() {
    let (bucket, expected) = uploaded(1500);
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    bucket.proxy.inject(move |request| {
        let range = request.range()?;
        let first_time = seen.lock().unwrap().insert((request.path.clone(), range.start));
        first_time.then_some(Fault::FlipBit)
    });
    assert!(cat(&bucket, "").ok() == expected);
    bucket.proxy.heal();

    let shard = &bucket.sandbox.shards("data")[1];
    bucket.sandbox.flip_byte(shard, 9000);
    bucket.put(shard, bucket.sandbox.read(shard));
    let fresh = format!("cat s3:data {SHUFFLE} --cache-dir fresh");
    bucket.run(&fresh).exits(1, &[shard, "checksum"]);
    bucket.run("cache warm s3:data --cache-dir fresh").exits(1, &[shard, "checksum"]);
    bucket.delete(shard);
    bucket.run(&fresh).exits(1, &[shard, "missing"]);
}

#[test]
fn only_streams_of_buckets_fill_the_cache_unasked() {
    let (bucket, _) = uploaded(300);
    let run = |arguments| {
        Output::from(bucket.command(arguments).env_remove("SHARDCTL_CACHE_DIR").output().unwrap())
    };
    for arguments in ["cat s3:data", "cat data --shuffle", "cache warm data", "cache info", "cache clear"] {
        run(arguments).ok();
        assert!(!bucket.sandbox.path(".cache").exists(), "{arguments}");
    }
    run("cat s3:data --shuffle").ok();
    assert!(!bucket.sandbox.files(".cache/shardctl").is_empty());

    let scanned = bucket.run("cat s3:data --cache-dir cache").ok();
    bucket.proxy.take_log();
    assert!(bucket.run("cat s3:data --cache-dir cache").ok() == scanned);
    assert!(shard_requests(&bucket).is_empty());
}

#[test]
fn warm_fills_the_cache_and_clear_removes_nothing_else() {
    let (bucket, expected) = uploaded(1500);
    let small = bucket.run("cache warm s3:data --cache-dir small --cache-size 100KB --json");
    assert_eq!(small.exits(0, &["--cache-size"]).json()["complete"], false);

    // The folder of a dataset is a poor place for a cache, and must come to no harm.
    let before = bucket.sandbox.files("data");
    assert_eq!(bucket.json("cache warm s3:data --cache-dir data")["complete"], true);
    bucket.proxy.take_log();
    assert!(bucket.run(&format!("cat s3:data {SHUFFLE} --cache-dir data")).ok() == expected);
    assert!(shard_requests(&bucket).is_empty());

    let held = bucket.json("cache info --cache-dir data")["bytes"].clone();
    assert!(held.as_u64() > Some(0) && bucket.json("cache clear --cache-dir data")["freed_bytes"] == held);
    assert_eq!(bucket.json("cache info --cache-dir data")["files"], 0);
    let after = bucket.sandbox.files("data");
    assert!(before.iter().all(|(name, bytes)| after.get(name) == Some(bytes)));
}

#[test]
fn an_outage_is_waited_out_and_one_that_lasts_is_an_error() {
    let (bucket, expected) = uploaded(300);
    let (start, last_failure) = (OnceLock::new(), Mutex::new(Some(Fault::Status(503))));
    // It ends with a failure that is late enough to be warned of, however the pauses fall.
    bucket.proxy.inject(move |request| {
        let since = request.range().map(|_| start.get_or_init(Instant::now).elapsed())?;
        match since.as_secs() {
            0..2 => Some(Fault::Reset),
            2 => Some(Fault::Status(503)),
            _ => last_failure.lock().unwrap().take(),
        }
    });
    assert!(cat(&bucket, "").exits(0, &["retrying for up to"]).stdout == expected);

    bucket.proxy.inject(|request| request.range().map(|_| Fault::Status(503)));
    cat(&bucket, "--cache-size 0 --retry-for 1s").exits(3, &[".shard", "--retry-for"]);
}
