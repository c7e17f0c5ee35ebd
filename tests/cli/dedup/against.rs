use serde_json::json;

use super::{SCRIPTS, prose};
use crate::support::{Sandbox, to_lines};

#[test]
fn what_occurs_in_the_other_dataset_goes_with_all_its_copies() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("train.jsonl", &["a", "leak", "a", "leak", "b"]);
    sandbox.write_texts("test.jsonl", &["other", "other", "leak"]);
    let summary = sandbox.json("dedup train.jsonl --on text --against test.jsonl -o out --report report");
    assert_eq!(["samples", "removed", "leaked"].map(|key| summary[key].clone()), [5, 3, 2]);
    assert_eq!(sandbox.samples("out --columns id"), [json!({ "id": 0 }), json!({ "id": 4 })]);
    let leak = json!({ "removed": 1, "kept": null, "against": 2, "similarity": 1, "relation": "identical" });
    assert_eq!(sandbox.report()[0], leak);
    assert_eq!(sandbox.pairs("train.jsonl --on text --against test.jsonl --only-against"), [(1, 2), (3, 2)]);
}

#[test]
fn the_gate_finds_leakage_under_another_column_name() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("train.jsonl", &["a", "a", "b"]);
    let gate = "dedup train.jsonl --on text --against test.jsonl --only-against --dry-run --max-duplicates 0";
    sandbox.write("test.jsonl", to_lines(&[json!({ "question": "c" })]));
    sandbox.run(gate).exits(2, &["--against: there is no column `text`", "question"]);
    sandbox.run(&format!("{gate} --against-on question")).ok();
    sandbox.write("test.jsonl", to_lines(&[json!({ "question": "b" })]));
    sandbox
        .run(&format!("{gate} --against-on question"))
        .exits(1, &["sample 2 repeats sample 0 of --against"]);
}

#[test]
fn a_short_item_is_found_inside_a_long_document_in_every_script() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let (mut items, mut documents, mut expected) =
        (vec!["yes".to_owned(), "-".repeat(80)], Vec::new(), Vec::new());
    for script in SCRIPTS.repeat(8) {
        let mut text = |words| script.words(words, &mut random).join(script.2);
        let (item, before, after) = (text(12 + documents.len()), text(300), text(200));
        let half: String = item.chars().take(item.chars().count() / 2).collect();
        expected.push((documents.len(), items.len()));
        documents.push(format!("{before}\n{}{after}", item.to_uppercase().replace(' ', "\n ")));
        documents.push(format!("{} yes {} {half}", text(300), items[1]));
        items.push(item);
    }
    sandbox.write_texts("train.jsonl", &documents);
    sandbox.write_texts("test.jsonl", &items);
    let command = "train.jsonl --on text --against test.jsonl";
    assert_eq!(sandbox.pairs(&format!("{command} --near")), expected);
    assert!(sandbox.report().iter().all(|line| line["relation"] == "contains"));
    assert_eq!(sandbox.pairs(&format!("{command} --near --no-containment")), []);
    assert_eq!(sandbox.pairs(command), []);
}

#[test]
fn the_first_contained_item_is_named_however_many_passes_it_takes() {
    let sandbox = Sandbox::new();
    let template = "Answer the following question with one of the letters:";
    let items: Vec<String> = (0..40).map(|seed| format!("{template} {}", prose(40, seed))).collect();
    let reworded = format!("{template} {} changed {}", prose(20, 3), &prose(40, 3)[prose(21, 3).len()..]);
    let documents = [
        format!("{} {} {reworded}", prose(200, 100), items[30]),
        format!("{} {template} {}", prose(200, 101), prose(40, 102)),
        format!("{} extra", items[20]),
    ];
    sandbox.write_texts("train.jsonl", &documents);
    sandbox.write_texts("test.jsonl", &items);
    let command = "train.jsonl --on text --against test.jsonl --near";
    assert_eq!(sandbox.pairs(command), [(0, 3), (2, 20)]);
    let roomy = sandbox.report();
    sandbox
        .run(&format!("dedup {command} --dry-run --report report --memory 40KB"))
        .exits(0, &["several passes"]);
    assert_eq!(sandbox.report(), roomy);
}
