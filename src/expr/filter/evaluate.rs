//! The operations of a filter, on Arrow's kernels.

use std::sync::Arc;

use arrow_arith::{boolean, numeric};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, NullArray, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType};
use arrow_select::nullif::nullif;
use arrow_select::zip::zip;
use arrow_string::like;
use shardctl_format::Samples;

use super::cast::cast;
use super::functions::call;
use super::kinds::{Kind, Operand, comparable, mixable, numbers, scale};
use super::{Arithmetic, Comparison, Matching, Node, Operation};
use crate::base::error::{Error, Result};
use crate::expr::select::{Values, at_dotted_path};

pub(super) struct Evaluator<'a> {
    pub samples: &'a Samples,
    pub flag: &'static str,
    /// The samples that do not take this branch of a `CASE`. Their values read as nulls, so they cause no error.
    pub skipped: Option<BooleanArray>,
}

type Connective = fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray, ArrowError>;

impl Evaluator<'_> {
    /// One truth value for each sample.
    pub fn condition(&self, node: &Node) -> Result<BooleanArray> {
        let truths = self.value(node)?.as_kind(Kind::Boolean).map_err(|error| self.placed(error, node))?;
        let array = truths.array.as_boolean();
        Ok(if truths.is_scalar {
            vec![array.iter().next().flatten(); self.samples.len()].into()
        } else {
            array.clone()
        })
    }

    fn value(&self, node: &Node) -> Result<Operand> {
        self.operate(&node.operation).map_err(|error| self.placed(error, node))
    }

    fn operate(&self, operation: &Operation) -> Result<Operand> {
        let column = Operand::column;
        Ok(match operation {
            Operation::Path(path) => match at_dotted_path(self.samples, path)? {
                Some(Values { column: own, array }) if *array.data_type() != DataType::Null => {
                    let array =
                        self.skipped.iter().try_fold(array, |array, skipped| nullif(&array, skipped))?;
                    Operand { is_json: own.is_json(), ..column(array) }
                }
                _ => self.nulls(),
            },
            Operation::Literal(value) => Operand { is_scalar: true, ..column(value.clone()) },
            Operation::Not(value) => column(Arc::new(boolean::not(&self.condition(value)?)?)),
            Operation::All(values) => column(self.connect(values, true, boolean::and_kleene)?),
            Operation::Any(values) => column(self.connect(values, false, boolean::or_kleene)?),
            Operation::IsTrue(value) => {
                column(Arc::new(BooleanArray::from(is_true(&self.condition(value)?))))
            }
            Operation::IsNull(value) => {
                let value = self.value(value)?;
                value.with(Arc::new(value.nulls()?))
            }
            Operation::Compare(comparison, a, b) => compared(*comparison, &self.value(a)?, &self.value(b)?)?,
            Operation::Arithmetic(arithmetic, a, b) => {
                let (a, b) = (self.value(a)?.as_kind(Kind::Number)?, self.value(b)?.as_kind(Kind::Number)?);
                Operand { is_scalar: a.is_scalar && b.is_scalar, ..column(calculate(*arithmetic, &a, &b)?) }
            }
            Operation::Match(matching, value, pattern) => {
                let texts = self.value(value)?.as_kind(Kind::Text)?;
                texts.with(Arc::new(find(*matching, texts.array.as_string(), pattern)?))
            }
            Operation::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.value(argument));
                call(function, &arguments.collect::<Result<Vec<_>>>()?, self.samples.len())?
            }
            Operation::Case(branches) => self.first_of(branches, |open, (condition, value)| {
                let holds = condition.as_ref().map(|condition| open.condition(condition)).transpose()?;
                let taken = holds.map_or_else(|| open.active(), |holds| &is_true(&holds) & &open.active());
                Ok((open.only(&taken).value_for_each(value)?, taken))
            })?,
            Operation::Coalesce(values) => self.first_of(values, |open, value| {
                let value = open.value_for_each(value)?;
                let taken = &!value.nulls()?.values() & &open.active();
                Ok((value, taken))
            })?,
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

    /// For each sample, the value of the first of `branches` that it takes, and null if it takes none.
    ///
    /// `evaluate` gets the samples that are still open, and gives the branch's values and which samples take it.
    fn first_of<B>(
        &self,
        branches: &[B],
        evaluate: impl Fn(&Self, &B) -> Result<(Operand, BooleanBuffer)>,
    ) -> Result<Operand> {
        let (mut open, mut so_far) = (self.active(), self.nulls());
        for branch in branches {
            let (value, taken) = evaluate(&self.only(&open), branch)?;
            if taken.count_set_bits() > 0 {
                let (value, before) = mixable(&value, &so_far)?;
                open = &open & &!&taken;
                so_far = Operand { array: zip(&taken.into(), &value.array, &before.array)?, ..value };
            }
        }
        Ok(so_far)
    }

    fn value_for_each(&self, node: &Node) -> Result<Operand> {
        if self.active().count_set_bits() == 0 {
            return Ok(self.nulls());
        }
        self.value(node)?.for_each_of(self.samples.len())
    }

    fn active(&self) -> BooleanBuffer {
        self.skipped
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_set(self.samples.len()), |skipped| !skipped.values())
    }

    fn only(&self, active: &BooleanBuffer) -> Self {
        Self { skipped: Some((!active).into()), ..*self }
    }

    fn nulls(&self) -> Operand {
        Operand::column(Arc::new(NullArray::new(self.samples.len())))
    }

    fn placed(&self, error: Error, node: &Node) -> Error {
        error.at(format!("{}, in `{}`", self.flag, node.text))
    }
}

pub(super) fn is_true(truths: &BooleanArray) -> BooleanBuffer {
    truths.nulls().map_or_else(|| truths.values().clone(), |valid| truths.values() & valid.inner())
}

pub(super) fn compared(comparison: Comparison, a: &Operand, b: &Operand) -> Result<Operand> {
    let compare = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    let longer = if a.is_scalar { b } else { a };
    let of_one_kind = |a: &Operand, b: &Operand| {
        Ok(longer.with(Arc::new(match comparable(a, b)? {
            Some((a, b)) => compare(&a, &b)?,
            None => BooleanArray::new_null(longer.array.len()),
        })))
    };
    a.by_kind(&|a| b.by_kind(&|b| of_one_kind(a, b)))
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
        b = b.with(nullif(&b.array, &is_zero)?);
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
    }
}
