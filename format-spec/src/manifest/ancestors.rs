//! Where the samples of a version came from, so that a checkpoint of an earlier one can go on with it.

use std::collections::HashMap;

use super::{Snapshot, Span};
use crate::bitmap::Bitmap;
use crate::hash::Hash;

/// A version keeps this many ancestors, which bounds the size of its manifest.
pub const MOST_ANCESTORS: usize = 100;

/// A dataset that became the next one in a line by losing some samples, changing values, or gaining samples
/// at its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Ancestor {
    /// Its id.
    pub id: Hash,
    /// How many samples it had.
    pub samples: u64,
    /// Its logical bytes, which its order depends on.
    pub logical_bytes: u64,
    /// The samples that the next one lacks, by their numbers in this one.
    pub removed: Bitmap,
}

impl Ancestor {
    /// `snapshot`, as the ancestor of one that lacks the samples `removed`.
    pub fn of(snapshot: &Snapshot, removed: Bitmap) -> Self {
        let (samples, logical_bytes) = (snapshot.content.samples(), snapshot.logical_bytes());
        Self { id: snapshot.id(), samples, logical_bytes, removed }
    }

    /// The latest in `line` that has this id, with all that has been removed from it since.
    pub fn find(line: &[Self], id: Hash) -> Option<Self> {
        let at = line.iter().position(|ancestor| ancestor.id == id)?;
        let mut found = line[at].clone();
        for later in line[..at].iter().rev() {
            found.removed = found.removed.then_removing(&later.removed);
        }
        // Samples that were appended and then removed were never its own.
        found.removed = found.removed.without(&Bitmap::of_range(found.samples..found.removed.end()));
        Some(found)
    }

    /// How many of its samples are left.
    pub fn survivors(&self) -> u64 {
        self.samples.saturating_sub(self.removed.len())
    }
}

impl Snapshot {
    /// Whether it is `earlier` with samples appended, as far as their spans show.
    pub fn extends(&self, earlier: &Self) -> bool {
        let rows = earlier.rows();
        let spans = |snapshot: &Self| {
            let tracks = snapshot.all_tracks();
            let before = snapshot.placed_spans().filter(|(_, held, _)| held.start < rows);
            HashMap::<_, _>::from_iter(before.map(|(track, held, Span { shard, first, .. })| {
                (
                    (tracks[track].role.holds.clone(), tracks[track].role.part, held),
                    (snapshot.shards[shard].hash, first),
                )
            }))
        };
        let has_the_samples = || match (&self.selection, &earlier.selection) {
            (None, None) => true,
            _ => self.selected().within(0..rows).eq(earlier.selected().iter()),
        };
        spans(self) == spans(earlier) && has_the_samples()
    }
}
