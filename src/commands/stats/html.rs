//! The report as one page, without scripts and without anything from the network.
//!
//! Maud escapes whatever is spliced into the markup. Only the style sheet is not, and it is ours.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::cards::{Card, List, ListRow, Plot, Share, percent};
use super::examples::{Example, MOST_CELLS, examples};
use crate::base::error::Result;
use crate::base::text::{counted, printable};

const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
const LETTERS: [&str; 2] = ["A", "B"];
/// The further rows of a list are folded away.
const OPEN_ROWS: usize = 6;
const MOST_SHIFTS: usize = 10;

impl Report {
    /// It reads a few samples, as examples.
    pub fn to_html(&self) -> Result<String> {
        let (sides, cards) = (self.sides(), self.cards());
        let examples = sides.iter().map(|side| examples(&side.chosen)).collect::<Result<Vec<_>>>()?;
        let title = printable(&Vec::from_iter(sides.iter().map(|side| side.dataset.as_str())).join(" and "));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        h1 { (title) }
                        @for (at, side) in sides.iter().enumerate() {
                            p {
                                @if sides.len() > 1 { (letter(at, 2)) b { (printable(&side.dataset)) } " · " }
                                (printable(&self.describe(side))) " · " (counted(side.columns.len() as u64, "column"))
                                " · id " code title=(side.id) { (side.id[..16]) }
                            }
                        }
                        @if self.has_estimates() { p { "Figures with ~ are estimates." } }
                    }
                    @if sides.len() > 1 { (shifts(&cards)) }
                    h2 { "Columns" }
                    div.cards { @for (at, one) in cards.iter().enumerate() { (card(at, one)) } }
                    @for (at, examples) in examples.iter().enumerate().filter(|(_, found)| !found.is_empty()) {
                        h2 { (letter(at, sides.len())) "Examples" }
                        div.examples { @for one in examples { (example(one)) } }
                    }
                    footer { "Made by shardctl " (env!("CARGO_PKG_VERSION")) }
                }
            }
        };
        Ok(page.into_string())
    }
}

/// The mark of one of two datasets.
fn letter(at: usize, sides: usize) -> Markup {
    html! { @if sides > 1 { span.letter.(LETTERS[at]) { (LETTERS[at]) } } }
}

/// A style that makes an element as long as `share` is of `most`. What is not zero stays visible.
fn extent(property: &str, share: f64, most: f64) -> String {
    if share > 0.0 {
        format!("{property}:max(1px,{:.1}%)", share / most * 100.0)
    } else {
        format!("{property}:0")
    }
}

fn shifts(cards: &[Card]) -> Markup {
    let shifted = cards.iter().enumerate().filter_map(|(at, card)| Some((at, card.shift.as_ref()?)));
    let shifted = Vec::from_iter(shifted.filter(|(_, shift)| shift.shift > 0.0).take(MOST_SHIFTS));
    html! {
        h2 { "Largest shifts" }
        section.shifts {
            @for (at, shift) in &shifted {
                a href={ "#column-" (at) } { (printable(&shift.name)) }
                div.track { i style=(extent("width", shift.shift, 1.0)) {} }
                span { (shift.describe()) }
            }
            p {
                @if shifted.is_empty() { "No column has shifted. " }
                "A shift is the least share of the values that would have to change for the two to agree."
            }
        }
    }
}

fn card(at: usize, card: &Card) -> Markup {
    html! {
        section id={ "column-" (at) } {
            div.about {
                h3 { (printable(&card.name)) " " small title=(printable(&card.type_name)) { (printable(&card.type_name)) } }
                @if let Some(shift) = &card.shift { p.shift { (shift.describe()) } }
                @for (at, facts) in card.sides.iter().enumerate() {
                    p.facts {
                        (letter(at, card.sides.len()))
                        @for fact in facts.iter().flatten() { span.warning[fact.is_warning] { (printable(&fact.text)) } }
                        @if facts.is_none() { span.warning { "not there" } }
                    }
                }
            }
            div.panels {
                @for one in &card.plots { (plot(one)) }
                @for one in &card.lists { div { (list(one)) } }
            }
        }
    }
}

fn plot(plot: &Plot) -> Markup {
    let sides = || plot.sides.iter().enumerate().filter_map(|(at, bars)| Some((at, bars.as_ref()?)));
    let most = sides().flat_map(|(_, bars)| &bars.shares).copied().fold(0.0, f64::max);
    let (bins, names) = (plot.edges.len() - 1, sides().next().map_or(&[][..], |(_, bars)| &bars.figures));
    html! {
        div {
            h4 { (plot.title) " " small { (plot.notes) } }
            @if plot.is_constant() {
                p { "always " (plot.edges[0]) }
            } @else {
                div.plot role="img" aria-label={ "Histogram of " (plot.title) } {
                    @for bin in 0..bins {
                        @let shares = Vec::from_iter(sides().map(|(_, bars)| percent(bars.shares[bin])));
                        div title={ "from " (plot.edges[bin]) ": " (shares.join(" and ")) } {
                            @for (at, bars) in sides() { i.(LETTERS[at]) style=(extent("height", bars.shares[bin], most)) {} }
                        }
                    }
                }
                div.axis {
                    span { (plot.edges[0]) }
                    @if bins > 5 && !plot.has_long_figures() {
                        span.middle style={ "left:" (bins / 2 * 100 / bins) "%" } { (plot.edges[bins / 2]) }
                    }
                    span { (plot.edges[bins]) }
                }
            }
        }
        @if !plot.is_constant() {
            dl.figures.long[plot.has_long_figures()] {
                @for (position, (name, _)) in names.iter().enumerate() {
                    @if sides().any(|(_, bars)| !bars.figures[position].1.is_empty()) {
                        div {
                            dt { (name) }
                            @for (at, bars) in sides() {
                                dd.(LETTERS[at])[plot.sides.len() > 1] { (bars.figures[position].1) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn list(list: &List) -> Markup {
    let most = list
        .rows
        .iter()
        .flat_map(|(_, shares)| shares)
        .flatten()
        .map(|share| share.share)
        .fold(0.0, f64::max);
    let rows = |rows: &[ListRow]| {
        html! {
            @for (label, shares) in rows {
                div.row {
                    span.value title=(printable(label)) { (printable(label)) }
                    div {
                        @for (at, share) in shares.iter().enumerate() {
                            div.share {
                                div.track { i.(LETTERS[at]) style=(extent("width", share.map_or(0.0, |one| one.share), most)) {} }
                                span { (share.map_or("–".to_owned(), Share::count)) }
                                span { (share.map(Share::percent).unwrap_or_default()) }
                            }
                        }
                    }
                }
            }
        }
    };
    let (open, folded) = list.split(OPEN_ROWS);
    html! {
        h4 { (if list.title == "top" { "commonest values" } else { list.title }) }
        (rows(open))
        @if !folded.is_empty() { details { summary { (folded.len()) " more" } (rows(folded)) } }
    }
}

fn example(example: &Example) -> Markup {
    let lines = |text: &str| Vec::from_iter(text.replace('\t', "    ").lines().map(printable)).join("\n");
    html! {
        section {
            h4 { "sample " (example.number) }
            dl {
                @for cell in example.cells.iter().take(MOST_CELLS) {
                    div.block[cell.text.len() > 60 || cell.thumbnail.is_some()] {
                        dt { (printable(&cell.name)) }
                        dd dir="auto" {
                            @if let Some(url) = &cell.thumbnail { img src=(url) alt=""; }
                            (lines(&cell.text))
                        }
                    }
                }
                @if example.cells.len() > MOST_CELLS { div { dt { "…" } } }
            }
        }
    }
}
