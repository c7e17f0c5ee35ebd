//! How many tokens each text of a dataset has.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, Buffer, ToByteSlice};
use arrow_schema::DataType;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use shardctl_format::Hash;
use shardctl_format::lists::item_range;

use crate::base::error::Result;
use crate::dataset::Dataset;
use crate::read::decode::Columns;
use crate::read::fetch::fetch;
use crate::read::locate::locate;
use crate::read::plan::{Group, in_groups};
use crate::read::{Piece, Wanted, choose_columns};

/// Each range of texts has this many requests under way, of about this size.
const REQUESTS: usize = 4;
const REQUEST_BYTES: u64 = 512 << 10;

/// The number of items in each row, if `array` is a plain list. A null has none.
pub(in crate::read::stream) fn list_lengths(array: &ArrayRef) -> Option<Vec<u32>> {
    matches!(array.data_type(), DataType::List(_) | DataType::FixedSizeList(..)).then(|| {
        let items = item_range(array);
        let length = |row| if array.is_valid(row) { items(row).len() } else { 0 };
        (0..array.len()).map(|row| u32::try_from(length(row)).unwrap_or(u32::MAX)).collect()
    })
}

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

    /// Reads the texts themselves.
    async fn count(&self, texts: Range<u64>) -> Result<Vec<u32>> {
        let source = self.source.for_scanning();
        let wanted = Arc::new(Wanted::columns(source.outline(), &self.column.schema));
        let pieces = locate(&source, wanted, texts).await?.into_iter().map(Ok);
        let groups = in_groups(pieces, REQUEST_BYTES, u64::MAX).collect::<Result<Vec<_>>>()?;
        let start = |pieces: Vec<Piece>| {
            let (fetched, column) = (fetch(&source, Group::all_of(&pieces)), self.column.clone());
            source.context().pool.spawn(async move {
                let (mut fetched, mut lengths) = (fetched.await?, Vec::new());
                for piece in &pieces {
                    let lists = fetched.open(piece)?.to_batch(&column.schema, &column.arrow)?;
                    lengths.extend(list_lengths(lists.column(0)).into_iter().flatten());
                }
                Ok(lengths)
            })
        };
        futures::stream::iter(groups).map(start).buffered(REQUESTS).try_concat().await
    }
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
    let Some(cache) = source.cache() else { return compute.await };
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
