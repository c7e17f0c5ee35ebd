//! The functions of an expression. Where DuckDB has one of the same name, they give its results.

use std::sync::Arc;

use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, NullArray, StringArray, UInt64Array};
use arrow_ord::cmp;
use arrow_schema::{DataType, Field};
use arrow_select::take::take;
use arrow_select::zip::zip;
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, Samples};

use super::evaluate::{compared, is_true};
use super::kinds::{Kind, Operand, scale};
use super::{Comparison, Function, regexp};
use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::large;

/// What `function` gives for each of `samples`. The parser has checked the number of `arguments`.
pub(super) fn call(function: &Function, arguments: &[Operand], samples: usize) -> Result<Operand> {
    let is_scalar = arguments.iter().all(|argument| argument.is_scalar);
    let rows = if is_scalar { 1 } else { samples };
    let texts = |at: usize| -> Result<StringArray> {
        Ok(arguments[at].as_kind(Kind::Text)?.for_each_of(rows)?.array.as_string().clone())
    };
    let changed = |change: &dyn Fn(&str) -> String| -> Result<ArrayRef> {
        Ok(Arc::new(texts(0)?.iter().map(|text| text.map(change)).collect::<StringArray>()))
    };
    let counted = |count: &dyn Fn(&str) -> usize| -> Result<ArrayRef> {
        Ok(Arc::new(texts(0)?.iter().map(|text| Some(count(text?) as i64)).collect::<Int64Array>()))
    };
    let array = match function {
        Function::Length => length(&arguments[0])?,
        Function::Lower => changed(&str::to_lowercase)?,
        Function::Upper => changed(&str::to_uppercase)?,
        Function::Trim => changed(&|text| text.trim_matches(' ').to_owned())?,
        Function::WordCount => counted(&word_count)?,
        Function::LineCount => counted(&|text| {
            memchr::memchr_iter(b'\n', text.as_bytes()).count()
                + usize::from(!text.is_empty() && !text.ends_with('\n'))
        })?,
        Function::Substr => {
            let starts = integers(&arguments[1].for_each_of(rows)?)?;
            let lengths =
                arguments.get(2).map(|lengths| integers(&lengths.for_each_of(rows)?)).transpose()?;
            let (texts, lengths) =
                (texts(0)?, lengths.unwrap_or_else(|| Int64Array::from_value(i64::MAX, rows)));
            let each = texts.iter().zip(&starts).zip(&lengths);
            Arc::new(
                each.map(|((text, start), length)| Some(substr(text?, start?, length?)))
                    .collect::<StringArray>(),
            )
        }
        Function::Replace => Arc::new(replace(&texts(0)?, &texts(1)?, &texts(2)?)?),
        Function::RegexpMatches(regex) => {
            Arc::new(texts(0)?.iter().map(|text| Some(regex.is_match(text?))).collect::<BooleanArray>())
        }
        Function::RegexpCount(regex) => counted(&|text| regexp::count(regex, text))?,
        // Without groups, the search is several times as fast.
        Function::RegexpExtract(regex, 0) => {
            changed(&|text| regex.find(text).map_or("", |found| found.as_str()).to_owned())?
        }
        Function::RegexpExtract(regex, group) => changed(&|text| {
            regex
                .captures(text)
                .and_then(|groups| groups.get(*group))
                .map_or("", |found| found.as_str())
                .to_owned()
        })?,
        Function::Abs => abs(&arguments[0].as_kind(Kind::Number)?)?,
        Function::Round(digits) => round(&arguments[0].as_kind(Kind::Number)?, *digits)?,
        Function::ListContains => list_contains(&arguments[0].for_each_of(rows)?, &arguments[1])?,
        Function::Hash => hash(arguments, rows)?,
    };
    Ok(Operand { array, is_json: false, is_scalar })
}

/// Characters of text, items of a list, or bytes.
fn length(value: &Operand) -> Result<ArrayRef> {
    let characters = |text: &str| text.chars().count() as i64;
    let no_length = |kind: Kind| Error::usage(format!("{} has no length", kind.name()));
    if value.is_json {
        let length = |text: &str| match Kind::of_json(text) {
            Kind::Text => {
                serde_json::from_str::<String>(text).map(|text| characters(&text)).map_err(Error::data)
            }
            Kind::List => json_items(text).map(|items| items.len() as i64),
            other => Err(no_length(other)),
        };
        return Ok(Arc::new(
            value.json_texts().map(|text| text.map(length).transpose()).collect::<Result<Int64Array>>()?,
        ));
    }
    match value.kind() {
        None => Ok(Arc::new(NullArray::new(value.array.len()))),
        Some(Kind::Text) => Ok(Arc::new(
            value.array.as_string::<i32>().iter().map(|text| text.map(characters)).collect::<Int64Array>(),
        )),
        Some(_) if let Some(cells) = value.array.as_binary_opt::<i32>() => Ok(Arc::new(
            cells
                .iter()
                .map(|cell| cell.map(|cell| large::length(cell).cast_signed()))
                .collect::<Int64Array>(),
        )),
        Some(kind) => arrow_string::length::length(&value.array).map_err(|_| no_length(kind)),
    }
}

/// The text of each item of a JSON list.
fn json_items(list: &str) -> Result<Vec<&str>> {
    let split = || {
        let mut jiter = jiter::Jiter::new(list.as_bytes()).with_allow_inf_nan();
        let (mut next, mut items) = (jiter.next_array()?, Vec::new());
        while let Some(peek) = next {
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            items.push(&list[start..jiter.current_index()]);
            next = jiter.array_step()?;
        }
        jiter::JiterResult::Ok(items)
    };
    split().map_err(Error::data)
}

fn word_count(text: &str) -> usize {
    if !text.is_ascii() {
        return text.split_whitespace().count();
    }
    // The same without a branch for each byte, which is several times as fast.
    let (bytes, is_space) = (text.as_bytes(), |byte: u8| (byte == b' ') | (b'\t'..=b'\r').contains(&byte));
    let later = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    let later = later.map(|(before, byte)| u32::from(is_space(*before) & !is_space(*byte))).sum::<u32>();
    later as usize + usize::from(bytes.first().is_some_and(|first| !is_space(*first)))
}

/// Whole numbers, which a batch of JSON may hold as floats.
fn integers(value: &Operand) -> Result<Int64Array> {
    let floats = value.as_kind(Kind::Number)?.cast(&DataType::Float64)?;
    match floats.array.as_primitive::<Float64Type>().iter().flatten().find(|float| float.fract() != 0.0) {
        Some(float) => Err(Error::usage(format!("expected a whole number, found {float}"))),
        None => Ok(floats.cast(&DataType::Int64)?.array.as_primitive::<Int64Type>().clone()),
    }
}

/// Characters count from 1, or from the end if `start` is negative. A negative `length` takes those before `start`.
fn substr(text: &str, start: i64, length: i64) -> &str {
    let first = if start < 0 { start + text.chars().count() as i64 } else { start - 1 };
    let other = first.saturating_add(length);
    let [from, to] = [first.min(other), first.max(other)].map(|at| usize::try_from(at).unwrap_or(0));
    let offset =
        |text: &str, characters| text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at);
    let rest = &text[offset(text, from)..];
    &rest[..offset(rest, to - from)]
}

fn replace(texts: &StringArray, from: &StringArray, to: &StringArray) -> Result<StringArray> {
    let each = || texts.iter().zip(from).zip(to).map(|((text, from), to)| Some((text?, from?, to?)));
    let growing = each().flatten().filter(|(_, from, to)| !from.is_empty() && to.len() > from.len());
    let added = growing.map(|(text, from, to)| text.matches(from).count() * (to.len() - from.len()));
    if added.sum::<usize>() + texts.value_data().len() > i32::MAX as usize {
        return Err(Error::usage("the result would have over 2 GiB"));
    }
    let replaced = |(text, from, to): (&str, &str, &str)| {
        if from.is_empty() { text.to_owned() } else { text.replace(from, to) }
    };
    Ok(each().map(|values| values.map(replaced)).collect())
}

fn abs(value: &Operand) -> Result<ArrayRef> {
    let value = match value.array.data_type() {
        own if own.is_unsigned_integer() => return Ok(value.array.clone()),
        own if own.is_integer() => value.cast(&DataType::Int64)?,
        _ => value.clone(),
    };
    let zero =
        arrow_array::Scalar::new(arrow_cast::cast(&Int64Array::from(vec![0]), value.array.data_type())?);
    Ok(zip(&cmp::lt(&value.array, &zero)?, &numeric::neg(&value.array)?, &value.array)?)
}

/// Halves go away from zero.
fn round(value: &Operand, digits: i64) -> Result<ArrayRef> {
    let own = value.array.data_type();
    if own.is_floating() {
        let floats = value.cast(&DataType::Float64)?;
        let rounded = floats
            .array
            .as_primitive::<Float64Type>()
            .unary::<_, Float64Type>(|float| round_float(float, digits));
        return Ok(value.with(Arc::new(rounded)).cast(own)?.array);
    }
    // No number of a column has more than 38 digits before its point, unless it is a 256-bit decimal.
    match i8::try_from(digits.max(-39)).ok().filter(|digits| *digits < scale(own)) {
        Some(digits) => {
            let steps = [scale(own), digits, digits.max(0)].map(|scale| DataType::Decimal256(76, scale));
            Ok(steps.iter().try_fold(value.clone(), |value, step| value.cast(step))?.array)
        }
        None => Ok(value.array.clone()),
    }
}

fn round_float(float: f64, digits: i64) -> f64 {
    let power = 10f64.powf(digits.unsigned_abs() as f64);
    if digits < 0 && float.is_finite() {
        return Some((float / power).round() * power).filter(|rounded| rounded.is_finite()).unwrap_or(0.0);
    }
    let scaled = float * power;
    // The float 2.675 lies below that number, although its product with 100 is 267.5. Powers up to 1e22 are exact.
    let is_below_half =
        digits <= 22 && scaled.fract().abs() == 0.5 && float.abs().mul_add(power, -scaled.abs()) < 0.0;
    let whole = if is_below_half { scaled.trunc() } else { scaled.round() };
    Some(whole / power).filter(|rounded| rounded.is_finite()).unwrap_or(float)
}

/// An empty list gives false, even for a `wanted` that is null.
fn list_contains(lists: &Operand, wanted: &Operand) -> Result<ArrayRef> {
    let (items, rows) = flattened(lists)?;
    let own = match wanted.is_scalar {
        true => wanted.clone(),
        false => Operand { array: take(&wanted.array, &rows, None)?, ..wanted.clone() },
    };
    let is_equal = is_true(compared(Comparison::Equal, &items, &own)?.array.as_boolean());
    let is_unknown = wanted.for_each_of(lists.array.len())?.nulls()?;
    let mut found = Vec::from_iter(lists.nulls()?.values().iter().map(|is_null| (!is_null).then_some(false)));
    for (row, is_equal) in rows.values().iter().zip(&is_equal) {
        let row = usize::try_from(*row).unwrap_or_default();
        found[row] = found[row].filter(|_| !is_unknown.value(row)).map(|so_far| so_far || is_equal);
    }
    Ok(Arc::new(BooleanArray::from(found)))
}

/// The items of all lists, and the row that each belongs to.
fn flattened(lists: &Operand) -> Result<(Operand, UInt64Array)> {
    let no_list = |found: &str| Err(Error::usage(format!("expected a list, found {found}")));
    let mut rows = Vec::new();
    let items = match lists.array.data_type() {
        _ if lists.kind().is_none() => Operand::column(Arc::new(NullArray::new(0))),
        _ if lists.is_json => {
            let mut texts = Vec::new();
            for (row, list) in (0..).zip(lists.json_texts()).filter_map(|(row, list)| Some((row, list?))) {
                if Kind::of_json(list) != Kind::List {
                    return no_list(Kind::of_json(list).name());
                }
                texts.extend(json_items(list)?);
                rows.resize(texts.len(), row);
            }
            Operand { is_json: true, ..Operand::column(Arc::new(StringArray::from(texts))) }
        }
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            let (range, mut positions) = (item_range(&lists.array), Vec::new());
            for row in (0..lists.array.len()).filter(|row| lists.array.is_valid(*row)) {
                positions.extend(range(row).map(|position| position as u64));
                rows.resize(positions.len(), row as u64);
            }
            let array = take(&items(&lists.array), &UInt64Array::from(positions), None)?;
            Operand { is_json: item.extension_type_name() == Some("arrow.json"), ..Operand::column(array) }
        }
        DataType::Map(..) => return no_list("a map"),
        _ => return no_list(lists.kind().map_or("null", Kind::name)),
    };
    Ok((items, rows.into()))
}

/// 63 bits of the hash of a sample whose columns `0`, `1` and so on are the `arguments`. The format fixes that hash.
fn hash(arguments: &[Operand], rows: usize) -> Result<ArrayRef> {
    let column = |(position, argument): (usize, &Operand)| {
        let mut argument = argument.for_each_of(rows)?;
        // Arithmetic makes decimals of some integers, and 5 must have one hash however it came about.
        if argument.array.data_type().is_decimal() {
            argument = Operand { is_json: true, ..argument.cast(&DataType::Utf8)? };
        }
        let field = match argument.is_json {
            true => Column::new(position.to_string(), shardctl_format::Kind::Json, Vec::new()).to_arrow(),
            false => Field::new(position.to_string(), argument.array.data_type().clone(), true),
        };
        Ok((field, argument.array))
    };
    let batch = Batch::from_columns(arguments.iter().enumerate().map(column).collect::<Result<_>>()?, rows)?;
    let hashes = large::hash(&Samples::from_batch(&batch.records)?.0)?;
    let numbers = hashes.iter().map(|sample| i64::from_le_bytes(sample.hash.bytes_at(0)) & i64::MAX);
    Ok(Arc::new(Int64Array::from_iter_values(numbers)))
}
