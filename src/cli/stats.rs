use std::ffi::OsString;
use std::path::PathBuf;

use super::terminal::Terminal;
use crate::base::error::{At, Result};
use crate::base::text::shortened;
use crate::commands::stats::cards::{Bars, Card, List, Plot, Share};
use crate::commands::stats::{BINS, Options, Report, Side, stats};
use crate::storage::Context;

/// How many of a list's commonest values are printed.
const ROWS: usize = 5;
const LABEL_CHARACTERS: usize = 48;

/// Show what the columns hold: nulls, distinct values, ranges, lengths, commonest values, image sizes
///
/// It reads the dataset once. Figures are exact unless a column has too many different values to keep,
/// and estimates are marked with ~.
#[derive(clap::Args)]
pub(super) struct Stats {
    /// The dataset, or DATASET@N or DATASET@NAME for another version
    dataset: OsString,
    /// Only these columns, in this order
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Option<Vec<String>>,
    /// Only the samples that meet this SQL condition
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Also write a page with plots and example samples, as one file that needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Put another dataset, version or split beside it, with the columns that differ most first
    #[arg(long, value_name = "DATASET")]
    compare: Option<OsString>,
}

impl Stats {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        let options = Options {
            dataset: &self.dataset,
            compare: self.compare.as_deref(),
            columns: self.columns.as_deref(),
            condition: self.condition.as_deref(),
        };
        let report = stats(&options, context)?;
        let Some(path) = &self.html else { return terminal.result(&report, lines(&report)) };
        // The figures may have taken long, so they are printed even if the page cannot be written.
        let page = report.to_html();
        terminal.summary(&report, lines(&report))?;
        std::fs::write(path, page?).at(path.display())
    }
}

fn lines(report: &Report) -> Vec<String> {
    let sides = report.sides();
    let letters = if sides.len() > 1 { &["A  ", "B  "][..] } else { &[""] };
    let heading =
        |(side, letter): (&&Side, _)| format!("{letter}{}: {}", side.dataset, report.describe(side));
    let mut lines = Vec::from_iter(sides.iter().zip(letters).map(heading));
    for card in report.cards() {
        lines.push(String::new());
        lines.extend(card_lines(&card, letters));
    }
    if report.has_estimates() {
        lines.extend([String::new(), "Figures with ~ are estimates.".to_owned()]);
    }
    lines
}

fn card_lines(card: &Card, letters: &[&str]) -> Vec<String> {
    let shift = card.shift.as_ref().map(|shift| format!("  ({})", shift.describe())).unwrap_or_default();
    let mut lines = vec![format!("{}: {}{shift}", card.name, shortened(&card.type_name, LABEL_CHARACTERS))];
    for (facts, letter) in card.sides.iter().zip(letters) {
        let facts = facts
            .as_ref()
            .map(|facts| Vec::from_iter(facts.iter().map(|fact| fact.text.as_str())).join(", "));
        lines.push(format!("  {letter}{}", facts.as_deref().unwrap_or("not there")));
    }
    let plots = card.plots.iter().map(|plot| (plot.title, plot_lines(plot, letters)));
    for (title, part) in plots.chain(card.lists.iter().map(|list| (list.title, list_lines(list, letters)))) {
        let titles = [title].into_iter().chain(std::iter::repeat(""));
        lines
            .extend(titles.zip(part).map(|(title, line)| format!("  {title:8}{line}").trim_end().to_owned()));
    }
    lines
}

fn plot_lines(plot: &Plot, letters: &[&str]) -> Vec<String> {
    if plot.is_constant() {
        return vec![format!("always {} {}", plot.edges[0], plot.notes)];
    }
    let most = plot.sides.iter().flatten().flat_map(|bars| &bars.shares).copied().fold(0.0, f64::max);
    let notes = if plot.notes.is_empty() { String::new() } else { format!(" ({})", plot.notes) };
    let sides = plot.sides.iter().zip(letters).filter_map(|(bars, letter)| Some((bars.as_ref()?, letter)));
    let names = if plot.has_long_figures() { &["min", "max"][..] } else { &["min", "median", "mean", "max"] };
    let line = |(bars, letter): (&Bars, _)| {
        let wide = BINS as usize / bars.shares.len();
        let histogram: String = bars.shares.iter().map(|share| bar(share / most).repeat(wide)).collect();
        let figure = |wanted| bars.figures.iter().find(|(name, _)| name == wanted);
        let figures = Vec::from_iter(
            names.iter().copied().filter_map(figure).map(|(name, value)| format!("{name} {value}")),
        );
        format!("{letter}{histogram:width$}  {}{notes}", figures.join(", "), width = BINS as usize)
    };
    sides.map(line).collect()
}

/// A bar of a histogram, for a `height` from 0 to 1. Only an empty bin is blank.
#[expect(clippy::cast_possible_truncation, reason = "it is at most 8")]
fn bar(height: f64) -> &'static str {
    let eighths = (height * 8.0).round() as usize;
    if height > 0.0 { ["▁", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"][eighths] } else { " " }
}

fn list_lines(list: &List, letters: &[&str]) -> Vec<String> {
    let (rows, others) = list.split(ROWS);
    let count = |share: &Option<Share>| share.map_or("-".to_owned(), Share::count);
    let width = rows.iter().flat_map(|(_, shares)| shares).map(|share| count(share).len()).max().unwrap_or(0);
    let mut lines = Vec::from_iter(rows.iter().map(|(label, shares)| {
        let shares = shares.iter().zip(letters).map(|(share, letter)| {
            format!("{letter}{:>width$} {:>6}  ", count(share), share.map(Share::percent).unwrap_or_default())
        });
        format!("{}{}", String::from_iter(shares), shortened(label, LABEL_CHARACTERS))
    }));
    lines.extend((list.are_all && !others.is_empty()).then(|| format!("and {} more", others.len())));
    lines
}
