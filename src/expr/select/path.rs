//! Following a path into structs, maps, lists and JSON.

use std::sync::Arc;

use arrow_arith::boolean::is_not_null;
use arrow_array::cast::AsArray;
use arrow_array::{Array, StringArray, UInt64Array};
use arrow_select::take::take;
use arrow_select::zip::zip;
use jiter::{Jiter, JiterResult, Peek};
use shardctl_format::lists::{item_range, items};
use shardctl_format::{Column, JsonWriter, Kind};

use super::Values;
use crate::base::error::{Error, Result};
use crate::expr::syntax::dotted;

/// The ways to read `path` as a name and what follows it, the longest name first: a name may hold dots.
fn readings(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let splits = path.rmatch_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    [(path, None)].into_iter().chain(splits)
}

/// Follows a path in either spelling. A column may really be named `size[1]`, so that is tried first.
pub(super) fn find(columns: &[Values], path: &str) -> Result<Option<Values>> {
    let parsed = dotted(path).map(|dotted| among(columns, &dotted)).transpose()?;
    either(among(columns, path)?, parsed.flatten())
}

/// Follows a dotted path.
pub(super) fn among(fields: &[Values], path: &str) -> Result<Option<Values>> {
    follow(path, |name| Ok(fields.iter().find(|values| values.column.name == name).cloned()))
}

/// For each row, the first value that a reading of `path` leads to, whatever the other rows have.
fn follow(path: &str, named: impl Fn(&str) -> Result<Option<Values>>) -> Result<Option<Values>> {
    let mut found: Option<Values> = None;
    for (name, rest) in readings(path) {
        let next = match (named(name)?, rest) {
            (Some(outer), Some(rest)) => outer.inner(rest)?,
            (whole, _) => whole,
        };
        found = either(found, next)?;
    }
    Ok(found)
}

fn either(first: Option<Values>, second: Option<Values>) -> Result<Option<Values>> {
    match (first, second) {
        (Some(first), Some(second)) => first.or(&second).map(Some),
        (first, second) => Ok(first.or(second)),
    }
}

impl Values {
    fn inner(&self, path: &str) -> Result<Option<Self>> {
        if let Some(fields) = self.fields() {
            return among(&fields, path);
        }
        if self.column.is_json() {
            return self.inner_json(path);
        }
        follow(path, |step| self.item(step))
    }

    /// What each map has under the key `step`, or each list at that number.
    fn item(&self, step: &str) -> Result<Option<Self>> {
        let rows = || (0..self.array.len()).map(item_range(&self.array));
        let (column, items, picked): (_, _, UInt64Array) = if let Some(map) = self.array.as_map_opt()
            && let Some(keys) = map.keys().as_string_opt::<i32>()
        {
            let picked = rows().map(|mut row| Some(row.rfind(|item| keys.value(*item) == step)? as u64));
            (&self.column.children[0].children[1], map.values().clone(), picked.collect())
        } else if let (Kind::List | Kind::FixedSizeList(_), Ok(index)) = (&self.column.kind, step.parse()) {
            let picked = rows().map(|mut row| Some(row.nth(index)? as u64));
            (&self.column.children[0], items(&self.array), picked.collect())
        } else {
            return Ok(None);
        };
        if picked.null_count() == picked.len() {
            return Ok(None);
        }
        let column = Column::new(step, column.kind.clone(), column.children.clone());
        Ok(Some(Self { column, array: take(&items, &picked, None)? }))
    }

    /// These values, and those of `other` where these are null.
    fn or(&self, other: &Self) -> Result<Self> {
        if (self.array.data_type(), self.column.is_json())
            != (other.array.data_type(), other.column.is_json())
        {
            return self.to_json()?.or(&other.to_json()?);
        }
        let array = zip(&is_not_null(&self.array)?, &self.array, &other.array)?;
        Ok(Self { column: self.column.clone(), array })
    }

    fn to_json(&self) -> Result<Self> {
        let writer = JsonWriter::values(&self.column, &self.array)?;
        let text = |row| {
            let mut text = Vec::new();
            writer.write(row, &mut text);
            String::from_utf8(text).ok().filter(|text| text != "null")
        };
        let array = Arc::new((0..self.array.len()).map(text).collect::<StringArray>());
        Ok(Self { column: Column::new(&self.column.name, Kind::Json, Vec::new()), array })
    }

    fn inner_json(&self, path: &str) -> Result<Option<Self>> {
        let texts = self.array.as_string::<i32>().iter();
        let inner = texts.map(|text| text.map_or(Ok(None), |text| json_at(text, path)));
        let array: StringArray = inner.collect::<JiterResult<_>>().map_err(Error::data)?;
        let found = array.null_count() < array.len();
        Ok(found.then(|| Self { column: Column::new(path, Kind::Json, Vec::new()), array: Arc::new(array) }))
    }
}

/// The JSON text at `path` inside `text`.
fn json_at<'a>(text: &'a str, path: &str) -> JiterResult<Option<&'a str>> {
    let mut jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut found = None;
    // Reads the next value, and keeps it if its name starts the path.
    let mut visit = |jiter: &mut Jiter, rest: Option<&str>| -> JiterResult<()> {
        let peek = jiter.peek()?;
        let start = jiter.current_index();
        jiter.known_skip(peek)?;
        let value = &text[start..jiter.current_index()];
        match rest {
            Some("") => found = Some(value),
            Some(rest) if rest.starts_with('.') => found = json_at(value, &rest[1..])?.or(found),
            _ => {}
        }
        Ok(())
    };
    match jiter.peek()? {
        Peek::Object => {
            let mut next = jiter.known_object()?.map(|key| path.strip_prefix(key));
            while let Some(rest) = next {
                visit(&mut jiter, rest)?;
                next = jiter.next_key()?.map(|key| path.strip_prefix(key));
            }
        }
        Peek::Array => {
            let (mut more, mut index) = (jiter.known_array()?.is_some(), 0);
            while more {
                visit(&mut jiter, path.strip_prefix(&index.to_string()))?;
                (more, index) = (jiter.array_step()?.is_some(), index + 1);
            }
        }
        _ => {}
    }
    Ok(found)
}
