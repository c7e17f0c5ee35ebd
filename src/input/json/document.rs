//! A JSON document, or several after each other, however they are laid out in lines.
//!
//! One thread finds where the records start and end, and many parse them.

use std::ops::Range;

use bytes::Bytes;

use super::walk::Walker;
use super::{Records, by_column, shape};
use crate::base::batch::CHUNK_BYTES;
use crate::base::error::{Error, Result};
use crate::base::parallel::Job;
use crate::input::file::{self, LINE, Splitter};
use crate::input::source::Source;
use crate::input::{Decoded, Input, InputOptions, JsonLayout, JsonOptions};

const OTHER_LAYOUTS: &str = "if it holds many records, --records PATH or --json-layout says where they are";

/// Whether these options need a file to be read as documents, even if it has one on each line.
pub(in crate::input) fn needs_walking(options: &JsonOptions) -> bool {
    options.records.is_some() || matches!(options.layout, Some(JsonLayout::Columns | JsonLayout::Keyed))
}

/// With `are_bare`, the records are other values than objects.
pub(in crate::input) fn input(source: Source, options: &JsonOptions, are_bare: bool) -> Result<Input> {
    if options.layout == Some(JsonLayout::Columns) {
        return by_column::input(source);
    }
    let (path, is_keyed) =
        (options.records.clone().unwrap_or_default(), options.layout == Some(JsonLayout::Keyed));
    // The start of a file does not show what lies at a path, so there the first record decides.
    let are_bare = (options.records.is_none() || options.layout.is_some()).then_some(are_bare);
    Ok(file::sequential(source, LINE, move |reader| {
        Ok(Document { walker: Walker::new(reader, &path, is_keyed, CHUNK_BYTES / 4), records: 0, are_bare })
    }))
}

struct Document {
    walker: Walker,
    /// How many there have been.
    records: u64,
    are_bare: Option<bool>,
}

impl Splitter for Document {
    fn next_job(&mut self) -> Result<Option<Job<Decoded>>> {
        let (options, walker) = (self.walker.reader.options.clone(), &mut self.walker);
        if walker.has_ended {
            return Ok(None);
        }
        let (mut records, first, mut is_at_top) = (Vec::new(), self.records, false);
        // A first record is followed to the end of its document, to tell whether it is the only one.
        while !walker.has_ended && ((walker.at as u64) < CHUNK_BYTES || self.records == 1 && is_at_top) {
            let Some(found) = walker.step()? else { continue };
            if found.key.is_none() && options.json.layout == Some(JsonLayout::Keyed) {
                return Err(Error::usage("--json-layout keyed needs an object, and this is none")
                    .at(walker.place(found.line)));
            }
            self.are_bare.get_or_insert_with(|| {
                found.value.clone().is_some_and(|value| !walker.text(value).starts_with(b"{"))
            });
            (self.records, is_at_top) = (self.records + 1, walker.is_at_top());
            records.push(found);
        }
        let are_bare = self.are_bare == Some(true);
        let is_one_object = is_at_top && self.records == 1 && !are_bare && options.json.layout.is_none();
        let (text, name) = (Bytes::from(walker.take_text()), walker.reader.name.clone());
        Ok(Some(walker.reader.job(text.len(), move |options| {
            let places = records.iter().map(|found| (found.key.clone(), found.value.clone()));
            let mut decoded = decode(&text, places, are_bare, options)?;
            if is_one_object {
                let advice = records[0].value.clone().and_then(|object| shape::advice(&text[object]));
                let advice = advice.as_deref().unwrap_or(OTHER_LAYOUTS);
                decoded.warn(
                    &format!(
                        "a JSON file holds one object and not an array, so it gave one sample; {advice}; --json-layout records says that one is meant"
                    ),
                    1,
                );
                for reject in &mut decoded.rejects {
                    let help =
                        reject.error.help().map_or(advice.to_owned(), |help| format!("{advice}; {help}"));
                    reject.error = Error::data(reject.error.cause()).with_help(help);
                }
            }
            let place = move |record: usize| {
                format!("{name}:{} (record {})", records[record].line, first + record as u64 + 1)
            };
            Ok(Decoded { place: Some(Box::new(place)), ..decoded })
        })))
    }
}

/// Where a record's name lies if it has one, and where its value does unless that was too long to keep.
pub(super) type Place = (Option<Range<usize>>, Option<Range<usize>>);

pub(super) fn decode(
    text: &Bytes,
    records: impl ExactSizeIterator<Item = Place>,
    are_bare: bool,
    options: &InputOptions,
) -> Result<Decoded> {
    let (mut parsed, mut too_large, count) = (Records::new(text, options), Vec::new(), records.len());
    for (number, place) in (0..).zip(records) {
        match place {
            (Some(key), Some(value)) => parsed.push_member(number, key, value)?,
            (None, Some(value)) if are_bare => parsed.push_value(number, value)?,
            (None, Some(value)) => parsed.push(number, value)?,
            (_, None) => too_large.push(number),
        }
    }
    let mut decoded = parsed.finish(count as u64)?;
    // The rejects file has one record a line.
    for reject in decoded.rejects.iter_mut().filter(|_| options.rejects.is_some()) {
        reject.raw =
            reject.raw.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect();
    }
    too_large.into_iter().for_each(|number| decoded.reject(number, options.too_large(), Bytes::new()));
    Ok(decoded)
}
