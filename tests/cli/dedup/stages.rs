use serde_json::Value;

use super::{families, prose};
use crate::buckets::Bucket;
use crate::support::{Output, Sandbox};

/// Five inputs whose duplicates cross from one to another, and references that some are like.
fn corpus() -> Sandbox {
    let (sandbox, texts) = (Sandbox::new(), families(500, 7));
    for (part, texts) in texts.chunks(110).enumerate() {
        sandbox.write_texts(&format!("in/{part}.jsonl"), texts);
    }
    sandbox.write_texts("test/0.jsonl", &[&prose(200, 1), &texts[130][..100]]);
    sandbox
        .write_texts("test/1.jsonl", &[&texts[470], &format!("{} more", texts[300]), &texts[250][20..120]]);
    sandbox
}

fn run_tasks(sandbox: &Sandbox, command: &str, stage: &str, count: usize) -> Vec<Value> {
    (0..count)
        .rev()
        .map(|index| sandbox.json(&format!("{command} --stage {stage} --task {index}/{count}")))
        .collect()
}

#[test]
fn tasks_give_the_dataset_the_summary_and_the_report_of_one_machine() {
    for (flags, count) in [
        ("", 3),
        ("--near", 2),
        ("--against test", 2),
        ("--near --against test --memory 1", 7),
        ("--against test --ngram 8 --memory 1", 3),
        ("--near --against test --ngram 8 --passages 100", 2),
        ("--passages 100 --memory 1", 3),
    ] {
        let sandbox = corpus();
        let mut whole = sandbox.json(&format!("dedup in --on text {flags} -o whole --report report"));
        let report = sandbox.report();
        assert!(report.len() > 50);
        sandbox.write("report", "");

        let command = format!("dedup in --on text {flags} -o staged --report report");
        let sum =
            |tasks: Vec<Value>, key: &str| tasks.iter().map(|task| task[key].as_u64().unwrap()).sum::<u64>();
        assert_eq!(sum(run_tasks(&sandbox, &command, "sign", count), "samples"), 500);
        run_tasks(&sandbox, &command, "match", count);
        let resolved = sandbox.json(&format!("{command} --stage resolve"));
        assert_eq!(sum(run_tasks(&sandbox, &command, "write", count), "kept"), whole["kept"]);
        assert!(!sandbox.path("staged/manifest.json").exists());

        assert_eq!(sandbox.json("index staged")["id"], whole["id"].take(), "{flags}");
        whole["version"].take();
        assert_eq!((resolved, sandbox.report()), (whole, report), "{flags}");
        assert_eq!(sandbox.samples("staged"), sandbox.samples("whole"));
    }
}

#[test]
fn a_task_can_be_rerun_late_or_run_twice_at_once() {
    let sandbox = corpus();
    let command = "dedup in --on text --near -o staged";
    for stage in ["sign", "match", "resolve", "write"] {
        let start = |(index, memory)| {
            sandbox
                .command(&format!("{command} --stage {stage} --task {index}/2 --memory {memory}"))
                .spawn()
                .unwrap()
        };
        for task in [(0, "1"), (0, "1GiB"), (1, "1MiB")].map(start) {
            Output::from(task.wait_with_output().unwrap()).ok();
        }
        sandbox.run(&format!("{command} --stage sign --task 1/2")).ok();
    }
    assert_eq!(sandbox.json("index staged")["id"], sandbox.json("dedup in --on text --near -o whole")["id"]);
}

#[test]
fn a_stage_names_the_tasks_that_are_missing_or_that_disagree() {
    let sandbox = corpus();
    let run = |flags: &str| sandbox.run(&format!("dedup in -o staged {flags}"));
    run("--on text --stage sign --task 1/3").ok();
    run("--on text --stage match --task 0/3").exits(1, &["--stage sign has not finished", "0/3, 2/3"]);
    run("--on text --stage resolve").exits(1, &["--stage match"]);
    run("--on text --stage write --task 0/3").exits(1, &["--stage resolve has not finished"]);
    run("--on id --stage sign --task 0/3").ok();
    run("--on text --stage match --task 0/3").exits(1, &["disagree", "--on", "task 0/3 of --stage sign"]);
    run("--on id --passages 500 --stage match --task 0/3").exits(1, &["disagree", "--passages"]);
    run("--stage sign").exits(2, &["--task"]);
    run("--task 0/3").exits(2, &["--stage"]);
    sandbox.pipe("dedup - -o staged --stage sign --task 0/1", b"{}").exits(2, &["pipe"]);
}

#[test]
fn a_failed_gate_a_changed_input_and_a_damaged_file_each_stop_the_job() {
    let sandbox = corpus();
    let command = "dedup in --on text -o staged";
    let run = |flags: &str| sandbox.run(&format!("{command} {flags}"));
    run_tasks(&sandbox, command, "sign", 1);
    run_tasks(&sandbox, command, "match", 1);
    run("--stage resolve").ok();
    run("--stage resolve --max-duplicates 0").exits(1, &["--max-duplicates"]);
    run("--stage write --task 0/1").exits(1, &["its gate failed"]);

    run("--stage resolve").ok();
    for name in sandbox.files("staged").keys().filter(|name| name.ends_with(".data")) {
        sandbox.flip_byte(&format!("staged/{name}"), 0);
    }
    run("--stage match --task 0/1").exits(1, &["is damaged"]);
    run("--stage write --task 0/1").exits(1, &["is damaged"]);

    let mut same_size = sandbox.read("in/0.jsonl");
    same_size[20] = b'Q';
    sandbox.write("in/0.jsonl", same_size);
    run("--stage write --task 0/1").exits(1, &["disagree", "inputs"]);
}

#[test]
fn a_column_need_occur_in_only_one_task() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1}\n".repeat(50) + &"{\"b\":2}\n".repeat(2));
    let command = "dedup in.jsonl --on b --columns b,a -o";
    for stage in ["sign", "match", "resolve", "write"] {
        run_tasks(&sandbox, &format!("{command} staged"), stage, 2);
    }
    let whole = sandbox.json(&format!("{command} whole"));
    assert_eq!((&sandbox.json("index staged")["id"], whole["kept"].as_u64()), (&whole["id"], Some(51)));
}

#[test]
fn the_stages_meet_in_a_bucket() {
    let bucket = Bucket::new();
    bucket.sandbox.write_texts("in.jsonl", &families(300, 8));
    let command = "dedup in.jsonl in.jsonl --on text --near -o";
    for (stage, count) in [("sign", 3), ("match", 3), ("resolve", 1), ("write", 3)] {
        for index in 0..count {
            bucket.run(&format!("{command} s3:staged --stage {stage} --task {index}/{count}")).ok();
        }
    }
    assert_eq!(bucket.json("index s3:staged")["id"], bucket.json(&format!("{command} s3:whole"))["id"]);
}
