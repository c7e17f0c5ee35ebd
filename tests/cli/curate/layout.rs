//! Tracks and rows: the same samples, id and order, and the same bytes every time.

use serde_json::Value;

use super::{SMALL, convert, copy_folder, heavy, light, run_all, with_dataset, write_scores};
use crate::support::{Sandbox, to_lines, wait_until};

/// The columns that have blocks of their own.
fn separate(sandbox: &Sandbox, dataset: &str) -> Vec<String> {
    let info = sandbox.json(&format!("info {dataset}"));
    let own = info["columns"].as_array().unwrap().iter().filter(|column| column["shared"] == false);
    own.map(|column| column["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_layout_has_the_same_id_and_shuffled_order() {
    let (sandbox, samples) = (Sandbox::new(), heavy(0..500));
    let rows = convert(&sandbox, "rows", &samples, "--layout rows");
    let order = |name: &str| sandbox.samples(&format!("{name} --shuffle --seed 5 --batch-size 7"));
    assert_eq!(rows["format_version"], 1);
    for (name, flags) in [("plain", ""), ("small", SMALL), ("apart", "--separate id,label")] {
        let tracks = convert(&sandbox, name, &samples, flags);
        assert_eq!((&tracks["id"], &tracks["format_version"]), (&rows["id"], &Value::from(2)), "{name}");
        assert!(sandbox.samples(name) == samples && order(name) == order("rows"), "{name}");
    }
    assert_eq!(separate(&sandbox, "plain"), ["text"]);
    assert_eq!(separate(&sandbox, "apart"), ["id", "label", "text"]);
}

#[test]
fn without_a_heavy_column_the_files_are_those_of_rows() {
    let sandbox = with_dataset(&light(0..900));
    assert_eq!(
        convert(&sandbox, "rows", &light(0..900), &format!("{SMALL} --layout rows"))["format_version"],
        1
    );
    assert!(sandbox.files("ds") == sandbox.files("rows"));
}

#[test]
fn a_dataset_keeps_its_layout_whoever_writes_to_it() {
    for (own, other, columns) in [("rows", "tracks", &[][..]), ("tracks", "rows", &["text"])] {
        let sandbox = Sandbox::new();
        let first = convert(&sandbox, "ds", &heavy(0..200), &format!("--layout {own}"));
        convert(&sandbox, "other", &heavy(50..300), &format!("--layout {other}"));
        sandbox.write("light.jsonl", to_lines(&light(300..400)));
        for command in [
            "convert in.jsonl -o ds --append",
            "convert in.jsonl -o ds --overwrite",
            "convert light.jsonl -o ds --overwrite",
            "convert other -o ds --overwrite",
            "dedup light.jsonl -o ds --overwrite",
            "upload other ds --overwrite",
        ] {
            sandbox.run(command).ok();
            assert_eq!(
                sandbox.json("info ds")["format_version"],
                first["format_version"],
                "{own}: {command}"
            );
            assert_eq!(separate(&sandbox, "ds"), columns, "{own}: {command}");
        }
        assert!(sandbox.samples("ds") == heavy(50..300));
        copy_folder(&sandbox, "ds", "told");
        run_all(&sandbox, &["verify ds --deep", "upload other ds --overwrite --no-reuse"]);
        convert(&sandbox, "told", &heavy(0..200), &format!("--overwrite --layout {other}"));
        assert!(["ds", "told"].iter().all(|name| separate(&sandbox, name) == separate(&sandbox, "other")));
    }
}

#[test]
fn an_upload_that_is_cut_anew_shares_the_blocks_that_are_there() {
    let (sandbox, mut samples) = (Sandbox::new(), heavy(0..1000));
    let first = convert(&sandbox, "ds", &samples, "--layout rows --block-size 4KiB");
    samples[500]["label"] = 77.into();
    let new = convert(&sandbox, "new", &samples, "--block-size 4KiB");
    let before = sandbox.files("ds/shards");
    assert_eq!(sandbox.json("upload new ds --overwrite")["id"], new["id"]);
    let added = sandbox.files("ds/shards").into_iter().filter(|(name, _)| !before.contains_key(name));
    assert!(
        added.map(|(_, bytes)| bytes.len() as u64).sum::<u64>()
            < first["stored_bytes"].as_u64().unwrap() / 20
    );
}

#[test]
fn threads_never_change_a_byte() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&heavy(0..4000)));
    sandbox.write("fixes.csv", "id,label,score\n5,9,1\n3500,9,1\n");
    write_scores(&sandbox, (0..4000).rev());
    for threads in [1, 5] {
        for command in [
            "convert in.jsonl -o DS --block-size 8KiB --shard-size 300KB",
            "add-columns DS scores.jsonl --on id",
            "remove DS --where id%7=0",
            "update DS fixes.csv --on id",
            "split DS a=0.5 b=0.5 --stratify label",
            "remove DS --columns label",
            "remove DS --where id=100 --erase --cache-dir cache",
            "gc DS --compact",
        ] {
            sandbox
                .run(&format!("{} --threads {threads}", command.replace("DS", &format!("ds{threads}"))))
                .ok();
        }
    }
    assert!(sandbox.files("ds1") == sandbox.files("ds5"));
}

#[test]
fn a_killed_convert_with_tracks_continues_to_the_same_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&heavy(0..6000)));
    let command = |name: &str| format!("convert in.jsonl -o {name} --block-size 8KiB --shard-size 150KB");
    sandbox.run(&command("unbroken")).ok();
    let mut continued = 0;
    for shards in [1, 8, 19, 33] {
        let name = format!("ds{shards}");
        let mut child = sandbox.command(&command(&name)).spawn().unwrap();
        wait_until(|| sandbox.shards(&name).len() >= shards || child.try_wait().unwrap().is_some());
        child.kill().unwrap();
        child.wait().unwrap();
        if !sandbox.path(&name).join("manifest.json").exists() {
            let rerun = sandbox.run(&format!("{} --threads 3", command(&name))).exits(0, &[]);
            continued += u32::from(rerun.stderr.contains("continuing after"));
            assert!(sandbox.files(&name) == sandbox.files("unbroken"), "{name}");
        }
    }
    assert!(continued > 0);
}

#[test]
fn tasks_that_choose_unlike_layouts_join() {
    let (sandbox, samples) = (Sandbox::new(), [heavy(0..100), light(100..1100)].concat());
    sandbox.write("in/a.jsonl", to_lines(&samples[..100]));
    sandbox.write("in/b.jsonl", to_lines(&samples[100..]));
    run_all(
        &sandbox,
        &["convert in -o ds --task 1/2", "convert in -o ds --task 0/2", "index ds", "verify ds --deep"],
    );
    assert_eq!(sandbox.json("info ds")["id"], sandbox.json("convert in -o whole")["id"]);
    assert!(sandbox.samples("ds --shuffle") == sandbox.samples("whole --shuffle"));
}
