//! `cat` and `info`.

use std::io::{BufRead, BufReader};

use crate::support::{Output, Sandbox, documents, fixture, to_lines, without_column_sizes};

fn dataset() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&documents(0..1500)));
    // So many blocks that the index has several pages, and is fetched in parts.
    sandbox.run("convert in.jsonl -o ds --block-size 300 --shard-size 400KB").ok();
    sandbox
}

#[test]
fn any_range_gives_exactly_its_samples() {
    let (sandbox, mut random) = (dataset(), fastrand::Rng::with_seed(3));
    for _ in 0..25 {
        let start = random.u64(..1500);
        let end = (start + random.choice([0, 1, 2, 200, 900]).unwrap()).min(1500);
        assert_eq!(sandbox.samples(&format!("ds --range {start}..{end}")), documents(start..end));
    }
    assert_eq!(sandbox.samples("ds --range 1498..9999"), documents(1498..1500));
    assert_eq!(sandbox.samples("ds --range 9000.."), documents(0..0));
    assert_eq!(sandbox.samples("ds --range 10.. --limit 2"), documents(10..12));
    assert_eq!(sandbox.run("cat ds --columns id --limit 2").ok(), "{\"id\":0}\n{\"id\":1}\n");
    sandbox.run("cat ds --range 5..2").exits(2, &["A..B"]);
    sandbox.run("cat ds --columns txt").exits(2, &["no column `txt`", "id, text"]);
}

#[test]
fn a_closed_pipe_ends_cat_quietly() {
    let sandbox = dataset();
    let mut child = sandbox.command("cat ds").spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(Output::from(child.wait_with_output().unwrap()).exits(0, &[]).stderr, "");
}

#[test]
fn info_tells_sizes_and_columns_and_quiet_prints_nothing() {
    let sandbox = dataset();
    let info = sandbox.json("info ds");
    let shards = sandbox.files("ds/shards");
    assert_eq!(info["shards"], shards.len());
    assert_eq!(info["stored_bytes"], shards.values().map(Vec::len).sum::<usize>());
    assert!(info["raw_bytes"].as_u64() > info["stored_bytes"].as_u64());
    sandbox.run("info ds").exits(0, &[info["id"].as_str().unwrap(), "1,500", "text  string"]);
    for command in ["convert in.jsonl -o other --quiet", "--quiet verify other"] {
        let output = sandbox.run(command).exits(0, &[]);
        assert_eq!(output.stdout + &output.stderr, "");
    }
}

#[test]
fn a_terminal_gets_no_control_characters_and_little_base64() {
    let (sandbox, text) = (Sandbox::new(), "\u{9b}2J\u{202e}é\u{7f}");
    sandbox.write(&format!("in/{text}.png"), [0; 3000]);
    sandbox.run("convert in -o ds").ok();
    let piped = sandbox.run("cat ds").ok();
    assert!(piped.contains(text) && piped.contains(&"A".repeat(4000)));
    for command in [r#""$BINARY" cat ds"#, r#""$BINARY" cat ds --shuffle"#] {
        let mut script = std::process::Command::new("script");
        script.args(["-qec", command, "/dev/null"]).env("BINARY", env!("CARGO_BIN_EXE_shardctl"));
        let shown = String::from_utf8(script.current_dir(sandbox.path("")).output().unwrap().stdout).unwrap();
        assert!(shown.contains(r"\u009b2J\u202eé\u007f") && shown.contains("(3000 bytes)"), "{shown}");
        assert!(shown.len() < 300, "{shown}");
    }
}

#[test]
fn an_arrow_stream_converts_back_to_the_same_id_and_a_broken_one_does_not_convert() {
    let sandbox = Sandbox::new();
    let printed =
        |arguments: &str| sandbox.command(&format!("cat {arguments} --format arrow")).output().unwrap();
    let back = |stream: &[u8]| sandbox.pipe("convert - -o back --overwrite --strict --json", stream);
    std::os::unix::fs::symlink(fixture("format-1/types"), sandbox.path("types")).unwrap();
    let (copy, original) = (back(&printed("types").stdout).json(), sandbox.json("info types"));
    assert_eq!(
        [&copy["id"], &copy["columns"]],
        [&original["id"], &without_column_sizes(original.clone())["columns"]]
    );
    assert_eq!(back(&printed("types --shuffle").stdout).json()["samples"], original["samples"]);
    assert_eq!(sandbox.samples("back"), sandbox.samples("types --shuffle"));

    sandbox.write("in.jsonl", to_lines(&documents(0..1500)));
    sandbox.run("convert in.jsonl -o ds --block-size 4KiB --shard-size 50KB").ok();
    for shard in sandbox.shards("ds") {
        sandbox.flip_byte(&shard, 100);
    }
    let broken = printed("ds");
    assert_eq!(broken.status.code(), Some(1));
    sandbox.pipe("convert - -o half", &broken.stdout).exits(1, &["cut short"]);
}
