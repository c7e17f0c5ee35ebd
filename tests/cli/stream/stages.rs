//! Order 2: mixes whose weights and datasets change.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};
use shardctl::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use shardctl::stream::{Checkpoint, Loader, Mix, StreamOptions};
use shardctl::{Dataset, WriteOptions, Writer};
use shardctl_format::Hash;
use shardctl_format::order::{History, Member, Order, Place, Schedule};

use super::ids_of;
use crate::support::Sandbox;

/// The thousands of a sample's id tell its dataset.
fn datasets(sandbox: &Sandbox) -> Vec<Dataset> {
    let write = |(number, samples): (i64, i64)| {
        let folder = sandbox.path(&number.to_string());
        let ids =
            Arc::new(Int64Array::from_iter_values((0..samples).map(|id| 1000 * number + id))) as ArrayRef;
        let mut writer = Writer::create(&folder, WriteOptions::new()).unwrap();
        writer.write(&RecordBatch::try_from_iter([("id", ids)]).unwrap()).unwrap();
        writer.finish().unwrap();
        Dataset::open(folder).unwrap()
    };
    (0..).zip([150, 67, 33, 5, 1]).map(write).collect()
}

fn random_mix(random: &mut fastrand::Rng, all: &[Dataset]) -> Mix {
    let mut chosen = all.to_vec();
    random.shuffle(&mut chosen);
    chosen.truncate(random.usize(1..=all.len()));
    let mut mix = Mix::new(chosen.iter().map(|dataset| (dataset.clone(), 0.01 + random.f64())));
    for _ in 0..random.u8(..3) {
        let weights = Vec::from_iter((0..chosen.len()).map(|at| f64::from(random.u8(u8::from(at == 0)..3))));
        mix = mix.schedule(random.u64(1..1500), weights);
    }
    mix
}

#[test]
fn no_sample_repeats_before_its_dataset_is_used_up_whatever_changes() {
    let sandbox = Sandbox::new();
    let (all, mut whole_passes) = (datasets(&sandbox), 0);
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut mix, mut saved) = (random_mix(&mut random, &all), None::<Checkpoint>);
        // How often each sample of each dataset has come.
        let mut counts = Vec::from_iter(all.iter().map(|dataset| vec![0; dataset.len() as usize]));
        for _ in 0..20 {
            let changes = random.bool();
            if changes {
                mix = random_mix(&mut random, &all);
            }
            let (world, batch_size) = (random.u64(1..4), random.u64(1..9));
            let options = StreamOptions::new(batch_size).shuffle(seed % 5 > 0).seed(seed).lanes(4);
            let options =
                saved.into_iter().fold(options.reweigh(changes || random.bool()), StreamOptions::resume);
            let ranks = Vec::from_iter(
                (0..world).map(|rank| Loader::new(mix.clone(), options.clone().rank(rank, world)).unwrap()),
            );
            let epoch = ranks[0].first_epoch();
            let steps = random.u64(..15).min(ranks[0].batches(epoch));
            let mut streams = Vec::from_iter(ranks.iter().map(|rank| rank.start().unwrap()));
            for _ in 0..steps {
                for id in
                    streams.iter_mut().filter_map(Iterator::next).flat_map(|batch| ids_of(&batch.unwrap()))
                {
                    counts[id as usize / 1000][id as usize % 1000] += 1;
                }
                for counts in &counts {
                    assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "seed {seed}");
                }
            }
            // Both ways to name the end of an epoch must do.
            let is_over = steps == ranks[0].batches(epoch) && random.bool();
            let (epoch, steps) = if is_over { (epoch + 1, 0) } else { (epoch, steps) };
            let states = HashSet::<String>::from_iter(
                ranks.iter().map(|rank| rank.checkpoint(epoch, steps).to_json()),
            );
            assert_eq!(states.len(), 1, "seed {seed}");
            saved = states.iter().next().map(|state| Checkpoint::from_json(state).unwrap());
        }
        whole_passes += counts[0].iter().min().unwrap();
    }
    assert!(whole_passes > 10, "the runs are too short to use the largest dataset up");
}

#[test]
fn a_run_keeps_to_order_1_until_it_needs_more() {
    let sandbox = Sandbox::new();
    let all = datasets(&sandbox);
    let mix = |weight| Mix::new([(all[0].clone(), 1.0), (all[1].clone(), weight)]);
    let options = StreamOptions::new(10).shuffle(true);
    let (plain, scheduled) = (mix(1.0), mix(1.0).schedule(100, [1.0, 9.0]));
    let [plain, scheduled] = [plain, scheduled].map(|mix| Loader::new(mix, options.clone()).unwrap());
    let equal =
        |step: &u64| plain.locate(0, *step, false).unwrap() == scheduled.locate(0, *step, false).unwrap();
    assert_eq!((0..20).take_while(equal).count(), 10);

    let saved = plain.checkpoint(0, 3);
    let resumed = |weight| {
        let loader = Loader::new(mix(weight), options.clone().resume(saved.clone()).reweigh(true)).unwrap();
        loader.checkpoint(0, 0).to_json()
    };
    assert!(saved.to_json().starts_with(r#"{"order":1,"#) && !saved.to_json().contains("history"));
    assert_eq!(resumed(1.0), saved.to_json());
    assert!(resumed(2.0).starts_with(r#"{"order":2,"#));
}

#[test]
fn a_damaged_history_is_refused_or_read_to_its_end() {
    let sandbox = Sandbox::new();
    let all = datasets(&sandbox);
    let mix = Mix::new([(all[2].clone(), 1.0), (all[3].clone(), 2.0)]).schedule(30, [0.0, 1.0]);
    let saved = Loader::new(&all[1], StreamOptions::new(8)).unwrap().checkpoint(0, 1);
    let loader = Loader::new(mix.clone(), StreamOptions::new(8).resume(saved).reweigh(true)).unwrap();
    let intact: Value = serde_json::from_str(&loader.checkpoint(0, 1).to_json()).unwrap();
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..1000 {
        let mut damaged = intact.clone();
        crate::fuzz::mutate::value(&mut random, &mut damaged["history"], &["x"]);
        let options = StreamOptions::new(8).reweigh(round % 2 == 0);
        let resumed = Checkpoint::from_json(&damaged.to_string())
            .and_then(|checkpoint| Loader::new(mix.clone(), options.resume(checkpoint)));
        if let Ok(loader) = resumed {
            let batches = loader.start().unwrap().take(20).map(Result::unwrap).count();
            assert_eq!(batches as u64, loader.batches(0).min(20), "{damaged}");
        }
    }
}

/// Where a mix takes over, which of the datasets it has, and its weights from each number of samples on.
type Change = ((u64, u64), &'static [usize], &'static [(u64, &'static [f64])]);

fn vector(seed: Option<u64>, changes: &[Change], places: &[(u64, u64)]) -> Value {
    const DATASETS: [(u64, u64); 4] = [(5000, 1 << 30), (1201, 1 << 20), (3, 30), (10_000_000_000, 1 << 45)];
    let member = |at: &usize| Member { id: Hash::of(&[*at as u8]), samples: DATASETS[*at].0 };
    let (mut history, mut mixes) = (History::default(), Vec::new());
    for &((epoch, position), datasets, schedule) in changes {
        let schedule = Schedule::from_iter(schedule.iter().map(|(at, weights)| (*at, weights.to_vec())));
        let members = Vec::from_iter(datasets.iter().map(member));
        history = history.continued(Place { epoch, position }, &members, &schedule).unwrap();
        let (datasets, schedule) = (history.numbers(&members), Vec::from_iter(schedule));
        mixes.push(
            json!({ "epoch": epoch, "position": position, "datasets": datasets, "schedule": schedule }),
        );
    }
    let size =
        |member: &Member| DATASETS.into_iter().find(|(samples, _)| *samples == member.samples).unwrap();
    let sizes = Vec::from_iter(history.datasets.iter().map(size));
    let mut order =
        Order::staged(&history, &Vec::from_iter(sizes.iter().map(|size| size.1)), seed, 16).unwrap();
    let from = |&(epoch, position): &(u64, u64)| {
        let draws = (position..position + 8).map(|at| order.draw(epoch, at));
        let draws = Vec::from_iter(draws.map(|draw| (draw.source, draw.sample)));
        json!({ "epoch": epoch, "length": order.positions_of(epoch), "position": position, "draws": draws })
    };
    let source = |(samples, bytes): &(u64, u64)| json!({ "samples": samples, "logical_bytes": bytes });
    json!({
        "sources": Vec::from_iter(sizes.iter().map(source)),
        "shuffle": seed.is_some(), "seed": seed.unwrap_or(0), "lanes": 16,
        "mixes": mixes, "stages": history.stages, "places": Vec::from_iter(places.iter().map(from)),
    })
}

/// `SHARDCTL_WRITE_VECTORS=1` writes them anew. A change needs a new version of the order.
#[test]
fn the_vectors_are_up_to_date() {
    let schedule: Change = (
        (0, 0),
        &[0, 1, 2],
        &[(0, &[0.8, 0.2, 0.0]), (1000, &[0.3, 0.6, 0.1]), (6204, &[0.0, 1.0, 1.0]), (20_000, &[1.0; 3])],
    );
    let changes: [Change; 4] = [
        ((0, 0), &[0], &[(0, &[1.0])]),
        (
            (1, 777),
            &[1, 0],
            &[(0, &[1.0, 1.0]), (5000, &[2.0, 1.0]), (12_000, &[1.0, 5.0]), (99_000, &[1.0, 0.0])],
        ),
        ((2, 6201), &[2, 1], &[(0, &[1.0, 3.0])]),
        ((5, 3), &[3, 0, 2], &[(0, &[0.5, 0.4, 0.1])]),
    ];
    let vectors = [
        vector(Some(4), &[schedule], &[(0, 0), (0, 996), (0, 6200), (1, 0), (3, 1385), (u64::MAX, 17)]),
        vector(None, &[schedule], &[(0, 996), (3, 1385)]),
        vector(
            Some(9),
            &changes,
            &[(1, 773), (1, 4996), (2, 1996), (3, 0), (5, 0), (5, 1200), (6, 10_000_000_000)],
        ),
    ];
    let text = format!("[\n{}\n]\n", vectors.map(|vector| format!("  {vector}")).join(",\n"));
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("format-spec/vectors/order-2.json");
    if std::env::var_os("SHARDCTL_WRITE_VECTORS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "the order no longer gives its vectors");
}
