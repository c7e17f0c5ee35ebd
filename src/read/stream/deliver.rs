//! Carrying out rounds: decoding their blocks, and putting batches together from the rows.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use shardctl_format::Hash;

use super::Loader;
use super::handover::{Chunk, Handover, Item};
use super::plan::{Load, Planner, Round};
use crate::base::error::{Error, Result};
use crate::base::parallel::guarded;
use crate::read::StoredBlock;
use crate::read::gather::{Columns, copy_rows, gather};
use crate::read::tasks::{Task, in_order, spawn};

/// Starts one thread that plans a round ahead, and one that delivers.
///
/// They are two so that an index that cannot be fetched yet holds up no batch that is at hand.
pub(super) fn start(loader: &Loader, handover: &Arc<Handover>) -> Result<()> {
    let (sender, rounds) = sync_channel(0);
    let shared = (loader.clone(), handover.clone());
    spawn("shardctl-plan", move || {
        let send = |round| sender.send(round).map_err(|_| Error::usage("the stream has ended"));
        let planned = guarded(|| Planner::new(&shared.0, &shared.1).run(|round| send(Ok(Some(round)))));
        // Nobody listens if the stream was dropped.
        let _ = send(planned.map(|()| None));
    })?;
    let (loader, handover) = (loader.clone(), handover.clone());
    spawn("shardctl-deliver", move || handover.end(guarded(|| deliver(&loader, &handover, &rounds))))?;
    Ok(())
}

fn deliver(
    loader: &Loader,
    handover: &Arc<Handover>,
    rounds: &Receiver<Result<Option<Round>>>,
) -> Result<()> {
    let mut carried = Arc::new(Carried::with_room(loader.budget().working));
    while let Some(round) =
        rounds.recv().map_err(|_| Error::environment("the planning thread ended early"))??
    {
        let ends_epoch = round.ends_epoch;
        deliver_round(loader, handover, round, &carried)?;
        if carried.room.swap(0, Relaxed) == 0 {
            carried = Arc::default();
        }
        if ends_epoch {
            handover.push(Item::EndOfEpoch)?;
        }
    }
    Ok(())
}

/// Blocks that the first round, which is one batch, decoded whole and that the second needs again.
#[derive(Default)]
struct Carried {
    /// By their checksums.
    blocks: Mutex<HashMap<Hash, RecordBatch>>,
    /// Above zero in the first round alone.
    room: AtomicU64,
}

impl Carried {
    fn with_room(bytes: u64) -> Self {
        Self { room: AtomicU64::new(bytes), ..Self::default() }
    }

    fn decode(&self, columns: &Columns, block: &StoredBlock) -> Result<RecordBatch> {
        let blocks = || self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        let key = block.block.entry.info.checksum;
        if let Some(records) = blocks().remove(&key) {
            return Ok(records);
        }
        let (records, bytes) = columns.decode(block)?;
        let take_room = |room: u64| room.checked_sub(bytes).filter(|left| *left > 0);
        if records.num_rows() > 1 && self.room.fetch_update(Relaxed, Relaxed, take_room).is_ok() {
            blocks().insert(key, records.clone());
        }
        Ok(records)
    }
}

/// The rows of a piece that are still due.
struct Held {
    records: RecordBatch,
    rows: std::vec::IntoIter<u32>,
    /// The last chunk that used it, and which of that chunk's parts it was.
    part: Option<(usize, usize)>,
}

fn deliver_round(
    loader: &Loader,
    handover: &Arc<Handover>,
    round: Round,
    carried: &Arc<Carried>,
) -> Result<()> {
    let Round { loads, mut pieces, chunks, .. } = round;
    let mut held: Vec<Option<Held>> = pieces.iter().map(|_| None).collect();
    let working_bytes = |load: &Load| match loader.datasets()[load.source].is_local() {
        true => load.wanted.iter().map(|(at, _)| load.group[*at].working_bytes()).sum(),
        false => load.group.iter().map(|block| block.working_bytes()).sum(),
    };
    let start = |load: Load| {
        let rows = load.wanted.iter().map(|(_, piece)| (*piece, std::mem::take(&mut pieces[*piece].rows)));
        start_load(loader, handover, carried.clone(), rows.collect(), load)
    };
    let loads = loads.into_iter().map(|load| (working_bytes(&load), load));
    let (mut loads, mut loaded) = (in_order(loads, loader.budget().working, start), 0);
    for (number, chunk) in chunks.into_iter().enumerate() {
        for load in loads.by_ref().take(chunk.loads.saturating_sub(loaded)) {
            load?.into_iter().for_each(|(piece, rows)| held[piece] = Some(rows));
            loaded += 1;
        }
        let mut records = assemble(number, &chunk.pieces, &mut held)?;
        if loader.columns().is_plain {
            records = loader.columns().restore(records)?;
        }
        let batch_size = usize::try_from(loader.options().batch_size).unwrap_or(usize::MAX);
        handover.push(Item::Chunk(Chunk { records, batch_size, taken: 0, first: chunk.first }))?;
    }
    Ok(())
}

/// `rows` has the piece and its rows for each wanted block of `load`.
fn start_load(
    loader: &Loader,
    handover: &Arc<Handover>,
    carried: Arc<Carried>,
    rows: Vec<(usize, Vec<u32>)>,
    load: Load,
) -> Task<Vec<(usize, Held)>> {
    let (dataset, loader, handover) = (&loader.datasets()[load.source], loader.clone(), handover.clone());
    let hold = move |(block, (piece, mut rows)): (StoredBlock, (usize, Vec<u32>))| {
        let mut records = carried.decode(loader.columns(), &block)?;
        if rows.len() < records.num_rows() {
            records = copy_rows(&records, &rows)?;
            rows.iter_mut().zip(0..).for_each(|(row, copied)| *row = copied);
        }
        Ok((piece, Held { records, rows: rows.into_iter(), part: None }))
    };
    dataset.read_and_decode(
        move |dataset| {
            handover.check_open()?;
            dataset.load(&load.group, &load.wanted.iter().map(|(at, _)| *at).collect::<Vec<_>>())
        },
        move |blocks| blocks.into_iter().zip(rows).map(hold).collect(),
    )
}

/// The next row of each of `pieces`. A piece that has no more is let go.
fn assemble(chunk: usize, pieces: &[u32], held: &mut [Option<Held>]) -> Result<RecordBatch> {
    const PLANNED: &str = "a chunk waits for its pieces, which have a row for each use";
    let (mut used, mut rows) = (Vec::new(), Vec::with_capacity(pieces.len()));
    for &number in pieces {
        let piece = held[number as usize].as_mut().expect(PLANNED);
        piece.part.take_if(|(last, _)| *last != chunk);
        let (_, part) = *piece.part.get_or_insert_with(|| {
            used.push(number as usize);
            (chunk, used.len() - 1)
        });
        rows.push((part, piece.rows.next().expect(PLANNED) as usize));
    }
    let parts: Vec<_> = used.iter().map(|piece| &held[*piece].as_ref().expect(PLANNED).records).collect();
    let records = gather(&parts, &rows)?;
    for piece in used {
        held[piece].take_if(|piece| piece.rows.len() == 0);
    }
    Ok(records)
}
