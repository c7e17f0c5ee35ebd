//! How a folder is read, and datasets as inputs.

use serde_json::json;

use super::writers::{arrow_stream, gzip, parquet};
use super::{converted, types, with_files};
use crate::support::{documents, to_lines};

#[test]
fn files_are_labelled_by_their_first_folder_in_the_order_of_their_paths() {
    let sandbox = with_files(&[
        ("in/dog/young/_2.PNG", &[2]),
        ("in/cat/1.png", &[1]),
        ("in/loose.png", &[]),
        ("in/README.md", b"pets"),
        ("in/cat/.DS_Store", b""),
    ]);
    let expected = json!([
        {"path": "cat/1.png", "data": "AQ==", "label": "cat"},
        {"path": "dog/young/_2.PNG", "data": "Ag==", "label": "dog"},
        {"path": "loose.png", "data": "", "label": null},
    ]);
    assert_eq!(converted(&sandbox, "in", &["passed over 2 files", "README.md"]), expected);
    assert_eq!(converted(&sandbox, "in/cat", &[]), json!([{"path": "1.png", "data": "AQ=="}]));
    assert_eq!(
        converted(&sandbox, "in/cat/1.png in/l*.png --format files", &[]),
        json!([expected[0], expected[2]])
    );
    sandbox.write("in/cat/big.png", [0; 2000]);
    sandbox.run("convert in -o small --max-sample-size 1KiB").exits(1, &["in/cat/big.png", "size limit"]);
}

#[test]
fn a_folder_of_parts_is_read_as_their_records() {
    let samples = documents(0..6);
    let sandbox = with_files(&[
        ("in/part-0.parquet", &parquet(&samples[..2])),
        ("in/part-1.jsonl.gz", &gzip(to_lines(&samples[2..]).as_bytes())),
        ("in/_SUCCESS", b""),
        ("in/_temporary/part-2.parquet", b"half"),
        ("in/.git/config", b""),
        ("in/README.txt", b""),
        ("bare/part-00000", &parquet(&samples)),
    ]);
    assert_eq!(converted(&sandbox, "in", &["_SUCCESS", ".git", "README.txt"]), json!(samples));
    assert_eq!(converted(&sandbox, "bare", &[]), json!(samples));
}

#[test]
fn a_folder_that_can_be_read_in_two_ways_names_both() {
    let sandbox = with_files(&[
        ("in/a.png", &[1]),
        ("in/metadata.csv", b"file\na.png\n"),
        ("texts/pos/1.txt", b"a\nb"),
    ]);
    sandbox.run("convert in -o ds").exits(2, &["--format csv", "--format files"]);
    sandbox.run("convert texts -o ds").exits(2, &["--format text", "--format files"]);
    assert_eq!(converted(&sandbox, "in --format csv", &["a.png"]), json!([{"file": "a.png"}]));
    assert_eq!(converted(&sandbox, "in --format files", &[])[1]["path"], "metadata.csv");
}

#[test]
fn the_folders_of_a_partitioned_table_become_columns() {
    let sandbox = with_files(&[
        ("in/year=2023/city=S%C3%A3o+Paulo/a.jsonl", b"{\"n\": 1}"),
        ("in/year=2024/city=__HIVE_DEFAULT_PARTITION__/a.jsonl", b"{\"n\": 2}"),
    ]);
    let expected = json!([{"n": 1, "year": 2023, "city": "São+Paulo"}, {"n": 2, "year": 2024, "city": null}]);
    assert_eq!(converted(&sandbox, "in", &["city, year"]), expected);
    assert_eq!(converted(&sandbox, "in/*/*/a.jsonl", &[]), expected);
    assert_eq!(converted(&sandbox, "in --columns year", &[]), json!([{"year": 2023}, {"year": 2024}]));
}

#[test]
fn a_saved_folder_gives_the_files_that_it_lists_and_splits_are_not_merged() {
    let samples = documents(0..4);
    let sandbox = with_files(&[
        ("in/dataset_dict.json", br#"{"splits": ["train", "test"]}"#),
        ("in/train/state.json", br#"{"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}"#),
        ("in/train/b.arrow", &arrow_stream(&samples[..2])),
        ("in/train/a.arrow", &arrow_stream(&samples[2..])),
        ("in/train/cache-1.arrow", &arrow_stream(&samples)),
        ("plain/train.jsonl", b"{}"),
        ("plain/test.jsonl", b"{}"),
        ("deep/dev_data/training.jsonl", b"{}"),
        ("deep/dev_data/eval.jsonl", b"{}"),
    ]);
    assert_eq!(converted(&sandbox, "in/train", &[]), json!(samples));
    sandbox.run("convert in -o all").exits(2, &["several splits", "in/train, in/test"]);
    converted(&sandbox, "plain", &["the splits test, train"]);
    sandbox.run("convert deep -o both --strict").exits(1, &["the splits eval, training"]);
}

#[test]
fn any_version_of_a_dataset_is_an_input_and_keeps_its_id() {
    let sandbox =
        with_files(&[("a.jsonl", to_lines(&documents(0..2000)).as_bytes()), ("b.jsonl", b"{\"x\": {}}")]);
    let first = sandbox.json("convert a.jsonl -o sets/old");
    let second = sandbox.json("convert b.jsonl -o sets/old --append");
    let resharded =
        sandbox.json("convert sets/old@1 -o new --shard-size 64KiB --block-size 16KiB --compression none");
    assert!(resharded["id"] == first["id"] && resharded["shards"].as_u64() > first["shards"].as_u64());
    assert_eq!(sandbox.json("convert sets -o again")["id"], second["id"]);
    converted(&sandbox, "sets/old --columns x,id", &[]);
    assert_eq!(types(&sandbox), ["json", "int64"]);
    sandbox.flip_byte(&sandbox.shards("sets/old")[0], 100);
    sandbox.run("convert sets/old -o damaged --on-error skip").exits(1, &["sets/old/shards"]);
}
