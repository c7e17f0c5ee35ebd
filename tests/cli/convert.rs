//! `convert` from JSON Lines: what it reads, what it refuses, and that its bytes repeat.

use serde_json::{Value, json};

use crate::support::{Sandbox, documents, parse_lines, public_files, to_lines};

fn types(info: &Value) -> Vec<String> {
    let columns = info["columns"].as_array().unwrap().iter();
    columns
        .map(|column| format!("{}: {}", column["name"].as_str().unwrap(), column["type"].as_str().unwrap()))
        .collect()
}

/// Several megabytes, so that the file is split, with types that change along the way.
fn changing_samples() -> Vec<Value> {
    let mut samples = documents(0..9000);
    for (number, sample) in samples.iter_mut().enumerate() {
        sample["score"] = if number % 1700 == 900 { json!(0.5) } else { json!(number) };
        sample["mixed"] = if number == 8000 { json!("late") } else { json!(number % 3) };
        sample["tags"] = if number % 2500 == 7 { json!(["a", null]) } else { json!([]) };
    }
    samples
}

#[test]
fn the_bytes_are_the_same_at_any_thread_count_and_from_a_pipe() {
    let (sandbox, samples) = (Sandbox::new(), changing_samples());
    sandbox.write("in.jsonl", to_lines(&samples));
    for threads in [1, 2, 7] {
        sandbox.run(&format!("convert in.jsonl -o ds{threads} --threads {threads} --shard-size 300KB")).ok();
    }
    sandbox.pipe("convert - -o piped --shard-size 300KB", &sandbox.read("in.jsonl")).ok();
    assert!(sandbox.shards("ds1").len() > 3);
    for other in ["ds2", "ds7", "piped"] {
        assert!(sandbox.files("ds1") == sandbox.files(other), "{other}");
    }
    assert_eq!(sandbox.samples("ds1"), samples);
    assert_eq!(
        types(&sandbox.json("info ds1"))[2..],
        ["score: float64", "mixed: json", "tags: list<string>"]
    );
}

#[test]
fn blocks_do_not_depend_on_how_the_input_is_split() {
    let (sandbox, samples) = (Sandbox::new(), changing_samples());
    sandbox.write("whole.jsonl", to_lines(&samples));
    for (number, part) in samples.chunks(1234).enumerate() {
        sandbox.write(&format!("parts/{number}.jsonl"), to_lines(part));
    }
    sandbox.write("parts/_SUCCESS", "");
    sandbox.run("convert whole.jsonl -o whole").ok();
    sandbox.run("convert parts -o folder").exits(0, &["_SUCCESS"]);
    sandbox.run("convert parts/*.jsonl -o glob").ok();
    assert!(
        sandbox.files("whole") == sandbox.files("folder") && sandbox.files("whole") == sandbox.files("glob")
    );
}

#[test]
fn the_id_is_the_same_for_any_layout_and_differs_for_other_samples() {
    let (sandbox, mut samples) = (Sandbox::new(), documents(0..500));
    sandbox.write("in.jsonl", to_lines(&samples));
    let id = sandbox.json("convert in.jsonl -o default")["id"].clone();
    for (number, flags) in
        ["--block-size 1", "--block-size 3KiB --shard-size 10KB", "--compression none", "--level 9"]
            .iter()
            .enumerate()
    {
        assert_eq!(sandbox.json(&format!("convert in.jsonl -o ds{number} {flags}"))["id"], id, "{flags}");
        assert_eq!(sandbox.samples(&format!("ds{number}")), samples);
    }
    samples.swap(3, 4);
    sandbox.write("in.jsonl", to_lines(&samples));
    assert_ne!(sandbox.json("convert in.jsonl -o swapped")["id"], id);
}

#[test]
fn a_column_that_first_shows_after_a_million_rows_or_in_another_file_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", "{}\n".repeat(1_000_000) + "{\"late\": 1}\n");
    sandbox.write("b.jsonl", "{\"late\": 1.5, \"later\": [true]}\n");
    assert_eq!(types(&sandbox.json("convert a.jsonl b.jsonl -o ds")), ["late: float64", "later: list<bool>"]);
    let expected = [
        json!({"late": null, "later": null}),
        json!({"late": 1, "later": null}),
        json!({"late": 1.5, "later": [true]}),
    ];
    assert_eq!(sandbox.samples("ds --range 999999.."), expected);
}

#[test]
fn numbers_get_the_narrowest_type_that_loses_nothing() {
    for (values, expected) in [
        ("9223372036854775807 -9223372036854775808", "int64"),
        ("1 18446744073709551615", "uint64"),
        ("-1 9223372036854775808", "json"),
        ("18446744073709551616", "json"),
        ("9007199254740992 0.5", "float64"),
        ("9007199254740993 0.5", "json"),
        ("1e400 1e-400 0.5", "json"),
        ("-0.0 0e5 5e-324 NaN -Infinity", "float64"),
        ("[1,2] [] [0.5,null]", "list<float64>"),
        ("[1] [[1]]", "json"),
        ("[] null", "list<null>"),
    ] {
        let sandbox = Sandbox::new();
        let text: String = values.split(' ').map(|value| format!("{{\"v\":{value}}}\n")).collect();
        sandbox.write("in.jsonl", &text);
        // Joining blocks of one sample must give what typing them together gives.
        for (name, flags) in [("together", ""), ("apart", "--block-size 1")] {
            assert_eq!(
                types(&sandbox.json(&format!("convert in.jsonl -o {name} {flags}"))),
                [format!("v: {expected}")]
            );
            assert_eq!(sandbox.samples(name), parse_lines(&text));
            sandbox.run(&format!("verify {name} --deep")).ok();
        }
    }
}

#[test]
fn lines_of_every_length_around_the_size_of_a_piece_are_read_once() {
    let sandbox = Sandbox::new();
    let line = |length: usize| format!("{{\"t\":\"{}\"}}\n", "x".repeat(length - 9));
    let piece = 1 << 20;
    let text = [piece - 1, piece, piece + 1, 9, piece - 9, 3 * piece + 40_000, 10].map(line).concat();
    sandbox.write("in.jsonl", text.trim_end());
    sandbox.run("convert in.jsonl -o file").ok();
    sandbox.pipe("convert - -o pipe", text.trim_end().as_bytes()).ok();
    assert!(sandbox.run("cat file").ok() == text && sandbox.run("cat pipe").ok() == text);
}

#[test]
fn rows_that_each_have_other_keys_stay_small() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.jsonl",
        (0..3000).map(|number| format!("{{\"k{number}\":{number}}}\n")).collect::<String>(),
    );
    assert!(sandbox.json("convert in.jsonl -o ds")["raw_bytes"].as_u64().unwrap() < 30_000_000);
    assert_eq!(
        sandbox.samples("ds --range 2998.. --columns k2999"),
        [json!({"k2999": null}), json!({"k2999": 2999})]
    );

    sandbox.write("in.jsonl", (0..10_001).map(|number| format!("{{\"k{number}\":1}}\n")).collect::<String>());
    sandbox.run("convert in.jsonl -o wide").exits(1, &["in.jsonl", "more than 10000 columns"]);
}

#[test]
fn columns_are_chosen_and_ordered_and_a_misspelt_one_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1,\"b\":{\"x\":[]},\"c\":3}\n");
    sandbox.run("convert in.jsonl -o ds --columns c,a").ok();
    assert_eq!(sandbox.run("cat ds").ok(), "{\"c\":3,\"a\":1}\n");
    sandbox.run("convert in.jsonl -o other --columns a,d").exits(2, &["no column `d`", "a, b, c"]);
    assert!(!sandbox.path("other").exists());
}

#[test]
fn a_bad_record_is_named_by_file_and_line_and_nothing_is_left() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(129), "]".repeat(129));
    let bottomless = format!("{{\"a\":{}", "[".repeat(1_000_000));
    let after_long_string = format!("{{\"a\":\"{}\",}}", "x\\n".repeat(200));
    let (sandbox, good) = (Sandbox::new(), to_lines(&documents(0..4000)));
    for (line, cause) in [
        (&b"{\"a\":\"cut"[..], "ends inside a string"),
        (b"{\"a\":1} trailing", "trailing characters"),
        (b"[1]", "not a JSON object"),
        (b"{\"a\":\"\\ud800\"}", "surrogate"),
        (b"{\"a\":{\"b\":\"\\ud800\"}}", "surrogate"),
        (deep.as_bytes(), "depth limit of 128"),
        (bottomless.as_bytes(), "depth limit of 128"),
        (after_long_string.as_bytes(), "at byte 609"),
    ] {
        sandbox.write("in.jsonl", [good.as_bytes(), b"\n", line, b"\n{}\n"].concat());
        sandbox
            .run("convert in.jsonl -o ds --shard-size 1KB --level 1")
            .exits(1, &["in.jsonl:4002: ", cause, "--on-error skip"]);
        assert!(!sandbox.path("ds").exists());
    }
}

#[test]
fn skipped_records_are_counted_and_kept_and_leave_no_trace() {
    let sandbox = Sandbox::new();
    let bad: [&[u8]; 3] = [b"{\"a\":\"text\",\"new\":[1,", b"{\"a\":{\"b\":\"\xff\"}}", b"not json"];
    sandbox.write(
        "in.jsonl",
        [b"{\"a\":1,\"\xc3\xa9\":null}", bad[0], b"{\"a\":2}", bad[1], bad[2], b"{\"a\":3}"].join(&b'\n'),
    );
    let run = sandbox
        .run("convert in.jsonl -o ds --on-error skip --rejects bad.txt --json")
        .exits(0, &["in.jsonl:2", "in.jsonl:5"]);
    assert_eq!(
        (&run.json()["skipped"], types(&run.json())),
        (&json!(3), vec!["a: int64".into(), "\u{e9}: null".into()])
    );
    assert_eq!(sandbox.samples("ds --columns a"), [json!({"a": 1}), json!({"a": 2}), json!({"a": 3})]);
    assert_eq!(sandbox.read("bad.txt"), [bad.join(&b'\n'), vec![b'\n']].concat());
    sandbox.run("convert in.jsonl -o other --rejects in.jsonl").exits(2, &["overwrite"]);
}

#[test]
fn a_repeated_key_keeps_its_last_value_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":\"first\",\"a\":2}\n{\"a\":1,\"a\":null}\n");
    sandbox.run("convert in.jsonl -o ds").exits(0, &["key is repeated", "2 times"]);
    assert_eq!(sandbox.run("cat ds").ok(), "{\"a\":2}\n{\"a\":null}\n");
}

#[test]
fn a_sample_over_the_size_limit_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let text = format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}\n{{\"a\":3}}\n[]\n", "x".repeat(5 << 20));
    sandbox.write("in.jsonl", &text);
    sandbox
        .run("convert in.jsonl -o ds --max-sample-size 1MB")
        .exits(1, &["in.jsonl:2", "--max-sample-size"]);
    sandbox
        .run("convert in.jsonl -o file --max-sample-size 1MB --on-error skip")
        .exits(0, &["in.jsonl:2", "in.jsonl:4"]);
    sandbox
        .pipe("convert - -o pipe --max-sample-size 1MB --on-error skip", text.as_bytes())
        .exits(0, &[":2", ":4"]);
    assert_eq!([sandbox.run("cat file").ok(), sandbox.run("cat pipe").ok()], ["{\"a\":1}\n{\"a\":3}\n"; 2]);
}

#[test]
fn an_empty_input_gives_an_empty_dataset_and_no_input_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.jsonl", "");
    let info = sandbox.run("convert empty.jsonl -o ds --json").exits(0, &["warning", "empty"]).json();
    assert_eq!((&info["samples"], &info["shards"]), (&json!(0), &json!(0)));
    assert_eq!(sandbox.run("cat ds").ok(), "");
    sandbox.run("verify ds --deep").ok();
    sandbox.run("convert *.ndjson -o other").exits(2, &["*.ndjson", "matches nothing"]);
    sandbox.run("convert absent.jsonl -o other").exits(2, &["absent.jsonl"]);
    assert!(!sandbox.path("other").exists());
}

#[test]
fn names_from_the_data_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\\u001b[2J\\u009b\":1}\n");
    for command in ["convert in.jsonl -o ds", "info ds", "cat ds --columns b"] {
        let output = sandbox.run(command);
        let printed = output.stdout + &output.stderr;
        assert!(printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}']), "{printed}");
    }
}

#[test]
fn the_values_of_json_test_suite_come_back() {
    let Some(files) = public_files("JSONTestSuite", "json") else { return };
    let sandbox = Sandbox::new();
    let one_line = |text: String| text.replace(['\n', '\r'], " ");
    let values: Vec<String> =
        files.iter().map(|file| one_line(std::fs::read_to_string(file).unwrap())).collect();
    // Each in a column of its own, where it is typed, and all in one, which is JSON text.
    let members: Vec<String> =
        values.iter().enumerate().map(|(number, value)| format!("\"v{number}\":{value}")).collect();
    let lines: String = values.iter().map(|value| format!("{{\"v\":{value}}}\n")).collect();
    for (name, text) in [("typed", format!("{{{}}}\n", members.join(","))), ("mixed", lines)] {
        sandbox.write("in.jsonl", &text);
        sandbox.run(&format!("convert in.jsonl -o {name}")).ok();
        assert_eq!(sandbox.samples(name), parse_lines(&text));
        sandbox.run(&format!("verify {name} --deep")).ok();
    }
}
