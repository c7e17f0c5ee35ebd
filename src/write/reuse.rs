//! Which blocks of a new version are worth pointing at where they are stored already.

use std::sync::Arc;

use shardctl_format::block::BlockInfo;
use shardctl_format::manifest::Span;

use super::Catalog;
use crate::base::error::Result;

/// Fewer blocks in a row than this are stored again, unless they are as large as the next limit:
/// reading them from elsewhere would cost a request for very little.
const SHORTEST_STRETCH: usize = 3;
const SMALLEST_STRETCH: u64 = 128 << 10;

/// The span of one block.
pub(super) fn span_of(shard: usize, first: u64, info: &BlockInfo) -> Span {
    Span {
        shard,
        first,
        count: info.samples.into(),
        raw_bytes: info.raw_bytes.into(),
        stored_bytes: info.stored_bytes.into(),
    }
}

/// What becomes of a block.
pub(super) enum Placement<T> {
    /// It is pointed at, in a shard of the [`Catalog`].
    Reuse(Span),
    Store(T),
}

/// Decides block by block. A *stretch* is blocks that follow each other in the catalog too, and a few
/// are held back until it is known whether theirs is long enough.
pub(super) struct Reuse<T> {
    catalog: Arc<Catalog>,
    /// The position in the catalog that would continue the stretch.
    next: Option<u64>,
    /// Whether the stretch is long enough.
    accepted: bool,
    undecided: Vec<(Span, T)>,
}

impl<T> Reuse<T> {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, next: None, accepted: false, undecided: Vec::new() }
    }

    /// Takes the next block, and gives the blocks that are now decided, in order.
    pub fn push(&mut self, info: BlockInfo, block: T) -> Result<Vec<Placement<T>>> {
        let found = self.catalog.find(&info.checksum, self.next)?;
        let is_continued = found.as_ref().is_some_and(|found| Some(found.position) == self.next);
        let mut decided = if is_continued { Vec::new() } else { self.end_stretch() };
        let Some(found) = found else {
            decided.push(Placement::Store(block));
            return Ok(decided);
        };
        self.next = Some(found.position + 1);
        self.undecided.push((found.span, block));
        // A stretch at either end of a track adds no break, and a tiny dataset has no longer one.
        self.accepted |= found.is_at_an_end
            || self.undecided.len() >= SHORTEST_STRETCH
            || self.undecided.iter().map(|(span, _)| span.stored_bytes).sum::<u64>() >= SMALLEST_STRETCH;
        if self.accepted {
            decided.extend(self.undecided.drain(..).map(|(span, _)| Placement::Reuse(span)));
        }
        Ok(decided)
    }

    /// Gives the blocks that are still held back.
    pub fn end_stretch(&mut self) -> Vec<Placement<T>> {
        (self.next, self.accepted) = (None, false);
        self.undecided.drain(..).map(|(_, block)| Placement::Store(block)).collect()
    }
}
