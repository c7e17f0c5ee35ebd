//! Inputs that are large in one way or another. Run the ignored ones on a release build.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use serde_json::json;

use super::with_files;
use super::writers::{csv, gzip};
use crate::support::{Output, Sandbox, documents};

/// Converts `name` on two threads. Gives the number of samples, and the peak of memory in MiB.
fn convert_measured(sandbox: &Sandbox, name: &str) -> (u64, u64) {
    let mut time = Command::new("time");
    time.args(["--format=%M", "--output=peak", env!("CARGO_BIN_EXE_shardctl")]).current_dir(sandbox.path(""));
    let output =
        Output::from(time.args(["convert", name, "-o", "ds", "--threads=2", "--json"]).output().unwrap());
    let samples = output.exits(0, &[]).json()["samples"].as_u64().unwrap();
    sandbox.run("verify ds --deep").ok();
    (samples, String::from_utf8(sandbox.read("peak")).unwrap().trim().parse::<u64>().unwrap() >> 10)
}

#[test]
fn a_killed_conversion_of_compressed_csv_goes_on_to_the_same_shards() {
    let parts = [0..6000, 6000..12_000].map(|ids| gzip(csv(&documents(ids)).as_bytes()));
    let sandbox = with_files(&[("in/0.csv.gz", &parts[0]), ("in/1.csv.gz", &parts[1])]);
    let arguments = "convert in --threads 1 --shard-size 64KiB --block-size 16KiB -o";
    sandbox.run(&format!("{arguments} whole")).ok();
    let mut child = sandbox.command(&format!("{arguments} cut")).spawn().unwrap();
    while sandbox.shards("cut").len() < sandbox.shards("whole").len() / 3
        && child.try_wait().unwrap().is_none()
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    if !sandbox.path("cut/manifest.json").exists() {
        sandbox.run(&format!("{arguments} cut")).ok();
    }
    assert!(sandbox.files("cut/shards") == sandbox.files("whole/shards"));
    assert_eq!(sandbox.json("info cut")["id"], sandbox.json("info whole")["id"]);
}

#[test]
#[ignore = "slow on a debug build"]
fn large_line_of_64_mib_comes_back_from_each_text_format() {
    let text = "0123456789abcde ".repeat(4 << 20);
    let sample = json!({"text": text});
    let files = [
        ("a.jsonl", format!("{sample}\n")),
        ("a.json", format!("[{sample}]")),
        ("a.csv", format!("text\n\"{text}\"\n")),
        ("a.txt", format!("{text}\n")),
    ];
    for (name, content) in files {
        let sandbox = with_files(&[(name, content.as_bytes())]);
        assert_eq!(convert_measured(&sandbox, name).0, 1);
        assert!(sandbox.run("cat ds").ok() == format!("{sample}\n"), "{name}");
    }
}

#[test]
#[ignore = "writes over 2 GiB"]
fn large_json_array_on_one_line_takes_flat_memory() {
    let (sandbox, text, count) = (Sandbox::new(), "word ".repeat(200), 2_200_000);
    let mut file = BufWriter::new(File::create(sandbox.path("a.json")).unwrap());
    for id in 0..count {
        write!(file, "{}{{\"id\":{id},\"text\":\"{text}\"}}", if id == 0 { '[' } else { ',' }).unwrap();
    }
    file.write_all(b"]").and_then(|()| file.flush()).unwrap();
    assert!(sandbox.path("a.json").metadata().unwrap().len() > 2 << 30);
    let (samples, peak) = convert_measured(&sandbox, "a.json");
    assert!(samples == count && peak < 300, "{samples} samples, {peak} MiB");
    assert_eq!(
        sandbox.samples(&format!("ds --range {}..{count}", count - 1)),
        [json!({"id": count - 1, "text": text})]
    );
}

#[test]
#[ignore = "decodes over 2 GiB"]
fn large_row_group_with_over_2_gib_in_one_column_takes_flat_memory() {
    let row = |number: u16| {
        let data: ArrayRef = Arc::new(BinaryArray::from_iter_values([number.to_le_bytes().repeat(1 << 19)]));
        RecordBatch::try_from_iter([("data", data)]).unwrap()
    };
    let (sandbox, codec) = (Sandbox::new(), parquet::basic::Compression::ZSTD(Default::default()));
    let properties = parquet::file::properties::WriterProperties::builder().set_compression(codec).build();
    let file = File::create(sandbox.path("a.parquet")).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(file, row(0).schema(), Some(properties)).unwrap();
    (0..2100).for_each(|number| writer.write(&row(number)).unwrap());
    assert_eq!(writer.close().unwrap().num_row_groups(), 1);
    let (samples, peak) = convert_measured(&sandbox, "a.parquet");
    assert!(samples == 2100 && peak < 300, "{samples} samples, {peak} MiB");
    let mut last =
        shardctl::Dataset::open(sandbox.path("ds")).unwrap().scan().range(2099..).batches().unwrap();
    assert!(last.next().unwrap().unwrap() == row(2099));
}
