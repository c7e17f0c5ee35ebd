//! From a parsed SQL expression to the few operations that a filter has.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, NullArray, StringArray,
};
use arrow_schema::DataType;
use sqlparser::ast::{
    BinaryOperator, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
    Value,
};

use super::{Arithmetic, Comparison, Filter, Function, Matching, Node, Operation};
use crate::base::error::Result;
use crate::expr::syntax::Sql;

pub(super) fn filter(text: &str) -> Result<Filter> {
    let mut translator = Translator { sql: Sql(text), paths: Vec::new() };
    let condition = translator.node(&translator.sql.parse()?)?;
    Ok(Filter { condition, paths: translator.paths })
}

struct Translator<'a> {
    sql: Sql<'a>,
    paths: Vec<String>,
}

impl Translator<'_> {
    fn boxed(&mut self, expression: &Expr) -> Result<Box<Node>> {
        self.node(expression).map(Box::new)
    }

    fn node(&mut self, expression: &Expr) -> Result<Node> {
        // Cut short, since every value of a long `IN` list holds a copy.
        let text: String = expression.to_string().chars().take(200).collect();
        let node = |operation| Node { operation, text: text.clone() };
        let unless = |negated: bool, operation| {
            if negated { Operation::Not(Box::new(node(operation))) } else { operation }
        };
        if let Some(path) = self.sql.path(expression)? {
            if !self.paths.contains(&path) {
                self.paths.push(path.clone());
            }
            return Ok(node(Operation::Path(path)));
        }
        Ok(node(match expression {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                return self.node(inner);
            }
            Expr::Value(value) => Operation::Literal(self.literal(expression, &value.value)?),
            // `DATE '2020-01-01'`: text that is compared with a time is read as one anyway.
            Expr::TypedString(typed) => Operation::Literal(self.literal(expression, &typed.value.value)?),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Operation::Not(self.boxed(expr)?),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Expr::Value(value) if let Value::Number(digits, _) = &value.value => {
                    Operation::Literal(self.literal(expression, &Value::Number(format!("-{digits}"), false))?)
                }
                _ => {
                    let zero = node(Operation::Literal(Arc::new(Int64Array::from(vec![0]))));
                    Operation::Arithmetic(Arithmetic::Subtract, Box::new(zero), self.boxed(expr)?)
                }
            },
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Expr::IsNull(value) => Operation::IsNull(self.boxed(value)?),
            Expr::IsNotNull(value) => unless(true, Operation::IsNull(self.boxed(value)?)),
            Expr::IsTrue(value) | Expr::IsNotTrue(value) => {
                unless(matches!(expression, Expr::IsNotTrue(_)), Operation::IsTrue(self.boxed(value)?))
            }
            Expr::IsFalse(value) | Expr::IsNotFalse(value) => {
                let opposite = Box::new(node(Operation::Not(self.boxed(value)?)));
                unless(matches!(expression, Expr::IsNotFalse(_)), Operation::IsTrue(opposite))
            }
            Expr::In { expr, target: InTarget::List(values), negated, .. } => {
                let mut equal = |value| {
                    Ok(node(Operation::Compare(Comparison::Equal, self.boxed(expr)?, self.boxed(value)?)))
                };
                unless(*negated, Operation::Any(values.iter().map(&mut equal).collect::<Result<_>>()?))
            }
            Expr::Between { expr, negated, low, high } => {
                let low = Operation::Compare(Comparison::GreaterOrEqual, self.boxed(expr)?, self.boxed(low)?);
                let high = Operation::Compare(Comparison::LessOrEqual, self.boxed(expr)?, self.boxed(high)?);
                unless(*negated, Operation::All(vec![node(low), node(high)]))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let matching = if matches!(expression, Expr::Like { .. }) {
                    Matching::Like
                } else {
                    Matching::LikeInAnyCase
                };
                let escape = escape_char.as_deref().map(|escape| self.text_of(escape)).transpose()?;
                let pattern = with_backslash_escapes(
                    &self.text_of(pattern)?,
                    escape.and_then(|text| text.chars().next()),
                );
                unless(*negated, Operation::Match(matching, self.boxed(expr)?, pattern))
            }
            Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                Operation::Call(Function::Trim, self.boxed(expr)?)
            }
            Expr::Cast { kind, expr, data_type, format: None, .. } => {
                let to = match data_type.to_string().to_ascii_uppercase().as_str() {
                    "INT" | "INTEGER" | "BIGINT" => DataType::Int64,
                    "DOUBLE" | "FLOAT" | "REAL" => DataType::Float64,
                    "TEXT" | "VARCHAR" | "STRING" => DataType::Utf8,
                    "BOOL" | "BOOLEAN" => DataType::Boolean,
                    _ => {
                        return Err(self
                            .sql
                            .refuse(expression, "a cast is to BIGINT, DOUBLE, TEXT or BOOLEAN"));
                    }
                };
                Operation::Cast {
                    value: self.boxed(expr)?,
                    to,
                    or_null: matches!(kind, CastKind::TryCast | CastKind::SafeCast),
                }
            }
            Expr::Function(function) => self.call(expression, function)?,
            _ => return Err(self.sql.refuse(expression, "this is not something that a filter can do")),
        }))
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Operation> {
        let (a, b) = (self.boxed(left)?, self.boxed(right)?);
        Ok(match operator {
            BinaryOperator::And => Operation::All(vec![*a, *b]),
            BinaryOperator::Or => Operation::Any(vec![*a, *b]),
            BinaryOperator::Eq => Operation::Compare(Comparison::Equal, a, b),
            BinaryOperator::NotEq => Operation::Compare(Comparison::NotEqual, a, b),
            BinaryOperator::Lt => Operation::Compare(Comparison::Less, a, b),
            BinaryOperator::LtEq => Operation::Compare(Comparison::LessOrEqual, a, b),
            BinaryOperator::Gt => Operation::Compare(Comparison::Greater, a, b),
            BinaryOperator::GtEq => Operation::Compare(Comparison::GreaterOrEqual, a, b),
            BinaryOperator::Plus => Operation::Arithmetic(Arithmetic::Add, a, b),
            BinaryOperator::Minus => Operation::Arithmetic(Arithmetic::Subtract, a, b),
            BinaryOperator::Multiply => Operation::Arithmetic(Arithmetic::Multiply, a, b),
            BinaryOperator::Divide => Operation::Arithmetic(Arithmetic::Divide, a, b),
            BinaryOperator::Modulo => Operation::Arithmetic(Arithmetic::Remainder, a, b),
            other => return Err(self.sql.refuse(right, &format!("a filter has no operator `{other}`"))),
        })
    }

    fn call(&mut self, expression: &Expr, function: &sqlparser::ast::Function) -> Result<Operation> {
        let listed = if let FunctionArguments::List(list) = &function.args { &list.args[..] } else { &[] };
        let plain = |argument| {
            if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) = argument {
                Some(value)
            } else {
                None
            }
        };
        let arguments: Vec<&Expr> = listed.iter().map(plain).collect::<Option<_>>().unwrap_or_default();
        let name = function.name.to_string().to_ascii_lowercase();
        let mut matching = |matching, value, pattern| {
            Ok(Operation::Match(matching, self.boxed(value)?, self.text_of(pattern)?))
        };
        match (name.as_str(), &arguments[..]) {
            ("contains", [value, part]) => matching(Matching::Contains, value, part),
            ("starts_with", [value, part]) => matching(Matching::StartsWith, value, part),
            ("ends_with", [value, part]) => matching(Matching::EndsWith, value, part),
            ("regexp_matches", [value, pattern]) => {
                let tried = arrow_string::regexp::regexp_is_match_scalar(
                    &StringArray::from(vec![""]),
                    &self.text_of(pattern)?,
                    None,
                );
                tried.map_err(|_| self.sql.refuse(pattern, "this is not a regular expression"))?;
                Ok(Operation::Match(Matching::Regex, self.boxed(value)?, self.text_of(pattern)?))
            }
            ("length" | "len" | "char_length", [value]) => {
                Ok(Operation::Call(Function::Length, self.boxed(value)?))
            }
            ("lower", [value]) => Ok(Operation::Call(Function::Lower, self.boxed(value)?)),
            ("upper", [value]) => Ok(Operation::Call(Function::Upper, self.boxed(value)?)),
            _ => {
                let known = "length, lower, upper and trim take one value, and contains, starts_with, ends_with and regexp_matches two";
                Err(self.sql.refuse(expression, &format!("there is no such function ({known})")))
            }
        }
    }

    fn text_of(&self, expression: &Expr) -> Result<String> {
        match expression {
            Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => Ok(text.clone()),
            _ => Err(self.sql.refuse(expression, "expected text in single quotes")),
        }
    }

    fn literal(&self, expression: &Expr, value: &Value) -> Result<ArrayRef> {
        Ok(match value {
            Value::Null => Arc::new(NullArray::new(1)),
            Value::Boolean(value) => Arc::new(BooleanArray::from(vec![*value])),
            Value::SingleQuotedString(text) => Arc::new(StringArray::from(vec![text.as_str()])),
            Value::Number(digits, _) => number(&digits.replace('_', ""))
                .ok_or_else(|| self.sql.refuse(expression, "this is not a number"))?,
            _ => return Err(self.sql.refuse(expression, "expected a number, or text in single quotes")),
        })
    }
}

/// An integer, else a decimal with all the digits, else a float.
fn number(digits: &str) -> Option<ArrayRef> {
    if let Ok(integer) = digits.parse::<i64>() {
        return Some(Arc::new(Int64Array::from(vec![integer])));
    }
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exact = format!("{whole}{fraction}")
        .parse::<i128>()
        .ok()
        .zip(i8::try_from(fraction.len()).ok())
        .filter(|_| digits.len() <= 38);
    match exact.and_then(|(value, scale)| {
        Decimal128Array::from(vec![value]).with_precision_and_scale(38, scale).ok()
    }) {
        Some(decimal) => Some(Arc::new(decimal)),
        None => Some(Arc::new(Float64Array::from(vec![digits.parse::<f64>().ok()?]))),
    }
}

/// Arrow's patterns always escape with a backslash, and SQL's only with what `ESCAPE` names.
fn with_backslash_escapes(pattern: &str, escape: Option<char>) -> String {
    let (mut translated, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                translated.extend(['\\', characters.next().unwrap_or(character)])
            }
            '\\' => translated.push_str("\\\\"),
            _ => translated.push(character),
        }
    }
    translated
}
