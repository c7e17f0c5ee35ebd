//! A gate that could not have found anything says so.

use serde_json::{Value, json};

use super::prose;
use crate::support::{Sandbox, to_lines};

const GATE: &str = "dedup train.jsonl --against test.jsonl --only-against --dry-run --max-duplicates 0";

fn with(train: &[Value], test: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("train.jsonl", to_lines(train));
    sandbox.write("test.jsonl", to_lines(test));
    sandbox
}

#[track_caller]
fn is_blind(sandbox: &Sandbox, command: &str, texts: &[&str]) {
    sandbox.run(&format!("{command} --quiet")).exits(0, texts);
    sandbox.run(&format!("{command} --strict")).exits(1, texts);
}

#[test]
fn keys_of_two_kinds_cannot_match() {
    let sandbox = with(&[json!({"k": 1}), json!({"k": 2})], &[json!({"k": "1"})]);
    is_blind(&sandbox, &format!("{GATE} --on k"), &["`k` holds numbers in the inputs and text in --against"]);
    sandbox.write("schema.json", r#"{"k": "string"}"#);
    sandbox.run(&format!("{GATE} --on k --schema schema.json")).exits(1, &["sample 0 repeats sample 0"]);
}

#[test]
fn a_column_that_makes_each_sample_unique_is_named() {
    for name in ["path", "__key__", "__index_level_0__"] {
        let sandbox = with(&[json!({name: "a", "text": "leak"})], &[json!({name: "b", "text": "leak"})]);
        is_blind(&sandbox, GATE, &[name, "--on text"]);
        sandbox.run(&format!("{GATE} --on text")).exits(1, &["repeats"]);
    }
    let sandbox = Sandbox::new();
    ["train/cat/1.png", "test/dog/2.png"].iter().for_each(|name| sandbox.write(name, [7]));
    is_blind(
        &sandbox,
        "dedup train --against test --dry-run --max-duplicates 0",
        &["`path`", "--on data finds"],
    );
}

#[test]
fn a_column_that_one_side_lacks_is_named() {
    let sandbox = with(&[json!({"text": "leak", "source": "web"})], &[json!({"text": "leak"})]);
    is_blind(&sandbox, GATE, &["`source`", "--on"]);
}

#[test]
fn items_that_are_blank_or_too_short_are_counted() {
    let texts = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| json!({ "text": text })));
    let (page, question) = (prose(300, 1), prose(20, 2));
    let sandbox = with(&texts(&[&page]), &texts(&["", " ", "yes", &question]));
    let near = format!("{GATE} --on text --near");
    is_blind(&sandbox, &near, &["2 are blank", "1 are too short"]);
    sandbox.run(&near).exits(0, &["4 items read, 1 usable"]);
    assert_eq!(
        sandbox.json(&near)["against"],
        json!({"samples": 4, "usable": 1, "blank": 2, "too_short": 1})
    );
    is_blind(&with(&texts(&[&page]), &[]), &near, &["no sample"]);
}

#[test]
fn a_clean_gate_is_quiet_and_says_what_it_compared() {
    let question = prose(20, 2);
    let sandbox = with(
        &[json!({"id": 1, "text": format!("{} {question}", prose(99, 1))})],
        &[json!({"text": question})],
    );
    let output = sandbox.run(&format!("{GATE} --on text --strict"));
    let output = output.exits(0, &["1 item read, 1 usable", "only whole values were compared", "--near"]);
    assert_eq!(output.stderr, "");
    sandbox.run(&format!("{GATE} --on text --near")).exits(1, &["contains"]);
}

#[test]
fn such_a_column_is_known_by_its_values_too() {
    let side = |mark: &dyn Fn(u64) -> Value| {
        Vec::from_iter((0..5).map(|row| json!({"source": mark(row), "the text": prose(9, row)})))
    };
    for (train, test) in [
        (side(&|row| (row * 7 % 5).into()), side(&|row| (row + 10).into())),
        (side(&|row| format!("tr-{row}").into()), side(&|row| format!("te-{row}").into())),
        (side(&|_| "train".into()), side(&|_| "test".into())),
    ] {
        is_blind(&with(&train, &test), GATE, &["`source`", "--on 'the text'"]);
    }
    // A time series has nothing else that tells its samples apart.
    let series =
        |start: u64| Vec::from_iter((start..start + 20).map(|at| json!({"at": at, "level": at % 3})));
    with(&series(0), &series(100)).run(&format!("{GATE} --strict")).ok();
}

#[test]
fn the_path_inside_an_image_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("schema.json", r#"{"image": "struct<bytes:binary,path:string>"}"#);
    for side in ["train", "test"] {
        sandbox
            .write(&format!("{side}.jsonl"), json!({"image": {"bytes": "AQ==", "path": side}}).to_string());
    }
    let gate = format!("{GATE} --schema schema.json");
    for on in ["", "--on image"] {
        is_blind(&sandbox, &format!("{gate} {on}"), &["`image.path`", "--on image.bytes"]);
    }
    sandbox.run(&format!("{gate} --on image.bytes")).exits(1, &["repeats"]);
}

#[test]
fn lists_of_numbers_cannot_match_lists_of_text() {
    is_blind(
        &with(&[json!({"k": [1]})], &[json!({"k": ["1"]})]),
        &format!("{GATE} --on k"),
        &["lists of text"],
    );
}
