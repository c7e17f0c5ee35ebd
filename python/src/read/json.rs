//! JSON text as the objects that `json.loads` gives.

use jiter::{Jiter, JiterError, Peek};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString};
use shardctl_format::limits::MAX_JSON_DEPTH;

use crate::error::data;

pub(super) fn parse<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    let mut jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let peek = jiter.peek().map_err(not_json)?;
    let value = value(py, &mut jiter, peek, 0)?;
    jiter.finish().map_err(not_json)?;
    Ok(value)
}

fn not_json(error: JiterError) -> PyErr {
    data(format!("a JSON column holds text that is not JSON: {error}"))
}

fn value<'py>(
    py: Python<'py>,
    jiter: &mut Jiter<'_>,
    peek: Peek,
    depth: usize,
) -> PyResult<Bound<'py, PyAny>> {
    if depth > MAX_JSON_DEPTH {
        return Err(data(format!("a JSON value is nested more than {MAX_JSON_DEPTH} levels deep")));
    }
    match peek {
        Peek::Null => jiter.known_null().map(|()| py.None().into_bound(py)).map_err(not_json),
        Peek::True | Peek::False => jiter.known_bool(peek).map_err(not_json)?.into_bound_py_any(py),
        Peek::String => jiter.known_str().map_err(not_json)?.into_bound_py_any(py),
        Peek::Array => {
            let (list, mut next) = (PyList::empty(py), jiter.known_array().map_err(not_json)?);
            while let Some(peek) = next {
                list.append(value(py, jiter, peek, depth + 1)?)?;
                next = jiter.array_step().map_err(not_json)?;
            }
            Ok(list.into_any())
        }
        Peek::Object => {
            let (dict, mut next) = (PyDict::new(py), jiter.known_object().map_err(not_json)?);
            while let Some(key) = next {
                let (key, peek) = (PyString::new(py, key), jiter.peek().map_err(not_json)?);
                dict.set_item(key, value(py, jiter, peek, depth + 1)?)?;
                next = jiter.next_key().map_err(not_json)?;
            }
            Ok(dict.into_any())
        }
        _ => number(py, str::from_utf8(jiter.known_number_bytes(peek).map_err(not_json)?).map_err(data)?),
    }
}

fn number<'py>(py: Python<'py>, text: &str) -> PyResult<Bound<'py, PyAny>> {
    if let Ok(integer) = text.parse::<i64>() {
        integer.into_bound_py_any(py)
    } else if text.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        py.get_type::<PyInt>().call1((text,))
    } else {
        text.parse::<f64>().map_err(data)?.into_bound_py_any(py)
    }
}
