//! Writers that are killed or run out of room, and the same command after that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use crate::inputs::writers::mds;
use crate::support::{Output, Sandbox, documents, skipped, to_lines, wait_until};

const LAYOUT: &str = "--block-size 16KiB --shard-size 40KB";

/// An input of a few pieces, with a bad record in each.
fn sandbox_with_input() -> Sandbox {
    let sandbox = Sandbox::new();
    let stretch = |start: u64| to_lines(&documents(start..start + 1000)) + &format!("bad record {start}\n");
    sandbox.write("in.jsonl", (0..8).map(|number| stretch(number * 1000)).collect::<String>());
    sandbox
}

fn convert(dataset: &str, flags: &str) -> String {
    format!("convert in.jsonl -o {dataset} {LAYOUT} --rejects {dataset}.rejects {flags}")
}

/// Sends `signal` to the command once `dataset` has more than `shards` shards.
fn interrupt(sandbox: &Sandbox, arguments: &str, dataset: &str, shards: usize, signal: &str) {
    let mut child = sandbox.command(arguments).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| sandbox.shards(dataset).len() > shards || child.try_wait().unwrap().is_some());
    if signal == "KILL" {
        child.kill().unwrap();
    } else if child.try_wait().unwrap().is_none() {
        Command::new("sh")
            .args(["-c", "kill -s \"$0\" \"$1\"", signal, &child.id().to_string()])
            .status()
            .unwrap();
    }
    child.wait().unwrap();
}

#[test]
fn after_a_kill_the_same_command_continues_and_ends_with_the_same_bytes() {
    let sandbox = sandbox_with_input();
    let unbroken = sandbox.json(&convert("unbroken", ""));
    let mut continued = 0;
    for (shards, signal) in [(0, "KILL"), (3, "INT"), (12, "KILL"), (20, "KILL")] {
        let name = format!("ds{shards}");
        interrupt(&sandbox, &convert(&name, ""), &name, shards, signal);
        if sandbox.path(&name).join("manifest.json").exists() {
            continue;
        }
        sandbox.run(&format!("cat {name}")).exits(1, &["unfinished"]);
        let first = sandbox.path(&sandbox.shards(&name)[0]);
        let inode = fs::metadata(&first).unwrap().ino();
        let rerun = sandbox.run(&convert(&name, "--json --threads 3")).exits(0, &[]);
        if first.to_string_lossy().contains("/000000-") {
            assert!(
                rerun.stderr.contains("continuing after") && fs::metadata(&first).unwrap().ino() == inode
            );
            continued += 1;
        }
        assert_eq!(rerun.json(), unbroken);
        assert!(sandbox.files(&name) == sandbox.files("unbroken"));
        assert_eq!(sandbox.read(&format!("{name}.rejects")), sandbox.read("unbroken.rejects"));
    }
    assert!(continued > 0);
}

#[test]
fn changed_input_or_options_start_afresh() {
    let sandbox = sandbox_with_input();
    interrupt(&sandbox, &convert("options", ""), "options", 2, "KILL");
    interrupt(&sandbox, &convert("input", ""), "input", 2, "KILL");
    sandbox.run(&convert("options", "--level 1")).exits(0, &["afresh"]);
    sandbox.run(&convert("fresh-options", "--level 1")).ok();
    assert!(sandbox.files("options") == sandbox.files("fresh-options"));

    // The same length and the same modification time.
    let modified = fs::metadata(sandbox.path("in.jsonl")).unwrap().modified().unwrap();
    sandbox.write("in.jsonl", String::from_utf8(sandbox.read("in.jsonl")).unwrap().replacen("\"w", "\"W", 1));
    fs::File::options().write(true).open(sandbox.path("in.jsonl")).unwrap().set_modified(modified).unwrap();
    sandbox.run(&convert("input", "")).exits(0, &["afresh"]);
    sandbox.run(&convert("fresh-input", "")).ok();
    assert!(sandbox.files("input") == sandbox.files("fresh-input"));
}

#[test]
fn a_finished_shard_that_was_damaged_since_is_written_again() {
    let sandbox = sandbox_with_input();
    interrupt(&sandbox, &convert("ds", ""), "ds", 4, "KILL");
    sandbox.flip_byte(&sandbox.shards("ds")[2], 100);
    sandbox.run(&convert("ds", "")).ok();
    sandbox.run("verify ds --deep --expect-samples 8000").ok();
}

#[test]
fn a_disk_that_takes_no_more_is_exit_3_with_the_old_version_whole() {
    let sandbox = sandbox_with_input();
    sandbox.write("old.jsonl", "{\"id\":1}\n");
    sandbox.run("convert old.jsonl -o ds").ok();
    let before = sandbox.files("ds");
    // A limit on the size of files fails writes as a full disk does, and needs no privilege.
    sandbox
        .run_limited("trap '' XFSZ && ulimit -f 100", "convert in.jsonl -o ds --append --on-error skip")
        .exits(3, &["error: ds", "too large"]);
    assert!(sandbox.files("ds") == before);
    assert_eq!(sandbox.json("convert in.jsonl -o ds --append --on-error skip")["samples"], 8001);
}

#[test]
fn a_folder_that_cannot_be_written_is_exit_3() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{}\n");
    sandbox.run("convert in.jsonl -o in.jsonl/ds").exits(3, &["in.jsonl/ds"]);
    sandbox.run("convert in.jsonl -o in.jsonl").exits(2, &["this is a file"]);
}

#[test]
fn a_changed_index_of_mds_starts_afresh() {
    let (sandbox, texts) = (Sandbox::new(), to_lines(&documents(0..8000)));
    let samples: Vec<_> = texts.lines().map(|text| vec![text.as_bytes()]).collect();
    let (mut index, shard) = mds(&[("t", "str")], &samples);
    sandbox.write("in/0.mds", shard);
    sandbox.write("in/index.json", index.to_string());
    let command = format!("convert in -o ds --overwrite {LAYOUT}");
    interrupt(&sandbox, &command, "ds", 3, "KILL");
    index["shards"][0]["column_names"][0] = "text".into();
    sandbox.write("in/index.json", index.to_string());
    assert_eq!(sandbox.json(&command)["id"], sandbox.json("convert in -o fresh")["id"]);
}

#[test]
fn gc_frees_a_disk_that_is_full() {
    let sandbox = Sandbox::new();
    for version in 0..2 {
        sandbox.write("in.jsonl", to_lines(&documents(version * 500..version * 500 + 500)));
        sandbox.run("convert in.jsonl -o ds --overwrite").ok();
    }
    sandbox.write("disk/empty", "");
    let on_small_disk = |script: &str| {
        let mut shell = Command::new("unshare");
        shell.args(["-rm", "sh", "-c", &format!("mount -t tmpfs -o size=1m none disk && {script}")]);
        Output::from(
            shell.arg(env!("CARGO_BIN_EXE_shardctl")).current_dir(sandbox.path("")).output().unwrap(),
        )
    };
    if on_small_disk("true").code != 0 {
        return skipped("a full disk: no file system can be mounted");
    }
    let script = r#"cp -r ds disk && ! cat /dev/zero >disk/filler && "$0" gc disk/ds --keep 1 --json && cp -r disk/ds after"#;
    assert_eq!(on_small_disk(script).exits(0, &[]).json()["dropped_versions"], serde_json::json!([1]));
    sandbox.run("verify after --deep").ok();
    assert_eq!((sandbox.shards("after").len(), sandbox.samples("after")), (1, documents(500..1000)));
}
