//! The delimiter, the quoting and the header of a file, told from its start.

use std::cmp::Reverse;

use shardctl_format::limits::MAX_COLUMNS;

use super::cells::is_number;
use super::syntax::{Cell, Record, Scanner, Syntax};
use crate::base::error::{Error, Result};
use crate::input::CsvOptions;
use crate::input::encoding::not_utf8;
use crate::input::tables::distinct_names;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLED_RECORDS: usize = 1000;
const MOST_TITLE_ROWS: usize = 30;

/// What the start of a file says about the rest.
pub(super) struct Header {
    pub syntax: Syntax,
    pub names: Vec<String>,
    /// Which columns the header leaves without a name.
    pub unnamed: Vec<bool>,
    /// The header as it is written.
    pub written: Vec<u8>,
    /// Whether a space follows every delimiter.
    pub is_spaced: bool,
    /// Whether every row has one cell more than the header.
    pub lacks_first_name: bool,
    /// Where the first sample starts, in bytes and in lines.
    pub body: (usize, u64),
    pub warnings: Vec<String>,
}

struct Row {
    record: Record,
    next: usize,
    cells: Vec<String>,
    is_spaced: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn is_blank(&self) -> bool {
        !self.record.is_broken && self.filled() == 0
    }

    /// The cells up to the last that is not empty.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn fits(&self, header: &Self) -> bool {
        !self.record.is_broken && self.cells.len() >= header.width() && self.width() <= header.cells.len()
    }

    fn is_comment(&self) -> bool {
        self.cells.first().is_some_and(|cell| cell.starts_with('#'))
    }
}

/// The start of a file, as one syntax reads it.
struct Trial {
    syntax: Syntax,
    rows: Vec<Row>,
    header: usize,
}

impl Trial {
    fn new(text: &[u8], syntax: Syntax, first_line: u64, options: &CsvOptions) -> Self {
        let (mut scanner, mut rows) = (Scanner::new(text, syntax), Vec::new());
        while rows.len() < SAMPLED_RECORDS
            && let Some(record) = scanner.next()
        {
            let cells =
                scanner.cells.iter().map(|cell| String::from_utf8_lossy(&cell.value(text)).trim().to_owned());
            let is_spaced =
                |cell: &Cell| cell.quoted || cell.range.is_empty() || text[cell.range.start] == b' ';
            let is_spaced = scanner.cells.iter().skip(1).all(is_spaced);
            if record.lines.start >= first_line {
                rows.push(Row { record, next: scanner.at, cells: cells.collect(), is_spaced });
            }
        }
        let first = rows.iter().position(|row| !row.is_blank()).unwrap_or(rows.len());
        let mut trial = Self { syntax, rows, header: first };
        if let Some(name) = &options.row_names {
            trial.name_first_column(name);
        } else if options.header_line.is_none() {
            let mut later = (first + 1..trial.rows.len()).take(MOST_TITLE_ROWS);
            trial.header = later.find(|row| trial.follows_a_title(first, *row)).unwrap_or(first);
        }
        trial
    }

    fn lacks_first_name(&self) -> bool {
        let mut widths = self.body(self.header).map(|row| row.cells.len()).peekable();
        widths.peek().is_some() && widths.all(|width| width == self.columns() + 1)
    }

    /// R's `write.csv` leaves the cell above the row names empty, and its `write.table` leaves it out.
    fn name_first_column(&mut self, name: &str) {
        let is_left_out = self.body(self.header).next().is_none_or(|row| row.cells.len() != self.columns());
        match self.rows.get_mut(self.header).map(|header| &mut header.cells) {
            Some(names) if names.first().is_some_and(String::is_empty) => names[0] = name.into(),
            Some(names) if is_left_out => names.insert(0, name.into()),
            _ => {}
        }
    }

    fn body(&self, header: usize) -> impl Iterator<Item = &Row> {
        self.rows.iter().skip(header + 1).filter(|row| !row.is_blank())
    }

    /// The percentage of the rows after `header` that fit it.
    fn agreement(&self, header: usize) -> usize {
        let fitting = self.body(header).filter(|row| row.fits(&self.rows[header])).count();
        (100 * fitting).checked_div(self.body(header).count()).unwrap_or(100)
    }

    /// Whether the rows from `first` to `header` are no part of the table that starts at `header`.
    fn follows_a_title(&self, first: usize, header: usize) -> bool {
        let (above, names) = (&self.rows[first..header], &self.rows[header]);
        let is_name =
            |cell: &String| cell.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let is_set_off = self.rows[header - 1].is_blank();
        let is_title = |row: &Row| {
            let is_lone =
                row.width() <= 1 && (is_set_off || row.is_blank() || !row.cells.iter().all(is_name));
            let is_narrower = row.filled() < names.filled();
            is_lone
                || row.is_comment() && (is_narrower || !names.fits(row))
                || is_set_off && is_narrower && names.width() == names.cells.len()
        };
        names.filled() >= 2
            && !names.is_comment()
            && !names.record.is_broken
            && !names.cells.iter().any(|cell| is_number(cell))
            && above.iter().all(is_title)
            && self.body(header).next().is_some()
            && self.agreement(header) >= 80
            // A line such as `Exported,today` fits a wider table too, if it is padded with delimiters.
            && self.body(header).all(|row| row.width() <= 2 * names.filled() + 1)
    }

    fn columns(&self) -> usize {
        self.rows.get(self.header).map_or(0, |header| header.cells.len())
    }

    /// Higher is likelier.
    fn score(&self) -> (bool, bool, Reverse<usize>, usize) {
        let agreement = self.agreement(self.header);
        (self.columns() > 1, agreement >= 80, Reverse(self.header), agreement)
    }
}

/// Whether `text` is read without quotes only because its quotes have backslashes before them.
fn needs_escape(text: &[u8], trial: &Trial, options: &CsvOptions) -> bool {
    let is_unasked = !trial.syntax.quotes && !options.no_quotes && options.escape.is_none();
    is_unasked && super::has_escaped_quote(text) && {
        let escaped =
            Trial::new(text, Syntax { quotes: true, escape: Some(b'\\'), ..trial.syntax }, 0, options);
        escaped.agreement(escaped.header) == 100
    }
}

/// Many TSV writers never quote, so that a cell can start with a quote of its own.
fn trial(text: &[u8], delimiter: u8, first_line: u64, options: &CsvOptions) -> Trial {
    let with =
        |quotes| Trial::new(text, Syntax { delimiter, quotes, escape: options.escape }, first_line, options);
    let usual = with(!options.no_quotes);
    let is_odd = |row: &Row| row.record.is_broken || row.record.lines.end - row.record.lines.start > 1;
    if delimiter == b'\t' && usual.rows.iter().any(is_odd) {
        let plain = with(false);
        if plain.columns() > 1 && plain.agreement(plain.header) == 100 {
            return plain;
        }
    }
    usual
}

fn best_trial(text: &[u8], usual: u8, first_line: u64, options: &CsvOptions) -> Result<Trial> {
    let mut best = trial(text, usual, first_line, options);
    let mut rival = None;
    for delimiter in
        DELIMITERS.into_iter().filter(|delimiter| *delimiter != usual && text.contains(delimiter))
    {
        let other = trial(text, delimiter, first_line, options);
        let is_tie = other.score() == best.score();
        // Hardly any text has a tab in each line, unless it is the delimiter.
        if other.columns() > 1 && (other.score() > best.score() || is_tie && delimiter == b'\t') {
            (best, rival) = (other, None);
        } else if is_tie && other.columns() > 1 && best.syntax.delimiter != b'\t' {
            rival = Some(delimiter);
        }
    }
    rival.map_or(Ok(()), |rival| {
        let (one, other) = (char::from(best.syntax.delimiter), char::from(rival));
        Err(Error::data(format!("both `{one}` and `{other}` could be the delimiter"))
            .with_help("--delimiter says which"))
    })?;
    Ok(best)
}

/// The delimiter that a first line such as `sep=;` names.
fn declared_delimiter(text: &[u8]) -> Option<u8> {
    let (start, rest) = text.strip_prefix(b"\"").unwrap_or(text).split_at_checked(4)?;
    let (delimiter, after) = rest.split_first()?;
    let mut after = after.iter().take_while(|byte| !matches!(byte, b'\n' | b'\r'));
    let is_alone = after.all(|byte| byte == delimiter || *byte == b'"');
    (start.eq_ignore_ascii_case(b"sep=") && is_alone && b"\t ,;|:^~".contains(delimiter))
        .then_some(*delimiter)
}

/// Whether `text`, of which nothing else is known, is the start of a table with a header.
pub(in crate::input) fn looks_tabular(text: &[u8]) -> bool {
    let is_name =
        |cell: &String| cell.len() <= 40 && cell.split(' ').count() <= 4 && !cell.ends_with(['.', '!']);
    let is_table = |trial: Trial| {
        trial.columns() > 1
            && trial.rows[trial.header].cells.iter().all(is_name)
            && trial.body(trial.header).next().is_some()
            && trial.agreement(trial.header) >= 90
    };
    declared_delimiter(text).is_some()
        || best_trial(text, b',', 0, &CsvOptions::default()).map_or(true, is_table)
}

impl Header {
    /// The header of the file `name` that starts with `text`. `usual` is the delimiter of its format.
    pub fn of(text: &[u8], name: &str, usual: u8, options: &CsvOptions) -> Result<Self> {
        let declared = declared_delimiter(text);
        let first_line = options.header_line.unwrap_or(0).saturating_sub(1).max(declared.is_some().into());
        let trial = match options.delimiter.or(declared) {
            Some(delimiter) => trial(text, delimiter, first_line, options),
            None => best_trial(text, usual, first_line, options)?,
        };
        let (syntax, mut warnings) = (trial.syntax, Vec::new());
        let Some(header) = trial.rows.get(trial.header) else {
            if options.header_line > Some(1) {
                return Err(Error::usage("the start of the file has no such line as --header-line names"));
            }
            let (names, unnamed, written) = Default::default();
            return Ok(Self {
                syntax,
                names,
                unnamed,
                written,
                is_spaced: false,
                lacks_first_name: false,
                body: (0, 0),
                warnings,
            });
        };
        let (place, written) =
            (format!("{name}:{}", header.record.lines.start + 1), &text[header.record.range.clone()]);
        if header.record.is_broken {
            return Err(super::unclosed_quote(written).at(place));
        } else if str::from_utf8(written).is_err() {
            return Err(not_utf8().at(place));
        } else if header.cells.len() > MAX_COLUMNS {
            return Err(
                Error::data(format!("the header has more than the limit of {MAX_COLUMNS} columns")).at(place)
            );
        }
        if let Some(name) = options.row_names.as_ref().filter(|name| header.cells.first() != Some(name)) {
            let error = Error::usage(format!(
                "the header names every column, so there is none for --row-names {name}"
            ));
            return Err(error.at(place));
        } else if needs_escape(text, &trial, options) {
            warnings.push(format!("quotes were taken for ordinary characters; {}", super::ESCAPE));
        }
        let has_names = options.header_line != Some(0);
        if let Some(title) = trial.rows[..trial.header].iter().find(|row| !row.is_blank()) {
            let title: String =
                String::from_utf8_lossy(&text[title.record.range.clone()]).chars().take(60).collect();
            warnings.push(format!(
                "passed over the title `{title}` above a header; --header-line says where that is"
            ));
        }
        if options.header_line.is_none() && header.cells.iter().any(|cell| is_number(cell)) {
            warnings
                .push("a header names a column with a number; --header-line 0 reads it as a sample".into());
        }
        let unnamed: Vec<bool> = header.cells.iter().map(|cell| has_names && cell.is_empty()).collect();
        let name = |(position, cell): (usize, &String)| {
            if has_names && !cell.is_empty() { cell.clone() } else { format!("column_{}", position + 1) }
        };
        let given: Vec<String> = header.cells.iter().enumerate().map(name).collect();
        let names = distinct_names(given.iter().map(String::as_str));
        let renamed = given.iter().zip(&names).filter(|(given, name)| given != name);
        warnings.extend(renamed.map(|(given, name)| crate::input::tables::renaming(given, name)));
        let is_spaced = written.windows(2).any(|pair| pair == [syntax.delimiter, b' '])
            && trial.rows[trial.header..].iter().all(|row| row.is_spaced);
        let Record { range, lines, .. } = &header.record;
        let (written, body) = if has_names {
            (written.to_vec(), (header.next, lines.end))
        } else {
            (Vec::new(), (range.start, lines.start))
        };
        Ok(Self {
            syntax,
            names,
            unnamed,
            written,
            is_spaced,
            lacks_first_name: trial.lacks_first_name(),
            body,
            warnings,
        })
    }
}
