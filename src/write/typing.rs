//! The schema of a run, which widens as its samples come.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::DataType;
use shardctl_format::{Column, Kind, Schema};

use super::journal::Progress;
use super::{Prepared, check_extension};
use crate::base::error::Result;
use crate::dataset::meanings::Meanings;

pub(super) struct Typing {
    /// The schema of the version that is appended to.
    base: Option<Schema>,
    /// The columns that an append may turn into JSON text.
    pub declared_json: Vec<String>,
    meanings: Meanings,
    /// The schema of the latest batch and its columns without a value. Most batches have the same.
    latest: Option<(Schema, BTreeSet<String>)>,
}

impl Typing {
    pub fn new(base: Option<&Schema>, progress: &Progress) -> Result<Self> {
        let mut meanings = Meanings::default();
        base.into_iter().chain(progress.schema.as_deref()).try_for_each(|schema| meanings.add(schema))?;
        Ok(Self { base: base.cloned(), declared_json: Vec::new(), meanings, latest: None })
    }

    /// Widens the schema in `progress` so that it holds `batch` too.
    pub fn widen(&mut self, progress: &mut Progress, batch: &Prepared) -> Result<()> {
        if self
            .latest
            .as_ref()
            .is_some_and(|(schema, unfilled)| (schema, unfilled) == (&batch.schema, &batch.unfilled))
        {
            return Ok(());
        }
        self.meanings.add(&batch.schema)?;
        let (mut later, mut unfilled) = (batch.schema.clone(), batch.unfilled.clone());
        self.base.iter().for_each(|base| give_way(&mut later, &unfilled, base));
        let joined = match progress.schema.as_deref().cloned() {
            Some(mut known) => {
                give_way(&mut later, &unfilled, &known_with_values(&known, &progress.unfilled));
                give_way(&mut known, &progress.unfilled, &later);
                unfilled.retain(|name| known.column(name).is_none() || progress.unfilled.contains(name));
                unfilled
                    .extend(progress.unfilled.iter().filter(|name| later.column(name).is_none()).cloned());
                if known == later { known } else { known.join(&later)? }
            }
            None => later,
        };
        if progress.schema.as_deref() != Some(&joined) {
            if let Some(base) = &self.base {
                let mut undeclared = joined.clone();
                undeclared.columns.retain(|column| !self.declared_json.contains(&column.name));
                check_extension(base, &undeclared)?;
                base.join(&joined)?;
            }
            progress.schema = Some(Arc::new(joined));
        }
        progress.unfilled = Arc::new(unfilled);
        self.latest = Some((batch.schema.clone(), batch.unfilled.clone()));
        Ok(())
    }
}

fn known_with_values(known: &Schema, unfilled: &BTreeSet<String>) -> Schema {
    let mut known = known.clone();
    known.columns.retain(|column| !unfilled.contains(&column.name));
    known
}

/// Forgets the type of each `unfilled` column of `schema` that would change the values of that column in `other`.
///
/// A writer has to give a type even to a column without a value, and pandas then says `float64`.
fn give_way(schema: &mut Schema, unfilled: &BTreeSet<String>, other: &Schema) {
    let is_float = |column: &Column| column.any(&|part| part.data_type().is_floating());
    for column in
        schema.columns.iter_mut().filter(|column| !column.is_null() && unfilled.contains(&column.name))
    {
        let Some(other) = other.column(&column.name).filter(|other| !other.is_null()) else { continue };
        let is_alike =
            |joined: Column| joined.is_json() == other.is_json() && is_float(&joined) == is_float(other);
        if !column.join(other).is_ok_and(is_alike) {
            *column = Column::new(&column.name, Kind::Scalar(DataType::Null), Vec::new());
        }
    }
}
