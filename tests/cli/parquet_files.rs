//! `convert` from Parquet. The Python tests compare with pyarrow as well.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchReader, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::properties::WriterProperties;
use shardctl::Dataset;

use crate::support::{Sandbox, documents, public_files, to_lines};

fn write_documents(sandbox: &Sandbox, count: u64) {
    let samples = documents(0..count);
    sandbox.write("in.jsonl", to_lines(&samples));
    let texts = StringArray::from_iter_values(samples.iter().map(|sample| sample["text"].as_str().unwrap()));
    let ids = Int64Array::from_iter_values(0..count as i64);
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(ids) as ArrayRef), ("text", Arc::new(texts))]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(700)).build();
    let mut writer = ArrowWriter::try_new(
        File::create(sandbox.path("in.parquet")).unwrap(),
        batch.schema(),
        Some(properties),
    )
    .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

#[test]
fn a_parquet_copy_has_the_id_of_the_json_lines() {
    let sandbox = Sandbox::new();
    write_documents(&sandbox, 5000);
    let id = sandbox.json("convert in.jsonl -o lines")["id"].clone();
    assert_eq!(sandbox.json("convert in.parquet -o one --threads 1")["id"], id);
    sandbox.run("convert in.parquet -o seven --threads 7").ok();
    sandbox.pipe("convert - -o piped", &sandbox.read("in.parquet")).ok();
    assert!(sandbox.files("one") == sandbox.files("seven") && sandbox.files("one") == sandbox.files("piped"));

    sandbox.run("convert in.parquet -o chosen --columns id").ok();
    assert_eq!(sandbox.run("cat chosen --range 4999..").ok(), "{\"id\":4999}\n");
    sandbox.run("convert in.parquet -o other --columns txt").exits(2, &["no column `txt`", "id, text"]);
    sandbox
        .run("convert in.parquet -o other --max-sample-size 500")
        .exits(1, &["in.parquet: row ", "size limit"]);
}

#[test]
fn an_empty_file_keeps_its_columns() {
    let sandbox = Sandbox::new();
    write_documents(&sandbox, 0);
    sandbox.run("convert in.parquet -o ds").exits(0, &["empty", "id: int64, text: string"]);
}

#[test]
fn a_damaged_file_is_an_error_that_names_it_and_never_a_crash() {
    let sandbox = Sandbox::new();
    write_documents(&sandbox, 20);
    let (sound, mut random, mut refused) = (sandbox.read("in.parquet"), fastrand::Rng::with_seed(5), 0);
    for round in 0..120 {
        let mut bytes = sound.clone();
        match round % 3 {
            0 => bytes.truncate(random.usize(4..sound.len())),
            1 => bytes[random.usize(4..250)] = random.u8(..),
            _ => bytes[sound.len() - random.usize(1..700)] = random.u8(..),
        }
        sandbox.write("in.parquet", bytes);
        let output = sandbox.run(&format!("convert in.parquet -o ds{round}"));
        if output.code != 0 {
            output.exits(1, &["in.parquet"]);
            assert!(!sandbox.path(&format!("ds{round}")).exists());
            refused += 1;
        }
    }
    assert!(refused > 40, "{refused}");
}

#[test]
fn the_public_files_come_back_with_their_types_and_values() {
    let Some(files) = public_files("parquet-testing", "parquet") else { return };
    for file in files {
        let sandbox = Sandbox::new();
        sandbox.write("in.parquet", std::fs::read(&file).unwrap());
        sandbox.run("convert in.parquet -o ds --block-size 2KiB").ok();
        sandbox.run("verify ds --deep").ok();
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(&file).unwrap()).unwrap().build().unwrap();
        let (schema, dataset) = (reader.schema(), Dataset::open(sandbox.path("ds")).unwrap());
        assert_eq!(dataset.schema().fields(), schema.fields(), "{}", file.display());
        let whole =
            |batches: Vec<RecordBatch>| arrow_select::concat::concat_batches(&schema, &batches).unwrap();
        let read = whole(dataset.scan().batches().unwrap().map(Result::unwrap).collect());
        assert_eq!(read, whole(reader.map(Result::unwrap).collect()), "{}", file.display());
        assert_eq!(sandbox.samples("ds").len(), read.num_rows());
    }
}
