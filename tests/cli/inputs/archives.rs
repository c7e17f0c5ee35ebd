//! Zip and tar archives that stand for folders.

use serde_json::json;

use super::writers::{gzip, tar, zip};
use super::{converted, doubted, refused, with_files};
use crate::buckets::Bucket;
use crate::support::documents;

#[test]
fn an_archive_gives_what_its_folder_gives() {
    let members: [(&str, &[u8]); 4] = [
        ("./dog/b.png", &[2; 200_000]),
        ("__MACOSX/._a.png", b"x"),
        ("cat/é.png", &[1]),
        ("cat/empty.png", b""),
    ];
    let bucket = Bucket::new();
    let sandbox = &bucket.sandbox;
    members.iter().for_each(|(name, bytes)| sandbox.write(&format!("in/{name}"), bytes));
    let expected = converted(sandbox, "in", &[]);
    assert_eq!(expected[1], json!({"path": "cat/é.png", "data": "AQ==", "label": "cat"}));
    for (name, bytes) in
        [("in.zip", zip(&members)), ("in.tar", tar(&members)), ("in.tgz", gzip(&tar(&members)))]
    {
        sandbox.write(&format!("all/{name}"), &bytes);
        assert_eq!(
            converted(sandbox, &format!("all/{name} --format files --strict"), &[]),
            expected,
            "{name}"
        );
        sandbox.pipe("convert - -o piped --overwrite --format files", &bytes).ok();
        bucket.put(name, bytes);
        bucket.run(&format!("convert s3:{name} -o fetched --overwrite --format imagefolder")).ok();
        assert_eq!(
            [json!(sandbox.samples("piped")), json!(sandbox.samples("fetched"))],
            [expected.clone(), expected.clone()]
        );
    }
    let whole = converted(sandbox, "all --format files --columns path", &[]);
    assert_eq!(whole, json!([{"path": "in.tar"}, {"path": "in.tgz"}, {"path": "in.zip"}]));
}

#[test]
fn records_of_any_format_are_read_from_an_archive() {
    let rows = documents(0..3);
    let files = [
        ("a.jsonl.gz", gzip(crate::support::to_lines(&rows).as_bytes()), "jsonl"),
        ("a.csv", super::writers::csv(&rows).into(), "csv"),
        ("a.parquet", super::writers::parquet(&rows), "parquet"),
    ];
    for (name, bytes, format) in files {
        let members = [("README.md", &b"Hello"[..]), (name, &bytes)];
        let sandbox = with_files(&[("in.zip", &zip(&members)), ("in.tar", &tar(&members))]);
        assert_eq!(converted(&sandbox, "in.zip --strict", &[]), json!(rows));
        assert_eq!(converted(&sandbox, &format!("in.tar --format {format} --strict"), &[]), json!(rows));
    }
}

#[test]
fn a_member_that_leads_out_is_a_bad_record() {
    for name in ["../b.png", "/b.png", "x/../../b.png"] {
        let members: [(&str, &[u8]); 2] = [("a.png", &[1]), (name, &[2])];
        for (archive, bytes) in [("in.zip", zip(&members)), ("in.tar", tar(&members))] {
            for flags in ["--format files", "--format imagefolder", "--group-by-stem"] {
                refused(archive, &bytes, flags, &[archive, "leads out of the archive"]);
            }
            let samples = super::read(archive, &bytes, "--format files --on-error skip --columns path");
            assert_eq!(samples, json!([{"path": "a.png"}]));
        }
    }
}

#[test]
fn the_last_member_of_a_name_counts() {
    let sandbox = with_files(&[("in.zip", &zip(&[("a.png", &[1]), ("./a.png", &[2])]))]);
    assert_eq!(doubted(&sandbox, "in.zip", &["more than once"]), json!([{"path": "a.png", "data": "Ag=="}]));
}

#[test]
fn no_damage_to_a_zip_archive_gives_other_bytes() {
    let archive = zip(&[("a.png", b"the first of two"), ("b.png", b"the second")]);
    let sandbox = with_files(&[("in.zip", &archive)]);
    let expected = converted(&sandbox, "in.zip --columns data", &[]);
    for offset in (0..archive.len()).step_by(3) {
        sandbox.write("in.zip", &archive);
        sandbox.flip_byte("in.zip", offset);
        let output = sandbox.run("convert in.zip -o ds --overwrite --columns data --strict");
        let code = output.code;
        assert!(code <= 2 && (code == 0 || output.stderr.contains("in.zip")), "{offset}: {}", output.stderr);
        // A changed name can change the order.
        let samples = sandbox.samples("ds");
        assert!(expected.as_array().unwrap().iter().all(|sample| samples.contains(sample)), "{offset}");
    }
    refused("in.zip", &archive[..archive.len() - 30], "", &["in.zip", "cut short"]);
}

#[test]
fn an_archive_that_expands_too_far_is_refused() {
    // The list of members says that one has 2 GB, or that it has less than it has.
    let claiming = |size: u32| {
        let mut archive = zip(&[("a.bin", &[0; 1000])]);
        let list = memchr::memmem::find(&archive, b"PK\x01\x02").unwrap();
        archive[list + 24..][..4].copy_from_slice(&size.to_le_bytes());
        archive
    };
    refused("in.zip", claiming(2 << 30), "", &["in.zip", "100 times", "--max-expansion"]);
    refused("in.zip", claiming(300 << 20), "--max-expansion 100000000", &["shorter than the archive says"]);
    refused("in.zip", claiming(10), "", &["longer than the archive says"]);

    let mut header = tar::Header::new_gnu();
    header.set_path("a.bin").unwrap();
    header.set_size(50 << 30);
    header.set_cksum();
    let pack = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let bomb = [pack(header.as_bytes()), pack(&vec![0; 16 << 20]).repeat(3200)].concat();
    refused("in.tar.zst", bomb, "--format files", &["in.tar.zst", "--max-expansion"]);
}
