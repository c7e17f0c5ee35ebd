//! The values of one Arrow array as Python objects.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Float64Type, Int64Type, IntervalDayTimeType, IntervalMonthDayNanoType, IntervalYearMonthType, UInt64Type,
};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, StringArray};
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use shardctl_format::{Column, Kind};

use super::numbers::Numbers;
use crate::error::{Raise, data};
use crate::write::value::ARRAY_MARK;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// An array, with its type looked into once and not for every value.
pub(super) struct Values {
    array: ArrayRef,
    nulls: Option<NullBuffer>,
    how: How,
}

enum How {
    Null,
    Bool(BooleanArray),
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Text(StringArray),
    Json(StringArray),
    Bytes(BinaryArray),
    Interval(IntervalUnit),
    /// Times and decimals: what a Python function makes of a simpler value.
    Made(Box<Values>, Py<PyAny>),
    List(OffsetBuffer<i32>, Box<Values>),
    Struct(Vec<(Py<PyString>, Values)>),
    Pair(Box<[Values; 2]>),
    /// A fixed-size list. One of numbers with no null is an array, with these axes if it is a tensor.
    Fixed {
        size: usize,
        items: Box<Values>,
        numbers: Option<Numbers>,
        axes: Option<Vec<usize>>,
    },
    /// Written as NumPy arrays. One without a stored shape has one dimension.
    Array {
        numbers: Numbers,
        offsets: OffsetBuffer<i32>,
        shapes: Option<(OffsetBuffer<i32>, ScalarBuffer<i64>)>,
    },
}

fn range(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row].as_usize()..offsets[row + 1].as_usize()
}

impl Values {
    /// `array` has the plain type of `column`.
    pub fn new(py: Python<'_>, column: &Column, array: &ArrayRef) -> PyResult<Self> {
        let child = |array: &ArrayRef| Self::new(py, &column.children[0], array).map(Box::new);
        if let Kind::Dictionary(_) | Kind::RunEndEncoded(_) = column.kind {
            return Ok(*child(array)?);
        }
        let how = match array.data_type() {
            _ if column.is_json() => How::Json(array.as_string().clone()),
            _ if let Some(how) = written_as_array(column, array) => how,
            DataType::List(_) => {
                How::List(array.as_list().offsets().clone(), child(array.as_list::<i32>().values())?)
            }
            DataType::FixedSizeList(_, size) => {
                let (items, mut numbers) = (child(array.as_fixed_size_list().values())?, Numbers::of(array));
                let axes = numbers.as_mut().and_then(|numbers| shape_as_tensor(column, numbers));
                How::Fixed { size: size.as_usize(), items, numbers, axes }
            }
            DataType::Struct(_) => {
                let field = |(field, array): (&Column, _)| {
                    Ok((PyString::intern(py, &field.name).unbind(), Self::new(py, field, array)?))
                };
                let fields = column.children.iter().zip(array.as_struct().columns());
                How::Struct(fields.map(field).collect::<PyResult<_>>()?)
            }
            DataType::Map(..) => {
                let (map, pair) = (array.as_map(), &column.children[0].children);
                let pair = [Self::new(py, &pair[0], map.keys())?, Self::new(py, &pair[1], map.values())?];
                let pairs = Self { array: map.keys().clone(), nulls: None, how: How::Pair(Box::new(pair)) };
                How::List(map.offsets().clone(), Box::new(pairs))
            }
            _ => scalars(py, array)?,
        };
        Ok(Self::with(array, how))
    }

    fn with(array: &ArrayRef, how: How) -> Self {
        Self {
            array: array.clone(),
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            how,
        }
    }

    pub fn get<'py>(&self, py: Python<'py>, row: usize) -> Object<'py> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(py.None().into_bound(py));
        }
        match &self.how {
            How::Null => Ok(py.None().into_bound(py)),
            How::Bool(values) => values.value(row).into_bound_py_any(py),
            How::Signed(values) => values[row].into_bound_py_any(py),
            How::Unsigned(values) => values[row].into_bound_py_any(py),
            How::Float(values) => values[row].into_bound_py_any(py),
            How::Text(values) => values.value(row).into_bound_py_any(py),
            How::Json(values) => super::json::parse(py, values.value(row)),
            How::Bytes(values) => Ok(PyBytes::new(py, values.value(row)).into_any()),
            How::Interval(unit) => self.interval(py, *unit, row),
            How::Made(simple, make) => make.bind(py).call1((simple.get(py, row)?,)),
            How::List(offsets, items) => items.list(py, range(offsets, row)),
            How::Struct(fields) => {
                let dict = PyDict::new(py);
                fields.iter().try_for_each(|(key, values)| dict.set_item(key, values.get(py, row)?))?;
                Ok(dict.into_any())
            }
            How::Pair(pair) => (pair[0].get(py, row)?, pair[1].get(py, row)?).into_bound_py_any(py),
            How::Fixed { numbers: Some(numbers), axes, .. } if numbers.is_whole(row..row + 1) => {
                transposed(numbers.array(py, row..row + 1, &numbers.shape)?, axes.clone())
            }
            How::Fixed { size, items, .. } => items.list(py, row * size..(row + 1) * size),
            How::Array { numbers, offsets, .. } => numbers.array(py, range(offsets, row), &self.shape(row)),
        }
    }

    /// All values, of which there are `rows`: as one NumPy array if that can hold them.
    pub fn column<'py>(&self, py: Python<'py>, rows: usize) -> Object<'py> {
        let stacked = |shape: &[usize]| [&[rows], shape].concat();
        match &self.how {
            How::Bool(_) | How::Signed(_) | How::Unsigned(_) | How::Float(_)
                if let Some(numbers) =
                    Numbers::of(&self.array).filter(|numbers| numbers.is_whole(0..rows)) =>
            {
                numbers.array(py, 0..rows, &[rows])
            }
            How::Fixed { numbers: Some(numbers), axes, .. } if numbers.is_whole(0..rows) => {
                let shifted =
                    |axes: &Vec<usize>| [0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect();
                transposed(numbers.array(py, 0..rows, &stacked(&numbers.shape))?, axes.as_ref().map(shifted))
            }
            How::Array { numbers, offsets, .. }
                if rows > 0
                    && self.nulls.is_none()
                    && (1..rows).all(|row| self.shape(row) == self.shape(0)) =>
            {
                numbers.array(py, offsets[0].as_usize()..offsets[rows].as_usize(), &stacked(&self.shape(0)))
            }
            _ => self.list(py, 0..rows),
        }
    }

    fn list<'py>(&self, py: Python<'py>, rows: Range<usize>) -> Object<'py> {
        Ok(PyList::new(py, rows.map(|row| self.get(py, row)).collect::<PyResult<Vec<_>>>()?)?.into_any())
    }

    fn shape(&self, row: usize) -> Vec<usize> {
        match &self.how {
            How::Array { shapes: Some((offsets, sizes)), .. } => {
                sizes[range(offsets, row)].iter().map(|size| size.as_usize()).collect()
            }
            How::Array { offsets, .. } => vec![range(offsets, row).len()],
            _ => Vec::new(),
        }
    }

    /// Months, days and nanoseconds.
    fn interval<'py>(&self, py: Python<'py>, unit: IntervalUnit, row: usize) -> Object<'py> {
        let parts = match unit {
            IntervalUnit::YearMonth => (self.array.as_primitive::<IntervalYearMonthType>().value(row), 0, 0),
            IntervalUnit::DayTime => {
                let value = self.array.as_primitive::<IntervalDayTimeType>().value(row);
                (0, value.days, i64::from(value.milliseconds) * 1_000_000)
            }
            IntervalUnit::MonthDayNano => {
                let value = self.array.as_primitive::<IntervalMonthDayNanoType>().value(row);
                (value.months, value.days, value.nanoseconds)
            }
        };
        parts.into_bound_py_any(py)
    }
}

fn scalars(py: Python<'_>, array: &ArrayRef) -> PyResult<How> {
    let widened =
        |to: DataType| if *array.data_type() == to { Ok(array.clone()) } else { cast(array, &to).raise() };
    let signed =
        || PyResult::Ok(How::Signed(widened(DataType::Int64)?.as_primitive::<Int64Type>().values().clone()));
    let made =
        |how: How, make: Bound<'_, PyAny>| How::Made(Box::new(Values::with(array, how)), make.unbind());
    let time = |kind: &str, unit: &str, zone: Option<&str>| {
        PyResult::Ok(made(
            signed()?,
            py.import("shardctl._values")?.call_method1("time_maker", (kind, unit, zone))?,
        ))
    };
    let name = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    Ok(match array.data_type() {
        DataType::Null => How::Null,
        DataType::Boolean => How::Bool(array.as_boolean().clone()),
        DataType::Utf8 => How::Text(array.as_string().clone()),
        DataType::Binary | DataType::FixedSizeBinary(_) => {
            How::Bytes(widened(DataType::Binary)?.as_binary().clone())
        }
        DataType::UInt64 => How::Unsigned(array.as_primitive::<UInt64Type>().values().clone()),
        other if other.is_integer() => signed()?,
        other if other.is_floating() => {
            How::Float(widened(DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
        }
        DataType::Decimal32(..)
        | DataType::Decimal64(..)
        | DataType::Decimal128(..)
        | DataType::Decimal256(..) => made(
            How::Text(widened(DataType::Utf8)?.as_string().clone()),
            py.import("decimal")?.getattr("Decimal")?,
        ),
        DataType::Timestamp(unit, zone) => time("timestamp", name(unit), zone.as_deref())?,
        DataType::Date32 => time("date", "D", None)?,
        DataType::Date64 => time("date", "ms", None)?,
        DataType::Time32(unit) | DataType::Time64(unit) => time("time", name(unit), None)?,
        DataType::Duration(unit) => time("duration", name(unit), None)?,
        DataType::Interval(unit) => How::Interval(*unit),
        other => return Err(data(format!("the type {other} has no Python value"))),
    })
}

/// `None` for a column without the mark, or that another program has made something else of.
fn written_as_array(column: &Column, array: &ArrayRef) -> Option<How> {
    column.metadata.get(ARRAY_MARK)?;
    let (lists, shapes) = match array.as_struct_opt() {
        Some(parts) => {
            let shapes = parts.column_by_name("shape")?.as_list_opt::<i32>()?;
            let sizes = shapes.values().as_primitive_opt::<Int64Type>()?.values().clone();
            (parts.column_by_name("data")?.as_list_opt::<i32>()?, Some((shapes.offsets().clone(), sizes)))
        }
        None => (array.as_list_opt()?, None),
    };
    let numbers = Numbers::of(lists.values()).filter(|numbers| numbers.is_whole(0..lists.values().len()))?;
    Some(How::Array { numbers, offsets: lists.offsets().clone(), shapes })
}

/// Gives `numbers` the shape of Arrow's fixed-shape tensor, if it is one, and says how its axes are permuted.
fn shape_as_tensor(column: &Column, numbers: &mut Numbers) -> Option<Vec<usize>> {
    column.metadata.get("ARROW:extension:name").filter(|name| *name == "arrow.fixed_shape_tensor")?;
    let tensor: serde_json::Value =
        serde_json::from_str(column.metadata.get("ARROW:extension:metadata")?).ok()?;
    let sizes = |key: &str| serde_json::from_value::<Vec<usize>>(tensor[key].clone()).ok();
    let count = |shape: &[usize]| shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size));
    numbers.shape = sizes("shape").filter(|shape| count(shape) == count(&numbers.shape))?;
    sizes("permutation").filter(|axes| !axes.is_sorted())
}

fn transposed(array: Bound<'_, PyAny>, axes: Option<Vec<usize>>) -> Object<'_> {
    match axes {
        Some(axes) => array.call_method1("transpose", PyTuple::new(array.py(), axes)?),
        None => Ok(array),
    }
}
