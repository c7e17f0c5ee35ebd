//! `split`: names for shares of the samples, such as `train` and `test`.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use shardctl_format::manifest::check_name;
use shardctl_format::{Bitmap, SampleHash, Samples, Schema};

use super::choose::{draw, fraction};
use super::room::Room;
use super::subset::{Subset, partition};
use super::{CurateOptions, Curated, Curation};
use crate::base::error::{Error, Result};
use crate::base::process::lock;
use crate::base::text::counted;
use crate::expr::select::{SeenPaths, columns_of_paths, hash, select};
use crate::read::{self, OpenPiece, Wanted};
use crate::storage::Context;

#[derive(Clone)]
pub(crate) struct Split {
    /// Each name with its share.
    pub sides: Vec<(String, f64)>,
    /// Samples with equal values here stay together. If empty, equal samples do.
    pub by: Vec<String>,
    /// Each combination of values here is divided by the shares on its own.
    pub stratify: Vec<String>,
    pub seed: u64,
}

pub(crate) fn split(split: &Split, options: CurateOptions, context: &Context) -> Result<Curated> {
    split.check()?;
    let curation = Curation::open(options, context)?;
    let paths = [&split.by[..], &split.stratify].concat();
    let columns = columns_of_paths(curation.source.columns(), &paths)?.plain();
    let judge = Arc::new(Judge {
        split: split.clone(),
        columns,
        seen: Default::default(),
        without_group: AtomicU64::new(0),
    });
    let subsets =
        if split.stratify.is_empty() { by_draw(&curation, &judge)? } else { by_strata(&curation, &judge)? };
    lock(&judge.seen).check(&paths)?;
    if let count @ 1.. = judge.without_group.load(Relaxed) {
        context.observer.warn(&format!(
            "--by has no value in {}, and those all fall to one side",
            counted(count, "sample")
        ));
    }
    let mut names = Vec::new();
    for ((name, _), subset) in split.sides.iter().zip(subsets) {
        if subset.len() == 0 {
            context.observer.warn(&format!("`{name}` is empty: no sample fell to it"));
        }
        names.push((name.clone(), Some(subset.snapshot(&curation.source)?)));
    }
    curation.set_names(names)
}

impl Split {
    fn check(&self) -> Result<()> {
        let (mut names, sum) = (HashSet::new(), self.sides.iter().map(|(_, share)| share).sum::<f64>());
        for (name, _) in &self.sides {
            check_name(name).map_err(Error::usage)?;
            if !names.insert(name) {
                return Err(Error::usage(format!("the name `{name}` is given twice")));
            }
        }
        if (sum - 1.0).abs() > 1e-6 {
            let error = Error::usage(format!(
                "the shares add up to {}, and must add up to 1",
                (sum * 1e6).round() / 1e6
            ));
            return Err(error.with_help("`shardctl select --fraction` takes a single share"));
        }
        Ok(())
    }

    /// The side whose stretch between 0 and 1 has `place`.
    fn side_at(&self, mut place: f64) -> usize {
        let passes = |(_, share): &&(String, f64)| {
            place -= share;
            place >= 0.0
        };
        self.sides.iter().take_while(passes).count().min(self.sides.len() - 1)
    }
}

struct Judge {
    split: Split,
    /// Those that `--by` and `--stratify` read, in plain types.
    columns: Schema,
    seen: Mutex<SeenPaths>,
    without_group: AtomicU64,
}

impl Judge {
    /// The hash of the values at `paths` in each sample.
    fn hashes(&self, piece: &OpenPiece, paths: &[String]) -> Result<Vec<SampleHash>> {
        let (columns, mut seen) = (&self.columns, SeenPaths::default());
        let samples = Samples::from_batch(&piece.to_batch(columns, &columns.to_arrow())?)?.0;
        let hashes = hash(&select(&samples, paths, &mut seen)?, samples.len())?;
        lock(&self.seen).add(&seen);
        Ok(hashes)
    }

    /// The draw of each sample's group. `own` gives the samples' own hashes.
    fn draws(&self, piece: &OpenPiece, own: impl FnOnce() -> Result<Vec<SampleHash>>) -> Result<Vec<u64>> {
        let Split { by, seed, .. } = &self.split;
        let groups = if by.is_empty() { own()? } else { self.hashes(piece, by)? };
        let without = groups.iter().filter(|group| !by.is_empty() && group.columns == 0).count();
        self.without_group.fetch_add(without as u64, Relaxed);
        Ok(groups.iter().map(|group| draw("split", *seed, group)).collect())
    }
}

/// Each sample's side follows from its own draw, so it stays there when the dataset grows.
fn by_draw(curation: &Curation, judge: &Arc<Judge>) -> Result<Vec<Subset>> {
    let (source, own) = (&curation.source, judge.clone());
    let side = move |piece: &OpenPiece, hashes: &[SampleHash]| {
        let draws = own.draws(piece, || Ok(hashes.to_vec()))?;
        Ok(draws.into_iter().map(|draw| Some(own.split.side_at(fraction(draw)))).collect())
    };
    partition(source, 0..source.len(), &judge.columns, judge.split.sides.len(), side)
}

/// The groups of each stratum are dealt out in the order of their draws, each to the side that is furthest behind.
fn by_strata(curation: &Curation, judge: &Arc<Judge>) -> Result<Vec<Subset>> {
    let (source, room, Split { sides, by, .. }) = (&curation.source, Room::of(curation), &judge.split);
    let (wanted, own) = (
        Wanted::columns(source.outline(), &judge.columns).with_hashes(by.is_empty().then_some(0)),
        judge.clone(),
    );
    let describe = move |piece: OpenPiece| {
        Ok((
            own.draws(&piece, || piece.hashes(0))?,
            piece.piece.samples(),
            own.hashes(&piece, &own.split.stratify)?,
        ))
    };
    let mut by_group = room.sorter()?;
    for described in read::map_pieces(source, wanted, 0..source.len(), describe) {
        let (draws, samples, strata) = described?;
        for ((draw, sample), stratum) in draws.into_iter().zip(samples).zip(strata) {
            by_group.push([draw, sample, u64::from_le_bytes(stratum.hash.bytes_at(0))])?;
        }
    }
    // A group is never divided, so it counts in the stratum of its first sample.
    let (mut groups, mut by_stratum) = (room.merge::<3>(&by_group.finish()?)?, room.sorter()?);
    while let Some([draw, first, stratum]) = groups.next()? {
        by_stratum.push([stratum, draw, first])?;
        while let Some([_, sample, _]) = groups.next_of(draw)? {
            by_stratum.push([stratum, draw, sample])?;
        }
    }
    // What a side is owed carries over between strata. Otherwise many small ones would all fall to the largest.
    let (mut sorted, mut owed, mut dealt) = (
        room.merge::<3>(&by_stratum.finish()?)?,
        vec![0.0; sides.len()],
        vec![Bitmap::default(); sides.len()],
    );
    let (mut group, mut side) = (None, 0);
    while let Some([_, draw, sample]) = sorted.next()? {
        owed.iter_mut().zip(sides).for_each(|(owed, (_, share))| *owed += share);
        if group.replace(draw) != Some(draw) {
            side = (0..sides.len()).rev().max_by(|a, b| f64::total_cmp(&owed[*a], &owed[*b])).unwrap_or(0);
        }
        owed[side] -= 1.0;
        dealt[side].insert(sample);
    }
    let count = dealt.len();
    let side = move |piece: &OpenPiece, _: &[SampleHash]| {
        Ok(piece.piece.samples().map(|sample| dealt.iter().position(|side| side.contains(sample))).collect())
    };
    partition(source, 0..source.len(), &Default::default(), count, side)
}
