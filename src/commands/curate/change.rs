//! The edits that tasks can divide. Each task makes a *change*, and all changes together give the new version.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardctl_format::manifest::Snapshot;

use super::choose::Criterion;
use super::join::{Matches, Staged, Values};
use super::subset::Subset;
use super::update::Updated;
use super::{Curation, add_columns, update};
use crate::base::error::Result;
use crate::base::task::Task;
use crate::dataset::Dataset;
use crate::input::Inputs;
use crate::storage::Context;
use crate::write::{Packed, Settings};

pub(crate) enum Edit {
    Select(Criterion),
    Remove(Criterion),
    AddColumns(Values),
    Update(Values),
}

/// An edit whose inputs have been found.
pub(super) struct OpenEdit<'a> {
    edit: &'a Edit,
    inputs: Option<Inputs>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Keep(Subset),
    Add(Packed),
    Update(Updated),
}

impl Edit {
    pub(super) fn open(&self, context: &Context) -> Result<OpenEdit<'_>> {
        let inputs = match self {
            Self::Select(criterion) | Self::Remove(criterion) => criterion.inputs(context)?,
            Self::AddColumns(values) | Self::Update(values) => Some(values.discover(context)?),
        };
        Ok(OpenEdit { edit: self, inputs })
    }

    fn describe(&self) -> Value {
        let criterion = |criterion: &Criterion| match criterion {
            Criterion::Where(condition) => json!({ "where": condition }),
            Criterion::Keys(keys) => json!({ "on": keys.on }),
            Criterion::Fraction { share, seed } => json!({ "fraction": share, "seed": seed }),
        };
        match self {
            Self::Select(chosen) => json!({ "select": criterion(chosen) }),
            Self::Remove(chosen) => json!({ "remove": criterion(chosen) }),
            Self::AddColumns(values) => json!({ "add-columns": values.on }),
            Self::Update(values) => json!({ "update": values.on }),
        }
    }
}

impl OpenEdit<'_> {
    /// Changes whenever the edit may have. `None` if an input cannot be read twice.
    pub fn fingerprint(&self) -> Option<Value> {
        let inputs = self.inputs.as_ref().map_or(Some(None), |inputs| inputs.fingerprint().map(Some))?;
        Some(json!([self.edit.describe(), inputs]))
    }

    /// What all its tasks must agree on.
    pub fn settings(&self) -> Settings {
        let inputs = self.inputs.iter().flat_map(Inputs::settings);
        inputs.chain([("command".to_owned(), self.edit.describe().to_string())]).collect()
    }

    /// Writes what `task` adds, or without one all that the edit does.
    pub fn make(&self, curation: &Curation, task: Option<Task>) -> Result<(Change, Option<Matches>)> {
        let (source, inputs) = (&curation.source, self.inputs.as_ref());
        let samples = task.map_or(0..source.len(), |task| task.share_of(source.len()));
        let (values, inputs) = match (self.edit, inputs) {
            (Edit::Select(criterion) | Edit::Remove(criterion), _) => {
                let inverts = matches!(self.edit, Edit::Remove(_));
                let (subset, matches) =
                    criterion.prepare(inputs, curation)?.choose(source, samples, inverts)?;
                matches.iter().try_for_each(Matches::check)?;
                return Ok((Change::Keep(subset), matches));
            }
            (Edit::AddColumns(values) | Edit::Update(values), Some(inputs)) => (values, inputs),
            (_, None) => unreachable!("values have inputs"),
        };
        curation.refuse_taken_name()?;
        let is_update = matches!(self.edit, Edit::Update(_));
        let staged = Staged::read(
            inputs,
            &values.on,
            is_update.then(|| update::types_to_keep(source, values)),
            curation,
        )?;
        let joined = staged.join(source)?;
        joined.matches.iter().try_for_each(Matches::check)?;
        // The rows before the first sample fall to the first task.
        let (snapshot, columns) = (source.snapshot()?, staged.value_columns()?);
        let first = if task.is_none_or(|task| task.index == 0) { 0 } else { snapshot.row_of(samples.start) };
        let rows = first..snapshot.row_of(samples.end);
        let change = match is_update {
            true => Change::Update(update::write(curation, &joined, &columns, rows, task.is_some())?),
            false => Change::Add(add_columns::write(curation, &joined, columns, rows)?),
        };
        Ok((change, joined.matches))
    }
}

/// The version that `changes` make of `source`. They are those of all tasks, in order, and of one kind.
pub(super) fn apply(source: &Dataset, changes: Vec<Change>) -> Result<Snapshot> {
    let (mut kept, mut added, mut updated) = (Subset::empty(source), Vec::new(), Vec::new());
    for change in changes {
        match change {
            Change::Keep(subset) => kept.append(&subset),
            Change::Add(packed) => added.push(packed),
            Change::Update(patched) => updated.push(patched),
        }
    }
    match (added.is_empty(), updated.is_empty()) {
        (false, _) => add_columns::apply(source, added),
        (_, false) => update::apply(source, updated),
        _ => kept.snapshot(source),
    }
}
