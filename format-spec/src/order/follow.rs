//! The order of an ancestor, over the samples that are left of it.

use super::Draw;
use super::permutation::key;
use crate::manifest::Ancestor;

impl Draw {
    /// What a descendant delivers for this sample of `ancestor`, which has survivors.
    ///
    /// A removed sample has a stand-in, so that batches stay full and ranks stay in step.
    #[must_use]
    pub fn in_descendant(self, ancestor: &Ancestor, epoch: u64) -> Self {
        let Self { source, sample, unit } = self;
        if ancestor.removed.contains(sample) {
            let sample = stand_in(epoch, sample, ancestor.survivors());
            return Self { source, sample, unit: sample..sample + 1 };
        }
        let renumbered = |number: u64| number - ancestor.removed.rank(number);
        Self { source, sample: renumbered(sample), unit: renumbered(unit.start)..renumbered(unit.end) }
    }
}

/// Spread over all survivors, since removed samples often lie side by side, and a neighbour would come many times.
fn stand_in(epoch: u64, sample: u64, survivors: u64) -> u64 {
    key("stand-in", &[epoch, sample]) % survivors
}
