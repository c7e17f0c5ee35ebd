//! What a look at some JSON says about where its records are.

use jiter::{Jiter, JiterResult, Peek};

use crate::input::Format;
use crate::input::source::HEAD_BYTES;

/// How many objects deep records are looked for.
const DEEPEST: usize = 3;

/// Whether none of the records that `start` holds is an object. `None` if it holds no record.
pub(in crate::input) fn has_bare_values(start: &[u8], format: Format) -> Option<bool> {
    let mut jiter = Jiter::new(start).with_allow_inf_nan();
    if format == Format::Json && jiter.peek().ok()? == Peek::Array {
        let mut next = Some(jiter.known_array().ok()??);
        while let Some(peek) = next.filter(|peek| *peek != Peek::Object) {
            next = jiter.known_skip(peek).and_then(|()| jiter.array_step()).ok().flatten();
        }
        return Some(next.is_none());
    }
    let mut lines = start.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let first = lines.clone().next().filter(|line| !line.is_empty())?;
    let mut jiter = Jiter::new(first).with_allow_inf_nan();
    let is_cut_off = 2 * first.len() as u64 > HEAD_BYTES && matches!(first[0], b'"' | b'[');
    let is_json = is_cut_off || jiter.next_skip().and_then(|()| jiter.finish()).is_ok();
    Some(is_json && !lines.any(|line| line.starts_with(b"{")))
}

/// The members of an object, by their kinds.
#[derive(Default)]
struct Members {
    all: usize,
    /// The first few of their keys.
    names: Vec<String>,
    arrays: usize,
    objects: usize,
    /// Objects whose first key is a number, as pandas names rows.
    numbered: usize,
    /// The longest array of objects at any depth: its bytes, and its path.
    records: Option<(usize, String)>,
}

impl Members {
    fn of(text: &[u8], depth: usize) -> JiterResult<Self> {
        let (mut jiter, mut members) = (Jiter::new(text).with_allow_inf_nan(), Self::default());
        let mut next = jiter.next_object()?.map(str::to_owned);
        while let Some(key) = next {
            members.names.extend((members.all < 4).then(|| key.clone()));
            let (peek, start) = (jiter.peek()?, jiter.current_index());
            jiter.known_skip(peek)?;
            let value = jiter.slice_to_current(start);
            let records = match (peek, value[1..].trim_ascii_start()) {
                (Peek::Array, [b'{', ..]) => Some((value.len(), key)),
                (Peek::Object, inside) => {
                    members.numbered += usize::from(matches!(inside, [b'"', b'0'..=b'9', ..]));
                    let inner = if depth < DEEPEST { Self::of(value, depth + 1)?.records } else { None };
                    inner.map(|(bytes, path)| (bytes, format!("{key}.{path}")))
                }
                _ => None,
            };
            members.records = members.records.take().max(records);
            members.all += 1;
            members.arrays += usize::from(peek == Peek::Array);
            members.objects += usize::from(peek == Peek::Object);
            next = jiter.next_key()?.map(str::to_owned);
        }
        Ok(members)
    }
}

/// The flag that makes many samples of `object`, if it looks as if it held them.
pub(super) fn advice(object: &[u8]) -> Option<String> {
    let Members { all, names, arrays, objects, numbered, records } = Members::of(object, 1).ok()?;
    // pandas writes these two layouts with keys of its own.
    let has = |key: &str| names.iter().any(|name| name == key);
    if has("data") && has("schema") {
        return Some("--records data reads the records in it".into());
    } else if has("data") && has("columns") {
        return Some("for many samples, have pandas write it with orient='records'".into());
    }
    let most = records.as_ref().is_some_and(|(bytes, _)| 2 * bytes > object.len());
    Some(match records {
        _ if all > 0 && numbered == all => "--json-layout columns reads its members as columns".into(),
        Some((_, path)) if most || objects < all => format!("--records {path} reads the records in it"),
        _ if all > 0 && arrays == all => "--json-layout columns reads its members as columns".into(),
        _ if all > 0 && objects == all => "--json-layout keyed reads its members as records".into(),
        _ => return None,
    })
}
