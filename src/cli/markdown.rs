//! `--markdown`: a command's summary, for a pull request.
//!
//! Users' text goes only into code spans and code blocks. There it cannot become a link, an image, HTML or a mention.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::terminal::Terminal;
use crate::base::error::{At, Result};
use crate::base::text::{printable, shortened};
use crate::dataset::refuse_own_files;
use crate::storage::Context;

/// A comment on GitHub has at most 65,536 characters, and may hold several summaries.
const MOST_LINES: usize = 50;
const MOST_CHARACTERS_A_LINE: usize = 300;

#[derive(Clone, clap::Args)]
pub(super) struct MarkdownFlag {
    /// Also write a summary for a pull request to this file, whether the command passes or fails
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl MarkdownFlag {
    /// Writes the page that `run` fills, and the warnings. If it ends in an error, the file says so.
    pub fn around<T>(
        &self,
        command: &'static str,
        context: &Context,
        terminal: &Terminal,
        run: impl FnOnce(&mut Markdown) -> Result<T>,
    ) -> Result<T> {
        let mut page = Markdown { command, text: String::new() };
        let Some(path) = &self.markdown else { return run(&mut page) };
        refuse_own_files(path.as_ref(), context)?;
        // A wrong path shows now, and not after hours. A run that is killed leaves no earlier verdict.
        let mut file = File::create(path).at(path.display())?;
        let result = run(&mut page);
        if let Err(error) = &result {
            page.text.clear();
            page.heading(Some(false), "stopped with an error");
            page.block([error.to_string()].into_iter().chain(error.help()));
        }
        let warnings = terminal.warnings();
        if !warnings.is_empty() {
            page.item("⚠️ Warnings", warnings);
        }
        let written = file.write_all(page.text.as_bytes()).at(path.display());
        result.and_then(|value| written.map(|()| value))
    }
}

/// A page that is being written. An argument named `markup` is Markdown, and any other is plain text.
pub(super) struct Markdown {
    command: &'static str,
    text: String,
}

impl Markdown {
    /// `ok` is the verdict, if the command gives one.
    pub fn heading(&mut self, ok: Option<bool>, markup: &str) {
        let mark = ok.map(|ok| format!("{} ", mark(ok))).unwrap_or_default();
        self.paragraph(&format!("### {mark}shardctl {} {markup}", self.command));
    }

    pub fn paragraph(&mut self, markup: &str) {
        self.text += &format!("{markup}\n\n");
    }

    /// The first row is the header, and all columns but the first are numbers.
    pub fn table<const N: usize>(&mut self, markup: &[[String; N]]) {
        let mut rows = Vec::from_iter(markup.iter().map(|row| format!("| {} |", row.join(" | "))));
        rows.insert(1, format!("|---|{}", "--:|".repeat(N - 1)));
        self.paragraph(&rows.join("\n"));
    }

    /// An item of a list, with a block of `lines` in it.
    pub fn item(&mut self, markup: &str, lines: impl IntoIterator<Item = String>) {
        self.paragraph(&format!("- {markup}"));
        self.indented_block("  ", lines);
    }

    /// Nothing, if there are no lines.
    pub fn block(&mut self, lines: impl IntoIterator<Item = String>) {
        self.indented_block("", lines);
    }

    fn indented_block(&mut self, indent: &str, lines: impl IntoIterator<Item = String>) {
        let mut lines = lines.into_iter();
        let mut shown = Vec::from_iter(lines.by_ref().take(MOST_LINES).map(|line| one_line(&line)));
        shown.extend(
            Some(lines.count()).filter(|more| *more > 0).map(|more| format!("and {more} more lines")),
        );
        if !shown.is_empty() {
            let body = shown.join(&format!("\n{indent}"));
            let fence = fence(&body, 3);
            self.paragraph(&format!("{indent}{fence}text\n{indent}{body}\n{indent}{fence}"));
        }
    }
}

pub(super) fn mark(ok: bool) -> &'static str {
    if ok { "✅" } else { "❌" }
}

/// `text` as a code span.
pub(super) fn code(text: &str) -> String {
    let text = one_line(text);
    let (fence, padding) = (fence(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn one_line(text: &str) -> String {
    shortened(&printable(text), MOST_CHARACTERS_A_LINE)
}

/// More backticks than `text` has in a row, so that nothing in it can end the code.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
