//! Curating a dataset where it lies: `select`, `remove`, `split`, `tag`, `add-columns` and `update`.
//!
//! Each reads one version, the *source*, and makes the snapshot of another, which shares all that did not
//! change. A [`Curation`] then publishes that as the current version, or under a name.

mod add_columns;
mod change;
mod choose;
mod computed;
mod drop_columns;
mod erase;
mod join;
mod joined;
mod library;
mod room;
mod since;
mod split;
mod subset;
mod tasks;
mod update;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use change::Edit;
pub(crate) use choose::Criterion;
pub use computed::ComputedColumns;
pub(crate) use erase::{Erased, Erasure, erase};
pub(crate) use join::{Matches, Values};
use serde::{Deserialize, Serialize};
use shardctl_format::manifest::{History, Named, Snapshot, check_name};
use shardctl_format::{Hash, Manifest};
pub(crate) use split::{Split, split};
pub(crate) use subset::Subset;
pub(crate) use tasks::{publish_tasks, run_task};

use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::dataset::location::{self, Suffix};
use crate::dataset::{Dataset, versions};
use crate::storage::{Context, Metered};
use crate::write::{
    Destination, Journal, Mode, Publication, first_missing, leave_trace_of_curation, publish, published,
};

/// Where a result goes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Target {
    /// Without one, the result becomes the current version.
    pub name: Option<String>,
    /// Whether a name that exists may be moved.
    pub overwrite: bool,
}

/// What all curating commands are told.
#[derive(Clone)]
pub(crate) struct CurateOptions {
    /// The source.
    pub location: OsString,
    pub target: Target,
    pub dry_run: bool,
    pub memory: u64,
    pub scratch: PathBuf,
}

impl CurateOptions {
    pub fn new(location: impl Into<OsString>, target: Target) -> Self {
        Self {
            location: location.into(),
            target,
            dry_run: false,
            memory: 1 << 30,
            scratch: std::env::temp_dir(),
        }
    }
}

/// The keys are those of `--json`. After a dry run they say what would be.
#[derive(Serialize)]
pub(crate) struct Curated {
    /// Of the result. Where there are several, of the source.
    pub id: Hash,
    pub samples: u64,
    pub manifest_hash: Hash,
    /// The dataset's version afterwards.
    pub version: u64,
    pub source_samples: u64,
    pub written_bytes: u64,
    /// The names that were set.
    pub names: BTreeMap<String, Named>,
    /// Whether anything changed, or would have.
    pub new_version: bool,
    pub dry_run: bool,
    #[serde(flatten)]
    pub matches: Option<Matches>,
    #[serde(skip)]
    pub place: String,
}

/// One command's work on a dataset.
pub(crate) struct Curation {
    pub source: Dataset,
    destination: Destination,
    meter: Arc<Metered>,
    options: CurateOptions,
    /// Lets a command that is run again after a kill tell that it has published.
    journal: Option<Journal>,
}

impl Curation {
    pub fn open(options: CurateOptions, context: &Context) -> Result<Self> {
        let locks = !options.dry_run;
        Self::open_with(options, locks, context)
    }

    fn open_with(options: CurateOptions, locks: bool, context: &Context) -> Result<Self> {
        options.target.name.iter().try_for_each(|name| check_name(name)).map_err(Error::usage)?;
        let (root, version) = location::resolve(&options.location, context);
        let store = Destination::store(root, context)?;
        // Taking the lock would make a folder for a misspelt dataset.
        let mut destination = Destination::inspect(store.clone(), Mode::Overwrite, context)?;
        if locks && destination.current().is_some() {
            destination = Destination::open(root, Mode::Overwrite, context)?;
        }
        let current = destination.current().ok_or_else(|| versions::no_manifest(store.as_ref()))?;
        let source = match version {
            Some(version) => current.at(versions::load(store.as_ref(), Some(&version))?),
            None => current.clone(),
        };
        let (destination, meter) = destination.metered(options.dry_run);
        Ok(Self { source, destination, meter, options, journal: None })
    }

    fn context(&self) -> &Context {
        &self.destination.context
    }

    fn current(&self) -> &Dataset {
        self.destination.current().expect("a curation opens only a dataset that has a version")
    }

    /// `opened`, which was opened before this curation, if its shards are all still there.
    fn checked(&self, opened: &Dataset) -> Result<Dataset> {
        let store = self.destination.store.as_ref();
        first_missing(store, &opened.snapshot()?.shards)?.map_or(Ok(opened.clone()), |gone| {
            let error = Error::conflict("this shard has been deleted since the dataset was opened");
            Err(error.at(store.locate(&gone.file())).with_help("open the dataset again"))
        })
    }

    /// Fails if the result's name is taken. Work that writes shards asks this first.
    pub fn refuse_taken_name(&self) -> Result<()> {
        self.options.target.name.iter().try_for_each(|name| self.refuse_moving(name))
    }

    fn refuse_moving(&self, name: &str) -> Result<()> {
        if self.options.target.overwrite || !self.current().manifest().history().names.contains_key(name) {
            return Ok(());
        }
        let error =
            Error::usage(format!("the name `{name}` exists already")).at(self.destination.store.locate(""));
        Err(error.with_help("--overwrite moves it"))
    }

    /// Keeps a journal under `key`, which has all that decides the result. If the same command was cut off just
    /// after it had published, gives its report.
    fn resume(&mut self, key: serde_json::Value) -> Result<Option<Curated>> {
        let suffix = location::split(&self.options.location).map(|(_, suffix)| suffix.to_string());
        let journal = Journal::new(
            &self.destination,
            &serde_json::json!([key, suffix, self.options.target]).to_string(),
        );
        if published::command(&self.destination, &journal)?.is_none() {
            self.journal = Some(journal);
            return Ok(None);
        }
        journal.finish_publishing(&self.destination)?;
        Ok(Some(self.report(self.current().manifest(), self.options.target.name.iter(), true)))
    }

    /// Publishes `result` as the target says.
    pub fn publish(&self, mut result: Snapshot) -> Result<Curated> {
        if result.content.samples() == 0 {
            self.context().observer.warn("the result is empty: no sample is left in it");
        }
        if let Some(name) = &self.options.target.name {
            return self.set_names(vec![(name.clone(), Some(result))]);
        }
        let current = self.current().manifest();
        if result.id() == current.id() && result.schema == *current.schema() {
            return Ok(self.report(current, [], false));
        }
        if self.source.id() != self.current().id() {
            let warning = "the result was not made from the current version, and replaces it; --name gives it a name instead";
            self.context().observer.warn(warning);
        }
        leave_trace_of_curation(&self.destination, &mut result)?;
        let published = self.commit(Manifest::new(result, self.destination.next_history()?)?.into())?;
        Ok(self.report(published.manifest(), [], true))
    }

    /// Points each name at its snapshot, or deletes it. The current samples stay as they are.
    pub fn set_names(&self, changes: Vec<(String, Option<Snapshot>)>) -> Result<Curated> {
        let (current, mut history, mut named) =
            (self.current(), self.destination.next_history()?, Vec::new());
        let set = Vec::from_iter(
            changes.iter().filter(|(_, result)| result.is_some()).map(|(name, _)| name.clone()),
        );
        for (name, result) in changes {
            check_name(&name).map_err(Error::usage)?;
            let Some(result) = result else {
                let known = listed(history.names.keys());
                let unknown = Error::usage(format!("there is no name `{name}`"))
                    .with_help(format!("the names: {known}"));
                history.names.remove(&name).ok_or_else(|| unknown.at(self.destination.store.locate("")))?;
                continue;
            };
            let is_other = history.names.get(&name).is_none_or(|target| target.id != result.id());
            if is_other || (self.options.target.overwrite && !self.has_shards_of(&name, &result)) {
                self.refuse_moving(&name)?;
                named.push(Manifest::new(result, History::alone(self.source.version()))?);
                history.names.extend(named.last().map(|manifest| (name, Named::from(manifest))));
            }
        }
        if history.names == current.manifest().history().names {
            return Ok(self.report(current.manifest(), &set, false));
        }
        history.same_as = self.destination.origin();
        let mut publication = Publication::from(Manifest::new(current.snapshot()?.clone(), history)?);
        publication.named = named;
        Ok(self.report(self.commit(publication)?.manifest(), &set, true))
    }

    /// After a compaction, the same samples lie in other shards. A name that cannot be read has none.
    fn has_shards_of(&self, name: &str, result: &Snapshot) -> bool {
        let named = versions::load(self.destination.store.as_ref(), Some(&Suffix::Name(name.to_owned())));
        let is_same = |named: Dataset| named.snapshot().is_ok_and(|named| named.shards == result.shards);
        named.is_ok_and(|named| is_same(self.current().at(named)))
    }

    fn commit(&self, publication: Publication) -> Result<Dataset> {
        match &self.journal {
            Some(journal) => journal.publish(&self.destination, publication, Default::default()),
            None => publish(&self.destination, publication),
        }
    }

    /// `current` is the dataset's manifest afterwards, in which the names `set` were set.
    fn report<'a>(
        &self,
        current: &Manifest,
        set: impl IntoIterator<Item = &'a String>,
        new_version: bool,
    ) -> Curated {
        let known = |name: &String| Some((name.clone(), *current.history().names.get(name)?));
        let names = BTreeMap::from_iter(set.into_iter().filter_map(known));
        let Named { id, samples, hash, .. } = match Vec::from_iter(names.values())[..] {
            [] => current.into(),
            [only] => *only,
            _ => self.source.manifest().into(),
        };
        Curated {
            id,
            samples,
            manifest_hash: hash,
            version: current.history().version,
            source_samples: self.source.len(),
            written_bytes: self.meter.written(),
            names,
            new_version,
            dry_run: self.options.dry_run,
            matches: None,
            place: self.destination.store.locate(""),
        }
    }
}

/// Makes `edit` on this machine alone, and publishes the result.
pub(crate) fn curate(edit: &Edit, options: CurateOptions, context: &Context) -> Result<Curated> {
    let mut curation = Curation::open(options, context)?;
    let edit = edit.open(context)?;
    if let Some(done) = edit.fingerprint().map(|key| curation.resume(key)).transpose()?.flatten() {
        return Ok(done);
    }
    let (change, matches) = edit.make(&curation, None)?;
    Ok(Curated { matches, ..curation.publish(change::apply(&curation.source, vec![change])?)? })
}

/// Publishes the source without `columns`.
pub(crate) fn remove_columns(
    columns: &[String],
    options: CurateOptions,
    context: &Context,
) -> Result<Curated> {
    let mut curation = Curation::open(options, context)?;
    if let Some(done) = curation.resume(serde_json::json!(["remove --columns", columns]))? {
        return Ok(done);
    }
    crate::read::choose_columns(curation.source.columns(), columns)?;
    curation.refuse_taken_name()?;
    curation.publish(drop_columns::without(&curation.source, columns, &curation)?)
}

/// Gives the source the name of the target, or with `delete` takes that name away.
pub(crate) fn tag(options: CurateOptions, delete: bool, context: &Context) -> Result<Curated> {
    let name = options.target.name.clone().unwrap_or_default();
    let mut curation = Curation::open(options, context)?;
    if let Some(done) = curation.resume(serde_json::json!(["tag", delete]))? {
        return Ok(done);
    }
    let snapshot = (!delete).then(|| curation.source.snapshot().cloned()).transpose()?;
    curation.set_names(vec![(name, snapshot)])
}
