//! `export --format files`.

use serde_json::json;

use crate::support::{Sandbox, to_lines};

#[test]
fn a_folder_comes_back_byte_for_byte() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    for (number, name) in
        ["cat/1.png", "cat/young/é 2.PNG", "dog/a\\b.jpg", "empty", "x.json"].iter().enumerate()
    {
        let size = [3, 200_000, 10, 0, 70][number];
        sandbox.write(&format!("in/{name}"), Vec::from_iter((0..size).map(|_| random.u8(..))));
    }
    sandbox.run("convert in -o data --format files").ok();
    let summary = sandbox.json("export data -o out --format files");
    assert_eq!(summary, json!({"format": "files", "samples": 5, "files": 5, "bytes": 200_083}));
    assert_eq!(sandbox.files("out"), sandbox.files("in"));
    assert!(!sandbox.path("out/.shardctl-unfinished").exists());

    sandbox.write("out/cat/1.png", "changed");
    sandbox.run("export data -o out --format files").exits(2, &["not empty", "--overwrite"]);
    sandbox.run("export data -o out --format files --overwrite").ok();
    assert_eq!(sandbox.files("out"), sandbox.files("in"));
    sandbox.run("export data -o some --format files --range 3..").ok();
    assert_eq!(Vec::from_iter(sandbox.files("some").into_keys()), ["empty", "x.json"]);
    sandbox.run("export data -o none --format files --columns path").exits(2, &["one of bytes"]);
}

#[test]
fn keyed_samples_give_a_file_for_each_value() {
    let sandbox = Sandbox::new();
    let samples =
        [json!({"__key__": "./a/1", "txt": "one", "cls": 3}), json!({"__key__": "2", "txt": "two"})];
    sandbox.write("in.jsonl", to_lines(&samples));
    sandbox.run("convert in.jsonl -o data").ok();
    sandbox.run("export data -o out --format files").ok();
    let expected = [("2.txt", "two"), ("a/1.cls", "3"), ("a/1.txt", "one")];
    assert_eq!(sandbox.files("out"), expected.map(|(name, text)| (name.into(), text.into())).into());
}

#[test]
fn paths_that_escape_or_collide_are_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    sandbox.write("schema.json", r#"{"path": "string", "data": "binary"}"#);
    let export = |path: serde_json::Value, flags: &str| {
        let samples = [json!({"path": "ok/a", "data": "AQ=="}), json!({"path": path, "data": "Ag=="})];
        sandbox.write("in.jsonl", to_lines(&samples));
        sandbox.run("convert in.jsonl -o data --schema schema.json --overwrite").ok();
        sandbox.run(&format!("export data -o deep/out --format files {flags}"))
    };
    for (path, cause) in [
        (json!("../x"), "leads out"),
        (json!("a\\..\\..\\x"), "leads out"),
        (json!(sandbox.path("deep/x")), "leads out"),
        (json!(""), "plain path"),
        (json!("a//b"), "plain path"),
        (json!("a\0"), "plain path"),
        (json!("n".repeat(256)), "too long"),
        (json!(null), "null"),
        (json!("./ok/a"), "`ok/a` is also that of sample 0"),
        (json!("ok"), "`ok` is a folder"),
    ] {
        export(path, "").exits(1, &["sample 1, column `path`", cause]);
        assert!(sandbox.files("deep").is_empty());
    }
    sandbox.write("elsewhere/kept", "");
    std::fs::create_dir_all(sandbox.path("deep/out")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("elsewhere"), sandbox.path("deep/out/link")).unwrap();
    export(json!("link/x"), "--overwrite").exits(2, &["`link` is a file or a link"]);
    assert_eq!(sandbox.files("elsewhere").len(), 1);
}
