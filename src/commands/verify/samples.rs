//! Decoding every sample, and checking that together they have the dataset's id.

use std::collections::HashSet;

use shardctl_format::manifest::CURRENT_FILE;
use shardctl_format::{Content, Samples};

use super::Problem;
use crate::base::error::{Result, damage};
use crate::base::panics::catch_bad_data;
use crate::dataset::Dataset;
use crate::read::{self, StoredBlock};

pub(super) fn check(dataset: &Dataset, problems: &mut Vec<Problem>) -> Result<()> {
    let (context, snapshot) = (dataset.context(), dataset.snapshot()?);
    let damaged: HashSet<String> = problems.iter().map(|problem| problem.file.clone()).collect();
    let intact =
        snapshot.placed_spans().filter(|(_, span)| !damaged.contains(&snapshot.shards[span.shard].file()));
    let (schema, arrow) = (snapshot.schema.clone(), snapshot.schema.to_arrow());
    let content = move |stored: &StoredBlock| {
        let mut content = Content::default();
        // As a reader gets them, so that restoring the types is checked too.
        let samples = Samples::from_batch(&stored.to_batch(&schema, &arrow)?)?.0;
        samples.hash()?.iter().for_each(|sample| content.push(sample));
        Ok(content)
    };
    let decode = move |stored: StoredBlock| Ok((catch_bad_data(|| content(&stored)), stored.block));

    context.observer.begin(
        "decoding",
        Some(snapshot.spans.iter().map(|span| span.stored_bytes).fold(0, u64::saturating_add)),
    );
    let mut whole = Content::default();
    let blocks = intact.flat_map(|(samples, _)| read::blocks(dataset, samples));
    for decoded in read::map_blocks(dataset, blocks, decode) {
        let (content, block) = decoded?;
        context.observer.advance(block.stored_bytes());
        match damage(content)? {
            Ok(content) => whole.append(&content),
            Err(error) => problems.push(Problem {
                samples: Some(block.samples()),
                version: Some(dataset.version()),
                ..Problem::new(&block.shard.file, error.cause())
            }),
        }
    }
    if whole.samples() == dataset.len() && whole != snapshot.content {
        problems.push(Problem::new(CURRENT_FILE, "the samples do not add up to the dataset's id"));
    }
    Ok(())
}
