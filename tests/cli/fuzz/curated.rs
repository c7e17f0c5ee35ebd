//! Datasets in format 2 whose manifests or bitmaps are damaged, and have the right hashes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};
use shardctl::stream::{Checkpoint, Loader, StreamOptions};
use shardctl::{Dataset, ErrorKind};
use shardctl_format::{Content, Hash, Part, Schema};

use super::mutate::{self, pick};
use super::{fuzz, survive, survive_cleanly};
use crate::damage::forge_manifest;
use crate::frozen::format_2::{CHECKPOINTS, Run};
use crate::support::{Sandbox, to_lines};

const WORDS: &[&str] =
    &["", "..", "id", "label", "text", "score", "rest", "hashes", "tracks", "parts", "some"];
/// The keys that format 2 adds or reads anew.
const KEYS: [&str; 9] =
    ["tracks", "tracks", "tracks", "spans", "parts", "selection", "ancestors", "names", "schema"];

const COMMANDS: [&str; 20] = [
    "info ds",
    "cat ds --shuffle --batch-size 2",
    "cat ds --range 3..9 --columns score,text",
    "verify ds --quick",
    "diff sound ds",
    "upload ds copy",
    "upload ds sound --overwrite",
    "index ds sound -o joined",
    "convert ds -o again --where label>1",
    "convert in.jsonl -o ds --append",
    "convert in.jsonl -o ds --overwrite",
    "select ds --fraction 0.5",
    "split ds a=0.5 b=0.5 --stratify label",
    "dedup ds --on label --name unique",
    "add-columns ds notes.csv --on id",
    "update ds fixes.csv --on id",
    "remove ds --columns label",
    "remove ds --columns score",
    "remove ds --where id=2 --erase --cache-dir cache",
    "gc ds --compact --keep 1",
];

/// The inputs and a dataset `ds` with every feature, and a checkpoint of its first version.
static ORIGINAL: LazyLock<(BTreeMap<String, Vec<u8>>, Checkpoint)> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    let sample = |id: u64| json!({ "id": id, "label": id % 3, "text": format!("{id:600}") });
    sandbox.write("in.jsonl", to_lines(&Vec::from_iter((0..12).map(sample))));
    sandbox.write("scores.csv", "id,score\n1,5\n2,6\n9,7\n");
    sandbox.write("notes.csv", "id,note\n1,a\n");
    sandbox.write("fixes.csv", "id,label,score\n1,7,7\n");
    sandbox.run("convert in.jsonl -o ds --block-size 2KiB").ok();
    let loader = Loader::new(Dataset::open(sandbox.path("ds")).unwrap(), StreamOptions::new(2).shuffle(true));
    for command in [
        "remove ds --where id=4",
        "add-columns ds scores.csv --on id",
        "convert in.jsonl -o ds --append --layout rows",
        "select ds --where label<2 --name some",
        "remove ds --where id=7",
    ] {
        sandbox.run(command).ok();
    }
    (sandbox.files(""), loader.unwrap().checkpoint(0, 1))
});

fn lay_out(sandbox: &Sandbox) {
    for (name, bytes) in &ORIGINAL.0 {
        sandbox.write(name, bytes);
        name.strip_prefix("ds/").inspect(|name| sandbox.write(&format!("sound/{name}"), bytes));
    }
}

/// Changes the manifest of `dataset`, and works out its id and its hash afresh. Gives the new file.
fn reseal(sandbox: &Sandbox, dataset: &str, change: impl FnOnce(&mut Value)) -> Vec<u8> {
    forge_manifest(sandbox, dataset, |manifest| {
        change(manifest);
        let content = serde_json::from_value::<Content>(manifest.clone());
        let schema = serde_json::from_value::<Schema>(manifest["schema"].clone());
        let parts = serde_json::from_value::<Vec<Part>>(manifest.get("parts").cloned().unwrap_or(json!([])));
        if let (Ok(content), Ok(Ok(schema)), Ok(parts)) =
            (content, schema.map(|schema| Schema::new(schema.columns)), parts)
        {
            manifest["id"] = json!(content.id_with(&schema, &parts));
        }
    });
    sandbox.read(&format!("{dataset}/manifest.json"))
}

/// As [`reseal`], for the current version and its spare.
fn change_current(sandbox: &Sandbox, change: impl FnOnce(&mut Value)) {
    sandbox.write("ds/versions/000006.json", reseal(sandbox, "ds", change));
}

/// As [`reseal`], for the manifest that the name points at.
fn change_named(sandbox: &Sandbox, change: impl FnOnce(&mut Value)) {
    change_current(sandbox, |current| {
        let file = |hash: &Value| format!("ds/pages/{}.manifest", hash.as_str().unwrap());
        let target = &mut current["names"]["some"];
        sandbox.write("named/manifest.json", sandbox.read(&file(&target["hash"])));
        let bytes = reseal(sandbox, "named", change);
        let named: Value = serde_json::from_slice(&bytes).unwrap();
        sandbox.write(&file(&named["hash"]), bytes);
        ["hash", "id", "samples"].into_iter().for_each(|key| target[key] = named[key].clone());
    });
}

fn mutate_manifest(random: &mut Rng, manifest: &mut Value) {
    for _ in 0..random.u8(1..3) {
        let key = *pick(random, &KEYS);
        manifest.get_mut(key).into_iter().for_each(|value| mutate::value(random, value, WORDS));
    }
}

/// What passes `verify --deep` must read as it did, and [`COMMANDS`] and a checkpoint must survive the rest.
fn use_it(sandbox: &Sandbox, random: &mut Rng, version: &str) {
    let verified = survive_cleanly(sandbox, &format!("verify ds{version} --deep --json"));
    let read = survive_cleanly(sandbox, &format!("cat ds{version}"));
    if verified.code == 0 {
        let sound = format!("sound{version}");
        let is_same = verified.json()["id"] == sandbox.json(&format!("info {sound}"))["id"];
        let samples = crate::support::parse_lines(&read.ok());
        assert!(!is_same || samples == sandbox.samples(&sound));
    }
    let options = StreamOptions::new(2).resume(ORIGINAL.1.clone()).follow(true);
    let loader = Dataset::open(sandbox.path(&format!("ds{version}")))
        .and_then(|dataset| Loader::new(dataset, options));
    if let Ok(Ok(stream)) = loader.map(|loader| loader.start()) {
        for error in stream.take(20).filter_map(Result::err) {
            assert!(!error.to_string().contains("cannot be decoded"), "{error}");
        }
    }
    for _ in 0..3 {
        let command = *pick(random, &COMMANDS);
        let reads_name =
            !command.contains("-o ds") && !command.contains("erase") && !command.starts_with("gc");
        survive_cleanly(
            sandbox,
            &command.replacen(" ds", &format!(" ds{}", if reads_name { version } else { "" }), 1),
        );
    }
}

#[test]
fn an_undamaged_dataset_is_put_together_again() {
    for command in COMMANDS.iter().chain(&["cat ds@some", "verify ds@some --deep"]) {
        let sandbox = Sandbox::new();
        lay_out(&sandbox);
        change_named(&sandbox, |_| ());
        survive(&sandbox, command).ok();
    }
}

#[test]
fn a_damaged_manifest() {
    fuzz(|sandbox, random| {
        lay_out(sandbox);
        let is_named = random.u8(..4) == 0;
        let change = |manifest: &mut Value| mutate_manifest(random, manifest);
        if is_named {
            change_named(sandbox, change)
        } else {
            change_current(sandbox, change)
        }
        use_it(sandbox, random, if is_named { "@some" } else { "" });
    });
}

#[test]
fn a_damaged_bitmap() {
    fuzz(|sandbox, random| {
        lay_out(sandbox);
        change_current(sandbox, |manifest| {
            let place = *pick(
                random,
                &["/selection/0", "/selection/0", "/ancestors/0/removed/0", "/ancestors/3/removed/0"],
            );
            let page = manifest.pointer_mut(place).unwrap();
            let file = |page: &Value| format!("ds/pages/{}.bitmap", page["hash"].as_str().unwrap());
            let mut bytes = sandbox.read(&file(page));
            mutate::binary(random, &mut bytes);
            (page["hash"], page["size"]) = (json!(Hash::of(&bytes)), json!(bytes.len()));
            sandbox.write(&file(page), bytes);
        });
        use_it(sandbox, random, "");
    });
}

#[test]
fn a_damaged_checkpoint_with_stages_or_ancestors() {
    fuzz(|_, random| {
        let mut run = Run::named(pick::<&str>(random, &CHECKPOINTS));
        mutate::value(random, &mut run.checkpoint, WORDS);
        let (follow, reweigh) = (random.bool(), random.bool());
        match run.resume(|options| options.follow(follow).reweigh(reweigh)) {
            Ok(loader) => {
                let batches = loader.start().unwrap().take(20).map(Result::unwrap);
                assert_eq!(batches.count() as u64, loader.batches(loader.first_epoch()).min(20));
            }
            Err(error) => {
                assert!(
                    error.kind() == ErrorKind::Usage
                        || !matches!(run.checkpoint["order"].as_u64(), Some(1 | 2)),
                    "{error}"
                );
            }
        }
    });
}
