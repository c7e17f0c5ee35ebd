//! Jinja as transformers sets it up for chat templates, down to how Python prints a value.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use minijinja_contrib::pycompat;

/// What Python's `str.strip` removes. Rust's `trim` leaves U+001C to U+001F.
const WHITESPACE: &str = " \t\n\x0b\x0c\r\x1c\x1d\x1e\x1f\u{85}\u{a0}\u{1680}\u{2000}\u{2001}\u{2002}\u{2003}\
    \u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\u{2009}\u{200a}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}";

pub(super) fn is_space(character: char) -> bool {
    WHITESPACE.contains(character)
}

pub(super) fn environment() -> Result<Environment<'static>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_formatter(|out, _, value| Ok(out.write_str(&python_str(value))?));
    jinja.set_unknown_method_callback(|state, value, method, arguments| match (method, arguments) {
        ("strip" | "lstrip" | "rstrip", []) => {
            pycompat::unknown_method_callback(state, value, method, &[WHITESPACE.into()])
        }
        _ => pycompat::unknown_method_callback(state, value, method, arguments),
    });
    jinja.add_filter("trim", |value: &Value, characters: Option<&str>| {
        python_str(value).trim_matches(|next| characters.unwrap_or(WHITESPACE).contains(next)).to_owned()
    });
    jinja.add_filter("string", |value: &Value| python_str(value).into_owned());
    jinja.add_filter("tojson", to_json);
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
    jinja.add_function("raise_exception", |message: &Value| Err::<Value, _>(invalid(message)));
    // Read once, since one conversation is rendered several times and the texts must agree.
    let now = chrono::Local::now();
    jinja.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        write!(text, "{}", now.format(format)).map(|()| text).map_err(Error::from)
    });
    Ok(jinja)
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

fn python_str(value: &Value) -> Cow<'_, str> {
    match (value.as_str(), finite_float(value)) {
        (Some(text), _) => text.into(),
        (_, Some(float)) => python_float(float).into(),
        _ => value.to_string().into(),
    }
}

fn finite_float(value: &Value) -> Option<f64> {
    let is_float = value.kind() == ValueKind::Number && !value.is_integer();
    is_float.then(|| f64::try_from(value.clone()).ok()).flatten().filter(|float| float.is_finite())
}

/// Rust changes to an exponent where Python does, but writes `1e-7` for `1e-07`.
fn python_float(float: f64) -> String {
    let text = format!("{float:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// Python's `json.dumps`. Jinja's own filter escapes HTML, and has none of these options but `indent`.
fn to_json(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?;
    let indent = indent.map(|indent| indent.as_usize().map_or(indent.to_string(), |width| " ".repeat(width)));
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        _ => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or_default();
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or_default();
    options.assert_all_used()?;
    let mut json = String::new();
    JsonStyle { indent, comma, colon, ensure_ascii, sort_keys }.write(value, 0, &mut json)?;
    Ok(json)
}

struct JsonStyle {
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl JsonStyle {
    fn write(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => write!(out, "{}", value.is_true())?,
            ValueKind::Number => out.push_str(&python_str(value).replace("inf", "Infinity")),
            ValueKind::String => self.write_string(&python_str(value), out)?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.write_items(value, depth, out)?,
            other => return Err(invalid(format!("a value that is {other} has no JSON"))),
        }
        Ok(())
    }

    fn write_string(&self, text: &str, out: &mut String) -> Result<(), Error> {
        for character in serde_json::to_string(text).map_err(invalid)?.chars() {
            if self.ensure_ascii && character > '~' {
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            } else {
                out.push(character);
            }
        }
        Ok(())
    }

    fn write_items(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let (is_map, mut items) = (value.kind() == ValueKind::Map, Vec::from_iter(value.try_iter()?));
        if is_map && self.sort_keys {
            items.sort();
        }
        let line =
            |depth| self.indent.as_ref().map_or(String::new(), |unit| format!("\n{}", unit.repeat(depth)));
        out.push(if is_map { '{' } else { '[' });
        for (position, item) in items.iter().enumerate() {
            write!(out, "{}{}", if position > 0 { &self.comma } else { "" }, line(depth + 1))?;
            if is_map {
                self.write_string(&python_str(item), out)?;
                out.push_str(&self.colon);
                self.write(&value.get_item(item)?, depth + 1, out)?;
            } else {
                self.write(item, depth + 1, out)?;
            }
        }
        if !items.is_empty() {
            out.push_str(&line(depth));
        }
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }
}
