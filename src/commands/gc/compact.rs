//! Which shards to write again, so that they hold the current samples and nothing else.

use shardctl_format::manifest::Snapshot;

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

/// About how many bytes are written in place of the `marked` shards.
pub(super) fn bytes_to_write(snapshot: &Snapshot, marked: &[bool]) -> u64 {
    snapshot.spans.iter().filter(|span| marked[span.shard]).map(|span| span.stored_bytes).sum()
}
