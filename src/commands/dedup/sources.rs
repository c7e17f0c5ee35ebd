//! The inputs and the references, in a form that can be read more than once.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use shardctl_format::manifest::CURRENT_FILE;
use tempfile::TempPath;

use super::{Request, Work};
use crate::base::error::{At, Error, Result};
use crate::base::observer::Observer;
use crate::base::task::Task;
use crate::input::{CsvOptions, InputOptions, Inputs, is_pipe, local_paths};
use crate::storage::Context;
use crate::storage::scratch::work_files::Scratch;
use crate::write::{Destination, Mode};

pub(super) struct Sources {
    /// For the first pass, the only one that writes bad records to `--rejects`.
    pub first: Inputs,
    /// The same samples, for every later pass.
    pub again: Inputs,
    pub references: Option<Inputs>,
    names: Vec<OsString>,
    /// Copies of what came through pipes.
    spooled: Vec<TempPath>,
}

impl Sources {
    pub fn discover(request: &Request, work: &Work) -> Result<Self> {
        let mut spooled = Vec::new();
        let mut rereadable = |names: &[OsString]| -> Result<Vec<OsString>> {
            names.iter().map(|name| spool(name, &work.scratch, &mut spooled)).collect()
        };
        let (names, references) = (rereadable(&request.inputs)?, rereadable(&request.references)?);
        let first = discover(&names, request.options.clone(), request, work.context)?;
        let again = match request.options.rejects {
            Some(_) => discover_again(&names, request, work)?,
            None => first.clone(),
        };
        let references =
            (!references.is_empty()).then(|| discover_references(&references, request, work.context));
        Ok(Self { first, again, references: references.transpose()?, names, spooled })
    }

    /// Whether their fingerprints change whenever their samples do.
    pub fn have_fingerprints(&self) -> bool {
        self.spooled.is_empty()
            && self.references.iter().chain([&self.again]).all(|inputs| inputs.fingerprint().is_some())
    }

    /// Samples are removed by their numbers, so each pass must have read the same ones.
    pub fn check_unchanged(&self, request: &Request, work: &Work) -> Result<()> {
        if discover_again(&self.names, request, work)?.fingerprint() == self.again.fingerprint() {
            Ok(())
        } else {
            Err(changed())
        }
    }
}

/// The output may lie in a folder of references. It is then left out of them, unless it is appended
/// to: its samples stay, so new ones must not repeat them.
fn discover_references(names: &[OsString], request: &Request, context: &Context) -> Result<Inputs> {
    if let Some(output) = request.output.as_ref().filter(|output| output.mode == Mode::Append)
        && Destination::store(&output.location, context)?.size(CURRENT_FILE)?.is_some()
    {
        return Inputs::discover(names, reference_options(request), None, context);
    }
    discover(names, reference_options(request), request, context)
}

/// The references are parsed as the inputs are, but may have another format and other columns.
fn reference_options(request: &Request) -> InputOptions {
    let InputOptions {
        columns,
        schema,
        encoding,
        csv,
        key_ends,
        max_sample_size,
        max_streamed_size,
        max_values,
        strict,
        on_error,
        ..
    } = request.options.clone();
    InputOptions {
        columns: columns.filter(|_| request.rules.on.is_empty()),
        schema: schema.filter(|_| request.rules.against_on.is_empty()),
        needed: Some(request.rules.reference_paths().to_vec()).filter(|paths| !paths.is_empty()),
        encoding,
        csv: CsvOptions { row_names: None, ..csv },
        key_ends,
        max_values,
        strict,
        max_sample_size,
        max_streamed_size,
        streams_except: Some(Vec::new()),
        on_error,
        ..InputOptions::default()
    }
}

/// What `task` reads of `inputs`. A single task reads all, so the inputs' sizes need not be known.
pub(super) fn share(inputs: &Inputs, task: Task) -> Result<Inputs> {
    if task.count == 1 { Ok(inputs.clone()) } else { inputs.share(task) }
}

pub(super) fn changed() -> Error {
    Error::data("the inputs changed while they were being read").with_help("run the command again")
}

fn discover(
    names: &[OsString],
    options: InputOptions,
    request: &Request,
    context: &Context,
) -> Result<Inputs> {
    Inputs::discover(
        names,
        InputOptions { streams_except: Some(Vec::new()), ..options },
        request.output.as_ref().map(|output| Path::new(&output.location)),
        context,
    )
}

fn discover_again(names: &[OsString], request: &Request, work: &Work) -> Result<Inputs> {
    discover(names, InputOptions { rejects: None, ..request.options.clone() }, request, &work.silent())
}

/// `name`, or if that is a pipe, the name of a copy of what comes through it.
fn spool(name: &OsStr, scratch: &Scratch, copies: &mut Vec<TempPath>) -> Result<OsString> {
    if !is_pipe(name) {
        return Ok(name.into());
    }
    let path = Path::new(name);
    let (pipe, shown): (Box<dyn Read>, _) = if name == "-" {
        (Box::new(io::stdin()), OsStr::new("stdin"))
    } else {
        (Box::new(File::open(path).at(path.display())?), path.file_name().unwrap_or_default())
    };
    // The name stays at the end, for messages and for the format that it may tell.
    let mut suffix = OsString::from("-");
    suffix.push(shown);
    let copy = tempfile::Builder::new().prefix("shardctl-").suffix(&suffix).tempfile_in(scratch.folder());
    let (mut copy, mut pipe) =
        (copy.map_err(|error| scratch.failed(error))?, BufReader::with_capacity(1 << 20, pipe));
    while let bytes @ [_, ..] = pipe.fill_buf().at(shown.display())? {
        copy.write_all(bytes).map_err(|error| scratch.failed(error))?;
        let length = bytes.len();
        pipe.consume(length);
    }
    let name = copy.path().into();
    copies.push(copy.into_temp_path());
    Ok(name)
}

/// Fails if the report or the rejects would overwrite an input.
pub(super) fn refuse_overwriting(request: &Request) -> Result<()> {
    let all = || request.inputs.iter().chain(&request.references);
    for (flag, path) in [("--report", &request.report), ("--rejects", &request.options.rejects)] {
        let Some(path) = path else { continue };
        let Some(file) = path.canonicalize().ok().filter(|file| file.is_file()) else { continue };
        let mut inputs = all().flat_map(|name| local_paths(name));
        if inputs.any(|input| input.canonicalize().is_ok_and(|input| file.starts_with(input))) {
            let error = Error::usage(format!("this is among the inputs, and {flag} would overwrite it"));
            return Err(error.at(path.display()));
        }
    }
    Ok(())
}

/// Passes on progress at most: the first pass has given the warnings.
struct ProgressOnly(Option<Arc<dyn Observer>>);

impl Observer for ProgressOnly {
    fn advance(&self, bytes: u64) {
        self.0.iter().for_each(|observer| observer.advance(bytes));
    }
}

impl Work<'_> {
    /// The context for a later pass over the inputs.
    pub(super) fn rereading(&self) -> Context {
        Context {
            observer: Arc::new(ProgressOnly(Some(self.context.observer.clone()))),
            ..self.context.clone()
        }
    }

    /// The context for reading that is not worth a mention.
    pub(super) fn silent(&self) -> Context {
        Context { observer: Arc::new(ProgressOnly(None)), ..self.context.clone() }
    }
}
