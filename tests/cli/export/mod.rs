//! `export`. That other tools read what it writes is shown in `tests/python/interop`.

mod buckets;
mod files;
mod output;
mod tables;
mod webdataset;

use serde_json::{Value, json};

use crate::support::{Sandbox, documents, to_lines};

const FORMATS: [&str; 5] = ["jsonl", "parquet", "arrow", "webdataset", "mds"];

/// A sandbox with the dataset `data`, in small blocks and shards.
fn with_samples(samples: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(samples));
    sandbox.run("convert in.jsonl -o data --block-size 4KiB --shard-size 64KiB").ok();
    sandbox
}

#[test]
fn one_file_converts_back_to_the_same_dataset() {
    let mut samples = documents(0..2000);
    samples[1500] = json!({ "id": 1.5, "late": { "a": [1, null] }, "tags": ["x", null] });
    let sandbox = with_samples(&samples);
    for name in ["out.jsonl", "out.parquet", "out.arrow", "new/folder/OUT.PARQUET"] {
        let summary = sandbox.json(&format!("export data -o {name}"));
        assert_eq!([&summary["samples"], &summary["files"]], [2000, 1]);
        assert_eq!(summary["bytes"], sandbox.read(name).len());
        let back = sandbox.json(&format!("convert {name} -o back --overwrite"));
        assert_eq!(back["id"], sandbox.json("info data")["id"], "{name}");
    }
    assert_eq!(sandbox.read("out.jsonl"), sandbox.run("cat data").ok().into_bytes());
    assert!(!sandbox.path(".shardctl-unfinished").exists());
}

#[test]
fn parts_convert_back_and_are_the_same_at_any_thread_count() {
    let sandbox = with_samples(&documents(0..2000));
    for format in FORMATS {
        let export = |threads| {
            let folder = format!("{format}{threads}");
            let flags = format!("--format {format} --part-size 200KiB --threads {threads}");
            let summary = sandbox.json(&format!("export data -o {folder} {flags}"));
            let files = sandbox.files(&folder);
            assert_eq!(summary["format"], format);
            assert_eq!(summary["files"], files.len());
            assert_eq!(summary["bytes"], files.values().map(Vec::len).sum::<usize>());
            files
        };
        let files = export(1);
        assert!(files.len() > 3 && files.values().all(|file| file.len() < 250 << 10), "{format}");
        assert!(files == export(7), "{format}");
        sandbox.run(&format!("convert {format}1 -o back --overwrite")).ok();
        assert!(sandbox.samples("back --columns id,text") == documents(0..2000), "{format}");
    }
}

#[test]
fn columns_and_a_range_choose_what_is_written() {
    let sandbox = with_samples(&documents(0..300));
    sandbox.run("export data -o some.parquet --columns text,id --range 17..250").exits(0, &["233 samples"]);
    sandbox.run("convert some.parquet -o back").ok();
    assert_eq!(sandbox.run("cat back").ok(), sandbox.run("cat data --columns text,id --range 17..250").ok());
    sandbox.run("export data -o none.parquet --columns label").exits(2, &["no column `label`"]);
    assert!(!sandbox.path("none.parquet").exists());
}

#[test]
fn no_samples_still_make_a_part() {
    let sandbox = with_samples(&documents(0..3));
    for format in FORMATS {
        let summary = sandbox.json(&format!("export data -o {format} --format {format} --range 9..20"));
        assert_eq!(summary["samples"], 0);
        assert_eq!(sandbox.files(format).len(), if format == "mds" { 2 } else { 1 });
    }
    assert_eq!(
        sandbox.json("convert parquet -o back")["columns"],
        crate::support::without_column_sizes(sandbox.json("info data"))["columns"]
    );
}

#[test]
fn samples_without_columns_are_written_or_refused_but_never_lost() {
    let sandbox = with_samples(&[json!({}), json!({})]);
    for format in ["jsonl", "arrow"] {
        sandbox.run(&format!("export data -o out.{format}")).ok();
        assert_eq!(sandbox.json(&format!("convert out.{format} -o {format}"))["samples"], 2);
    }
    for format in ["parquet", "webdataset", "mds"] {
        sandbox.run(&format!("export data -o out --format {format}")).exits(1, &["no column"]);
    }
}

#[test]
fn wrong_usage_is_explained() {
    let sandbox = with_samples(&documents(0..3));
    for (arguments, text) in [
        ("-o out", "--format"),
        ("-o out.csv", "--format"),
        ("-o - --format jsonl", "shardctl cat"),
        ("-o out.jsonl --part-size 1MiB", "one file"),
        ("-o out --format mds --part-size 3GiB", "2GiB"),
        ("-o out --format jsonl --part-size 0", "more than 0"),
        ("-o in.jsonl --format mds --overwrite", "this is a file"),
        ("-o data --format jsonl --overwrite", "holds a dataset"),
    ] {
        sandbox.run(&format!("export data {arguments}")).exits(2, &[text]);
    }
}
