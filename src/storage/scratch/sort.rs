//! Sorting more records than fit in memory. A record is a few 64-bit words.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::work_files::{Section, WorkFileWriter, WorkFiles, checksum};
use crate::base::error::Result;
use crate::base::parallel::Pending;
use crate::base::parallel::{Job, Pool, Queue};

/// A file of sorted runs. Each run is split into the same parts, which are read apart.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Runs {
    pub file: String,
    pub parts: Vec<Vec<Section>>,
}

impl Runs {
    /// All that `writer` holds, as one run in one part.
    pub fn whole(mut writer: WorkFileWriter) -> Result<Self> {
        let parts = vec![Vec::from_iter(writer.end_section()?)];
        Ok(Self { file: writer.finish()?, parts })
    }

    pub fn keep_part(&mut self, part: usize) {
        self.parts = self.parts.get(part).cloned().into_iter().collect();
    }
}

/// Takes records in any order. One buffer fills while the other is sorted.
pub(crate) struct Sorter<const N: usize> {
    writer: WorkFileWriter,
    filling: Vec<[u64; N]>,
    sorting: Queue<Vec<[u64; N]>>,
    capacity: usize,
    parts: Vec<Vec<Section>>,
}

impl<const N: usize> Sorter<N> {
    /// The `parts` are equal ranges of the first word.
    pub fn new(work_files: &WorkFiles, parts: usize, memory: usize, pool: &Pool) -> Result<Self> {
        Ok(Self {
            writer: work_files.create()?,
            filling: Vec::new(),
            sorting: Queue::new(pool),
            capacity: (memory / 2).clamp(16 << 10, 1 << 30) / size_of::<[u64; N]>(),
            parts: vec![Vec::new(); parts],
        })
    }

    pub fn push(&mut self, record: [u64; N]) -> Result<()> {
        if self.filling.len() == self.capacity {
            self.start_sorting()?;
        }
        if self.filling.is_empty() {
            self.filling.reserve_exact(self.capacity);
        }
        self.filling.push(record);
        Ok(())
    }

    fn start_sorting(&mut self) -> Result<()> {
        let empty = self.write_sorted()?;
        let mut records = std::mem::replace(&mut self.filling, empty);
        self.sorting.push(Job::new(0, move || {
            records.sort_unstable_by(|a, b| a[0].cmp(&b[0]).then_with(|| a[1..].cmp(&b[1..])));
            records.dedup();
            Ok(records)
        }));
        Ok(())
    }

    /// Writes the run that was being sorted, and gives back its buffer.
    fn write_sorted(&mut self) -> Result<Vec<[u64; N]>> {
        let mut records = self.sorting.pop().transpose()?.unwrap_or_default();
        let (count, mut rest) = (self.parts.len() as u128, &records[..]);
        for (number, part) in (0..).zip(&mut self.parts) {
            let length = rest.partition_point(|record| (u128::from(record[0]) * count) >> 64 == number);
            rest[..length].iter().try_for_each(|record| self.writer.push(*record))?;
            part.extend(self.writer.end_section()?);
            rest = &rest[length..];
        }
        records.clear();
        Ok(records)
    }

    pub fn finish(mut self) -> Result<Runs> {
        self.start_sorting()?;
        self.write_sorted()?;
        Ok(Runs { file: self.writer.finish()?, parts: self.parts })
    }
}

/// The records of one section, whose checksum is checked as its last bytes arrive.
struct Reader<const N: usize> {
    work_files: WorkFiles,
    file: Arc<str>,
    /// What has not been asked for yet.
    rest: Section,
    step: u64,
    buffer: Bytes,
    coming: Option<Pending<Bytes>>,
    hasher: Box<blake3::Hasher>,
}

impl<const N: usize> Reader<N> {
    fn fetch_more(&mut self) {
        let range = self.rest.start..self.rest.end.min(self.rest.start + self.step);
        self.rest.start = range.end;
        self.coming = (!range.is_empty()).then(|| self.work_files.fetch(&self.file, range));
    }

    fn next(&mut self) -> Result<Option<[u64; N]>> {
        if self.buffer.is_empty() {
            let Some(fetch) = self.coming.take() else { return Ok(None) };
            self.buffer = fetch.wait()?;
            self.hasher.update(&self.buffer);
            self.fetch_more();
            let intact = self.coming.is_some() || checksum(&self.hasher) == self.rest.checksum;
            if !intact || !self.buffer.len().is_multiple_of(size_of::<[u64; N]>()) {
                return Err(self.work_files.damaged(&self.file));
            }
        }
        Ok(Some(std::array::from_fn(|_| self.buffer.get_u64_le())))
    }
}

/// The records of many runs, in order.
pub(crate) struct Merge<const N: usize> {
    readers: Vec<Reader<N>>,
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
}

impl<const N: usize> Merge<N> {
    pub fn new<'a>(
        work_files: &WorkFiles,
        files: impl IntoIterator<Item = &'a Runs>,
        memory: usize,
    ) -> Result<Self> {
        let mut sections = Vec::new();
        for runs in files {
            let file: Arc<str> = runs.file.as_str().into();
            sections.extend(runs.parts.iter().flatten().map(|section| (file.clone(), *section)));
        }
        let record = size_of::<[u64; N]>();
        let step = ((memory / 2 / sections.len().max(1)).clamp(4 << 10, 1 << 20) / record * record) as u64;
        let start = |(file, rest)| {
            let (work_files, buffer, hasher) = (work_files.clone(), Bytes::new(), Box::default());
            let mut reader = Reader { work_files, file, rest, step, buffer, coming: None, hasher };
            reader.fetch_more();
            reader
        };
        let mut readers: Vec<Reader<N>> = sections.into_iter().map(start).collect();
        let mut heads = BinaryHeap::with_capacity(readers.len());
        for (position, reader) in readers.iter_mut().enumerate() {
            heads.extend(reader.next()?.map(|record| Reverse((record, position))));
        }
        Ok(Self { readers, heads })
    }

    pub fn next(&mut self) -> Result<Option<[u64; N]>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((record, position)) = *head;
        match self.readers[position].next()? {
            Some(next) => *head = Reverse((next, position)),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(record))
    }

    /// The next record, if its first word is `first`.
    pub fn next_of(&mut self, first: u64) -> Result<Option<[u64; N]>> {
        self.next_if(|record| record[0] == first)
    }

    /// The next record, if it is `wanted`.
    pub fn next_if(&mut self, wanted: impl Fn(&[u64; N]) -> bool) -> Result<Option<[u64; N]>> {
        if self.heads.peek().is_some_and(|Reverse((record, _))| wanted(record)) {
            self.next()
        } else {
            Ok(None)
        }
    }

    /// The first word of the next record.
    pub fn peek(&self) -> Option<u64> {
        self.heads.peek().map(|Reverse((record, _))| record[0])
    }
}
