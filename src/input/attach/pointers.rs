//! Noticing a column that only points at files, which the machines that read the dataset will not have.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::DataType;

use super::TableFolder;
use crate::input::media::is_media;
use crate::input::{Decoded, Input, InputOptions};

/// Whether `array` is a media column of Hugging Face in which some value has a path and no bytes.
fn lacks_bytes(array: &ArrayRef) -> Option<bool> {
    let fields = array.as_list_opt::<i32>().map_or(array, |lists| lists.values()).as_struct_opt()?;
    let (paths, bytes) =
        (fields.column_by_name("path")?.logical_nulls(), fields.column_by_name("bytes")?.logical_nulls()?);
    Some(
        (0..fields.len())
            .any(|row| bytes.is_null(row) && paths.as_ref().is_none_or(|paths| paths.is_valid(row))),
    )
}

/// Whether the first value of `array` is the path of a media file on this machine.
fn starts_with_path(array: &ArrayRef, folder: &TableFolder) -> bool {
    let first = match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().iter().next(),
        DataType::LargeUtf8 => array.as_string::<i64>().iter().next(),
        DataType::Utf8View => array.as_string_view().iter().next(),
        _ => None,
    };
    first.flatten().is_some_and(|text| text.len() < 4096 && is_media(text) && folder.has_local_file(text))
}

fn warnings(records: &RecordBatch, folder: &TableFolder, options: &InputOptions) -> Vec<(String, u64)> {
    let has_bytes = || records.columns().iter().any(|array| array.data_type().is_binary());
    let warning = |(name, array): (&String, &ArrayRef)| {
        let target = match lacks_bytes(array) {
            Some(true) => name,
            None if starts_with_path(array, folder) && !has_bytes() && options.declared(name).is_none() => {
                "data"
            }
            _ => return None,
        };
        let warning = format!(
            "column `{name}` only points at files, which other machines will not have; --attach {name}={target} stores them"
        );
        Some((warning, 1))
    };
    records
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name())
        .zip(records.columns())
        .filter_map(warning)
        .collect()
}

pub(super) fn with_pointer_warnings(table: Input, folder: TableFolder) -> Input {
    let open = move |options: &Arc<InputOptions>| {
        let (folder, shared) = (folder.clone(), options.clone());
        Ok((table.open)(options)?.and_then(move |decoded: &mut Decoded| {
            decoded.warnings.extend(
                decoded.batches.iter().flat_map(|(batch, _)| warnings(&batch.records, &folder, &shared)),
            );
            Ok(())
        }))
    };
    Input { open: Arc::new(open), ..table }
}
