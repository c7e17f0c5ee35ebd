//! Globs over folders that hold odd things.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::{converted, doubted, with_files};

#[test]
fn a_loop_of_links_a_pipe_and_a_name_that_is_not_utf8_do_no_harm() {
    let sandbox = with_files(&[("in/a/1.jsonl", b"{\"n\":1}"), ("in/b/2.jsonl", b"{\"n\":2}")]);
    for link in ["in/a/up", "in/b/up"] {
        symlink("..", sandbox.path(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(sandbox.path("in/a/pipe.jsonl")).status().unwrap().success());
    std::fs::write(sandbox.path("in/b").join(OsStr::from_bytes(b"caf\xe9.jsonl")), "{\"n\":3}").unwrap();
    for pattern in ["in/**/*.jsonl", "in/*/*.jsonl", "in/**/**/*.jsonl"] {
        assert_eq!(
            converted(&sandbox, &format!("{pattern} --strict"), &[]),
            json!([{"n": 1}, {"n": 2}, {"n": 3}])
        );
    }
}

#[test]
fn a_file_that_is_matched_twice_is_read_twice_with_a_warning() {
    let sandbox = with_files(&[("in/a.jsonl", b"{\"n\":1}"), ("in/b.jsonl", b"{\"n\":2}")]);
    for inputs in ["in/*.jsonl in/a*", "in in/a.jsonl"] {
        assert_eq!(doubted(&sandbox, inputs, &["a.jsonl", "twice"]), json!([{"n": 1}, {"n": 2}, {"n": 1}]));
    }
}

#[test]
fn parts_without_leading_zeros_keep_their_order_with_a_warning() {
    let sandbox = with_files(&[]);
    (0..11).for_each(|n| sandbox.write(&format!("in/part-{n}.jsonl"), format!("{{\"n\":{n}}}")));
    for input in ["in", "in/*.jsonl"] {
        assert_eq!(doubted(&sandbox, input, &["part-10.jsonl is read before part-2.jsonl"])[2]["n"], 10);
    }
    [2, 10].iter().for_each(|n| sandbox.write(&format!("folders/part-{n}/a.jsonl"), "{\"n\":1}"));
    doubted(&sandbox, "folders", &["part-10/a.jsonl is read before"]);
    assert_eq!(converted(&sandbox, "in/part-{0..10}.jsonl --strict", &[])[2]["n"], 2);
}
