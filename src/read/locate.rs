//! Finding the blocks of some samples, by reading the pages and indexes that a plan needs.

use std::ops::Range;

use futures_lite::future::block_on;

use super::plan::{Block, blocks_of, within_shard};
use crate::base::error::{Error, Result};
use crate::base::parallel::each_or_error;
use crate::dataset::{Dataset, ShardIndex, pages};

/// The blocks that hold `samples`, in order. Indexes are read as the iterator gets to them.
pub(crate) fn blocks(
    dataset: &Dataset,
    samples: Range<u64>,
) -> impl Iterator<Item = Result<Block>> + Send + use<> {
    let mut cursor = Cursor::new(dataset, samples);
    std::iter::from_fn(move || block_on(cursor.next_span()).transpose()).flat_map(each_or_error)
}

/// As [`blocks`], for a few samples, and without blocking a thread.
pub(super) fn locate(
    dataset: &Dataset,
    samples: Range<u64>,
) -> impl Future<Output = Result<Vec<Block>>> + use<> {
    let mut cursor = Cursor::new(dataset, samples);
    async move {
        let mut blocks = Vec::new();
        while let Some(more) = cursor.next_span().await? {
            blocks.extend(more);
        }
        Ok(blocks)
    }
}

/// Goes through a range of samples, a span at a time.
struct Cursor {
    dataset: Dataset,
    left: Range<u64>,
    /// Whether the range is so long that whole indexes will be needed.
    is_long: bool,
}

impl Cursor {
    fn new(dataset: &Dataset, samples: Range<u64>) -> Self {
        let is_long = samples.end - samples.start >= dataset.len().div_ceil(2);
        Self { dataset: dataset.clone(), left: samples, is_long }
    }

    /// After an error, it goes on with the next span, if it can tell where that starts.
    async fn next_span(&mut self) -> Result<Option<Vec<Block>>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let (dataset, samples) = (&self.dataset, self.left.clone());
        self.left.start = samples.end;
        let no_block = || Error::data(format!("no block holds sample {}", samples.start));
        let span = pages::span_at(dataset, samples.start).await?;
        let (start, span) =
            span.filter(|(start, span)| samples.start - start < span.count).ok_or_else(no_block)?;
        self.left.start = start.saturating_add(span.count);

        let index = ShardIndex::open(dataset, span.shard).await?;
        // In a paged manifest nothing has checked this yet.
        if span.first.checked_add(span.count).is_none_or(|end| end > index.shard.samples) {
            let place = dataset.store().locate(&index.reference.file);
            return Err(Error::data("a span lies outside its shard").at(place));
        }
        let wanted = within_shard(start, &span, &samples);
        let entries = index.around(&wanted, self.is_long || wanted == span.samples()).await?;
        let blocks = blocks_of(&index.reference, &entries, &wanted, samples.start);
        if blocks.is_empty() { Err(no_block()) } else { Ok(Some(blocks)) }
    }
}
