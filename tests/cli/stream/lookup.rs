//! Random access.

use shardctl::arrow_array::cast::AsArray;
use shardctl::{Dataset, ErrorKind};

use super::{convert, ids_of};
use crate::support::{Sandbox, documents};

#[test]
fn take_gives_the_samples_asked_for_with_any_memory() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..600, "");
    convert(&sandbox, "data", 600..1000, "--append");
    let (data, mut random) = (Dataset::open(sandbox.path("data")).unwrap(), fastrand::Rng::with_seed(2));
    for lookup in [data.lookup(), data.lookup().memory(0).columns(["text", "id"]).unwrap()] {
        for count in [0, 1, 1, 2, 300] {
            let wanted: Vec<u64> = (0..count).map(|_| random.u64(..1000)).collect();
            let batch = lookup.take(&wanted).unwrap();
            assert_eq!((ids_of(&batch), batch.schema()), (wanted.clone(), lookup.schema()));
            for (text, id) in batch["text"].as_string::<i32>().iter().zip(wanted) {
                assert_eq!(text, documents(id..id + 1)[0]["text"].as_str());
            }
        }
        assert_eq!(lookup.take(&[0, 1000]).unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[test]
fn a_small_block_is_kept_if_it_is_read_again_or_in_passing() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..3000, "--layout rows");
    let lookup = Dataset::open(sandbox.path("data")).unwrap().lookup();
    for sample in [2900, 2000, 2900, 1000, 1100] {
        assert_eq!(ids_of(&lookup.take(&[sample]).unwrap()), [sample]);
    }
    std::fs::remove_dir_all(sandbox.path("data/shards")).unwrap();
    let is_kept = |sample| lookup.take(&[sample]).is_ok_and(|batch| ids_of(&batch) == [sample]);
    assert_eq!([2900, 1100, 2000, 1000].map(is_kept), [true, true, false, false]);
}

#[test]
fn a_sample_holds_on_to_no_large_block() {
    let sandbox = Sandbox::new();
    let lines = (0..3).map(|id| format!("{{\"id\":{id},\"text\":\"{}\"}}\n", "x".repeat(1 << 20)));
    sandbox.pipe("convert - --format jsonl -o data --layout rows", lines.collect::<String>().as_bytes()).ok();
    let lookup = Dataset::open(sandbox.path("data")).unwrap().lookup().columns(["id"]).unwrap();
    assert!(lookup.take(&[1]).unwrap().get_array_memory_size() < 1000);
}

#[test]
fn a_pinned_name_opens_the_same_version_later() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..5, "");
    let name = sandbox.path("data@1");
    let pinned = Dataset::open(&name).unwrap().pinned(&name);
    convert(&sandbox, "data", 5..9, "--append");
    assert_eq!(Dataset::open(pinned).unwrap().len(), 5);
}
