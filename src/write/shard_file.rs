//! Shards on their way into the store, each on a thread of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use shardctl_format::Hash;
use shardctl_format::manifest::Shard;

use crate::base::error::{Error, Result};
use crate::storage::Store;

/// Ended shards may be held in memory until they are stored.
const MOST_BYTES_ENDING: u64 = 130 << 20;
const MOST_SHARDS_ENDING: usize = 16;
/// How many writes a slow disk may fall behind.
const BACKLOG: usize = 256;
/// About how much one write is.
const WRITE_BYTES: usize = 256 << 10;

/// Runs on a shard's thread when all its blocks are written. It gives the bytes that follow them,
/// and what to do with the size and hash of the whole before the file gets its name.
pub(super) type Ending = Box<dyn FnOnce() -> Result<(Bytes, Naming)> + Send>;
pub(super) type Naming = Box<dyn FnOnce(u64, Hash) -> Result<Shard> + Send>;

enum Message {
    Write(Vec<Bytes>),
    End(Ending),
}

/// A shard, and whether its bytes had to be sent.
pub(super) struct Stored {
    pub shard: Shard,
    pub sent: bool,
}

struct Open {
    messages: SyncSender<Message>,
    thread: JoinHandle<Result<Stored>>,
    /// Gathered so that the thread is woken less often.
    unsent: Vec<Bytes>,
    unsent_bytes: usize,
    size: u64,
}

/// Writes shards one after another. Hashing, flushing and uploading hold up nothing else.
pub(super) struct ShardFiles {
    store: Arc<dyn Store>,
    open: Option<Open>,
    ending: VecDeque<(u64, JoinHandle<Result<Stored>>)>,
    stored: Vec<Stored>,
}

impl ShardFiles {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, open: None, ending: VecDeque::new(), stored: Vec::new() }
    }

    /// Starts a shard that is known beforehand. It is stored even if a file has its name and size.
    pub fn begin(&mut self, shard: &Shard) -> Result<()> {
        self.open = Some(self.start(Some(shard.clone()))?);
        Ok(())
    }

    /// Adds to the open shard, or starts one.
    pub fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            let open = match &mut self.open {
                Some(open) => open,
                None => {
                    let open = self.start(None)?;
                    self.open.insert(open)
                }
            };
            let piece = bytes.split_to(bytes.len().min(WRITE_BYTES));
            open.size += piece.len() as u64;
            open.unsent_bytes += piece.len();
            open.unsent.push(piece);
            if open.unsent_bytes >= WRITE_BYTES {
                self.send(None)?;
            }
        }
        Ok(())
    }

    /// Ends the open shard.
    pub fn end(&mut self, ending: Ending) -> Result<()> {
        self.send(Some(ending))?;
        self.ending.extend(self.open.take().map(|open| (open.size, open.thread)));
        Ok(())
    }

    /// Waits until every ended shard is durable.
    pub fn finish(&mut self) -> Result<Vec<Stored>> {
        while !self.ending.is_empty() {
            self.wait_for_oldest()?;
        }
        Ok(std::mem::take(&mut self.stored))
    }

    fn send(&mut self, ending: Option<Ending>) -> Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        open.unsent_bytes = 0;
        let mut messages =
            [Message::Write(std::mem::take(&mut open.unsent))].into_iter().chain(ending.map(Message::End));
        if messages.any(|message| open.messages.send(message).is_err()) {
            // The thread has failed, and knows why.
            self.ending.extend(self.open.take().map(|open| (open.size, open.thread)));
            self.finish()?;
        }
        Ok(())
    }

    fn start(&mut self, known: Option<Shard>) -> Result<Open> {
        while self.ending.len() >= MOST_SHARDS_ENDING
            || self.ending.iter().map(|(size, _)| size).sum::<u64>() > MOST_BYTES_ENDING
            || self.ending.front().is_some_and(|(_, thread)| thread.is_finished())
        {
            self.wait_for_oldest()?;
        }
        let (messages, received) = sync_channel(BACKLOG);
        let store = self.store.clone();
        let named = thread::Builder::new().name("shardctl-shard".into());
        let thread = named.spawn(move || write_shard(store.as_ref(), known, received.into_iter()))?;
        Ok(Open { messages, thread, unsent: Vec::new(), unsent_bytes: 0, size: 0 })
    }

    fn wait_for_oldest(&mut self) -> Result<()> {
        if let Some((_, thread)) = self.ending.pop_front() {
            self.stored.push(thread.join().map_err(|_| Error::environment("a writing thread ended early"))??);
        }
        Ok(())
    }
}

/// Whoever tidies up after a failure must not race these threads.
impl Drop for ShardFiles {
    fn drop(&mut self) {
        let open = self.open.take().map(|open| open.thread);
        for thread in self.ending.drain(..).map(|(_, thread)| thread).chain(open) {
            let _ = thread.join();
        }
    }
}

/// BLAKE3 is twice as fast on aligned stretches as on blocks of odd sizes, so the rest waits in `unhashed`.
fn hash_aligned(hasher: &mut blake3::Hasher, unhashed: &mut Vec<u8>, bytes: &[u8]) {
    const STRETCH: usize = 64 << 10;
    let (head, rest) = bytes.split_at(bytes.len().min((STRETCH - unhashed.len()) % STRETCH));
    unhashed.extend_from_slice(head);
    if unhashed.len() == STRETCH {
        hasher.update(unhashed);
        unhashed.clear();
    }
    let (aligned, tail) = rest.split_at(rest.len() / STRETCH * STRETCH);
    hasher.update(aligned);
    unhashed.extend_from_slice(tail);
}

fn write_shard(
    store: &dyn Store,
    known: Option<Shard>,
    messages: impl Iterator<Item = Message>,
) -> Result<Stored> {
    let mut file =
        known.as_ref().map_or_else(|| store.create(), |shard| store.create_as(&shard.file(), shard.size))?;
    let (mut hasher, mut unhashed) = (blake3::Hasher::new(), Vec::new());
    for message in messages {
        let (chunks, naming) = match message {
            Message::Write(chunks) => (chunks, None),
            Message::End(ending) => ending().map(|(bytes, naming)| (vec![bytes], Some(naming)))?,
        };
        for chunk in chunks {
            hash_aligned(&mut hasher, &mut unhashed, &chunk);
            file.write(chunk)?;
        }
        if let Some(naming) = naming {
            hasher.update(&unhashed);
            let shard = naming(hasher.count(), hasher.finalize().into())?;
            // The name holds the hash, so a run that was cut off need not send it again.
            let sent =
                known.is_some() || store.folder().is_some() || store.size(&shard.file())? != Some(shard.size);
            if sent {
                file.finish(&shard.file())?;
            }
            return Ok(Stored { shard, sent });
        }
    }
    Err(Error::environment("the shard was given up"))
}
