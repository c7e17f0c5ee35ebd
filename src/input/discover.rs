//! From the names on a command line to inputs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::source::Source;
use super::{Format, InputOptions, Inputs};
use crate::context::Context;
use crate::error::{At, Error, Result};
use crate::read::unknown_column;
use crate::text::{counted, listed};

impl Inputs {
    /// The inputs that `names` stand for. The folder `output` is never one, even inside another.
    pub fn discover(
        names: &[OsString],
        options: InputOptions,
        output: Option<&Path>,
        context: &Context,
    ) -> Result<Self> {
        let finder =
            Finder { options: &options, output: output.and_then(|path| path.canonicalize().ok()), context };
        let mut inputs = Vec::new();
        for name in names {
            for source in finder.sources(name)? {
                let format = options.format.map_or_else(|| Format::detect(&source), Ok)?;
                inputs.push(format.open(source)?);
            }
        }
        let inputs = Self { inputs: inputs.into(), options: Arc::new(options) };
        inputs.check_columns()?;
        Ok(inputs)
    }

    /// Finds a misspelt column before any work, if every input can tell its columns.
    fn check_columns(&self) -> Result<()> {
        let mut missing = self.options.columns.clone().unwrap_or_default();
        let mut known = Vec::new();
        for input in self.inputs.iter() {
            if missing.is_empty() {
                break;
            }
            let Some(columns) = input.columns()? else { return Ok(()) };
            missing.retain(|name| !columns.contains(name));
            known.extend(columns.into_iter().filter(|name| !known.contains(name)).collect::<Vec<_>>());
        }
        missing.first().map_or(Ok(()), |name| Err(unknown_column(name, known.iter().map(String::as_str))))
    }
}

struct Finder<'a> {
    options: &'a InputOptions,
    output: Option<PathBuf>,
    context: &'a Context,
}

impl Finder<'_> {
    fn sources(&self, name: &OsStr) -> Result<Vec<Source>> {
        if name == "-" {
            return Ok(vec![Source::pipe("<stdin>", Box::new(std::io::stdin()))?]);
        }
        let paths =
            if Path::new(name).try_exists().at(name.display())? { vec![name.into()] } else { expand(name)? };
        let mut sources = Vec::new();
        for path in paths {
            if path.is_dir() {
                sources.extend(self.parts_in(&path)?);
            } else if self.is_rejects_file(&path) {
                return Err(
                    Error::usage("this is an input, and --rejects would overwrite it").at(path.display())
                );
            } else {
                sources.push(Source::local(&path)?);
            }
        }
        Ok(sources)
    }

    fn is_rejects_file(&self, path: &Path) -> bool {
        let rejects = self.options.rejects.as_ref().and_then(|rejects| rejects.canonicalize().ok());
        rejects.is_some() && rejects == path.canonicalize().ok()
    }

    /// The data files under `folder`, in the order of their paths.
    fn parts_in(&self, folder: &Path) -> Result<Vec<Source>> {
        let (mut sources, mut passed_over) = (Vec::new(), Vec::new());
        let mut entries =
            walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry.map_err(|error| Error::environment(error).at(folder.display()))?;
            let name = entry.file_name().to_string_lossy();
            let hidden = name.starts_with(['.', '_']);
            let format = Format::from_name(&name)
                .filter(|found| self.options.format.is_none_or(|wanted| wanted == *found));
            if entry.file_type().is_dir() {
                if hidden || self.output.is_some() && entry.path().canonicalize().ok() == self.output {
                    entries.skip_current_dir();
                }
            } else if hidden || format.is_none() {
                passed_over.push(name.into_owned());
            } else if self.is_rejects_file(entry.path()) {
                return Err(Error::usage("this is an input, and --rejects would overwrite it")
                    .at(entry.path().display()));
            } else {
                sources.push(Source::local(entry.path())?);
            }
        }
        if sources.is_empty() {
            return Err(Error::usage("the folder holds no JSON Lines or Parquet file").at(folder.display()));
        }
        if !passed_over.is_empty() {
            let count = counted(passed_over.len() as u64, "file");
            self.context.observer.note(&format!(
                "{}: passed over {count}: {}",
                folder.display(),
                listed(passed_over)
            ));
        }
        Ok(sources)
    }
}

/// The paths that the glob `pattern` matches, sorted.
fn expand(pattern: &OsStr) -> Result<Vec<PathBuf>> {
    let Some(text) = pattern.to_str().filter(|text| text.contains(['*', '?', '['])) else {
        return Err(Error::usage("there is no such file or folder").at(pattern.display()));
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(text, options).map_err(|error| Error::usage(error).at(text))?;
    let paths = matches.collect::<Result<Vec<_>, _>>().map_err(|error| Error::environment(error).at(text))?;
    if paths.is_empty() { Err(Error::usage("the pattern matches nothing").at(text)) } else { Ok(paths) }
}
