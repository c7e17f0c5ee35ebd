//! Columns to and from Arrow fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field};

use super::{Column, Kind};
use crate::error::{Error, Result};

const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
const JSON_EXTENSION: &str = "arrow.json";

pub(super) fn names_json(metadata: &BTreeMap<String, String>) -> bool {
    metadata.get(EXTENSION_NAME).is_some_and(|name| name == JSON_EXTENSION)
}

impl Column {
    /// The column that reads back as `field`.
    pub fn from_arrow(field: &Field) -> Result<Self> {
        let mut metadata: BTreeMap<String, String> = field.metadata().clone().into();
        let one = |child: &Field| Self::from_arrow(child).map(|child| vec![child]);
        let (kind, children) = match field.data_type() {
            DataType::Utf8 if names_json(&metadata) => {
                metadata.retain(|key, _| key != EXTENSION_NAME && key != EXTENSION_METADATA);
                (Kind::Json, Vec::new())
            }
            DataType::List(item) => (Kind::List, one(item)?),
            DataType::LargeList(item) => (Kind::LargeList, one(item)?),
            DataType::ListView(item) => (Kind::ListView, one(item)?),
            DataType::LargeListView(item) => (Kind::LargeListView, one(item)?),
            DataType::FixedSizeList(item, size) => (Kind::FixedSizeList(*size), one(item)?),
            DataType::Map(entries, sorted) => (Kind::Map { sorted: *sorted }, one(entries)?),
            DataType::Struct(fields) => {
                let children = fields.iter().map(|field| Self::from_arrow(field));
                (Kind::Struct, children.collect::<Result<_>>()?)
            }
            DataType::Dictionary(keys, values) => {
                let values = Field::new("values", values.as_ref().clone(), true);
                (Kind::Dictionary(keys.as_ref().clone()), one(&values)?)
            }
            DataType::RunEndEncoded(ends, values) => {
                (Kind::RunEndEncoded(ends.data_type().clone()), one(values)?)
            }
            scalar => (Kind::Scalar(scalar.clone()), Vec::new()),
        };
        // A type that the manifest cannot spell could not be read back.
        if kind.to_string().parse::<Kind>().ok().as_ref() != Some(&kind) {
            let (name, data_type) = (field.name(), field.data_type());
            return Err(Error::Unsupported(format!(
                "column `{name}` has the type {data_type}, which cannot be stored"
            )));
        }
        let required = !field.is_nullable();
        Ok(Self { required, metadata, ..Self::new(field.name(), kind, children) })
    }

    /// The Arrow field that a reader gets.
    pub fn to_arrow(&self) -> Field {
        let mut metadata = self.metadata.clone();
        if self.kind == Kind::Json {
            metadata.insert(EXTENSION_NAME.into(), JSON_EXTENSION.into());
            metadata.insert(EXTENSION_METADATA.into(), String::new());
        }
        Field::new(&self.name, self.data_type(), !self.required).with_metadata(metadata)
    }

    /// The Arrow type of the arrays that a reader gets.
    pub fn data_type(&self) -> DataType {
        let child = || Arc::new(self.children[0].to_arrow());
        match &self.kind {
            Kind::Scalar(scalar) => scalar.clone(),
            Kind::Json => DataType::Utf8,
            Kind::List => DataType::List(child()),
            Kind::LargeList => DataType::LargeList(child()),
            Kind::ListView => DataType::ListView(child()),
            Kind::LargeListView => DataType::LargeListView(child()),
            Kind::FixedSizeList(size) => DataType::FixedSizeList(child(), *size),
            Kind::Struct => DataType::Struct(self.children.iter().map(Self::to_arrow).collect()),
            Kind::Map { sorted } => DataType::Map(child(), *sorted),
            Kind::Dictionary(keys) => {
                DataType::Dictionary(keys.clone().into(), self.children[0].data_type().into())
            }
            Kind::RunEndEncoded(ends) => {
                DataType::RunEndEncoded(Field::new("run_ends", ends.clone(), false).into(), child())
            }
        }
    }
}
