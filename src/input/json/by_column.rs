//! A JSON object with a member for each column, as pandas writes it by default.
//!
//! A first pass finds where each column lies. They are then read side by side, so memory does not grow with the file.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use shardctl_format::limits::MAX_COLUMNS;

use super::document::{Place, decode};
use super::walk::{Found, Walker};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::input::file::{self, Reader};
use crate::input::source::Source;
use crate::input::{Contents, Decoded, Input, InputOptions, lazy, too_many_columns};

/// Each column has a buffer of this size.
const READ_BYTES: u64 = 8 << 10;

pub(super) fn input(source: Source) -> Result<Input> {
    Ok(file::input(source.local_copy()?, "row", |source, options| {
        let (source, options) = (source.clone(), options.clone());
        Ok(Contents::of(lazy(move || {
            let mut table = Columns::find(&source, &options)?;
            Ok(std::iter::from_fn(move || table.next_job().transpose()))
        })))
    }))
}

struct Columns {
    /// The name of each as JSON, and what walks its values.
    columns: Vec<(Vec<u8>, Walker)>,
    /// Whether the rows have other names than 0, 1, 2 and so on, which are then kept.
    has_names: bool,
    options: Arc<InputOptions>,
    /// The bytes of the file that no job has reported yet.
    unreported: u64,
}

impl Columns {
    fn find(source: &Source, options: &Arc<InputOptions>) -> Result<Self> {
        let walk = |range: Range<u64>, path: &str| {
            let stream = Box::new(Window { source: source.clone(), range });
            Walker::new(Reader::new(stream, source.name.clone(), options.clone()), path, true, READ_BYTES)
        };
        let walk_column = |found: &Found| {
            let mut walker = walk(found.offsets.clone(), "");
            walker.line = found.line;
            walker
        };
        let size = source.size().unwrap_or_default();
        let (mut whole, mut columns) =
            (walk(0..size, options.json.records.as_deref().unwrap_or_default()), Vec::new());
        let mut has_names = false;
        whole.longest = None;
        while let Some(found) = whole.next()? {
            let has_values =
                matches!(source.read_at(found.offsets.start..found.offsets.start + 1)?[0], b'[' | b'{');
            let (Some(key), true, 1) = (found.key.clone(), has_values, whole.arrivals) else {
                let error = Error::usage(
                    "--json-layout columns needs one object, whose members are all arrays or objects",
                );
                return Err(error.at(whole.place(found.line)));
            };
            match columns.len() {
                0 => has_names = !is_numbered(walk_column(&found))?,
                MAX_COLUMNS => return Err(too_many_columns()),
                _ => {}
            }
            columns.push((whole.text(key).to_vec(), walk_column(&found)));
            whole.forget_text();
        }
        Ok(Self { columns, has_names, options: options.clone(), unreported: size })
    }

    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        let (mut text, mut rows) = (Vec::new(), Vec::new());
        // After a cell that is too long, its column may have stopped, and that is not the error to show.
        while (text.len() as u64) < CHUNK_BYTES
            && !matches!(rows.last(), Some((_, None)))
            && let Some(row) = self.next_row(&mut text)?
        {
            rows.push(row);
        }
        if rows.is_empty() && self.unreported == 0 {
            return Ok(None);
        }
        let input_bytes =
            if rows.is_empty() { self.unreported } else { self.unreported.min(text.len() as u64) };
        self.unreported -= input_bytes;
        let (text, options) = (Bytes::from(text), self.options.clone());
        Ok(Some(Job::new(text.len() as u64, move || {
            Ok(Decoded { input_bytes, ..decode(&text, rows.into_iter(), false, &options)? })
        })))
    }

    /// Appends the next row to `text` as an object, after its name if that is kept. Gives where the two lie.
    fn next_row(&mut self, text: &mut Vec<u8>) -> Result<Option<Place>> {
        // The name of the row in the first column, which is empty in an array. `None` if that column has ended.
        let (start, mut first, mut object_start) = (text.len(), None, text.len());
        let mut is_too_long = false;
        for (position, (column, walker)) in self.columns.iter_mut().enumerate() {
            walker.forget_text();
            let found = walker.next()?;
            let name = found.as_ref().map(|found| walker.text(found.key.clone().unwrap_or_default()));
            if position == 0 {
                first = name.map(<[u8]>::to_vec);
                text.extend(name.filter(|_| self.has_names).unwrap_or_default());
                object_start = text.len();
            } else if name != first.as_deref() {
                let column = String::from_utf8_lossy(column);
                return Err(Error::data(format!(
                    "column {column} does not have the rows of the first column, in their order"
                )));
            }
            if let Some(found) = found {
                is_too_long |= found.value.is_none();
                let value = walker.text(found.value.unwrap_or_default());
                let parts: [&[u8]; 4] = [if position == 0 { b"{" } else { b"," }, column, b":", value];
                parts.iter().for_each(|part| text.extend_from_slice(part));
            }
        }
        text.extend(first.is_some().then_some(b'}'));
        let name = Some(start..object_start).filter(|name| !name.is_empty());
        Ok(first.map(|_| (name, (!is_too_long).then_some(object_start..text.len()))))
    }
}

fn is_numbered(mut column: Walker) -> Result<bool> {
    column.longest = None;
    for number in 0_u64.. {
        let Some(key) = column.next()?.and_then(|found| found.key) else { break };
        if column.text(key) != format!("\"{number}\"").as_bytes() {
            return Ok(false);
        }
        column.forget_text();
    }
    Ok(true)
}

/// A range of a file. It holds no file open, since there is one for each column.
struct Window {
    source: Source,
    range: Range<u64>,
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.range.end.min(self.range.start + READ_BYTES.min(buffer.len() as u64));
        let bytes = self.source.read_at(self.range.start..end)?;
        self.range.start = end;
        bytes.as_ref().read(buffer)
    }
}
