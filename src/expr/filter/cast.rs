//! `CAST` and `TRY_CAST`. What a value becomes never depends on the values beside it.

use std::sync::Arc;

use arrow_arith::boolean::is_not_null;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, StringArray, new_null_array};
use arrow_schema::DataType;
use arrow_select::zip::zip;

use super::kinds::{Kind, Operand};
use crate::base::error::Result;
use crate::base::large;

/// Up to here a float holds every integer, so one of JSON may have become a float.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

pub(super) fn cast(value: &Operand, to: &DataType, or_null: bool) -> Result<Operand> {
    let cast = Cast { or_null };
    value.by_kind(&|value| match value.kind().filter(|_| value.is_json) {
        Some(kind @ (Kind::Boolean | Kind::Number)) => cast.typed(&value.as_kind(kind)?, to),
        _ if value.is_json => cast.typed(&value.unquoted()?, to),
        _ => cast.typed(value, to),
    })
}

struct Cast {
    or_null: bool,
}

impl Cast {
    fn typed(&self, value: &Operand, to: &DataType) -> Result<Operand> {
        match (value.array.data_type(), to) {
            // SQL rounds to an integer, where Arrow cuts off or refuses.
            (from, DataType::Int64) if from.is_floating() => self.rounded(value, f64::round_ties_even),
            (from, DataType::Int64) if from.is_decimal() => {
                self.by_arrow(&value.cast(&DataType::Decimal256(76, 0))?, to)
            }
            (DataType::Utf8, DataType::Int64) => {
                let exact = arrow_cast::cast(&value.array, to)?;
                let is_exact = is_not_null(&exact)?;
                let others = value.with(arrow_select::nullif::nullif(&value.array, &is_exact)?);
                Ok(value.with(zip(&is_exact, &exact, &self.rounded(&others, f64::round)?.array)?))
            }
            (from, DataType::Utf8) if from.is_floating() => {
                let (floats, texts) = (value.cast(&DataType::Float64)?, value.cast(to)?);
                let pairs =
                    floats.array.as_primitive::<Float64Type>().iter().zip(texts.array.as_string::<i32>());
                let spelt = pairs.map(|(float, text)| match float? {
                    whole if whole.fract() == 0.0 && whole.abs() <= LARGEST_EXACT => {
                        Some(format!("{whole:.0}"))
                    }
                    _ => text.map(str::to_owned),
                });
                Ok(value.with(Arc::new(spelt.collect::<StringArray>())))
            }
            (from, DataType::Boolean) if from.is_decimal() => {
                self.by_arrow(&value.cast(&DataType::Float64)?, to)
            }
            (DataType::Binary, _) => {
                self.by_arrow(&value.with(Arc::new(large::inline(value.array.as_binary())?)), to)
            }
            _ => self.by_arrow(value, to),
        }
    }

    fn rounded(&self, value: &Operand, round: fn(f64) -> f64) -> Result<Operand> {
        let floats = self.by_arrow(value, &DataType::Float64)?;
        let whole = floats.array.as_primitive::<Float64Type>().unary::<_, Float64Type>(round);
        self.by_arrow(&value.with(Arc::new(whole)), &DataType::Int64)
    }

    fn by_arrow(&self, value: &Operand, to: &DataType) -> Result<Operand> {
        if !self.or_null {
            return value
                .cast(to)
                .map_err(|error| error.with_help("TRY_CAST gives null for what does not fit"));
        }
        let cast = value.cast(to).map(|cast| cast.array).or_else(|_| arrow_cast::cast(&value.array, to));
        Ok(value.with(cast.unwrap_or_else(|_| new_null_array(to, value.array.len()))))
    }
}
