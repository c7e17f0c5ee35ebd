//! Selecting, changing and erasing samples that have large values.

use std::sync::Arc;

use shardctl::arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use shardctl::{Dataset, WriteOptions, Writer};

use super::{MB, has, holds, mixed, noise, size_on_disk, with_dataset, without};
use crate::support::Sandbox;

/// Writes the dataset `name`, with `path` and the binary `column`.
fn write_values(sandbox: &Sandbox, name: &str, column: &str, rows: &[(&str, Option<&[u8]>)]) {
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0)));
    let values: ArrayRef = Arc::new(BinaryArray::from_iter(rows.iter().map(|row| row.1)));
    let mut writer = Writer::create(sandbox.path(name), WriteOptions::new()).unwrap();
    writer.write(&RecordBatch::try_from_iter([("path", paths), (column, values)]).unwrap()).unwrap();
    writer.finish().unwrap();
}

#[test]
fn a_selection_travels_and_is_compacted_without_the_chunks_of_other_samples() {
    let (sandbox, left) = (with_dataset(&mixed(), "--shard-size 2MB"), without(mixed(), &["a.mp4", "b.mp4"]));
    let only_in_b = &mixed()["b.mp4"][2_500_000..][..64];
    sandbox.run("remove ds --where path<'c'").ok();
    has(&sandbox, "ds", &left);
    sandbox.run("upload ds copy").ok();
    has(&sandbox, "copy", &left);
    assert!(holds(&sandbox, "ds", only_in_b) && !holds(&sandbox, "copy", only_in_b));
    sandbox.run("gc ds --compact --keep 1 --grace 0s").ok();
    has(&sandbox, "ds", &left);
    assert!(!holds(&sandbox, "ds", only_in_b) && sandbox.json("info ds")["dead_bytes"] == 0);
}

#[test]
fn erasing_wipes_the_chunks_that_no_other_sample_has() {
    let (sandbox, files) = (with_dataset(&mixed(), ""), mixed());
    sandbox.run("select ds --where path<'e' --name early").ok();
    for (name, own) in [("b.mp4", &files["b.mp4"][2_500_000..][..64]), ("g.mp4", &files["g.mp4"][..64])] {
        assert!(holds(&sandbox, "ds", own));
        let erased = sandbox.run(&format!("remove ds --where path='{name}' --erase")).exits(0, &[]);
        assert!(!holds(&sandbox, "ds", own) && !erased.stderr.contains("keeps some"));
    }
    has(&sandbox, "ds", &without(mixed(), &["b.mp4", "g.mp4"]));
    has(&sandbox, "ds@early", &without(mixed(), &["b.mp4", "e.mp4", "f.mp4", "g.mp4", "h.mp4"]));
    sandbox.run("remove ds --columns data --erase").ok();
    assert!(size_on_disk(&sandbox, "ds") < 50_000);
}

#[test]
fn an_update_replaces_large_and_small_values_by_either_kind() {
    let (mut edited, new) = (mixed()["b.mp4"].clone(), noise(9, 1_200_000));
    edited[MB] ^= 1;
    let rows = [
        ("a.mp4", Some(&new[..])),
        ("b.mp4", Some(&edited)),
        ("d.mp4", Some(b"")),
        ("f.mp4", None),
        ("g.mp4", Some(b"g")),
    ];
    let mut expected = mixed();
    expected.extend(rows.iter().filter_map(|(name, value)| Some((name.to_string(), (*value)?.to_vec()))));
    for tasks in [&[""][..], &["--task 0/2", "--task 1/2"]] {
        let sandbox = with_dataset(&mixed(), "");
        write_values(&sandbox, "new", "data", &rows);
        let before = size_on_disk(&sandbox, "ds");
        tasks.iter().for_each(|task| _ = sandbox.run(&format!("update ds new --on path {task}")).ok());
        sandbox.run("index ds").ok();
        has(&sandbox, "ds", &expected);
        assert!(size_on_disk(&sandbox, "ds") - before < 1_200_000 + 400_000 + (1 << 20));
    }
}

#[test]
fn an_added_column_has_large_values_and_takes_them_along_when_it_goes() {
    let (sandbox, preview) = (with_dataset(&mixed(), ""), noise(9, 2 * MB));
    sandbox.run("remove ds --where path='b.mp4'").ok();
    write_values(&sandbox, "new", "preview", &[("d.mp4", Some(&preview)), ("h.mp4", Some(b"small"))]);
    for task in 0..2 {
        sandbox.run(&format!("add-columns ds new --on path --task {task}/2")).ok();
    }
    sandbox.run("index ds").ok();
    has(&sandbox, "ds", &without(mixed(), &["b.mp4"]));
    let dataset = Dataset::open(sandbox.path("ds")).unwrap();
    let sizes = (0..7).map(|sample| dataset.open_value(sample, "preview").unwrap().map(|file| file.size()));
    assert!(sizes.eq([None, None, Some(2 * MB as u64), None, None, None, Some(5)]));
    assert_eq!(sandbox.json("info ds")["large_values"]["count"], 4);
    sandbox.run("remove ds --columns preview").ok();
    sandbox.run("gc ds --keep 1 --grace 0s").ok();
    has(&sandbox, "ds", &without(mixed(), &["b.mp4"]));
    assert!(!holds(&sandbox, "ds", &preview[..64]));
    sandbox.run("remove ds --columns path").ok();
    sandbox.run("verify ds --deep").ok();
}
