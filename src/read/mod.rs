//! Reading samples. Every reader takes the same three steps:
//!
//! 1. [`plan`]: which blocks hold the samples, and which byte ranges those are. A [`piece`] is rows that lie in one
//!    block of each track that is needed. Neither does I/O, and [`locate`] brings them the indexes.
//! 2. [`fetch`]: the stored bytes of those blocks, from a cache or the store.
//! 3. [`decode`]: checking the bytes, and turning them into rows.
//!
//! A [`Scan`], a [`Lookup`] and a [`stream`] differ only in the plans that they make. The chunks of a large
//! value are further blocks of its piece, unless the reader takes a handle and reads the [`value`] as a file.

mod classes;
pub(crate) mod decode;
mod fetch;
mod locate;
mod lookup;
mod piece;
mod plan;
mod scan;
pub mod stream;
mod value;

pub(crate) use decode::{Fetched, OpenPiece, choose_columns, unknown_column};
pub(crate) use locate::{blocks, blocks_of_shard, blocks_of_span, chunks, chunks_of, pieces};
pub use lookup::Lookup;
pub(crate) use piece::{Picked, Piece, Wanted};
pub(crate) use plan::{Block, NeedsBlocks};
pub use scan::{Batches, Scan};
pub(crate) use scan::{FetchingGroup, fetch_ahead, map_fetched, map_pieces};
pub use value::ValueReader;

use crate::base::parallel::Limit;
use crate::dataset::Dataset;

impl Dataset {
    /// Reads samples in their stored order.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// Reads samples by their numbers. Keep it for as long as there are more to read.
    pub fn lookup(&self) -> Lookup {
        Lookup::new(self.clone())
    }
}

/// How many scattered reads are under way at once, if they hold no more than `bytes`.
fn scattered_reads(bytes: u64) -> Limit {
    Limit { items: 64, bytes, slow_start: false }
}
