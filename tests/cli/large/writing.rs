//! Chunks change no id, and are stored and sent once.

use std::fs;

use super::{Files, MB, has, mixed, noise, size_on_disk, with_dataset, write_folder};
use crate::buckets::Bucket;
use crate::support::Sandbox;

#[test]
fn chunks_change_no_id_and_equal_ones_are_stored_once() {
    let sandbox = with_dataset(&mixed(), "--shard-size 2MB");
    has(&sandbox, "ds", &mixed());
    let (info, rows) =
        (sandbox.json("info ds"), sandbox.json("convert in --format files -o rows --layout rows"));
    assert_eq!((&info["id"], &rows["format_version"]), (&rows["id"], &1.into()));
    assert!(rows.get("large_values").is_none());
    let large = |key: &str| info["large_values"][key].as_u64().unwrap() as usize;
    assert_eq!((large("count"), large("bytes")), (4, 7_500_000 + (1 << 20) + 1));
    assert!((1_800_000..=2 * MB + 2000).contains(&large("saved_bytes")), "{info}");
    assert!(size_on_disk(&sandbox, "ds") + 1_700_000 < size_on_disk(&sandbox, "rows"));
    assert!(
        info["columns"][1]["stored_bytes"].as_u64().unwrap() > 6 * MB as u64 && info["dead_bytes"] == 0,
        "{info}"
    );
    sandbox.run("info ds").exits(0, &["4 large values", "sharing saved 1."]);
    assert_eq!(sandbox.json("diff ds rows")["same"], true);

    sandbox.run("convert in --format files -o again --shard-size 2MB --threads 5").ok();
    assert!(sandbox.files("again") == sandbox.files("ds"));
    // A dataset in rows stays readable for the releases that read it today.
    for command in ["convert in --format files -o rows --append", "upload ds rows --overwrite"] {
        sandbox.run(command).ok();
        assert_eq!(sandbox.json("info rows")["format_version"], 1);
    }
    has(&sandbox, "rows", &mixed());
}

#[test]
fn a_large_value_after_many_small_ones_needs_no_track() {
    let mut files = Files::from_iter((0..9).map(|number| (format!("{number}.bin"), noise(number, 300))));
    files.insert("z.bin".into(), noise(9, 2 * MB));
    let sandbox = with_dataset(&files, "--shard-size 2KB");
    assert!(!String::from_utf8(sandbox.read("ds/manifest.json")).unwrap().contains("tracks"));
    has(&sandbox, "ds", &files);
    let selected = sandbox.json("select ds --where path>'5' --name late");
    assert_eq!(selected["id"], sandbox.json("convert ds --where path>'5' -o late --layout rows")["id"]);
    files.insert("z.bin".into(), noise(10, 2 * MB));
    write_folder(&sandbox, "in", &files);
    sandbox.run("convert in --format files -o other --shard-size 2KB").ok();
    assert_eq!(sandbox.json("diff ds other")["shared_samples"], 9);
}

/// A checkpoint of 50 tensors, of which the one at `changed` has other values.
fn checkpoint(name: &str, changed: usize) -> Files {
    let mut bytes = noise(1, 50 * 400_000);
    bytes[changed * 400_000..][..400_000].copy_from_slice(&noise(2, 400_000));
    [(name.to_owned(), bytes)].into()
}

#[test]
fn a_checkpoint_costs_what_differs_from_the_last_whether_it_is_appended_or_replaces_it() {
    let (first, mut second) = (checkpoint("step-1.safetensors", 0), checkpoint("step-2.safetensors", 0));
    second.values_mut().for_each(|bytes| bytes[8_000_000..8_400_000].copy_from_slice(&noise(3, 400_000)));
    for mode in ["--append", "--overwrite"] {
        let sandbox = with_dataset(&first, "");
        let before = size_on_disk(&sandbox, "ds");
        write_folder(&sandbox, "in", &second);
        let summary = sandbox.json(&format!("convert in --format files -o ds {mode}"));
        assert!(size_on_disk(&sandbox, "ds") - before < 400_000 + 3 * (128 << 10));
        assert!(summary["large_values"]["reused_bytes"].as_u64().unwrap() > 19 * MB as u64, "{summary}");
        let kept = first.clone().into_iter().filter(|_| mode == "--append");
        has(&sandbox, "ds", &kept.chain(second.clone()).collect());
    }
}

#[test]
fn a_damaged_chunk_is_never_reused() {
    for mode in ["--append", "--overwrite"] {
        let sandbox = with_dataset(&[("a.bin".into(), noise(1, 2 * MB))].into(), "");
        sandbox.flip_byte(sandbox.shards("ds").last().unwrap(), MB);
        let files = [("b.bin".into(), noise(1, 2 * MB))].into();
        write_folder(&sandbox, "in", &files);
        sandbox.run(&format!("convert in --format files -o ds {mode}")).ok();
        sandbox.run("select ds --where path='b.bin' --name new").ok();
        has(&sandbox, "ds@new", &files);
    }
}

#[test]
fn an_insertion_and_a_rename_upload_only_the_chunks_around_it() {
    let (bucket, mut video) = (Bucket::new(), noise(1, 20 * MB));
    let sent = |command: &str| {
        bucket.proxy.take_log();
        bucket.run(command).ok();
        bucket.proxy.take_log().iter().map(|request| request.sent).sum::<u64>() as usize
    };
    bucket.sandbox.write("1/old.mp4", &video);
    assert!(sent("convert 1 --format files -o s3:ds --shard-size 8MB") > 20 * MB);
    video.splice(7 * MB..7 * MB, *b"four");
    bucket.sandbox.write("2/new.mp4", &video);
    bucket.run("convert 2 --format files -o local").ok();
    let planned = bucket.json("upload local s3:ds --overwrite --dry-run")["uploaded_bytes"].as_u64().unwrap();
    assert!((32 << 10..MB / 2).contains(&sent("upload local s3:ds --overwrite")) && planned < MB as u64 / 2);
    video.drain(15 * MB..15 * MB + 9);
    bucket.sandbox.write("3/last.mp4", &video);
    assert!(sent("convert 3 --format files -o s3:ds --overwrite") < MB / 2);
    bucket.run("download s3:ds copy").ok();
    has(&bucket.sandbox, "copy", &[("last.mp4".into(), video)].into());
}

#[test]
fn tasks_and_joins_keep_large_values_and_their_shards_rebuild_the_manifest() {
    let sandbox = Sandbox::new();
    write_folder(&sandbox, "in", &mixed());
    for task in 0..3 {
        sandbox.run(&format!("convert in --format files -o ds --shard-size 2MB --task {task}/3")).ok();
    }
    let id = sandbox.json("index ds")["id"].clone();
    has(&sandbox, "ds", &mixed());
    assert_eq!(sandbox.json("index ds ds -o twice")["samples"], 16);
    has(&sandbox, "twice", &mixed());
    fs::remove_file(sandbox.path("ds/manifest.json")).unwrap();
    ["ds/versions", "ds/pages"].iter().for_each(|folder| fs::remove_dir_all(sandbox.path(folder)).unwrap());
    assert_eq!(sandbox.json("index ds")["id"], id);
    has(&sandbox, "ds", &mixed());
}

#[test]
fn a_run_that_is_cut_off_inside_a_value_goes_on_there() {
    let mut files = mixed();
    files.insert("b2.mp4".into(), [noise(8, 10 * MB), noise(8, 8 * MB)].concat());
    let convert = "convert in --format files --shard-size 1MB -o";
    let sandbox = with_dataset(&files, "--shard-size 1MB");
    for lost in [1, 7, 16] {
        // A commit that fails leaves all shards and their records.
        let name = format!("cut{lost}");
        fs::create_dir_all(sandbox.path(&name)).unwrap();
        sandbox.write(&format!("{name}/pages"), "in the way");
        assert_ne!(sandbox.run(&format!("{convert} {name}")).code, 0);
        fs::remove_file(sandbox.path(&format!("{name}/pages"))).unwrap();
        sandbox.shards(&name)[lost..].iter().for_each(|shard| fs::remove_file(sandbox.path(shard)).unwrap());
        sandbox.run(&format!("{convert} {name}")).exits(0, &["continuing after"]);
        assert!(sandbox.files(&name) == sandbox.files("ds"), "{lost}");
    }
}
