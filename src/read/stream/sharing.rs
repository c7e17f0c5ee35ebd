//! How far the ranks of a job read the same blocks, and what would help if they do.

use shardctl_format::order::{MAX_LANES, lanes_in_use};

/// Reading this many times its share is close enough for a rank.
const GOOD: f64 = 1.25;
/// From this many times its share on, the user is told.
const WASTEFUL: f64 = 1.5;

/// All that decides how the ranks share one dataset.
#[derive(Clone, Copy)]
pub(super) struct Sharing {
    pub samples: u64,
    pub blocks: u64,
    /// `None` in stored order.
    pub lanes: Option<u32>,
    pub batch_size: u64,
    pub world_size: u64,
}

impl Sharing {
    /// Whether a rank that needs a sample of a unit will nearly always need the whole unit.
    pub fn has_whole_units(&self) -> bool {
        self.lanes_over_share(self.lanes.unwrap_or(1)) <= 1.125
    }

    /// A rank takes its samples from a run of lanes. This is how many times its share they hold.
    fn lanes_over_share(&self, lanes: u32) -> f64 {
        let lanes = u64::from(lanes_in_use(self.samples, lanes));
        // Where the run of one rank ends inside a lane, that lane counts for two ranks.
        let clean_borders = lanes.min(1 << self.world_size.trailing_zeros());
        (lanes + self.world_size - clean_borders) as f64 / lanes as f64
    }

    fn samples_a_block(&self) -> f64 {
        self.samples as f64 / self.blocks.max(1) as f64
    }

    /// About how many times its share a rank reads. It reads only blocks that hold one of its samples.
    fn reads_over_share(&self) -> f64 {
        let Some(lanes) = self.lanes else {
            return (1.0 + (self.samples_a_block() - 1.0) / self.batch_size as f64)
                .min(self.world_size as f64);
        };
        let own_part = 1.0 / self.lanes_over_share(lanes);
        (1.0 - (1.0 - own_part).powf(self.samples_a_block())) / own_part
    }

    /// The warning for a set-up in which each rank reads much more than its share, if a remedy exists.
    pub fn advice(&self) -> Option<String> {
        let (waste, ranks) = (self.reads_over_share(), self.world_size);
        let problem = format!("each of the {ranks} ranks reads about {waste:.1} times its share");
        let Some(lanes) = self.lanes else {
            let batch = self.samples_a_block().ceil() * 4.0;
            let remedy =
                format!("shuffling avoids that, and so do batches of {batch} or a smaller block size");
            return (waste > 2.0)
                .then(|| format!("{problem}, since ranks share blocks in stored order; {remedy}"));
        };
        let more = (lanes.ilog2() + 1..=MAX_LANES.ilog2()).map(|power| 1 << power);
        let enough = more
            .take_while(|more| lanes_in_use(self.samples, *more) == *more)
            .find(|more| Self { lanes: Some(*more), ..*self }.reads_over_share() <= GOOD)
            .filter(|_| waste >= WASTEFUL)?;
        Some(format!(
            "{problem}, since they share {lanes} lanes; lanes={enough} (--lanes {enough}) avoids that, but is \
             another sample order, so set it when a run starts"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CORPUS: Sharing =
        Sharing { samples: 10_000_000, blocks: 500_000, lanes: Some(64), batch_size: 8, world_size: 1 };

    #[test]
    fn units_are_fetched_whole_by_a_rank_that_has_lanes_of_its_own() {
        let whole = |lanes, world_size| Sharing { lanes, world_size, ..CORPUS }.has_whole_units();
        assert!([1, 3, 7, 8, 64].iter().all(|ranks| whole(Some(64), *ranks)) && whole(None, 1));
        assert!(!whole(Some(64), 48) && !whole(Some(64), 128) && !whole(None, 2));
    }

    #[test]
    fn advice_names_the_lanes_that_help_and_is_silent_where_none_would() {
        let advice = |world_size| Sharing { world_size, ..CORPUS }.advice().unwrap_or_default();
        assert!(advice(1024).contains("lanes=1024") && advice(96).contains("lanes=256"));
        assert!([1, 3, 8, 24, 64].iter().all(|ranks| advice(*ranks).is_empty()));
        let many = Sharing { world_size: 1024, ..CORPUS };
        assert_eq!(Sharing { blocks: many.samples, ..many }.advice(), None);
        assert_eq!(Sharing { samples: 2000, blocks: 100, ..many }.advice(), None);
        assert!(Sharing { lanes: None, ..many }.advice().unwrap().contains("batches of 80"));
        assert_eq!(Sharing { lanes: None, batch_size: 80, ..many }.advice(), None);
    }
}
