//! Reading samples by their numbers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures_lite::future::block_on;
use shardctl_format::Samples;

use super::decode::{Columns, choose_columns, copy_rows, gather};
use super::fetch::fetch;
use super::locate::locate;
use super::piece::{Piece, Wanted};
use super::plan::{Block, Group, NeedsBlocks};
use super::scattered_reads;
use crate::base::batch::size_of_rows;
use crate::base::error::{Error, Result};
use crate::base::memory_cache::{MemoryCache, Owner};
use crate::base::parallel::{Pending, look_ahead};
use crate::base::process::Registry;
use crate::dataset::Dataset;

const DEFAULT_MEMORY: u64 = 128 << 20;
const BYTES_UNDER_WAY: u64 = 64 << 20;
/// A random reader seldom comes back to a piece of no more rows than this.
const FEW_ROWS: u64 = 64;
/// Up to this size, the rest of a piece weighs too little to be worth copying a row out of it.
const SMALL_PIECE_BYTES: u64 = 16 << 10;

/// What a lookup keeps of what it has decoded.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Kept {
    /// The piece that starts at this row, as a batch of the chosen columns.
    Piece(u64),
    /// A mark that the piece at this row was decoded and not kept.
    Seen(u64),
    /// The samples of the light block at this address.
    LightBlock((usize, u64)),
}

/// A key has the reader, since readers choose different columns.
type Decoded = MemoryCache<(Owner, Kept)>;

/// Reads samples by their numbers, and keeps the blocks that it decoded last.
///
/// Made by [`Dataset::lookup`]. Clones share those blocks, and many threads may use one.
#[derive(Clone)]
#[must_use]
pub struct Lookup {
    dataset: Dataset,
    columns: Arc<Columns>,
    wanted: Arc<Wanted>,
    owner: Owner,
    decoded: Arc<Decoded>,
    /// The first row of the piece that was decoded last.
    latest: Arc<AtomicU64>,
}

impl Lookup {
    pub(super) fn new(dataset: Dataset) -> Self {
        static SHARED: Registry<(), Decoded> = Registry::new();
        let columns = Arc::new(Columns::new(dataset.columns().clone()));
        Self {
            wanted: Arc::new(Wanted::columns(dataset.outline(), &columns.schema)),
            dataset,
            columns,
            owner: Owner::new(),
            decoded: SHARED.get((), || Decoded::new(DEFAULT_MEMORY)),
            latest: Arc::default(),
        }
    }

    /// Only these columns, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let columns = Arc::new(Columns::new(choose_columns(self.dataset.columns(), &names)?));
        let wanted = Arc::new(Wanted::columns(self.dataset.outline(), &columns.schema));
        Ok(Self { columns, wanted, owner: Owner::new(), ..self })
    }

    /// For the Python package: with a handle in place of each large value of `columns`.
    /// The columns are chosen first.
    #[doc(hidden)]
    pub fn with_handles(self, columns: &[String]) -> Self {
        self.wanting(|wanted| wanted.with_handles(columns))
    }

    /// With a handle in place of each value that is too large to hold. The columns are chosen first.
    pub(crate) fn streamed(self) -> Self {
        self.wanting(Wanted::streamed)
    }

    fn wanting(self, change: impl FnOnce(Wanted) -> Wanted) -> Self {
        let wanted = Arc::new(change(Wanted::columns(self.dataset.outline(), &self.columns.schema)));
        Self { wanted, owner: Owner::new(), ..self }
    }

    /// The most bytes of decoded blocks to keep. By default, all lookups of a process share 128 MiB.
    pub fn memory(self, bytes: u64) -> Self {
        Self { decoded: Arc::new(Decoded::new(bytes)), ..self }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.columns.arrow.clone()
    }

    /// The samples with these numbers, in this order. Numbers may repeat.
    pub fn take(&self, samples: &[u64]) -> Result<RecordBatch> {
        if samples.is_empty() {
            Ok(RecordBatch::new_empty(self.schema()))
        } else {
            self.columns.restore(self.gather(samples)?)
        }
    }

    /// The same in plain types, which hold any rows together. There must be at least one.
    pub(crate) fn take_plain(&self, samples: &[u64]) -> Result<Samples> {
        Ok(Samples::from_batch(&self.gather(samples)?)?.0)
    }

    pub(super) fn check(&self, samples: &[u64]) -> Result<()> {
        let length = self.dataset.len();
        let beyond = samples.iter().find(|sample| **sample >= length);
        beyond.map_or(Ok(()), |beyond| {
            Err(Error::usage(format!("there is no sample {beyond}: the dataset has {length}")))
        })
    }

    fn gather(&self, samples: &[u64]) -> Result<RecordBatch> {
        self.check(samples)?;
        match samples {
            [sample] => block_on(self.take_one(*sample)),
            _ => self.take_many(samples),
        }
    }

    pub(super) fn locate(&self, sample: u64) -> impl Future<Output = Result<Vec<Piece>>> + use<> {
        locate(&self.dataset, self.wanted.clone(), sample..sample + 1)
    }

    /// All on the caller's thread, since handing it over would take as long as doing it.
    async fn take_one(&self, sample: u64) -> Result<RecordBatch> {
        let piece = self.locate(sample).await?.remove(0);
        let held = piece.blocks().iter().map(Block::raw_bytes).sum::<u64>();
        let (row, records) = (piece.row_of(sample), self.decode(piece).await?);
        let slice = records.slice(row as usize, 1);
        // A slice keeps the piece's blocks in memory.
        let wastes_little = held <= SMALL_PIECE_BYTES || held <= 2 * size_of_rows(&slice);
        if wastes_little { Ok(slice) } else { copy_rows(&records, &[row]) }
    }

    fn take_many(&self, samples: &[u64]) -> Result<RecordBatch> {
        let pool = &self.dataset.context().pool;
        let find = |&sample: &u64| Ok((0, pool.spawn_if_slow(self.locate(sample))));
        // Each piece once with its wanted rows, and for each sample its place among those.
        let (mut pieces, mut position_of) = (Vec::<(Piece, Vec<u32>)>::new(), HashMap::new());
        let mut places = Vec::with_capacity(samples.len());
        for (found, sample) in look_ahead(scattered_reads(u64::MAX), samples.iter().map(find)).zip(samples) {
            let piece = found?.wait()?.remove(0);
            let row = piece.row_of(*sample);
            let position = *position_of.entry(piece.rows.start).or_insert_with(|| {
                pieces.push((piece, Vec::new()));
                pieces.len() - 1
            });
            let (_, rows) = &mut pieces[position];
            places.push((position, rows.len()));
            rows.push(row);
        }
        let start = |(piece, rows): (Piece, Vec<u32>)| {
            let bytes = piece.blocks().iter().map(|block| block.stored_bytes() + block.raw_bytes()).sum();
            let (lookup, is_at_hand) = (self.clone(), self.cached(&piece).is_some());
            let copy = async move { copy_rows(&lookup.decode(piece).await?, &rows) };
            Ok((bytes, if is_at_hand { Pending::new(copy) } else { pool.spawn(copy) }))
        };
        let parts = look_ahead(scattered_reads(BYTES_UNDER_WAY), pieces.into_iter().map(start));
        let parts = parts.map(|part| part?.wait()).collect::<Result<Vec<_>>>()?;
        gather(&Vec::from_iter(&parts), &places)
    }

    fn cached(&self, piece: &Piece) -> Option<RecordBatch> {
        self.decoded.get::<RecordBatch>(&(self.owner, Kept::Piece(piece.rows.start))).as_deref().cloned()
    }

    async fn decode(&self, piece: Piece) -> Result<RecordBatch> {
        if let Some(records) = self.cached(&piece) {
            return Ok(records);
        }
        let (mut missing, mut known) = (Vec::new(), Vec::new());
        for block in piece.blocks() {
            match self.cached_block(block) {
                Some(all) => known.push((block, all)),
                None => missing.push(block.clone()),
            }
        }
        let mut fetched = fetch(&self.dataset, Group::all_of(&missing)).await?;
        known.into_iter().for_each(|(block, all)| fetched.add_decoded(block, all));
        let opened = fetched.open(&piece)?;
        let records = if self.is_worth_keeping(&piece) {
            let (records, bytes) = self.columns.decode(&opened)?;
            self.decoded.insert((self.owner, Kept::Piece(piece.rows.start)), records.clone(), bytes);
            records
        } else {
            self.decoded.insert((self.owner, Kept::Seen(piece.rows.start)), (), 0);
            self.columns.view(&opened)?
        };
        // A light block lies beside many heavy ones, so other pieces will want it too.
        let tracks = self.dataset.outline().all_tracks();
        for block in
            missing.iter().filter(|block| tracks.get(block.track).is_some_and(|track| track.role.light))
        {
            let Some(all) = fetched.kept(block) else { continue };
            let bytes = block.raw_bytes() + 256 * (1 + all.columns().count() as u64);
            self.decoded.insert((self.owner, Kept::LightBlock(block.address())), all, bytes);
        }
        Ok(records)
    }

    /// Filling memory that is never read again can take as long as the read itself. So a piece of a few rows on a
    /// local disk is kept only if it was read before, or if the reader goes through its neighbours.
    fn is_worth_keeping(&self, piece: &Piece) -> bool {
        let (first, end) = (piece.rows.start, piece.rows.end);
        self.latest.swap(first, Relaxed).abs_diff(first) <= 4 * FEW_ROWS
            || end - first > FEW_ROWS
            || self.dataset.store().tuning().caching_pays
            || self.decoded.remove::<()>(&(self.owner, Kept::Seen(first))).is_some()
    }

    fn cached_block(&self, block: &Block) -> Option<Samples> {
        self.decoded.get::<Samples>(&(self.owner, Kept::LightBlock(block.address()))).as_deref().cloned()
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lookup({:?})", self.dataset)
    }
}
