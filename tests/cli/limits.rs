//! Input past each limit is refused by name, within a cap on memory and CPU time.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use serde_json::json;

use crate::inputs::writers::{checked, gzip, mds};
use crate::support::Sandbox;

const HUGE: u64 = 3 << 30;

/// `start`, and then zeros up to [`HUGE`] bytes that take no room on disk.
fn write_huge(sandbox: &Sandbox, name: &str, start: &[u8], end: &[u8]) {
    sandbox.write(name, start);
    let mut file = File::options().write(true).open(sandbox.path(name)).unwrap();
    file.set_len(start.len() as u64 + HUGE).unwrap();
    file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(end)).unwrap();
}

#[test]
fn a_sample_over_the_size_limit() {
    let sandbox = Sandbox::new();
    // Long enough that the format is told before the zeros start.
    let text = "word ".repeat(40_000);
    write_huge(&sandbox, "a.jsonl", format!("{{\"a\":1}}\n{{\"a\":\"{text}").as_bytes(), b"\"}\n");
    write_huge(&sandbox, "a.json", format!("[{{\"a\":\"{text}").as_bytes(), b"\"}]");
    write_huge(&sandbox, "a.csv", format!("a,b\n1,2\n3,\"{text}").as_bytes(), b"\"\n");
    write_huge(&sandbox, "a.txt", text.as_bytes(), b"\n");
    write_huge(&sandbox, "files/a.png", b"", b"");
    write_huge(&sandbox, "a.tfrecord", &checked(&HUGE.to_le_bytes()), &[0; 4]);

    let mut header = tar::Header::new_gnu();
    header.set_path("a.jpg").unwrap();
    header.set_size(HUGE);
    header.set_cksum();
    write_huge(&sandbox, "a.tar", header.as_bytes(), &[0; 1024]);

    sandbox.write("mds/index.json", mds(&[("a", "bytes")], &[vec![b""]]).0.to_string());
    write_huge(&sandbox, "mds/0.mds", [1, 12, 12 + HUGE as u32].map(u32::to_le_bytes).as_flattened(), b"");

    let bomb = [gzip(b"{\"a\":\""), gzip(&[b'x'; 1 << 20]).repeat(3 << 10)].concat();
    sandbox.write("a.jsonl.gz", bomb);

    for input in ["a.jsonl", "a.json", "a.csv", "a.txt", "files", "a.tfrecord", "a.tar", "mds", "a.jsonl.gz"]
    {
        let refused = sandbox.run_capped(&format!("convert {input} -o ds --max-sample-size 8MiB"));
        refused.exits(1, &[input, "--max-sample-size"]);
        assert!(!sandbox.path("ds").exists());
    }
    // Where the size is stated ahead, the default limit of 1 GiB takes no memory either.
    for input in ["a.tfrecord", "mds"] {
        sandbox.run_capped(&format!("convert {input} -o ds")).exits(1, &[input, "--max-sample-size"]);
    }
    // Whole files have a limit only where they must stay in their rows.
    for input in ["files", "a.tar"] {
        sandbox
            .run_capped(&format!("convert {input} -o ds --layout rows"))
            .exits(1, &[input, "--layout tracks"]);
    }
}

#[test]
fn nesting_over_the_limit() {
    let (sandbox, deep) = (Sandbox::new(), 1_000_000);
    let nested =
        |open: &str, middle: &str, close: &str, depth| open.repeat(depth) + middle + &close.repeat(depth);
    sandbox.write("lists.jsonl", format!("{{\"a\":{}}}\n", nested("[", "1", "]", deep)));
    sandbox.write("objects.json", format!("[{}]", nested("{\"a\":", "1", "}", deep)));
    for input in ["lists.jsonl", "objects.json"] {
        sandbox.run_capped(&format!("convert {input} -o ds")).exits(1, &[input, "128 levels"]);
    }

    sandbox.write("flat.jsonl", "{\"a\":1}\n");
    sandbox.write("schema.json", json!({ "a": nested("list<", "int8", ">", deep) }).to_string());
    sandbox.run_capped("convert flat.jsonl -o ds --schema schema.json").exits(2, &["32 levels"]);
    for filter in [nested("(", "a=1", ")", 20_000), nested("", "a", "=1", 20_000)] {
        sandbox.run_capped(&format!("convert flat.jsonl -o ds --where {filter}")).exits(2, &["--where"]);
    }
}

#[test]
fn columns_over_the_limit() {
    let (sandbox, names) = (Sandbox::new(), || (0..200_000).map(|number| format!("c{number}")));
    let members: Vec<String> = names().map(|name| format!("\"{name}\":1")).collect();
    sandbox.write("one-row.jsonl", format!("{{{}}}\n", members.join(",")));
    sandbox.write("one-each.jsonl", format!("{{{}}}\n", members.join("}\n{")));
    sandbox.write(
        "wide.csv",
        format!("{}\n{}\n", Vec::from_iter(names().take(50_000)).join(","), ["1"; 50_000].join(",")),
    );
    for input in ["one-row.jsonl", "one-each.jsonl", "wide.csv"] {
        sandbox.run_capped(&format!("convert {input} -o ds")).exits(1, &[input, "columns"]);
    }
}

#[test]
fn a_manifest_or_a_schema_file_over_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"a\":1}\n");
    sandbox.run("convert in.jsonl -o ds").ok();
    write_huge(&sandbox, "huge.json", b"{", b"}");
    sandbox.run_capped("verify ds --expect-schema huge.json").exits(2, &["huge.json"]);
    write_huge(&sandbox, "ds/manifest.json", &sandbox.read("ds/manifest.json"), b"");
    for command in ["info ds", "cat ds", "verify ds", "upload ds copy"] {
        sandbox.run_capped(command).exits(1, &["manifest.json", "limit"]);
    }
}
