//! Manifests so large that their lists lie in pages.

use std::fs;

use crate::support::{Sandbox, documents, to_lines};

#[test]
fn a_paged_dataset_reads_appends_verifies_and_collects() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..3)));
    sandbox.run("convert in.jsonl -o one --block-size 1 --shard-size 1").ok();
    sandbox.run(&format!("index {} -o sixty", "one ".repeat(60))).ok();
    let info = sandbox.json(&format!("index {} -o ds", "sixty ".repeat(60)));
    // The fourth is empty, and records that the others repeat.
    assert_eq!((info["samples"].as_u64(), info["shards"].as_u64()), (Some(10_800), Some(4)));
    assert!(sandbox.read("ds/manifest.json").len() < 5000);
    let expected = |range: std::ops::Range<u64>| -> Vec<_> {
        range.flat_map(|at| documents(at % 3..at % 3 + 1)).collect()
    };
    assert_eq!(sandbox.samples("ds --range 1020..2050"), expected(1020..2050));
    assert_eq!(sandbox.samples("ds --shuffle --limit 5").len(), 5);

    let first = sandbox.files("ds/pages");
    sandbox.run("convert in.jsonl -o ds --append").ok();
    assert_eq!(sandbox.files("ds/pages").len(), first.len() + 2);
    sandbox.run("gc ds --keep 1").ok();
    assert_eq!(sandbox.files("ds/pages").len(), first.len());
    assert_eq!(sandbox.json("upload ds copy")["id"], sandbox.json("verify ds --deep")["id"]);
    assert_eq!(sandbox.samples("copy --range 10799.."), expected(10_799..10_803));

    let manifest: serde_json::Value = serde_json::from_slice(&sandbox.read("ds/manifest.json")).unwrap();
    let page = format!("pages/{}.json", manifest["pages"]["spans"][3]["hash"].as_str().unwrap());
    sandbox.flip_byte(&format!("ds/{page}"), 20);
    assert_eq!(sandbox.samples("ds --range 3000..3072"), expected(3000..3072));
    for command in ["cat ds --range 3072..3073", "verify ds --deep", "gc ds --keep 1 --grace 0s"] {
        sandbox.run(command).exits(1, &[&page]);
    }
    fs::remove_dir_all(sandbox.path("ds/pages")).unwrap();
    assert_eq!(sandbox.json("info ds")["samples"], 10_803);
}
