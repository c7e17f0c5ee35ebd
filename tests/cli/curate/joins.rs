//! Matching an input with the samples, by key or by position, alone or in tasks.

use serde_json::json;

use super::{
    convert, copy_folder, dataset_id, heavy, light, noise, run_all, with_dataset, with_scores, write_scores,
};
use crate::support::to_lines;

#[test]
fn nothing_is_published_after_an_error() {
    let sandbox = with_dataset(&heavy(0..50));
    let before = sandbox.files("ds");
    for (rows, text) in [
        ("{\"id\":1,\"C\":1}\n{\"id\":2,\"C\":1}\n{\"id\":1,\"C\":2}", "repeated"),
        ("{\"id\":\"1\",\"C\":1}", "string"),
        ("{\"id\":1.5,\"C\":1}", "float64"),
        ("{\"id\":70,\"C\":1}\n{\"id\":71,\"C\":1}", "no sample has"),
        ("{\"id\":1,\"C\":1}\n{\"C\":1}", "no value for the key"),
    ] {
        for (command, column) in
            [("add-columns ds", "score"), ("update ds", "label"), ("select ds --keys", "other")]
        {
            sandbox.write("rows.jsonl", rows.replace('C', column));
            sandbox.run(&format!("{command} rows.jsonl --on id")).exits(1, &[text]);
        }
    }
    sandbox.write("short.csv", "score\n1\n2\n");
    sandbox.write("taken.csv", "id,label\n1,2\n");
    sandbox.write("words.csv", "id,label\n1,cat\n");
    write_scores(&sandbox, 0..50);
    sandbox.run("add-columns ds short.csv").exits(1, &["2 rows", "50 samples"]);
    sandbox.run("add-columns ds taken.csv --on id").exits(2, &["`label` already"]);
    sandbox.run("update ds scores.jsonl --on id").exits(2, &["no column `score`"]);
    sandbox.run("update ds words.csv --on id").exits(1, &["label"]);
    assert!(sandbox.files("ds") == before);
}

#[test]
fn what_finds_no_match_is_counted_and_shown() {
    let sandbox = with_dataset(&heavy(0..50));
    write_scores(&sandbox, 10..53);
    let output =
        sandbox.run("add-columns ds scores.jsonl --on id --json").exits(0, &["3 keys", "10 samples"]);
    let report = output.json();
    let counts = ["keys", "matched_samples", "unmatched_keys", "unmatched_samples"].map(|key| &report[key]);
    assert_eq!(json!(counts), json!([43, 40, 3, 10]));
    assert_eq!(report["unmatched_key_examples"], json!(["{\"id\":50}", "{\"id\":51}", "{\"id\":52}"]));
    let mut expected = with_scores(heavy(0..50));
    expected[..10].iter_mut().for_each(|sample| sample["score"] = json!(null));
    assert!(sandbox.samples("ds") == expected);
}

#[test]
fn a_key_can_have_several_columns_and_several_samples() {
    let sandbox = with_dataset(&[light(0..10), light(0..10)].concat());
    sandbox.write("keys.csv", "label,id\n2,7\n3,7\n");
    let report = sandbox.json("select ds --keys keys.csv --on id,label");
    assert_eq!(json!([report["matched_samples"], report["unmatched_keys"]]), json!([2, 1]));
    assert_eq!(sandbox.samples("ds"), [light(7..8), light(7..8)].concat());
}

#[test]
fn little_memory_gives_the_same_files() {
    let sandbox = with_dataset(&light(0..6000));
    sandbox.run("remove ds --where id%13=0").ok();
    let mut ids = Vec::from_iter(0..6000);
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    for (column, length) in [("note", 300), ("text", 100)] {
        let rows = ids.iter().map(|id| json!({ "id": id, column: noise(*id, length) }));
        sandbox.write(&format!("{column}.jsonl"), to_lines(&Vec::from_iter(rows)));
    }
    copy_folder(&sandbox, "ds", "tight");
    for (name, flags) in [("ds", ""), ("tight", "--memory 64KB --scratch scratch")] {
        std::fs::create_dir_all(sandbox.path("scratch")).unwrap();
        sandbox.run(&format!("add-columns {name} note.jsonl --on id {flags}")).ok();
        sandbox.run(&format!("update {name} text.jsonl --on id {flags}")).ok();
    }
    assert!(sandbox.files("ds") == sandbox.files("tight") && sandbox.files("scratch").is_empty());
    let expected = json!({ "id": 1, "label": 1, "text": noise(1, 100), "note": noise(1, 300) });
    assert_eq!(sandbox.samples("tight --limit 1"), [expected]);
}

#[test]
fn tasks_give_the_id_that_one_machine_gives() {
    let sandbox = with_dataset(&heavy(0..300));
    write_scores(&sandbox, 100..300);
    sandbox.write("fixes.jsonl", to_lines(&light(90..210)));
    sandbox.run("remove ds --where (id<20)or(id%7=0)").ok();
    copy_folder(&sandbox, "ds", "alone");
    for edit in
        ["add-columns DS scores.jsonl --on id", "update DS fixes.jsonl --on id", "select DS --fraction 0.5"]
    {
        let task = |task: u32| sandbox.run(&format!("{} --task {task}/3", edit.replace("DS", "ds"))).ok();
        let before = dataset_id(&sandbox, "ds");
        _ = [2, 0].map(task);
        sandbox.run("index ds").exits(1, &["Missing: 1/3"]);
        assert_eq!(dataset_id(&sandbox, "ds"), before);
        task(1);
        assert_eq!(
            sandbox.json("index ds")["id"],
            sandbox.json(&edit.replace("DS", "alone"))["id"],
            "{edit}"
        );
    }
    sandbox.run("verify ds --deep").ok();
}

#[test]
fn tasks_survive_a_new_name_but_not_new_samples() {
    let sandbox = with_dataset(&heavy(0..100));
    run_all(
        &sandbox,
        &["select ds --where id<80 --task 0/2", "tag ds between", "select ds --where id<80 --task 1/2"],
    );
    assert_eq!(sandbox.json("index ds")["samples"], 80);
    run_all(&sandbox, &["select ds --where id<50 --task 0/2", "select ds --where id<50 --task 1/2"]);
    convert(&sandbox, "ds", &heavy(100..110), "--append");
    sandbox.run("index ds").exits(3, &["run the tasks again"]);
    assert_eq!(sandbox.json("info ds")["samples"], 90);
}
