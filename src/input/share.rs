//! One task's share of the inputs: consecutive samples, and about as many bytes as any other's.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::{Contents, Decoded, Input, InputOptions, Inputs, Jobs, OnError, Part, hash_of};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bugs;
use crate::base::task::Task;
use crate::base::text::{counted, listed};

/// To name the line of a bad record, at most this much of the file before the share is read.
const MOST_BYTES_COUNTED: u64 = 2 << 30;

impl Inputs {
    /// What `task` reads. Every task works it out alike, from the sizes of the inputs alone.
    pub fn share(&self, task: Task) -> Result<Self> {
        // Even an empty input has a byte, so that one task reads its columns.
        let size = |input: &Input| match input.size {
            Some(size) => Ok(size.max(1)),
            None => {
                Err(Error::usage("--task needs inputs of a known size, which a pipe is not").at(&input.name))
            }
        };
        let sizes = self.inputs.iter().map(size).collect::<Result<Vec<u64>>>()?;
        let (wanted, mut start, mut shares) = (task.share_of(sizes.iter().sum()), 0, Vec::new());
        for (input, size) in self.inputs.iter().zip(sizes) {
            let bytes =
                wanted.start.saturating_sub(start).min(size)..wanted.end.saturating_sub(start).min(size);
            if !bytes.is_empty() {
                shares.push(match &input.attached {
                    Some(attached) => attached.share(bytes),
                    None => Share { whole: input.clone(), options: self.options.clone(), size, bytes }
                        .into_input(),
                });
            }
            start += size;
        }
        Ok(Self { inputs: shares.into(), ..self.clone() })
    }

    /// What the tasks of a job must agree on about their inputs. Machines may differ in their paths.
    pub fn settings(&self) -> Vec<(String, String)> {
        let files: Vec<_> =
            self.inputs.iter().map(|input| (input.name.rsplit('/').next(), input.size)).collect();
        let size: u64 = self.inputs.iter().filter_map(|input| input.size).sum();
        let count = counted(files.len() as u64, "input");
        let hash = hash_of(json!([files, self.previews])).short();
        let mut settings = vec![
            ("reading".to_owned(), format!("{count} of {size} bytes ({hash})")),
            ("input options".to_owned(), self.options.fingerprint().short()),
        ];
        settings
            .extend((!self.commits.is_empty()).then(|| ("the commit".to_owned(), listed(&*self.commits))));
        settings
    }
}

/// The samples that lie in `bytes` of an input of `size` bytes, as nearly as its format lets that be told.
#[derive(Clone)]
struct Share {
    whole: Input,
    options: Arc<InputOptions>,
    size: u64,
    bytes: Range<u64>,
}

impl Share {
    fn into_input(self) -> Input {
        let (share, records_before) = (self.clone(), OnceLock::new());
        let place = move |record| match records_before.get_or_init(|| share.count_records_before()) {
            Some(before) => (share.whole.place)(before + record),
            None => {
                format!("{}: record {} after about byte {}", share.whole.name, record + 1, share.bytes.start)
            }
        };
        Input {
            name: self.whole.name.clone(),
            size: Some(self.bytes.end - self.bytes.start),
            fingerprint: self.whole.fingerprint.map(|whole| hash_of(json!([whole, self.bytes]))),
            place: Arc::new(place),
            is_scanned: self.whole.is_scanned,
            open: Arc::new(move |_| Ok(Contents { columns: None, parts: self.divide()?.1 })),
            attached: None,
        }
    }

    /// The input's parts, as those before the share and those of the share.
    fn divide(&self) -> Result<(Vec<Part>, Vec<Part>)> {
        let mut parts = (self.whole.open)(&self.options)?.parts;
        if self.bytes == (0..self.size) {
            return Ok((Vec::new(), parts));
        }
        // A part that knows how many chunks it has can start at any of them.
        if let [only] = &parts[..]
            && let (chunks @ 1.., Some(most)) = only.jobs.size_hint()
            && chunks == most
        {
            let (first, within) = self.chunks_within(parts.remove(0).jobs, chunks);
            let before = (self.whole.open)(&self.options)?.parts.remove(0).jobs.take(first);
            return Ok((Contents::of(before).parts, Contents::of(within).parts));
        }
        // A damaged file may declare any size.
        let size = |part: &Part| part.size.min(u32::MAX.into());
        let (total, mut start) = (parts.iter().map(size).sum::<u64>(), 0);
        let (mut before, mut within) = (Vec::new(), Vec::new());
        for part in parts {
            let middle = scaled(self.size, 2 * start + size(&part), 2 * total).min(self.size - 1);
            start += size(&part);
            if middle < self.bytes.start {
                before.push(part);
            } else if middle < self.bytes.end {
                within.push(part);
            }
        }
        Ok((before, within))
    }

    /// Of the jobs for `chunks` chunks, the number of the first in the share, and those in it.
    fn chunks_within(&self, jobs: Jobs, chunks: usize) -> (usize, Jobs) {
        let (size, bytes, count) = (self.size, self.bytes.clone(), chunks as u64);
        let start_of = move |chunk: usize| match count == size.div_ceil(CHUNK_BYTES) {
            true => size.min(chunk as u64 * CHUNK_BYTES),
            false => scaled(size, chunk as u64, count),
        };
        // A chunk that is too small to have a byte of its own goes with the byte that it starts at.
        let extent = move |chunk: usize| start_of(chunk)..start_of(chunk + 1).max(start_of(chunk) + 1);
        let first = (0..chunks).take_while(|chunk| extent(*chunk).end <= bytes.start).count();
        let end = (0..chunks).take_while(|chunk| extent(*chunk).start < bytes.end).count();
        let within = jobs.enumerate().take(end).skip(first).map(move |(chunk, job)| {
            let bytes = bytes.clone();
            Ok(job?.and_then(move |decoded| trimmed(decoded, &extent(chunk), &bytes)))
        });
        (first, Box::new(within))
    }

    /// `None` if that would take too long, or the input is damaged before the share.
    fn count_records_before(&self) -> Option<u64> {
        let affordable =
            if self.options.on_error == OnError::Fail { MOST_BYTES_COUNTED } else { 16 * CHUNK_BYTES };
        let count = || {
            let (before, _) = self.divide()?;
            before.into_iter().flat_map(|part| part.jobs).map(|job| Ok((job?.run)()?.records)).sum()
        };
        (self.bytes.start <= affordable).then(|| catch_bugs(count).ok())?
    }
}

/// `value` times `numerator` over `denominator`, which is at most 1.
pub(super) fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    u64::try_from(u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1))).unwrap_or(value)
}

/// The records of a chunk, which stands for `extent` of its input, that are in `bytes`.
pub(super) fn trimmed(mut decoded: Decoded, extent: &Range<u64>, bytes: &Range<u64>) -> Result<Decoded> {
    let of = |total: u64, byte: u64| {
        scaled(total, byte.clamp(extent.start, extent.end) - extent.start, extent.end - extent.start)
    };
    let kept = of(decoded.records, bytes.start)..of(decoded.records, bytes.end);
    decoded.input_bytes = of(decoded.input_bytes, bytes.end) - of(decoded.input_bytes, bytes.start);
    decoded.rejects.retain(|reject| kept.contains(&reject.record));
    if bytes.start > extent.start {
        decoded.warnings.clear();
    }
    for (batch, records) in &mut decoded.batches {
        let rows = records.partition_point(|record| *record < kept.start)
            ..records.partition_point(|record| *record < kept.end);
        if rows.len() < records.len() {
            (*batch, *records) = (batch.slice(rows.clone())?, records[rows].to_vec());
        }
    }
    Ok(decoded)
}
