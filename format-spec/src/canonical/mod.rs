//! The canonical encoding of values, which no widening of a type changes, and the sample hash.

mod arrays;
mod json;
mod lanes;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};

use self::lanes::Lanes;
use crate::chunks::LARGE_BYTES;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::hash::Hash;
use crate::lists::lengths;
use crate::schema::{Column, Schema, TOKENS};

/// What the cutter and the dataset id need to know of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleHash {
    /// BLAKE3 of the canonical encoding.
    pub hash: Hash,
    /// The length of that encoding.
    pub size: u64,
    /// How many of the sample's columns are not null.
    pub columns: u32,
    /// How many items its column `tokens` has, if that is a list.
    pub tokens: Option<u32>,
}

/// Gives a hasher the bytes of the value that a handle in the named column stands for.
pub type ReadValue<'a, E> = &'a mut dyn FnMut(&str, Handle, &mut blake3::Hasher) -> Result<(), E>;

/// One value of a sample that is not null.
pub(crate) struct Field<'a> {
    pub row: usize,
    /// The position of its column.
    pub column: usize,
    /// The encoding of the column's name and the value. That of a large value ends before the value's bytes.
    pub start: &'a [u8],
    /// The length of the whole encoding.
    pub size: u64,
}

/// Hashes each of `rows` samples, and shows `on_field` their values. The arrays are plain.
pub(crate) fn hash_samples<E: From<Error>>(
    columns: &[Column],
    arrays: &[ArrayRef],
    rows: usize,
    mut on_field: impl FnMut(Field),
    read: ReadValue<E>,
) -> Result<Vec<SampleHash>, E> {
    let mut fields = Vec::with_capacity(columns.len());
    for (position, (column, array)) in columns.iter().zip(arrays).enumerate() {
        if array.logical_null_count() < rows {
            fields.push((
                &column.name,
                position,
                arrays::encoder(column, array)?,
                array.as_binary_opt::<i32>(),
            ));
        }
    }
    fields.sort_by_key(|(name, ..)| *name);
    let token_counts =
        columns.iter().position(|column| column.name == TOKENS).and_then(|at| lengths(&arrays[at]));
    let (mut out, mut lanes) = (Encoding::default(), Lanes::default());
    let mut hashes = Vec::with_capacity(rows);
    for row in 0..rows {
        out.bytes.clear();
        out.tag(tag::OBJECT);
        // A large value goes straight into a hasher, after all that came before it.
        let (mut columns, mut hasher, mut hashed) = (0, None::<Box<blake3::Hasher>>, 0);
        for (name, column, encode, binary) in &fields {
            let field_start = out.bytes.len();
            out.string(name.as_bytes());
            let cell =
                binary.filter(|values| values.is_valid(row)).map_or(&[][..], |values| values.value(row));
            let handle = Handle::of(cell);
            if handle.is_some() || cell.len() as u64 > LARGE_BYTES {
                let length = handle.map_or(cell.len() as u64, |handle| handle.length);
                out.varint(tag::BINARY, length);
                let start = &out.bytes[field_start..];
                on_field(Field { row, column: *column, start, size: start.len() as u64 + length });
                let hasher = hasher.get_or_insert_default().update(&out.bytes);
                match handle {
                    Some(handle) => read(name, handle, hasher)?,
                    None => _ = hasher.update(cell),
                }
                (columns, hashed) = (columns + 1, hashed + out.bytes.len() as u64 + length);
                out.bytes.clear();
                continue;
            }
            let value_start = out.bytes.len();
            encode(row, &mut out);
            if let Some(cause) = out.failure.take() {
                return Err(Error::BadSample { row, cause: format!("column `{name}`: {cause}") }.into());
            }
            if out.bytes[value_start] == tag::NULL {
                out.bytes.truncate(field_start);
            } else {
                columns += 1;
                let start = &out.bytes[field_start..];
                on_field(Field { row, column: *column, start, size: start.len() as u64 });
            }
        }
        out.end();
        let tokens = token_counts.as_ref().and_then(|counts| counts[row]);
        hashes.push(SampleHash {
            hash: Hash([0; 32]),
            size: hashed + out.bytes.len() as u64,
            columns,
            tokens,
        });
        match hasher {
            Some(mut hasher) => hashes[row].hash = hasher.update(&out.bytes).finalize().into(),
            None => lanes.push(row, &out.bytes, |row, hash| hashes[row].hash = hash),
        }
    }
    lanes.finish(|row, hash| hashes[row].hash = hash);
    Ok(hashes)
}

/// The part of the dataset id that the schema decides.
pub(crate) fn encode_schema(schema: &Schema) -> Vec<u8> {
    fn encode(columns: &[Column], out: &mut Encoding) {
        let mut sorted: Vec<&Column> = columns.iter().collect();
        sorted.sort_by_key(|column| &column.name);
        out.start_list();
        for column in sorted {
            out.string(column.name.as_bytes());
            out.string(column.kind.to_string().as_bytes());
            encode(&column.children, out);
        }
        out.end();
    }
    let mut out = Encoding::default();
    encode(&schema.plain().columns, &mut out);
    out.bytes
}

/// The canonical encoding of a list of strings.
pub(crate) fn encode_names(names: &[String]) -> Vec<u8> {
    let mut out = Encoding::default();
    out.start_list();
    names.iter().for_each(|name| out.string(name.as_bytes()));
    out.end();
    out.bytes
}

mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const NATURAL: u8 = 3;
    pub const NEGATIVE: u8 = 4;
    pub const BIG_INTEGER: u8 = 5;
    pub const FLOAT: u8 = 6;
    pub const STRING: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const OBJECT: u8 = 10;
    pub const END: u8 = 11;
    pub const DECIMAL: u8 = 12;
    pub const DATE: u8 = 13;
    pub const TIME: u8 = 14;
    pub const TIMESTAMP: u8 = 15;
    pub const INSTANT: u8 = 16;
    pub const DURATION: u8 = 17;
    pub const INTERVAL: u8 = 18;
}

const CANONICAL_NAN: u64 = 0x7ff8 << 48;
const TWO_TO_THE_64: f64 = 18_446_744_073_709_551_616.0;

/// A canonical encoding being written.
#[derive(Default)]
struct Encoding {
    bytes: Vec<u8>,
    /// Set by the rare value that has no encoding, so that the others need return nothing.
    failure: Option<String>,
    json: json::Scratch,
}

impl Encoding {
    fn string(&mut self, utf8: &[u8]) {
        self.sized(tag::STRING, utf8);
    }

    fn start_list(&mut self) {
        self.tag(tag::LIST);
    }

    fn end(&mut self) {
        self.tag(tag::END);
    }

    fn tag(&mut self, tag: u8) {
        self.bytes.push(tag);
    }

    fn boolean(&mut self, value: bool) {
        self.tag(if value { tag::TRUE } else { tag::FALSE });
    }

    #[inline]
    fn varint(&mut self, tag: u8, mut value: u64) {
        self.tag(tag);
        while value >= 0x80 {
            self.bytes.push(value.to_le_bytes()[0] | 0x80);
            value >>= 7;
        }
        self.bytes.push(value.to_le_bytes()[0]);
    }

    /// As [`Self::integer`] for each, without a branch on its size, which a processor could not predict.
    fn naturals(&mut self, values: &[impl Copy + Into<u32>]) {
        for some in values.chunks(1024) {
            let mut end = self.bytes.len();
            self.bytes.resize(end + 8 * some.len(), 0);
            let room = self.bytes.as_mut_slice();
            for value in some.iter().map(|value| u64::from((*value).into())) {
                let digits = (0..5).fold(0, |digits, at| digits | (value << at) & (0x7f << (8 * at)));
                let more = (digits | 1).ilog2() / 8;
                let varint = digits | 0x8080_8080 & ((1 << (8 * more)) - 1);
                room[end..end + 8].copy_from_slice(&(varint << 8 | u64::from(tag::NATURAL)).to_le_bytes());
                end += 2 + more as usize;
            }
            self.bytes.truncate(end);
        }
    }

    fn sized(&mut self, tag: u8, bytes: &[u8]) {
        self.varint(tag, bytes.len() as u64);
        // The slack saves a large value from being moved when the next few bytes follow.
        self.bytes.reserve(bytes.len() + 4096);
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn integer(&mut self, value: i128) {
        if let Ok(natural) = u64::try_from(value) {
            self.varint(tag::NATURAL, natural);
        } else if let Ok(complement) = u64::try_from(!value) {
            self.varint(tag::NEGATIVE, complement);
        } else {
            self.sized(tag::BIG_INTEGER, itoa::Buffer::new().format(value).as_bytes());
        }
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "casting back shows what was cut off")]
    fn float(&mut self, value: f64) {
        // Beyond 2^53 every float is whole. Comparing bits keeps negative zero a float.
        let whole = ((value as i64) as f64).to_bits() == value.to_bits()
            || (f64::from(1 << 30).powi(2)..TWO_TO_THE_64).contains(&value.abs());
        if whole {
            self.integer(value as i128);
        } else {
            let bits = if value.is_nan() { CANONICAL_NAN } else { value.to_bits() };
            self.tag(tag::FLOAT);
            self.bytes.extend_from_slice(&bits.to_le_bytes());
        }
    }

    /// `digits` is a decimal integer, to be divided by ten `scale` times.
    fn decimal(&mut self, digits: &str, scale: i8) {
        let trimmed = digits.trim_end_matches('0');
        let exponent = (digits.len() - trimmed.len()) as i128 - i128::from(scale);
        let text = if trimmed.is_empty() { "0e0".to_owned() } else { format!("{trimmed}e{exponent}") };
        self.sized(tag::DECIMAL, text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_naturals_are_encoded_as_each_is_alone() {
        let edges = (0..32).flat_map(|bits| [(1u32 << bits) - 1, 1 << bits]);
        let values = Vec::from_iter(edges.chain([u32::MAX]).chain((0..3000).map(|number| number * 7919)));
        let (mut together, mut alone) = (Encoding::default(), Encoding::default());
        together.naturals(&values);
        values.iter().for_each(|value| alone.integer((*value).into()));
        assert_eq!(together.bytes, alone.bytes);
    }
}
