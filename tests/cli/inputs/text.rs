//! JSON in any layout, plain text, and their encodings.

use serde_json::json;

use super::{converted, read, refused, with_files};
use crate::support::documents;

#[test]
fn the_layout_of_json_is_found_whatever_the_extension() {
    let expected = json!([{"a": "é}\"\\"}, {"a": [1, {}]}]);
    let (first, second) = (&expected[0], &expected[1]);
    for name in ["a.json", "a.jsonl"] {
        for text in [
            format!("{first}\n{second}\n"),
            format!("{first}\r{second}\r"),
            format!("{first} {second}"),
            format!("{first:#}\n{second:#}"),
            format!("\u{feff} {expected}"),
            format!("{expected:#}").replace('\n', "\r\n"),
        ] {
            assert_eq!(read(name, &text, ""), expected, "{name}: {text}");
            let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            assert_eq!(read(name, utf16, ""), expected, "{name}: {text}");
        }
    }
}

#[test]
fn an_array_of_many_pieces_gives_every_element() {
    let mut samples = documents(0..4000);
    samples[2000]["text"] = "\\\"]".repeat(300_000).into();
    assert_eq!(read("a.json", json!(samples).to_string(), ""), json!(samples));
    let text = json!(samples).to_string();
    samples.remove(2000);
    assert_eq!(read("a.json", text, "--max-sample-size 1KiB --on-error skip"), json!(samples));
}

#[test]
fn broken_json_is_named_by_its_line() {
    refused("a.json", "[\n{\"a\": 1},\n{\"a\": nope}\n]", "", &["a.json:3 (record 2)"]);
    for (text, cause) in [
        ("[\n{\"a\": 1}", "a.json:2: the file is cut short"),
        ("[\n{\"a\": 1},\n{\"a\": [", "a.json:3: the file is cut short"),
        ("[\n{\"a\": 1}\n{\"a\": 2}]", "a.json:3: this is not JSON"),
        ("[{\"a\": 1}]\n[{\"a\": 2}]", "a.json:2: this is not JSON"),
    ] {
        refused("a.json", text, "--on-error skip", &[cause]);
    }
    let sandbox = with_files(&[("a.json", b"[{\"a\": 1}, [\n2\n], 3]")]);
    assert_eq!(converted(&sandbox, "a.json --rejects bad", &[]), json!([{"a": 1}]));
    assert_eq!(sandbox.read("bad"), b"[ 2 ]\n3\n");
}

#[test]
fn each_line_of_text_is_a_sample() {
    let expected = json!([{"text": "café "}, {"text": ""}, {"text": "\tend"}]);
    for bytes in
        ["café \n\n\tend".as_bytes(), "\u{feff}café \r\n\r\n\tend\r\n".as_bytes(), b"caf\xe9 \r\r\tend\r"]
    {
        assert_eq!(read("a.txt", bytes, ""), expected);
    }
    assert_eq!(read("a.txt", "a\rb\n", ""), json!([{"text": "a\rb"}]));
}

#[test]
fn text_that_cannot_be_decoded_is_a_bad_record() {
    refused("a.jsonl", b"{}\n{\"a\": \"caf\xe9\"}\n", "", &["a.jsonl:2", "--encoding"]);
    assert_eq!(read("a.jsonl", b"{\"a\": \"caf\xe9\"}\n", "--encoding windows-1252")[0]["a"], "café");
    refused("a.txt", b"\xff\xfea\0\n\0\0\xd8b\0", "", &["a.txt:2"]);
    refused("a.txt", b"caf\xc3\xa9\ncaf\xe9\n", "", &["a.txt:2"]);
}

#[test]
fn a_file_of_no_known_format_says_so() {
    refused("a.png", b"\x89PNG\r\n\x1a\n\0\0", "", &["a.png", "--format files"]);
    refused("a.xlsx", b"PK\x03\x04", "", &["save the sheet as CSV"]);
    refused("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "", &["git lfs pull"]);
}
