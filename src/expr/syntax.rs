//! The one parser of expressions and of column paths.
//!
//! A path has two spellings. `a.0.b` counts items from 0, and `a[1].b` from 1 as SQL does. Both
//! become the *dotted* form `a.0.b`, which [`super::select`] follows into the data.

use sqlparser::ast::{AccessExpr, Expr, Spanned, Subscript, Value};
use sqlparser::dialect::DuckDbDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::base::error::{Error, Result};

/// Deeper expressions would exhaust the stack. `IN` takes any number of values.
const MOST_TOKENS_OUTSIDE_LISTS: usize = 1000;
const DEEPEST_NESTING: usize = 30;
const SYNTAX: &str = "it takes comparisons, AND, OR, NOT, IN, BETWEEN, IS NULL, LIKE, arithmetic, CAST, CASE, functions such as length() and paths such as meta.url; text goes in single quotes";

/// The dotted form of `text`, if that is a path with brackets or quotes.
pub(super) fn dotted(text: &str) -> Option<String> {
    let sql = text.contains(['[', '"']).then_some(Sql { text, flag: "a path" })?;
    sql.path(&sql.parse().ok()?).ok()?
}

pub(super) struct Sql<'a> {
    pub text: &'a str,
    /// The flag that gave it, which errors name.
    pub flag: &'static str,
}

impl Sql<'_> {
    pub fn parse(&self) -> Result<Expr> {
        let tokens = Tokenizer::new(&DuckDbDialect {}, self.text).tokenize_with_location();
        let tokens = tokens.map_err(|error| self.syntax_error(&error.into()))?;
        let is_listed = |token: &&Token| {
            matches!(
                token,
                Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
            )
        };
        if tokens.iter().map(|token| &token.token).filter(|token| !is_listed(token)).count()
            > MOST_TOKENS_OUTSIDE_LISTS
        {
            return Err(Error::usage("the expression is too long")
                .at(self.flag)
                .with_help("IN takes any number of values"));
        }
        let parser = Parser::new(&DuckDbDialect {}).with_recursion_limit(DEEPEST_NESTING);
        let mut parser = parser.with_tokens_with_locations(quote_numbered_steps(tokens));
        let expression = parser.parse_expr().map_err(|error| self.syntax_error(&error))?;
        let next = parser.peek_token();
        if next.token != Token::EOF {
            let place = Some((next.span.start.line, next.span.start.column));
            return Err(
                self.error(place, &format!("expected the end or an operator, found `{}`", next.token))
            );
        }
        Ok(expression)
    }

    /// The parser gives the place only as part of its message.
    fn syntax_error(&self, error: &ParserError) -> Error {
        let message = match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => message,
            ParserError::RecursionLimitExceeded => {
                return self.error(Some((1, 1)), "the expression is nested too deeply");
            }
        };
        let (cause, place) = message.rsplit_once(" at Line: ").unwrap_or((message, ""));
        let place = place
            .split_once(", Column: ")
            .and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
        self.error(
            place,
            &cause
                .replace("Expected:", "expected")
                .replace("found: EOF", "found the end")
                .replace("found:", "found"),
        )
    }

    /// An error at this line and column, counted from 1, or else at the end.
    fn error(&self, place: Option<(u64, u64)>, cause: &str) -> Error {
        let (mut line, mut column) = (1, 1);
        let before = self.text.chars().take_while(|character| {
            let is_before = place.is_none_or(|place| (line, column) < place);
            (line, column) = if *character == '\n' { (line + 1, 1) } else { (line, column + 1) };
            is_before
        });
        let before: String = before.collect();
        let marked = format!("{before}>>>{}", &self.text[before.len()..]);
        let place = format!("{}, at character {}", self.flag, before.chars().count() + 1);
        Error::usage(format!("{cause}: {marked}")).at(place).with_help(SYNTAX)
    }

    /// An error that points at `expression`.
    pub fn refuse(&self, expression: &Expr, cause: &str) -> Error {
        let start = expression.span().start;
        self.error(Some((start.line, start.column)), cause)
    }

    /// `a.b['c'][1]` as `a.b.c.0`, if the expression is a path.
    pub fn path(&self, expression: &Expr) -> Result<Option<String>> {
        let (root, steps) = match expression {
            Expr::Identifier(name) => return Ok(Some(name.value.clone())),
            Expr::CompoundIdentifier(names) => {
                return Ok(Some(names.iter().map(|name| name.value.as_str()).collect::<Vec<_>>().join(".")));
            }
            Expr::CompoundFieldAccess { root, access_chain } => (root, access_chain),
            _ => return Ok(None),
        };
        let step = |step: &AccessExpr| match step {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.value.clone()),
            AccessExpr::Subscript(Subscript::Index { index: Expr::Value(value) }) => match &value.value {
                Value::SingleQuotedString(key) => Some(key.clone()),
                Value::Number(digits, _) => Some(digits.parse::<u64>().ok()?.checked_sub(1)?.to_string()),
                _ => None,
            },
            _ => None,
        };
        let steps =
            std::iter::once(self.path(root)?).chain(steps.iter().map(step)).collect::<Option<Vec<_>>>();
        let steps = steps.ok_or_else(|| {
            self.refuse(expression, "a step of a path is a name, or the number of an item from 1")
        })?;
        Ok(Some(steps.join(".")))
    }
}

/// SQL reads `a.0` as a name and the number 0.0, so this turns it into `a."0"`.
fn quote_numbered_steps(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let takes_a_step = |previous: &TokenWithSpan| match &previous.token {
        Token::Word(word) => {
            !matches!(word.keyword, Keyword::AND | Keyword::OR | Keyword::NOT | Keyword::BETWEEN)
        }
        token => *token == Token::RBracket,
    };
    let mut quoted = Vec::with_capacity(tokens.len());
    for token in tokens {
        if let Token::Number(number, false) = &token.token
            && let Some(step) = number.strip_prefix('.')
            && quoted.last().is_some_and(takes_a_step)
        {
            let step = [Token::Period, Token::make_word(step, Some('"'))];
            quoted.extend(step.map(|step| TokenWithSpan::new(step, token.span)));
        } else {
            quoted.push(token);
        }
    }
    quoted
}
