//! The inputs in `fixtures/cases`, of kinds that break other tools.

use std::fs;

use crate::support::{Sandbox, fixture, parse_lines};

#[test]
fn each_case_gives_its_samples_or_its_error() {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries(fixture("cases")).filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 16);
    for case in cases {
        let input = entries(case.clone()).find(|path| path.file_prefix().unwrap() == "input").unwrap();
        let (sandbox, name) = (Sandbox::new(), input.file_name().unwrap().to_str().unwrap());
        sandbox.write(name, fs::read(&input).unwrap());
        let converted = sandbox.run(&format!("convert {name} -o ds"));
        if let Ok(expected) = fs::read_to_string(case.join("expected.jsonl")) {
            converted.ok();
            assert_eq!(sandbox.samples("ds"), parse_lines(&expected), "{}", case.display());
            sandbox.run("verify ds --deep").ok();
        } else {
            converted.exits(1, &[fs::read_to_string(case.join("expected-error.txt")).unwrap().trim()]);
            assert!(!sandbox.path("ds").exists());
        }
    }
}
