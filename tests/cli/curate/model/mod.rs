//! Random sequences of all writing commands, some killed and some raced, against lists in memory.
//!
//! `SHARDCTL_MODEL=100..900 cargo test --release --test cli model` tries other seeds.

mod site;
mod state;
mod steps;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub use site::kill_after;
use site::{Site, hold};
use state::{State, Table};
use steps::{Dice, Kind, Step};

use crate::buckets::steps::{finish, is_commit};
use crate::buckets::{Bucket, Fault};
use crate::support::{Output, Sandbox, parse_lines};

const STEPS: usize = 16;
/// The exit code of a command that a signal has ended.
const KILLED: i32 = -1;

struct Model<'a> {
    site: &'a Site,
    dice: Dice<'a>,
    state: State,
    /// How long the last unbroken command took, which is about when a kill still hits.
    duration: Duration,
    log: &'a mut Vec<String>,
}

impl Model<'_> {
    fn note(&mut self, how: &str, command: &str, output: &Output) {
        self.log.push(format!("{how:7} {command} -> {}", output.code));
        assert!(output.code <= 4 && !output.stderr.contains("panicked"), "{}", output.stderr);
    }

    fn run(&mut self, command: &str) -> Output {
        let (started, output) = (Instant::now(), self.site.run(command));
        self.duration = started.elapsed();
        self.note("run", command, &output);
        output
    }

    /// The dataset must be at the end of one of `paths`. A new version must be one of the states on the way.
    fn arrive(&mut self, paths: Vec<Vec<State>>, may_drop: bool) -> usize {
        let (read, mut differences) = (self.site.read(), Vec::new());
        for (taken, path) in paths.into_iter().enumerate() {
            let mut end = path.last().unwrap_or(&self.state).clone();
            if let Some(difference) = end.difference(&read) {
                differences.push(difference);
                continue;
            }
            assert!(may_drop || self.state.versions.keys().all(|number| read.versions.contains_key(number)));
            let expected = |(number, read): (&u64, &Table)| {
                let passed = path.iter().rev().chain([&self.state]).map(|state| &state.current);
                let mut possible =
                    self.state.versions.get(number).map_or(Vec::from_iter(passed), |old| vec![old]);
                possible.retain(|table| table.difference(read).is_none());
                (*number, (*possible.first().unwrap_or_else(|| panic!("@{number} reads wrong"))).clone())
            };
            end.versions = read.versions.iter().map(expected).collect();
            self.state = end;
            return taken;
        }
        panic!("the dataset reads wrong: {differences:#?}");
    }

    fn check_erased(&self, step: &Step) {
        if step.kind == Kind::Erasing {
            for (name, bytes) in self.site.files() {
                let held =
                    step.erased.iter().find(|text| memchr::memmem::find(&bytes, text.as_bytes()).is_some());
                assert_eq!(held, None, "in {name}");
            }
        }
    }

    fn unbroken(&mut self, step: &Step) {
        self.run(&step.command).ok();
        self.arrive(vec![vec![(step.effect)(&self.state).unwrap()]], step.drops_versions());
        // New parity is a version of its own.
        assert!(
            step.kind != Kind::Erasing
                || self.state.versions.len() <= 1 + usize::from(self.site.has_parity())
        );
        self.check_erased(step);
    }

    fn killed(&mut self, step: &Step) {
        let command = self.site.command(&step.command);
        let output = match self.site {
            Site::Folder(_) => kill_after(command, self.duration.mul_f64(0.3 + self.dice.random.f64())),
            // A request that is under way could land after the dataset has been read, so the kill is at one.
            Site::Bucket(bucket) => {
                let left = AtomicU32::new(self.dice.random.u32(..8));
                let matches = move |request: &crate::buckets::http::Request| {
                    request.method != "GET" && left.fetch_sub(1, SeqCst) == 0
                };
                hold(bucket, command, matches, |child| {
                    child.kill().and(child.wait()).ok().map(|_| Fault::Reset)
                })
            }
        };
        self.note("kill", &step.command, &output);
        let mut paths = vec![vec![(step.effect)(&self.state).unwrap()]];
        if output.code == KILLED {
            paths.push(Vec::new());
        } else {
            output.ok();
            self.arrive(paths, step.drops_versions());
            return;
        }
        let is_published = self.arrive(paths, step.drops_versions()) == 0;
        // The records of tasks would be in the way of later ones.
        if step.kind != Kind::Tasks && self.dice.random.u8(..3) == 0 {
            return;
        } else if !is_published {
            return self.unbroken(step);
        }
        // If it was killed after its very last act, this is a new command.
        let (output, twice) = (self.run(&step.command), (step.effect)(&self.state));
        if output.code != 0 {
            assert!(twice.is_none() || step.kind == Kind::Erasing, "{}", output.stderr);
        }
        let again = twice.filter(|_| step.kind != Kind::Tasks).map(|twice| vec![twice]);
        self.arrive([Vec::new()].into_iter().chain(again).collect(), step.drops_versions());
        self.check_erased(step);
    }

    fn raced(&mut self, step: &Step) {
        let rival = self.dice.rival(&self.state);
        let (command, mut second) = (self.site.command(&step.command), None);
        let mut run_rival = || second = Some(self.site.run(&rival.command));
        let first = match self.site {
            Site::Folder(_) => {
                let child = { command }.spawn().unwrap();
                std::thread::sleep(self.duration.mul_f64(self.dice.random.f64()));
                run_rival();
                finish(child)
            }
            Site::Bucket(bucket) => hold(bucket, command, is_commit, |_| {
                run_rival();
                None
            }),
        };
        let second = second.unwrap();
        self.note("race", &step.command, &first);
        self.note("  with", &rival.command, &second);
        assert!(first.code == 0 || second.code == 0, "{}{}", first.stderr, second.stderr);
        // In a folder the lock keeps a second writer out.
        if matches!(self.site, Site::Bucket(_))
            && matches!(rival.kind, Kind::Naming | Kind::Protecting)
            && step.kind != Kind::Erasing
        {
            assert_eq!((first.code, second.code), (0, 0), "{}{}", first.stderr, second.stderr);
        }
        let mut winners = Vec::from_iter(
            [(step, &first), (&rival, &second)].into_iter().filter(|(_, output)| output.code == 0),
        );
        let mut paths = Vec::new();
        for _ in 0..winners.len() {
            let mut state = self.state.clone();
            let path =
                winners.iter().map(|(step, _)| (step.effect)(&state).inspect(|next| state = next.clone()));
            paths.extend(path.collect::<Option<Vec<_>>>());
            winners.reverse();
        }
        // An erasure can lose to the other writer between its commit and its collection.
        if step.kind == Kind::Erasing && first.code != 0 {
            let erased = (step.effect)(&self.state).unwrap();
            paths.extend((rival.effect)(&erased).map(|last| vec![erased, last]));
        }
        self.arrive(paths, step.drops_versions() || rival.drops_versions());
    }

    /// If a shard has parity, everything reads as before without it, and it comes back.
    fn lose_a_shard(&mut self) {
        let report = self.site.run("verify DS --quick --json").json();
        let Some(unprotected) = report["unprotected"].as_array() else { return };
        let manifest: serde_json::Value = serde_json::from_slice(&self.site.get("manifest.json")).unwrap();
        let files = manifest["shards"]
            .as_array()
            .unwrap()
            .iter()
            .map(|shard| format!("shards/{}", shard["name"].as_str().unwrap()));
        let covered = Vec::from_iter(files.filter(|file| !unprotected.iter().any(|other| other == file)));
        let Some(file) = self.dice.random.choice(covered) else { return };
        self.site.delete(&file);
        self.log.push(format!("lose    {file}"));
        let read = Table::of(parse_lines(&self.site.run("cat DS").ok()));
        assert_eq!(self.state.current.difference(&read), None);
        assert_eq!(self.site.run("verify DS --repair --json").exits(0, &[]).json()["repaired"][0], file);
    }

    fn take_step(&mut self) {
        let step = self.dice.step(&self.state);
        step.before.iter().for_each(|command| drop(self.run(command).ok()));
        // In a bucket, the next writer waits for a collection that was killed.
        let can_be_killed = matches!(self.site, Site::Folder(_)) || !step.drops_versions();
        match self.dice.random.u8(..8) {
            0 | 1 if can_be_killed => self.killed(&step),
            2 if step.kind != Kind::Tasks => self.raced(&step),
            3 | 4 if step.kind != Kind::Tasks && matches!(self.site, Site::Bucket(_)) => self.raced(&step),
            _ => self.unbroken(&step),
        }
        self.lose_a_shard();
    }
}

impl Step {
    fn drops_versions(&self) -> bool {
        matches!(self.kind, Kind::Collecting | Kind::Erasing)
    }
}

/// The files of a seed that fails are kept.
fn check(default_seeds: &str, site: impl Fn() -> Site) {
    let seeds = std::env::var("SHARDCTL_MODEL").unwrap_or(default_seeds.into());
    let (start, end) = seeds.split_once("..").expect("SHARDCTL_MODEL is START..END");
    let fails = |seed: &u64| {
        let (site, mut log) = (site(), Vec::new());
        let run = std::panic::AssertUnwindSafe(|| {
            let (dice, duration) = (Dice::new(*seed, site.sandbox()), Duration::ZERO);
            let mut model = Model { site: &site, dice, state: State::default(), duration, log: &mut log };
            let first = model.dice.first();
            model.unbroken(&first);
            (0..STEPS).for_each(|_| model.take_step());
        });
        let failed = std::panic::catch_unwind(run).is_err();
        if failed {
            let (Site::Folder(sandbox) | Site::Bucket(Bucket { sandbox, .. })) = site;
            eprintln!(
                "{}\nseed {seed} failed; its files are in {}",
                log.join("\n"),
                sandbox.keep().display()
            );
        }
        failed
    };
    let failed: Vec<u64> = (start.parse().unwrap()..end.parse().unwrap()).filter(fails).take(12).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn in_a_folder() {
    check("0..3", || Site::Folder(Sandbox::new()));
}

#[test]
fn in_a_bucket() {
    check("4..5", || Site::Bucket(Bucket::new()));
}
