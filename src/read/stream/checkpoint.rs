use shardctl_format::Manifest;
use shardctl_format::manifest::{Ancestor, NAMED_EXTENSION, PAGES_FOLDER};
use shardctl_format::order::{self, CheckpointSource};

use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::dataset::Dataset;
use crate::dataset::versions;

/// A place in a stream: a few numbers, the same on every rank at the same step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint(pub(super) order::Checkpoint);

impl Checkpoint {
    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        order::Checkpoint::from_json(json).map(Self).map_err(|error| match error {
            shardctl_format::Error::TooNew(_) => error.into(),
            other => Error::usage(other),
        })
    }

    /// One small JSON object.
    pub fn to_json(&self) -> String {
        self.0.to_json()
    }

    /// The epoch that it lies in.
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// How many samples of that epoch all ranks together have had.
    pub fn position(&self) -> u64 {
        self.0.position
    }

    /// The start of `epoch`, in the same order of the same versions of the datasets.
    #[must_use]
    pub fn at_epoch(&self, epoch: u64) -> Self {
        Self(Self(order::Checkpoint { epoch, position: 0, ..self.0.clone() }).settled())
    }

    /// The same place. Outside the epoch that it was following, it is in the datasets' own order.
    pub(super) fn settled(&self) -> order::Checkpoint {
        let mut place = self.0.clone();
        if let Some(following) = place.following.take_if(|following| following.epoch != self.0.epoch) {
            place.sources = following.sources;
        }
        place
    }

    /// The versions of `datasets` to read: with `follow` themselves, and else those that it was taken from.
    pub(super) fn versions_of(&self, datasets: &[Dataset], follow: bool) -> Result<Vec<Dataset>> {
        let read = self.0.following.as_ref().map_or(&self.0.sources, |following| &following.sources);
        if let Some(other) =
            [read, &self.0.sources].into_iter().find(|sources| sources.len() != datasets.len())
        {
            let (then, now) = (counted(other.len() as u64, "dataset"), datasets.len());
            return Err(Error::usage(format!("the checkpoint is from {then}, and this stream has {now}")));
        }
        let version = |(dataset, source): (&Dataset, _)| {
            if follow { Ok(dataset.clone()) } else { version_of(dataset, source) }
        };
        datasets.iter().zip(read).map(version).collect()
    }
}

/// It goes by the id, since a copy of a dataset has other manifests.
fn version_of(dataset: &Dataset, source: &CheckpointSource) -> Result<Dataset> {
    if dataset.manifest().id() == source.id {
        return Ok(dataset.clone());
    }
    let store = dataset.store();
    if let Some((manifest, called)) = find(dataset, source)? {
        let warning = format!("{}: going on with {called}, which the checkpoint is from", store.locate(""));
        dataset.context().observer.warn(&warning);
        return Ok(dataset.at(manifest));
    }
    let (wanted, found) = (source.id.short(), dataset.manifest().id().short());
    let error =
        Error::usage(format!("the checkpoint is from another dataset: its id is {wanted}, not {found}"));
    let help = match Ancestor::find(&dataset.ancestors().unwrap_or_default(), source.id) {
        Some(_) => "this version was made from that one, and `follow=True` goes on with it",
        None => "no earlier version that is kept has that id either",
    };
    Err(error.at(store.locate("")).with_help(help))
}

/// The earlier version or the name that has the id of `source`, and what a message calls it.
fn find(dataset: &Dataset, source: &CheckpointSource) -> Result<Option<(Manifest, String)>> {
    let store = dataset.store().as_ref();
    for version in
        dataset.versions()?.iter().rev().skip(1).filter(|version| version.samples == source.samples)
    {
        let manifest = versions::earlier(store, version)?;
        if manifest.id() == source.id {
            return Ok(Some((manifest, format!("version {}", version.version))));
        }
    }
    let Some((current, _)) = versions::current(store)? else { return Ok(None) };
    if let Some((name, target)) = current.history().names.iter().find(|(_, target)| target.id == source.id) {
        return Ok(Some((versions::named(store, target.hash)?, format!("@{name}"))));
    }
    // What a name pointed at before it was moved stays until `gc` runs. A web server cannot list that.
    let files = store
        .list(PAGES_FOLDER)
        .unwrap_or_default()
        .into_iter()
        .filter(|file| file.name.ends_with(NAMED_EXTENSION));
    let mut former = files.filter_map(|file| Some(versions::read(store, &file.name).ok()??.0));
    Ok(former
        .find(|manifest| manifest.id() == source.id)
        .map(|manifest| (manifest, "what a name pointed at before".into())))
}
