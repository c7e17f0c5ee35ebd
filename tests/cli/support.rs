//! A temporary folder to run the binary in, and samples to feed it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

pub struct Sandbox(tempfile::TempDir);

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks the exit code, and that the command printed each of `texts`.
    #[track_caller]
    pub fn exits(self, code: i32, texts: &[&str]) -> Self {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, code, "{printed}");
        assert!(!printed.contains("panicked"), "{printed}");
        for text in texts {
            assert!(printed.contains(text), "`{text}` is not in:\n{printed}");
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Leaves the folder in place, and says where.
    pub fn keep(self) -> PathBuf {
        self.0.keep()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The binary with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shardctl"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        // The tests would fill a developer's own, and clear it.
        command.env_remove("SHARDCTL_SHARED_CACHE");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap().into()
    }

    /// As [`Self::run`], after `limits` in a shell.
    pub fn run_limited(&self, limits: &str, arguments: &str) -> Output {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{limits} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_shardctl")]);
        shell.args(arguments.split_whitespace()).current_dir(self.0.path()).output().unwrap().into()
    }

    /// As [`Self::run`], on two threads, but it dies at 512 MiB of memory or a minute of CPU time.
    pub fn run_capped(&self, arguments: &str) -> Output {
        self.run_limited("ulimit -d 524288 && ulimit -t 60", &format!("{arguments} --threads 2"))
    }

    /// As [`Self::run`], with `input` piped to it.
    pub fn pipe(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            // The command may stop reading at a bad record.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap().into()
        })
    }

    /// What a command that must succeed prints with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).exits(0, &[]).json()
    }

    /// What `cat` prints with `arguments`.
    #[track_caller]
    pub fn samples(&self, arguments: &str) -> Vec<Value> {
        parse_lines(&self.run(&format!("cat {arguments}")).ok())
    }

    /// Every file under `folder`, by its path from there.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let root = self.path(folder);
        let files =
            walkdir::WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let name = |path: &Path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        files.map(|entry| (name(entry.path()), fs::read(entry.path()).unwrap())).collect()
    }

    /// The paths of the shards of `dataset`, sorted.
    pub fn shards(&self, dataset: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dataset).join("shards")).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| format!("{dataset}/shards/{}", entry.file_name().display())).collect();
        names.sort();
        names
    }

    pub fn flip_byte(&self, name: &str, offset: usize) {
        let mut bytes = self.read(name);
        bytes[offset] ^= 1 << (offset % 8);
        self.write(name, bytes);
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// JSON Lines as values. Whole floats become integers, and floats that are not finite strings.
pub fn parse_lines(text: &str) -> Vec<Value> {
    fn parse(jiter: &mut jiter::Jiter, peek: jiter::Peek) -> Value {
        match peek {
            jiter::Peek::Array => {
                let (mut items, mut next) = (Vec::new(), jiter.known_array().unwrap());
                while let Some(peek) = next {
                    items.push(parse(jiter, peek));
                    next = jiter.array_step().unwrap();
                }
                items.into()
            }
            jiter::Peek::Object => {
                let (mut members, mut next) =
                    (serde_json::Map::new(), jiter.known_object().unwrap().map(str::to_owned));
                while let Some(key) = next {
                    let peek = jiter.peek().unwrap();
                    members.insert(key, parse(jiter, peek));
                    next = jiter.next_key().unwrap().map(str::to_owned);
                }
                members.into()
            }
            _ => {
                let start = jiter.current_index();
                jiter.known_skip(peek).unwrap();
                let text = str::from_utf8(jiter.slice_to_current(start)).unwrap();
                let digits_only = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
                match serde_json::from_str::<Value>(text) {
                    Ok(value) if value.is_f64() => match value.as_f64().unwrap() {
                        float if float.fract() == 0.0 && float.abs() < 1e16 => json!(float as i64),
                        _ if digits_only => json!({ "integer": text }),
                        _ => json!(text.parse::<f64>().unwrap()),
                    },
                    Ok(value) => value,
                    Err(_) => json!({ "number": text }),
                }
            }
        }
    }
    let line = |line: &str| {
        let mut jiter = jiter::Jiter::new(line.as_bytes()).with_allow_inf_nan();
        let peek = jiter.peek().unwrap();
        let value = parse(&mut jiter, peek);
        jiter.finish().unwrap();
        value
    };
    text.split_terminator('\n').map(line).collect()
}

/// Samples with these ids, each with a few hundred bytes of text that depend on its id alone.
pub fn documents(ids: std::ops::Range<u64>) -> Vec<Value> {
    let document = |id: u64| {
        let mut random = fastrand::Rng::with_seed(id);
        let words: Vec<String> =
            (0..random.usize(5..120)).map(|_| format!("w{:x}", random.u16(..5000))).collect();
        json!({ "id": id, "text": words.join(" ") })
    };
    ids.map(document).collect()
}

pub fn to_lines(samples: &[Value]) -> String {
    samples.iter().map(|sample| format!("{sample}\n")).collect()
}

/// Says that a test cannot run here, past the test runner's capture so that it is seen.
pub fn skipped(what: &str) {
    std::io::stderr().write_all(format!("skipped {what}\n").as_bytes()).unwrap();
}

/// The files of this extension in a folder of other projects' test files, if those are at hand.
pub fn public_files(folder: &str, extension: &str) -> Option<Vec<PathBuf>> {
    let Some(root) = std::env::var_os("SHARDCTL_PUBLIC_FILES") else {
        skipped(&format!("{folder}: SHARDCTL_PUBLIC_FILES is not set"));
        return None;
    };
    let entries = walkdir::WalkDir::new(Path::new(&root).join(folder)).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let files: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    assert!(!files.is_empty(), "{folder} has no {extension} file");
    Some(files)
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(started.elapsed().as_secs() < 120, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// What `info --json` printed, without the sizes of the columns, which depend on the layout.
pub fn without_column_sizes(mut info: Value) -> Value {
    for column in info["columns"].as_array_mut().unwrap() {
        column.as_object_mut().unwrap().retain(|key, _| key != "stored_bytes" && key != "shared");
    }
    info
}
