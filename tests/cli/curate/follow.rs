//! A checkpoint that goes on with a dataset which was made from its own.

use std::collections::BTreeSet;

use shardctl::arrow_array::cast::AsArray;
use shardctl::arrow_array::types::Int64Type;
use shardctl::stream::{Checkpoint, Loader, Mix, StreamOptions};
use shardctl::{Dataset, ErrorKind};

use super::{convert, heavy, light, run_all, with_dataset, write_scores};
use crate::support::Sandbox;

/// The batches that are taken before the first checkpoint.
const TAKEN: usize = 5;

fn options() -> StreamOptions {
    StreamOptions::new(8).shuffle(true).seed(3).columns(["id"])
}

fn open(sandbox: &Sandbox, name: &str) -> Dataset {
    Dataset::open(sandbox.path(name)).unwrap()
}

/// The ids in each batch of its first epoch.
fn batches(loader: &Loader) -> Vec<Vec<u64>> {
    let batches = loader.start().unwrap().map(Result::unwrap);
    batches
        .map(|batch| {
            batch["id"].as_primitive::<Int64Type>().values().iter().map(|id| id.cast_unsigned()).collect()
        })
        .collect()
}

fn resumed(source: impl Into<Mix>, checkpoint: &Checkpoint, follow: bool) -> Loader {
    let stored = Checkpoint::from_json(&checkpoint.to_json()).unwrap();
    Loader::new(source, options().resume(stored).follow(follow)).unwrap()
}

/// A checkpoint in epoch 0, and the batches that are left there.
fn begin(source: impl Into<Mix>) -> (Checkpoint, Vec<Vec<u64>>) {
    let loader = Loader::new(source, options()).unwrap();
    (loader.checkpoint(0, TAKEN as u64), batches(&loader).split_off(TAKEN))
}

/// Each sample that is not gone has its old place, and the others have a stand-in from the old samples.
#[track_caller]
fn assert_follows(new: &[Vec<u64>], old: &[Vec<u64>], is_gone: impl Fn(u64) -> bool) {
    assert!(new.iter().map(Vec::len).eq(old.iter().map(Vec::len)));
    assert!(old.iter().flatten().any(|id| is_gone(*id)));
    for (new, old) in new.iter().zip(old) {
        assert!(new.iter().all(|id| !is_gone(*id)), "{new:?}");
        assert!(new.iter().zip(old).all(|(new, old)| new == old || is_gone(*old)), "{new:?} for {old:?}");
    }
}

#[test]
fn the_epoch_ends_in_its_old_order_through_any_edit() {
    for samples in [heavy(0..400), light(0..400)] {
        let sandbox = with_dataset(&samples[..300]);
        let (checkpoint, old) = begin(open(&sandbox, "ds"));
        sandbox.run("remove ds --where id%7=0").ok();
        let followed = batches(&resumed(open(&sandbox, "ds"), &checkpoint, true));
        assert_follows(&followed, &old, |id| id % 7 == 0);
        assert_eq!(batches(&resumed(open(&sandbox, "ds"), &checkpoint, false)), old);

        write_scores(&sandbox, 0..400);
        sandbox.write("fixes.csv", "id,text\n1,short\n");
        convert(&sandbox, "more", &samples[300..], "");
        convert(&sandbox, "other", &samples[..9], "--separate id");
        for (command, name) in [
            ("add-columns ds scores.jsonl --on id", "ds"),
            ("update ds fixes.csv --on id", "ds"),
            ("convert in.jsonl -o ds --append", "ds"),
            ("upload more ds --append", "ds"),
            ("remove ds --where id>=390", "ds"),
            ("remove ds --columns label", "ds"),
            ("tag ds named", "ds@named"),
            ("gc ds --compact --keep 1", "ds"),
            ("upload ds copy", "copy"),
            ("upload ds other --overwrite", "other"),
        ] {
            sandbox.run(command).ok();
            assert_eq!(batches(&resumed(open(&sandbox, name), &checkpoint, true)), followed, "{command}");
        }
    }
}

#[test]
fn a_takedown_needs_follow_and_says_so() {
    let sandbox = with_dataset(&heavy(0..300));
    let (checkpoint, old) = begin(open(&sandbox, "ds"));
    run_all(&sandbox, &["remove ds --where id%7=0", "remove ds --where id%5=0 --erase --cache-dir cache"]);
    let refused = Loader::new(open(&sandbox, "ds"), options().resume(checkpoint.clone())).err().unwrap();
    assert!(
        refused.kind() == ErrorKind::Usage && format!("{refused} {:?}", refused.help()).contains("follow")
    );
    let followed = batches(&resumed(open(&sandbox, "ds"), &checkpoint, true));
    assert_follows(&followed, &old, |id| id % 7 == 0 || id % 5 == 0);

    // Two ranks with half the batch get the same global batches.
    let rank = |rank| {
        let halved = StreamOptions::new(4).rank(rank, 2).resume(checkpoint.clone()).follow(true);
        batches(&Loader::new(open(&sandbox, "ds"), halved).unwrap())
    };
    assert_eq!(Vec::from_iter(rank(0).into_iter().zip(rank(1)).map(|(a, b)| [a, b].concat())), followed);
}

#[test]
fn checkpoints_that_are_taken_meanwhile_go_on_too() {
    let sandbox = with_dataset(&heavy(0..300));
    let (checkpoint, old) = begin(open(&sandbox, "ds"));
    sandbox.run("remove ds --where id%7=0 --erase --cache-dir cache").ok();
    let loader = resumed(open(&sandbox, "ds"), &checkpoint, true);
    let (later, followed) = (loader.checkpoint(0, 4), batches(&loader));
    for follow in [false, true] {
        assert_eq!(batches(&resumed(open(&sandbox, "ds"), &later, follow)), followed[4..]);
    }
    sandbox.run("remove ds --where id%5=0").ok();
    assert_eq!(batches(&resumed(open(&sandbox, "ds"), &later, false)), followed[4..]);
    let twice = batches(&resumed(open(&sandbox, "ds"), &later, true));
    assert_follows(&twice, &old[4..], |id| id % 7 == 0 || id % 5 == 0);
}

#[test]
fn the_next_epoch_has_the_order_and_the_samples_of_the_new_dataset() {
    let sandbox = with_dataset(&heavy(0..300));
    let (checkpoint, old) = begin(open(&sandbox, "ds"));
    sandbox.run("remove ds --where id%7=0").ok();
    convert(&sandbox, "ds", &heavy(300..350), "--append");
    let dataset = open(&sandbox, "ds");
    let own = batches(&Loader::new(&dataset, options().epoch(1)).unwrap());
    assert_eq!(BTreeSet::from_iter(own.concat()), (0..350).filter(|id| id % 7 != 0 || *id >= 300).collect());

    let loader =
        Loader::new(&dataset, options().resume(checkpoint.clone()).follow(true).endless(true)).unwrap();
    assert_eq!((loader.batches(0), loader.batches(1)), (old.len() as u64, own.len() as u64));
    let mut stream = loader.start().unwrap();
    assert_eq!(stream.by_ref().count(), old.len());
    assert_eq!(stream.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), own.concat().len());
    for (start, follow) in [(loader.checkpoint(1, 0), false), (checkpoint.at_epoch(1), true)] {
        assert_eq!(batches(&resumed(&dataset, &start, follow)), own);
    }
    assert_eq!(batches(&resumed(&dataset, &loader.checkpoint(1, 3), false)), own[3..]);
}

#[test]
fn a_dataset_that_only_grew_is_followed() {
    let sandbox = with_dataset(&heavy(0..300));
    let (checkpoint, old) = begin(open(&sandbox, "ds"));
    convert(&sandbox, "ds", &heavy(300..350), "--append");
    assert_eq!(batches(&resumed(open(&sandbox, "ds"), &checkpoint, true)), old);
    sandbox.run("remove ds --where id%7=0 --erase --cache-dir cache").ok();
    assert_follows(&batches(&resumed(open(&sandbox, "ds"), &checkpoint, true)), &old, |id| id % 7 == 0);
}

#[test]
fn a_mix_follows_each_of_its_datasets() {
    let sandbox = with_dataset(&heavy(0..300));
    convert(&sandbox, "small", &light(1000..1040), "");
    let mix = || Mix::new([(open(&sandbox, "ds"), 2.0), (open(&sandbox, "small"), 1.0)]);
    let (checkpoint, old) = begin(mix());
    sandbox.run("remove small --where id%3=0").ok();
    let loader = resumed(mix(), &checkpoint, true);
    let followed = batches(&loader);
    assert_follows(&followed, &old, |id| id >= 1000 && id % 3 == 0);
    assert!(followed.concat().iter().zip(old.concat()).all(|(new, old)| (*new >= 1000) == (old >= 1000)));
    let own = batches(&Loader::new(mix(), options().epoch(1)).unwrap());
    assert_eq!(batches(&resumed(mix(), &loader.checkpoint(1, 0), false)), own);
}

#[test]
fn an_unrelated_or_emptied_dataset_is_refused() {
    let sandbox = with_dataset(&heavy(0..100));
    let (checkpoint, _) = begin(open(&sandbox, "ds"));
    sandbox.run("remove ds --where id>=0 --name none").ok();
    convert(&sandbox, "ds", &heavy(1..101), "--overwrite");
    for name in ["ds", "ds@none"] {
        let refused = Loader::new(open(&sandbox, name), options().resume(checkpoint.clone()).follow(true));
        assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::Usage), "{name}");
    }
}

#[test]
fn a_checkpoint_finds_its_version_among_the_names() {
    let sandbox = with_dataset(&heavy(0..300));
    sandbox.run("select ds --where id%2=0 --name even").ok();
    let (checkpoint, old) = begin(open(&sandbox, "ds@even"));
    convert(&sandbox, "ds", &heavy(500..510), "--overwrite");
    sandbox.run("gc ds --keep 1 --grace 0s").ok();
    assert_eq!(batches(&resumed(open(&sandbox, "ds"), &checkpoint, false)), old);
}
