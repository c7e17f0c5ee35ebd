//! The formats that `convert` reads, and the ways of naming them.

mod archives;
mod attach;
mod compressions;
mod containers;
mod csv;
mod documents;
mod folders;
mod globs;
mod large;
mod media;
mod schema;
mod suspicious;
mod text;
mod urls;
pub mod writers;

use serde_json::Value;

use crate::support::{Output, Sandbox};

/// A sandbox that holds these files.
fn with_files(files: &[(&str, &[u8])]) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
    sandbox
}

/// Converts `arguments`, which must print each of `texts`. Gives the samples as one array.
#[track_caller]
fn converted(sandbox: &Sandbox, arguments: &str, texts: &[&str]) -> Value {
    sandbox.run(&format!("convert {arguments} -o ds --overwrite")).exits(0, texts);
    sandbox.samples("ds").into()
}

/// As [`converted`], for a result that comes with a warning, and that `--strict` therefore refuses.
#[track_caller]
fn doubted(sandbox: &Sandbox, arguments: &str, texts: &[&str]) -> Value {
    sandbox.run(&format!("convert {arguments} -o strict --strict")).exits(1, texts);
    assert!(!sandbox.path("strict").exists());
    converted(sandbox, &format!("{arguments} --quiet"), texts)
}

/// The samples of one file.
#[track_caller]
fn read(name: &str, bytes: impl AsRef<[u8]>, flags: &str) -> Value {
    converted(&with_files(&[(name, bytes.as_ref())]), &format!("{name} {flags}"), &[])
}

/// Checks that converting one file blames the data, prints each of `texts` and publishes nothing.
#[track_caller]
fn refused(name: &str, bytes: impl AsRef<[u8]>, flags: &str, texts: &[&str]) -> Output {
    let sandbox = with_files(&[(name, bytes.as_ref())]);
    let output = sandbox.run(&format!("convert {name} -o ds {flags}")).exits(1, texts);
    assert!(!sandbox.path("ds").exists());
    output
}

/// The types of the dataset that [`converted`] wrote.
fn types(sandbox: &Sandbox) -> Vec<String> {
    let columns = sandbox.json("info ds")["columns"].as_array().unwrap().clone();
    columns.iter().map(|column| column["type"].as_str().unwrap().to_owned()).collect()
}
