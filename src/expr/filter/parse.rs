//! From a parsed SQL expression to the few operations that a filter has.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, NullArray, StringArray,
};
use arrow_schema::DataType;
use regex::Regex;
use sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget,
    UnaryOperator, Value,
};

use super::regexp::from_re2;
use super::{Arithmetic, Comparison, Filter, Function, Matching, Node, Operation};
use crate::base::error::Result;
use crate::expr::syntax::Sql;

/// Every function, as a message shows it.
const FUNCTIONS: [&str; 19] = [
    "abs(number)",
    "coalesce(value, ...)",
    "contains(text, 'part')",
    "ends_with(text, 'part')",
    "hash(value, ...)",
    "length(value)",
    "line_count(text)",
    "list_contains(list, value)",
    "lower(text)",
    "regexp_count(text, 'pattern')",
    "regexp_extract(text, 'pattern'[, group])",
    "regexp_matches(text, 'pattern')",
    "replace(text, from, to)",
    "round(number[, digits])",
    "starts_with(text, 'part')",
    "substr(text, start[, length])",
    "trim(text)",
    "upper(text)",
    "word_count(text)",
];

pub(super) fn filter(flag: &'static str, text: &str) -> Result<Filter> {
    let mut translator =
        Translator { sql: Sql { text, flag }, paths: Vec::new(), mentions: 0, constant: None };
    let condition = translator.node(&translator.sql.parse()?)?;
    let Translator { paths, constant, .. } = translator;
    let constant = constant.or_else(|| paths.is_empty().then(|| condition.text.clone()));
    Ok(Filter { condition, paths, constant, flag })
}

struct Translator<'a> {
    sql: Sql<'a>,
    paths: Vec<String>,
    /// How many times a path has been named so far.
    mentions: usize,
    constant: Option<String>,
}

impl Translator<'_> {
    fn boxed(&mut self, expression: &Expr) -> Result<Box<Node>> {
        self.node(expression).map(Box::new)
    }

    fn nodes<'a>(&mut self, expressions: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Node>> {
        expressions.into_iter().map(|expression| self.node(expression)).collect()
    }

    fn node(&mut self, expression: &Expr) -> Result<Node> {
        use Function::{ListContains, RegexpMatches};
        use Operation::{All, Any, Call, Compare, IsNull, Literal, Match, Not};
        let before = self.mentions;
        let node = self.translate(expression)?;
        let is_condition = matches!(
            node.operation,
            All(_)
                | Any(_)
                | Compare(..)
                | IsNull(_)
                | Match(..)
                | Not(_)
                | Call(ListContains | RegexpMatches(_), _)
        );
        let constant = match &node.operation {
            _ if is_condition && self.mentions == before => Some(&node),
            // As in `... OR TRUE`.
            Any(options) => options.iter().find(|option| matches!(option.operation, Literal(_))),
            _ => None,
        };
        self.constant = self.constant.take().or_else(|| Some(constant?.text.clone()));
        Ok(node)
    }

    fn translate(&mut self, expression: &Expr) -> Result<Node> {
        // Cut short, since every value of a long `IN` list holds a copy.
        let text: String = expression.to_string().chars().take(200).collect();
        let node = |operation| Node { operation, text: text.clone() };
        let unless = |negated: bool, operation| {
            if negated { Operation::Not(Box::new(node(operation))) } else { operation }
        };
        if let Some(path) = self.sql.path(expression)? {
            self.mentions += 1;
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
                Operation::Call(Function::Trim, vec![self.node(expr)?])
            }
            Expr::Substring { expr, substring_from: Some(start), substring_for: length, .. } => {
                let arguments = [expr, start].into_iter().chain(length).map(|argument| &**argument);
                Operation::Call(Function::Substr, self.nodes(arguments)?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut branches = Vec::new();
                for CaseWhen { condition, result } in conditions {
                    let condition = match operand {
                        Some(value) => node(Operation::Compare(
                            Comparison::Equal,
                            self.boxed(value)?,
                            self.boxed(condition)?,
                        )),
                        None => self.node(condition)?,
                    };
                    branches.push((Some(condition), self.node(result)?));
                }
                branches.extend(self.nodes(else_result.as_deref())?.into_iter().map(|value| (None, value)));
                Operation::Case(branches)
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
        let (function, values) = match (name.as_str(), &arguments[..]) {
            ("contains", [value, part]) => return matching(Matching::Contains, value, part),
            ("starts_with", [value, part]) => return matching(Matching::StartsWith, value, part),
            ("ends_with", [value, part]) => return matching(Matching::EndsWith, value, part),
            ("coalesce", [_, ..]) => return Ok(Operation::Coalesce(self.nodes(arguments)?)),
            ("length" | "len" | "char_length", [_]) => (Function::Length, 1),
            ("lower", [_]) => (Function::Lower, 1),
            ("upper", [_]) => (Function::Upper, 1),
            ("word_count", [_]) => (Function::WordCount, 1),
            ("line_count", [_]) => (Function::LineCount, 1),
            ("replace", [_, _, _]) => (Function::Replace, 3),
            // It was released with `\w` and the like for all of Unicode, and the same condition must keep the same samples.
            ("regexp_matches", [_, pattern]) => {
                (Function::RegexpMatches(self.regex(pattern, str::to_owned)?), 1)
            }
            ("regexp_count", [_, pattern]) => (Function::RegexpCount(self.regex(pattern, from_re2)?), 1),
            ("regexp_extract", [_, pattern, group @ ..]) if group.len() <= 1 => {
                let regex = self.regex(pattern, from_re2)?;
                let number = usize::try_from(self.integer_or_zero(group)?).ok();
                let number = number.filter(|number| *number < regex.captures_len());
                let number =
                    number.ok_or_else(|| self.sql.refuse(group[0], "the pattern has no such group"))?;
                (Function::RegexpExtract(regex, number), 1)
            }
            ("abs", [_]) => (Function::Abs, 1),
            ("round", [_, digits @ ..]) if digits.len() <= 1 => {
                (Function::Round(self.integer_or_zero(digits)?), 1)
            }
            ("list_contains", [_, _]) => (Function::ListContains, 2),
            ("hash", [_, ..]) => (Function::Hash, arguments.len()),
            _ => {
                let name_of = |call: &'static str| call.split('(').next().unwrap_or(call);
                let cause = match FUNCTIONS.iter().find(|call| name_of(call) == name) {
                    Some(call) => format!("expected {call}"),
                    None => {
                        format!("there is no such function (there are {})", FUNCTIONS.map(name_of).join(", "))
                    }
                };
                return Err(self.sql.refuse(expression, &cause));
            }
        };
        Ok(Operation::Call(function, self.nodes(arguments.into_iter().take(values))?))
    }

    fn regex(&self, pattern: &Expr, translate: fn(&str) -> String) -> Result<Regex> {
        Regex::new(&translate(&self.text_of(pattern)?)).map_err(|error| {
            // The lines before the last repeat the pattern.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.sql.refuse(pattern, &format!("this is not a regular expression ({cause})"))
        })
    }

    /// The value of a last argument that may be left out.
    fn integer_or_zero(&self, rest: &[&Expr]) -> Result<i64> {
        rest.first().map_or(Ok(0), |last| {
            last.to_string()
                .parse()
                .map_err(|_| self.sql.refuse(last, "expected a whole number, written out"))
        })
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
