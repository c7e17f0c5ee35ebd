//! Inputs of odd shapes, each under a cap on memory.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringDictionaryBuilder};
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;

use crate::support::{Output, Sandbox};

/// The cap counts all memory that is mapped, which is more than is used.
fn run_within(sandbox: &Sandbox, megabytes: usize, arguments: &str) -> Output {
    sandbox.run_limited(&format!("ulimit -d {}", megabytes * 1_000_000 / 1024), arguments)
}

#[test]
fn a_long_value_that_repeats_in_a_nested_column() {
    let (sandbox, prompt) = (Sandbox::new(), "Answer with care. ".repeat(6000));
    let mut messages = ListBuilder::new(StringDictionaryBuilder::<Int32Type>::new());
    (0..8000).for_each(|row| messages.append_value([Some(&prompt), Some(&row.to_string())]));
    let batch = RecordBatch::try_from_iter([("messages", Arc::new(messages.finish()) as ArrayRef)]).unwrap();
    // Without Arrow's notes the column is one of plain text.
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    sandbox.write("in.parquet", writer.into_inner().unwrap());
    run_within(&sandbox, 400, "convert in.parquet -o ds --threads 2").ok();
    assert_eq!(sandbox.samples("ds --range 7999..")[0]["messages"], serde_json::json!([prompt, "7999"]));
}

#[test]
fn one_record_with_millions_of_cells_or_items() {
    let (sandbox, many) = (Sandbox::new(), |item: &str, count: usize| vec![item; count].join(","));
    for (name, text, code, message) in [
        ("row.csv", format!("a,b\n1,2\n{}\n", many("1", 20_000_000)), 1, "20,000,000 cells"),
        ("header.csv", many("1", 20_000_000), 1, "header.csv"),
        ("list.jsonl", format!("{{\"a\":[{}]}}", many("1", 20_000_000)), 1, "--max-values"),
        ("list.json", format!("[{{\"a\":[{}]}}]", many("{}", 10_000_000)), 1, "--max-values"),
        ("numbers.jsonl", format!("{{\"a\":[{}]}}", many("1", 3_999_000)), 0, "list<int64>"),
        ("texts.jsonl", format!("{{\"a\":[{}]}}", many("\"\"", 3_999_000)), 0, "list<string>"),
        ("objects.jsonl", format!("{{\"a\":[{}]}}", many("{}", 3_999_000)), 0, "json"),
    ] {
        sandbox.write(name, &text);
        let command = format!("convert {name} -o {name}-ds --threads 2");
        run_within(&sandbox, 3 * text.len() / 1_000_000 + 200, &command).exits(code, &[message]);
    }
}

#[test]
fn a_shuffle_of_thousands_of_sparse_keys() {
    let sandbox = Sandbox::new();
    let lines = (0..30_000).map(|row| format!("{{\"id\":{row},\"k{}\":\"v\"}}\n", row / 10));
    sandbox.write("in.jsonl", String::from_iter(lines));
    sandbox.run("convert in.jsonl -o ds").ok();
    let shuffled = run_within(&sandbox, 264, "cat ds --shuffle --memory 64MB --limit 500 --threads 2").ok();
    assert_eq!(shuffled.lines().count(), 500);
}

#[test]
fn many_threads_keep_to_the_budget() {
    let sandbox = Sandbox::new();
    let lines = (0..3000).map(|row| format!("{}\n", format!("{row:10}").repeat(10_000)));
    sandbox.write("in.txt", String::from_iter(lines));
    // The cap also counts the stacks of the threads that stay idle.
    let idle_stacks = 64 * 9;
    for command in ["convert in.txt -o ds", "export ds -o out.parquet", "export ds -o out.jsonl"] {
        run_within(&sandbox, 400 + idle_stacks, &format!("{command} --threads 64 --memory 256MB")).ok();
    }
}
