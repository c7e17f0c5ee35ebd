//! JSON documents that hold their records in other ways than as an array of objects.

use serde_json::{Map, Value, json};

use super::writers::gzip;
use super::{converted, doubted, read, refused, with_files};
use crate::support::documents;

#[test]
fn the_advice_for_one_object_gives_its_records() {
    let rows = json!([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]);
    let named = json!([{"key": "p", "a": 1, "b": "x"}, {"key": "q", "a": 2, "b": "y"}]);
    for (document, advice, expected) in [
        (json!({"n": 2, "result": {"note": "]", "items": rows}}), "--records result.items", &rows),
        (json!({"a": [1, 2], "b": ["x", "y"]}), "--json-layout columns", &rows),
        (json!({"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}), "--json-layout columns", &rows),
        (json!({"p": rows[0], "q": rows[1]}), "--json-layout keyed", &named),
    ] {
        let pretty = format!("\u{feff}{document:#}\n").replace('\n', "\r\n");
        for text in [document.to_string(), pretty] {
            let sandbox = with_files(&[("a.json", text.as_bytes())]);
            assert_eq!(doubted(&sandbox, "a.json", &[advice]), json!([document]));
            assert_eq!(&converted(&sandbox, &format!("a.json {advice} --strict"), &[]), expected);
        }
    }
}

#[test]
fn documents_of_many_chunks_give_every_record_once() {
    let samples = documents(0..12_000);
    let column = |name: &str| Vec::from_iter(samples.iter().map(|sample| sample[name].clone()));
    let by_column = json!({"table": {"id": column("id"), "text": column("text")}}).to_string();
    assert_eq!(
        read("a.json.gz", gzip(by_column.as_bytes()), "--records table --json-layout columns"),
        json!(samples)
    );
    let wrapped = json!({"before": column("text"), "data": samples, "after": 1}).to_string();
    assert_eq!(read("a.json", wrapped, "--records data"), json!(samples));
    let keyed: Map<_, _> =
        samples.iter().map(|sample| (format!("k{}", sample["id"]), sample.clone())).collect();
    assert_eq!(
        read("a.json", Value::from(keyed).to_string(), "--json-layout keyed --columns id,text"),
        json!(samples)
    );
}

#[test]
fn pages_of_an_api_one_to_a_line_give_all_their_records() {
    let pages = "{\"data\":[{\"a\":1},{\"a\":2}]}\n{\"data\":[]}\n{\"data\":[{\"a\":3}]}\n";
    assert_eq!(read("a.jsonl", pages, "--records data"), json!([{"a": 1}, {"a": 2}, {"a": 3}]));
}

#[test]
fn names_of_rows_and_values_that_are_no_objects_are_kept() {
    assert_eq!(
        read("a.json", r#"{"a":{"p":1,"q":2}}"#, "--json-layout columns"),
        json!([{"key": "p", "a": 1}, {"key": "q", "a": 2}])
    );
    assert_eq!(read("a.json", r#"{"p":"x"}"#, "--json-layout keyed"), json!([{"key": "p", "value": "x"}]));
    assert_eq!(
        read("a.json", r#"{"p":{"key":1}}"#, "--json-layout keyed"),
        json!([{"key": "p", "key_2": 1}])
    );
    assert_eq!(read("a.json", r#"["x","y"]"#, ""), json!([{"value": "x"}, {"value": "y"}]));
    assert_eq!(read("a.jsonl", "[1,2]\n[3]\n", ""), json!([{"value": [1, 2]}, {"value": [3]}]));
    refused("a.jsonl", "[1,2]\n{\"a\":1}\n", "", &["a.jsonl:1"]);
}

#[test]
fn a_wrong_path_uneven_columns_and_a_cut_are_errors() {
    let sandbox = with_files(&[("a.json", br#"{"data":[{"a":1}]}"#)]);
    let output = sandbox.run("convert a.json -o ds --records dta");
    assert!(output.code != 0 && output.stderr.contains("dta"), "{}", output.stderr);
    refused("a.json", r#"{"a":[1,2],"b":[1]}"#, "--json-layout columns", &["\"b\""]);
    refused("a.json", r#"{"a":{"0":1,"1":2},"b":{"1":2,"0":1}}"#, "--json-layout columns", &["\"b\""]);
    refused("a.json", r#"{"data":[{"a":1}],"more":"#, "--records data", &["cut short"]);
}

#[test]
fn the_other_layouts_of_pandas_get_advice_that_fits() {
    let table = br#"{"schema":{"fields":[{"name":"a","type":"integer"}]},"data":[{"a":1}]}"#;
    doubted(&with_files(&[("a.json", table)]), "a.json", &["--records data"]);
    let split = with_files(&[("a.json", br#"{"columns":["a"],"index":[0],"data":[[1]]}"#)]);
    doubted(&split, "a.json", &["orient='records'", "--json-layout records"]);
    converted(&split, "a.json --json-layout records --strict", &[]);
}

#[test]
fn escapes_and_brackets_in_strings_end_no_record_wherever_they_lie() {
    let mut random = fastrand::Rng::with_seed(1);
    let signs = ["\\", "\\\\\\", "\"", "]", "}", "[{", "\n", ",", "x", "some words "];
    let mut text = || String::from_iter((0..random.usize(..90)).map(|_| signs[random.usize(..signs.len())]));
    let samples = Value::from_iter((0..2000).map(|_| json!({"a": text(), "b": [text(), text()]})));
    assert_eq!(read("a.json", samples.to_string(), ""), samples);
    assert_eq!(read("a.json", format!("{samples:#}"), ""), samples);
}

#[test]
fn a_fault_deep_in_a_long_record_is_told_with_its_line() {
    let long = format!("{{\n\"a\": \"{}\",\n\"b\": [\n1\n]\n}}", "x\\n".repeat(100));
    let array = |second: &str| format!("[{long},\n{second},\n{long}]");
    refused("a.json", array(&long.replace("x\\n\"", "x\n\"")), "", &["a.json:8", "ends inside a string"]);
    // A backslash outside a string escapes nothing, so the records after it are still found.
    let stray = array(&long.replace("\"b\"", "\\\"b\""));
    refused("a.json", &stray, "", &["a.json:7 (record 2)"]);
    assert_eq!(read("a.json", &stray, "--on-error skip").as_array().unwrap().len(), 2);
}

#[test]
fn columns_in_several_objects_are_refused() {
    let sandbox = with_files(&[("a.json", br#"[{"t":{"a":[1,2]}},{"t":{"a":[3,4]}}]"#)]);
    sandbox.run("convert a.json -o ds --records t --json-layout columns").exits(2, &["needs one object"]);
}

#[test]
fn a_bad_cell_of_a_column_is_told_with_its_place_and_can_be_skipped() {
    let by_column = "--json-layout columns --max-sample-size 1KiB";
    refused("a.json", "{\n\"a\":[1,2],\n\"b\":[\n1\n2\n]}", by_column, &["a.json:5", "a comma"]);
    let long = json!({"a": [1, 2, 3], "b": ["x", "y".repeat(3 << 20), "z"]}).to_string();
    refused("a.json", &long, by_column, &["row 2", "--max-sample-size"]);
    let rest = json!([{"a": 1, "b": "x"}, {"a": 3, "b": "z"}]);
    assert_eq!(read("a.json", &long, &format!("{by_column} --on-error skip")), rest);
    let sandbox = with_files(&[("a.json", b"{\"a\":[1,2,3],\"b\":[\"x\",{\n\"c\":tru},\"z\"]}")]);
    assert_eq!(converted(&sandbox, &format!("a.json {by_column} --on-error skip --rejects bad"), &[]), rest);
    assert_eq!(std::fs::read_to_string(sandbox.path("bad")).unwrap(), "{\"a\":2,\"b\":{ \"c\":tru}}\n");
}
