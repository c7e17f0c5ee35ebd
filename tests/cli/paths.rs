//! Every flag that takes a column path takes it in both spellings.

use serde_json::json;

use crate::support::{Sandbox, to_lines};

/// The ids of the samples that `command` keeps. It is given `value` as its last argument.
#[track_caller]
fn kept(sandbox: &Sandbox, command: &str, value: &str) -> Vec<u64> {
    let mut command = sandbox.command(command);
    crate::support::Output::from(command.arg(value).output().unwrap()).ok();
    sandbox.samples("out").iter().map(|sample| sample["id"].as_u64().unwrap()).collect()
}

const WHERE: &str = "convert in.jsonl -o out --overwrite --where";
const ON: &str = "dedup in.jsonl -o out --overwrite --on";

#[test]
fn both_spellings_name_the_same_value_in_both_flags() {
    let sandbox = Sandbox::new();
    let sample = |id, first, second| json!({ "id": id, "data": [{ "a b": [0, first] }, { "say": second }] });
    sandbox.write("in.jsonl", to_lines(&[sample(0, 5, "x"), sample(1, 5, "y"), sample(2, 6, "y")]));
    for path in ["data.1.say", "data[2].say", "data[2]['say']", r#""data".1."say""#] {
        assert_eq!(kept(&sandbox, ON, path), [0, 1], "{path}");
        assert_eq!(kept(&sandbox, WHERE, &format!("{path} = 'y'")), [1, 2], "{path}");
    }
    for path in [r#"data.0."a b".1"#, "data[1]['a b'][2]", "data[1]['a b'].1", r#""data.0.a b.1""#] {
        assert_eq!(kept(&sandbox, ON, path), [0, 2], "{path}");
        assert_eq!(kept(&sandbox, WHERE, &format!("{path} = 5")), [0, 1], "{path}");
    }
    assert_eq!(kept(&sandbox, ON, "data.0.a b.1"), [0, 2]);
}

#[test]
fn a_name_with_brackets_and_a_fraction_keep_their_meaning() {
    let sandbox = Sandbox::new();
    let sample = |id, named, item| json!({ "id": id, "a[1]": named, "a": [item], "size [cm]": id / 2 });
    sandbox.write("in.jsonl", to_lines(&[sample(0, 1, 1), sample(1, 2, 1), sample(2, 2, 3)]));
    assert_eq!(kept(&sandbox, ON, "a[1]"), [0, 1]);
    assert_eq!(kept(&sandbox, ON, "size [cm]"), [0, 2]);
    assert_eq!(kept(&sandbox, WHERE, "a[1] = 1"), [0, 1]);
    assert_eq!(kept(&sandbox, WHERE, r#""a[1]" = 1"#), [0]);
    assert_eq!(kept(&sandbox, WHERE, "id BETWEEN.5 AND 1.5 OR.5 > id*.5+.4"), [0, 1]);
}
