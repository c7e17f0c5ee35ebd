//! What a stream fetches, and when. The library reads from a web server, which needs no keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use shardctl::arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use shardctl::stream::{Loader, Next, Stream, StreamOptions};
use shardctl::{Dataset, OpenOptions, WriteOptions, Writer};

use super::ids_of;
use crate::buckets::{Fault, Proxy};
use crate::support::{Sandbox, wait_until};

const SAMPLES: u64 = 1200;
const SAMPLE_BYTES: u64 = 40_000;
const PATIENCE: Duration = Duration::from_secs(60);

/// 48 MB, which in one lane are six windows.
struct Served {
    sandbox: Sandbox,
    proxy: Proxy,
    dataset: Dataset,
}

impl Served {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let options = WriteOptions::new().uncompressed().block_size(64 << 10).shard_size(2 << 20);
        let mut writer = Writer::create(sandbox.path("data"), options).unwrap();
        let ids = Int64Array::from_iter_values(0..SAMPLES.cast_signed());
        // Equal blocks would be fetched only once.
        let data = BinaryArray::from_iter_values(
            (0..SAMPLES).map(|id| id.to_le_bytes().repeat(SAMPLE_BYTES as usize / 8)),
        );
        let columns = [("id", Arc::new(ids) as ArrayRef), ("data", Arc::new(data))];
        writer.write(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        writer.finish().unwrap();
        let proxy = Proxy::web(sandbox.path(""), true);
        let dataset =
            OpenOptions::new().cache_dir(sandbox.path("cache")).open(format!("{}/data", proxy.url()));
        Self { sandbox, proxy, dataset: dataset.unwrap() }
    }

    fn expected(&self, options: StreamOptions) -> Vec<Vec<u64>> {
        let local = Loader::new(Dataset::open(self.sandbox.path("data")).unwrap(), options).unwrap();
        local.start().unwrap().map(|batch| ids_of(&batch.unwrap())).collect()
    }

    /// The bytes fetched, once they are at least `least` and have stopped growing.
    fn settled(&self, least: u64) -> u64 {
        let (start, mut last) = (Instant::now(), None);
        loop {
            std::thread::sleep(Duration::from_millis(500));
            let bytes = self.dataset.stats().bytes;
            if last.replace(bytes) == Some(bytes) && bytes >= least {
                return bytes;
            }
            assert!(start.elapsed() < PATIENCE, "{bytes} bytes were fetched, not {least}");
        }
    }
}

/// With so little memory, whatever is read ahead lies on the disk.
fn options() -> StreamOptions {
    StreamOptions::new(4).shuffle(true).lanes(1).memory(12 << 20).columns(["id", "data"])
}

fn next(stream: &mut Stream) -> Vec<u64> {
    match stream.poll(PATIENCE).unwrap() {
        Next::Batch(batch) => ids_of(&batch),
        other => panic!("{other:?}"),
    }
}

/// The consumer takes 100 batches in an outage of resets and then 503s, each lasting `each`.
/// Gives how long it waited meanwhile.
fn ride_out(each: Duration) -> f64 {
    let served = Served::new();
    let loader = Loader::new(&served.dataset, options().prefetch(32 << 20)).unwrap();
    let mut stream = loader.start().unwrap();
    let mut found = vec![next(&mut stream)];
    assert!(served.settled(30 << 20) < 36 << 20);
    let before = loader.stats();
    for fault in [Fault::Reset, Fault::Status(503)] {
        served.proxy.heal();
        served.proxy.inject(move |_| Some(fault));
        for _ in 0..50 {
            std::thread::sleep(each / 50);
            found.push(next(&mut stream));
        }
    }
    let after = loader.stats();
    assert!(after.retries > before.retries);
    served.proxy.heal();
    found.extend(stream.map(|batch| ids_of(&batch.unwrap())));
    assert_eq!(found, served.expected(options()));
    after.wait_seconds - before.wait_seconds
}

#[test]
fn what_is_prefetched_carries_a_consumer_through_an_outage() {
    ride_out(Duration::from_millis(500));
}

#[test]
#[ignore = "takes 45 seconds"]
fn a_consumer_at_a_training_pace_never_waits_in_a_long_outage() {
    assert_eq!(ride_out(Duration::from_secs(20)), 0.0);
}

#[test]
fn resuming_reads_nothing_earlier_and_prefetching_crosses_the_end_of_the_epoch() {
    let served = Served::new();
    let late = options().start_step(260);
    let found: Vec<_> = Loader::new(&served.dataset, late.clone()).unwrap().start().unwrap().collect();
    assert_eq!(found.len(), 40);
    assert!(served.settled(0) < SAMPLES * SAMPLE_BYTES / 4);

    let mut stream = Loader::new(&served.dataset, late.endless(true)).unwrap().start().unwrap();
    next(&mut stream);
    served.settled(SAMPLES * SAMPLE_BYTES);
    served.proxy.inject(|_| Some(Fault::Status(403)));
    assert_eq!(stream.by_ref().count(), 39);
    let next_epoch: Vec<_> = stream.map(|batch| ids_of(&batch.unwrap())).collect();
    assert_eq!(next_epoch, served.expected(options().epoch(1)));
}

#[test]
fn a_wait_can_time_out_and_a_dropped_stream_stops_fetching() {
    let served = Served::new();
    served.proxy.shape(Duration::from_millis(200), 1e9);
    let mut stream = Loader::new(&served.dataset, options()).unwrap().start().unwrap();
    assert!(matches!(stream.poll(Duration::from_millis(10)).unwrap(), Next::TimedOut));
    drop(stream);
    assert!(served.settled(0) < 1 << 20);
}

#[test]
fn random_reads_fetch_only_their_blocks_and_only_once() {
    let served = Served::new();
    let wanted = [1199, 3, 600, 3, 0];
    assert_eq!(ids_of(&served.dataset.lookup().take(&wanted).unwrap()), wanted);
    let first = served.dataset.stats();
    assert!(first.bytes < 1 << 20);
    assert_eq!(ids_of(&served.dataset.lookup().take(&[600]).unwrap()), [600]);
    let second = served.dataset.stats();
    assert!(second.requests == first.requests && second.cache_hits > first.cache_hits);
}

#[test]
fn a_dropped_stream_cancels_reads_that_would_be_tried_for_minutes() {
    for batches in [0, 1] {
        let served = Served::new();
        let mut stream = Loader::new(&served.dataset, options()).unwrap().start().unwrap();
        (0..batches).for_each(|_| drop(next(&mut stream)));
        served.proxy.inject(|_| Some(Fault::Status(503)));
        wait_until(|| served.dataset.stats().retries > 0);
        drop(stream);
        // A read that went on would try again within 4.5 seconds.
        wait_until(|| {
            let before = served.dataset.stats().requests;
            std::thread::sleep(Duration::from_secs(5));
            served.dataset.stats().requests == before
        });
    }
}

#[test]
fn a_rank_that_shares_its_units_fetches_only_the_blocks_of_its_own_samples() {
    let in_stored_order = StreamOptions::new(8).rank(3, 16);
    let more_ranks_than_lanes = StreamOptions::new(4).shuffle(true).lanes(1).rank(3, 16);
    // A block has about two samples, so a scattered sample brings one more along.
    for (options, most_percent) in [(in_stored_order, 135), (more_ranks_than_lanes, 260)] {
        let served = Served::new();
        let stream = Loader::new(&served.dataset, options.clone()).unwrap().start().unwrap();
        let found: Vec<_> = stream.map(|batch| ids_of(&batch.unwrap())).collect();
        assert_eq!(found, served.expected(options));
        let (share, fetched) = (found.concat().len() as u64 * SAMPLE_BYTES, served.settled(0));
        assert!(fetched * 100 <= share * most_percent, "{fetched} bytes for a share of {share}");
    }
}

#[test]
fn the_first_batch_waits_for_its_own_blocks_and_not_for_their_units() {
    let served = Served::new();
    // This worker has only the first batch, which has a sample from each of eight units of 1 MiB.
    let options = StreamOptions::new(8).shuffle(true).lanes(8).worker(0, SAMPLES);
    let stream = Loader::new(&served.dataset, options.clone()).unwrap().start().unwrap();
    let found: Vec<_> = stream.map(|batch| ids_of(&batch.unwrap())).collect();
    assert_eq!((found.len(), found), (1, served.expected(options)));
    let fetched = served.dataset.stats().bytes;
    assert!(fetched < 2 << 20, "{fetched} bytes");
}
