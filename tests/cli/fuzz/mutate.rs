//! Small changes that parsers tend to get wrong.

use fastrand::Rng;
use serde_json::{Value, json};

const EDGES: [u64; 12] =
    [0, 1, 2, 63, 64, 0xffff, 0x1_0001, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 63, u64::MAX];

pub fn pick<'a, T>(random: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[random.usize(..choices.len())]
}

/// One to three changes to text, which may put in some of `words`.
pub fn text(random: &mut Rng, bytes: &mut Vec<u8>, words: &[&[u8]]) {
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..4).pow(2));
        let replacement = match random.u8(..8) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => bytes[start..end].repeat(random.usize(2..40)),
            _ => pick(random, words).to_vec(),
        };
        bytes.splice(start..end, replacement);
    }
}

/// One or two changes to binary data: mostly a number at an edge, in place.
pub fn binary(random: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..random.usize(1..=2) {
        if bytes.is_empty() {
            return;
        }
        let (at, width) = (random.usize(..bytes.len()), *pick(random, &[1, 1, 4, 4, 8]));
        match random.u8(..10) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            2 | 3 => bytes[at] ^= 1 << random.u8(..8),
            4 | 5 => bytes[at] = bytes[at].wrapping_add_signed(*pick(random, &[-8, -1, 1, 8])),
            _ => {
                let edge = pick(random, &EDGES).to_le_bytes();
                bytes[at / width * width..].iter_mut().zip(&edge[..width]).for_each(|(to, from)| *to = *from);
            }
        }
    }
}

/// Changes one value somewhere in `root`, perhaps to one of `words`.
pub fn value(random: &mut Rng, root: &mut Value, words: &[&str]) {
    let mut pointers = Vec::new();
    collect_pointers(root, "", &mut pointers);
    let other = root.pointer(pick::<String>(random, &pointers)).unwrap().clone();
    let target = root.pointer_mut(pick::<String>(random, &pointers)).unwrap();
    match (&mut *target, random.u8(..8)) {
        (_, 0) => *target = other,
        (_, 1) => {
            *target = pick(random, &[json!(null), json!(true), json!(-1), json!([]), json!({})]).clone()
        }
        (Value::Number(number), 2..5) => {
            *target = number.as_u64().unwrap_or(0).wrapping_add_signed(*pick(random, &[-1, 1])).into();
        }
        (Value::String(_), _) => *target = (*pick(random, words)).into(),
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::Array(items), choice) if !items.is_empty() => {
            let at = random.usize(..items.len());
            match choice {
                2..4 => drop(items.remove(at)),
                4..6 => items.push(items[at].clone()),
                _ => items.swap(0, at),
            }
        }
        (Value::Object(members), _) if !members.is_empty() => {
            let key = members.keys().nth(random.usize(..members.len())).unwrap().clone();
            members.shift_remove(&key);
        }
        _ => *target = (*pick(random, &EDGES)).into(),
    }
}

fn collect_pointers(value: &Value, pointer: &str, pointers: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten();
    let members = members.map(|(key, member)| (key.replace('~', "~0").replace('/', "~1"), member));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, item)| (at.to_string(), item));
    for (key, child) in members.chain(items) {
        pointers.push(format!("{pointer}/{key}"));
        collect_pointers(child, &format!("{pointer}/{key}"), pointers);
    }
}
