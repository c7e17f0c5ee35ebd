//! Columns with values that JSON cannot hold: their types, and their Arrow arrays.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StringArray,
    StructArray,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field};

use super::value::{ARRAY_MARK, Array, Value};

#[derive(Clone, PartialEq)]
pub(super) enum Type {
    Scalar(DataType),
    /// With whether a float holds each of them.
    Integer {
        fit_float: bool,
    },
    List(Box<Type>),
    /// Sorted by name.
    Struct(Vec<(String, Type)>),
    /// An array of one dimension is a list. Any other is a struct of that list and its shape.
    Array {
        dtype: DataType,
        flat: bool,
    },
}

impl Type {
    pub const NULL: Self = Self::Scalar(DataType::Null);

    pub fn of(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::Scalar(DataType::Boolean),
            Value::Integer(number) => Self::Integer { fit_float: number.unsigned_abs() <= 1 << 53 },
            Value::Large(_) => return Err("beside bytes, arrays or times, an integer must fit int64".into()),
            Value::Float(_) => Self::Scalar(DataType::Float64),
            Value::Text(_) => Self::Scalar(DataType::Utf8),
            Value::Bytes(_) => Self::Scalar(DataType::Binary),
            Value::Time(time, _) => Self::Scalar(time.as_ref().clone()),
            Value::Array(array) => Self::Array { dtype: array.dtype.clone(), flat: array.shape.len() == 1 },
            Value::List(items) => Self::List(Box::new(items.iter().try_fold(Self::NULL, Self::with)?)),
            Value::Dict(pairs) => {
                let fields = pairs.iter().map(|(key, value)| Ok((key.clone(), Self::of(value)?)));
                let mut fields = fields.collect::<Result<Vec<_>, String>>()?;
                fields.sort_by(|a, b| a.0.cmp(&b.0));
                Self::Struct(fields)
            }
        })
    }

    /// The type that also holds `value`, and gives it back as it is.
    pub fn with(self, value: &Value) -> Result<Self, String> {
        let other = Self::of(value)?;
        self.join(&other).ok_or_else(|| format!("{other} cannot follow {self}"))
    }

    fn join(&self, other: &Self) -> Option<Self> {
        use Type::{Integer, List, Scalar, Struct};
        Some(match (self, other) {
            (Scalar(DataType::Null), only) | (only, Scalar(DataType::Null)) => only.clone(),
            (Integer { fit_float: a }, Integer { fit_float: b }) => Integer { fit_float: *a && *b },
            (Integer { fit_float: true }, float @ Scalar(DataType::Float64))
            | (float @ Scalar(DataType::Float64), Integer { fit_float: true }) => float.clone(),
            (List(a), List(b)) => List(Box::new(a.join(b)?)),
            (Struct(a), Struct(b)) if a.iter().map(|field| &field.0).eq(b.iter().map(|field| &field.0)) => {
                let fields = a.iter().zip(b).map(|((name, a), (_, b))| Some((name.clone(), a.join(b)?)));
                Struct(fields.collect::<Option<_>>()?)
            }
            _ => return (self == other).then(|| self.clone()),
        })
    }

    /// `values`, which all have this type or are null, as a column.
    pub fn build(&self, name: &str, values: &[&Value]) -> Result<(Field, ArrayRef), ArrowError> {
        macro_rules! each {
            ($($pattern:pat => $found:expr),+) => {
                values.iter().map(|value| match value { $($pattern => Some($found),)+ _ => None })
            };
        }
        let nulls = || Some(values.iter().map(|value| !matches!(value, Value::Null)).collect::<NullBuffer>());
        let array: ArrayRef = match self {
            Self::Scalar(DataType::Null) => Arc::new(NullArray::new(values.len())),
            Self::Scalar(DataType::Boolean) => {
                Arc::new(BooleanArray::from_iter(each!(Value::Bool(flag) => *flag)))
            }
            Self::Scalar(DataType::Utf8) => {
                Arc::new(StringArray::from_iter(each!(Value::Text(text) => text)))
            }
            Self::Scalar(DataType::Binary) => {
                Arc::new(BinaryArray::from_iter(each!(Value::Bytes(bytes) => bytes)))
            }
            Self::Scalar(DataType::Float64) => Arc::new(Float64Array::from_iter(
                each!(Value::Float(number) => *number, Value::Integer(number) => *number as f64),
            )),
            Self::Scalar(time) => {
                arrow_cast::cast(&Int64Array::from_iter(each!(Value::Time(_, count) => *count)), time)?
            }
            Self::Integer { .. } => Arc::new(Int64Array::from_iter(each!(Value::Integer(number) => *number))),
            Self::List(item) => {
                let lists = || each!(Value::List(items) => items.as_slice()).map(Option::unwrap_or_default);
                let (field, items) = item.build("item", &lists().flatten().collect::<Vec<_>>())?;
                list(field, lists().map(<[_]>::len), items, nulls())?
            }
            Self::Struct(fields) => {
                let field = |(name, kind): &(String, Self)| {
                    let named = |pairs| value_named(pairs, name);
                    let values = each!(Value::Dict(pairs) => pairs.as_slice());
                    kind.build(
                        name,
                        &values.map(|pairs| named(pairs.unwrap_or_default())).collect::<Vec<_>>(),
                    )
                };
                structure(fields.iter().map(field).collect::<Result<_, _>>()?, nulls(), values.len())?
            }
            Self::Array { dtype, flat } => {
                let array = arrays(
                    dtype,
                    *flat,
                    &each!(Value::Array(array) => &**array).collect::<Vec<_>>(),
                    nulls(),
                )?;
                let mark = HashMap::from([(ARRAY_MARK.to_owned(), "1".to_owned())]);
                return Ok((field_of(name, &array).with_metadata(mark), array));
            }
        };
        Ok((field_of(name, &array), array))
    }
}

pub(super) fn value_named<'a>(pairs: &'a [(String, Value)], name: &str) -> &'a Value {
    pairs.iter().find(|(key, _)| key == name).map_or(&Value::Null, |(_, value)| value)
}

fn field_of(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

fn list(
    item: Field,
    lengths: impl Iterator<Item = usize>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    Ok(Arc::new(ListArray::try_new(item.into(), OffsetBuffer::from_lengths(lengths), items, nulls)?))
}

fn structure(
    fields: Vec<(Field, ArrayRef)>,
    nulls: Option<NullBuffer>,
    rows: usize,
) -> Result<ArrayRef, ArrowError> {
    let (fields, arrays): (Vec<_>, _) = fields.into_iter().unzip();
    Ok(Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, rows)?))
}

fn arrays(
    dtype: &DataType,
    flat: bool,
    arrays: &[Option<&Array>],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let bytes = arrays.iter().flatten().map(|array| array.bytes.as_slice()).collect::<Vec<_>>().concat();
    let width = dtype.primitive_width().unwrap_or(1);
    let numbers: ArrayRef = if *dtype == DataType::Boolean {
        Arc::new(BooleanArray::new(bytes.iter().map(|byte| *byte != 0).collect(), None))
    } else {
        let data = ArrayData::builder(dtype.clone()).len(bytes.len() / width).align_buffers(true);
        arrow_array::make_array(data.add_buffer(Buffer::from(bytes)).build()?)
    };
    let lengths = arrays.iter().map(|array| array.map_or(0, |array| array.bytes.len() / width));
    let data = list(field_of("item", &numbers), lengths, numbers, nulls.clone())?;
    if flat {
        return Ok(data);
    }
    let shapes = || arrays.iter().map(|array| array.map_or(&[][..], |array| &array.shape));
    let sizes: ArrayRef = Arc::new(Int64Array::from_iter_values(shapes().flatten().copied()));
    let shape = list(field_of("item", &sizes), shapes().map(<[_]>::len), sizes, nulls.clone())?;
    structure(vec![(field_of("data", &data), data), (field_of("shape", &shape), shape)], nulls, arrays.len())
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |scalar: &DataType| shardctl_format::Kind::Scalar(scalar.clone());
        match self {
            Self::Scalar(scalar) => write!(f, "{}", name(scalar)),
            Self::Integer { .. } => f.write_str("int64"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, kind)| format!("{name:?}: {kind}")).collect();
                write!(f, "dict<{}>", fields.join(", "))
            }
            Self::Array { dtype, flat: true } => write!(f, "a 1-D array of {}", name(dtype)),
            Self::Array { dtype, flat: false } => write!(f, "an N-D array of {}", name(dtype)),
        }
    }
}
