//! Reading back the sketches of chosen samples.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::pair::Id;
use super::sign::{Share, Signed};
use super::sketch::SKETCH_HASHES;
use crate::base::error::Result;
use crate::storage::scratch::work_files::WorkFiles;

/// Ranges that lie closer than this are read in one request.
const GAP_BYTES: u64 = 4 << 10;

/// The names of the files that hold one task's sketches and their offsets.
#[derive(Default)]
struct Files {
    sketches: String,
    offsets: String,
}

pub(super) struct Sketches {
    work_files: WorkFiles,
    /// For each task, its references and its inputs.
    tasks: Vec<[Files; 2]>,
}

impl Sketches {
    pub fn new(work_files: &WorkFiles, shares: &[Share]) -> Self {
        let files = |signed: &Signed| Files {
            sketches: signed.sketches.clone(),
            offsets: signed.sketch_offsets.clone(),
        };
        let both =
            |share: &Share| [share.references.as_ref().map(files).unwrap_or_default(), files(&share.inputs)];
        Self { work_files: work_files.clone(), tasks: shares.iter().map(both).collect() }
    }

    /// The sketch of each of `ids`. It takes the fewest reads if they are in order.
    pub fn load(&self, ids: &[Id]) -> Result<Vec<Vec<u32>>> {
        let files = |id: &Id| {
            let task = self.tasks.get(id.task()).ok_or_else(|| self.work_files.damaged(""))?;
            Ok(&task[usize::from(!id.is_reference())])
        };
        let files = ids.iter().map(files).collect::<Result<Vec<_>>>()?;
        let offsets = ids
            .iter()
            .zip(&files)
            .map(|(id, files)| (&*files.offsets, 8 * id.number()..8 * id.number() + 16));
        let mut ranges = Vec::with_capacity(ids.len());
        for (mut offsets, files) in self.read(&offsets.collect::<Vec<_>>())?.into_iter().zip(files) {
            let (start, end) = (offsets.get_u64_le(), offsets.get_u64_le());
            if end.checked_sub(start).is_none_or(|length| length > 4 * SKETCH_HASHES as u64) {
                return Err(self.work_files.damaged(&files.offsets));
            }
            ranges.push((&*files.sketches, start..end));
        }
        let decode =
            |bytes: &Bytes| bytes.as_chunks().0.iter().map(|hash| u32::from_le_bytes(*hash)).collect();
        Ok(self.read(&ranges)?.iter().map(decode).collect())
    }

    /// Asks for all `ranges` before it waits for any.
    fn read(&self, ranges: &[(&str, Range<u64>)]) -> Result<Vec<Bytes>> {
        let close = |(file, a): &(&str, Range<u64>), (other, b): &(&str, Range<u64>)| {
            file == other && a.start <= b.start && a.end <= b.end && b.start <= a.end + GAP_BYTES
        };
        let mut fetches = Vec::new();
        for group in ranges.chunk_by(close) {
            let whole = group[0].1.start..group[group.len() - 1].1.end;
            fetches.push((group, (!whole.is_empty()).then(|| self.work_files.fetch(group[0].0, whole))));
        }
        let mut slices = Vec::with_capacity(ranges.len());
        for (group, fetch) in fetches {
            let bytes = fetch.map_or(Ok(Bytes::new()), |fetch| fetch.wait())?;
            let inside = |offset: u64| usize::try_from(offset - group[0].1.start).unwrap_or_default();
            slices.extend(group.iter().map(|(_, range)| bytes.slice(inside(range.start)..inside(range.end))));
        }
        Ok(slices)
    }
}
