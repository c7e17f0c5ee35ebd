//! A Python value, copied out so that it can be worked on without the GIL.

use std::io::Write;

use arrow_schema::{DataType, TimeUnit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use shardctl_format::limits::MAX_JSON_DEPTH;

use crate::error::data;

/// The metadata key of a field whose values were NumPy arrays.
pub(crate) const ARRAY_MARK: &str = "shardctl.ndarray";

/// The dtypes that both NumPy and Arrow have.
pub(crate) static DTYPES: [(&str, DataType); 12] = [
    ("bool", DataType::Boolean),
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("float16", DataType::Float16),
    ("float32", DataType::Float32),
    ("float64", DataType::Float64),
];

pub(super) enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    /// The digits of an integer beyond 63 bits.
    Large(String),
    Float(f64),
    Text(String),
    List(Vec<Value>),
    Dict(Vec<(String, Value)>),
    Bytes(Vec<u8>),
    Time(Box<DataType>, i64),
    Array(Box<Array>),
}

pub(super) struct Array {
    pub dtype: DataType,
    pub shape: Vec<i64>,
    pub bytes: Vec<u8>,
}

impl Value {
    /// Adds about its size in memory to `size`.
    pub fn of(object: &Bound<'_, PyAny>, depth: usize, size: &mut usize) -> PyResult<Self> {
        if depth > MAX_JSON_DEPTH {
            return Err(data(format!("the value is nested more than {MAX_JSON_DEPTH} levels deep")));
        }
        *size += size_of::<Self>();
        Ok(if object.is_none() {
            Self::Null
        } else if let Ok(text) = object.cast::<PyString>() {
            Self::Text(text_of(text).inspect(|text| *size += text.len())?)
        } else if let Ok(flag) = object.cast::<PyBool>() {
            Self::Bool(flag.is_true())
        } else if object.is_instance_of::<PyInt>() {
            let digits = || object.py().get_type::<PyInt>().call_method1("__repr__", (object,))?.extract();
            object.extract().map(Self::Integer).or_else(|_: PyErr| digits().map(Self::Large))?
        } else if let Ok(number) = object.cast::<PyFloat>() {
            Self::Float(number.value())
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            *size += bytes.as_bytes().len();
            Self::Bytes(bytes.as_bytes().to_vec())
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            let items = object.try_iter()?.map(|item| Self::of(&item?, depth + 1, size));
            Self::List(items.collect::<PyResult<_>>()?)
        } else if let Ok(dict) = object.cast::<PyDict>() {
            let pairs =
                dict.iter().map(|(key, value)| Ok((key_of(&key)?, Self::of(&value, depth + 1, size)?)));
            Self::Dict(pairs.collect::<PyResult<_>>()?)
        } else {
            Self::of_other(object, depth, size)?
        })
    }

    /// What only Python can take apart.
    fn of_other(object: &Bound<'_, PyAny>, depth: usize, size: &mut usize) -> PyResult<Self> {
        static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let simplified = SIMPLIFY.import(object.py(), "shardctl._values", "simplify")?.call1((object,))?;
        let (kind, value): (String, Bound<'_, PyAny>) = simplified.extract()?;
        let time = match kind.as_str() {
            "plain" => return Self::of(&value, depth + 1, size),
            "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "instant" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            "date" => DataType::Date32,
            "time" => DataType::Time64(TimeUnit::Microsecond),
            "duration" => DataType::Duration(TimeUnit::Microsecond),
            dtype => {
                let known = DTYPES.iter().find(|(name, _)| *name == dtype);
                let (_, dtype) =
                    known.ok_or_else(|| data(format!("an array of {dtype} cannot be stored")))?;
                let (shape, bytes): (_, Bound<'_, PyBytes>) = value.extract()?;
                *size += bytes.as_bytes().len();
                let bytes = bytes.as_bytes().to_vec();
                return Ok(Self::Array(Box::new(Array { dtype: dtype.clone(), shape, bytes })));
            }
        };
        Ok(Self::Time(Box::new(time), value.extract()?))
    }

    pub fn fits_json(&self) -> bool {
        match self {
            Self::Bytes(_) | Self::Time(..) | Self::Array(_) => false,
            Self::List(items) => items.iter().all(Self::fits_json),
            Self::Dict(pairs) => pairs.iter().all(|(_, value)| value.fits_json()),
            _ => true,
        }
    }

    /// What JSON cannot hold is written as null.
    pub fn write_json(&self, out: &mut Vec<u8>) -> std::io::Result<()> {
        match self {
            Self::Null | Self::Bytes(_) | Self::Time(..) | Self::Array(_) => out.write_all(b"null"),
            Self::Bool(flag) => Ok(serde_json::to_writer(out, flag)?),
            Self::Integer(number) => Ok(serde_json::to_writer(out, number)?),
            Self::Large(digits) => out.write_all(digits.as_bytes()),
            Self::Float(number) if number.is_nan() => out.write_all(b"NaN"),
            Self::Float(f64::INFINITY) => out.write_all(b"Infinity"),
            Self::Float(f64::NEG_INFINITY) => out.write_all(b"-Infinity"),
            Self::Float(number) => Ok(serde_json::to_writer(out, number)?),
            Self::Text(text) => Ok(serde_json::to_writer(out, text)?),
            Self::List(items) => {
                out.push(b'[');
                for (position, item) in items.iter().enumerate() {
                    out.extend((position > 0).then_some(b','));
                    item.write_json(out)?;
                }
                out.write_all(b"]")
            }
            Self::Dict(pairs) => write_object(pairs.iter().map(|(key, value)| (key, value)), out),
        }
    }
}

pub(super) fn write_object<'a>(
    pairs: impl Iterator<Item = (&'a String, &'a Value)>,
    out: &mut Vec<u8>,
) -> std::io::Result<()> {
    out.push(b'{');
    for (position, (key, value)) in pairs.enumerate() {
        out.extend((position > 0).then_some(b','));
        serde_json::to_writer(&mut *out, key)?;
        out.push(b':');
        value.write_json(out)?;
    }
    out.write_all(b"}")
}

pub(super) fn key_of(key: &Bound<'_, PyAny>) -> PyResult<String> {
    match key.cast::<PyString>() {
        Ok(text) => text_of(text),
        Err(_) => Err(data(format!("a key must be a str, and {key:?} is not"))),
    }
}

fn text_of(text: &Bound<'_, PyString>) -> PyResult<String> {
    text.to_str().map(str::to_owned).map_err(|_| data("the text has a lone surrogate, so it is not Unicode"))
}
