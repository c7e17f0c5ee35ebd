//! A version with the same samples, in shards that hold nothing else.

use shardctl_format::manifest::Snapshot;

use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::write::{Destination, Transfer};

/// For each shard, whether compaction replaces it. `None` if no shard holds a removed sample.
pub(super) fn shards_to_rewrite(snapshot: &Snapshot) -> Option<Vec<bool>> {
    let mut marked: Vec<bool> = snapshot.live_shards().into_iter().map(|live| !live).collect();
    if !marked.contains(&true) {
        return None;
    }
    // The shards of edits are scattered between the others, and are better read in line with them.
    let mut uses = vec![(0u64, 0u64); marked.len()];
    for span in &snapshot.spans {
        let (spans, samples) = &mut uses[span.shard];
        (*spans, *samples) = (*spans + 1, *samples + span.count);
    }
    for ((marked, shard), (spans, samples)) in marked.iter_mut().zip(&snapshot.shards).zip(uses) {
        // One whose samples repeat would be stored several times over.
        *marked |= spans > 1 && samples == shard.samples;
    }
    Some(marked)
}

/// The shards that would stay, and the bytes that would be written.
pub(super) fn preview(
    current: &Dataset,
    destination: &Destination,
    marked: Vec<bool>,
) -> Result<(Snapshot, u64)> {
    let mut staying = Snapshot::default();
    let shards = current.snapshot()?.shards.iter().zip(&marked);
    staying.shards = shards.filter(|(_, marked)| !**marked).map(|(shard, _)| shard.clone()).collect();
    Ok((staying, Transfer::rewrite(current, destination, marked)?.new_bytes))
}

/// Gives the bytes written.
pub(super) fn publish(current: &Dataset, destination: &mut Destination, marked: Vec<bool>) -> Result<u64> {
    let transfer = Transfer::rewrite(current, destination, marked)?;
    destination.context.observer.begin("compacting", Some(transfer.new_bytes));
    let (snapshot, bytes) = transfer.run()?;
    destination.publish(destination.next_manifest(snapshot)?)?;
    destination.refresh()?;
    Ok(bytes)
}
