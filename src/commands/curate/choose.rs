//! Which samples a command means: those that meet a condition, have one of some keys, or fall to a share.

use std::ops::Range;
use std::sync::Arc;

use shardctl_format::{Bitmap, SampleHash, Schema};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Curation;
use super::join::{Matches, Staged, Values};
use super::subset::{Subset, partition};
use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::expr::filter::Filter;
use crate::input::Inputs;
use crate::read::OpenPiece;
use crate::storage::Context;

#[derive(Clone)]
pub(crate) enum Criterion {
    Where(String),
    Keys(Box<Values>),
    Fraction { share: f64, seed: u64 },
}

/// A criterion whose inputs have been found.
pub(super) enum Chooser {
    Where(Arc<Filter>),
    Keys(Box<Staged>),
    Fraction { share: f64, seed: u64 },
}

impl Criterion {
    /// The inputs that it reads, if any.
    pub(super) fn inputs(&self, context: &Context) -> Result<Option<Inputs>> {
        if let Self::Keys(keys) = self { keys.discover_keys(context).map(Some) } else { Ok(None) }
    }

    /// Parses the condition, or reads the keys from `inputs`.
    pub(super) fn prepare(&self, inputs: Option<&Inputs>, curation: &Curation) -> Result<Chooser> {
        Ok(match (self, inputs) {
            (Self::Where(condition), _) => Chooser::Where(Arc::new(Filter::parse(condition)?)),
            (Self::Fraction { share, seed }, _) => Chooser::Fraction { share: *share, seed: *seed },
            (Self::Keys(keys), Some(inputs)) => {
                Chooser::Keys(Box::new(Staged::read(inputs, &keys.on, None, curation)?))
            }
            (Self::Keys(_), None) => unreachable!("keys have inputs"),
        })
    }
}

impl Chooser {
    /// Those of `samples` of `source` that it means, or with `inverts` the others.
    pub fn choose(
        &self,
        source: &Dataset,
        samples: Range<u64>,
        inverts: bool,
    ) -> Result<(Subset, Option<Matches>)> {
        let side = move |is_meant: bool| (is_meant != inverts).then_some(0);
        Ok(match self {
            Self::Where(filter) => (matching(source, filter.clone(), samples, inverts)?, None),
            &Self::Fraction { share, seed } => {
                let judge = move |_: &OpenPiece, hashes: &[SampleHash]| {
                    Ok(hashes.iter().map(|hash| side(fraction(draw("select", seed, hash)) < share)).collect())
                };
                (partition(source, samples, &Schema::default(), 1, judge)?.remove(0), None)
            }
            Self::Keys(keys) => {
                let joined = keys.join(source)?;
                let others = Bitmap::of_range(samples.clone()).without(&joined.samples);
                let chosen = if inverts { others } else { Bitmap::of_range(samples).without(&others) };
                (Subset::of(source, chosen)?, joined.matches)
            }
        })
    }
}

/// Those of `samples` for which `filter` holds, or with `inverts` the others.
pub(super) fn matching(
    source: &Dataset,
    filter: Arc<Filter>,
    samples: Range<u64>,
    inverts: bool,
) -> Result<Subset> {
    let condition = filter.bind(source.columns())?;
    let own = condition.clone();
    let judge = move |piece: &OpenPiece, _: &[SampleHash]| {
        Ok(own.apply(piece)?.iter().map(|holds| ((holds == Some(true)) != inverts).then_some(0)).collect())
    };
    // A key inside JSON may occur only in the samples of another task.
    let is_whole = samples == (0..source.len());
    let subset = partition(source, samples, &condition.columns, 1, judge)?.remove(0);
    if is_whole {
        condition.check_paths()?;
    }
    Ok(subset)
}

/// A number that depends only on these. Each `purpose` has its own, so that a share of a split is not one side of it.
pub(super) fn draw(purpose: &str, seed: u64, of: &SampleHash) -> u64 {
    xxh3_64_with_seed(&[purpose.as_bytes(), &of.hash.bytes_at::<16>(0)].concat(), seed)
}

/// `draw` as a number from 0 up to but not including 1.
pub(super) fn fraction(draw: u64) -> f64 {
    (draw >> 11) as f64 / (1u64 << 53) as f64
}
