//! The ways in which MDS stores a value. Images and pickles stay bytes.

use arrow_schema::DataType;
use shardctl_format::limits::MAX_TYPE_DEPTH;

use crate::input::rows::Value;

/// Each type of number, with the byte that stands for it in an array.
static NUMBERS: [(&str, u8, DataType); 11] = [
    ("uint8", 8, DataType::UInt8),
    ("int8", 9, DataType::Int8),
    ("uint16", 16, DataType::UInt16),
    ("int16", 17, DataType::Int16),
    ("float16", 18, DataType::Float16),
    ("uint32", 32, DataType::UInt32),
    ("int32", 33, DataType::Int32),
    ("float32", 34, DataType::Float32),
    ("uint64", 64, DataType::UInt64),
    ("int64", 65, DataType::Int64),
    ("float64", 66, DataType::Float64),
];

pub(super) enum Encoding {
    Bytes,
    Text,
    Json,
    Number(DataType),
    IntegerText,
    FloatText,
    /// What the name of the encoding leaves open, each value says for itself.
    Array {
        item: Option<DataType>,
        shape: Option<Vec<usize>>,
    },
    /// A count and lengths, after this many unused bytes, and then as many byte strings.
    Blobs {
        unused: usize,
    },
}

fn number_named(name: &str) -> Option<DataType> {
    NUMBERS.iter().find(|number| number.0 == name).map(|number| number.2.clone())
}

impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.split(':').collect::<Vec<_>>()[..] {
            ["bytes" | "pkl" | "pil" | "jpeg" | "png"] => Self::Bytes,
            // A decimal has no declared precision, so only its text is sure to hold it.
            ["str" | "str_decimal"] => Self::Text,
            ["json"] => Self::Json,
            ["int"] => Self::Number(DataType::Int64),
            ["str_int"] => Self::IntegerText,
            ["str_float"] => Self::FloatText,
            ["jpeg_array" | "jpegarray"] => Self::Blobs { unused: 0 },
            ["list[pil]" | "list[jpeg]" | "list[png]"] => Self::Blobs { unused: 4 },
            ["ndarray"] | ["ndarray", ""] => Self::Array { item: None, shape: None },
            ["ndarray", item] => Self::Array { item: Some(number_named(item)?), shape: None },
            ["ndarray", item, shape] => {
                let shape =
                    shape.split(',').map(|length| length.trim().parse().ok()).collect::<Option<_>>()?;
                Self::Array { item: Some(number_named(item)?), shape: Some(shape) }
            }
            [number] => Self::Number(number_named(number)?),
            _ => return None,
        })
    }

    /// The value in `bytes`, unless they are damaged.
    pub fn decode<'a>(&self, mut bytes: &'a [u8]) -> Option<Value<'a>> {
        let text = move || simdutf8::basic::from_utf8(bytes).ok();
        match self {
            Self::Bytes => Some(Value::Bytes(bytes)),
            Self::Text => text().map(Value::Text),
            Self::Json => text().map(Value::Json),
            Self::Number(item) => {
                (item.primitive_width() == Some(bytes.len())).then(|| Value::number(item.clone(), bytes))
            }
            Self::IntegerText => Some(match text()?.parse::<i64>() {
                Ok(number) => Value::number(DataType::Int64, number.to_le_bytes().to_vec()),
                Err(_) => Value::Json(text()?),
            }),
            Self::FloatText => {
                Some(Value::number(DataType::Float64, text()?.parse::<f64>().ok()?.to_le_bytes().to_vec()))
            }
            Self::Array { item, shape } => array(bytes, item.clone(), shape.clone()),
            Self::Blobs { unused } => {
                bytes.split_off(..*unused)?;
                let count = take_length(&mut bytes, 4)?;
                let mut lengths = bytes.split_off(..count.checked_mul(4)?)?;
                let blobs = (0..count).map(|_| bytes.split_off(..take_length(&mut lengths, 4)?));
                let blobs = blobs.collect::<Option<Vec<_>>>()?;
                bytes.is_empty().then(|| Value::blobs(blobs))
            }
        }
    }
}

/// Takes a little-endian number of `width` bytes off the front.
pub(super) fn take_length(bytes: &mut &[u8], width: usize) -> Option<usize> {
    let number = bytes.split_off(..width)?.iter().rfold(0_u64, |high, byte| high << 8 | u64::from(*byte));
    usize::try_from(number).ok()
}

fn array(mut bytes: &[u8], item: Option<DataType>, shape: Option<Vec<usize>>) -> Option<Value<'_>> {
    let same_shape = shape.is_some();
    let item = item.or_else(|| {
        let code = bytes.split_off_first()?;
        NUMBERS.iter().find(|number| number.1 == *code).map(|number| number.2.clone())
    })?;
    let shape = shape.or_else(|| {
        let layout = bytes.split_off_first()?;
        (0..layout >> 2).map(|_| take_length(&mut bytes, 1 << (layout & 3))).collect()
    })?;
    let size = shape.iter().try_fold(item.primitive_width()?, |size, length| size.checked_mul(*length))?;
    // With an empty axis, the other axes could be of any length.
    let fits =
        size == bytes.len() && (size > 0 || shape.len() == 1 && !same_shape) && shape.len() < MAX_TYPE_DEPTH;
    fits.then(|| Value::Numbers { item, shape, same_shape, bytes: bytes.into() })
}
