//! One dataset of a mix.

use std::sync::Arc;

use shardctl_format::manifest::Ancestor;
use shardctl_format::{Bitmap, Hash, Manifest, Schema};

use super::Packed;
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::Wanted;

/// A dataset as it is stored, or one that is packed while it is read.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) dataset: Dataset,
    pub(super) packed: Option<Packed>,
}

impl From<Dataset> for Source {
    fn from(dataset: Dataset) -> Self {
        Self { dataset, packed: None }
    }
}

impl From<Packed> for Source {
    fn from(packed: Packed) -> Self {
        Self { dataset: packed.source().clone(), packed: Some(packed) }
    }
}

impl Source {
    pub(super) fn id(&self) -> Hash {
        self.id_for(self.dataset.manifest().id())
    }

    /// The id that it would have if its stored dataset had the id `stored`.
    pub(super) fn id_for(&self, stored: Hash) -> Hash {
        self.packed.as_ref().map_or(stored, |packed| packed.packing().id(stored))
    }

    pub(super) fn len(&self) -> u64 {
        self.packed.as_ref().map_or(self.dataset.len(), Packed::samples)
    }

    pub(super) fn columns(&self) -> &Schema {
        self.packed.as_ref().map_or(self.dataset.columns(), Packed::columns)
    }

    /// What to read of the stored dataset, for batches with `columns`, and with handles in those of `files`.
    pub(super) fn wanted(&self, columns: &Schema, files: &[String]) -> Arc<Wanted> {
        let read = self.packed.as_ref().map_or(columns, |packed| &packed.source_columns().schema);
        Arc::new(Wanted::columns(self.dataset.outline(), read).with_handles(files))
    }

    /// All that the order knows of it.
    pub(super) fn as_ancestor(&self) -> Ancestor {
        let logical_bytes =
            self.packed.as_ref().map_or(self.dataset.outline().logical_bytes(), Packed::logical_bytes);
        Ancestor { id: self.id(), samples: self.len(), logical_bytes, removed: Bitmap::default() }
    }

    /// The same, made from another version of the stored dataset.
    pub(super) fn at(&self, manifest: Manifest) -> Result<Self> {
        let dataset = self.dataset.at(manifest);
        match &self.packed {
            Some(packed) => Ok(Packed::new(&dataset, packed.packing().clone())?.into()),
            None => Ok(dataset.into()),
        }
    }

    /// For a message.
    pub(super) fn location(&self) -> String {
        self.dataset.store().locate("")
    }

    pub(super) fn warn(&self, warning: &str) {
        self.dataset.context().observer.warn(&format!("{}: {warning}", self.location()));
    }
}
