use serde_json::{Value, json};

use super::steps::{SMALL, convert, edit, number};
use crate::support::{Sandbox, documents};

fn samples(found: &Value) -> [u64; 3] {
    ["shared_samples", "added_samples", "removed_samples"].map(|key| number(&found[key]))
}

#[test]
fn samples_are_counted_exactly_and_bytes_by_block() {
    let (sandbox, mut edited) = (Sandbox::new(), documents(0..3000));
    convert(&sandbox, "old", &edited, SMALL);
    edit(&mut edited, 1);
    edited.extend(documents(5..8));
    convert(&sandbox, "new", &edited, SMALL);
    let (exact, quick) = (sandbox.json("diff old new"), sandbox.json("diff old new --quick"));
    assert_eq!(samples(&exact), [2990, 14, 10]);
    assert_eq!(samples(&sandbox.json("diff new old")), [2990, 10, 14]);
    assert!((2500..2990).contains(&samples(&quick)[0]));
    assert!(number(&exact["shared_bytes"]) > 5 * number(&exact["added_bytes"]));
}

#[test]
fn layout_order_and_columns_are_told_apart() {
    let (sandbox, mut reversed) = (Sandbox::new(), documents(0..500));
    convert(&sandbox, "old", &reversed, SMALL);
    convert(&sandbox, "relaid", &reversed, "--level 7");
    reversed.reverse();
    convert(&sandbox, "reversed", &reversed, SMALL);
    convert(&sandbox, "other", &[json!({ "id": "a", "label": 1 })], "");
    let relaid = sandbox.json("diff old relaid");
    assert!(relaid["same"] == true && relaid["shared_bytes"] == 0 && samples(&relaid) == [500, 0, 0]);
    sandbox.run("diff old reversed").exits(0, &["the same samples in another order"]);
    sandbox.run("diff old other").exits(0, &["added: label", "removed: text", "retyped: id"]);
}
