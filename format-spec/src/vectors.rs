//! Keeps the files in `vectors/` true. `UPDATE_VECTORS=1` rewrites them, which changes the format.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use serde_json::{Value, json};

use crate::manifest::Ancestor;
use crate::order::Draw;
use crate::{Column, Content, Cutter, Hash, Kind, SampleHash, Samples, Schema};

fn compare(name: &str, vectors: &Value) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors").join(name);
    let text = serde_json::to_string_pretty(vectors).unwrap() + "\n";
    if std::env::var_os("UPDATE_VECTORS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), text, "{name} is not what the code gives");
}

/// One sample for each text, which is the value of its column `v`.
fn hashes(column: &Column, texts: Vec<String>) -> Vec<SampleHash> {
    let texts: ArrayRef = Arc::new(StringArray::from(texts));
    let array = arrow_cast::cast(&texts, &column.data_type()).unwrap();
    assert_eq!(arrow_array::Array::null_count(&array), 0);
    let batch =
        RecordBatch::try_new(Schema::new(vec![column.clone()]).unwrap().to_arrow(), vec![array]).unwrap();
    Samples::from_batch(&batch).unwrap().0.hash().unwrap()
}

#[test]
fn sample_hashes() {
    let long = format!("\"{}\"", "x".repeat(128));
    let json = [
        "null",
        "false",
        "true",
        "0",
        "-0",
        "127",
        "128",
        "-1",
        "-128",
        "-129",
        "18446744073709551615",
        "18446744073709551616",
        "-18446744073709551616",
        "-18446744073709551617",
        "1000000000000000000000000000000000000000000",
        "1.0",
        "1e2",
        "-0.0",
        "0.1",
        "9223372036854775808.0",
        "18446744073709549568.0",
        "18446744073709551616.0",
        "-18446744073709551616.0",
        "1e400",
        "NaN",
        "-Infinity",
        r#""""#,
        r#""\u00e9\ud842\udfb7""#,
        &long,
        "[]",
        "[null, [1], \"a\"]",
        "{}",
        r#"{"b": null, "aa": 1, "a": 2}"#,
        r#"{"a": 1, "b": 2, "a": 3}"#,
        r#"{"\ud842\udfb7": 1, "\uffff": 2}"#,
    ];
    let typed = [
        ("int8", "-1"),
        ("uint64", "18446744073709551615"),
        ("float32", "0.1"),
        ("float16", "2"),
        ("binary", "ab"),
        ("large_string", "ab"),
        ("decimal128[10,2]", "-1.50"),
        ("decimal32[5,0]", "1200"),
        ("decimal256[50,3]", "0"),
        ("date32", "1969-12-31"),
        ("date64", "9999-12-31"),
        ("time32[s]", "00:01:02"),
        ("timestamp[us]", "2001-02-03T04:05:06"),
        ("timestamp[s,UTC]", "2001-02-03T04:05:06Z"),
    ];
    let vector = |(name, value): (&str, &str)| {
        let sample = hashes(&Column::parse("v", name).unwrap(), vec![value.to_owned()])[0];
        json!({ "type": name, "value": value, "size": sample.size, "hash": sample.hash })
    };
    let vectors: Vec<Value> =
        json.into_iter().map(|value| ("json", value)).chain(typed).map(vector).collect();
    let about = "Each is a sample with one column, `v`, of this type. Its value is given as text.";
    compare("samples.json", &json!({ "about": about, "vectors": vectors }));
}

#[test]
fn dataset_ids() {
    let vector = |(count, columns): (u32, Value)| {
        let types = columns.as_object().unwrap().iter();
        let columns = types.map(|(name, text)| Column::parse(name, text.as_str().unwrap()).unwrap());
        let (schema, mut content) = (Schema::new(columns.collect()).unwrap(), Content::default());
        let numbers = (0..count).map(|number| number.to_string()).collect();
        hashes(&Column::parse("v", "int64").unwrap(), numbers).iter().for_each(|sample| content.push(sample));
        json!({ "schema": schema, "content": content, "id": content.id(&schema) })
    };
    let nested = json!({ "z": "dictionary[int8]<large_string>", "v": "int64", "a": "map<string, large_list<struct<y: json, x: timestamp[ms,UTC]>>>" });
    let cases = [
        (0, json!({})),
        (1, json!({ "v": "int64" })),
        (2, json!({ "v": "int64" })),
        (2, json!({ "v": "int32" })),
        (1000, nested),
    ];
    let about = "Sample i has the integer i in the column `v`, and null in any other.";
    compare("ids.json", &json!({ "about": about, "vectors": cases.map(vector) }));
}

#[test]
fn block_ends() {
    let vector = |(block_size, count, size, columns): (u64, u64, u64, u32)| {
        let mut cutter = Cutter::new(block_size, false);
        let ends = |number: &u64| {
            cutter.ends_block(
                (&SampleHash { hash: Hash::of(&number.to_le_bytes()), size, columns, tokens: None }).into(),
            )
        };
        let ends: Vec<u64> = (0..count).filter(ends).map(|last| last + 1).collect();
        json!({ "block_size": block_size, "samples": count, "size": size, "columns": columns, "ends": ends })
    };
    let cases = [
        (131_072, 20_000, 100, 3),
        (131_072, 5, 131_071, 1),
        (131_072, 5, 131_072, 1),
        (131_072, 140_000, 2, 0),
        (1024, 1500, 7, 1),
        (1024, 300, 100, 32),
        (1024, 300, 100, 33),
        (1, 3, 2, 0),
    ];
    let about = "Sample i has the hash of i as a u64, and this size and number of columns. A block ends before each sample in `ends`.";
    compare("cuts.json", &json!({ "about": about, "vectors": cases.map(vector) }));
}

#[test]
fn json_text_hashes_as_the_typed_value() {
    let as_json = Column::new("v", Kind::Json, Vec::new());
    for (name, text, json) in
        [("int8", "-7", "-7.0"), ("float32", "0.5", "5e-1"), ("string_view", "a\n", r#""\u0061\n""#)]
    {
        assert_eq!(
            hashes(&Column::parse("v", name).unwrap(), vec![text.into()]),
            hashes(&as_json, vec![json.into()])
        );
    }
}

/// The Python reference writes these vectors, so they are only read here.
#[test]
fn following() {
    let vectors: Value = serde_json::from_str(include_str!("../vectors/format-2.json")).unwrap();
    for vector in vectors["following"].as_array().unwrap() {
        let numbers = |key: &str| serde_json::from_value::<Vec<u64>>(vector[key].clone()).unwrap();
        let (epoch, samples) = (vector["epoch"].as_u64().unwrap(), vector["samples"].as_u64().unwrap());
        let removed = numbers("removed").into_iter().collect();
        let ancestor = Ancestor { id: Hash::of(&[]), samples, logical_bytes: 0, removed };
        let draw =
            |sample| Draw { source: 0, sample, unit: sample..sample + 1 }.in_descendant(&ancestor, epoch);
        assert_eq!(Vec::from_iter((0..samples).map(|sample| draw(sample).sample)), numbers("delivered"));
    }
}
