//! `--schema`.

use serde_json::json;

use super::writers::{example, tfrecord};
use super::{converted, types, with_files};
use crate::support::parse_lines;

#[test]
fn a_value_is_cast_exactly_or_is_a_bad_record() {
    /// A type, values that fit it with what they become, and values that do not.
    type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a [&'a str]);
    let table: &[Case] = &[
        (
            "int8",
            &[("\"-128\"", "-128"), ("1e2", "100"), ("2.0", "2")],
            &["128", "1.5", "\"x\"", "true", "[1]"],
        ),
        ("uint64", &[("18446744073709551615", "18446744073709551615")], &["-1"]),
        (
            "float32",
            &[("0.5", "0.5"), ("0.1", "0.10000000149011612"), ("NaN", "NaN")],
            &["16777217", "1e39", "0.123456789012"],
        ),
        ("float64", &[("\"1.5\"", "1.5")], &["9007199254740993"]),
        ("bool", &[("\"TRUE\"", "true"), ("0", "false")], &["2"]),
        ("large_string", &[("1.50", "\"1.50\""), ("\"\\u00e9\"", "\"é\"")], &[]),
        ("binary", &[("\"AAE=\"", "\"AAE=\"")], &["\"not base64\"", "1234"]),
        ("fixed_size_binary[2]", &[("\"AAE=\"", "\"AAE=\"")], &["\"AA==\""]),
        ("decimal128[5,2]", &[("\"1.5\"", "1.50"), ("-999.99", "-999.99")], &["1.005", "1000"]),
        (
            "date32",
            &[("\"2024-02-29\"", "\"2024-02-29\"")],
            &["\"2023-02-29\"", "\"2024-01-01T12:00:00\"", "\"01/02/2024\""],
        ),
        (
            "timestamp[ms,UTC]",
            &[
                ("\"2024-01-01T01:00:00.5+01:00\"", "\"2024-01-01T00:00:00.500Z\""),
                ("1000", "\"1970-01-01T00:00:01Z\""),
            ],
            &["\"2024-01-01T00:00:00.0005Z\"", "\"soon\"", "1.5"],
        ),
        (
            "timestamp[s]",
            &[("\"2020-01-01T12:00:00Z\"", "\"2020-01-01T12:00:00\"")],
            &["\"2020-01-01T12:00:00+05:00\"", "\"2016-12-31T23:59:60\""],
        ),
        ("time32[s]", &[("86399", "\"23:59:59\"")], &["86400", "-1"]),
        ("json", &[("\"12\"", "\"12\""), ("{\"a\": [1]}", "{\"a\":[1]}")], &[]),
        ("list<int8>", &[("[1, null]", "[1,null]"), ("\"[2]\"", "[2]")], &["[1, 300]", "1"]),
        ("fixed_size_list[2]<float16>", &[("[1, 0.5]", "[1,0.5]")], &["[1]", "[1, 1e9]"]),
        (
            "struct<a: int8, b: string>",
            &[("{\"b\": \"x\"}", "{\"a\":null,\"b\":\"x\"}")],
            &["{\"c\": 1}", "{\"a\": \"x\"}"],
        ),
        (
            "map<int8, bool>",
            &[("{\"1\": true}", "[[1,true]]"), ("[[2, null]]", "[[2,null]]")],
            &["{\"x\": true}"],
        ),
        ("dictionary[int32]<string>", &[("\"a\"", "\"a\"")], &[]),
    ];
    for (name, fitting, misfits) in table {
        let line = |value: &str| format!("{{\"v\": {value}}}\n");
        let values = misfits.iter().copied().chain(fitting.iter().map(|pair| pair.0)).chain(["null"]);
        let (input, schema) = (values.map(line).collect::<String>(), json!({"v": name}).to_string());
        let sandbox = with_files(&[("a.jsonl", input.as_bytes()), ("s.json", schema.as_bytes())]);
        let expected: String = fitting.iter().map(|pair| pair.1).chain(["null"]).map(line).collect();
        assert_eq!(
            converted(&sandbox, "a.jsonl --schema s.json --rejects bad", &[]),
            json!(parse_lines(&expected)),
            "{name}"
        );
        assert_eq!(types(&sandbox), [*name]);
        assert_eq!(parse_lines(str::from_utf8(&sandbox.read("bad")).unwrap()).len(), misfits.len());
    }
}

#[test]
fn a_decimal_keeps_digits_that_no_float_has() {
    let sandbox = with_files(&[
        ("a.jsonl", br#"{"v": 12345678901234567890.12}"#),
        ("s.json", br#"{"v": "decimal128[30,2]"}"#),
    ]);
    converted(&sandbox, "a.jsonl --schema s.json", &[]);
    assert_eq!(sandbox.run("cat ds").ok(), "{\"v\":12345678901234567890.12}\n");
}

#[test]
fn csv_is_cast_from_its_text_and_a_misfit_is_named_by_its_line() {
    let schema = br#"{"zip": "string", "price": "decimal64[6,2]", "tags": "list<string>", "meta": "json", "typo": "bool"}"#;
    let text = "zip;price;tags;meta;n\n1.50;1,5;[\"a\"];{\"k\":1};1\n;;;word;2\n";
    let sandbox = with_files(&[("a.csv", text.as_bytes()), ("s.json", schema)]);
    let expected = json!([
        {"zip": "1.50", "price": 1.5, "tags": ["a"], "meta": {"k": 1}, "n": 1, "typo": null},
        {"zip": "", "price": null, "tags": null, "meta": "word", "n": 2, "typo": null},
    ]);
    assert_eq!(converted(&sandbox, "a.csv --schema s.json", &["`typo`"]), expected);
    sandbox.write("a.csv", format!("{text}1;0,001;;;3\n"));
    sandbox.run("convert a.csv --schema s.json -o bad").exits(1, &["a.csv:4", "`price`", "does not fit"]);
}

#[test]
fn the_lists_of_tfrecord_are_cast_to_their_one_item() {
    let sandbox = with_files(&[
        ("a.tfrecord", &tfrecord(&[example(7, "seven")])),
        ("s.json", br#"{"id": "uint8", "text": "string"}"#),
    ]);
    assert_eq!(converted(&sandbox, "a.tfrecord --schema s.json", &[]), json!([{"id": 7, "text": "seven"}]));
}

#[test]
fn a_cast_lets_samples_of_another_type_be_appended() {
    let sandbox = with_files(&[
        ("a.jsonl", br#"{"v": "x"}"#),
        ("b.csv", b"v\n1.50\n"),
        ("s.json", br#"{"v": "string"}"#),
    ]);
    converted(&sandbox, "a.jsonl", &[]);
    sandbox.run("convert b.csv -o ds --append").exits(1, &["--schema"]);
    sandbox.run("convert b.csv -o ds --append --schema s.json").ok();
    assert_eq!(sandbox.samples("ds"), [json!({"v": "x"}), json!({"v": "1.50"})]);
}

#[test]
fn a_second_cast_takes_neither_base64_for_bytes_nor_a_count_for_one_of_other_units() {
    let cases = [
        ("map<binary, binary>", r#"[["aw==","aGk="]]"#, "map<string, string>", Some(json!([["k", "hi"]]))),
        ("map<binary, binary>", r#"[["aw==","aGk="]]"#, "list<list<string>>", None),
        ("struct<k: binary>", r#"{"k":"aGk="}"#, "map<string, string>", None),
        ("binary", r#""1234""#, "int64", None),
        ("timestamp[ms]", "1152921504606846976", "timestamp[s]", None),
    ];
    for (first, value, second, expected) in cases {
        let sandbox = with_files(&[("a.jsonl", format!("{{\"v\":{value}}}").as_bytes())]);
        sandbox.write("1.json", json!({"v": first}).to_string());
        sandbox.write("2.json", json!({"v": second}).to_string());
        sandbox.run("convert a.jsonl --schema 1.json -o first").ok();
        let run = sandbox.run("convert first --schema 2.json -o ds");
        match expected {
            Some(expected) => assert_eq!(sandbox.samples("ds"), [json!({"v": expected})], "{}", run.stderr),
            None => drop(run.exits(1, &["does not fit"])),
        }
    }
}
