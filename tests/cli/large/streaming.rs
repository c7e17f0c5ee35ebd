//! Files that are too large to hold pass through every command in turns.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use super::{Files, MB, has, noise, with_dataset, write_folder};
use crate::buckets::Bucket;
use crate::support::Sandbox;

/// Two that are streamed, of which the second is a near copy, between small ones.
fn huge() -> Files {
    let first = [noise(1, 300_000), vec![7; 17 * MB], noise(2, 300_001)].concat();
    let second = [&first[..], b"more"].concat();
    [("a.bin", noise(3, 99)), ("b.bin", first), ("c.bin", second), ("d.bin", noise(4, 99))]
        .map(|(name, bytes)| (name.to_owned(), bytes))
        .into()
}

#[test]
fn streamed_files_have_the_id_of_held_ones_and_come_back_from_every_copy() {
    let (bucket, files) = (Bucket::new(), huge());
    let sandbox = &bucket.sandbox;
    write_folder(sandbox, "in", &files);
    files.iter().for_each(|(name, bytes)| bucket.put(&format!("in/{name}"), bytes.clone()));
    let id = sandbox.json("convert in --format files -o rows --layout rows")["id"].clone();
    for command in [
        "convert in --format files -o ds",
        "convert s3:in --format files -o remote",
        "convert ds -o copy",
        "convert ds -o held --where length(data)>0",
        "convert ds -o back --layout rows",
        "dedup in --format files -o unique",
    ] {
        assert_eq!(bucket.json(command)["id"], id, "{command}");
    }
    has(sandbox, "copy", &files);
    assert_eq!(sandbox.json("convert ds -o long --where length(data)>1000")["samples"], 2);
    sandbox.run("export ds -o out --format files").ok();
    assert!(sandbox.files("out") == files);
}

#[test]
fn members_of_a_tar_archive_are_streamed_out_and_in() {
    let sandbox = with_dataset(&huge(), "");
    sandbox.run("convert in --format files -o rows --layout rows").ok();
    ["ds", "rows"]
        .iter()
        .for_each(|name| _ = sandbox.run(&format!("export {name} --columns data -o {name}.tar")).ok());
    let tar = sandbox.read("ds.tar");
    assert!(tar == sandbox.read("rows.tar"));
    let piped = sandbox.pipe("convert - -o piped --json", &tar).json();
    assert_eq!(sandbox.json("convert ds.tar -o jumped")["id"], piped["id"]);
    sandbox.write("cut.tar", &tar[..10 * MB]);
    sandbox.run("convert cut.tar -o cut").exits(1, &["cut.tar", "cut short"]);
}

#[test]
fn dedup_compares_streamed_values_by_their_content() {
    let mut files = huge();
    files.insert("e.bin".into(), files["b.bin"].clone());
    let sandbox = with_dataset(&files, "");
    assert_eq!(sandbox.json("dedup ds --on data --name exact")["kept"], 4);
    assert_eq!(sandbox.json("dedup ds --on data --near -o near")["kept"], 3);
}

#[test]
fn a_limit_that_is_given_holds_for_streamed_files_too() {
    let sandbox = with_dataset(&huge(), "");
    for input in ["in --format files", "ds"] {
        let convert = format!("convert {input} -o small --overwrite --max-sample-size 17600003");
        sandbox.run(&convert).exits(1, &["size limit"]);
        assert_eq!(sandbox.json(&format!("{convert} --rejects rejects"))["samples"], 2);
    }
}

#[test]
#[ignore = "reads and writes several GB"]
fn a_file_of_over_4_gib_takes_flat_memory_and_cannot_be_read_as_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("in/disk.img", "start");
    let mut file = File::options().write(true).open(sandbox.path("in/disk.img")).unwrap();
    file.seek(SeekFrom::Start(4_400_000_000)).and_then(|_| file.write_all(b"end")).unwrap();
    for command in [
        "convert in --format files -o ds",
        "verify ds --deep",
        "dedup ds -o copy",
        "export copy -o out --format files",
    ] {
        sandbox.run_capped(command).ok();
    }
    let hash = |name| {
        blake3::Hasher::new().update_reader(File::open(sandbox.path(name)).unwrap()).unwrap().finalize()
    };
    assert_eq!(hash("in/disk.img"), hash("out/disk.img"));
    sandbox.run_capped("cat ds").exits(2, &["sample 0", "files=True"]);
    sandbox
        .run_capped("convert in --format files -o rows --layout rows")
        .exits(1, &["disk.img", "--layout tracks"]);
}
