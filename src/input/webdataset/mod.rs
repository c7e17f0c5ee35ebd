//! WebDataset: a tar archive in which adjacent members with the same key form a sample.

pub(super) mod members;
pub(super) mod samples;

use std::collections::HashMap;

use members::Member;
pub(super) use members::starts;
use samples::{Chunk, Sample, purpose, split_name};
use xxhash_rust::xxh3::xxh3_64;

use super::blob::Purpose;
use super::file::{self, Reader, Splitter};
use super::source::Source;
use super::{Decoded, Format, Input, blob};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::Result;
use crate::base::parallel::Job;

const NO_FIELD: &str = "passed over a member of a tar archive that is hidden, or has no extension";
const NO_CONTENT: &str = "passed over a member of a tar archive that is a link or a device";
const UNSORTED: &str = "files with one key are not adjacent in a tar archive, and became several samples; --group-by-stem joins them, and --format webdataset says that this is meant";
/// If an archive is out of order, the keys at its start show it.
const REMEMBERED_KEYS: usize = 10_000;

pub(super) fn input(source: Source) -> Input {
    let open = |reader| {
        Ok(Archive { reader, waiting: None, ended: false, last_key: None, fields_by_key: HashMap::new() })
    };
    file::sequential(source, "sample", open)
}

struct Archive {
    reader: Reader,
    /// The member whose content comes next.
    waiting: Option<Member>,
    ended: bool,
    /// The hash of the latest member's key.
    last_key: Option<u64>,
    /// For the hash of each key, a bit for each of its fields.
    fields_by_key: HashMap<u64, u64>,
}

impl Splitter for Archive {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        if self.ended {
            return Ok(None);
        }
        let (chunk, name) = (self.next_chunk()?, self.reader.name.clone());
        let fields = chunk.samples.iter().flat_map(|sample| &sample.fields);
        let size = fields.map(|(_, content)| content.bytes().len()).sum();
        Ok(Some(self.reader.job(size, move |options| chunk.decode(&name, options))))
    }
}

impl Archive {
    /// A warning if the next member, which has `key` and `field`, suggests that the archive is a folder and no WebDataset.
    fn doubt(&mut self, key: &[u8], field: &str) -> Option<String> {
        let (key, bit) = (xxh3_64(key), 1 << (xxh3_64(field.as_bytes()) % 64));
        let starts_sample = self.last_key.replace(key) != Some(key);
        // The same fields again are another sample of that key, as in archives that were concatenated.
        let is_rest = starts_sample && self.fields_by_key.get(&key).is_some_and(|fields| fields & bit == 0);
        if self.fields_by_key.len() < REMEMBERED_KEYS {
            *self.fields_by_key.entry(key).or_default() |= bit;
        }
        let is_records = |format: &Format| {
            matches!(
                format,
                Format::Jsonl
                    | Format::Csv
                    | Format::Tsv
                    | Format::Parquet
                    | Format::Arrow
                    | Format::Tfrecord
            )
        };
        if self.reader.options.format.is_some() || !starts_sample {
            return None;
        } else if is_rest {
            return Some(UNSORTED.into());
        }
        Format::from_name(&[".", field].concat()).filter(is_records).map(|format| format!(
            "a file of records in a tar archive became one sample of bytes; --format {format} reads its records, and --format webdataset says that this is meant"
        ))
    }

    fn next_chunk(&mut self) -> Result<Chunk> {
        let (mut read, start) = (Chunk::default(), self.reader.position);
        loop {
            let waiting = self.waiting.take().map(|member| Ok(Some(member)));
            let Some(member) = waiting.unwrap_or_else(|| members::next(&mut self.reader))? else {
                self.ended = true;
                return Ok(read);
            };
            let Some((key, field)) =
                split_name(&member.name, self.reader.options.key_ends).filter(|_| member.is_file)
            else {
                read.warnings.push(if member.is_file { NO_FIELD } else { NO_CONTENT }.into());
                members::skip_content(&mut self.reader, member.size)?;
                continue;
            };
            let mut sample = match read.samples.pop_if(|sample| sample.key == key) {
                Some(sample) => sample,
                None if self.reader.position - start >= CHUNK_BYTES => {
                    self.waiting = Some(member);
                    return Ok(read);
                }
                None => Sample { key: key.to_vec(), ..Sample::default() },
            };
            read.warnings.extend(self.doubt(key, &field));
            let wanted = self.reader.options.wants(&field);
            let purpose =
                if self.reader.can_jump() { purpose(&field, &self.reader.options) } else { Purpose::Decoded };
            sample.size =
                sample.size.saturating_add(if wanted { blob::weight(member.size, purpose) } else { 0 });
            if wanted && sample.size <= self.reader.options.longest_record() {
                sample.fields.push((field, members::load_content(&mut self.reader, member.size, purpose)?));
            } else if wanted && self.reader.give_up() {
                read.samples.push(sample);
                return Ok(read);
            } else {
                members::skip_content(&mut self.reader, member.size)?;
                read.other_columns.insert(field);
            }
            read.samples.push(sample);
        }
    }
}
