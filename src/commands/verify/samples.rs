//! Decoding every sample, and checking that together they have the dataset's id.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use shardctl_format::manifest::{CURRENT_FILE, Snapshot};
use shardctl_format::track::Holds;
use shardctl_format::{Content, SampleHash, Samples};

use super::Problem;
use crate::base::error::{Error, Result, damage};
use crate::base::large;
use crate::base::panics::catch_bad_data;
use crate::dataset::Dataset;
use crate::read::{self, Fetched, NeedsBlocks, OpenPiece, Piece, Wanted};

pub(super) fn check(dataset: &Dataset, problems: &mut Vec<Problem>) -> Result<()> {
    let (context, snapshot) = (dataset.context(), dataset.snapshot()?);
    let (schema, arrow, layout) = (snapshot.schema.clone(), snapshot.schema.to_arrow(), snapshot.layout());
    let stored = snapshot.tracks.iter().filter(|track| track.role.holds == Holds::Hashes);
    let with_hashes = HashSet::<usize>::from_iter(stored.map(|track| track.role.part));
    let wanted = Wanted::columns(snapshot, &schema).streamed().with_hashes(with_hashes.clone());
    let observer = context.observer.clone();
    let contents = move |piece: &OpenPiece| {
        let mut contents = vec![Content::default(); layout.parts.len() + 1];
        // As a reader gets them, so that restoring the types is checked too.
        let samples = Samples::from_batch(&piece.to_batch(&schema, &arrow)?)?.0;
        for (part, content) in contents.iter_mut().enumerate() {
            let own = samples.project(|name| layout.part_of(name) == part);
            let hashes = large::hash_with_progress(&own, observer.as_ref())?;
            if with_hashes.contains(&part) && !hashes.iter().map(SampleHash::stored).eq(piece.hashes(part)?) {
                return Err(Error::data("the samples do not have the hashes that are stored for them"));
            }
            let differs = |(sample, stored): (&SampleHash, Option<u32>)| {
                sample.tokens.zip(stored).is_some_and(|(tokens, stored)| tokens != stored)
            };
            if hashes.iter().zip(piece.token_counts(part)?).any(differs) {
                return Err(Error::data(
                    "the samples do not have the numbers of tokens that are stored for them",
                ));
            }
            hashes.iter().for_each(|sample| content.push(sample));
        }
        Ok(contents)
    };

    context.observer.begin("decoding", Some(dataset.manifest().totals().span_bytes));
    let mut whole = vec![Content::default(); snapshot.parts.len() + 1];
    let decode = move |piece: &OpenPiece| catch_bad_data(|| contents(piece));
    map_intact(dataset, wanted, problems, decode, |contents| {
        whole.iter_mut().zip(&contents).for_each(|(whole, content)| whole.append(content));
        Ok(())
    })?;
    if whole[0].samples() == dataset.len() && !whole.iter().eq(snapshot.contents()) {
        problems.push(Problem::new(CURRENT_FILE, "the samples do not add up to the dataset's id"));
    }
    Ok(())
}

/// Gives `take`, in order, what `work` makes of each piece that none of `problems` concerns. Damage is added to them.
pub(super) fn map_intact<T: Send + 'static>(
    dataset: &Dataset,
    wanted: Wanted,
    problems: &mut Vec<Problem>,
    work: impl Fn(&OpenPiece) -> Result<T> + Send + Sync + 'static,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let decode = move |fetched: &mut Fetched, piece: Piece| {
        let result = damage(fetched.open(&piece).and_then(|open| work(&open)))?.map_err(|error| {
            let at_fault = piece
                .row_blocks()
                .iter()
                .find(|block| fetched.decode(block).is_err())
                .or(piece.blocks().first());
            Problem::new(at_fault.map_or(CURRENT_FILE, |block| &block.shard.file), error.cause())
        });
        Ok((result, piece))
    };
    let (intact, wanted) = (intact_samples(dataset.snapshot()?, problems), Arc::new(wanted));
    let pieces = intact.into_iter().flat_map(|samples| read::pieces(dataset, wanted.clone(), samples));
    for decoded in read::map_fetched(dataset, pieces, decode) {
        let (result, piece) = decoded?;
        dataset.context().observer.advance(piece.stored_bytes());
        match result {
            Ok(made) => take(made)?,
            Err(problem) => problems.push(Problem {
                samples: Some(piece.samples()),
                version: Some(dataset.version()),
                ..problem
            }),
        }
    }
    Ok(())
}

/// The samples that lie in no shard with one of `problems`.
fn intact_samples(snapshot: &Snapshot, problems: &[Problem]) -> Vec<Range<u64>> {
    let damaged: HashSet<&String> = problems.iter().map(|problem| &problem.file).collect();
    let of_values = snapshot.extents.iter().map(|extent| (extent.row..extent.row + 1, extent.span));
    let all = snapshot.placed_spans().map(|(_, rows, span)| (rows, span)).chain(of_values);
    let lost = all.filter(|(_, span)| damaged.contains(&snapshot.shards[span.shard].file()));
    let mut lost = Vec::from_iter(lost.map(|(rows, _)| snapshot.samples_in(&rows)));
    lost.sort_by_key(|samples| samples.start);
    lost.push(snapshot.content.samples()..u64::MAX);
    let mut start = 0;
    let between = lost.iter().map(|lost| {
        let intact = start..lost.start.max(start);
        start = start.max(lost.end);
        intact
    });
    between.collect()
}
