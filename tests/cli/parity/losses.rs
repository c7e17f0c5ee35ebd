//! Reading and repairing a dataset that has lost files.

use std::io::{Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex};

use serde_json::json;
use shardctl::arrow_array::RecordBatch;
use shardctl::{Dataset, OpenOptions};

use super::{garble, is_protected, lose, parity_files, protected};
use crate::large::noise;
use crate::support::{Sandbox, documents, parse_lines, to_lines};

/// `ds`, and the warnings that its readers give.
fn open(sandbox: &Sandbox) -> (Dataset, Arc<Mutex<Vec<String>>>) {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let heard = warnings.clone();
    let options = OpenOptions::new().on_warning(move |text| heard.lock().unwrap().push(text.to_owned()));
    (options.open(sandbox.path("ds")).unwrap(), warnings)
}

fn scan(dataset: &Dataset) -> Vec<RecordBatch> {
    dataset.scan().batches().unwrap().map(Result::unwrap).collect()
}

#[test]
fn any_two_of_eighteen_files_may_be_lost() {
    let sandbox = Sandbox::new();
    for start in 0..16 {
        sandbox.write("in.jsonl", to_lines(&documents(start * 20..start * 21 + 1)));
        sandbox.run("convert in.jsonl -o ds --append --layout rows").ok();
    }
    sandbox.run("protect ds").ok();
    let (files, intact) = ([sandbox.shards("ds"), parity_files(&sandbox)].concat(), sandbox.files("ds"));
    assert_eq!((files.len(), parity_files(&sandbox).len()), (18, 2));
    let expected = scan(&open(&sandbox).0);
    for (one, other) in (0..18).flat_map(|one| (0..one).map(move |other| (one, other))) {
        let pair = [&files[one], &files[other]];
        pair.iter().for_each(|file| lose(&sandbox, file));
        let (dataset, warnings) = open(&sandbox);
        assert!(scan(&dataset) == expected, "{pair:?}");
        assert_eq!(warnings.lock().unwrap().len(), usize::from(one < 16) + usize::from(other < 16));
        if other + 1 == one && one % 4 < 2 {
            assert_eq!(sandbox.json("verify ds --repair")["repaired"].as_array().unwrap().len(), 2);
            assert!(sandbox.files("ds") == intact, "{pair:?}");
        }
        pair.iter().for_each(|file| sandbox.write(file, &intact[&file[3..]]));
    }
}

#[test]
fn every_reader_goes_on_through_every_kind_of_loss() {
    let samples = documents(0..500);
    let sandbox = protected(&samples, "");
    let (shards, intact) = (sandbox.shards("ds"), sandbox.files("ds"));
    let (shuffled, taken) =
        (sandbox.samples("ds --shuffle"), open(&sandbox).0.lookup().take(&[499, 150, 3]).unwrap());
    let cut = |sandbox: &Sandbox, file: &str| sandbox.write(file, &sandbox.read(file)[..9000]);
    let flip = |sandbox: &Sandbox, file: &str| sandbox.flip_byte(file, 9000);
    let harms: [fn(&Sandbox, &str); 4] = [lose, garble, cut, flip];
    for (harm, other) in harms.iter().zip(harms.iter().cycle().skip(1)) {
        harm(&sandbox, &shards[1]);
        other(&sandbox, &shards[2]);
        let read = sandbox.run("cat ds").exits(0, &[&shards[1], &shards[2], "verify --repair"]);
        assert_eq!((parse_lines(&read.stdout), read.stderr.lines().count()), (samples.clone(), 2));
        assert_eq!(sandbox.samples("ds@1 --shuffle"), shuffled);
        assert_eq!(open(&sandbox).0.lookup().take(&[499, 150, 3]).unwrap(), taken);
        let _ = ["out", "copy"].map(|folder| std::fs::remove_dir_all(sandbox.path(folder)));
        sandbox.run("export ds -o out --format parquet").ok();
        sandbox.run("upload ds copy").exits(0, &["parity is not copied"]);
        assert!(sandbox.files("copy/shards").values().eq(shards.iter().map(|shard| &intact[&shard[3..]])));

        sandbox.run("verify ds --deep").exits(1, &[&shards[1][3..], &shards[2][3..], "--repair restores"]);
        sandbox.run("verify ds --repair").exits(0, &[": repaired"]);
        assert!(sandbox.files("ds") == intact);
    }
}

#[test]
fn large_values_are_read_through_a_loss() {
    let (sandbox, video) = (Sandbox::new(), noise(1, 3_000_000));
    sandbox.write("in/take.mp4", &video);
    sandbox.write("in/other.mp4", noise(2, 1_500_000));
    sandbox.run("convert in --format files -o ds --shard-size 1MB").ok();
    sandbox.run("protect ds").ok();
    let (intact, mut shards) = (sandbox.files("ds"), sandbox.shards("ds"));
    shards.sort_by_key(|shard| std::cmp::Reverse(intact[&shard[3..]].len()));
    lose(&sandbox, &shards[0]);
    garble(&sandbox, &shards[1]);
    let (mut value, mut bytes) = (open(&sandbox).0.open_value(1, "data").unwrap().unwrap(), Vec::new());
    value.seek(SeekFrom::Start(77)).unwrap();
    value.read_to_end(&mut bytes).unwrap();
    assert!(bytes == video[77..]);
    sandbox.run("verify ds --repair").ok();
    assert!(sandbox.files("ds") == intact);
}

#[test]
fn more_loss_than_the_parity_covers_names_the_samples() {
    let sandbox = protected(&documents(0..500), "");
    let (shards, intact) = (sandbox.shards("ds"), sandbox.files("ds"));
    let harms: [fn(&Sandbox, &str); 2] = [lose, garble];
    for (harm, is_missing) in harms.into_iter().zip([true, false]) {
        shards[..3].iter().for_each(|shard| harm(&sandbox, shard));
        let damaged = sandbox.files("ds");
        let report = sandbox.run("verify ds --repair --json").exits(1, &["cannot be repaired"]).json();
        assert!(sandbox.files("ds") == damaged);
        // Of a file that is there, only the first block is tried.
        let end =
            if is_missing { format!("{})", report["problems"][0]["samples"]["end"]) } else { String::new() };
        let place = format!("{} (samples 0..{end}", shards[0]);
        sandbox.run("cat ds").exits(1, &[&place, "lost more than the parity covers"]);
        shards[..3].iter().for_each(|shard| sandbox.write(shard, &intact[&shard[3..]]));
    }
    shards[..3].iter().for_each(|shard| sandbox.flip_byte(shard, 100));
    sandbox.run("cat ds").exits(1, &["(samples 0..", "lost more than the parity covers"]);
}

#[test]
fn damage_in_different_places_does_not_add_up() {
    let samples = documents(0..500);
    let sandbox = protected(&samples, "--parity 1");
    let intact = sandbox.files("ds");
    sandbox.shards("ds").iter().zip([20, 8000, 16_000]).for_each(|(shard, at)| sandbox.flip_byte(shard, at));
    assert_eq!(sandbox.samples("ds"), samples);
    sandbox.run("verify ds --repair").ok();
    assert!(sandbox.files("ds") == intact);
}

#[test]
fn damaged_parity_is_found_and_made_again() {
    let samples = documents(0..300);
    let sandbox = protected(&samples, "");
    let (files, intact) = (parity_files(&sandbox), sandbox.files("ds"));
    garble(&sandbox, &files[0]);
    sandbox.run("verify ds --quick").ok();
    sandbox.run("verify ds").exits(1, &[&files[0][3..], "does not match its hash"]);
    lose(&sandbox, &sandbox.shards("ds")[0]);
    assert_eq!(sandbox.samples("ds"), samples);
    sandbox.run("verify ds --repair").ok();

    let page = format!("ds/pages/{}", sandbox.files("ds/pages").into_keys().next().unwrap());
    for file in [&files[1], &page] {
        lose(&sandbox, file);
        sandbox.run("verify ds --quick").exits(1, &[&file[3..], "the file is missing"]);
        assert_eq!(sandbox.json("protect ds")["version"], json!(2));
        assert!(sandbox.files("ds") == intact);
    }
    is_protected(&sandbox);
}

#[test]
fn a_copy_and_the_parity_repair_together() {
    let sandbox = protected(&documents(0..500), "--parity 1");
    let (shards, intact) = (sandbox.shards("ds"), sandbox.files("ds"));
    sandbox.run("upload ds copy").ok();
    for file in [&shards[0], &shards[1], &shards[1].replacen("ds/", "copy/", 1)] {
        lose(&sandbox, file);
    }
    sandbox.run("verify ds --repair-from copy").ok();
    assert!(sandbox.files("ds") == intact);
    sandbox.run("verify copy --repair").exits(1, &["only a shard that has parity"]);
}
