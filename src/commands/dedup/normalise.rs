//! Text without the differences of Unicode form, case and white space.

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

const FOLDED: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0u8);
    while byte < 0x80 {
        table[byte as usize] = if (byte as char).is_whitespace() { b' ' } else { byte.to_ascii_lowercase() };
        byte += 1;
    }
    table
};

/// Appends `text` to `out` in NFKC and one case. Each run of white space becomes one space, as does
/// the text's end, so `out` is empty or ends in a space.
pub(super) fn normalise(text: &str, out: &mut Vec<u8>) {
    let mut rest = text;
    loop {
        let ascii = ascii_prefix(rest.as_bytes());
        if ascii == rest.len() {
            break push_ascii(rest.as_bytes(), out);
        }
        let end = rest.bytes().skip(ascii).position(|byte| byte.is_ascii()).map_or(rest.len(), |n| ascii + n);
        // The last ASCII letter may combine with an accent that follows it.
        let start = ascii.saturating_sub(1);
        push_ascii(&rest.as_bytes()[..start], out);
        let other = &rest[start..end];
        if is_nfkc_quick(other.chars()) == IsNormalized::Yes {
            other.chars().for_each(|character| push_character(character, out));
        } else {
            other.nfkc().for_each(|character| push_character(character, out));
        }
        rest = &rest[end..];
    }
    push_character(' ', out);
}

pub(super) fn ascii_prefix(bytes: &[u8]) -> usize {
    let whole = 32 * bytes.as_chunks::<32>().0.iter().take_while(|chunk| chunk.is_ascii()).count();
    whole + bytes[whole..].iter().take_while(|byte| byte.is_ascii()).count()
}

fn push_ascii(text: &[u8], out: &mut Vec<u8>) {
    let mut after_space = out.last().is_none_or(|last| *last == b' ');
    let mut length = out.len();
    out.resize(length + text.len(), 0);
    let room = out.as_mut_slice();
    // No branch depends on the text: a space that is not needed is overwritten.
    for byte in text {
        let folded = FOLDED[usize::from(*byte)];
        let space = folded == b' ';
        room[length] = folded;
        length += usize::from(!(space & after_space));
        after_space = space;
    }
    out.truncate(length);
}

fn push_character(character: char, out: &mut Vec<u8>) {
    let mut push = |character: char| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    match character {
        // Soft hyphens, joiners and marks of direction are not seen.
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
        // Chinese and Japanese have no case, and the tables are slow to say so.
        '\u{3001}'..='\u{9fff}' => push(character),
        _ if character.is_whitespace() => {
            if out.last().is_some_and(|last| *last != b' ') {
                out.push(b' ');
            }
        }
        // Through upper case, so that ß meets SS and ς meets σ.
        _ => character.to_uppercase().flat_map(char::to_lowercase).for_each(push),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn form_case_and_white_space_make_no_difference() {
        for (text, expected) in [
            (" \tTwo\r\n\n WORDS ", "two words "),
            ("Cafe\u{301}\u{a0} CAFÉ", "café café "),
            ("Straße STRASSE οδός ΟΔΌΣ", "strasse strasse οδόσ οδόσ "),
            ("ＡＢ\u{3000}ｶﾞ ﬁ\u{200b}n 漢字", "ab ガ fin 漢字 "),
            (" \u{2003}\n", ""),
        ] {
            let mut out = Vec::new();
            normalise(text, &mut out);
            assert_eq!(str::from_utf8(&out), Ok(expected));
        }
    }
}
