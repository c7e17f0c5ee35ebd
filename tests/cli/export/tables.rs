//! Columns with types that JSON input does not give.

use std::sync::Arc;

use arrow_array::types::{Int8Type, IntervalMonthDayNano};
use arrow_array::{
    ArrayRef, BinaryArray, Date64Array, DictionaryArray, IntervalMonthDayNanoArray, ListArray, RecordBatch,
    TimestampSecondArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use shardctl::{WriteOptions, Writer};

use crate::support::Sandbox;

/// A sandbox with the dataset `data`, whose one column `c` is these arrays in turn.
fn with_column(arrays: impl IntoIterator<Item = ArrayRef>) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut writer = Writer::create(sandbox.path("data"), WriteOptions::new()).unwrap();
    for array in arrays {
        writer.write(&RecordBatch::try_from_iter([("c", array)]).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    sandbox
}

#[test]
fn dictionaries_may_differ_between_blocks_and_outgrow_their_keys() {
    let flat = |batch: usize| -> ArrayRef {
        let words: Vec<_> = (0..400).map(|row| format!("word {batch} {}", row % 100)).collect();
        Arc::new(words.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
    };
    let nested = |batch| -> ArrayRef {
        let item = Field::new_list_field(flat(batch).data_type().clone(), true);
        Arc::new(ListArray::new(item.into(), OffsetBuffer::from_lengths([4; 100]), flat(batch), None))
    };
    for sandbox in [with_column((0..5).map(flat)), with_column((0..5).map(nested))] {
        for format in ["arrow", "parquet"] {
            sandbox.run(&format!("export data -o out.{format}")).ok();
            let back = sandbox.json(&format!("convert out.{format} -o {format}"));
            assert_eq!(back["id"], sandbox.json("info data")["id"]);
        }
    }
}

#[test]
fn what_parquet_cannot_hold_is_an_error_that_names_the_column() {
    let arrays: [ArrayRef; 3] = [
        Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 2, 3)])),
        Arc::new(TimestampSecondArray::from(vec![i64::MAX / 100])),
        Arc::new(Date64Array::from(vec![1])),
    ];
    for array in arrays {
        let sandbox = with_column([array]);
        sandbox.run("export data -o out.parquet").exits(1, &["column `c`", "Parquet cannot hold"]);
        assert!(!sandbox.path("out.parquet").exists());
        sandbox.run("export data -o out.arrow").ok();
    }
}

#[test]
fn a_null_among_bytes_is_an_error_in_mds() {
    let sandbox = with_column([Arc::new(BinaryArray::from(vec![Some(&b"a"[..]), Some(b""), None])) as _]);
    sandbox.run("export data -o out --format mds --range 1..").exits(1, &["sample 2, column `c`", "null"]);
    sandbox.run("export data -o out --format mds --range ..2").ok();
}

#[test]
fn a_type_that_turns_into_text_is_warned_of() {
    let sandbox = with_column([Arc::new(TimestampSecondArray::from(vec![0])) as _]);
    for format in ["jsonl", "webdataset", "mds"] {
        let output = sandbox.run(&format!("export data -o {format} --format {format} --quiet"));
        output.exits(0, &["warning", "`c` (timestamp[s])"]);
    }
}
