//! Standard output for results, and standard error for everything else.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::base::error::{At, Error, Result};
use crate::base::observer::Observer;
use crate::base::process::lock;
use crate::base::text::{printable, printable_json};

const WITH_TOTAL: &str =
    "{prefix} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}  {decimal_bytes_per_sec}  {eta} left";
const WITHOUT_TOTAL: &str = "{prefix} {decimal_bytes}  {decimal_bytes_per_sec}  {elapsed}";
const KEPT_WARNINGS: usize = 20;

pub(super) struct Terminal {
    json: bool,
    quiet: bool,
    bar: Mutex<ProgressBar>,
    warnings: Mutex<Vec<String>>,
}

impl Terminal {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self { json, quiet, bar: Mutex::new(ProgressBar::hidden()), warnings: Mutex::default() }
    }

    /// The first few warnings that it has printed.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    /// Prints a result that was asked for: `json`, or else the `lines` for people.
    pub fn result(&self, json: &impl Serialize, lines: Vec<String>) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string(json).expect("a result has only text keys") + "\n",
            false => lines.iter().map(|line| printable(line) + "\n").collect(),
        };
        self.stream([Ok(text.into_bytes())])
    }

    /// As [`Self::result`], for lines that `--quiet` leaves out.
    pub fn summary(&self, json: &impl Serialize, lines: Vec<String>) -> Result<()> {
        self.result(json, if self.quiet { Vec::new() } else { lines })
    }

    /// Writes `chunks` to standard output, until they end or nobody reads it any more.
    pub fn stream(&self, chunks: impl IntoIterator<Item = Result<Vec<u8>>>) -> Result<()> {
        lock(&self.bar).finish_and_clear();
        let mut output = io::stdout().lock();
        let is_terminal = output.is_terminal();
        for chunk in chunks {
            let chunk =
                if is_terminal { printable_json(&String::from_utf8_lossy(&chunk?)).into() } else { chunk? };
            match output.write_all(&chunk).and_then(|()| output.flush()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written.at("standard output")?,
            }
        }
        Ok(())
    }

    pub fn error(&self, error: &Error) {
        lock(&self.bar).finish_and_clear();
        self.say("error", &error.to_string());
        if let Some(help) = error.help() {
            self.say("  help", &help);
        }
    }

    fn say(&self, label: &str, message: &str) {
        // If standard error is closed, there is no other place to say so.
        let _ = lock(&self.bar).suspend(|| writeln!(io::stderr(), "{label}: {}", printable(message)));
    }
}

impl Observer for Terminal {
    fn begin(&self, stage: &str, total: Option<u64>) {
        if self.quiet || !io::stderr().is_terminal() {
            return;
        }
        let style = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL });
        let style = style.expect("the templates are valid").progress_chars("=> ");
        let mut bar = lock(&self.bar);
        bar.finish_and_clear();
        *bar = total
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(style)
            .with_prefix(stage.to_owned());
        bar.enable_steady_tick(Duration::from_millis(100));
    }

    fn advance(&self, bytes: u64) {
        lock(&self.bar).inc(bytes);
    }

    fn warn(&self, message: &str) {
        self.say("warning", message);
        let mut warnings = lock(&self.warnings);
        if warnings.len() < KEPT_WARNINGS {
            warnings.push(message.to_owned());
        }
    }

    fn note(&self, message: &str) {
        if !self.quiet {
            self.say("note", message);
        }
    }
}
