//! What a CI job expects of a dataset, and the part of that which its manifest answers.

use shardctl_format::Schema;
use shardctl_format::manifest::CURRENT_FILE;

use super::{Gate, Problem};
use crate::base::text::listed;
use crate::dataset::Dataset;
use crate::dataset::meanings::{ClassNames, class_names};
use crate::storage::scratch::work_files::Scratch;

pub(crate) struct Expectations {
    pub samples: Option<u64>,
    /// The id, or its start.
    pub id: Option<String>,
    /// Every column with its type, in any order, and the class names of some.
    pub schema: Option<(Schema, ClassNames)>,
    /// Those that read the samples.
    pub gates: Vec<Gate>,
    /// Whether one of them fails if it could not have failed.
    pub strict: bool,
    /// About the most memory that they take, and where the rest goes.
    pub memory: u64,
    pub scratch: Scratch,
}

impl Expectations {
    pub(super) fn unmet(&self, dataset: &Dataset) -> Vec<Problem> {
        let mut messages = Vec::new();
        if let Some(expected) = self.samples.filter(|expected| *expected != dataset.len()) {
            messages.push(format!("expected {expected} samples, and there are {}", dataset.len()));
        }
        if let Some(expected) = self.id.as_ref().filter(|expected| !dataset.id().starts_with(*expected)) {
            messages.push(format!("expected the id {expected}, and it is {}", dataset.id()));
        }
        if let Some((expected, expected_classes)) = &self.schema {
            let (actual, classes) = (dataset.columns(), class_names(dataset.columns()));
            for (path, names) in
                expected_classes.iter().filter(|(path, names)| classes.get(*path) != Some(names))
            {
                let (names, found) = (listed(names), listed(classes.get(path).into_iter().flatten()));
                messages.push(format!(
                    "expected column `{path}` to have the classes {names}, and it has {found}"
                ));
            }
            for column in &expected.columns {
                match actual.column(&column.name) {
                    Some(found) if found.to_string() == column.to_string() => {}
                    Some(found) => messages
                        .push(format!("expected column `{}` to be {column}, and it is {found}", column.name)),
                    None => messages.push(format!("expected a column `{}`, and there is none", column.name)),
                }
            }
            let unexpected = actual.columns.iter().filter(|column| expected.column(&column.name).is_none());
            messages.extend(
                unexpected.map(|column| format!("column `{}` is not in the expected schema", column.name)),
            );
        }
        messages.into_iter().map(|message| Problem::new(CURRENT_FILE, message)).collect()
    }
}
