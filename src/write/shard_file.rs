//! Shards on their way into a store. Several are stored at once, each by a thread of its own.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use rayon::prelude::*;
use shardctl_format::Hash;
use shardctl_format::manifest::Shard;

use crate::base::error::{Error, Result, damage};
use crate::base::observer::Observer;
use crate::base::parallel::{cannot_start, look_ahead};
use crate::dataset::Dataset;
use crate::storage::Store;

/// A shard may be held in memory until it is stored, so only so many are under way.
const MOST_BYTES_UNDER_WAY: u64 = 130 << 20;
const MOST_SHARDS_UNDER_WAY: usize = 16;
/// How many writes a slow disk may fall behind.
const BACKLOG: usize = 256;
/// BLAKE3 is twice as fast on writes of this round size as on blocks of odd sizes.
const WRITE_BYTES: usize = 256 << 10;
const COPY_BYTES: u64 = 4 << 20;

/// Adds a shard's index and trailer to its hash, and gives their bytes and the finished shard. It runs
/// on the shard's thread when all blocks are written, and before the file gets its name.
pub(super) type Ending = Box<dyn FnOnce(blake3::Hasher) -> Result<(Bytes, Shard)> + Send>;

enum Message {
    Write(Bytes),
    End(Ending),
}

pub(super) struct StoredShard {
    pub shard: Shard,
    /// False if the store already had it.
    pub sent: bool,
}

struct Writing {
    thread: JoinHandle<Result<StoredShard>>,
    size: u64,
}

/// A shard that blocks are still added to.
struct OpenShard {
    messages: SyncSender<Message>,
    writing: Writing,
    unsent: Vec<u8>,
}

/// Writes new shards, one at a time for each track. Hashing, flushing and uploading hold up nothing else.
pub(super) struct ShardFiles {
    store: Arc<dyn Store>,
    /// By track.
    open: HashMap<usize, OpenShard>,
    /// The oldest first.
    ended: VecDeque<Writing>,
    stored: Vec<StoredShard>,
}

impl ShardFiles {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, open: HashMap::new(), ended: VecDeque::new(), stored: Vec::new() }
    }

    pub fn store(&self) -> &dyn Store {
        self.store.as_ref()
    }

    /// Adds to the open shard of `track`, or starts one.
    pub fn write(&mut self, track: usize, mut bytes: &[u8]) -> Result<()> {
        let mut open = self.take(track)?;
        while let Some(filling) = bytes.split_off(..WRITE_BYTES - open.unsent.len()) {
            open.unsent.extend_from_slice(filling);
            open = open.flush()?;
        }
        open.unsent.extend_from_slice(bytes);
        self.open.insert(track, open);
        Ok(())
    }

    /// Ends the open shard of `track`.
    pub fn end(&mut self, track: usize, ending: Ending) -> Result<()> {
        let open = self.take(track)?.flush()?.send(Message::End(ending))?;
        self.ended.push_back(open.writing);
        Ok(())
    }

    /// Waits until every ended shard is durable, and gives them in the order in which they ended.
    pub fn finish(&mut self) -> Result<Vec<StoredShard>> {
        self.wait_while(|_| true)?;
        Ok(std::mem::take(&mut self.stored))
    }

    fn take(&mut self, track: usize) -> Result<OpenShard> {
        if let Some(open) = self.open.remove(&track) {
            return Ok(open);
        }
        self.wait_while(|ended| {
            ended.len() >= MOST_SHARDS_UNDER_WAY
                || ended.iter().map(|shard| shard.size).sum::<u64>() > MOST_BYTES_UNDER_WAY
                || ended.front().is_some_and(|oldest| oldest.thread.is_finished())
        })?;
        let ((messages, receiver), store) = (sync_channel(BACKLOG), self.store.clone());
        let builder = thread::Builder::new().name("shardctl-shard".into());
        let thread = builder.spawn(move || write_shard(store.as_ref(), receiver)).map_err(cannot_start)?;
        Ok(OpenShard { messages, writing: Writing { thread, size: 0 }, unsent: Vec::new() })
    }

    fn wait_while(&mut self, go_on: fn(&VecDeque<Writing>) -> bool) -> Result<()> {
        while go_on(&self.ended)
            && let Some(oldest) = self.ended.pop_front()
        {
            self.stored.push(oldest.wait()?);
        }
        Ok(())
    }
}

impl Writing {
    fn wait(self) -> Result<StoredShard> {
        self.thread.join().map_err(|_| ended_early())?
    }
}

fn ended_early() -> Error {
    Error::environment("a writing thread ended early")
}

impl OpenShard {
    fn flush(mut self) -> Result<Self> {
        let bytes = std::mem::replace(&mut self.unsent, Vec::with_capacity(WRITE_BYTES));
        self.writing.size += bytes.len() as u64;
        self.send(Message::Write(bytes.into()))
    }

    fn send(self, message: Message) -> Result<Self> {
        match self.messages.send(message) {
            Ok(()) => Ok(self),
            // The thread has failed, and waiting for it tells why.
            Err(_) => Err(self.writing.wait().err().unwrap_or_else(ended_early)),
        }
    }
}

/// Whoever tidies up after a failure must not race these threads.
impl Drop for ShardFiles {
    fn drop(&mut self) {
        let given_up = Vec::from_iter(self.open.drain().map(|(_, open)| open.writing));
        self.ended.drain(..).chain(given_up).for_each(|shard| _ = shard.wait());
    }
}

fn write_shard(store: &dyn Store, messages: Receiver<Message>) -> Result<StoredShard> {
    let (mut file, mut hasher) = (store.create()?, blake3::Hasher::new());
    let (last_bytes, shard) = loop {
        match messages.recv().map_err(|_| Error::environment("the shard was given up"))? {
            Message::Write(bytes) => {
                hasher.update(&bytes);
                file.write(bytes)?;
            }
            Message::End(ending) => break ending(hasher)?,
        }
    };
    // The name holds the hash, so a run that was cut off need not send the shard again.
    let sent = !store.tuning().trusts_sizes || store.size(&shard.file())? != Some(shard.size);
    if sent {
        file.write(last_bytes)?;
        file.finish(&shard.file())?;
    }
    Ok(StoredShard { shard, sent })
}

/// Stores `bytes` as `shard`, in place of any file of its name, if they have its hash. Says whether they do.
pub(crate) fn store_checked(
    store: &dyn Store,
    shard: &Shard,
    bytes: impl Iterator<Item = Result<Bytes>>,
    progress: Arc<dyn Observer>,
) -> Result<bool> {
    let (mut file, mut hasher) =
        (store.create_as(&shard.file(), shard.size, progress)?, blake3::Hasher::new());
    for bytes in bytes {
        file.write(bytes.inspect(|bytes| _ = hasher.update(bytes))?)?;
    }
    let matches = Hash::from(hasher.finalize()) == shard.hash;
    if matches {
        file.finish(&shard.file())?;
    }
    Ok(matches)
}

/// Copies `shards` byte for byte, several at once. What `source` has lost of them is rebuilt from its parity.
pub(crate) fn copy_shards(
    source: &Dataset,
    to: &dyn Store,
    shards: &[Shard],
    progress: &Arc<dyn Observer>,
) -> Result<()> {
    let Some(largest) = shards.iter().map(|shard| shard.size).max() else { return Ok(()) };
    let fitting = usize::try_from(MOST_BYTES_UNDER_WAY / largest.max(1)).unwrap_or(usize::MAX);
    let threads = (fitting + 1).min(MOST_SHARDS_UNDER_WAY).min(shards.len());
    let from = source.store();
    let copy = |shard: &Shard| {
        let ranges = (0..shard.size.div_ceil(COPY_BYTES))
            .map(|at| at * COPY_BYTES..shard.size.min((at + 1) * COPY_BYTES));
        let fetches = ranges.map(|range| Ok((range.end - range.start, from.fetch(&shard.file(), range))));
        let bytes = look_ahead(from.tuning().look_ahead, fetches).map(|fetch| fetch?.wait());
        let is_copied = matches!(damage(store_checked(to, shard, bytes, progress.clone()))?, Ok(true));
        if is_copied || store_checked(to, shard, source.intact_bytes(shard)?, progress.clone())? {
            return Ok(());
        }
        let error = Error::data("the shard does not match its hash").at(from.locate(&shard.file()));
        Err(error.with_help("`shardctl verify` lists all damage"))
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(cannot_start)?;
    pool.install(|| shards.iter().par_bridge().try_for_each(copy))
}
