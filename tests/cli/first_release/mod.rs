//! Programs that were written for the first release still work. A build of that release gives the same ids and
//! orders as this one, and leaves format 2 alone.

mod commands;
#[rustfmt::skip]
#[allow(clippy::all, reason = "the file never changes")]
#[path = "../../../fixtures/first-release/program.rs"]
mod program;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Output, Sandbox, documents, skipped, to_lines};

/// The first release, if `scripts/build-first-release` has built it.
fn released_binary() -> Option<PathBuf> {
    let binary = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/bin/shardctl-first-release");
    if !binary.exists() {
        skipped("the first release: it has not been built");
        return None;
    }
    Some(binary)
}

/// Runs the first release in `sandbox`.
fn first_release(sandbox: &Sandbox) -> Option<impl Fn(&str) -> Output> {
    let binary = released_binary()?;
    Some(move |arguments: &str| {
        Command::new(&binary)
            .args(arguments.split_whitespace())
            .current_dir(sandbox.path(""))
            .output()
            .unwrap()
            .into()
    })
}

fn with_inputs() -> Sandbox {
    let heavy =
        |sample: Value| json!({ "id": sample["id"], "text": sample["text"].as_str().unwrap().repeat(4) });
    let sandbox = Sandbox::new();
    sandbox.write("light.jsonl", to_lines(&documents(0..500)));
    sandbox.write("heavy.jsonl", to_lines(&Vec::from_iter(documents(0..500).into_iter().map(heavy))));
    sandbox.write("scores.csv", "id,score\n1,0.5\n");
    sandbox
}

#[test]
fn either_layout_has_the_released_id_and_order_and_rows_have_the_released_bytes() {
    let sandbox = with_inputs();
    let Some(released) = first_release(&sandbox) else { return };
    let small = "--block-size 4KiB --shard-size 40KiB";
    for (input, layout) in [("light", ""), ("heavy", "--layout rows")] {
        released(&format!("convert {input}.jsonl -o old-{input} {small}")).ok();
        sandbox.run(&format!("convert {input}.jsonl -o new-{input} {small} {layout}")).ok();
        assert!(sandbox.files(&format!("old-{input}")) == sandbox.files(&format!("new-{input}")), "{input}");
    }
    let tracks = sandbox.json(&format!("convert heavy.jsonl -o tracks {small}"));
    assert_eq!(
        (&tracks["format_version"], &tracks["id"]),
        (&json!(2), &released("info old-heavy --json").json()["id"])
    );
    let order = "--shuffle --seed 5 --batch-size 7 --world-size 3 --rank 1";
    assert_eq!(
        sandbox.run(&format!("cat tracks {order}")).ok(),
        released(&format!("cat old-heavy {order}")).ok()
    );
}

#[test]
fn it_still_reads_its_dataset_after_this_release_has_written_to_it() {
    let sandbox = with_inputs();
    let Some(released) = first_release(&sandbox) else { return };
    released("convert heavy.jsonl -o ds").ok();
    sandbox.run("convert light.jsonl heavy.jsonl -o tracks --separate text").ok();
    for command in [
        "convert heavy.jsonl -o ds --append",
        "upload tracks ds --overwrite",
        "upload tracks ds --append",
        "dedup heavy.jsonl -o ds --overwrite",
        "gc ds --compact --keep 2",
    ] {
        sandbox.run(command).ok();
        released("verify ds --deep").ok();
        assert_eq!(released("cat ds").ok(), sandbox.run("cat ds").ok(), "{command}");
    }
}

#[test]
fn it_refuses_format_2_and_changes_no_file() {
    let changes = [
        "convert heavy.jsonl -o ds --overwrite --layout tracks",
        "tag ds v1",
        "select ds --where id<9 --name few",
        "remove ds --where id=3",
        "add-columns ds scores.csv --on id",
    ];
    for change in changes {
        let sandbox = with_inputs();
        let Some(released) = first_release(&sandbox) else { return };
        released("convert light.jsonl -o ds").ok();
        released("convert heavy.jsonl -o other").ok();
        sandbox.run(change).exits(0, &["format 2"]);
        let stored =
            || Vec::from_iter(sandbox.files("ds").into_iter().filter(|(name, _)| !name.ends_with("/lock")));
        let before = stored();
        for command in [
            "info ds",
            "cat ds",
            "verify ds",
            "convert light.jsonl -o ds --append",
            "convert light.jsonl -o ds --overwrite",
            "convert light.jsonl -o ds --append --task 0/1",
            "upload other ds --overwrite",
            "upload ds copy",
            "index ds",
            "gc ds --keep 1 --grace 0s --compact",
        ] {
            released(command).exits(3, &["format 2", "upgrade shardctl"]);
            assert!(stored() == before, "{command} after {change}");
        }
        // Nor does it put an earlier version in the place of a lost manifest.
        fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
        assert_ne!(released("index ds").code, 0, "{change}");
        assert!(!sandbox.path("ds/manifest.json").exists());
    }
}
