//! Intervals, of whose months, days and milliseconds the parquet crate drops the months.
//!
//! Those that have months are read as their 12 bytes, and decoded here.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, IntervalMonthDayNanoArray, make_array};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{DataType, IntervalUnit};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::data_type::FixedLenByteArrayType;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::leaves;
use crate::base::error::Result;
use crate::input::InputOptions;
use crate::input::source::Source;

pub(super) const WITH_MONTHS: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The leaves of the wanted columns that hold intervals with months, or are declared to.
pub(super) fn with_months(
    source: &Source,
    file: &ArrowReaderMetadata,
    options: &InputOptions,
) -> Result<Vec<usize>> {
    let (schema, mut found) = (file.parquet_schema(), Vec::new());
    // Arrow's own writers say which part they have filled in.
    let notes = file.metadata().file_metadata().key_value_metadata();
    if notes.into_iter().flatten().any(|note| note.key == ARROW_SCHEMA_META_KEY) {
        return Ok(found);
    }
    for (leaf, column) in schema.columns().iter().enumerate() {
        let name = schema.get_column_root(leaf).name();
        if column.converted_type() == ConvertedType::INTERVAL && options.wants(name) {
            let mut has_months = options
                .declared(name)
                .is_some_and(|declared| declared.any(&|part| part.data_type() == WITH_MONTHS));
            leaves::scan::<FixedLenByteArrayType>(source, file, leaf, |value| {
                has_months |= !value.data().starts_with(&[0; 4])
            })?;
            found.extend(has_months.then_some(leaf));
        }
    }
    Ok(found)
}

/// `schema` with these leaves as plain bytes.
pub(super) fn as_bytes(schema: &SchemaDescriptor, leaves: &[usize]) -> Result<SchemaDescriptor> {
    let leaves: Vec<TypePtr> = leaves.iter().map(|leaf| schema.column(*leaf).self_type_ptr()).collect();
    Ok(SchemaDescriptor::new(without_annotation(&schema.root_schema_ptr(), &leaves)?))
}

fn without_annotation(node: &TypePtr, leaves: &[TypePtr]) -> Result<TypePtr> {
    Ok(match node.as_ref() {
        Type::GroupType { basic_info, fields } => {
            let fields =
                fields.iter().map(|field| without_annotation(field, leaves)).collect::<Result<_>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
        _ if leaves.iter().any(|leaf| Arc::ptr_eq(leaf, node)) => {
            let bytes =
                Type::primitive_type_builder(node.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(12);
            Arc::new(bytes.with_repetition(node.get_basic_info().repetition()).build()?)
        }
        _ => node.clone(),
    })
}

/// `array` in the type `to`, which differs from its own only in having intervals for their bytes.
pub(super) fn decoded(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let children: Vec<&DataType> = match to {
        _ if array.data_type() == to => return Ok(array.clone()),
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        DataType::List(item) | DataType::Map(item, _) => vec![item.data_type()],
        _ => {
            let intervals = array.as_fixed_size_binary().iter().map(|bytes| {
                let [months, days, milliseconds] =
                    std::array::from_fn(|word| bytes.map_or([0; 4], |bytes| bytes.as_chunks().0[word]));
                let nanoseconds = i64::from(u32::from_le_bytes(milliseconds)) * 1_000_000;
                bytes.map(|_| {
                    IntervalMonthDayNano::new(
                        i32::from_le_bytes(months),
                        i32::from_le_bytes(days),
                        nanoseconds,
                    )
                })
            });
            return Ok(Arc::new(IntervalMonthDayNanoArray::from_iter(intervals)));
        }
    };
    let data = array.to_data();
    let pairs = data.child_data().iter().zip(children);
    let children = pairs
        .map(|(child, to)| Ok(decoded(&make_array(child.clone()), to)?.to_data()))
        .collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
}
