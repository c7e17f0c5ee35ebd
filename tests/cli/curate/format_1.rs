//! Curating copies of the datasets in `fixtures/format-1`.

use serde_json::{Value, json};

use super::{copy_folder, dataset_id, heavy, run_all};
use crate::support::{Sandbox, fixture, to_lines};

fn copy_of(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    copy_folder(&sandbox, fixture("format-1").join(name).to_str().unwrap(), "ds");
    sandbox
}

#[test]
fn it_is_curated_without_a_shard_being_rewritten() {
    let sandbox = copy_of("versions");
    let (samples, earlier, shards) =
        (sandbox.samples("ds"), sandbox.samples("ds@2"), sandbox.files("ds/shards"));
    sandbox.write(
        "ranks.csv",
        "id,rank
-1,7
",
    );
    sandbox.run("tag ds@2 old").exits(0, &["format 2", "earlier releases"]);
    run_all(&sandbox, &["split ds a=0.5 b=0.5", "dedup ds --name unique", "remove ds --where id%3=0"]);
    run_all(&sandbox, &["add-columns ds ranks.csv --on id", "verify ds --deep"]);
    let mut left = samples.clone();
    left.retain(|sample| sample["id"].as_i64().unwrap() % 3 != 0);
    left.iter_mut().for_each(|sample| sample["rank"] = json!((sample["id"] == -1).then_some(7)));
    assert_eq!(sandbox.samples("ds"), left);
    assert_eq!((sandbox.samples("ds@old"), sandbox.samples("ds@3")), (earlier, samples));
    let now = sandbox.files("ds/shards");
    assert!(shards.iter().all(|(name, bytes)| now[name] == *bytes));
}

#[test]
fn it_stays_format_1_until_something_needs_more() {
    let sandbox = copy_of("versions");
    sandbox.write("long.jsonl", to_lines(&heavy(1000..1050)));
    for command in [
        "convert long.jsonl -o ds --append",
        "gc ds --compact --keep 1",
        "convert long.jsonl -o ds --overwrite",
    ] {
        sandbox.run(command).ok();
        assert_eq!(sandbox.json("info ds")["format_version"], 1, "{command}");
    }
    sandbox.run("tag ds long").ok();
    assert_eq!(sandbox.json("info ds")["format_version"], 2);
}

#[test]
fn columns_of_every_type_survive_every_edit() {
    let sandbox = copy_of("types");
    let (mut samples, id) = (sandbox.samples("ds"), dataset_id(&sandbox, "ds"));
    let numbers = Vec::from_iter((0..samples.len()).map(|number| json!({ "row_number": number })));
    let columns = Vec::from_iter(samples[0].as_object().unwrap().keys().cloned());
    sandbox.write("numbers.jsonl", to_lines(&numbers));
    run_all(&sandbox, &["add-columns ds numbers.jsonl", "convert ds -o keyed --fold"]);
    assert_eq!(sandbox.json("remove ds --columns row_number --dry-run")["id"], id);

    // They are added to a dataset, written over themselves, and stored apart.
    run_all(&sandbox, &["convert numbers.jsonl -o added", "add-columns added keyed --on row_number"]);
    assert_eq!(sandbox.json("update added keyed --on row_number")["new_version"], false);
    for some in columns.chunks(16) {
        let apart =
            sandbox.json(&format!("convert keyed -o apart --overwrite --separate {}", some.join(",")));
        assert_eq!(apart["id"], dataset_id(&sandbox, "keyed"));
        assert_eq!(sandbox.samples("apart"), sandbox.samples("keyed"));
    }
    samples.iter_mut().zip(0..).for_each(|(sample, number)| sample["row_number"] = Value::from(number));
    samples.remove(1);
    for name in ["ds", "keyed", "added", "apart"] {
        sandbox.run(&format!("remove {name} --where row_number=1 --erase --cache-dir cache")).ok();
        assert_eq!(sandbox.samples(name), samples, "{name}");
        run_all(&sandbox, &[&format!("verify {name} --deep"), &format!("gc {name} --compact --keep 1")]);
        assert_eq!(sandbox.samples(name), samples, "{name}");
        sandbox.run(&format!("verify {name} --deep")).ok();
    }
}
