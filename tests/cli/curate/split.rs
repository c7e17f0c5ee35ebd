//! `split`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{convert, heavy, id_of, light, run_all, with_dataset, write_scores};
use crate::support::Sandbox;

fn ids(sandbox: &Sandbox, dataset: &str) -> BTreeSet<u64> {
    sandbox.samples(&format!("{dataset} --columns id")).iter().map(id_of).collect()
}

/// Patients of four samples each. One in ten has the rare label.
fn patients() -> Vec<Value> {
    (0..2000).map(|id| json!({ "id": id, "meta": { "patient": id % 500 }, "rare": id % 10 == 0 })).collect()
}

#[test]
fn sides_divide_the_samples_the_same_way_every_time() {
    let sandbox = with_dataset(&heavy(0..1000));
    convert(&sandbox, "rows", &heavy(0..1000), "--layout rows");
    let split = |arguments: &str| sandbox.json(&format!("split {arguments} train=0.8 val=0.1 test=0.1"));
    let (first, again) = (split("ds"), split("ds"));
    assert_eq!((&again["names"], &again["new_version"]), (&first["names"], &json!(false)));
    assert_eq!(split("rows")["names"]["val"]["id"], first["names"]["val"]["id"]);
    let sides = ["train", "val", "test"].map(|name| ids(&sandbox, &format!("ds@{name}")));
    assert!(sides.iter().map(BTreeSet::len).sum::<usize>() == 1000 && (750..850).contains(&sides[0].len()));
    assert_eq!(BTreeSet::from_iter(sides.iter().flatten().copied()), ids(&sandbox, "ds"));
    sandbox.run("split ds train=0.8 val=0.1 test=0.1 --seed 1").exits(2, &["exists already", "--overwrite"]);
    assert_ne!(split("ds --seed 1 --overwrite")["names"]["val"]["id"], first["names"]["val"]["id"]);
}

#[test]
fn no_sample_changes_sides_when_the_dataset_grows_or_gains_a_column() {
    for samples in [heavy(0..600), light(0..600)] {
        let sandbox = with_dataset(&samples[..300]);
        sandbox.run("split ds train=0.7 test=0.3").ok();
        let before = ids(&sandbox, "ds@test");
        convert(&sandbox, "ds", &samples[300..], "--append");
        write_scores(&sandbox, 0..600);
        run_all(
            &sandbox,
            &["add-columns ds scores.jsonl --on id", "split ds train=0.7 test=0.3 --overwrite"],
        );
        let after = ids(&sandbox, "ds@test");
        assert!(after.range(..300).eq(&before) && after.len() > before.len());
    }
}

#[test]
fn groups_stay_together() {
    let sandbox = with_dataset(&patients());
    for flags in ["", "--stratify rare"] {
        sandbox.run(&format!("split ds train=0.8 test=0.2 --by meta.patient --overwrite {flags}")).ok();
        let test = ids(&sandbox, "ds@test");
        assert!(
            (280..520).contains(&test.len()) && test.iter().all(|id| test.contains(&((id + 500) % 2000)))
        );
    }
}

#[test]
fn each_stratum_is_divided_by_the_shares_in_any_memory() {
    let sandbox = with_dataset(&patients());
    sandbox.run("split ds train=0.9 test=0.1 --stratify rare").ok();
    let test = ids(&sandbox, "ds@test");
    assert_eq!((test.len(), test.iter().filter(|id| *id % 10 == 0).count()), (200, 20));
    assert_eq!(
        sandbox.json("split ds train=0.9 test=0.1 --stratify rare --memory 1KB")["new_version"],
        false
    );
}

#[test]
fn slips_publish_nothing() {
    let sandbox = with_dataset(&patients());
    let before = sandbox.files("ds");
    for (arguments, text) in [
        ("a=0.5 b=0.4", "add up"),
        ("a=0.5 a=0.5", "twice"),
        ("a=1.5 b=-0.5", "1.5"),
        ("a=0.5 12=0.5", "cannot be a name"),
        ("a=0.5 b=0.5 --by patient", "patient"),
        ("a=0.5 b=0.5 --stratify meta.ward", "meta.ward"),
    ] {
        sandbox.run(&format!("split ds {arguments}")).exits(2, &[text]);
    }
    assert!(sandbox.files("ds") == before);
}
