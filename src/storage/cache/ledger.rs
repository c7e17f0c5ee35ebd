//! Keeping the cache within its size.
//!
//! Entries lie in 256 folders, or bins, by the first byte of their hash, and one small file has the size of
//! each bin. A bin is a fair sample of the whole, so evicting its oldest entries is close to
//! evicting the oldest of all, for a 256th of the listing. An entry is counted before it is written
//! and each eviction counts its bin afresh, so neither a killed process nor a file system
//! without locks leaves a lasting error.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use shardctl_format::Hash;

use super::claim::pauses;
use crate::storage::lock_file::try_lock;

pub(super) const PARTIAL_PREFIX: &str = "partial-";
const BINS: usize = 256;
const FILE: &str = "ledger";

/// What a file of this length takes on a disk.
pub(crate) fn disk_bytes(length: u64) -> u64 {
    length.next_multiple_of(4096)
}

pub(super) fn bin_folder(root: &Path, bin: u8) -> PathBuf {
    root.join(format!("{bin:02x}"))
}

#[derive(Default)]
pub(crate) struct Usage {
    pub files: u64,
    pub bytes: u64,
}

pub(super) fn usage(root: &Path) -> io::Result<Usage> {
    let mut usage = Usage::default();
    for bin in 0..=u8::MAX {
        for (_, bytes, _) in list(root, bin)? {
            usage = Usage { files: usage.files + 1, bytes: usage.bytes + bytes };
        }
    }
    Ok(usage)
}

/// The cache's own files in a bin, oldest first, with their sizes.
fn list(root: &Path, bin: u8) -> io::Result<Vec<(SystemTime, u64, PathBuf)>> {
    let entries = match fs::read_dir(bin_folder(root, bin)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let ours = name.starts_with(PARTIAL_PREFIX) || name.parse::<Hash>().is_ok();
        let file = entry.metadata().ok().filter(|file| ours && file.is_file())?;
        Some((file.modified().ok()?, disk_bytes(file.len()), entry.path()))
    };
    let mut files: Vec<_> = entries.flatten().filter_map(describe).collect();
    files.sort_unstable();
    Ok(files)
}

/// The sizes of the bins, which nobody else changes while this lives.
pub(super) struct Ledger<'a> {
    root: &'a Path,
    file: File,
    sizes: [u64; BINS],
}

impl<'a> Ledger<'a> {
    pub fn lock(root: &'a Path, patience: Duration) -> io::Result<Self> {
        let file =
            File::options().create(true).truncate(false).read(true).write(true).open(root.join(FILE))?;
        lock_within(&file, patience)?;
        let mut ledger = Self { root, file, sizes: [0; BINS] };
        let mut words = [[0; 8]; BINS + 1];
        let read = ledger.file.read_exact_at(words.as_flattened_mut(), 0);
        if read.is_ok() && words[BINS] == checksum(&words[..BINS]) {
            ledger.sizes = std::array::from_fn(|bin| u64::from_le_bytes(words[bin]));
        } else {
            (0..=u8::MAX).try_for_each(|bin| ledger.shrink(bin, u64::MAX))?;
        }
        Ok(ledger)
    }

    /// Counts `bytes` more in `bin`, after making room for them within `limit`.
    pub fn add(&mut self, bin: u8, bytes: u64, limit: u64) -> io::Result<()> {
        let room = limit.saturating_sub(bytes);
        // A tenth more than needed goes, so that a listing pays for many entries.
        let share = room / BINS as u64 / 10 * 9;
        while self.sizes.iter().sum::<u64>() > room {
            let fullest = (0..=u8::MAX).max_by_key(|bin| self.sizes[usize::from(*bin)]);
            self.shrink(fullest.unwrap_or_default(), share)?;
        }
        self.sizes[usize::from(bin)] += bytes;
        self.save()
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (0..=u8::MAX).try_for_each(|bin| self.shrink(bin, 0))?;
        self.save()
    }

    /// Counts a bin afresh, and removes its oldest entries until it is within `most`.
    fn shrink(&mut self, bin: u8, most: u64) -> io::Result<()> {
        let files = list(self.root, bin)?;
        let mut size: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in files {
            if size <= most && most > 0 {
                break;
            }
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => size -= bytes,
            }
        }
        self.sizes[usize::from(bin)] = size;
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let mut words = self.sizes.map(u64::to_le_bytes).to_vec();
        words.push(checksum(&words));
        self.file.write_all_at(words.as_flattened(), 0)
    }
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        // Closing would not do it, if a forked child has the file open too.
        let _ = self.file.unlock();
    }
}

fn lock_within(file: &File, patience: Duration) -> io::Result<()> {
    for pause in pauses(patience) {
        if try_lock(file)? {
            return Ok(());
        }
        std::thread::sleep(pause);
    }
    Err(io::Error::other("another process keeps it locked"))
}

fn checksum(words: &[[u8; 8]]) -> [u8; 8] {
    Hash::of(words.as_flattened()).bytes_at(0)
}
