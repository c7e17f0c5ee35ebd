//! Which format, compression and encoding a file has.

use std::sync::Arc;

use jiter::Jiter;
use shardctl_format::Hash;

use super::compression::unpack;
use super::discover::is_zip;
use super::encoding::{self, BYTE_ORDER_MARK};
use super::source::Source;
use super::{
    Format, Input, InputOptions, arrow, csv, json, jsonl, lines, megatron, npy, parquet, text, tfrecord,
    unreadable, webdataset,
};
use crate::base::error::{Error, Result};
use crate::storage::Context;

/// A file whose bytes are those of its format, and UTF-8 if that is text.
pub(super) struct Detected {
    source: Source,
    format: Format,
    /// Whether it is the larger kind of its format: an Arrow file and no stream, or a `.npz` and no `.npy`.
    is_archive: bool,
    /// For JSON that has records, whether none of the first is an object.
    has_bare_values: Option<bool>,
    /// The hash of its first bytes.
    pub preview: Hash,
    warnings: Vec<String>,
}

pub(super) fn detect(source: Source, given: Option<Format>, options: &InputOptions) -> Result<Detected> {
    let (source, head) = unpack(source)?;
    let preview = Hash::of(&head);
    let (named, mut warnings) = (Format::from_name(&source.name), Vec::new());
    let known = given.or_else(|| Format::from_mark(&head)).or(named);
    if given.is_none()
        && Format::from_mark(&head).is_none()
        && named != Some(Format::Npy)
        && let Some(other) = unreadable::by_mark(&head)
    {
        return Err(other.error().at(&source.name));
    } else if let Some(error) = unreadable::pointer(&head).filter(|_| given != Some(Format::Text)) {
        return Err(error.at(&source.name));
    }
    if let Some(format) = known.filter(|format| !format.is_text()) {
        let is_archive = head.starts_with(arrow::FILE_MARK) || format == Format::Npy && is_zip(&head);
        return Ok(Detected { source, format, is_archive, has_bare_values: None, preview, warnings });
    }
    let (source, head) = encoding::to_utf8(source, head, known, options, &mut warnings)?;
    let start = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).trim_ascii_start();
    let format = match given {
        Some(format) => format,
        None => text_format(start, named, options, &mut warnings).map_err(|error| error.at(&source.name))?,
    };
    let is_document = json::needs_walking(&options.json);
    let format = if format == Format::Jsonl && is_document { Format::Json } else { format };
    let has_bare_values = matches!(format, Format::Json | Format::Jsonl)
        .then(|| json::has_bare_values(start, format))
        .flatten();
    let source = match format {
        Format::Csv | Format::Tsv => source,
        _ => encoding::with_line_feeds(source, &head)?,
    };
    Ok(Detected { source, format, is_archive: false, has_bare_values, preview, warnings })
}

fn text_format(
    start: &[u8],
    named: Option<Format>,
    options: &InputOptions,
    warnings: &mut Vec<String>,
) -> Result<Format> {
    let lines = || start.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let has_objects = lines().take(10).any(|line| line.starts_with(b"{\""));
    let opens = |outer: &[u8], inner: &[u8]| {
        start
            .strip_prefix(outer)
            .is_some_and(|rest| rest.trim_ascii_start().first().is_none_or(|next| inner.contains(next)))
    };
    let is_json = opens(b"{", b"\"}") || opens(b"[", b"{]");
    Ok(match named {
        Some(Format::Json | Format::Jsonl) => json_format(start, named),
        Some(Format::Text) if options.csv.delimiter.is_some() => Format::Csv,
        Some(Format::Text) => {
            if is_json {
                warnings.push(
                    "it looks like JSON, and was read as lines of text; --format json reads it as that"
                        .into(),
                );
            } else if lines().next().is_some_and(|line| line.contains(&b'\t')) && csv::looks_tabular(start) {
                warnings.push(
                    "it looks like a table, and was read as lines of text; --format tsv reads it as one"
                        .into(),
                );
            }
            Format::Text
        }
        _ if start.get(..14).is_some_and(|start| start.eq_ignore_ascii_case(b"<!doctype html")) => {
            return Err(Error::data("the file is a web page").with_help("--format text reads its lines"));
        }
        _ if is_json => json_format(start, named),
        Some(format) => format,
        None if has_objects || start.is_empty() => Format::Jsonl,
        None if start.iter().any(|byte| *byte < 7) => {
            let help = "--format names it; --format files makes one sample of each file";
            return Err(Error::data("the format of the file is not known").with_help(help));
        }
        None if options.csv.delimiter.is_some() || csv::looks_tabular(start) => Format::Csv,
        None => {
            warnings.push("it was read as plain text, one sample a line; --format says otherwise".into());
            Format::Text
        }
    })
}

/// JSON Lines where the text allows it: it is read in parallel, and can go on after a broken record.
fn json_format(start: &[u8], named: Option<Format>) -> Format {
    let mut jiter = Jiter::new(start).with_allow_inf_nan();
    let first = jiter.next_skip().ok().map(|()| start.split_at(jiter.current_index()));
    let is_line_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let after_first = start.get(1..).unwrap_or_default();
    let is_lines = match (start.first(), first) {
        (Some(b'{'), Some((first, rest))) => {
            let next = rest.trim_ascii_start();
            let shares_its_line =
                next.starts_with(b"{") && !rest[..rest.len() - next.len()].iter().any(is_line_end);
            let goes_on_in_lines = named != Some(Format::Json) || next.starts_with(b"{\"");
            !first.iter().any(is_line_end) && !shares_its_line && goes_on_in_lines
        }
        (Some(b'{'), None) => named != Some(Format::Json) && !after_first.first().is_some_and(is_line_end),
        (Some(b'['), Some((_, rest))) if !rest.trim_ascii().is_empty() => named != Some(Format::Json),
        (Some(b'['), _) => {
            named != Some(Format::Json) && !matches!(after_first.trim_ascii_start(), [b'{' | b']', ..])
        }
        _ => true,
    };
    if is_lines { Format::Jsonl } else { Format::Json }
}

fn usual_delimiter(format: Format) -> u8 {
    if format == Format::Tsv { b'\t' } else { b',' }
}

fn csv_types(files: &mut [Detected], options: &Arc<InputOptions>, context: &Context) -> Result<csv::Types> {
    let mut delimited = Vec::new();
    for file in files.iter_mut().filter(|file| matches!(file.format, Format::Csv | Format::Tsv)) {
        if file.source.is_pipe() && !options.csv.no_infer {
            file.source = file.source.clone().seekable()?;
        }
        delimited.push((file.source.clone(), usual_delimiter(file.format)));
    }
    options.warn_of_each(context, csv::lacking_headers(&delimited, &options.csv))?;
    if options.csv.no_infer {
        Ok(csv::Types::default())
    } else {
        csv::Types::find(delimited, options, context)
    }
}

/// An input for each of `files`.
pub(super) fn open_all(
    mut files: Vec<Detected>,
    options: &Arc<InputOptions>,
    context: &Context,
) -> Result<Vec<Input>> {
    let warnings = files
        .iter()
        .flat_map(|file| file.warnings.iter().map(|warning| format!("{}: {warning}", file.source.name)));
    options.warn_of_each(context, warnings)?;
    // Among objects, another value is a bad record.
    let are_bare =
        options.json.layout.is_none() && files.iter().all(|file| file.has_bare_values != Some(false));
    let types = Arc::new(csv_types(&mut files, options, context)?);
    let open = |Detected { source, format, is_archive, has_bare_values, .. }| -> Result<Input> {
        Ok(match format {
            Format::Jsonl if are_bare && has_bare_values.is_some() => {
                lines::input(source, jsonl::decode_values)
            }
            Format::Jsonl => lines::input(source, jsonl::decode),
            Format::Json => json::input(source, &options.json, are_bare && has_bare_values.is_some())?,
            Format::Text => lines::input(source, text::decode),
            Format::Csv | Format::Tsv => types.input((source, usual_delimiter(format))),
            Format::Parquet => parquet::input(source)?,
            Format::Arrow => arrow::input(source, is_archive)?,
            Format::Webdataset => webdataset::input(source),
            Format::Tfrecord => tfrecord::input(source),
            Format::Npy => npy::input(source, is_archive, options)?,
            Format::Megatron => megatron::input(source)?,
            Format::Mds => {
                let error = Error::usage("MDS is read as a folder").at(&source.name);
                return Err(error.with_help("name the folder that holds index.json"));
            }
            Format::Files | Format::Imagefolder => unreachable!("whole files are not looked into"),
        })
    };
    files.into_iter().map(open).collect()
}
