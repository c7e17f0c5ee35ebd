use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::builder::{MapBuilder, StringBuilder};
use arrow_array::{ArrayRef, Int32Array, LargeStringArray, StringArray, StructArray};
use serde_json::{Value, json};

use crate::support::{Sandbox, to_lines};

#[test]
fn the_output_is_what_convert_makes_of_the_first_copies() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let (mut seen, mut samples, mut kept) = (HashSet::new(), Vec::new(), Vec::new());
    for id in 0..30_000 {
        let text = format!("text number {}", random.u32(..25_000));
        let first = seen.insert(text.clone());
        // Only samples that go have a score that is no integer, which must leave no trace in the type.
        let score = if first || id > 500 { json!(id) } else { json!("none") };
        samples.push(json!({ "id": id, "text": text, "score": score }));
        kept.extend(samples.last().filter(|_| first).cloned());
    }
    sandbox.write("a.jsonl", to_lines(&samples[..2000]));
    sandbox.write("b.jsonl", to_lines(&samples[2000..]));
    sandbox.write("kept.jsonl", to_lines(&kept));
    let converted = sandbox.json("convert kept.jsonl -o converted");
    for (name, flags) in [("roomy", ""), ("tight", "--memory 64KiB --threads 3")] {
        let summary = sandbox.json(&format!("dedup a.jsonl b.jsonl --on text -o {name} {flags}"));
        let counts = ["samples", "kept", "removed"].map(|key| summary[key].clone());
        assert_eq!(counts, [samples.len(), kept.len(), samples.len() - kept.len()]);
        assert_eq!(summary["id"], converted["id"]);
    }
    assert_eq!(sandbox.files("roomy"), sandbox.files("tight"));
    assert_eq!(sandbox.samples("tight"), kept);
    assert_eq!(sandbox.read("a.jsonl"), to_lines(&samples[..2000]).as_bytes());
}

#[test]
fn whole_samples_match_by_value_across_formats() {
    let sandbox = Sandbox::new();
    let lines = [r#"{"n":1,"t":"a"}"#, r#"{"t":"a","n":1.0,"x":null}"#, r#"{"n":1,"t":"A"}"#, "{}", "{}"];
    sandbox.write("a.jsonl", lines.join("\n"));
    let texts: ArrayRef = Arc::new(LargeStringArray::from(vec!["A", "a"]));
    sandbox.write_columns("b.parquet", vec![("t", texts), ("n", Arc::new(Int32Array::from(vec![1, 2])))]);
    assert_eq!(sandbox.pairs("a.jsonl b.parquet"), [(1, 0), (4, 3), (5, 2)]);
}

#[test]
fn a_path_reaches_into_json_structs_maps_and_lists() {
    let sandbox = Sandbox::new();
    let metas =
        [json!({ "url": "a", "n": 1 }), json!({ "n": 2, "url": "a" }), json!({ "url": "b" }), json!(7)];
    let samples: Vec<Value> = metas.iter().map(|meta| json!({ "meta": meta })).collect();
    sandbox.write("a.jsonl", to_lines(&samples));
    sandbox.write("dotted.jsonl", r#"{"meta.url":"b"}"#);
    let urls: ArrayRef = Arc::new(StringArray::from(vec!["c", "b"]));
    sandbox.write_columns(
        "b.parquet",
        vec![("meta", Arc::new(StructArray::try_from(vec![("url", urls)]).unwrap()))],
    );
    let mut map = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for (key, value) in [("other", "a"), ("url", "c")] {
        map.keys().append_value(key);
        map.values().append_value(value);
        map.append(true).unwrap();
    }
    sandbox.write_columns("c.parquet", vec![("meta", Arc::new(map.finish()))]);
    for near in ["", "--near"] {
        let pairs = sandbox.pairs(&format!("a.jsonl b.parquet c.parquet dotted.jsonl --on meta.url {near}"));
        assert_eq!(pairs, [(1, 0), (5, 2), (7, 4), (8, 2)]);
    }

    let chat =
        |first, second| json!({ "tags": [first, second], "chat": [{ "say": second }, { "say": first }] });
    sandbox.write("lists.jsonl", to_lines(&[chat("a", "b"), chat("a", "c"), chat("d", "c")]));
    assert_eq!(sandbox.pairs("lists.jsonl --on tags.0"), [(1, 0)]);
    assert_eq!(sandbox.pairs("lists.jsonl --on chat.0.say"), [(2, 1)]);
}

#[test]
fn null_and_empty_values_match_nothing() {
    let sandbox = Sandbox::new();
    for empty in [json!(null), json!(""), json!([]), json!({})] {
        let (blank, half) = (json!({ "a": empty, "b": empty }), json!({ "a": empty, "b": "x" }));
        sandbox
            .write("in.jsonl", to_lines(&[blank.clone(), blank, json!({}), json!({}), half.clone(), half]));
        for near in ["", "--near"] {
            assert_eq!(sandbox.pairs(&format!("in.jsonl --on a {near}")), [], "{empty}");
            assert_eq!(sandbox.pairs(&format!("in.jsonl --on a,b {near}")), [(5, 4)], "{empty}");
        }
    }
}

#[test]
fn values_do_not_run_into_each_other() {
    let sandbox = Sandbox::new();
    let samples = [json!({ "a": "x y", "b": "z" }), json!({ "a": "x", "b": "y z" }), json!({ "a": "1" })];
    sandbox.write("in.jsonl", to_lines(&samples) + "{\"b\":\"1\"}\n{\"b\":1}\n");
    for flags in ["", "--on a,b", "--near", "--near --on a,b"] {
        assert_eq!(sandbox.pairs(&format!("in.jsonl {flags}")), [], "{flags}");
    }
}

#[test]
fn a_pipe_is_read_like_a_file_and_leaves_no_copy() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("scratch")).unwrap();
    sandbox.pipe("dedup - -o out --scratch scratch", b"{\"a\":1}\n{\"a\":2}\n{\"a\":1}\n").ok();
    assert_eq!(sandbox.samples("out"), [json!({ "a": 1 }), json!({ "a": 2 })]);
    sandbox.pipe("dedup - -o bad --scratch scratch", b"{\"a\":1}\n{\"a\n").exits(1, &["stdin:2"]);
    assert!(sandbox.files("scratch").is_empty());
}

#[test]
fn the_summary_explains_the_result() {
    let sandbox = Sandbox::new();
    let texts = [vec!["rare", "red \u{1b}[31m", "rare"], vec!["red \u{1b}[31m"; 27]].concat();
    sandbox.write_texts("in.jsonl", &texts);
    let shown =
        ["removed   28 (93.33%)", "sample 1 and 27 duplicates", "sample 2 repeats sample 0", "- rare"];
    let output = sandbox.run("dedup in.jsonl --on text --dry-run -o out").exits(0, &shown);
    assert!(output.stderr.contains("implausibly many") && !output.stdout.contains('\u{1b}'));
    assert!(!sandbox.path("out").exists());

    let summary = sandbox.json("dedup in.jsonl --on text --dry-run");
    assert_eq!(summary["clusters"], json!([{ "kept": 1, "removed": 27 }, { "kept": 0, "removed": 1 }]));
    assert_eq!(summary["histogram"], json!([{ "from": 1.0, "removed": 28 }]));
    let saved = summary["saved_bytes"].as_f64().unwrap() / summary["bytes"].as_f64().unwrap();
    assert!((0.92..0.95).contains(&saved), "{saved}");
    assert_eq!(sandbox.run("dedup in.jsonl --dry-run").stderr, "");
}

#[test]
fn the_gate_fails_above_its_fraction_and_nothing_is_published() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("in.jsonl", &["a", "b", "c", "a"]);
    sandbox.run("dedup in.jsonl --on text --dry-run --max-duplicates 0.25").ok();
    let failed = sandbox.run("dedup in.jsonl --on text -o out --max-duplicates 24% --report report --json");
    assert_eq!(failed.exits(1, &["1 of 4 samples", "--max-duplicates"]).json()["removed"], 1);
    assert_eq!(
        sandbox.report(),
        [json!({ "removed": 3, "kept": 0, "similarity": 1, "relation": "identical" })]
    );
    assert!(!sandbox.path("out").exists());
}
