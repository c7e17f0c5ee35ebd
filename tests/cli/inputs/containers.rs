//! Arrow, WebDataset, MDS and TFRecord, and compression around any format.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::writers::*;
use super::{converted, read, refused, types, with_files};
use crate::support::{Sandbox, documents, public_files, to_lines};

#[test]
fn every_streamed_format_is_found_by_content_in_every_compression_and_on_a_pipe() {
    let samples = documents(0..5);
    let files = [
        to_lines(&samples).into_bytes(),
        serde_json::to_vec_pretty(&samples).unwrap(),
        csv(&samples).into_bytes(),
        arrow_stream(&samples),
        arrow_file(&samples),
        parquet(&samples),
        tar(&[("a.txt", b"one"), ("b.txt", b"two")]),
        tfrecord(&[example(1, "one")]),
        b"One line.\nAnd another.\n".to_vec(),
    ];
    for (number, file) in files.iter().enumerate() {
        let sandbox = with_files(&[("plain", file)]);
        let id = sandbox.json("convert plain -o ds")["id"].clone();
        assert!(number > 5 || sandbox.samples("ds") == samples, "{number}");
        for (extension, bytes) in compressed(file) {
            sandbox.write("packed", &bytes);
            assert_eq!(sandbox.json(&format!("convert packed -o {extension}"))["id"], id, "{number}");
            let piped = sandbox.pipe(&format!("convert - -o piped-{extension} --json"), &bytes).exits(0, &[]);
            assert_eq!(piped.json()["id"], id, "{number} {extension}");
        }
    }
}

#[test]
fn every_member_of_compressed_data_is_read_and_a_cut_is_an_error() {
    for (extension, bytes) in compressed(b"{\"a\":1}\n") {
        let name = format!("X.JSONL.{}", extension.to_uppercase());
        assert_eq!(read(&name, bytes.repeat(2), ""), json!([{"a": 1}, {"a": 1}]));
        for length in [0, bytes.len() / 2, bytes.len() - 1] {
            refused(&name, &bytes[..length], "--on-error skip", &[&name, "cut short"]);
        }
    }
}

#[test]
fn damage_to_a_container_never_crashes_and_a_cut_is_never_silent() {
    let samples = documents(0..3);
    let (index, shard) = mds(&[("a", "ndarray"), ("b", "list[png]")], &[vec![&[8, 4, 1, 7], &[0; 8]]]);
    let mut archive = tar(&[("a.txt", b"one"), ("b.txt", b"two")]);
    archive.truncate(archive.len() - 512);
    let mut random = fastrand::Rng::with_seed(3);
    for (name, bytes) in [
        ("in/a.arrow", arrow_file(&samples)),
        ("in/a.arrows", arrow_stream(&samples)),
        ("in/a.tar", archive),
        ("in/a.tfrecord", tfrecord(&[example(1, "one")])),
        ("in/0.mds", shard),
    ] {
        let sandbox = Sandbox::new();
        if name.ends_with("mds") {
            sandbox.write("in/index.json", index.to_string());
        }
        for _ in 0..20 {
            let (mut damaged, at) = (bytes.clone(), random.usize(1..bytes.len()));
            damaged[at] = [0x7f, 0xff][random.usize(..2)];
            sandbox.write(name, damaged);
            let output = sandbox.run("convert in -o ds --overwrite");
            let code = output.code.clamp(0, 1);
            output.exits(code, &[]);
            sandbox.write(name, &bytes[..at]);
            let cut = sandbox.run("convert in -o ds --overwrite");
            assert!(
                cut.code == 1 || cut.stderr.contains("may be cut short"),
                "{name} at {at}: {}",
                cut.stderr
            );
        }
    }
}

#[test]
fn a_huge_declared_size_is_an_error() {
    refused("a.tfrecord", checked(&(u64::MAX / 2).to_le_bytes()), "--rejects bad", &["cut short"]);
    let mut header = tar::Header::new_gnu();
    header.set_path("a.jpg").unwrap();
    header.set_size(1 << 60);
    header.set_cksum();
    refused("a.tar", header.as_bytes(), "--rejects bad", &["cut short"]);
    refused("a.arrow", [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f], "", &["a.arrow"]);
}

#[test]
fn arrow_streams_can_be_concatenated() {
    let samples = documents(0..6);
    let streams = [arrow_stream(&samples[..3]), arrow_stream(&samples[3..])].concat();
    assert_eq!(read("a.arrow", streams, ""), json!(samples));
}

#[test]
fn the_public_arrow_files_come_back_with_their_types_and_values() {
    let files = |extension| public_files("arrow-testing", extension).unwrap_or_default();
    for (file, stream) in files("arrow_file").into_iter().zip(files("stream")) {
        let sandbox =
            with_files(&[("file", &fs::read(&file).unwrap()), ("stream", &fs::read(stream).unwrap())]);
        assert_eq!(sandbox.json("convert file -o a")["id"], sandbox.json("convert stream -o b")["id"]);
        let written = arrow_ipc::reader::FileReader::try_new(File::open(&file).unwrap(), None).unwrap();
        let rows = |batches: Vec<arrow_array::RecordBatch>| -> Vec<Vec<u8>> {
            let columns = batches.iter().flat_map(|batch| {
                (0..batch.num_rows())
                    .flat_map(move |row| (0..batch.num_columns()).map(move |column| (batch, row, column)))
            });
            let cell = |(batch, row, column): (&arrow_array::RecordBatch, _, _)| {
                let value = arrow_cast::display::array_value_to_string(batch.column(column), row).unwrap();
                format!("{} {value}", batch.column(column).data_type()).into_bytes()
            };
            columns.map(cell).collect()
        };
        let read = shardctl::Dataset::open(sandbox.path("a")).unwrap().scan().batches().unwrap();
        assert!(
            rows(read.map(Result::unwrap).collect()) == rows(written.map(Result::unwrap).collect()),
            "{file:?}"
        );
    }
}

#[test]
fn webdataset_fields_are_decoded_by_extension_and_names_stay_text() {
    let long = format!("../../{}", "n".repeat(200));
    let archive = tar(&[
        ("a.CLS", b"3\n"),
        ("a.meta.json", b"{\"x\": [1]}"),
        ("._a.jpg", b"resource fork"),
        ("a.seg.png", &[0, 1]),
        (&format!("{long}.txt"), b"hello"),
    ]);
    let sandbox = with_files(&[("in/s-09.tar", &archive), ("in/s-10.tar", &tar(&[("/b.cls", b"4")]))]);
    let samples = converted(&sandbox, "in/s-{09..10}.tar", &["passed over a member"]);
    assert_eq!(
        samples[0],
        json!({"__key__": "a", "cls": 3, "meta.json": {"x": [1]}, "seg.png": "AAE=", "txt": null})
    );
    assert_eq!((&samples[1]["__key__"], &samples[2]["__key__"]), (&json!(long), &json!("/b")));
    assert_eq!(types(&sandbox), ["string", "int64", "json", "binary", "string"]);
    sandbox.run("convert in/s-{09..11}.tar -o more").exits(2, &["in/s-11.tar", "no such file"]);
}

#[test]
fn a_bad_webdataset_sample_is_named_by_its_key() {
    let archive =
        tar(&[("a.json", b"1"), ("b.json", b"{"), ("c.txt", b"x"), ("c.TXT", b"y"), ("d.txt", &[0xff])]);
    refused("a.tar", &archive, "", &["a.tar: sample `b`"]);
    let sandbox = with_files(&[("a.tar", &archive)]);
    let kept = converted(&sandbox, "a.tar --rejects bad", &["`txt` twice", "not UTF-8", "3 bad records"]);
    assert_eq!(kept, json!([{"__key__": "a", "json": 1}]));
    assert_eq!(sandbox.read("bad").iter().filter(|byte| **byte == b'\n').count(), 3);
}

#[test]
fn the_public_webdataset_and_tfrecord_files_convert() {
    let files = [("webdataset", "tar"), ("webdataset", "tgz"), ("torchdata-tfrecord", "tfrecord")];
    for file in
        files.into_iter().flat_map(|(folder, extension)| public_files(folder, extension).unwrap_or_default())
    {
        let name = file.file_name().unwrap().to_str().unwrap();
        let samples = read(name, fs::read(&file).unwrap(), "");
        let (count, pointer, expected) = match name {
            "compressed.tar" => (3, "/2/__key__", json!("compressed/0003")),
            "mpdata.tar" => (100, "/1/mp", json!("gqF4AaF5AQ==")),
            "sample.tgz" => (90, "/1/cls", json!(6)),
            "example.tfrecord" => (4, "/1/x_int/2", json!(120)),
            _ => (4, "/1/x_float_seq/4/9", json!(19)),
        };
        assert_eq!(
            (samples.as_array().unwrap().len(), samples.pointer(pointer)),
            (count, Some(&expected)),
            "{name}"
        );
    }
}

#[test]
fn tfrecord_checksums_are_checked_and_other_messages_are_refused() {
    let mut file = tfrecord(&[example(1, "one"), example(2, "two")]);
    let first = json!({"id": [1], "text": ["b25l"]});
    assert_eq!(read("train.tfrecord", gzip(&file), "")[0], first);
    let at = file.len() - 6;
    file[at] ^= 1;
    refused("a.tfrecord", &file, "", &["a.tfrecord: record 2", "CRC"]);
    assert_eq!(read("a.tfrecord", &file, "--on-error skip"), json!([first]));
    file[at / 2 + 3] ^= 1;
    refused("a.tfrecord", &file, "--on-error skip", &["length", "CRC"]);
    refused("a.tfrecord", tfrecord(&[field(5, b"event")]), "", &["neither an Example"]);
}

#[test]
fn mds_values_keep_their_shapes_and_a_pickle_stays_bytes() {
    let columns =
        [("a", "ndarray:uint8"), ("f", "ndarray:int8:1,2"), ("j", "json"), ("p", "pkl"), ("s", "str")];
    let (mut index, shard) =
        mds(&columns, &[vec![&[8, 2, 2, 1, 2, 3, 4], &[255, 1], b"{\"k\": 1}", b"cos\n", b"hi"]]);
    let expected =
        json!([{"a": [[1, 2], [3, 4]], "f": [[-1, 1]], "j": {"k": 1}, "p": "Y29zCg==", "s": "hi"}]);
    let sandbox = with_files(&[("in/index.json", index.to_string().as_bytes()), ("in/0.mds", &shard)]);
    assert_eq!(converted(&sandbox, "in", &[]), expected);

    sandbox.write("in/0.mds.snappy", snap::raw::Encoder::new().compress_vec(&shard).unwrap());
    fs::rename(sandbox.path("in/0.mds"), sandbox.path("outside.mds")).unwrap();
    index["shards"][0]["compression"] = "snappy".into();
    index["shards"][0]["zip_data"] = json!({"basename": "0.mds.snappy"});
    sandbox.write("in/index.json", index.to_string());
    assert_eq!(converted(&sandbox, "in", &[]), expected);

    index["shards"][0]["zip_data"] = Value::Null;
    index["shards"][0]["raw_data"]["basename"] = "../outside.mds".into();
    sandbox.write("in/index.json", index.to_string());
    sandbox.run("convert in -o other").exits(1, &["in/index.json", "not in its folder"]);
}
