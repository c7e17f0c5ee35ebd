//! Streams over local datasets, through the library and through `cat`.

use std::sync::Arc;
use std::time::Duration;

use shardctl::arrow_array::types::Int8Type;
use shardctl::arrow_array::{ArrayRef, DictionaryArray, Int64Array, RecordBatch};
use shardctl::stream::{Checkpoint, Loader, Mix, Next, StreamOptions, Tail};
use shardctl::{Dataset, ErrorKind, WriteOptions, Writer};

use super::{convert, ids, ids_of, sorted};
use crate::support::{Sandbox, documents, to_lines};

fn dataset(sandbox: &Sandbox, name: &str, ids: std::ops::Range<u64>) -> Dataset {
    convert(sandbox, name, ids, "--overwrite");
    Dataset::open(sandbox.path(name)).unwrap()
}

fn shuffled(batch_size: u64) -> StreamOptions {
    StreamOptions::new(batch_size).shuffle(true).seed(3)
}

/// The first epoch, which must be as long as the loader says.
fn batches(source: impl Into<Mix>, options: StreamOptions) -> Vec<Vec<u64>> {
    let loader = Loader::new(source, options).unwrap();
    let batches: Vec<_> = loader.start().unwrap().map(|batch| ids_of(&batch.unwrap())).collect();
    assert_eq!(batches.len() as u64, loader.batches(loader.first_epoch()));
    assert_eq!(batches.concat().len() as u64, loader.samples(loader.first_epoch()));
    batches
}

/// The batches of all ranks, side by side.
fn global(source: impl Into<Mix>, world: u64, options: &StreamOptions) -> Vec<Vec<u64>> {
    let source = source.into();
    let ranks: Vec<_> =
        (0..world).map(|rank| batches(source.clone(), options.clone().rank(rank, world))).collect();
    let step = |step| ranks.iter().filter_map(|rank| rank.get(step)).flatten().copied().collect();
    (0..ranks[0].len()).map(step).collect()
}

#[test]
fn cat_gives_every_sample_once_in_one_order_whatever_the_layout_or_memory() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..1500, "");
    let lines = to_lines(&documents(0..1500));
    sandbox.pipe("convert - --format jsonl -o copy --compression none", lines.as_bytes()).ok();
    let mut samples = sandbox.samples("data --shuffle --batch-size 7");
    for other in ["copy", "data --memory 200KB --threads 1", "data --memory 0"] {
        assert!(sandbox.samples(&format!("{other} --shuffle --batch-size 7")) == samples, "{other}");
    }
    assert_eq!(
        sandbox.samples("data --shuffle --batch-size 7 --start-step 100 --limit 9"),
        samples[700..709]
    );
    assert_ne!(sandbox.samples("data --shuffle --batch-size 7 --epoch 1 --limit 9"), samples[..9]);
    assert!(!ids(&samples).is_sorted());
    samples.sort_by_key(|sample| sample["id"].as_u64());
    assert!(samples == documents(0..1500));
}

#[test]
fn ranks_share_the_same_global_batches_with_any_tail() {
    let sandbox = Sandbox::new();
    for samples in [1, 2, 1100] {
        let data = dataset(&sandbox, "data", 0..samples);
        for (tail, shuffle) in
            [(Tail::Exact, true), (Tail::Pad, true), (Tail::Drop, true), (Tail::Exact, false)]
        {
            let options = |batch_size| shuffled(batch_size).shuffle(shuffle).tail(tail).columns(["id"]);
            let alone = batches(&data, options(24));
            assert_eq!(global(&data, 3, &options(8)), alone);
            assert!(shuffle || alone.concat().into_iter().eq(0..samples));
        }
    }
}

#[test]
fn an_empty_dataset_has_empty_epochs() {
    let sandbox = Sandbox::new();
    let data = Writer::create(sandbox.path("data"), WriteOptions::new()).unwrap().finish().unwrap();
    assert!(batches(&data, shuffled(4).tail(Tail::Pad).endless(true)).is_empty());
}

#[test]
fn workers_take_turns() {
    let sandbox = Sandbox::new();
    let data = dataset(&sandbox, "data", 0..205);
    let options = shuffled(10).rank(1, 2).start_step(1);
    let all = batches(&data, options.clone());
    for worker in 0..3 {
        let expected: Vec<_> = all.iter().skip(worker).step_by(3).cloned().collect();
        assert_eq!(batches(&data, options.clone().worker(worker as u64, 3)), expected);
    }
}

#[test]
fn an_endless_stream_goes_on_with_the_next_epoch() {
    let sandbox = Sandbox::new();
    let data = dataset(&sandbox, "data", 0..100);
    let mut stream =
        Loader::new(&data, shuffled(8).epoch(4).start_step(12).endless(true)).unwrap().start().unwrap();
    assert_eq!(stream.by_ref().count(), 1);
    for epoch in [5, 6] {
        let mut found = Vec::new();
        loop {
            match stream.poll(Duration::from_millis(1)).unwrap() {
                Next::Batch(batch) => found.push(ids_of(&batch)),
                Next::EndOfEpoch => break,
                Next::TimedOut => {}
            }
        }
        assert_eq!(found, batches(&data, shuffled(8).epoch(epoch)));
    }
}

#[test]
fn a_checkpoint_continues_on_any_ranks_and_in_the_version_that_it_is_from() {
    let sandbox = Sandbox::new();
    let data = dataset(&sandbox, "data", 0..1100);
    let all = batches(&data, shuffled(24).epoch(2).lanes(16));
    let loader = |rank| Loader::new(&data, shuffled(12).epoch(2).lanes(16).rank(rank, 2)).unwrap();
    let saved = |step| Checkpoint::from_json(&loader(1).checkpoint(2, step).to_json()).unwrap();
    assert_eq!(saved(17), loader(0).checkpoint(2, 17));

    let newer = dataset(&sandbox, "data", 5000..6100);
    for step in [0, 17, 45, 46] {
        assert_eq!(global(&newer, 3, &StreamOptions::new(8).resume(saved(step))), all[step as usize..]);
    }
    let regrouped = global(&data, 2, &StreamOptions::new(5).resume(saved(17)));
    assert_eq!(sorted(regrouped.concat()), sorted(all[17..].concat()));

    let error = Loader::new(dataset(&sandbox, "other", 1..1101), shuffled(8).resume(saved(1))).unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("another dataset"), "{error}");
    let beyond = saved(0).to_json().replace("\"position\":0", "\"position\":1101");
    assert!(Loader::new(&data, shuffled(8).resume(Checkpoint::from_json(&beyond).unwrap())).is_err());
    assert!(Checkpoint::from_json(r#"{"order": 3}"#).unwrap_err().to_string().contains("order 3"));
    for not_one in ["{}", r#"{"order": 0}"#] {
        assert_eq!(Checkpoint::from_json(not_one).unwrap_err().kind(), ErrorKind::Usage);
    }
}

#[test]
fn a_mix_has_the_same_guarantees() {
    let sandbox = Sandbox::new();
    let (large, small) = (dataset(&sandbox, "large", 0..900), dataset(&sandbox, "small", 1000..1100));
    let mix = |weight| Mix::new([(large.clone(), 1.0), (small.clone(), weight)]);
    let all = batches(mix(1.0), shuffled(20));
    assert!(all.iter().all(|batch| batch.iter().filter(|id| **id >= 1000).count() == 10));
    assert_eq!(
        ids(&sandbox.samples("large small --weights 1,1 --shuffle --seed 3 --batch-size 20")),
        all.concat()
    );

    let checkpoint = Loader::new(mix(1.0), shuffled(20)).unwrap().checkpoint(0, 9);
    assert_eq!(global(mix(1.0), 4, &StreamOptions::new(5).resume(checkpoint.clone())), all[9..]);
    let error = Loader::new(mix(2.0), shuffled(20).resume(checkpoint)).unwrap_err();
    assert!(error.to_string().contains("other weights"));
    assert!(
        sorted(ids(&sandbox.samples("large small --shuffle"))).into_iter().eq((0..900).chain(1000..1100))
    );
}

#[test]
fn a_mix_joins_columns() {
    let sandbox = Sandbox::new();
    sandbox.pipe("convert - --format jsonl -o a", b"{\"n\": 1, \"a\": true}\n").ok();
    sandbox.pipe("convert - --format jsonl -o b", b"{\"n\": 2.5}\n").ok();
    let expected = serde_json::json!([{ "n": 2.5, "a": null }, { "n": 1, "a": true }]);
    assert_eq!(sandbox.samples("a b --weights 1,1"), *expected.as_array().unwrap());
}

#[test]
fn batches_have_the_datasets_own_types() {
    let sandbox = Sandbox::new();
    let labelled = |ids: &[u64]| {
        let names: Vec<String> = ids.iter().map(|id| format!("class {}", id % 100)).collect();
        let labels: DictionaryArray<Int8Type> = names.iter().map(String::as_str).collect();
        let ids = Int64Array::from_iter_values(ids.iter().map(|id| id.cast_signed()));
        RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("label", Arc::new(labels))]).unwrap()
    };
    let mut writer = Writer::create(sandbox.path("data"), WriteOptions::new().block_size(500)).unwrap();
    writer.write(&labelled(&Vec::from_iter(0..300))).unwrap();
    let data = writer.finish().unwrap();
    let taken = data.lookup().take(&[7, 299, 107]);
    for batch in Loader::new(&data, shuffled(64)).unwrap().start().unwrap().chain([taken]) {
        let batch = batch.unwrap();
        assert_eq!(batch, labelled(&ids_of(&batch)));
    }
    let no_columns = Loader::new(&data, shuffled(64).columns([""; 0])).unwrap().start().unwrap();
    assert_eq!(no_columns.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 300);
}

#[test]
fn a_damaged_or_missing_shard_is_an_error_that_names_it() {
    let sandbox = Sandbox::new();
    let data = dataset(&sandbox, "data", 0..1000);
    let shard = &sandbox.shards("data")[1];
    sandbox.flip_byte(shard, 9000);
    sandbox.run("cat data --shuffle").exits(1, &[shard, "checksum"]);

    let mut stream = Loader::new(&data, shuffled(4).endless(true)).unwrap().start().unwrap();
    assert_eq!(stream.find_map(Result::err).unwrap().kind(), ErrorKind::Data);
    assert!(stream.next().is_none() && stream.poll(Duration::ZERO).is_err());

    std::fs::remove_file(sandbox.path(shard)).unwrap();
    sandbox.run("cat data --shuffle").exits(1, &[shard, "missing"]);
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    convert(&sandbox, "data", 0..10, "");
    for (flags, message) in [
        ("--rank 2 --world-size 2", "no rank 2"),
        ("--batch-size 0", "at least 1"),
        ("--batch-size 99999999999 --world-size 99999999999", "at most"),
        ("--shuffle --lanes 48", "power of two"),
        ("--shuffle --range 1..2", "--start-step"),
        ("--shuffle --columns nope", "id, text"),
        ("--tail some", "exact, pad and drop"),
        ("data", "--weights"),
        ("data --weights 1", "one weight for each"),
        ("data --weights 1,0", "above 0"),
        ("data --weights 1,nan", "above 0"),
    ] {
        sandbox.run(&format!("cat data {flags}")).exits(2, &[message]);
    }
    assert!(sandbox.samples("data --shuffle --start-step 18446744073709551615").is_empty());
}
