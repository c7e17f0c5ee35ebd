//! Selections: they are their copies in all but cost.

use super::{
    convert, dataset_id, heavy, holders, id_of, light, mark, only, run_all, with_dataset, write_scores,
};
use crate::support::{Sandbox, parse_lines, to_lines};

#[test]
fn a_selection_has_the_id_and_the_order_of_its_copy() {
    for samples in [heavy(0..600), light(0..600)] {
        let sandbox = with_dataset(&samples);
        run_all(
            &sandbox,
            &["remove ds --where (id>=100)and(id<300)", "select ds --where label!=2 --name some"],
        );
        let chosen = only(&samples, |id| !(100..300).contains(&id) && id % 5 != 2);
        assert_eq!(convert(&sandbox, "copy", &chosen, "")["id"], dataset_id(&sandbox, "ds@some"));
        for flags in [
            "",
            "--range 70..95",
            "--shuffle --seed 3 --batch-size 8",
            "--shuffle --epoch 2 --batch-size 4 --rank 1 --world-size 3 --start-step 5 --columns id",
            "--shuffle --memory 0",
        ] {
            assert!(
                sandbox.samples(&format!("ds@some {flags}")) == sandbox.samples(&format!("copy {flags}")),
                "{flags}"
            );
        }
    }
}

#[test]
fn a_fraction_goes_by_content_and_seed() {
    let sandbox = with_dataset(&heavy(0..1000));
    convert(&sandbox, "rows", &heavy(0..1000), "--layout rows");
    let tenth = sandbox.json("select ds --fraction 0.1 --name tenth");
    assert!((60..140).contains(&tenth["samples"].as_u64().unwrap()));
    assert_eq!(sandbox.json("select rows --fraction 0.1")["id"], tenth["id"]);
    assert_ne!(sandbox.json("select ds --fraction 0.1 --seed 1")["id"], tenth["id"]);
}

#[test]
fn an_empty_selection_is_a_warning_and_a_dataset() {
    let sandbox = with_dataset(&heavy(0..50));
    sandbox.run("select ds --where id>50").exits(0, &["warning", "empty"]);
    assert!(sandbox.samples("ds").is_empty() && sandbox.samples("ds --shuffle").is_empty());
    run_all(
        &sandbox,
        &["upload ds copy", "verify copy --deep", "gc ds --compact --keep 1", "verify ds --deep"],
    );
    assert_eq!(dataset_id(&sandbox, "copy"), dataset_id(&sandbox, "ds"));
    convert(&sandbox, "ds", &heavy(50..60), "--append");
    assert!(sandbox.samples("ds") == heavy(50..60));
}

#[test]
fn copies_and_exports_hold_no_unselected_sample() {
    for samples in [heavy(0..200), light(0..200)] {
        let sandbox = Sandbox::new();
        convert(&sandbox, "ds", &samples, "--compression none --block-size 4KiB");
        convert(&sandbox, "out/appended", &samples[..1], "--compression none");
        convert(&sandbox, "out/replaced", &samples[..1], "--compression none --layout rows");
        run_all(
            &sandbox,
            &[
                "remove ds --where id%50=7",
                "upload ds out/uploaded",
                "upload ds out/appended --append",
                "upload ds out/replaced --overwrite",
                "download ds out/downloaded",
                "index ds ds -o out/joined",
                "export ds -o out/all.jsonl",
                "export ds -o out/all.tar",
            ],
        );
        for id in [7, 57, 107, 157] {
            assert_eq!(holders(&sandbox, "out", &mark(id)), [""; 0], "{id}");
        }
        // The search would find a sample in each of them.
        assert!(holders(&sandbox, "out", &mark(8)).len() >= 7);
        assert_eq!(sandbox.json("verify out/uploaded --deep")["id"], dataset_id(&sandbox, "ds"));
        let exported = parse_lines(str::from_utf8(&sandbox.read("out/all.jsonl")).unwrap());
        assert!(exported == only(&samples, |id| id % 50 != 7));
    }
}

#[test]
fn dedup_names_the_samples_that_it_would_copy() {
    let sandbox = with_dataset(&[heavy(0..100), heavy(50..150)].concat());
    sandbox.run("remove ds --where id=60").ok();
    for flags in ["", "--on label", "--near --on text"] {
        let copy = sandbox.json(&format!("dedup ds -o copy --overwrite {flags}"));
        assert_eq!(
            sandbox.json(&format!("dedup ds --name unique --overwrite {flags}"))["id"],
            copy["id"],
            "{flags}"
        );
        assert!(sandbox.samples("ds@unique") == sandbox.samples("copy"), "{flags}");
    }
    assert_eq!(sandbox.samples("ds").iter().map(id_of).filter(|id| *id == 70).count(), 2);
}

#[test]
fn a_dry_run_changes_nothing_and_tells_the_result() {
    let sandbox = with_dataset(&heavy(0..200));
    write_scores(&sandbox, 0..200);
    sandbox.write("fixes.jsonl", to_lines(&light(3..6)));
    sandbox.run("tag ds first").ok();
    for command in [
        "select ds --where label<4",
        "select ds --fraction 0.5 --name half",
        "remove ds --keys fixes.jsonl --on id --name rest",
        "add-columns ds scores.jsonl --on id",
        "update ds fixes.jsonl --on id",
        "remove ds --columns label",
        "split ds a=0.5 b=0.5",
        "tag ds second",
        "tag ds a --delete",
        "remove ds --where id=11 --erase --cache-dir cache",
        "remove ds --columns text --erase --cache-dir cache",
        "remove ds --columns id --erase --cache-dir cache",
        "download ds copy",
    ] {
        let before = sandbox.files("");
        let would = sandbox.json(&format!("{command} --dry-run"));
        assert!(sandbox.files("") == before, "{command}");
        let done = sandbox.json(command);
        for key in ["id", "samples", "version"] {
            assert_eq!(would[key], done[key], "{key} of {command}");
        }
    }
}

#[test]
fn a_filtered_copy_is_the_selection_with_the_same_condition() {
    let sandbox = with_dataset(&heavy(0..400));
    write_scores(&sandbox, 0..300);
    run_all(&sandbox, &["add-columns ds scores.jsonl --on id", "remove ds --where id%3=0"]);
    for condition in ["id%100=7", "id>=399", "score>800", "(label=1)and(length(text)>611)", "id<0"] {
        let copy = sandbox.json(&format!("convert ds -o copy --overwrite --where {condition}"));
        let selection = sandbox.json(&format!("select ds --where {condition} --dry-run"));
        let left_out = 266 - selection["samples"].as_u64().unwrap();
        assert_eq!(
            (&copy["id"], copy["filtered"].as_u64()),
            (&selection["id"], Some(left_out)),
            "{condition}"
        );
    }
}
