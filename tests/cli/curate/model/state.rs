//! What a dataset should hold, as lists in memory.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::curate::id_of;

/// One version. Its samples have no nulls.
#[derive(Clone, Default)]
pub struct Table {
    pub columns: BTreeSet<String>,
    pub samples: Vec<Value>,
}

impl Table {
    pub fn of(mut samples: Vec<Value>) -> Self {
        let keys = samples.iter().flat_map(|sample| sample.as_object().unwrap().keys().cloned());
        let columns = keys.collect();
        for sample in &mut samples {
            sample.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        Self { columns, samples }
    }

    pub fn only(mut self, keeps: impl Fn(u64) -> bool) -> Self {
        self.samples.retain(|sample| keeps(id_of(sample)));
        self
    }

    pub fn without(mut self, column: &str) -> Self {
        self.columns.remove(column);
        for sample in &mut self.samples {
            sample.as_object_mut().unwrap().shift_remove(column);
        }
        self
    }

    pub fn then(mut self, more: &Self) -> Self {
        self.columns.extend(more.columns.iter().cloned());
        self.samples.extend(more.samples.iter().cloned());
        self
    }

    /// How the table that was `read` differs. `cat` shows no column of an empty one.
    pub fn difference(&self, read: &Self) -> Option<String> {
        if self.samples.len() != read.samples.len() {
            return Some(format!("{} samples, not {}", read.samples.len(), self.samples.len()));
        } else if self.columns != read.columns && !self.samples.is_empty() {
            return Some(format!("the columns {:?}, not {:?}", read.columns, self.columns));
        }
        let (own, read) = self.samples.iter().zip(&read.samples).find(|(own, read)| own != read)?;
        Some(format!("{read}, not {own}"))
    }
}

#[derive(Clone, Default)]
pub struct State {
    pub current: Table,
    pub names: BTreeMap<String, Table>,
    pub versions: BTreeMap<u64, Table>,
}

impl State {
    /// What `DATASET` followed by `suffix` opens.
    pub fn at(&self, suffix: &str) -> Option<Table> {
        match suffix.strip_prefix('@') {
            None => Some(&self.current),
            Some(name) => name.parse().map_or(self.names.get(name), |number| self.versions.get(&number)),
        }
        .cloned()
    }

    /// With `table` under `name`, or as the current version.
    pub fn with(&self, name: Option<&str>, table: Table) -> Self {
        let mut state = self.clone();
        match name {
            Some(name) => state.names.extend([(name.to_owned(), table)]),
            None => state.current = table,
        }
        state
    }

    /// With the current version and every name changed.
    pub fn everywhere(&self, change: impl Fn(Table) -> Table) -> Self {
        let names = self.names.iter().map(|(name, table)| (name.clone(), change(table.clone()))).collect();
        Self { current: change(self.current.clone()), names, versions: self.versions.clone() }
    }

    /// How the current version or the names that were `read` differ.
    pub fn difference(&self, read: &Self) -> Option<String> {
        if !self.names.keys().eq(read.names.keys()) {
            return Some(format!("the names are {:?}, not {:?}", read.names.keys(), self.names.keys()));
        }
        let of_name = |(name, table): (&String, &Table)| {
            table.difference(&read.names[name]).map(|difference| format!("@{name} has {difference}"))
        };
        self.current.difference(&read.current).or_else(|| self.names.iter().find_map(of_name))
    }
}
