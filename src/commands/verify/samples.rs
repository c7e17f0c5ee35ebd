//! Decoding every sample, and checking that together they have the dataset's id.

use std::collections::HashSet;
use std::sync::Arc;

use shardctl_format::manifest::CURRENT_FILE;
use shardctl_format::{Content, Samples};

use super::{Problem, damage};
use crate::base::error::Result;
use crate::base::parallel::guarded;
use crate::read::{Dataset, StoredBlock};

pub(super) fn check(dataset: &Dataset, problems: &mut Vec<Problem>) -> Result<()> {
    let (context, snapshot) = (dataset.context(), dataset.snapshot()?);
    let damaged: HashSet<String> = problems.iter().map(|problem| problem.file.clone()).collect();
    let sound =
        snapshot.placed_spans().filter(|(_, span)| !damaged.contains(&snapshot.shards[span.shard].file()));
    let schema = Arc::new((snapshot.schema.clone(), snapshot.schema.to_arrow()));
    let decode = move |blocks: Vec<StoredBlock>| {
        let content = |stored: &StoredBlock| {
            // As a reader gets them, so that restoring the types is checked too.
            let batch = stored.decode()?.to_batch(&schema.0, &schema.1)?;
            let mut content = Content::default();
            Samples::from_batch(&batch)?.0.hash()?.iter().for_each(|sample| content.push(sample));
            Ok(content)
        };
        Ok(blocks.into_iter().map(|stored| (guarded(|| content(&stored)), stored.block)).collect::<Vec<_>>())
    };

    context.observer.begin(
        "decoding",
        Some(snapshot.spans.iter().map(|span| span.stored_bytes).fold(0, u64::saturating_add)),
    );
    let mut whole = Content::default();
    let blocks = sound.flat_map(|(samples, _)| dataset.blocks(samples));
    for group in context.pool.run(dataset.block_jobs(blocks, decode)) {
        for (content, block) in group? {
            context.observer.advance(block.entry.info.stored_bytes.into());
            match damage(content)? {
                Ok(content) => whole.append(&content),
                Err(error) => {
                    let problem = Problem::new(&snapshot.shards[block.shard].file(), error.cause());
                    problems.push(Problem {
                        samples: Some(block.samples()),
                        version: Some(dataset.version()),
                        ..problem
                    });
                }
            }
        }
    }
    if whole.samples() == dataset.len() && whole != snapshot.content {
        problems.push(Problem::new(CURRENT_FILE, "the samples do not add up to the dataset's id"));
    }
    Ok(())
}
