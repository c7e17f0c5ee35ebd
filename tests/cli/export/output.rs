//! What is there before an export, and what is left after one that did not end well.

use std::time::{Duration, Instant};

use super::{FORMATS, with_samples};
use crate::support::{Sandbox, documents};

fn visible(sandbox: &Sandbox, folder: &str) -> Vec<(String, Vec<u8>)> {
    sandbox.files(folder).into_iter().filter(|(name, _)| !name.starts_with('.')).collect()
}

#[test]
fn a_file_is_replaced_only_when_asked() {
    let sandbox = with_samples(&documents(0..3));
    sandbox.write("out.jsonl", "precious");
    sandbox.run("export data -o out.jsonl").exits(2, &["out.jsonl", "--overwrite"]);
    assert_eq!(sandbox.read("out.jsonl"), b"precious");
    sandbox.run("export data -o out.jsonl --overwrite").ok();
    assert_eq!(sandbox.read("out.jsonl"), sandbox.read("in.jsonl"));
}

#[test]
fn overwriting_a_folder_removes_the_old_export_and_nothing_else() {
    let sandbox = with_samples(&documents(0..300));
    sandbox.run("export data -o out --format mds --part-size 8KiB").ok();
    sandbox.write("out/notes/part-00001.jsonl", "mine");
    let before = sandbox.files("out");
    sandbox.run("export data -o out --format jsonl").exits(2, &["not empty", "--overwrite"]);
    assert!(sandbox.files("out") == before);
    sandbox.run("export data -o out --format jsonl --overwrite").exits(0, &["notes/part-00001.jsonl"]);
    assert!(sandbox.files("out").keys().eq(["notes/part-00001.jsonl", "part-00000.jsonl"]));
}

#[test]
fn a_closing_slash_makes_a_folder_of_parts() {
    let sandbox = with_samples(&documents(0..3));
    sandbox.run("export data -o out.parquet/").ok();
    assert!(sandbox.files("out.parquet").keys().eq(["part-00000.parquet"]));
    sandbox.run("export data -o out.parquet --overwrite").exits(2, &["this is a folder"]);
}

#[test]
fn a_failed_export_leaves_nothing_and_keeps_the_one_before() {
    let sandbox = with_samples(&documents(0..1000));
    sandbox.run("export data -o old --format mds --part-size 8KiB --range ..100").ok();
    sandbox.write("old.parquet", "precious");
    sandbox.flip_byte(sandbox.shards("data").last().unwrap(), 20);
    let before = sandbox.files("");
    let folders = FORMATS.map(|format| format!("--format {format} --part-size 32KiB"));
    let folders = folders.iter().flat_map(|flags| [format!("new {flags}"), format!("old {flags}")]);
    for output in folders.chain(["new.tar", "old.parquet"].map(String::from)) {
        sandbox.run(&format!("export data --overwrite -o {output}")).exits(1, &["shardctl verify"]);
        assert!(sandbox.files("") == before, "{output}");
        assert!(!sandbox.path("new").exists());
    }
}

#[test]
fn a_killed_export_shows_no_part_and_runs_again() {
    let sandbox = with_samples(&documents(0..5000));
    sandbox.run("export data -o out --format jsonl --range ..10").ok();
    let before = visible(&sandbox, "out");
    let mut child =
        sandbox.command("export data -o out --format jsonl --part-size 1 --overwrite").spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while sandbox.path("out/.shardctl-unfinished").read_dir().map_or(0, Iterator::count) < 10 {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(1));
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    assert!(visible(&sandbox, "out") == before);

    sandbox.run("export data -o out --format jsonl --overwrite").ok();
    assert!(sandbox.files("out").into_iter().eq([("part-00000.jsonl".to_owned(), sandbox.read("in.jsonl"))]));
}

#[test]
fn nothing_is_written_among_the_files_of_a_dataset() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1}\n");
    sandbox.run("convert in.jsonl -o ds").ok();
    std::os::unix::fs::symlink("ds/shards", sandbox.path("link")).unwrap();
    let before = sandbox.files("ds");
    for command in [
        "export ds -o ds/shards --format jsonl --overwrite",
        "export ds -o ds/versions/a.parquet",
        "export ds -o link/more/a.jsonl",
        "convert in.jsonl -o ds/shards/inner",
        "convert in.jsonl -o other --rejects ds/manifest.json",
        "dedup in.jsonl --dry-run --report ds/manifest.json",
    ] {
        sandbox.run(command).exits(2, &["part of a dataset"]);
    }
    assert!(sandbox.files("ds") == before);
}
