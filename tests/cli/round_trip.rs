//! Seeded random data, in and out again.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, DictionaryArray, FixedSizeBinaryArray, FixedSizeListArray,
    Float64Array, Int8Array, Int64Array, ListArray, MapArray, RecordBatch, StringArray, StructArray,
    new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field};
use fastrand::Rng;
use serde_json::{Map, Value, json};
use shardctl::{Dataset, ErrorKind, WriteOptions, Writer};
use shardctl_format::{Column, Samples, Schema};

use crate::support::{Sandbox, parse_lines, to_lines};

fn text(random: &mut Rng) -> String {
    let length = random.choice([0, 1, 5, 13, 300]).unwrap();
    (0..length)
        .map(|_| random.choice(['a', ' ', '"', '\\', '\n', '\0', '\u{e9}', '\u{2028}', '\u{20bb7}']).unwrap())
        .collect()
}

/// A value of one of the first `kinds` kinds, starting at `first`.
fn value(random: &mut Rng, first: u8, kinds: u8, depth: u8) -> Value {
    match (first + random.u8(..kinds)) % if depth < 3 { 9 } else { 7 } {
        _ if random.u8(..8) == 0 => Value::Null,
        0 => json!(random.i8(..)),
        1 => json!(random.f64() * 10f64.powi(random.i32(-30..30))),
        2 => json!(random.i64(..)),
        3 => json!(random.u8(..)),
        4 => json!(random.u64(..)),
        5 => json!(random.bool()),
        6 => json!(text(random)),
        7 => (0..random.u8(..4))
            .map(|_| value(random, depth + first + kinds, kinds, 3 - kinds.min(2)))
            .collect(),
        _ => (0..random.u8(..4))
            .map(|_| (text(random), value(random, 0, 9, depth + 1)))
            .collect::<Map<_, _>>()
            .into(),
    }
}

#[test]
fn random_json_comes_back_with_one_id_at_any_block_size() {
    for seed in 0..25 {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        let columns: Vec<(String, u8, u8)> = (0..8)
            .map(|number| (format!("c{number}"), random.u8(..9), random.choice([1, 1, 2, 9]).unwrap()))
            .collect();
        let mut sample = |_| {
            columns
                .iter()
                .map(|(name, first, kinds)| (name.clone(), value(&mut random, *first, *kinds, 0)))
                .collect()
        };
        let full: Vec<Value> = (0..60).map(|row| Value::Object(sample(row))).collect();
        let mut sparse = full.clone();
        sparse[1..]
            .iter_mut()
            .for_each(|sample| sample.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
        sandbox.write("full.jsonl", to_lines(&full));
        sandbox.write("sparse.jsonl", to_lines(&sparse));
        let id = sandbox.json("convert full.jsonl -o full")["id"].clone();
        assert_eq!(
            sandbox.json(&format!("convert sparse.jsonl -o sparse --block-size {}", 1 << (seed % 13)))["id"],
            id,
            "{seed}"
        );
        for name in ["full", "sparse"] {
            assert_eq!(sandbox.samples(name), parse_lines(&to_lines(&full)), "{seed}");
        }
        sandbox.run("verify sparse --deep").ok();
    }
}

const TYPES: [&str; 39] = [
    "null",
    "bool",
    "int8",
    "uint16",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "string",
    "large_string",
    "string_view",
    "binary",
    "large_binary",
    "binary_view",
    "fixed_size_binary[3]",
    "decimal32[5,2]",
    "decimal128[20,4]",
    "decimal256[50,0]",
    "date32",
    "date64",
    "time32[ms]",
    "time64[ns]",
    "timestamp[ns]",
    "timestamp[s,Asia/Tokyo]",
    "duration[us]",
    "interval[month_day_nano]",
    "list<bool>",
    "large_list<string_view>",
    "list_view<int8>",
    "large_list_view<list<float32>>",
    "fixed_size_list[2]<struct<a: bool>>",
    "struct<b: string, a: list<binary>>",
    "map<string, list<int8>>",
    "dictionary[int8]<string>",
    "dictionary[uint32]<int64>",
    "list<dictionary[int16]<binary>>",
    "run_end_encoded[int32]<string>",
    "struct<x: struct<y: fixed_size_list[3]<null>>>",
];

/// Random values, with other random values under the nulls.
fn array(random: &mut Rng, data_type: &DataType, length: usize, nullable: bool) -> ArrayRef {
    let nulls =
        (nullable && random.bool()).then(|| NullBuffer::from_iter((0..length).map(|_| random.u8(..4) > 0)));
    let offsets = OffsetBuffer::from_lengths((0..length).map(|_| random.usize(..4)));
    let child = |random: &mut Rng, field: &Field, length| {
        array(random, field.data_type(), length, field.is_nullable())
    };
    let texts = StringArray::from_iter_values((0..length).map(|_| text(random)));
    let texts = StringArray::new(texts.offsets().clone(), texts.values().clone(), nulls.clone());
    let items = offsets.last() as usize;
    let made: ArrayRef = match data_type {
        DataType::Null => new_null_array(data_type, length),
        DataType::Boolean => Arc::new(BooleanArray::new((0..length).map(|_| random.bool()).collect(), nulls)),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Arc::new(texts),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Arc::new(BinaryArray::from(texts)),
        DataType::FixedSizeBinary(3) => {
            Arc::new(FixedSizeBinaryArray::new(3, (0..3 * length).map(|_| random.u8(..)).collect(), nulls))
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => {
            Arc::new(ListArray::new(item.clone(), offsets, child(random, item, items), nulls))
        }
        DataType::FixedSizeList(item, size) => Arc::new(FixedSizeListArray::new(
            item.clone(),
            *size,
            child(random, item, length * *size as usize),
            nulls,
        )),
        DataType::Map(entries, _) => Arc::new(MapArray::new(
            entries.clone(),
            offsets,
            child(random, entries, items).as_struct().clone(),
            nulls,
            false,
        )),
        DataType::Struct(fields) => Arc::new(StructArray::new(
            fields.clone(),
            fields.iter().map(|field| child(random, field, length)).collect(),
            nulls,
        )),
        DataType::Dictionary(_, values) => {
            let keys = Int8Array::new((0..length).map(|_| random.i8(0..100)).collect(), nulls);
            Arc::new(DictionaryArray::new(keys, array(random, values, 100, true)))
        }
        DataType::RunEndEncoded(_, values) => child(random, values, length),
        float if float.is_floating() => {
            Arc::new(Float64Array::new((0..length).map(|_| random.f64() * 100.0).collect(), nulls))
        }
        other => {
            let numbers = Int64Array::new((0..length).map(|_| random.i64(0..128)).collect(), nulls);
            match other {
                DataType::Time32(_) | DataType::Date32 => cast(&numbers, &DataType::Int32).unwrap(),
                DataType::Interval(_) => {
                    cast(&numbers, &DataType::Duration(arrow_schema::TimeUnit::Second)).unwrap()
                }
                _ => Arc::new(numbers),
            }
        }
    };
    cast(&made, data_type).unwrap()
}

/// Each row as Arrow itself prints it.
fn printed(batches: &[RecordBatch]) -> Vec<Vec<(bool, String)>> {
    let cell = |array: &ArrayRef, row| {
        let is_null = array.logical_nulls().is_some_and(|nulls| nulls.is_null(row));
        (is_null, if is_null { String::new() } else { array_value_to_string(array, row).unwrap() })
    };
    let rows = |batch: &RecordBatch| {
        (0..batch.num_rows())
            .map(|row| batch.columns().iter().map(|array| cell(array, row)).collect())
            .collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows).collect()
}

fn write(sandbox: &Sandbox, name: &str, batches: &[RecordBatch], block_size: u64) -> Dataset {
    let mut writer = Writer::create(sandbox.path(name), WriteOptions::new().block_size(block_size)).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap()
}

fn read(dataset: &Dataset) -> Vec<RecordBatch> {
    dataset.scan().batches().unwrap().map(Result::unwrap).collect()
}

#[test]
fn random_arrays_of_every_type_come_back_and_their_bytes_depend_on_the_values_alone() {
    for (seed, text) in (0..).zip(TYPES) {
        let (sandbox, mut random) = (Sandbox::new(), Rng::with_seed(seed));
        let schema = Schema::new(vec![Column::parse("v", text).unwrap()]).unwrap().to_arrow();
        let mut batch = |_| {
            let values = array(&mut random, schema.field(0).data_type(), 70, true);
            RecordBatch::try_new(schema.clone(), vec![values])
                .unwrap()
                .slice(random.usize(..10), random.usize(..60))
        };
        let batches: Vec<RecordBatch> = (0..6).map(&mut batch).collect();
        for block_size in [40, 100_000] {
            let (first, second) = (format!("first{block_size}"), format!("second{block_size}"));
            let back = read(&write(&sandbox, &first, &batches, block_size));
            assert!(back.iter().all(|batch| batch.schema() == schema), "{text}");
            assert_eq!(printed(&back), printed(&batches), "{text}");
            write(&sandbox, &second, &back, block_size);
            assert!(sandbox.files(&first) == sandbox.files(&second), "{text}");
        }
        assert_eq!(sandbox.samples("first40").len(), printed(&batches).len());
    }
}

#[test]
fn no_widening_changes_a_sample_hash() {
    let mut random = Rng::with_seed(1);
    let columns: Vec<Column> = TYPES
        .iter()
        .chain(&["json", "list<int8>", "list<float64>"])
        .map(|text| Column::parse("v", text).unwrap())
        .collect();
    let mut widened = 0;
    for column in columns.iter().filter(|column| !column.is_json()) {
        let arrow = Schema::new(vec![column.clone()]).unwrap().to_arrow();
        let batch =
            RecordBatch::try_new(arrow, vec![array(&mut random, &column.data_type(), 30, true)]).unwrap();
        let (samples, schema) = Samples::from_batch(&batch).unwrap();
        for wider in
            columns.iter().filter_map(|other| schema.join(&Schema::new(vec![other.clone()]).unwrap()).ok())
        {
            let batch = samples.to_batch(&wider, &wider.to_arrow()).unwrap();
            assert_eq!(
                Samples::from_batch(&batch).unwrap().0.hash().unwrap(),
                samples.hash().unwrap(),
                "{column} to {}",
                wider.columns[0]
            );
            widened += 1;
        }
    }
    assert!(widened > 500, "{widened}");
}

#[test]
fn dictionaries_that_together_outgrow_their_keys_still_read_back() {
    let batch = |number: usize| {
        let values = StringArray::from_iter_values((0..100).map(|value| format!("{number}-{value}")));
        let array = DictionaryArray::new(Int8Array::from_iter_values(0..100), Arc::new(values));
        RecordBatch::try_from_iter([("v", Arc::new(array) as ArrayRef)]).unwrap()
    };
    let (sandbox, batches) = (Sandbox::new(), [0, 1, 2].map(batch));
    assert_eq!(printed(&read(&write(&sandbox, "ds", &batches, 100_000))), printed(&batches));
}

#[test]
fn a_writer_that_fails_or_is_dropped_publishes_nothing() {
    let sandbox = Sandbox::new();
    let batch = |array: ArrayRef| RecordBatch::try_from_iter([("v", array)]).unwrap();
    let mut writer = Writer::create(sandbox.path("ds"), WriteOptions::new()).unwrap();
    writer.write(&batch(Arc::new(Int8Array::from(vec![1])))).unwrap();
    drop(writer);
    assert_eq!(Dataset::open(sandbox.path("ds")).unwrap_err().kind(), ErrorKind::Usage);

    let mut writer = Writer::create(sandbox.path("ds"), WriteOptions::new()).unwrap();
    writer.write(&batch(Arc::new(Int8Array::from(vec![1])))).unwrap();
    let _ = writer.write(&batch(Arc::new(BinaryArray::from_vec(vec![b"x"]))));
    assert!(writer.finish().unwrap_err().to_string().contains("`v` is binary here, but int8"));
    assert!(!sandbox.path("ds").exists());
}
