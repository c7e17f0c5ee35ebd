//! A damaged shard as it was written: its own bytes where they pass their checks, and rebuilt ones elsewhere.

use std::ops::Range;

use bytes::Bytes;
use shardctl_format::index::Entry;
use shardctl_format::manifest::Shard;
use shardctl_format::shard::{FOOTER_BYTES, HEADER, Trailer};

use crate::base::error::{At, Error, Result};
use crate::base::parallel::{Job, each_or_error};
use crate::dataset::Dataset;
use crate::storage::slice;

/// The blocks that start in one stretch of this size are read together.
const STRETCH_BYTES: u64 = 1 << 20;

impl Dataset {
    /// The bytes of `shard`, in order.
    ///
    /// It is rebuilt block by block, so any number of files may be damaged, if few are in the same range.
    pub(crate) fn intact_bytes(&self, shard: &Shard) -> Result<impl Iterator<Item = Result<Bytes>> + use<>> {
        let (file, index) = (shard.file(), shard.index());
        let header = self.intact_part(&file, 0..HEADER.len() as u64, None, |bytes| bytes == HEADER)?;
        let index_bytes = self.intact_part(&file, index.range(), None, |bytes| index.read(bytes).is_ok())?;
        let entries = index.read(&index_bytes).at(self.store().locate(&file))?;
        let is_ending = |bytes: &[u8]| {
            let footer_bytes = usize::try_from(FOOTER_BYTES).unwrap_or_default();
            let (trailer, footer) = bytes.split_at(bytes.len().saturating_sub(footer_bytes));
            Trailer::range(shard.size, footer).is_ok_and(|range| range.start == index.range().end)
                && Trailer::read(trailer, footer).is_ok()
        };
        let ending = self.intact_part(&file, index.range().end..shard.size, None, is_ending)?;

        let stretches = entries.chunk_by(|a, b| a.offset / STRETCH_BYTES == b.offset / STRETCH_BYTES);
        let (stretches, dataset) = (Vec::from_iter(stretches.map(<[Entry]>::to_vec)), self.clone());
        let jobs = stretches.into_iter().map(move |entries| {
            let (dataset, file) = (dataset.clone(), file.clone());
            let bytes = entries.iter().map(|entry| u64::from(entry.info.stored_bytes)).sum();
            Ok(Job::new(bytes, move || dataset.intact_blocks(&file, &entries)))
        });
        let blocks = self.context().pool.run(jobs).flat_map(each_or_error);
        Ok([Ok(header)].into_iter().chain(blocks).chain([Ok(index_bytes), Ok(ending)]))
    }

    /// The blocks of `entries`, which follow one another.
    fn intact_blocks(&self, file: &str, entries: &[Entry]) -> Result<Vec<Bytes>> {
        let all = entries[0].offset..entries[entries.len() - 1].bytes().end;
        let bytes = self.intact_part(file, all.clone(), None, |_| true)?;
        let block = |entry: &Entry| {
            let found = Some(slice(&bytes, all.start, &entry.bytes()));
            self.intact_part(file, entry.bytes(), found, |bytes| entry.info.check(bytes).is_ok())
        };
        entries.iter().map(block).collect()
    }

    /// Bytes for `range` that pass `check`. The stored ones are fetched unless they have been `found` already.
    fn intact_part(
        &self,
        file: &str,
        range: Range<u64>,
        found: Option<Bytes>,
        check: impl Fn(&[u8]) -> bool,
    ) -> Result<Bytes> {
        let error = match found.map_or_else(|| self.store().fetch(file, range.clone()).wait(), Ok) {
            Ok(bytes) if check(&bytes) => return Ok(bytes),
            Ok(_) => Error::data("the shard does not match its hash")
                .at(self.store().locate(file))
                .with_help("`shardctl verify` lists all damage"),
            Err(error) => error,
        };
        self.rebuild_naming_samples(file, &range, error, check)
    }
}
