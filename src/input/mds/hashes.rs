//! Checking a shard against the hashes that `index.json` has for it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use sha2::Digest;
use xxhash_rust::{xxh3::Xxh3, xxh32::Xxh32, xxh64::Xxh64};

use crate::base::error::{Error, Result};
use crate::input::source::{Source, Stream};

/// Takes bytes, and once it is given none, gives their hash in hexadecimal.
type Hasher = Box<dyn FnMut(&[u8]) -> Option<String> + Send>;

type NewHasher = fn() -> Hasher;

fn hasher<S: Send + 'static>(mut state: S, update: fn(&mut S, &[u8]), finish: fn(&S) -> String) -> Hasher {
    Box::new(move |bytes| {
        update(&mut state, bytes);
        bytes.is_empty().then(|| finish(&state))
    })
}

fn digest<D: Digest + Clone + Send + 'static>() -> Hasher {
    let hexadecimal = |state: &D| state.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    hasher(D::new(), |state, bytes| state.update(bytes), hexadecimal)
}

/// By the names that MDS gives them, the fastest first.
const ALGORITHMS: &[(&str, NewHasher)] = &[
    ("xxh3_64", || hasher(Xxh3::new(), Xxh3::update, |state| format!("{:016x}", state.digest()))),
    ("xxh3_128", || hasher(Xxh3::new(), Xxh3::update, |state| format!("{:032x}", state.digest128()))),
    ("xxh128", || hasher(Xxh3::new(), Xxh3::update, |state| format!("{:032x}", state.digest128()))),
    ("xxh64", || hasher(Xxh64::new(0), Xxh64::update, |state| format!("{:016x}", state.digest()))),
    ("xxh32", || hasher(Xxh32::new(0), Xxh32::update, |state| format!("{:08x}", state.digest()))),
    ("sha1", digest::<sha1::Sha1>),
    ("sha256", digest::<sha2::Sha256>),
    ("sha224", digest::<sha2::Sha224>),
    ("sha512", digest::<sha2::Sha512>),
    ("sha384", digest::<sha2::Sha384>),
    ("md5", digest::<md5::Md5>),
];

pub(super) fn can_check(hashes: &BTreeMap<String, String>) -> bool {
    ALGORITHMS.iter().any(|(name, _)| hashes.contains_key(*name))
}

/// `source`, which fails at its end unless it has one of `hashes`. One is enough to find damage.
pub(super) fn checked(source: Source, hashes: &BTreeMap<String, String>) -> Result<Source> {
    let found = ALGORITHMS.iter().find_map(|(name, start)| Some((*name, *start, hashes.get(*name)?.clone())));
    let Some((name, start, expected)) = found else { return Ok(source) };
    source.transformed(move |stream| {
        Ok(Box::new(Checked { stream, name, hasher: start(), expected: expected.clone() }))
    })
}

struct Checked {
    stream: Stream,
    name: &'static str,
    hasher: Hasher,
    expected: String,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        if !buffer.is_empty()
            && (self.hasher)(&buffer[..read]).is_some_and(|hash| !hash.eq_ignore_ascii_case(&self.expected))
        {
            let error = Error::data(format!(
                "the shard is damaged: its {} hash is not the one in index.json",
                self.name
            ));
            return Err(error.with_help("fetch it again").into());
        }
        Ok(read)
    }
}
