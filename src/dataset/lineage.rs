//! The datasets that a version descends from.

use shardctl_format::Bitmap;
use shardctl_format::manifest::{Ancestor, MOST_ANCESTORS, Snapshot};

use super::{Dataset, pages, versions};
use crate::base::error::{Result, damage};

impl Dataset {
    /// Its ancestors, the latest first. An append records none, so those are found among the kept versions.
    pub(crate) fn ancestors(&self) -> Result<Vec<Ancestor>> {
        let (store, mut later) = (self.store().as_ref(), self.manifest().clone());
        let (mut line, kept) = (Vec::new(), self.versions()?);
        for version in kept.iter().rev().skip(1).filter(|version| !version.names_only).take(MOST_ANCESTORS) {
            let Ok(earlier) = damage(versions::earlier(store, version))? else { break };
            if earlier.id() != later.id() {
                let Ok(snapshot) = damage(pages::snapshot(store, &earlier))? else { break };
                if version.samples >= later.content().samples()
                    || !pages::snapshot(store, &later)?.extends(snapshot)
                {
                    break;
                }
                line.push(Ancestor::of(snapshot, Bitmap::default()));
            }
            later = earlier;
        }
        line.extend(self.snapshot()?.ancestors.iter().cloned());
        Ok(line)
    }

    /// Its snapshot, to be changed into that of a version which lacks the samples `removed`.
    pub(crate) fn start_descendant(&self, removed: Bitmap) -> Result<Snapshot> {
        let mut snapshot = self.snapshot()?.clone();
        let line = [Ancestor::of(&snapshot, removed)].into_iter().chain(self.ancestors()?);
        snapshot.ancestors = line.take(MOST_ANCESTORS).collect();
        Ok(snapshot)
    }
}
