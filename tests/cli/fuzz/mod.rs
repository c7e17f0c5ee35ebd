//! Seeded damage to every format that this project parses itself, fed to the real binary.
//!
//! `SHARDCTL_FUZZ=1000..9000 cargo test --release --test cli fuzz` tries other seeds.

mod containers;
mod curated;
mod datasets;
mod findings;
mod inputs;
pub mod mutate;
mod pages;

use fastrand::Rng;

use crate::support::{Output, Sandbox};

/// Runs `case` for each seed. The files of one that fails are kept.
fn fuzz(case: impl Fn(&Sandbox, &mut Rng)) {
    let seeds = std::env::var("SHARDCTL_FUZZ").unwrap_or("0..40".into());
    let (start, end) = seeds.split_once("..").expect("SHARDCTL_FUZZ is START..END");
    let fails = |seed: &u64| {
        let sandbox = Sandbox::new();
        let run = std::panic::AssertUnwindSafe(|| case(&sandbox, &mut Rng::with_seed(*seed)));
        let failed = std::panic::catch_unwind(run).is_err();
        if failed {
            eprintln!("seed {seed} failed; its files are in {}", sandbox.keep().display());
        }
        failed
    };
    let failed: Vec<u64> = (start.parse().unwrap()..end.parse().unwrap()).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Runs a command that may refuse, but must say why, and must not crash or pass the caps.
#[track_caller]
fn survive(sandbox: &Sandbox, arguments: &str) -> Output {
    let output = sandbox.run_capped(arguments);
    let explained = output.code == 0 || !output.stderr.is_empty() || !output.stdout.is_empty();
    assert!(
        (0..=3).contains(&output.code) && explained && !output.stderr.contains("panicked"),
        "`{arguments}` ended with {}: {}",
        output.code,
        output.stderr
    );
    output
}

/// As [`survive`], where no other project's decoder runs whose panic would be turned into an error.
#[track_caller]
fn survive_cleanly(sandbox: &Sandbox, arguments: &str) -> Output {
    let output = survive(sandbox, arguments);
    let printed = format!("{}{}", output.stdout, output.stderr);
    assert!(!printed.contains("the data cannot be decoded"), "`{arguments}`: {printed}");
    output
}
