//! `--where` and `--expect`: a SQL condition on each sample, with SQL's rules for nulls.

mod cast;
mod evaluate;
mod functions;
mod kinds;
mod parse;
mod regexp;
mod stored;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType;
use regex::Regex;
use shardctl_format::Samples;
pub(crate) use stored::BoundFilter;

use crate::base::error::Result;

/// A condition that has been parsed.
#[derive(Clone)]
pub(crate) struct Filter {
    condition: Node,
    /// The values that it reads, with dots between the steps.
    pub paths: Vec<String>,
    /// The first condition in it that names no column, and so is the same for every sample.
    pub constant: Option<String>,
    flag: &'static str,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        Self::of_flag("--where", text)
    }

    /// As [`Self::parse`], with errors that name another flag.
    pub fn of_flag(flag: &'static str, text: &str) -> Result<Self> {
        parse::filter(flag, text)
    }

    /// True for each sample that is kept, and false or null for the others.
    pub fn apply(&self, samples: &Samples) -> Result<BooleanArray> {
        evaluate::Evaluator { samples, flag: self.flag, skipped: None }.condition(&self.condition)
    }
}

/// A part of the expression, and how a message quotes it.
#[derive(Clone)]
struct Node {
    operation: Operation,
    text: String,
}

#[derive(Clone)]
enum Operation {
    Path(String),
    /// One value.
    Literal(ArrayRef),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    IsNull(Box<Node>),
    IsTrue(Box<Node>),
    Compare(Comparison, Box<Node>, Box<Node>),
    Arithmetic(Arithmetic, Box<Node>, Box<Node>),
    Match(Matching, Box<Node>, String),
    Call(Function, Vec<Node>),
    /// The value of the first branch whose condition is true. `ELSE` has no condition.
    Case(Vec<(Option<Node>, Node)>),
    Coalesce(Vec<Node>),
    Cast {
        value: Box<Node>,
        to: DataType,
        or_null: bool,
    },
}

#[derive(Clone, Copy)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy)]
enum Matching {
    Like,
    LikeInAnyCase,
    Contains,
    StartsWith,
    EndsWith,
}

/// An argument that must be a literal is part of the function.
#[derive(Clone)]
enum Function {
    Length,
    Lower,
    Upper,
    Trim,
    WordCount,
    LineCount,
    Substr,
    Replace,
    RegexpMatches(Regex),
    RegexpCount(Regex),
    /// With the number of the group.
    RegexpExtract(Regex, usize),
    Abs,
    /// With the digits after the point.
    Round(i64),
    ListContains,
    Hash,
}
