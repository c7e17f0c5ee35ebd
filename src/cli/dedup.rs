use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use super::flags::{InputFlags, LayoutFlags, VersionFlags};
use super::info::published;
use super::markdown::{Markdown, MarkdownFlag};
use super::terminal::Terminal;
use super::{Outcome, values};
use crate::base::error::{Error, Result};
use crate::base::task::Task;
use crate::base::text::{counted, size};
use crate::commands::curate::Target;
use crate::commands::dedup::{
    Against, CutExample, Done, Example, Output, Passages, Relation, Request, Rules, Similarity, Stage,
    Summary, dedup, dedup_as_name, run_stage,
};
use crate::commands::info::Info;
use crate::dataset::refuse_own_files;
use crate::storage::Context;
use crate::write::Mode;

const BAR_WIDTH: u64 = 40;

/// Remove samples that repeat an earlier one, or that occur in another dataset
///
/// The first copy stays, and the order is kept. The inputs are never changed.
#[derive(clap::Args)]
pub(super) struct Dedup {
    /// Anything that `convert` reads
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// The dataset to write
    #[arg(short, long, value_name = "DATASET", required_unless_present_any = ["dry_run", "name"])]
    output: Option<OsString>,
    /// Copy nothing, and give the samples that stay this name in the input, which is one dataset
    #[arg(long, value_name = "NAME", conflicts_with_all = ["output", "stage", "append", "no_reuse", "columns", "schema"])]
    name: Option<String>,
    /// Compare these columns, or paths such as meta.url [default: the whole sample]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    on: Vec<String>,
    /// Also remove samples that are nearly the same
    #[arg(long)]
    near: bool,
    /// Also cut later copies of passages of at least this length (500 is usual) out of the one text column in --on
    #[arg(long, conflicts_with = "only_against", value_parser = passage_length, value_name = "BYTES")]
    passages: Option<usize>,
    /// The similarity from which samples are nearly the same
    #[arg(long, requires = "near", value_parser = threshold, value_name = "T", default_value = "0.75")]
    threshold: Similarity,
    /// Also remove what occurs in these inputs, or with --near contains a sample of them
    // Several, or else all but the first file of a glob would be taken for samples to keep.
    #[arg(long, num_args = 1.., value_name = "INPUT")]
    against: Vec<OsString>,
    /// The columns of --against to compare, if they have other names than those of --on
    #[arg(long, requires_all = ["against", "on"], value_delimiter = ',', value_name = "A,B")]
    against_on: Vec<String>,
    /// Remove only what occurs in --against, and keep the duplicates among the inputs
    #[arg(long, requires = "against")]
    only_against: bool,
    /// Do not look for the samples of --against inside longer ones
    #[arg(long, requires_all = ["against", "near"])]
    no_containment: bool,
    /// Also remove what shares a run of this many words (13 is usual) with a sample of --against
    #[arg(long, requires = "against", value_parser = clap::value_parser!(u16).range(1..), value_name = "WORDS")]
    ngram: Option<u16>,
    /// Find the duplicates, and write no dataset
    #[arg(long)]
    dry_run: bool,
    /// List every removal with its survivor, and every cut, in this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Exit with 1, and write no dataset, if more than this share of the samples are duplicates
    #[arg(long, value_parser = values::fraction, value_name = "FRACTION")]
    max_duplicates: Option<f64>,
    /// The memory for finding duplicates; it never changes the result
    #[arg(long, value_parser = values::size, value_name = "SIZE", default_value = "1GiB")]
    memory: u64,
    /// The folder for what does not fit in memory [default: $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Do the I-th of N parts (from 0) of one --stage; `index` publishes the parts of the last
    #[arg(long, requires = "stage", value_name = "I/N")]
    task: Option<Task>,
    /// Run one stage alone. All its tasks must have ended before the next stage starts
    #[arg(long, conflicts_with = "dry_run")]
    stage: Option<Stage>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    versions: VersionFlags,
    #[command(flatten)]
    layout: LayoutFlags,
    #[command(flatten)]
    markdown: MarkdownFlag,
}

fn threshold(text: &str) -> Result<Similarity, String> {
    let value = values::fraction(text).ok().filter(|value| *value > 0.0);
    value.map(Similarity::from_fraction).ok_or_else(|| "a threshold is above 0 and at most 1".into())
}

fn passage_length(text: &str) -> Result<usize, String> {
    let bytes = Some(values::size(text)?).filter(|bytes| Passages::LENGTHS.contains(bytes));
    let bytes = bytes.and_then(|bytes| usize::try_from(bytes).ok());
    bytes.ok_or_else(|| "a passage has from 32 bytes to 1GiB, and 500 is usual".into())
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    /// Those of the dataset, if one was written.
    id: Option<String>,
    version: Option<u64>,
    /// Only with `--name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    written_bytes: Option<u64>,
    dry_run: bool,
    /// Whether it passed `--max-duplicates`.
    ok: bool,
}

impl Dedup {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        self.markdown.clone().around("dedup", context, terminal, |page| self.work(page, context, terminal))
    }

    fn work(self, page: &mut Markdown, context: &Context, terminal: &Terminal) -> Result<Outcome> {
        let (started, stage, task) = (Instant::now(), self.stage, self.task);
        let target = self
            .name
            .clone()
            .map(|name| Target { name: Some(name), overwrite: self.versions.mode() == Mode::Overwrite });
        let mut request = self.request(context)?;
        if request.max_duplicates == Some(1.0) {
            request
                .options
                .warn(context, "--max-duplicates is a share and not a count, so at 1 it never fails")?;
        }
        if let Some(target) = target {
            let (summary, curated) = dedup_as_name(&mut request, target, context)?;
            let mut lines = describe(&summary, &request.rules);
            lines.extend(curated.iter().flat_map(|curated| super::curate::describe(curated, started)));
            let (id, version) =
                curated.as_ref().map(|curated| (curated.id.to_string(), curated.version)).unzip();
            let (written_bytes, ok) =
                (curated.map(|curated| curated.written_bytes), !request.fails_gate(&summary));
            let json = Json { summary: &summary, id, version, written_bytes, dry_run: request.dry_run, ok };
            return end(&request, &json, lines, page, terminal);
        }
        let (summary, dataset) =
            match stage.map(|stage| run_stage(&request, stage, task, context)).transpose()? {
                None => dedup(&request, context)?,
                Some(Done::Resolved(summary)) => (*summary, None),
                Some(Done::Signed { samples, skipped }) => {
                    let line = format!("signed {}", counted(samples, "sample"));
                    return end_task(json!({ "samples": samples, "skipped": skipped }), line, page, terminal);
                }
                Some(Done::Matched) => return end_task(json!({}), "matched".into(), page, terminal),
                Some(Done::Written { samples, kept }) => {
                    let line = format!("wrote {} of {}", HumanCount(kept), counted(samples, "sample"));
                    return end_task(
                        json!({ "samples": samples, "kept": kept, "removed": samples - kept }),
                        line,
                        page,
                        terminal,
                    );
                }
            };
        let mut lines = describe(&summary, &request.rules);
        let info = dataset.as_ref().map(Info::of).transpose()?;
        if let Some((dataset, info)) = dataset.as_ref().zip(info.as_ref()) {
            lines.extend(published(dataset, info, started));
        }
        let (id, version) = info.map(|info| (info.id.to_string(), info.version)).unzip();
        let (dry_run, ok) = (request.dry_run, !request.fails_gate(&summary));
        let json = Json { summary: &summary, id, version, written_bytes: None, dry_run, ok };
        end(&request, &json, lines, page, terminal)
    }

    fn passages(&self) -> Result<Option<Passages>> {
        let Some(shortest) = self.passages else { return Ok(None) };
        if self.name.is_some() {
            let error = Error::usage("--passages changes texts, and --name can only choose among samples");
            return Err(error.with_help("-o writes a new dataset"));
        }
        match &self.on[..] {
            [column] => Ok(Some(Passages { column: column.clone(), shortest })),
            _ => Err(Error::usage("--passages needs one column of text to cut")
                .with_help("name it, as in --on text")),
        }
    }

    fn request(self, context: &Context) -> Result<Request> {
        let passages = self.passages()?;
        // A run of words may come from any column.
        if self.ngram.is_none() && !self.against_on.is_empty() && self.against_on.len() != self.on.len() {
            return Err(Error::usage("--against-on needs as many columns as --on"));
        }
        let (mode, layout) = (self.versions.mode(), self.layout.layout(&self.versions)?);
        let mut options = self.input.options(context)?;
        self.report.iter().try_for_each(|path| refuse_own_files(path.as_ref(), context))?;
        if let Some((rejects, task)) = options.rejects.as_mut().zip(self.task) {
            // Tasks may share a file system.
            rejects.as_mut_os_string().push(format!(".{}", task.index));
        }
        Ok(Request {
            inputs: self.inputs,
            references: self.against,
            options,
            rules: Rules {
                on: self.on,
                against_on: self.against_on,
                threshold: self.near.then_some(self.threshold),
                containment: !self.no_containment,
                only_against: self.only_against,
                ngram: self.ngram.map(usize::from),
                passages,
            },
            output: self.output.map(|location| Output { location, mode, layout }),
            dry_run: self.dry_run,
            report: self.report,
            max_duplicates: self.max_duplicates,
            memory: self.memory,
            scratch: self.scratch.unwrap_or_else(std::env::temp_dir),
        })
    }
}

fn end_task(
    json: serde_json::Value,
    line: String,
    page: &mut Markdown,
    terminal: &Terminal,
) -> Result<Outcome> {
    page.heading(None, &line);
    terminal.summary(&json, vec![line]).map(|()| Outcome::Done)
}

/// Reports the result, and whether it passes `--max-duplicates`.
fn end(
    request: &Request,
    json: &Json,
    lines: Vec<String>,
    page: &mut Markdown,
    terminal: &Terminal,
) -> Result<Outcome> {
    let Summary { removed, samples, .. } = *json.summary;
    let (part, share) =
        (format!("{} of {}", HumanCount(removed), counted(samples, "sample")), percent(removed, samples));
    let verdict = if json.ok { "" } else { ", which is more than --max-duplicates allows" };
    let found = format!("{part} are duplicates ({share}){verdict}");
    let against = if request.references.is_empty() { "" } else { "--against " };
    page.heading(request.max_duplicates.map(|_| json.ok), &format!("{against}found that {found}"));
    page.block(lines.iter().cloned());
    terminal.summary(json, lines)?;
    if json.ok {
        return Ok(Outcome::Done);
    }
    terminal.error(&Error::data(found));
    Ok(Outcome::DataAtFault)
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn describe(summary: &Summary, rules: &Rules) -> Vec<String> {
    let Summary { samples, removed, saved_bytes, bytes, .. } = *summary;
    let mut lines = vec![
        format!("read      {}", counted(samples, "sample")),
        format!("kept      {}", HumanCount(summary.kept)),
        format!("removed   {} ({})", HumanCount(removed), percent(removed, samples)),
        format!("saved     {} of {} ({})", size(saved_bytes), size(bytes), percent(saved_bytes, bytes)),
    ];
    if let Some(Against { samples, usable, blank, too_short }) = summary.against {
        let unusable = [(blank, "blank"), (too_short, "too short to look for inside longer texts")];
        let unusable = unusable
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, why)| format!(", {} {why}", HumanCount(*count)));
        lines.push(format!(
            "against   {} read, {} usable{}",
            counted(samples, "item"),
            HumanCount(usable),
            String::from_iter(unusable)
        ));
        if !rules.compares_text() {
            lines.push(
                "          only whole values were compared; --near and --ngram also look inside them"
                    .to_owned(),
            );
        }
    }
    if summary.leaked > 0 {
        lines.push(format!("leaked    {} of the removed occur in --against", HumanCount(summary.leaked)));
    }
    if let Some(passages) = &summary.passages {
        lines.push(format!(
            "cut       {} ({}), which shortened {} and emptied {}",
            counted(passages.cuts, "passage"),
            size(passages.bytes),
            counted(passages.shortened, "text"),
            HumanCount(passages.emptied),
        ));
    }
    if summary.skipped > 0 {
        lines.push(format!("skipped   {}", counted(summary.skipped, "bad record")));
    }
    let mut section = |title: &str, items: Vec<String>| {
        lines.extend(items.first().map(|_| title.to_owned()).into_iter().chain(items));
    };
    let longest = summary.histogram.iter().map(|bar| bar.removed).max().unwrap_or(1);
    let bars = summary.histogram.iter().map(|bar| {
        let range =
            if bar.from < 1.0 { format!("{:.2}–{:.2}", bar.from, bar.from + 0.05) } else { "1".into() };
        let drawn: String = (0..(bar.removed * BAR_WIDTH).div_ceil(longest)).map(|_| '#').collect();
        format!("  {range:9}  {:>11}  {drawn}", HumanCount(bar.removed).to_string())
    });
    section("similarity", bars.collect());
    let clusters = summary.clusters.iter();
    let clusters = clusters
        .map(|cluster| format!("  sample {} and {}", cluster.kept, counted(cluster.removed, "duplicate")));
    section("largest clusters", clusters.collect());
    let cuts = summary.passages.iter().flat_map(|passages| &passages.examples).flat_map(describe_cut);
    section("examples", summary.examples.iter().flat_map(describe_example).chain(cuts).collect());
    lines
}

fn describe_cut(CutExample { cut, excerpt }: &CutExample) -> impl Iterator<Item = String> {
    let line = format!(
        "  sample {} loses bytes {}..{}, first seen in sample {}",
        cut.cut, cut.start, cut.end, cut.first
    );
    [line].into_iter().chain(excerpt.iter().map(|text| format!("    - {text}")))
}

fn describe_example(Example { removal, excerpts }: &Example) -> Vec<String> {
    let other = match removal.kept {
        Some(kept) => format!("sample {kept}"),
        None => format!("sample {} of --against", removal.against.unwrap_or_default()),
    };
    let similarity = removal.likeness.similarity.fraction();
    let relation = match removal.likeness.relation {
        Relation::Identical => format!("repeats {other}"),
        Relation::Similar => format!("is like {other} ({similarity:.2})"),
        Relation::Contains => format!("contains {other} ({similarity:.2})"),
        Relation::Overlaps => format!("shares \"{:.200}\" with {other}", removal.words),
        Relation::Emptied => "has nothing but passages of earlier samples".to_owned(),
    };
    let excerpts = ["-", "+"]
        .iter()
        .zip(excerpts)
        .filter_map(|(sign, text)| Some(format!("    {sign} {}", text.as_ref()?)));
    [format!("  sample {} {relation}", removal.removed)].into_iter().chain(excerpts).collect()
}
