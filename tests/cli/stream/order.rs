//! The order alone, with no data behind it.

use std::collections::HashSet;

use serde_json::{Value, json};
use shardctl_format::order::{Draw, Order, Source, Steps, Tail, quotas};

use super::sorted;
use crate::support::Sandbox;

fn whole(samples: u64, sample_bytes: u64) -> Source {
    Source { samples, logical_bytes: samples * sample_bytes, quota: samples }
}

fn shuffled(samples: u64, sample_bytes: u64, seed: u64) -> Order {
    Order::new(&[whole(samples, sample_bytes)], Some(seed), 64).unwrap()
}

fn mixed(sources: &[Source], weights: &[f64], seed: Option<u64>, lanes: u32) -> Order {
    let quotas = quotas(weights, sources.iter().map(|source| source.samples).sum()).unwrap();
    let sources: Vec<_> =
        sources.iter().zip(quotas).map(|(source, quota)| Source { quota, ..*source }).collect();
    Order::new(&sources, seed, lanes).unwrap()
}

fn epoch(order: &mut Order, epoch: u64) -> Vec<u64> {
    (0..order.positions()).map(|position| order.draw(epoch, position).sample).collect()
}

fn batch(order: &mut Order, epoch: u64, steps: &Steps, step: u64) -> Vec<Draw> {
    let mut draws = Vec::new();
    steps.get(step).inspect(|step| order.batch(epoch, step, &mut draws));
    draws
}

#[test]
fn each_sample_comes_once_at_every_size() {
    let mut random = fastrand::Rng::with_seed(1);
    let around_powers = (3..14).flat_map(|k| [(1 << k) - 1, 1 << k, (1 << k) + 1]);
    for samples in (0..7).chain(around_powers).chain([1500, 3333]) {
        for sample_bytes in [0, 9_000, 150_000, 3 << 20] {
            let lanes = 1 << random.u32(..9);
            let mut order = Order::new(&[whole(samples, sample_bytes)], Some(random.u64(..)), lanes).unwrap();
            let all = sorted(epoch(&mut order, random.u64(..)));
            assert!(all.into_iter().eq(0..samples), "{samples} of {sample_bytes} bytes in {lanes} lanes");
        }
    }
}

#[test]
fn global_batches_are_the_same_at_every_world_size() {
    let sources = [whole(700, 500_000), whole(50, 100), whole(301, 9)];
    let unshuffled = Order::new(&sources[..1], None, 64).unwrap();
    let mix = mixed(&sources, &[1.0, 2.0, 0.5], Some(3), 16);
    for mut order in [shuffled(1057, 300_000, 1), shuffled(5, 10, 1), shuffled(0, 0, 1), unshuffled, mix] {
        for tail in [Tail::Exact, Tail::Pad, Tail::Drop] {
            let end = order.positions();
            let mut global_batches = |world: u64| {
                let mut batches = vec![Vec::new(); end.div_ceil(192) as usize];
                for rank in 0..world {
                    let steps = Steps::new(0..end, 192 / world, rank, world, tail).unwrap();
                    assert!(steps.get(steps.batches()).is_none());
                    for step in 0..steps.batches() {
                        let draws = batch(&mut order, 2, &steps, step);
                        assert!(
                            !draws.is_empty() && (tail == Tail::Exact || draws.len() as u64 == 192 / world)
                        );
                        batches[step as usize].extend(draws);
                    }
                }
                batches
            };
            let alone = global_batches(1);
            let expected = match tail {
                Tail::Exact => end,
                Tail::Pad => end.next_multiple_of(192),
                _ => end / 192 * 192,
            };
            assert_eq!(alone.iter().map(Vec::len).sum::<usize>() as u64, expected);
            for world in [2, 3, 4, 8, 24, 96] {
                assert_eq!(global_batches(world), alone, "{world} ranks, {tail:?}");
            }
        }
    }
}

#[test]
fn every_seed_and_epoch_has_an_order_of_its_own() {
    for samples in [20, 64, 100, 2000] {
        let mut orders = HashSet::new();
        for (seed, number) in (0..4).flat_map(|seed| (0..4).map(move |number| (seed, number))) {
            assert!(orders.insert(epoch(&mut shuffled(samples, 100, seed), number)));
        }
    }
}

#[test]
fn every_order_of_a_few_samples_is_about_equally_likely() {
    let (mut order, mut counts) = (shuffled(4, 10, 0), std::collections::HashMap::new());
    (0..4800).for_each(|number| *counts.entry(epoch(&mut order, number)).or_insert(0) += 1);
    assert_eq!(counts.len(), 24);
    assert!(counts.values().all(|count| (145..255).contains(count)), "{counts:?}");
}

#[test]
fn a_global_batch_is_nearly_as_mixed_as_a_full_permutation() {
    let of_full_permutation = 100.0 * (1.0 - 0.99f64.powi(256));
    for samples in [1_000_000, 100_000_000] {
        for sample_bytes in [20, 200, 600, 3_000, 110_000] {
            let mut order = shuffled(samples, sample_bytes, 11);
            let steps = Steps::new(0..samples, 256, 0, 1, Tail::Drop).unwrap();
            for tenth in 0..=10 {
                let first = (steps.batches() - 4) * tenth / 10;
                let classes = |step| {
                    let draws = batch(&mut order, 0, &steps, step);
                    draws.iter().map(|draw| draw.sample * 100 / samples).collect::<HashSet<_>>().len()
                };
                let mean = (first..first + 4).map(classes).sum::<usize>() as f64 / 4.0;
                assert!(
                    mean >= 0.9 * of_full_permutation,
                    "{mean} at step {first}, {samples} × {sample_bytes}"
                );
            }
        }
    }
}

#[test]
fn a_rank_keeps_to_its_own_units_in_every_epoch() {
    let mut order = shuffled(16_384, 100_000, 5);
    let mut units = |rank, number| {
        let steps = Steps::new(0..16_384, 32, rank, 4, Tail::Exact).unwrap();
        let draws = (0..steps.batches()).flat_map(|step| batch(&mut order, number, &steps, step));
        draws.map(|draw| draw.unit).collect::<HashSet<_>>()
    };
    assert_eq!(units(1, 0), units(1, 1));
    assert!(units(1, 0).is_disjoint(&units(2, 0)));
}

#[test]
fn a_mix_keeps_its_shares_and_finishes_a_source_before_repeating_it() {
    let sources = [whole(1000, 50_000), whole(30, 10), whole(470, 10)];
    let mut order = mixed(&sources, &[0.2, 0.3, 0.5], Some(9), 8);
    let mut drawn = [Vec::new(), Vec::new(), Vec::new()];
    for (count, (number, position)) in (1..).zip((0..7).flat_map(|n| (0..1500).map(move |p| (n, p)))) {
        let draw = order.draw(number, position);
        drawn[draw.source].push(draw.sample);
        for (samples, share) in drawn.iter().zip([0.2, 0.3, 0.5]) {
            assert!((samples.len() as f64 - share * f64::from(count)).abs() < 2.0);
        }
    }
    for (samples, source) in drawn.iter().zip(sources) {
        let passes: Vec<_> = samples.chunks_exact(source.samples as usize).collect();
        assert!(passes.iter().all(|pass| sorted(pass.to_vec()).into_iter().eq(0..source.samples)));
        assert_ne!(passes[0], passes[1]);
    }
}

fn vector(sources: &[(u64, u64, f64)], seed: Option<u64>, lanes: u32, number: u64, start: u64) -> Value {
    let listed = |&(samples, logical_bytes, _): &(u64, u64, f64)| Source { samples, logical_bytes, quota: 0 };
    let weights: Vec<f64> = sources.iter().map(|source| source.2).collect();
    let mut order = mixed(&sources.iter().map(listed).collect::<Vec<_>>(), &weights, seed, lanes);
    let end = order.positions();
    let pair = |draw: &Draw| [draw.source as u64, draw.sample];
    let at: Vec<_> =
        (start..end.min(start + 12)).map(|position| pair(&order.draw(number, position))).collect();
    let mut batches = |tail| {
        let steps = Steps::new(start..end, 3, 1, 4, tail).unwrap();
        let count = steps.batches();
        let mut one = |step| batch(&mut order, number, &steps, step).iter().map(pair).collect::<Vec<_>>();
        json!({ "count": count, "first": one(0), "last": one(count.saturating_sub(1)) })
    };
    let source = |(samples, bytes, weight): &(u64, u64, f64)| json!({ "samples": samples, "logical_bytes": bytes, "weight": weight });
    json!({
        "sources": sources.iter().map(source).collect::<Vec<_>>(),
        "shuffle": seed.is_some(), "seed": seed.unwrap_or(0), "lanes": lanes, "epoch": number, "position": start,
        "quotas": quotas(&weights, end).unwrap(), "draws": at, "batch_size": 3, "rank": 1, "world_size": 4,
        "exact": batches(Tail::Exact), "pad": batches(Tail::Pad), "drop": batches(Tail::Drop),
    })
}

/// `SHARDCTL_WRITE_VECTORS=1` writes them anew. A change needs a new version of the order.
#[test]
fn the_vectors_are_up_to_date() {
    let sizes = [0, 1, 2, 31, 32, 33, 1023, 1024, 1025, 65_537];
    let mut vectors: Vec<_> =
        sizes.iter().map(|&n| vector(&[(n, n * 100, 1.0)], Some(n), 64, 0, 0)).collect();
    // Around the sizes at which a lane gets a second unit, and a second window.
    for bytes in [(96 << 20) - 1, 96 << 20, (544 << 20) - 1, 544 << 20, 1 << 50] {
        vectors.push(vector(&[(100_003, bytes, 1.0)], Some(7), 64, 1, 60_001));
    }
    let mix = [(5000, 1 << 30, 0.7), (3, 30, 0.1), (1201, 1 << 20, 0.15), (90, 1 << 33, 0.05), (7, 7, 1e-12)];
    vectors.extend([
        vector(&[(10_000_000_000, 40_000_000_000_123, 1.0)], Some(u64::MAX), 1024, u64::MAX, 9_999_999_001),
        vector(&[(1000, 1 << 30, 1.0)], Some(1), 1, 2, 990),
        vector(&[(1001, 1 << 30, 1.0)], None, 64, 2, 500),
        vector(&mix, Some(4), 16, 3, 777),
        vector(&mix[..2], Some(4), 64, u64::MAX, 0),
        vector(&mix[..3], None, 64, 1, 5),
    ]);
    let lines: Vec<String> = vectors.iter().map(|vector| format!("  {vector}")).collect();
    let text = format!("[\n{}\n]\n", lines.join(",\n"));
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("format-spec/vectors/order.json");
    if std::env::var_os("SHARDCTL_WRITE_VECTORS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "the order no longer gives its vectors");
}

#[test]
fn ranks_that_share_lanes_are_told_how_many_would_help() {
    let sandbox = Sandbox::new();
    let lines: String = (0..20_000).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    sandbox.pipe("convert - --format jsonl -o data --block-size 1KiB", lines.as_bytes()).ok();
    let warning = |flags| sandbox.run(&format!("cat data --shuffle --rank 5 {flags}")).exits(0, &[]).stderr;
    assert!(warning("--world-size 1024").contains("--lanes 1024"));
    assert_eq!(warning("--world-size 1024 --lanes 1024") + &warning("--world-size 8"), "");
}
