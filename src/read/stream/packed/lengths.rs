//! How many tokens each text of a dataset has.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{ArrowNativeType, Buffer, ToByteSlice};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use shardctl_format::track::{Holds, Track};
use shardctl_format::{Hash, Schema, TOKENS, lists};

use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::decode::Columns;
use crate::read::fetch::fetch;
use crate::read::locate::locate;
use crate::read::plan::{Group, in_groups};
use crate::read::{NeedsBlocks, OpenPiece, Piece, Wanted, choose_columns};

/// Each range of texts has this many requests under way, of about this size.
const REQUESTS: usize = 4;
const REQUEST_BYTES: u64 = 512 << 10;

/// Finds the lengths of the lists in one column.
#[derive(Clone)]
pub(super) struct Lengths {
    source: Dataset,
    column: Arc<Columns>,
}

impl Lengths {
    pub fn new(source: &Dataset, column: &str) -> Result<Self> {
        let column = Columns::new(choose_columns(source.columns(), &[column.to_owned()])?.plain());
        Ok(Self { source: source.clone(), column: Arc::new(column) })
    }

    pub fn source(&self) -> &Dataset {
        &self.source
    }

    /// The length of each of `texts`.
    pub async fn of(&self, texts: Range<u64>) -> Result<Vec<u32>> {
        let name =
            format!("lengths of {} {texts:?} {}", self.source.id(), self.column.schema.columns[0].name);
        cached(&self.source, &name, texts.clone().count(), self.count(texts)).await
    }

    /// Takes the counts that are stored beside the sample hashes, and reads the texts that have none.
    async fn count(&self, texts: Range<u64>) -> Result<Vec<u32>> {
        let (source, column) = (self.source.for_scanning(), self.column.clone());
        let (outline, mut lengths) = (source.outline(), vec![None; texts.clone().count()]);
        let (tracks, part) = (outline.all_tracks(), outline.layout().part_of(TOKENS));
        let has_counts = |track: &Track| track.role.part == part && track.role.holds == Holds::Hashes;
        if column.schema.columns[0].name == TOKENS && tracks.iter().any(has_counts) {
            let wanted = Wanted::columns(outline, &Schema::default()).with_hashes([part]);
            let mut pieces = locate(&source, Arc::new(wanted), texts.clone()).await?;
            pieces.retain(|piece| piece.blocks().iter().any(|block| has_counts(&tracks[block.track])));
            read(&source, pieces, texts.start, &mut lengths, move |piece| piece.token_counts(part)).await?;
        }
        if lengths.contains(&None) {
            let wanted = Wanted::columns(outline, &column.schema);
            let mut pieces = locate(&source, Arc::new(wanted), texts.clone()).await?;
            pieces.retain(|piece| lengths[within(piece, texts.start)].contains(&None));
            let count = move |piece: OpenPiece| {
                Ok(lists::lengths(piece.to_batch(&column.schema, &column.arrow)?.column(0))
                    .unwrap_or_default())
            };
            read(&source, pieces, texts.start, &mut lengths, count).await?;
        }
        Ok(lengths.into_iter().map(Option::unwrap_or_default).collect())
    }
}

/// Where the samples of `piece` are in a list that starts with the sample `first`.
fn within(piece: &Piece, first: u64) -> Range<usize> {
    let offset = |sample: u64| usize::try_from(sample - first).unwrap_or(usize::MAX);
    offset(piece.samples().start)..offset(piece.samples().end)
}

/// Puts what `count` gives for each of `pieces` into `lengths`, which starts with the sample `first`.
async fn read(
    source: &Dataset,
    pieces: Vec<Piece>,
    first: u64,
    lengths: &mut [Option<u32>],
    count: impl Fn(OpenPiece) -> Result<Vec<Option<u32>>> + Clone + Send + 'static,
) -> Result<()> {
    let groups =
        in_groups(pieces.into_iter().map(Ok), REQUEST_BYTES, u64::MAX).collect::<Result<Vec<_>>>()?;
    let start = |pieces: Vec<Piece>| {
        let (fetched, count) = (fetch(source, Group::all_of(&pieces)), count.clone());
        source.context().pool.spawn(async move {
            let mut fetched = fetched.await?;
            let counted = |piece: &Piece| Ok((within(piece, first), count(fetched.open(piece)?)?));
            pieces.iter().map(counted).collect::<Result<Vec<_>>>()
        })
    };
    let mut reads = futures::stream::iter(groups).map(start).buffered(REQUESTS);
    while let Some(counted) = reads.try_next().await? {
        counted.into_iter().for_each(|(places, counts)| lengths[places].copy_from_slice(&counts));
    }
    Ok(())
}

/// The `count` numbers that `compute` gives, from the disk cache if it has them under `name`.
///
/// Of the processes on a node that want them at the same time, one computes them.
pub(super) async fn cached<T: ArrowNativeType>(
    source: &Dataset,
    name: &str,
    count: usize,
    compute: impl Future<Output = Result<Vec<T>>>,
) -> Result<Vec<T>> {
    let Some(cache) = source.cache_for_results() else { return compute.await };
    let (key, size) = (Hash::of(name.as_bytes()), count * size_of::<T>());
    // No manifest has a hash of these bytes, so the entry ends with its own.
    let checksum = |numbers: &[u8]| Hash::from(blake3::keyed_hash(&key.0, numbers)).0;
    let check = |entry: Bytes| {
        let (numbers, stated) = entry.split_at_checked(size)?;
        (checksum(numbers) == stated).then(|| Buffer::from_slice_ref(numbers).typed_data::<T>().to_vec())
    };
    let read = || cache.get(&key, size as u64 + 32, check);
    if let Some(numbers) = read() {
        return Ok(numbers);
    }
    let _claim = cache.claim(&key).await;
    if let Some(numbers) = read() {
        return Ok(numbers);
    }
    let numbers = compute.await?;
    cache.put(&key, &[numbers.to_byte_slice(), &checksum(numbers.to_byte_slice())].concat());
    Ok(numbers)
}
