//! The operations of a filter, on Arrow's kernels.

use std::sync::Arc;

use arrow_arith::{boolean, numeric};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, NullArray, StringArray};
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType};
use arrow_string::{like, regexp};
use shardctl_format::Samples;

use super::cast::cast;
use super::kinds::{Kind, Operand, comparable, numbers, scale};
use super::{Arithmetic, Comparison, Function, Matching, Node, Operation};
use crate::base::error::{Error, Result};
use crate::base::large;
use crate::expr::select::at_dotted_path;

pub(super) struct Evaluator<'a> {
    pub samples: &'a Samples,
}

type Connective = fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray, ArrowError>;

impl Evaluator<'_> {
    /// One truth value for each sample.
    pub fn condition(&self, node: &Node) -> Result<BooleanArray> {
        let truths = self.value(node)?.as_kind(Kind::Boolean).map_err(|error| placed(error, node))?;
        let array = truths.array.as_boolean();
        Ok(if truths.is_scalar {
            vec![array.iter().next().flatten(); self.samples.len()].into()
        } else {
            array.clone()
        })
    }

    fn value(&self, node: &Node) -> Result<Operand> {
        self.operate(&node.operation).map_err(|error| placed(error, node))
    }

    fn operate(&self, operation: &Operation) -> Result<Operand> {
        let column = |array: ArrayRef| Operand { array, is_json: false, is_scalar: false };
        let nulls = || column(Arc::new(NullArray::new(self.samples.len())));
        Ok(match operation {
            Operation::Path(path) => at_dotted_path(self.samples, path)?.map_or_else(nulls, |values| {
                Operand { is_json: values.column.is_json(), ..column(values.array) }
            }),
            Operation::Literal(value) => Operand { is_scalar: true, ..column(value.clone()) },
            Operation::Not(value) => column(Arc::new(boolean::not(&self.condition(value)?)?)),
            Operation::All(values) => column(self.connect(values, true, boolean::and_kleene)?),
            Operation::Any(values) => column(self.connect(values, false, boolean::or_kleene)?),
            Operation::IsTrue(value) => {
                let truths: Vec<bool> =
                    self.condition(value)?.iter().map(|truth| truth == Some(true)).collect();
                column(Arc::new(BooleanArray::from(truths)))
            }
            Operation::IsNull(value) => {
                let value = self.value(value)?;
                value.with(Arc::new(match value.is_json {
                    true => value.json_texts().map(|text| text.is_none()).collect::<Vec<_>>().into(),
                    false => boolean::is_null(&value.array)?,
                }))
            }
            Operation::Compare(comparison, a, b) => {
                let compared = |a: &Operand, b: &Operand| {
                    Ok(match comparable(a, b)? {
                        Some((a, b)) => Operand {
                            is_scalar: a.is_scalar && b.is_scalar,
                            ..column(Arc::new(compare(*comparison, &a, &b)?))
                        },
                        None => column(Arc::new(BooleanArray::new_null(self.samples.len()))),
                    })
                };
                let (a, b) = (self.value(a)?, self.value(b)?);
                a.by_kind(&|a| b.by_kind(&|b| compared(a, b)))?
            }
            Operation::Arithmetic(arithmetic, a, b) => {
                let (a, b) = (self.value(a)?.as_kind(Kind::Number)?, self.value(b)?.as_kind(Kind::Number)?);
                Operand { is_scalar: a.is_scalar && b.is_scalar, ..column(calculate(*arithmetic, &a, &b)?) }
            }
            Operation::Match(matching, value, pattern) => {
                let texts = self.value(value)?.as_kind(Kind::Text)?;
                texts.with(Arc::new(find(*matching, texts.array.as_string(), pattern)?))
            }
            Operation::Call(function, value) => call(*function, &self.value(value)?)?,
            Operation::Cast { value, to, or_null } => cast(&self.value(value)?, to, *or_null)?,
        })
    }

    fn connect(&self, nodes: &[Node], neutral: bool, connective: Connective) -> Result<ArrayRef> {
        let start = BooleanArray::from(vec![neutral; self.samples.len()]);
        Ok(Arc::new(
            nodes.iter().try_fold(start, |so_far, node| {
                Ok::<_, Error>(connective(&so_far, &self.condition(node)?)?)
            })?,
        ))
    }
}

fn placed(error: Error, node: &Node) -> Error {
    error.at(format!("--where, in `{}`", node.text))
}

fn compare(comparison: Comparison, a: &Operand, b: &Operand) -> Result<BooleanArray, ArrowError> {
    match comparison {
        Comparison::Equal => cmp::eq(a, b),
        Comparison::NotEqual => cmp::neq(a, b),
        Comparison::Less => cmp::lt(a, b),
        Comparison::LessOrEqual => cmp::lt_eq(a, b),
        Comparison::Greater => cmp::gt(a, b),
        Comparison::GreaterOrEqual => cmp::gt_eq(a, b),
    }
}

fn calculate(arithmetic: Arithmetic, a: &Operand, b: &Operand) -> Result<ArrayRef> {
    let scale_of = |value: &Operand| scale(value.array.data_type());
    let is_float = |value: &Operand| value.array.data_type().is_floating();
    // `n * 0.1` is a float, since other samples may hold the same integers as floats.
    let is_decimal =
        a.is_scalar && b.is_scalar || [a, b].iter().any(|value| !value.is_scalar && scale_of(value) != 0);
    let decimal = |value: &Operand| value.cast(&DataType::Decimal256(76, scale_of(value)));
    let float = |value: &Operand| value.cast(&DataType::Float64).map(|floats| floats.with_plain_floats());
    let (a, mut b) = match (scale_of(a), scale_of(b)) {
        _ if arithmetic == Arithmetic::Divide || is_float(a) || is_float(b) => (float(a)?, float(b)?),
        (0, 0) => numbers(a, b)?,
        _ if is_decimal => (decimal(a)?, decimal(b)?),
        _ => (float(a)?, float(b)?),
    };
    if matches!(arithmetic, Arithmetic::Divide | Arithmetic::Remainder) {
        // By zero it is null, not an error.
        let zero = Operand { array: Arc::new(Int64Array::from(vec![0])), is_json: false, is_scalar: true };
        let is_zero = cmp::eq(&b, &zero.cast(b.array.data_type())?)?;
        b = b.with(arrow_select::nullif::nullif(&b.array, &is_zero)?);
    }
    Ok(match arithmetic {
        Arithmetic::Add => numeric::add(&a, &b),
        Arithmetic::Subtract => numeric::sub(&a, &b),
        Arithmetic::Multiply => numeric::mul(&a, &b),
        Arithmetic::Divide => numeric::div(&a, &b),
        Arithmetic::Remainder => numeric::rem(&a, &b),
    }?)
}

fn find(matching: Matching, texts: &StringArray, pattern: &str) -> Result<BooleanArray, ArrowError> {
    let scalar = StringArray::new_scalar(pattern);
    match matching {
        Matching::Like => like::like(texts, &scalar),
        Matching::LikeInAnyCase => like::ilike(texts, &scalar),
        Matching::Contains => like::contains(texts, &scalar),
        Matching::StartsWith => like::starts_with(texts, &scalar),
        Matching::EndsWith => like::ends_with(texts, &scalar),
        Matching::Regex => regexp::regexp_is_match_scalar(texts, pattern, None),
    }
}

fn call(function: Function, value: &Operand) -> Result<Operand> {
    let change: fn(&str) -> String = match function {
        Function::Length => return Ok(value.with(length(value)?)),
        Function::Lower => str::to_lowercase,
        Function::Upper => str::to_uppercase,
        Function::Trim => |text| text.trim_matches(' ').to_owned(),
    };
    let texts = value.as_kind(Kind::Text)?;
    Ok(value.with(Arc::new(
        texts.array.as_string::<i32>().iter().map(|text| text.map(change)).collect::<StringArray>(),
    )))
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
            Kind::List => count_items(text).map_err(Error::data),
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

fn count_items(list: &str) -> jiter::JiterResult<i64> {
    let mut jiter = jiter::Jiter::new(list.as_bytes()).with_allow_inf_nan();
    let (mut next, mut count) = (jiter.next_array()?, 0);
    while let Some(peek) = next {
        jiter.known_skip(peek)?;
        (next, count) = (jiter.array_step()?, count + 1);
    }
    Ok(count)
}
