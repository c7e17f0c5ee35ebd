//! Keys and column names become paths in a tar.

use serde_json::{Value, json};

use super::with_samples;
use crate::support::{Sandbox, documents};

fn member_names(sandbox: &Sandbox) -> Vec<String> {
    let tar = sandbox.read("out.tar");
    let name =
        |member: std::io::Result<tar::Entry<_>>| String::from_utf8(member.unwrap().path_bytes().into());
    tar::Archive::new(&tar[..]).entries().unwrap().map(name).map(Result::unwrap).collect()
}

#[track_caller]
fn is_refused(samples: &[Value], texts: &[&str]) {
    let sandbox = with_samples(samples);
    sandbox.run("export data -o out.tar").exits(1, texts);
    assert!(!sandbox.path("out.tar").exists());
}

#[test]
fn keys_are_kept_exactly_and_nulls_have_no_member() {
    let long = format!("{}/{}", "é".repeat(120), "k".repeat(150));
    let keys = ["./a", "set.v2/owl", &long, "__a__", "./a"];
    let sandbox = with_samples(&keys.map(|key| json!({ "__key__": key, "seg.txt": key, "cls": null })));
    sandbox.run("export data -o out.tar").ok();
    assert_eq!(member_names(&sandbox), keys.map(|key| format!("{key}.seg.txt")));
}

#[test]
fn without_keys_samples_go_by_their_numbers_in_the_dataset() {
    let sandbox = with_samples(&documents(0..200));
    sandbox.run("export data -o out.tar --range 150..152 --columns text").ok();
    assert_eq!(member_names(&sandbox), ["000000150.text", "000000151.text"]);
}

#[test]
fn a_key_that_would_leave_the_folder_or_change_is_refused() {
    let keys = [
        "../up",
        "a/../../up",
        "/etc/x",
        "C:/x",
        "c:x",
        "..",
        "a//b",
        "a/",
        "",
        "..\\up",
        "a.b",
        "a\0b",
        "a\nb",
        "__x__/a",
        "__MACOSX/a",
    ];
    for key in keys.map(Value::from).into_iter().chain([Value::Null, "k".repeat(5000).into()]) {
        let samples = [json!({ "__key__": "fine", "txt": "a" }), json!({ "__key__": key, "txt": "b" })];
        is_refused(&samples, &["sample 1, column `__key__`", "--columns"]);
    }
    is_refused(&[json!({ "__key__": 1.5, "txt": "a" })], &["column `__key__`", "float64"]);
    is_refused(&[json!({ "__key__": "__a", "b__": "c" })], &["sample 0", "pass over"]);
}

#[test]
fn neighbours_with_one_key_are_refused_even_across_parts() {
    let sandbox = with_samples(&["a", "b", "./b"].map(|key| json!({ "__key__": key, "txt": key })));
    for flags in ["", "--part-size 1"] {
        sandbox
            .run(&format!("export data -o out --format webdataset {flags}"))
            .exits(1, &["sample 2", "merge"]);
    }
    sandbox.run("export data -o out.tar --columns txt").ok();
}

#[test]
fn a_name_that_is_no_field_is_refused() {
    for name in ["x/../../up", "a\\b", "", "__url__", "__KEY__", "TXT"] {
        is_refused(&[json!({ "txt": "a", name: "b" })], &[&format!("column `{name}`")]);
    }
    with_samples(&[json!({ "Title": "a" })]).run("export data -o out.tar").exits(0, &["lower case: `Title`"]);
}

#[test]
fn columns_that_lose_their_type_are_named() {
    let sandbox = with_samples(&[json!({ "id": "7", "cls": 7, "a.txt": "b", "json": [1], "score": 0.5 })]);
    sandbox.run("export data -o out.tar").exits(0, &["another type: `id`, `score`\n"]);
    sandbox.run("convert out.tar -o back").ok();
    assert_eq!(
        sandbox.samples("back --columns cls,a.txt,json"),
        sandbox.samples("data --columns cls,a.txt,json")
    );
}

#[test]
fn a_sample_of_nulls_is_refused_rather_than_lost() {
    is_refused(&[json!({ "txt": "a" }), json!({ "txt": null })], &["sample 1, column `txt`"]);
}
