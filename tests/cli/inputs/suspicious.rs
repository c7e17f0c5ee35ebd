//! Folders that are not what they seem: incomplete, or with more in their files than their rows.

use serde_json::json;

use super::writers::parquet;
use super::{converted, doubted, refused, with_files};
use crate::support::{Sandbox, documents};

/// A folder `in` with a sample in each of these files.
fn with_parts(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    (0..)
        .zip(names)
        .for_each(|(id, name)| sandbox.write(&format!("in/{name}"), parquet(&documents(id..id + 1))));
    sandbox
}

#[test]
fn a_missing_part_is_named() {
    for (names, missing) in [
        (&["t-00000-of-00003.parquet", "t-00001-of-00003.parquet"][..], "t-00002-of-00003"),
        (&["t-00002-of-00003.parquet", "t-00003-of-00003.parquet"], "t-00001-of-00003"),
        (&["t-00000-of-00002-1a2b.parquet"], "t-00001-of-00002"),
        (&["p0.parquet", "p1.parquet", "p3.parquet"], "p2.parquet"),
    ] {
        assert_eq!(doubted(&with_parts(names), "in", &[missing]), json!(documents(0..names.len() as u64)));
    }
}

#[test]
fn numbers_that_are_not_those_of_parts_and_parts_that_were_chosen_are_no_gap() {
    converted(&with_parts(&["2019.parquet", "2021.parquet", "2022.parquet"]), "in --strict", &[]);
    for names in [
        ["2024-03-01.parquet", "2024-03-02.parquet", "2024-03-04.parquet"],
        ["0shot.parquet", "1shot.parquet", "3shot.parquet"],
    ] {
        converted(&with_parts(&names), "in --strict", &[]);
    }
    let whole = with_parts(&["t-0-of-3.parquet", "t-1-of-3.parquet", "t-2-of-3.parquet"]);
    converted(&whole, "in/t-[02]* --strict", &[]);
    let spark = with_parts(&["part-00000.parquet", "part-00001.parquet", "part-00003.parquet"]);
    spark.write("in/_SUCCESS", "");
    converted(&spark, "in --strict", &[]);
}

#[test]
fn a_placeholder_is_not_taken_for_its_file() {
    let sandbox = with_parts(&["a.parquet"]);
    sandbox.write("in/b.parquet.incomplete", "");
    doubted(&sandbox, "in --format parquet", &["b.parquet.incomplete"]);
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";
    for name in ["a.parquet", "a.csv", "a.jsonl.gz", "a.tar"] {
        refused(name, pointer, "", &["git lfs pull"]);
    }
    doubted(&with_files(&[("in/a.png", pointer), ("in/b.png", &[1])]), "in", &["git lfs pull"]);
}

#[test]
fn a_delta_table_converts_while_it_has_only_been_appended_to() {
    let sandbox = with_parts(&["a.parquet", "b c.parquet"]);
    let commit = |number: u8, action: serde_json::Value| {
        sandbox.write(&format!("in/_delta_log/{number:020}.json"), format!("{action}\n"));
    };
    commit(0, json!({"add": {"path": "a.parquet"}}));
    doubted(&sandbox, "in", &["Delta"]);
    commit(1, json!({"add": {"path": "b%20c.parquet"}}));
    assert_eq!(converted(&sandbox, "in --strict", &[]), json!(documents(0..2)));
    commit(2, json!({"add": {"path": "a.parquet", "deletionVector": {}}}));
    sandbox.run("convert in -o out").exits(1, &["Delta", "1 file"]);
    doubted(&sandbox, "in/*.parquet", &["Delta"]);
}

#[test]
fn other_tables_and_caches_with_old_versions_are_refused() {
    let hudi = with_parts(&["group_0-1_100.parquet", "group_0-2_200.parquet"]);
    hudi.write("in/.hoodie/hoodie.properties", "");
    hudi.run("convert in -o ds").exits(1, &["Hudi"]);

    let iceberg = with_parts(&["data/a.parquet"]);
    iceberg.write("in/metadata/v1.metadata.json", "{}");
    iceberg.write("in/metadata/snap-1.avro", "");
    iceberg.run("convert in -o ds").exits(1, &["Iceberg"]);

    let [old, new] = ["a", "b"].map(|digit| format!("snapshots/{}", digit.repeat(40)));
    let cache = with_parts(&[&format!("{old}/t.parquet"), &format!("{new}/t.parquet")]);
    cache.run("convert in -o ds").exits(1, &["download cache", &new]);
    assert_eq!(converted(&cache, &format!("in/{new} --strict"), &[]), json!(documents(1..2)));
}

#[test]
fn tables_that_cannot_be_read_become_samples_only_when_asked() {
    for (name, start, what) in [("a.avro", &b"Obj\x01\0"[..], "Avro"), ("000000_0", b"ORC\x01\0", "ORC")] {
        let sandbox = with_files(&[(&format!("in/{name}"), start)]);
        for input in ["in".to_owned(), format!("in/{name}")] {
            sandbox.run(&format!("convert {input} -o ds")).exits(1, &[what, "--format files"]);
        }
        assert_eq!(converted(&sandbox, "in --format files --strict", &[])[0]["path"], name);
    }
    assert_eq!(super::read("a.csv", "ORCID,n\nx,1\n", ""), json!([{"ORCID": "x", "n": 1}]));
}

#[test]
fn a_folder_above_the_classes_is_named() {
    let sandbox = with_files(&[("in/pets/cat/1.png", &[1]), ("in/pets/dog/2.png", &[2])]);
    assert_eq!(doubted(&sandbox, "in", &["only label is `pets`", "in/pets"])[1]["label"], "pets");
    assert_eq!(converted(&sandbox, "in/pets --strict", &[])[1]["label"], "dog");
}

#[test]
fn strict_refuses_a_misspelt_column_a_repeated_key_a_skipped_record_and_no_samples() {
    let sandbox = with_files(&[
        ("a.jsonl", b"{\"text\":1}"),
        ("schema.json", b"{\"txet\":\"string\"}"),
        ("repeats.jsonl", b"{\"a\":1,\"a\":2}"),
        ("bad.jsonl", b"{\"a\":1}\n{\n"),
        ("empty.jsonl", b""),
    ]);
    doubted(&sandbox, "a.jsonl --schema schema.json", &["txet"]);
    doubted(&sandbox, "repeats.jsonl", &["repeated"]);
    doubted(&sandbox, "bad.jsonl --on-error skip", &["bad.jsonl:2"]);
    doubted(&sandbox, "empty.jsonl", &["empty"]);
}
