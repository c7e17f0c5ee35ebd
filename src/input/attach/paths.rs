//! The columns of a table that name files.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, ListArray, NullArray, RecordBatch, StringArray, new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::cast;
use arrow_schema::{DataType, Field};
use shardctl_format::Column;

use crate::base::error::{Error, Result};
use crate::input::InputOptions;
use crate::input::blob::{self, Blob, Purpose};

/// In the table of an image folder, this column names a sample's own file.
pub(super) const FILE_NAME: &str = "file_name";

/// The paths in one column of a batch.
pub(super) struct Paths {
    /// The column that has them.
    pub source: String,
    /// The column that their files become.
    pub target: String,
    /// Whether a row that names no file is a bad record.
    pub is_required: bool,
    pub paths: StringArray,
    /// Set for the media columns of Hugging Face, which have either a file's bytes or its path.
    pub embedded: Option<BinaryArray>,
    /// Set if each row has a list of paths.
    lists: Option<ListArray>,
    /// Whether the column is of mixed values, so that each path is the text of a JSON string.
    is_json: bool,
    /// Whether the batch has no value to tell paths from lists of them by.
    is_untyped: bool,
}

/// The column that the files of `column` become in an image folder, if it names any.
pub(super) fn image_target(column: &str) -> Option<&str> {
    match column {
        FILE_NAME => Some("data"),
        "file_names" => Some("files"),
        _ => column.strip_suffix("_file_name").or(column.strip_suffix("_file_names")),
    }
}

impl Paths {
    /// Those that `--attach` names and, in the table of an image folder, those that their names mark.
    pub fn all_in(records: &RecordBatch, is_image_table: bool, options: &InputOptions) -> Result<Vec<Self>> {
        let given =
            options.media.attach.iter().map(|(source, target)| (source.as_str(), target.as_str(), true));
        let names = records.schema_ref().fields().iter().map(|field| field.name()).filter(|_| is_image_table);
        let marked = names.filter_map(|name| Some((name.as_str(), image_target(name)?, name == FILE_NAME)));
        marked
            .chain(given)
            .map(|(source, target, is_required)| Self::of(records, source, target, is_required))
            .collect()
    }

    fn of(records: &RecordBatch, source: &str, target: &str, is_required: bool) -> Result<Self> {
        if source != target && records.column_by_name(target).is_some() {
            return Err(Error::usage(format!(
                "the files of `{source}` cannot become `{target}`: the table has that column"
            ))
            .with_help(format!("name the table as the input, and give --attach {source}=NAME")));
        }
        let (mut values, mut is_json) = (new_null_array(&DataType::Null, records.num_rows()), false);
        if let Some((position, field)) = records.schema_ref().column_with_name(source) {
            (values, is_json) = (records.column(position).clone(), Column::from_arrow(field)?.is_json());
        }
        let (is_untyped, mut lists, mut embedded) = (values.data_type().is_null(), None, None);
        if let DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) =
            values.data_type()
        {
            let list = cast(&values, &DataType::List(item.clone()))?.as_list::<i32>().clone();
            (values, lists) = (list.values().clone(), Some(list));
        }
        if let Some(fields) = values.as_struct_opt()
            && let Some((paths, bytes)) = fields.column_by_name("path").zip(fields.column_by_name("bytes"))
        {
            embedded = Some(cast(bytes, &DataType::Binary)?.as_binary().clone());
            values = paths.clone();
        }
        if values.data_type().is_nested() {
            return Err(Error::usage(format!("column `{source}` holds neither paths nor lists of paths")));
        }
        let paths = cast(&values, &DataType::Utf8)?.as_string().clone();
        let (source, target) = (source.to_owned(), target.to_owned());
        Ok(Self { source, target, is_required, paths, embedded, lists, is_json, is_untyped })
    }

    /// A handle cannot lie inside a list, so the files of a list are read whole.
    pub fn purpose(&self) -> Purpose {
        if self.lists.is_some() { Purpose::Decoded } else { Purpose::Binary }
    }

    /// Which of the paths belong to `row`.
    pub fn of_row(&self, row: usize) -> Range<usize> {
        let Some(lists) = &self.lists else { return row..row + 1 };
        let offset = |row: usize| usize::try_from(lists.value_offsets()[row]).unwrap_or_default();
        if lists.is_null(row) { 0..0 } else { offset(row)..offset(row + 1) }
    }

    /// The path at `position`. An empty cell has none.
    pub fn get(&self, position: usize) -> Result<Option<String>> {
        let text =
            self.paths.is_valid(position).then(|| self.paths.value(position)).filter(|text| !text.is_empty());
        let from_json = |json| {
            serde_json::from_str(json).map_err(|_| Error::data(format!("`{}` holds no path", self.source)))
        };
        text.map_or(Ok(None), |text| if self.is_json { from_json(text) } else { Ok(Some(text.to_owned())) })
    }

    /// The target column of `rows`, whose files are `blobs`.
    pub fn column(&self, rows: Range<usize>, blobs: &[Option<&Blob>]) -> Result<(Field, ArrayRef)> {
        let mut array =
            if self.is_untyped { Arc::new(NullArray::new(rows.len())) } else { blob::array(blobs) };
        if let Some(lists) = &self.lists {
            let offsets = OffsetBuffer::from_lengths(rows.clone().map(|row| self.of_row(row).len()));
            let nulls = lists.nulls().map(|nulls| nulls.slice(rows.start, rows.len()));
            let item = Field::new_list_field(array.data_type().clone(), true);
            array = Arc::new(ListArray::try_new(item.into(), offsets, array, nulls)?);
        }
        Ok((Field::new(&self.target, array.data_type().clone(), true), array))
    }
}
