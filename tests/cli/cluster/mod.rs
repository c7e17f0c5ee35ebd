//! File systems whose locks are missing or hold on one node alone, and that keep removed files as NFS does.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::buckets::Proxy;
use crate::support::{Output, Sandbox, documents, to_lines, wait_until};

struct Cluster {
    sandbox: Sandbox,
    flock: &'static str,
}

fn clusters() -> [Cluster; 2] {
    ["missing", "local"].map(|flock| {
        let sandbox = Sandbox::new();
        sandbox.write("shim.c", include_str!("file_system.c"));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"]).current_dir(sandbox.path(""));
        Output::from(compile.output().unwrap()).ok();
        Cluster { sandbox, flock }
    })
}

impl Cluster {
    fn start(&self, arguments: &str) -> Child {
        let mut command = self.sandbox.command(arguments);
        command.env("LD_PRELOAD", self.sandbox.path("shim.so")).env("FLOCK", self.flock);
        command.stdin(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, arguments: &str) -> Output {
        self.start(arguments).wait_with_output().unwrap().into()
    }
}

#[test]
fn a_writer_that_was_taken_over_publishes_nothing_and_deletes_nothing() {
    for cluster in clusters() {
        let (sandbox, layout) = (&cluster.sandbox, "--overwrite --shard-size 40KB --block-size 8KiB");
        let mut first = cluster.start(&format!("convert - -o ds {layout}"));
        wait_until(|| {
            std::fs::read(sandbox.path("ds/.shardctl-unfinished/lock")).is_ok_and(|sign| !sign.is_empty())
        });
        sandbox.write("in.jsonl", to_lines(&documents(0..2000)));
        cluster.run(&format!("convert in.jsonl -o ds {layout}")).ok();
        // The same samples make shards of the same names. It may stop before it has read them all.
        let _ = first.stdin.take().unwrap().write_all(to_lines(&documents(0..3000)).as_bytes());
        Output::from(first.wait_with_output().unwrap()).exits(3, &["another writer"]);
        sandbox.run("verify ds --deep --expect-samples 2000").ok();
    }
}

#[test]
fn racing_appends_lose_nothing_silently() {
    for cluster in clusters() {
        let mut winners = Vec::new();
        for round in 0..6 {
            let start = |writer: u64| {
                cluster.sandbox.write(&format!("{writer}.jsonl"), json!({ "writer": writer }).to_string());
                (writer, cluster.start(&format!("convert {writer}.jsonl -o ds --append")))
            };
            for (writer, child) in Vec::from_iter((round * 6..round * 6 + 6).map(start)) {
                match Output::from(child.wait_with_output().unwrap()) {
                    output if output.code == 0 => winners.push(writer),
                    output => drop(output.exits(3, &["another writer"])),
                }
            }
        }
        cluster.sandbox.run("verify ds --deep").ok();
        let mut written = Vec::from_iter(
            cluster.sandbox.samples("ds").iter().map(|sample| sample["writer"].as_u64().unwrap()),
        );
        written.sort_unstable();
        assert_eq!(written, winners);
    }
}

#[test]
fn the_cache_works() {
    for cluster in clusters() {
        cluster.sandbox.write("in.jsonl", to_lines(&documents(0..50)));
        cluster.run("convert in.jsonl -o ds").ok();
        let web = Proxy::web(cluster.sandbox.path(""), true);
        for is_cold in [true, false] {
            let output = cluster.run(&format!("cat {}/ds --shuffle --cache-dir cache", web.url()));
            assert_eq!((output.stdout.lines().count(), &*output.stderr), (50, ""));
            assert_eq!(web.take_log().iter().any(|request| request.is_shard()), is_cold);
        }
    }
}

#[test]
fn an_export_leaves_no_hidden_folder_whether_it_succeeds_or_fails() {
    for cluster in clusters() {
        cluster
            .sandbox
            .write("in.jsonl", "{\"__key__\":\"a\",\"txt\":\"a\"}\n{\"__key__\":\"../b\",\"txt\":\"b\"}\n");
        cluster.run("convert in.jsonl -o ds").ok();
        cluster.run("export ds -o out --format parquet").ok();
        cluster.run("export ds -o out --format webdataset --part-size 1 --overwrite").exits(1, &["__key__"]);
        let names =
            std::fs::read_dir(cluster.sandbox.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(names), ["part-00000.parquet"]);
    }
}
