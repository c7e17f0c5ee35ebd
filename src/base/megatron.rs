//! The start of an `.idx` file of Megatron, which says where the sequences lie in a `.bin` file.
//!
//! Four arrays follow it, all little-endian: each sequence's number of items (`i32`), its offset in bytes (`i64`),
//! the boundaries of the documents among the sequences (`i64`), and in a multimodal file each one's mode (`i8`).

use arrow_schema::DataType::{self, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16};

use super::error::{Error, Result};

pub(crate) const MARK: &[u8] = b"MMIDIDX\0\0";
pub(crate) const HEADER_BYTES: usize = 34;
const VERSION: u64 = 1;
/// In the order of their codes, which start at 1.
pub(crate) static ITEM_TYPES: [DataType; 8] = [UInt8, Int8, Int16, Int32, Int64, Float64, Float32, UInt16];

/// The column that numbers the documents, if some have several sequences.
pub(crate) const DOCUMENT: &str = "document";
pub(crate) const MODE: &str = "mode";

pub(crate) struct Header {
    /// One of [`ITEM_TYPES`].
    pub item: DataType,
    pub sequences: u64,
    /// One more than there are documents.
    pub boundaries: u64,
}

impl Header {
    pub fn to_bytes(&self) -> Vec<u8> {
        let code =
            (1..).zip(&ITEM_TYPES).find(|(_, item)| **item == self.item).expect("Megatron has the type").0;
        let [version, sequences, boundaries] =
            [VERSION, self.sequences, self.boundaries].map(u64::to_le_bytes);
        [MARK, &version, &[code], &sequences, &boundaries].concat()
    }

    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self> {
        let number = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]));
        let (version, code) = (number(9), bytes[17]);
        if version != VERSION {
            return Err(Error::data(format!(
                "this is version {version} of Megatron's index, and only 1 is supported"
            )));
        }
        let item = ITEM_TYPES.get(usize::from(code.wrapping_sub(1)));
        let item = item.ok_or_else(|| Error::data(format!("the index has the unknown type code {code}")))?;
        Ok(Self { item: item.clone(), sequences: number(18), boundaries: number(26) })
    }
}
