//! `--where`: a SQL condition on each sample, with SQL's rules for nulls.

mod cast;
mod evaluate;
mod kinds;
mod parse;
mod stored;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::DataType;
use shardctl_format::Samples;

use crate::base::error::Result;

/// A condition that has been parsed.
#[derive(Clone)]
pub(crate) struct Filter {
    condition: Node,
    /// The values that it reads, with dots between the steps.
    pub paths: Vec<String>,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        parse::filter(text)
    }

    /// True for each sample that is kept, and false or null for the others.
    pub fn apply(&self, samples: &Samples) -> Result<BooleanArray> {
        evaluate::Evaluator { samples }.condition(&self.condition)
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
    Call(Function, Box<Node>),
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
    Regex,
}

#[derive(Clone, Copy)]
enum Function {
    Length,
    Lower,
    Upper,
    Trim,
}
