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
        Self(order::Checkpoint { epoch, position: 0, ..self.0.clone() })
    }

    /// The versions of `datasets` that it was taken from.
    pub(super) fn versions_of(&self, datasets: &[Dataset]) -> Result<Vec<Dataset>> {
        if datasets.len() != self.0.sources.len() {
            let (then, now) = (counted(self.0.sources.len() as u64, "dataset"), datasets.len());
            return Err(Error::usage(format!("the checkpoint is from {then}, and this stream has {now}")));
        }
        datasets.iter().zip(&self.0.sources).map(|(dataset, source)| version_of(dataset, source)).collect()
    }
}

/// It goes by the id, since a copy of a dataset has other manifests.
fn version_of(dataset: &Dataset, source: &CheckpointSource) -> Result<Dataset> {
    if dataset.manifest().id() == source.id {
        return Ok(dataset.clone());
    }
    let (context, store) = (dataset.context(), dataset.store());
    let earlier = dataset.manifest().history().earlier.iter().rev();
    for version in earlier.filter(|version| version.samples == source.samples) {
        let manifest = versions::earlier(store.as_ref(), version)?;
        if manifest.id() == source.id {
            let (name, number) = (store.locate(""), version.version);
            context
                .observer
                .warn(&format!("{name}: going on with version {number}, which the checkpoint is from"));
            return Ok(Dataset::new(context, store.clone(), manifest).with_cache(dataset.cache().cloned()));
        }
    }
    let (wanted, found) = (source.id.short(), dataset.manifest().id().short());
    let error =
        Error::usage(format!("the checkpoint is from another dataset: its id is {wanted}, not {found}"));
    Err(error.at(store.locate("")).with_help("no earlier version that is kept has that id either"))
}
