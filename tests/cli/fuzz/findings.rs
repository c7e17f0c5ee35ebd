//! What fuzzing has found, each as the smallest input that shows it.

use serde_json::{Value, json};

use super::datasets::Parts;
use crate::support::Sandbox;

/// A dataset whose manifest has `column`, which no block has.
fn with_absent(column: Value) -> Sandbox {
    let sandbox = Sandbox::new();
    let add = |manifest: &mut Value| manifest["schema"]["columns"].as_array_mut().unwrap().push(column);
    Parts::of("reviews.jsonl").seal(&sandbox, "ds", add);
    sandbox
}

#[test]
fn a_type_of_a_huge_fixed_size_is_refused() {
    let list = |size: u32, item: Value| json!({"name": "added", "type": format!("fixed_size_list[{size}]"), "children": [item]});
    let scalar = |name: &str| json!({"name": "added", "type": name});
    for column in [
        scalar("fixed_size_binary[2147483647]"),
        list(2_147_483_647, list(0, scalar("null"))),
        list(0, list(1 << 20, list(1 << 20, scalar("int8")))),
    ] {
        with_absent(column).run_capped("cat ds").exits(1, &["manifest.json", "`added`", "fixed size"]);
    }
}

#[test]
fn nulls_that_would_take_gigabytes_are_refused_and_not_allocated() {
    let sandbox = with_absent(json!({"name": "added", "type": "fixed_size_binary[200000000]"}));
    sandbox.run("cat ds").exits(1, &["the nulls of `added`"]);
    assert_eq!(sandbox.samples("ds --columns id").len(), 12);
}
