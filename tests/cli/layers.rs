//! Imports point one way, as docs/architecture.md draws them.

use std::path::Path;

/// Each may use only those before it.
const LAYERS: &[&str] = &["base", "storage", "dataset", "read", "write", "expr", "input", "commands", "cli"];
const FORMAT_LAYERS: &[&str] = &[
    "limits",
    "error",
    "hash",
    "erasure",
    "handle",
    "chunks",
    "lists",
    "bitmap",
    "schema",
    "canonical",
    "values",
    "samples",
    "content",
    "cut",
    "ipc",
    "block",
    "track",
    "index",
    "shard",
    "manifest",
    "order",
];

/// The names that follow `crate::` in `code`, outside comments. `super::` counts where it leads
/// to the root from a module that is `depth` levels down.
fn used_at_root(code: &str, depth: usize) -> Vec<String> {
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let (mut up, mut names) = ("super::".repeat(depth), Vec::new());
    for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
        if line.ends_with("mod tests {") {
            up.push_str("super::");
        }
        names.extend(line.split("crate::").skip(1).chain(line.split(&up).skip(1)).map(name));
    }
    names
}

/// Each use of a later layer. So is a use of anything else at the root, such as `crate::Dataset` or
/// `crate::{..}`, which could hide one.
fn wrong_imports(source: &Path, layers: &[&str]) -> Vec<String> {
    let mut wrong = Vec::new();
    for file in walkdir::WalkDir::new(source).into_iter().map(|entry| entry.unwrap().into_path()) {
        let module = file.strip_prefix(source).unwrap().with_extension("");
        let top = module.iter().next().unwrap_or_default().to_str().unwrap();
        if file.is_dir() || ["lib", "main", "vectors"].contains(&top) {
            continue;
        }
        let Some(own) = layers.iter().position(|layer| *layer == top) else {
            wrong.push(format!("{} is in no layer", file.display()));
            continue;
        };
        let depth = module.iter().filter(|part| *part != "mod").count();
        for name in used_at_root(&std::fs::read_to_string(&file).unwrap(), depth) {
            if !layers[..=own].contains(&name.as_str()) {
                wrong.push(format!("{} uses crate::{name}", file.display()));
            }
        }
    }
    wrong
}

#[test]
fn a_layer_uses_only_those_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).to_owned();
    assert_eq!(wrong_imports(&source.join("src"), LAYERS), [""; 0]);
    assert_eq!(wrong_imports(&source.join("format-spec/src"), FORMAT_LAYERS), [""; 0]);
}

#[test]
fn an_import_in_the_wrong_direction_is_found() {
    let sandbox = crate::support::Sandbox::new();
    sandbox.write("low/mod.rs", "use super::high::A;\n// See crate::high.\n");
    sandbox.write("low/inner.rs", "use super::B;\nfn f() { crate::high::g() }\nuse crate::{high};\n");
    sandbox.write("high.rs", "use crate::low::B;\n");
    sandbox.write("loose.rs", "");
    assert_eq!(wrong_imports(&sandbox.path(""), &["low", "high"]).len(), 4);
}
