//! `--schema`: casts that change no value.
//!
//! Every type has a JSON form, the one that `cat` prints. A value is cast by reading that form as
//! the wanted type, so one set of rules serves every input.

mod scalars;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, FixedSizeListArray, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use jiter::{Jiter, Peek};
use shardctl_format::{Column, JsonWriter, Kind, Samples, Schema};

use crate::base::batch::Batch;
use crate::base::error::{Error, Result};
use crate::base::text::shortened;

/// The rows that do not fit their types, each with the reason.
pub(super) type Misfits = BTreeMap<usize, Error>;

/// Casts the columns of `batch` that `schema` names. What the misfits then hold means nothing.
pub(super) fn cast(batch: &mut Batch, schema: &Schema) -> Result<Misfits> {
    let (records, mut misfits) = (batch.records.clone(), Misfits::new());
    for (field, array) in records.schema_ref().fields().iter().zip(records.columns()) {
        let Some(to) = schema.column(field.name()) else { continue };
        let (from, plain) = (Column::from_arrow(field)?, to.plain());
        let array = if from.plain() == plain {
            (field.as_ref().clone(), array.clone())
        } else {
            let (writer, nulls) = (JsonWriter::values(&from, array)?, array.logical_nulls());
            let texts = (0..array.len()).map(|row| {
                let mut text = Vec::new();
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    writer.write(row, &mut text);
                }
                Value::new(row, String::from_utf8_lossy(&text).into_owned())
            });
            let mut caster = Caster { column: to, misfits: &mut misfits };
            (plain.to_arrow(), caster.array(texts.collect(), Some(&from.plain()), &plain)?)
        };
        let (samples, _) =
            Samples::from_batch(&Batch::from_columns(vec![array], records.num_rows())?.records)?;
        let wanted = Schema::new(vec![to.clone()])?;
        batch.set_column(to.to_arrow(), samples.to_batch(&wanted, &wanted.to_arrow())?.column(0).clone())?;
    }
    Ok(misfits)
}

/// `batch` with the types of `schema`. The error blames the first row that does not fit them.
pub(crate) fn cast_or_blame(batch: &Batch, schema: &Schema) -> Result<Batch> {
    let mut batch = batch.clone();
    match cast(&mut batch, schema)?.pop_first() {
        Some((row, error)) => {
            Err(Error::bad_row(row, error.cause()).with_help("--schema can give the column a wider type"))
        }
        None => Ok(batch),
    }
}

/// A value as JSON text, or a null, and the row that it is part of.
#[derive(Clone)]
struct Value {
    row: usize,
    json: Option<String>,
}

impl Value {
    fn new(row: usize, json: impl AsRef<str> + Into<String>) -> Self {
        Self { row, json: (!matches!(json.as_ref().trim_ascii(), "" | "null")).then(|| json.into()) }
    }
}

/// What a JSON string holds, or any other value as it is written.
fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with('"') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(json.into())
    }
}

/// The members of an object, or the items of an array without keys. Either may lie in a string.
fn members(json: &str, row: usize) -> Option<(Peek, Vec<(String, Value)>)> {
    let text = unquoted(json)?;
    let (mut jiter, mut members) = (Jiter::new(text.as_bytes()).with_allow_inf_nan(), Vec::new());
    let outer = jiter.peek().ok()?;
    let mut next = match outer {
        Peek::Object => jiter.known_object().ok()?.map(str::to_owned),
        Peek::Array => jiter.known_array().ok()?.map(|_| String::new()),
        _ => return None,
    };
    while let Some(key) = next {
        let (peek, start) = (jiter.peek().ok()?, jiter.current_index());
        jiter.known_skip(peek).ok()?;
        members.push((key, Value::new(row, &text[start..jiter.current_index()])));
        next = match outer {
            Peek::Object => jiter.next_key().ok()?.map(str::to_owned),
            _ => jiter.array_step().ok()?.map(|_| String::new()),
        };
    }
    jiter.finish().ok().map(|()| (outer, members))
}

fn items(json: &str, row: usize) -> Option<Vec<Value>> {
    let (outer, members) = members(json, row)?;
    (outer == Peek::Array).then(|| members.into_iter().map(|(_, item)| item).collect())
}

/// The keys and values of a map, which is written as an object or as a list of pairs.
fn entries(json: &str, row: usize) -> Option<Vec<[Value; 2]>> {
    let (outer, members) = members(json, row)?;
    let entry = |(key, value): (String, Value)| match outer {
        Peek::Object => Some([Value::new(row, serde_json::Value::from(key).to_string()), value]),
        _ => <[Value; 2]>::try_from(items(&value.json?, row)?).ok().filter(|[key, _]| key.json.is_some()),
    };
    members.into_iter().map(entry).collect()
}

struct Caster<'a> {
    column: &'a Column,
    misfits: &'a mut Misfits,
}

impl Caster<'_> {
    fn refuse(&mut self, value: &Value) {
        let json = value.json.as_deref().unwrap_or("null");
        let shown = shortened(json, 60);
        let column = self.column;
        self.misfits.entry(value.row).or_insert_with(|| {
            Error::data(format!("column `{}`: {shown} does not fit {column}", column.name))
        });
    }

    /// What `read` makes of each value. One that it makes nothing of is a misfit.
    fn each<T>(&mut self, values: &[Value], read: impl Fn(&str, usize) -> Option<T>) -> Vec<Option<T>> {
        let one = |value: &Value| {
            let read = read(value.json.as_ref()?, value.row);
            if read.is_none() {
                self.refuse(value);
            }
            read
        };
        values.iter().map(one).collect()
    }

    /// `values` in the plain type `to`. `from` is the plain type that they had, if it is known.
    fn array(&mut self, mut values: Vec<Value>, from: Option<&Column>, to: &Column) -> Result<ArrayRef> {
        if from.is_some_and(|from| misreads_bytes(from, to)) {
            values.iter().filter(|value| value.json.is_some()).for_each(|value| self.refuse(value));
            values.iter_mut().for_each(|value| value.json = None);
        }
        let from_list = from.filter(|from| matches!(from.kind, Kind::List | Kind::FixedSizeList(_)));
        let from_item = from_list.map(|list| &list.children[0]);
        Ok(match to.data_type() {
            DataType::List(item) => {
                let (offsets, items, nulls) = flatten(self.each(&values, items));
                Arc::new(ListArray::try_new(
                    item,
                    offsets,
                    self.array(items, from_item, &to.children[0])?,
                    nulls,
                )?)
            }
            DataType::FixedSizeList(item, size) => {
                let length = usize::try_from(size).unwrap_or_default();
                let lists =
                    self.each(&values, |json, row| items(json, row).filter(|items| items.len() == length));
                let (nulls, items) = (nulls(&lists), filled(lists, length).flatten().collect());
                let items = self.array(items, from_item, &to.children[0])?;
                Arc::new(FixedSizeListArray::try_new_with_length(item, size, items, nulls, values.len())?)
            }
            DataType::Struct(fields) => {
                let objects = self.each(&values, |json, row| in_field_order(json, row, to));
                let nulls = nulls(&objects);
                let children = self.children(filled(objects, fields.len()).collect(), from, to)?;
                Arc::new(StructArray::try_new_with_length(fields, children, nulls, values.len())?)
            }
            DataType::Map(field, sorted) => {
                let from_pair = from.filter(|from| is_map(from)).map(|map| &map.children[0]);
                self.map(&values, (field, sorted), from_pair, &to.children[0])?
            }
            // TFRecord has lists alone, so a list of one item stands for that item.
            _ if from_list.is_some() && to.kind != Kind::Json => {
                let only = self.each(&values, |json, row| <[Value; 1]>::try_from(items(json, row)?).ok());
                self.array(
                    filled(only.into_iter().map(|only| only.map(Vec::from)).collect(), 1).flatten().collect(),
                    from_item,
                    to,
                )?
            }
            _ => self.scalars(&values, from, to)?,
        })
    }

    /// An array for each field of the struct `to`, from rows that have a value for each.
    fn children(
        &mut self,
        mut rows: Vec<Vec<Value>>,
        from: Option<&Column>,
        to: &Column,
    ) -> Result<Vec<ArrayRef>> {
        let child = |(position, field): (usize, &Column)| {
            let values =
                rows.iter_mut().map(|row| Value { row: row[position].row, json: row[position].json.take() });
            let from = from.and_then(|from| from.children.iter().find(|known| known.name == field.name));
            self.array(values.collect(), from, field)
        };
        to.children.iter().enumerate().map(child).collect()
    }

    fn map(
        &mut self,
        values: &[Value],
        (field, sorted): (arrow_schema::FieldRef, bool),
        from: Option<&Column>,
        pair: &Column,
    ) -> Result<ArrayRef> {
        let mut maps = self.each(values, entries);
        let fields = pair.children.iter().map(Column::to_arrow).collect();
        // A key cannot be null, so the rows whose keys do not fit are left out first.
        let keys = maps.iter().flatten().flatten().map(|[key, _]| key.clone()).collect();
        self.array(keys, from.map(|pair| &pair.children[0]), &pair.children[0])?;
        maps.iter_mut()
            .zip(values)
            .filter(|(_, value)| self.misfits.contains_key(&value.row))
            .for_each(|(map, _)| *map = None);
        let (offsets, pairs, nulls) = flatten(maps);
        let pairs = self.children(pairs.into_iter().map(Vec::from).collect(), from, pair)?;
        Ok(Arc::new(MapArray::try_new(
            field,
            offsets,
            StructArray::try_new(fields, pairs, None)?,
            nulls,
            sorted,
        )?))
    }
}

fn is_map(column: &Column) -> bool {
    matches!(column.data_type(), DataType::Map(..))
}

fn is_bytes(column: &Column) -> bool {
    matches!(column.data_type(), DataType::Binary | DataType::FixedSizeBinary(_))
}

/// Whether bytes in `from` would be taken for the base64 that stands for them in JSON.
fn misreads_bytes(from: &Column, to: &Column) -> bool {
    let keeps_track = match from.kind {
        _ if to.is_json() => true,
        _ if is_bytes(from) => is_bytes(to) || to.data_type() == DataType::Utf8,
        Kind::List | Kind::FixedSizeList(_) => !is_map(to),
        _ => std::mem::discriminant(&from.kind) == std::mem::discriminant(&to.kind),
    };
    !keeps_track && from.any(&is_bytes)
}

/// The members of an object, one for each field of the struct `to`. `None` if it has others.
fn in_field_order(json: &str, row: usize, to: &Column) -> Option<Vec<Value>> {
    let (_, members) = members(json, row).filter(|(outer, _)| *outer == Peek::Object)?;
    let mut values = vec![Value { row, json: None }; to.children.len()];
    for (key, value) in members {
        values[to.children.iter().position(|field| field.name == key)?] = value;
    }
    Some(values)
}

fn nulls<T>(values: &[Option<T>]) -> Option<NullBuffer> {
    Some(values.iter().map(Option::is_some).collect())
}

/// Each list, or `length` nulls in place of one that is null.
fn filled(lists: Vec<Option<Vec<Value>>>, length: usize) -> impl Iterator<Item = Vec<Value>> {
    lists.into_iter().map(move |list| list.unwrap_or_else(|| vec![Value { row: 0, json: None }; length]))
}

fn flatten<T>(lists: Vec<Option<Vec<T>>>) -> (OffsetBuffer<i32>, Vec<T>, Option<NullBuffer>) {
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let nulls = nulls(&lists);
    (offsets, lists.into_iter().flatten().flatten().collect(), nulls)
}
