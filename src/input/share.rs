//! One task's share of the inputs: consecutive samples, and about as many bytes as any other's.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use shardctl_format::Hash;

use super::{Input, InputOptions, Inputs, OnError, Part, Piece};
use crate::base::batch::PIECE_BYTES;
use crate::base::error::{Error, Result};
use crate::base::panics::catch_bad_data;
use crate::base::parallel::Job;
use crate::base::task::Task;

/// To name the line of a bad record, at most this much of the file before the share is read.
const MOST_BYTES_COUNTED: u64 = 2 << 30;

impl Inputs {
    /// What `task` reads. Every task works it out alike, from the sizes of the inputs alone.
    pub fn share(&self, task: Task) -> Result<Self> {
        let unsized_input =
            |name| Error::usage("--task needs inputs of a known size, which a pipe is not").at(name);
        // Even an empty input has a byte, so that one task reads its columns.
        let size = |input: &dyn Input| {
            input.size().map(|size| size.max(1)).ok_or_else(|| unsized_input(input.name().to_owned()))
        };
        let sizes = self.inputs.iter().map(|input| size(input.as_ref())).collect::<Result<Vec<u64>>>()?;
        let (wanted, mut start) = (task.share_of(sizes.iter().sum()), 0);
        let mut shares: Vec<Box<dyn Input>> = Vec::new();
        for (position, size) in sizes.into_iter().enumerate() {
            let bytes =
                wanted.start.saturating_sub(start).min(size)..wanted.end.saturating_sub(start).min(size);
            if !bytes.is_empty() {
                shares.push(Box::new(Share {
                    all: self.clone(),
                    position,
                    size,
                    bytes,
                    records_before: OnceLock::new(),
                }));
            }
            start += size;
        }
        Ok(Self { inputs: shares.into(), ..self.clone() })
    }

    /// What the tasks of a job must agree on about their inputs. Machines may differ in their paths.
    pub fn settings(&self) -> [(String, String); 2] {
        let describe =
            |input: &dyn Input| format!("{:?} {:?}\n", input.name().rsplit('/').next(), input.size());
        let mut files: String = self.inputs.iter().map(|input| describe(input.as_ref())).collect();
        files.extend(self.glimpse.map(|glimpse| glimpse.to_string()));
        let (count, size) =
            (crate::base::text::counted(self.inputs.len() as u64, "input"), self.size().unwrap_or_default());
        let options = format!("{:?}", InputOptions { rejects: None, ..self.options.as_ref().clone() });
        [
            (
                "reading".to_owned(),
                format!("{count} of {size} bytes ({})", Hash::of(files.as_bytes()).short()),
            ),
            ("input options".to_owned(), Hash::of(options.as_bytes()).short()),
        ]
    }
}

/// The samples that lie in `bytes` of one input, as nearly as its format lets that be told.
struct Share {
    all: Inputs,
    position: usize,
    size: u64,
    bytes: Range<u64>,
    records_before: OnceLock<Option<u64>>,
}

impl Share {
    fn input(&self) -> &dyn Input {
        self.all.inputs[self.position].as_ref()
    }

    /// The input's parts, as those before the share and those of the share.
    fn divide(&self) -> Result<[Vec<Part>; 2]> {
        let mut parts = self.input().parts(&self.all.options)?;
        if self.bytes == (0..self.size) {
            return Ok([Vec::new(), parts]);
        }
        // A part that knows how many pieces it has can start at any of them.
        if let [only] = &parts[..]
            && let (pieces @ 1.., Some(most)) = only.size_hint()
            && pieces == most
        {
            return self.divide_pieces(parts.remove(0), pieces);
        }
        let sizes = self.input().part_sizes()?.filter(|sizes| sizes.len() == parts.len());
        let sizes = sizes.unwrap_or_else(|| vec![1; parts.len()]);
        let (total, mut start) = (sizes.iter().sum::<u64>(), 0);
        let mut divided = [Vec::new(), Vec::new()];
        for (part, size) in parts.into_iter().zip(sizes) {
            let middle = scaled(self.size, 2 * start + size, 2 * total).min(self.size - 1);
            if middle < self.bytes.end {
                divided[usize::from(middle >= self.bytes.start)].push(part);
            }
            start += size;
        }
        Ok(divided)
    }

    fn divide_pieces(&self, part: Part, pieces: usize) -> Result<[Vec<Part>; 2]> {
        let (size, bytes, count) = (self.size, self.bytes.clone(), pieces as u64);
        let start_of = move |piece: usize| match count == size.div_ceil(PIECE_BYTES) {
            true => size.min(piece as u64 * PIECE_BYTES),
            false => scaled(size, piece as u64, count),
        };
        // A piece that is too small to have a byte of its own goes with the byte that it starts at.
        let extent = move |piece: usize| start_of(piece)..start_of(piece + 1).max(start_of(piece) + 1);
        let first = (0..pieces).take_while(|piece| extent(*piece).end <= bytes.start).count();
        let end = (0..pieces).take_while(|piece| extent(*piece).start < bytes.end).count();
        let within = part.enumerate().take(end).skip(first).map(move |(piece, job)| {
            let (job, extent, bytes) = (job?, extent(piece), bytes.clone());
            Ok(Job::new(job.weight, move || trimmed((job.run)()?, &extent, &bytes)))
        });
        let before =
            self.input().parts(&self.all.options)?.into_iter().map(|part| Box::new(part.take(first)) as Part);
        Ok([before.collect(), vec![Box::new(within)]])
    }

    fn count_records_before(&self) -> Result<u64> {
        let [before, _] = self.divide()?;
        before.into_iter().flatten().map(|job| Ok((job?.run)()?.records)).sum()
    }
}

/// `value` times `numerator` over `denominator`, which is at most 1.
fn scaled(value: u64, numerator: u64, denominator: u64) -> u64 {
    u64::try_from(u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1))).unwrap_or(value)
}

/// The part of `piece`, which stands for `extent` of its input, that is in `bytes`.
fn trimmed(mut piece: Piece, extent: &Range<u64>, bytes: &Range<u64>) -> Result<Piece> {
    let of = |total: u64, byte: u64| {
        scaled(total, byte.clamp(extent.start, extent.end) - extent.start, extent.end - extent.start)
    };
    let kept = of(piece.records, bytes.start)..of(piece.records, bytes.end);
    piece.input_bytes = of(piece.input_bytes, bytes.end) - of(piece.input_bytes, bytes.start);
    piece.rejects.retain(|reject| kept.contains(&reject.record));
    if bytes.start > extent.start {
        piece.remarks.clear();
    }
    for (batch, records) in &mut piece.batches {
        let rows = records.partition_point(|record| *record < kept.start)
            ..records.partition_point(|record| *record < kept.end);
        if rows.len() < records.len() {
            (*batch, *records) = (batch.slice(rows.clone())?, records[rows].to_vec());
        }
    }
    Ok(piece)
}

impl Input for Share {
    fn name(&self) -> &str {
        self.input().name()
    }

    fn size(&self) -> Option<u64> {
        Some(self.bytes.end - self.bytes.start)
    }

    fn stamp(&self) -> Option<Hash> {
        Some(Hash::of(format!("{} {:?}", self.input().stamp()?, self.bytes).as_bytes()))
    }

    fn place(&self, record: u64) -> String {
        let affordable =
            if self.all.options.on_error == OnError::Fail { MOST_BYTES_COUNTED } else { 16 * PIECE_BYTES };
        let count = || {
            (self.bytes.start <= affordable)
                .then(|| catch_bad_data(|| self.count_records_before()).ok())
                .flatten()
        };
        match self.records_before.get_or_init(count) {
            Some(before) => self.input().place(before + record),
            None => format!("{}: record {} after about byte {}", self.name(), record + 1, self.bytes.start),
        }
    }

    fn columns(&self) -> Result<Option<Vec<String>>> {
        self.input().columns()
    }

    fn parts(&self, _: &Arc<InputOptions>) -> Result<Vec<Part>> {
        let [_, within] = self.divide()?;
        Ok(within)
    }
}
