//! Random commands, each with what it does to the lists in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::{Value, json};

use super::state::{State, Table};
use crate::curate::{convert, id_of, mark, noise};
use crate::support::{Sandbox, to_lines};

/// The columns that come and go. `id` and `kind` always stay.
const COLUMNS: [&str; 4] = ["label", "text", "score", "note"];
const SPLIT: &str = "train=0.7 test=0.3 --by id";
const MOST_IDS: u64 = 3000;

/// A sample's side depends on its key alone, so any dataset with these ids tells it.
static TEST_IDS: LazyLock<BTreeSet<u64>> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    convert(&sandbox, "ids", &Vec::from_iter((0..MOST_IDS).map(|id| json!({ "id": id }))), "");
    sandbox.run(&format!("split ids {SPLIT}")).ok();
    sandbox.samples("ids@test").iter().map(id_of).collect()
});

/// Gives `None` where the command must fail.
type Effect = Box<dyn Fn(&State) -> Option<State>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Naming,
    /// `index` publishes what the commands before it have left.
    Tasks,
    Collecting,
    Protecting,
    Erasing,
}

/// In its commands, `DS` stands for the dataset.
pub struct Step {
    pub before: Vec<String>,
    pub command: String,
    pub effect: Effect,
    pub kind: Kind,
    /// No file may hold these afterwards.
    pub erased: Vec<String>,
}

impl Step {
    fn new(kind: Kind, command: String, effect: impl Fn(&State) -> Option<State> + 'static) -> Self {
        Self { before: Vec::new(), command, effect: Box::new(effect), kind, erased: Vec::new() }
    }

    fn after(self, before: Vec<String>) -> Self {
        Self { before, ..self }
    }

    fn in_tasks(self, count: u32) -> Self {
        let before = (0..count).rev().map(|task| format!("{} --task {task}/{count}", self.command)).collect();
        Self { before, command: "index DS".into(), kind: Kind::Tasks, ..self }
    }
}

pub struct Dice<'a> {
    pub random: Rng,
    sandbox: &'a Sandbox,
    is_heavy: bool,
    is_compressed: bool,
    next_id: u64,
    files: u32,
}

impl<'a> Dice<'a> {
    pub fn new(seed: u64, sandbox: &'a Sandbox) -> Self {
        let (is_heavy, is_compressed) = (seed.is_multiple_of(2), seed % 3 == 2);
        Self { random: Rng::with_seed(seed), sandbox, is_heavy, is_compressed, next_id: 0, files: 0 }
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn value(&mut self, column: &str, id: u64) -> Value {
        if ["label", "score"].contains(&column) {
            return self.random.u16(..500).into();
        }
        let length = if self.is_heavy { self.random.usize(500..900) } else { self.random.usize(..60) };
        format!("{column}{}{}", mark(id), noise(self.random.u64(..), length)).into()
    }

    fn file(&mut self, rows: &[Value]) -> String {
        self.files += 1;
        let name = format!("{}.jsonl", self.files);
        self.sandbox.write(&name, to_lines(rows));
        name
    }

    fn fresh(&mut self) -> Vec<Value> {
        let ids = self.next_id..self.next_id + self.pick(&[1, 5, 30, 60]) + u64::from(self.next_id == 0) * 60;
        self.next_id = ids.end;
        assert!(ids.end <= MOST_IDS);
        let columns = &COLUMNS[..self.pick(&[1, 2, 2, 2, 2, 2, 3, 4]).max(2 * usize::from(ids.start == 0))];
        let sample = |id: u64| {
            let mut sample = json!({ "id": id, "kind": self.random.u8(..40) });
            for column in columns {
                if !self.one_in(20) {
                    sample[column] = self.value(column, id);
                }
            }
            sample
        };
        ids.map(sample).collect()
    }

    fn layout(&mut self) -> String {
        let sizes = [
            "",
            "--block-size 1KiB",
            "--block-size 1KiB --shard-size 6KB",
            "--block-size 4KiB --shard-size 20KB",
        ];
        let tracks =
            ["", "", "", "--layout rows", "--layout tracks", "--separate kind", "--separate id,kind"];
        let compression = if self.is_compressed { "" } else { "--compression none" };
        format!("{} {} {compression}", self.pick(&sizes), self.pick(&tracks))
    }

    /// A suffix for the dataset.
    fn source(&mut self, state: &State) -> String {
        let other = match self.random.u8(..6) {
            0 => self.random.choice(state.versions.keys()).map(u64::to_string),
            1 => self.random.choice(state.names.keys()).cloned(),
            _ => None,
        };
        other.map_or(String::new(), |other| format!("@{other}"))
    }

    fn name(&mut self) -> &'static str {
        self.pick(&["good", "v1.0", "train"])
    }

    /// Arguments that mean some samples of `table`, and their ids.
    fn criterion(&mut self, table: &Table) -> (String, BTreeSet<u64>) {
        let (step, some) = (self.random.u64(2..9), self.random.choice(&table.samples).map_or(0, id_of));
        let end = some + self.random.u64(1..30);
        match self.random.u8(..3) {
            0 => (
                format!("--where id%{step}={}", some % step),
                (some % step..MOST_IDS).step_by(step as usize).collect(),
            ),
            1 => (format!("--where (id>={some})and(id<{end})"), (some..end).collect()),
            _ => {
                let ids = BTreeSet::from_iter((0..6).map(|_| self.random.u64(..self.next_id)).chain([some]));
                let keys = self.file(&Vec::from_iter(ids.iter().rev().map(|id| json!({ "id": id }))));
                (format!("--keys {keys} --on id"), ids)
            }
        }
    }

    /// Values of `columns` for one in `sparse` of the ids, in a file in any order, and by id.
    fn keyed(&mut self, columns: &[&str], sparse: u8) -> (String, BTreeMap<u64, Value>) {
        let mut rows = BTreeMap::new();
        for id in 0..self.next_id + 2 {
            if self.one_in(sparse) {
                let mut row = json!({ "id": id });
                columns.iter().for_each(|column| row[column] = self.value(column, id));
                rows.insert(id, row);
            }
        }
        let mut shuffled = Vec::from_iter(rows.values().cloned());
        self.random.shuffle(&mut shuffled);
        (format!("{} --on id", self.file(&shuffled)), rows)
    }

    /// One or two of the columns that `table` has, or of those that it lacks.
    fn columns(&mut self, table: &Table, has: bool) -> Option<Vec<&'static str>> {
        let mut columns =
            Vec::from_iter(COLUMNS.into_iter().filter(|name| table.columns.contains(*name) == has));
        self.random.shuffle(&mut columns);
        columns.truncate(self.pick(&[1, 1, 2]));
        (!columns.is_empty()).then_some(columns)
    }

    pub fn first(&mut self) -> Step {
        let table = Table::of(self.fresh());
        let command = format!("convert {} -o DS {}", self.file(&table.samples), self.layout());
        Step::new(Kind::Plain, command, move |state| Some(state.with(None, table.clone())))
    }

    /// A step that can succeed in `state`.
    pub fn step(&mut self, state: &State) -> Step {
        loop {
            let step = match self.random.u8(..30) {
                _ if state.current.samples.len() < 8 && self.one_in(2) => Some(self.append()),
                0..3 => Some(self.append()),
                3 => self.overwrite(state),
                4..15 => self.edit(state),
                15..18 => self.naming(state),
                18..21 => self.copy(state),
                21..24 => Some(self.collect()),
                24..26 => self.erase(state),
                _ => Some(self.protect()),
            };
            let fits = |next: State| next.current.samples.len() < 400 && next.names.len() <= 4;
            if let Some(step) = step.filter(|step| (step.effect)(state).is_some_and(fits)) {
                return step;
            }
        }
    }

    /// A step for a second writer. It moves no name, since the first may be reading that.
    pub fn rival(&mut self, state: &State) -> Step {
        let name = (0..)
            .map(|number| format!("rival{number}"))
            .find(|name| !state.names.contains_key(name))
            .unwrap();
        match self.random.u8(..7) {
            _ if state.names.len() >= 4 => self.append(),
            0 | 1 => Step::new(Kind::Naming, format!("tag DS {name}"), move |state| {
                Some(state.with(Some(&name), state.current.clone()))
            }),
            2 => Step::new(Kind::Naming, format!("select DS --where id%2=0 --name {name}"), move |state| {
                Some(state.with(Some(&name), state.current.clone().only(|id| id % 2 == 0)))
            }),
            3 => self.append(),
            4 => Step::new(Kind::Plain, "remove DS --where id%11=3".into(), |state| {
                Some(state.with(None, state.current.clone().only(|id| id % 11 != 3)))
            }),
            5 => self.collect(),
            _ => self.protect(),
        }
    }

    fn append(&mut self) -> Step {
        let more = Table::of(self.fresh());
        let command = format!("convert {} -o DS --append {}", self.file(&more.samples), self.layout());
        Step::new(Kind::Plain, command, move |state| {
            Some(state.with(None, state.current.clone().then(&more)))
        })
    }

    /// Most samples stay, so that blocks are reused.
    fn overwrite(&mut self, state: &State) -> Option<Step> {
        let mut samples = state.at(&self.source(state))?.samples;
        samples.retain(|_| !self.one_in(40));
        let table = Table::of([samples, self.fresh()].concat());
        let command = format!("convert {} -o DS --overwrite {}", self.file(&table.samples), self.layout());
        Some(Step::new(Kind::Plain, command, move |state| Some(state.with(None, table.clone()))))
    }

    fn edit(&mut self, state: &State) -> Option<Step> {
        type Change = Box<dyn Fn(Table) -> Option<Table>>;
        let (source, name) = (self.source(state), self.one_in(3).then(|| self.name()));
        let (table, choice) = (state.at(&source)?, self.random.u8(..11));
        let set = |mut table: Table, columns: &[&str], row: &dyn Fn(usize, u64) -> Option<Value>| {
            let mut matched = 0;
            for (number, sample) in table.samples.iter_mut().enumerate() {
                if let Some(row) = row(number, id_of(sample)) {
                    columns.iter().for_each(|column| sample[column] = row[column].clone());
                    matched += 1;
                }
            }
            table.columns.extend(columns.iter().map(|column| (*column).to_owned()));
            (matched > 0).then_some(table)
        };
        let (verb, arguments, change): (_, _, Change) = match choice {
            0..3 => {
                let ((arguments, ids), keeps) = (self.criterion(&table), choice == 0);
                let needs_match = arguments.starts_with("--keys");
                let change = move |table: Table| {
                    let matches = table.samples.iter().any(|sample| ids.contains(&id_of(sample)));
                    (matches || !needs_match).then(|| table.only(|id| ids.contains(&id) == keeps))
                };
                (if keeps { "select" } else { "remove" }, arguments, Box::new(change))
            }
            3..8 => {
                let is_update = choice > 4;
                let columns = self.columns(&table, is_update)?;
                let sparse = self.pick(if is_update { &[2, 10, 30] } else { &[1, 2, 10] });
                let (arguments, rows) = self.keyed(&columns, sparse);
                let change = move |table: Table| {
                    columns.iter().all(|name| table.columns.contains(*name) == is_update).then_some(())?;
                    set(table, &columns, &|_, id| rows.get(&id).cloned())
                };
                (if is_update { "update" } else { "add-columns" }, arguments, Box::new(change))
            }
            8 => {
                let columns = self.columns(&table, false)?;
                let row = |sample| {
                    Value::from_iter(columns.iter().map(|name| (*name, self.value(name, id_of(sample)))))
                };
                let rows = Vec::from_iter(table.samples.iter().map(row));
                let arguments = self.file(&rows);
                let change = move |table: Table| {
                    let is_new = columns.iter().all(|name| !table.columns.contains(*name));
                    (is_new && table.samples.len() == rows.len()).then_some(())?;
                    set(table, &columns, &|number, _| Some(rows[number].clone()))
                };
                ("add-columns", arguments, Box::new(change))
            }
            _ => {
                let columns = self.columns(&table, true)?;
                let arguments = format!("--columns {}", columns.join(","));
                let change = move |table: Table| {
                    let without = |table: Table, name: &&str| {
                        table.columns.contains(*name).then(|| table.without(name))
                    };
                    columns.iter().try_fold(table, without)
                };
                ("remove", arguments, Box::new(change))
            }
        };
        let target = name.map_or(String::new(), |name| format!("--name {name} --overwrite"));
        let command = format!("{verb} DS{source} {arguments} {target}");
        let kind = if name.is_some() { Kind::Naming } else { Kind::Plain };
        let step = Step::new(kind, command, move |state| Some(state.with(name, change(state.at(&source)?)?)));
        Some(if choice < 9 && self.one_in(4) { step.in_tasks(self.random.u32(1..5)) } else { step })
    }

    fn naming(&mut self, state: &State) -> Option<Step> {
        let (source, name) = (self.source(state), self.name());
        Some(match self.random.u8(..5) {
            0 => Step::new(Kind::Naming, format!("tag DS{source} {name} --overwrite"), move |state| {
                Some(state.with(Some(name), state.at(&source)?))
            }),
            1 => Step::new(Kind::Naming, format!("split DS{source} {SPLIT} --overwrite"), move |state| {
                let side = |is_test| Some(state.at(&source)?.only(|id| TEST_IDS.contains(&id) == is_test));
                Some(state.with(Some("train"), side(false)?).with(Some("test"), side(true)?))
            }),
            2 => {
                let command = format!("dedup DS{source} --on kind --name {name} --overwrite");
                Step::new(Kind::Naming, command, move |state| {
                    let (mut table, mut seen) = (state.at(&source)?, BTreeSet::new());
                    table.samples.retain(|sample| seen.insert(sample["kind"].as_u64()));
                    (!table.samples.is_empty()).then(|| state.with(Some(name), table))
                })
            }
            _ => {
                let name = self.random.choice(state.names.keys())?.clone();
                Step::new(Kind::Naming, format!("tag DS {name} --delete"), move |state| {
                    let mut state = state.clone();
                    state.names.remove(&name).map(|_| state)
                })
            }
        })
    }

    /// A version goes to `mirror`, which has a layout and a history of its own, and comes back.
    fn copy(&mut self, state: &State) -> Option<Step> {
        let (source, appends) = (self.source(state), self.one_in(3));
        let mut table = state.at(&source).filter(|table| !table.samples.is_empty())?;
        let mut before =
            vec![format!("upload DS{source} mirror --overwrite {}", self.pick(&["", "", "--no-reuse"]))];
        let mode = if appends { "--append" } else { "--overwrite" };
        let command = match self.random.u8(..4) {
            0 | 1 => format!("{} mirror DS {mode}", self.pick(&["upload", "download"])),
            2 => format!(
                "convert mirror -o DS {mode} {} {}",
                self.layout(),
                self.pick(&["", if appends { "" } else { "--fold" }])
            ),
            _ => {
                let more = Table::of(self.fresh());
                before.push(format!(
                    "convert {} -o side --overwrite {}",
                    self.file(&more.samples),
                    self.layout()
                ));
                let is_first = self.one_in(2);
                table = if is_first { more.then(&table) } else { table.then(&more) };
                format!("index {} -o DS {mode}", if is_first { "side mirror" } else { "mirror side" })
            }
        };
        let effect = move |state: &State| {
            Some(state.with(None, if appends { state.current.clone().then(&table) } else { table.clone() }))
        };
        Some(Step::new(Kind::Plain, command, effect).after(before))
    }

    fn protect(&mut self) -> Step {
        let flags = self.pick(&["", "", "--group 3", "--parity 1 --group 5", "--parity 3"]);
        Step::new(Kind::Protecting, format!("protect DS {flags}"), |state| Some(state.clone()))
    }

    fn collect(&mut self) -> Step {
        let (keep, compact) =
            (self.pick(&["", "--keep 1", "--keep 2", "--keep 3"]), self.pick(&["", "--compact"]));
        let command = format!("gc DS {keep} {compact} {}", self.pick(&["", "--grace 0s"]));
        Step::new(Kind::Collecting, command, |state| Some(state.clone()))
    }

    fn erase(&mut self, state: &State) -> Option<Step> {
        // What a name or an earlier version alone still has can be erased too.
        let table = state.at(&self.source(state)).filter(|table| !table.samples.is_empty())?;
        if self.one_in(4) {
            let column = self.columns(&table, true)?[0];
            let command = format!("remove DS --columns {column} --erase");
            let effect = move |state: &State| Some(state.everywhere(|table| table.without(column)));
            return Some(Step {
                erased: vec![format!("{column}<")],
                ..Step::new(Kind::Erasing, command, effect)
            });
        }
        let (arguments, ids) = self.criterion(&table);
        let erased = ids.range(..self.next_id).map(|id| mark(*id)).collect();
        let effect = move |state: &State| Some(state.everywhere(|table| table.only(|id| !ids.contains(&id))));
        Some(Step { erased, ..Step::new(Kind::Erasing, format!("remove DS {arguments} --erase"), effect) })
    }
}
