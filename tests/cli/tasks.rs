//! `convert --task`, and `index` after it.

use std::fs;

use serde_json::Value;

use crate::support::{Output, Sandbox, documents, to_lines};

fn sandbox_with(samples: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..samples)));
    sandbox
}

/// Runs the tasks last to first, and gives how many samples each wrote.
fn run_tasks(sandbox: &Sandbox, arguments: &str, count: u32) -> Vec<u64> {
    let run = |index| {
        sandbox.json(&format!("convert {arguments} --task {index}/{count}"))["samples"].as_u64().unwrap()
    };
    (0..count).rev().map(run).collect()
}

#[test]
fn tasks_give_the_samples_of_one_run_in_even_shares() {
    let sandbox = sandbox_with(7000);
    let id = sandbox.json("convert in.jsonl -o whole --shard-size 40KB --block-size 8KiB")["id"].clone();
    for (number, part) in [0..10, 10..10, 10..5000, 5000..7000].into_iter().enumerate() {
        sandbox.write(&format!("parts/{number}.jsonl"), to_lines(&documents(part)));
    }
    sandbox.run("export whole -o one.parquet").ok();
    for (input, count, even) in
        [("in.jsonl", 5, true), ("parts", 3, true), ("whole", 3, true), ("one.parquet", 2, false)]
    {
        let shares = run_tasks(&sandbox, &format!("{input} -o {input}-ds"), count);
        assert!(
            !even || shares.iter().all(|share| share.abs_diff(7000 / u64::from(count)) < 250),
            "{input}: {shares:?}"
        );
        sandbox.run(&format!("info {input}-ds")).exits(1, &["unfinished"]);
        assert_eq!(sandbox.json(&format!("index {input}-ds"))["id"], id, "{input}");
        sandbox.run(&format!("verify {input}-ds --deep")).ok();
        assert!(!sandbox.path(&format!("{input}-ds/.shardctl-unfinished")).exists());
    }
}

#[test]
fn more_tasks_than_samples_and_columns_that_only_some_tasks_see() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1,\"c\":0}\n{\"a\":\"two\"}\n{\"b\":[3]}\n");
    for (name, flags) in [("all", ""), ("chosen", "--columns b,a")] {
        assert_eq!(run_tasks(&sandbox, &format!("in.jsonl -o {name} {flags}"), 7).iter().sum::<u64>(), 3);
        let (joined, whole) = (
            sandbox.json(&format!("index {name}")),
            sandbox.json(&format!("convert in.jsonl -o whole-{name} {flags}")),
        );
        assert_eq!((&joined["id"], &joined["columns"]), (&whole["id"], &whole["columns"]));
    }

    sandbox.run("convert in.jsonl -o typo --columns d --task 0/2").exits(2, &["no column `d`"]);
    sandbox.pipe("convert - -o piped --task 0/2", b"{}\n").exits(2, &["a pipe"]);
    sandbox.run("convert in.jsonl -o ds --task 2/2").exits(2, &["I/N"]);
}

#[test]
fn a_task_may_run_again_or_twice_at_once() {
    let sandbox = sandbox_with(2000);
    let flags = "--shard-size 20KB --block-size 4KiB";
    run_tasks(&sandbox, &format!("in.jsonl -o calm {flags}"), 2);
    let start = |index| {
        sandbox.command(&format!("convert in.jsonl -o busy {flags} --task {index}/2")).spawn().unwrap()
    };
    for child in [0, 0, 1, 1, 0].map(start) {
        Output::from(child.wait_with_output().unwrap()).ok();
    }
    Output::from(start(1).wait_with_output().unwrap()).ok();
    assert_eq!(sandbox.json("index busy"), sandbox.json("index calm"));
    assert!(sandbox.files("busy") == sandbox.files("calm"));
}

#[test]
fn index_names_the_tasks_that_are_missing_or_disagree() {
    let sandbox = sandbox_with(300);
    let task = |flags: &str| sandbox.run(&format!("convert in.jsonl -o ds {flags}")).ok();
    task("--task 0/4");
    task("--task 2/4");
    sandbox.run("index ds").exits(1, &["2 of 4", "1/4, 3/4"]);
    task("--task 1/4");
    task("--task 3/4 --level 7");
    sandbox
        .run("index ds")
        .exits(1, &["disagree", "task 3/4, --level 7", "task 0/4, 1/4, 2/4, --level default"]);
    task("--task 3/4");
    let shard =
        sandbox.shards("ds").into_iter().map(|shard| (sandbox.read(&shard), shard)).collect::<Vec<_>>();
    fs::remove_dir_all(sandbox.path("ds/shards")).unwrap();
    sandbox.run("index ds").exits(1, &["task 0/4 is missing"]);
    assert!(!sandbox.path("ds/manifest.json").exists());
    shard.iter().for_each(|(bytes, name)| sandbox.write(name, bytes));
    sandbox.run("index ds").ok();
    assert_eq!(sandbox.samples("ds"), documents(0..300));
}

#[test]
fn a_failed_task_names_the_line_in_the_whole_file_and_publishes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..7000)) + "bad\n");
    sandbox.run("convert in.jsonl -o ds --task 0/2").ok();
    sandbox.run("convert in.jsonl -o ds --task 1/2").exits(1, &["in.jsonl:7001"]);
    sandbox.run("index ds").exits(1, &["Missing: 1/2"]);
    run_tasks(&sandbox, "in.jsonl -o ds --rejects bad", 2);
    assert_eq!((sandbox.read("bad.0"), sandbox.read("bad.1")), (Vec::new(), b"bad\n".to_vec()));
    assert_eq!(sandbox.json("index ds")["samples"], 7000);
}

#[test]
fn tasks_append_and_overwrite_and_their_trailers_rebuild_the_manifest() {
    let sandbox = sandbox_with(200);
    run_tasks(&sandbox, "in.jsonl -o ds", 3);
    sandbox.run("index ds").ok();
    sandbox.run("convert in.jsonl -o ds --task 0/3").exits(2, &["already exists"]);
    run_tasks(&sandbox, "in.jsonl -o ds --append", 2);
    let records = sandbox.files("ds/.shardctl-unfinished");
    let appended: Value = sandbox.json("index ds");
    assert_eq!(appended["samples"], 400);

    // As if `index` had been killed right after its commit.
    records.iter().for_each(|(name, bytes)| sandbox.write(&format!("ds/.shardctl-unfinished/{name}"), bytes));
    assert_eq!(sandbox.json("index ds"), appended);

    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    fs::remove_dir_all(sandbox.path("ds/versions")).unwrap();
    assert_eq!(sandbox.json("index ds"), appended);

    run_tasks(&sandbox, "in.jsonl -o ds --overwrite", 2);
    assert_eq!(sandbox.json("index ds")["version"], 3);
    assert_eq!(sandbox.samples("ds"), documents(0..200));
}

#[test]
fn an_early_index_removes_abandoned_files_and_spares_those_of_running_tasks() {
    let sandbox = sandbox_with(100);
    sandbox.run("convert in.jsonl -o ds --task 0/2").ok();
    let [running, abandoned] = ["a", "b"].map(|name| format!("ds/.shardctl-unfinished/partial-{name}"));
    let on_another_node = "ds/.shardctl-unfinished/partial-on-0123-c";
    sandbox.write(&abandoned, "");
    sandbox.write(on_another_node, "");
    let held = fs::File::create(sandbox.path(&running)).unwrap();
    held.lock().unwrap();
    sandbox.run("index ds").exits(1, &["Missing: 1/2"]);
    assert!(sandbox.path(&running).exists() && !sandbox.path(&abandoned).exists());
    assert!(sandbox.path(on_another_node).exists());
}

#[test]
fn a_job_does_not_take_the_place_of_another_unnoticed() {
    let sandbox = sandbox_with(10);
    sandbox.write("b.jsonl", to_lines(&documents(10..20)));
    sandbox.write("c.jsonl", to_lines(&documents(20..30)));
    sandbox.run("convert in.jsonl -o ds").ok();
    sandbox.run("convert c.jsonl -o ds --append --task 0/2").ok();
    sandbox.run("convert b.jsonl -o ds --append --task 0/2").exits(0, &["replaces an unpublished task 0/2"]);
    run_tasks(&sandbox, "b.jsonl -o ds --append", 2);
    for task in ["0/2", "2/3"] {
        sandbox.run(&format!("convert c.jsonl -o ds --append --task {task}")).exits(2, &["is not published"]);
    }
    sandbox.run("index ds").ok();
    run_tasks(&sandbox, "c.jsonl -o ds --append", 2);
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    sandbox.run("index ds").exits(0, &["run `index` again"]);
    sandbox.run("index ds").ok();
    assert_eq!(sandbox.samples("ds"), documents(0..30));
}

#[test]
fn tasks_that_read_other_data_of_the_same_size_disagree() {
    let sandbox = sandbox_with(10);
    sandbox.run("convert in.jsonl -o ds --task 0/2").ok();
    sandbox.write("in.jsonl", to_lines(&documents(0..10).into_iter().rev().collect::<Vec<_>>()));
    sandbox.run("convert in.jsonl -o ds --task 1/2").ok();
    sandbox.run("index ds").exits(1, &["disagree"]);
}

#[test]
fn tasks_replace_only_the_version_that_they_started_on_and_only_once() {
    let sandbox = sandbox_with(10);
    sandbox.run("convert in.jsonl -o ds").ok();
    run_tasks(&sandbox, "ds -o ds --overwrite --where id>1", 2);
    let records = sandbox.files("ds/.shardctl-unfinished");
    sandbox.run("upload ds ds2").ok();
    sandbox.run("upload ds2 ds --append").ok();
    let refused = sandbox.run("index ds").exits(3, &["after the tasks started"]);
    let job = &refused.stderr.split("--run ").nth(1).unwrap()[..16];
    assert_eq!(sandbox.json(&format!("index ds --run {job}"))["samples"], 8);

    // As if that `index` had been killed right after its commit.
    sandbox.run("convert in.jsonl -o ds --overwrite --no-reuse").ok();
    records.iter().for_each(|(name, bytes)| sandbox.write(&format!("ds/.shardctl-unfinished/{name}"), bytes));
    assert_eq!(sandbox.json("index ds")["samples"], 10);
}

#[test]
fn tasks_that_found_only_bad_records_publish_nothing() {
    let sandbox = sandbox_with(10);
    sandbox.run("convert in.jsonl -o ds").ok();
    sandbox.write("bad.jsonl", "bad\n".repeat(10));
    run_tasks(&sandbox, "bad.jsonl --format jsonl -o ds --overwrite --on-error skip", 2);
    sandbox.run("index ds").exits(1, &["no record could be read: 10 bad records"]);
    assert_eq!(sandbox.samples("ds"), documents(0..10));
}

#[test]
fn a_task_that_loses_a_race_with_gc_blames_the_environment() {
    let sandbox = sandbox_with(3000);
    sandbox.run("convert in.jsonl -o ds").ok();
    let task = "convert in.jsonl -o ds --append --task 0/1 --shard-size 8KiB --block-size 2KiB";
    for _ in 0..4 {
        let mut child = sandbox.command(task).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            sandbox.run("gc ds --grace 0s").ok();
        }
        let output = Output::from(child.wait_with_output().unwrap());
        assert!(matches!(output.code, 0 | 3), "{}", output.stderr);
    }
    // The shards of a long task are older than its record.
    sandbox.run(task).ok();
    let long_ago = std::time::SystemTime::UNIX_EPOCH;
    for shard in sandbox.shards("ds") {
        fs::File::open(sandbox.path(&shard)).unwrap().set_modified(long_ago).unwrap();
    }
    sandbox.run("gc ds").ok();
    sandbox.run("index ds").exits(3, &["`gc`", "run that task again"]);
    sandbox.run(task).ok();
    assert_eq!(sandbox.json("index ds")["samples"], 6000);
}
