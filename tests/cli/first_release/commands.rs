//! Replays the shell sessions in `fixtures/first-release/commands`, which were recorded with the first release.
//!
//! A line that starts with `$ ` is a command. The indented lines after it are what it printed, and `exit N` is a
//! code other than 0. With `--json` or `--stats`, objects may have gained keys, and a type such as `"<integer>"`
//! stands for a value that may differ, as sizes and timings do.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::released_binary;
use crate::buckets::{Bucket, environment};
use crate::curate::copy_folder;
use crate::support::{Output, fixture};

const SESSIONS: [&str; 4] = ["buckets", "inputs", "orders", "versions"];
const BINARY: &str = env!("CARGO_BIN_EXE_shardctl");

fn session(name: &str) -> String {
    fs::read_to_string(fixture("first-release/commands").join(format!("{name}.txt"))).unwrap()
}

/// Whether a program that was written for `then` finds the same in `now`.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ if then == "<integer>" => now.is_u64(),
        _ if then == "<float>" => now.is_f64(),
        _ if then == "<boolean>" => now.is_boolean(),
        _ if then == "<string>" => now.is_string(),
        _ => now == then,
    }
}

fn values(text: &str) -> Value {
    let read = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    read.map(|value| value.unwrap_or_else(|error| error.to_string().into())).collect()
}

fn replay(name: &str, binary: &Path) {
    let bucket = Bucket::new();
    let sandbox = &bucket.sandbox;
    for (from, to) in [("first-release/inputs", "work"), ("format-1", "work/format-1")] {
        copy_folder(sandbox, fixture(from).to_str().unwrap(), to);
    }
    fs::create_dir(sandbox.path(".bin")).unwrap();
    std::os::unix::fs::symlink(binary, sandbox.path(".bin/shardctl")).unwrap();
    let path = format!("{}:{}", sandbox.path(".bin").display(), std::env::var("PATH").unwrap());

    let (session, mut broken) = (session(name), Vec::new());
    for step in session.split("\n$ ").skip(1) {
        let (command, rest) = step.split_once('\n').unwrap_or((step, ""));
        let printed: String =
            rest.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("  ")?))).collect();
        let code = rest.lines().find_map(|line| line.strip_prefix("exit ")).unwrap_or("0");
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", command]).current_dir(sandbox.path("work")).stdin(Stdio::null());
        shell.envs([("PATH", &*path), ("LC_ALL", "C"), ("BUCKET", &bucket.url("data"))]);
        shell.env("XDG_CACHE_HOME", sandbox.path(".cache"));
        let output = Output::from(environment(&mut shell, &bucket.proxy.url()).output().unwrap());
        let is_same = match command.contains("--json") || command.contains("--stats") {
            true => keeps(&values(&output.stdout), &values(&printed)),
            false => output.stdout == printed,
        };
        if !is_same || output.code.to_string() != code {
            let Output { code, stdout, stderr } = output;
            broken.push(format!("$ {step}\nnow ends with {code}, and prints:\n{stdout}{stderr}"));
        }
    }
    assert!(session.contains("\n$ ") && broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn on_buckets() {
    replay("buckets", BINARY.as_ref());
}

#[test]
fn on_inputs_and_exports() {
    replay("inputs", BINARY.as_ref());
}

#[test]
fn on_orders_and_duplicates() {
    replay("orders", BINARY.as_ref());
}

#[test]
fn on_versions_and_damage() {
    replay("versions", BINARY.as_ref());
}

#[test]
#[ignore = "it checks the sessions, which never change"]
fn the_release_does_the_same_and_has_no_other_flag() {
    let Some(binary) = released_binary() else { return };
    SESSIONS.iter().for_each(|name| replay(name, &binary));

    let flags = |text: &str| -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
        words.filter(|word| word.starts_with("--")).map(String::from).collect()
    };
    let help = |command: &str| {
        let output = Command::new(&binary).args(command.split_whitespace()).arg("-h").output();
        let text = Output::from(output.unwrap()).ok();
        // A flag's description may name other commands' flags.
        let listed = text.lines().map(str::trim).filter(|line| line.starts_with('-'));
        flags(&String::from_iter(listed.flat_map(|line| [line.split("  ").next().unwrap(), " "])))
    };
    let sessions = SESSIONS.map(session).concat();
    assert!(help("").is_subset(&flags(&sessions)));
    for command in ["convert", "dedup", "index", "verify", "upload", "info", "cat", "export", "diff", "gc"]
        .into_iter()
        .chain(["cache info", "cache clear", "cache warm", "completions"])
    {
        let uses = sessions.split("shardctl ").filter(|rest| rest.starts_with(command));
        let used = flags(&String::from_iter(uses.flat_map(|rest| [rest.lines().next().unwrap(), " "])));
        assert_eq!(&(&help(command) - &help("")) - &used, BTreeSet::new(), "{command}");
    }
}
