//! Hive-style folders such as `lang=de`, whose names hold a column that their files lack.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::Field;
use shardctl_format::Hash;

use super::{Input, InputOptions, Part, Piece};
use crate::base::error::Result;
use crate::base::parallel::Job;
use crate::base::text::listed;
use crate::storage::Context;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys and values of the folders that a file lies in.
pub(super) type Partition = Vec<(String, Option<String>)>;

pub(super) fn of_path(path: &Path) -> Partition {
    let pair = |folder: &std::ffi::OsStr| {
        let (key, value) = folder.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
        Some((unescape(key), (value != NULL).then(|| unescape(value))))
    };
    path.parent().into_iter().flatten().filter_map(pair).collect()
}

/// Undoes percent-encoding, in which `+` stands for itself.
pub(super) fn unescape(text: &str) -> String {
    let escaped = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(escaped.as_bytes()).map(|(text, _)| text).collect()
}

fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// The inputs, each with the columns of its partition. A key holds integers if all its values are.
pub(super) fn add_columns(
    inputs: Vec<(Box<dyn Input>, Partition)>,
    context: &Context,
) -> Vec<Box<dyn Input>> {
    let mut numeric = BTreeMap::new();
    for (key, value) in inputs.iter().flat_map(|(_, partition)| partition) {
        *numeric.entry(key.clone()).or_insert(true) &=
            value.as_deref().is_none_or(|text| integer(text).is_some());
    }
    if !numeric.is_empty() {
        context.observer.note(&format!("columns from the names of folders: {}", listed(numeric.keys())));
    }
    let partitioned = |(input, partition): (Box<dyn Input>, Partition)| -> Box<dyn Input> {
        if partition.is_empty() {
            return input;
        }
        let constant = |(name, value)| Constant { numeric: numeric[&name], name, value };
        Box::new(Partitioned { input, constants: partition.into_iter().map(constant).collect() })
    };
    inputs.into_iter().map(partitioned).collect()
}

#[derive(Debug)]
struct Constant {
    name: String,
    value: Option<String>,
    numeric: bool,
}

impl Constant {
    fn add_to(&self, piece: &mut Piece, options: &InputOptions) -> Result<()> {
        if !options.wants(&self.name) {
            piece.other_columns.push(self.name.clone());
            return Ok(());
        }
        // A file's own column has the type that its writer meant.
        for (batch, _) in
            piece.batches.iter_mut().filter(|(batch, _)| batch.records.column_by_name(&self.name).is_none())
        {
            let value = self.value.as_deref();
            let array: ArrayRef = if self.numeric {
                Arc::new(Int64Array::from_iter(std::iter::repeat_n(value.and_then(integer), batch.rows())))
            } else {
                Arc::new(StringArray::from_iter(std::iter::repeat_n(value, batch.rows())))
            };
            batch.set_column(Field::new(&self.name, array.data_type().clone(), true), array)?;
        }
        Ok(())
    }
}

struct Partitioned {
    input: Box<dyn Input>,
    constants: Arc<[Constant]>,
}

impl Input for Partitioned {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn size(&self) -> Option<u64> {
        self.input.size()
    }

    fn stamp(&self) -> Option<Hash> {
        Some(Hash::of(format!("{} {:?}", self.input.stamp()?, self.constants).as_bytes()))
    }

    fn place(&self, record: u64) -> String {
        self.input.place(record)
    }

    fn columns(&self) -> Result<Option<Vec<String>>> {
        let added = self.constants.iter().map(|constant| constant.name.clone());
        Ok(self.input.columns()?.map(|own| own.into_iter().chain(added).collect()))
    }

    fn parts(&self, options: &Arc<InputOptions>) -> Result<Vec<Part>> {
        let shared = (self.constants.clone(), options.clone());
        let extended = move |job: Result<Job<Piece>>| {
            let (job, (constants, options)) = (job?, shared.clone());
            Ok(Job::new(job.weight, move || {
                let mut piece = (job.run)()?;
                constants.iter().try_for_each(|constant| constant.add_to(&mut piece, &options))?;
                Ok(piece)
            }))
        };
        Ok(self
            .input
            .parts(options)?
            .into_iter()
            .map(|part| Box::new(part.map(extended.clone())) as Part)
            .collect())
    }
}
