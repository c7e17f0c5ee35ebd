//! From a column of messages or tools to the values that a template sees.

use jiter::{Jiter, NumberFloat, Peek};
use minijinja::Value;
use minijinja::value::ValueKind;
use shardctl_format::limits::MAX_JSON_DEPTH;
use shardctl_format::{JsonWriter, Kind};

use crate::base::error::{Error, Result};
use crate::expr::select::Values;

/// A column of any type, read as JSON.
pub(crate) struct JsonColumn {
    writer: JsonWriter,
    /// A struct has each field in every row, and null where the row had none. Templates ask whether a
    /// message has a key such as `tool_calls`, so those nulls are left out again.
    drops_nulls: bool,
}

impl JsonColumn {
    pub fn new(values: &Values) -> Result<Self> {
        let drops_nulls = values.column.any(&|part| part.kind == Kind::Struct);
        Ok(Self { writer: JsonWriter::values(&values.column, &values.array)?, drops_nulls })
    }

    /// The list of objects in `row`, which may also be a string of JSON. Each string in it goes through `on_text`.
    pub(super) fn objects(
        &self,
        row: usize,
        what: &str,
        on_text: &mut dyn FnMut(&str) -> Value,
    ) -> Result<Option<Vec<Value>>> {
        let mut json = Vec::new();
        self.writer.write(row, &mut json);
        if let Ok(inner) = serde_json::from_slice::<String>(&json) {
            json = if inner.is_empty() { "null".into() } else { inner.into() };
        }
        let mut parser = Parser { jiter: Jiter::new(&json).with_allow_inf_nan(), column: self, on_text };
        let not_a_list = || Error::data(format!("the {what} are not a list of objects"));
        let value = parser.document().map_err(|cause| {
            Error::data(format!("the {what} are neither a list nor its JSON text: {cause}"))
        })?;
        match value.kind() {
            ValueKind::None => Ok(None),
            ValueKind::Seq => {
                let object = |item: Value| (item.kind() == ValueKind::Map).then_some(item);
                value
                    .try_iter()
                    .into_iter()
                    .flatten()
                    .map(object)
                    .collect::<Option<_>>()
                    .ok_or_else(not_a_list)
                    .map(Some)
            }
            _ => Err(not_a_list()),
        }
    }
}

type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

/// Keeps the order of keys and the exact value of numbers, since a template may print both.
struct Parser<'a> {
    jiter: Jiter<'a>,
    column: &'a JsonColumn,
    on_text: &'a mut dyn FnMut(&str) -> Value,
}

impl Parser<'_> {
    fn document(&mut self) -> Parsed<Value> {
        let value = self.value(0)?;
        self.jiter.finish()?;
        Ok(value)
    }

    fn value(&mut self, depth: usize) -> Parsed<Value> {
        Ok(match self.jiter.peek()? {
            _ if depth > MAX_JSON_DEPTH => return Err("it is nested too deeply".into()),
            Peek::Null => self.jiter.known_null()?.into(),
            peek @ (Peek::True | Peek::False) => self.jiter.known_bool(peek)?.into(),
            Peek::String => (self.on_text)(self.jiter.known_str()?),
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), self.jiter.known_array()?);
                while next.is_some() {
                    items.push(self.value(depth + 1)?);
                    next = self.jiter.array_step()?;
                }
                items.into()
            }
            Peek::Object => {
                let (mut members, mut next) =
                    (Vec::new(), self.jiter.known_object()?.map(&mut *self.on_text));
                while let Some(key) = next {
                    let value = self.value(depth + 1)?;
                    if !(self.column.drops_nulls && value.is_none()) {
                        members.push((key, value));
                    }
                    next = self.jiter.next_key()?.map(&mut *self.on_text);
                }
                Value::from_pairs(members)
            }
            peek => {
                let digits = self.jiter.known_number_bytes(peek)?;
                match str::from_utf8(digits)?.parse::<i128>() {
                    Ok(integer) => i64::try_from(integer).map_or(integer.into(), Value::from),
                    Err(_) => {
                        NumberFloat::from_bytes(digits, true).map_err(|error| error.to_string())?.0.into()
                    }
                }
            }
        })
    }
}
