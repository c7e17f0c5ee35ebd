//! The inputs in `fixtures/cases`, of kinds that break other tools.

use std::fs;
use std::path::Path;

use crate::support::{Sandbox, fixture, parse_lines};

fn check(case: &Path) {
    let (sandbox, text) = (Sandbox::new(), |name| fs::read_to_string(case.join(name)).ok());
    for file in walkdir::WalkDir::new(case).into_iter().flatten().filter(|file| file.file_type().is_file()) {
        sandbox
            .write(file.path().strip_prefix(case).unwrap().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    let mut names =
        fs::read_dir(case).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let input = names.find(|name| name.starts_with("input")).unwrap();
    if let Some(error) = text("expected-error.txt") {
        sandbox.run(&format!("convert {input} -o ds")).exits(1, &[error.trim()]);
        assert!(!sandbox.path("ds").exists());
    }
    if let Some(message) = text("expected-message.txt") {
        let plain = sandbox.run(&format!("convert {input} -o plain --quiet"));
        assert!(plain.code <= 2 && plain.stderr.contains(message.trim()), "{}", plain.stderr);
        // A warning becomes an error of the data, and an error stays what it is.
        sandbox
            .run(&format!("convert {input} -o strict --strict"))
            .exits(plain.code.max(1), &[message.trim()]);
        assert!(!sandbox.path("strict").exists());
    }
    if let Some(expected) = text("expected.jsonl") {
        // Advice that is followed leaves nothing to warn of.
        let flags = text("flags.txt").map_or(String::new(), |flags| flags + " --strict");
        sandbox.run(&format!("convert {input} -o ds {flags}")).ok();
        assert_eq!(sandbox.samples("ds"), parse_lines(&expected));
        let schema = text("expected-schema.json").map_or("", |_| "--expect-schema expected-schema.json");
        sandbox.run(&format!("verify ds --deep {schema}")).ok();
    }
}

#[test]
fn each_case_gives_its_samples_its_warning_or_its_error() {
    let entries = fs::read_dir(fixture("cases")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 39);
    let failed: Vec<_> =
        cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err()).collect();
    assert!(failed.is_empty(), "{failed:?}");
}
