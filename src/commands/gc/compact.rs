//! Which shards to write again, so that they hold the current samples and nothing else.

use std::collections::HashSet;

use shardctl_format::manifest::{Snapshot, Span};

use crate::base::error::Result;
use crate::dataset::{Dataset, pages};
use crate::write::tainted_shards;

/// A shard is tiny if its rows take less than this, in all tracks together.
const TINY_BYTES: u64 = 1 << 20;
/// Fewer tiny shards in a track are not worth a new version.
const MANY_TINY_SHARDS: usize = 8;

/// For each shard, whether compaction replaces it. `None` if no shard holds a removed sample, and few are tiny.
pub(super) fn shards_to_rewrite(current: &Dataset) -> Result<Option<Vec<bool>>> {
    let snapshot = current.snapshot()?;
    let mut marked: Vec<bool> = snapshot.live_shards().into_iter().map(|live| !live).collect();
    tiny_shards(snapshot).into_iter().for_each(|shard| marked[shard] = true);
    // Rows that an erasure has wiped take no room, and are no reason to stop sharing shards with the names.
    if !marked.contains(&true) && tainted_shards(std::slice::from_ref(current))?.is_empty() {
        return Ok(None);
    }
    for (_, rows, span) in snapshot.placed_spans() {
        marked[span.shard] |= snapshot.selection.as_ref().is_some_and(|kept| kept.count(&rows) < span.count);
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
    Ok(Some(marked))
}

/// About how many bytes are written in place of the `marked` shards.
pub(super) fn bytes_to_write(snapshot: &Snapshot, marked: &[bool]) -> u64 {
    snapshot.all_spans().filter(|span| marked[span.shard]).map(|span| span.stored_bytes).sum()
}

/// The positions of the tiny shards in the tracks that have many, as appends leave them.
fn tiny_shards(snapshot: &Snapshot) -> Vec<usize> {
    let mut named_rows = vec![0u64; snapshot.shards.len()];
    snapshot.spans.iter().for_each(|span| named_rows[span.shard] += span.count);
    let row_bytes = snapshot.spans.iter().map(|span| span.stored_bytes as f64).sum::<f64>()
        / snapshot.rows().max(1) as f64;
    let is_tiny = |position: &usize| {
        let shard = &snapshot.shards[*position];
        // One whose samples repeat would be stored several times over.
        named_rows[*position] <= shard.samples
            && shard.size < TINY_BYTES
            && shard.samples as f64 * row_bytes < TINY_BYTES as f64
    };
    let tracks = snapshot.spans_by_track().into_iter();
    let tiny = tracks.map(|(_, spans)| {
        // A shard that its run went on after has the size that was asked for.
        let sequence = |span: &Span| snapshot.shards[span.shard].sequence();
        let ends_run =
            |at: &usize| spans.get(at + 1).is_none_or(|next| sequence(next) <= sequence(&spans[*at]));
        HashSet::<_>::from_iter((0..spans.len()).filter(ends_run).map(|at| spans[at].shard).filter(is_tiny))
    });
    tiny.filter(|tiny| tiny.len() >= MANY_TINY_SHARDS).flatten().collect()
}

/// The names that need a shard with rows which `current` does not, or would not once those `marked` are replaced.
pub(super) fn names_with_other_shards(current: &Dataset, marked: Option<&[bool]>) -> Result<Vec<String>> {
    let shards = current.snapshot()?.shards.iter().enumerate();
    let own = HashSet::<_>::from_iter(
        shards.filter(|(at, _)| marked.is_none_or(|marked| !marked[*at])).map(|(_, shard)| shard.hash),
    );
    let mut names = Vec::new();
    for (name, version) in current.named()? {
        let shards = pages::shards(current.store().as_ref(), version.manifest())?;
        names.extend(
            shards.iter().any(|shard| shard.samples > 0 && !own.contains(&shard.hash)).then_some(name),
        );
    }
    Ok(names)
}
