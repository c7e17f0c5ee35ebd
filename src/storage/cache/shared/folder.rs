//! A shared cache in a folder: one sparse file a shard, which is written in place.
//!
//! All who write to the same offset write the same bytes, so they need no lock.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::OFlags;
use tokio::runtime::{Builder, Runtime};

use super::{Page, Pages, Patch, READS_AT_ONCE};
use crate::base::error::{At, Error, Result};
use crate::base::parallel::{Pending, cannot_start};
use crate::base::process::PerProcess;
use crate::storage::{Listed, read_range};

/// A mount that hangs keeps the threads that touch it, so these do nothing else.
static READERS: PerProcess<Result<Runtime>> = PerProcess::new();

fn start_readers() -> Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(READS_AT_ONCE).thread_name("shardctl-shared").build().map_err(cannot_start)
}

pub(super) struct Folder {
    pub root: PathBuf,
}

impl Pages for Folder {
    fn read(&self, page: Page, range: Range<u64>) -> Pending<Bytes> {
        let (path, readers) = (self.root.join(page.shard.name()), READERS.get(start_readers).as_ref());
        let reading = readers.map(|readers| readers.spawn_blocking(move || read_range(&path, range)));
        Pending::new(async move { reading.map_err(Error::clone)?.await.map_err(Error::environment)? })
    }

    fn write(&self, page: Page, patches: &[Patch]) -> Result<()> {
        let path = self.root.join(page.shard.name());
        write(&path, page.shard.length, patches).at(path.display())
    }

    fn room_taken(&self, file: &Listed) -> u64 {
        fs::metadata(self.root.join(&file.name)).map_or(0, |file| file.blocks() * 512)
    }
}

fn write(path: &Path, length: u64, patches: &[Patch]) -> io::Result<()> {
    let mut options = File::options();
    // Others can write to this folder, and a link of theirs must not lead us into a file of ours.
    options.write(true).create(true).truncate(false).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
    let file = options.open(path).or_else(|_| {
        path.parent().map(fs::create_dir_all).transpose()?;
        options.open(path)
    })?;
    if file.metadata()?.len() != length {
        file.set_len(length)?;
    }
    patches.iter().try_for_each(|(start, bytes)| file.write_all_at(bytes, *start))?;
    // NFS tells of a full disk only when the bytes are sent.
    file.sync_data()
}
