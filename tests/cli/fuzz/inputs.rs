//! What `convert` reads.

use serde_json::{Value, json};

use super::mutate::{self, pick};
use super::{fuzz, survive_cleanly};
use crate::inputs::writers::{example, field, mds, tar, tfrecord};
use crate::support::{Sandbox, parse_lines};

const RECORDS: [&str; 4] = [
    r#"{"id": 1, "text": "a \"quoted\" line\nwith \u00e9 and \ud83d\ude00, longer than one vector of bytes", "tags": ["x", "y"]}"#,
    r#"{"id": -20, "score": 1.5e3, "meta": {"k": [1, {"deep": null}], "é": true}, "tags": []}"#,
    r#"{"text": "back\\slash \/ tab\t", "score": 7, "numbers": [1, 2.5, null], "ok": false}"#,
    r#"{"id": 18446744073709551615, "meta": "plain", "ok": null}"#,
];

#[rustfmt::skip]
const JSON_WORDS: &[&[u8]] = &[
    b"\"", b"\\", b"\\u", b"\\ud800", b"\\u0000", b"{", b"}", b"[", b"]", b",", b":", b" ", b"\t", b"\n", b"0", b"9", b"-",
    b".", b"e", b"null", b"true", b"{}", b"[]", b"\"id\":", b"\xff", b"\xc3", b"\xe2\x80\xa8", b"\0", b"x",
];

/// Converts `arguments`, and gives the samples unless that was refused.
#[track_caller]
pub fn convert(sandbox: &Sandbox, arguments: &str) -> Option<Vec<Value>> {
    if survive_cleanly(sandbox, &format!("convert {arguments} -o ds --overwrite")).code != 0 {
        return None;
    }
    sandbox.run("verify ds --deep").ok();
    Some(sandbox.samples("ds"))
}

/// A key that a row lacks reads as null.
fn without_nulls(mut samples: Vec<Value>) -> Vec<Value> {
    samples.iter_mut().for_each(|sample| sample.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
    samples
}

/// Whether the other parser can judge `text`: it stops at a number such as 1e999.
fn is_in_range(text: &[u8]) -> bool {
    !serde_json::from_slice::<Value>(text).is_err_and(|error| error.to_string().contains("out of range"))
}

/// The sample in `text`, if the other parser finds one object there.
fn as_sample(text: &[u8]) -> Option<Value> {
    let text = str::from_utf8(text.trim_ascii_end()).ok()?;
    serde_json::from_str::<Value>(text).ok().filter(Value::is_object)?;
    parse_lines(&text.replace(['\n', '\r'], " ")).pop()
}

#[test]
fn json_lines_read_as_another_parser_reads_them() {
    fuzz(|sandbox, random| {
        let mut file = format!("{}\n", RECORDS[0]).into_bytes();
        for _ in 0..200 {
            let mut line = pick(random, &RECORDS).as_bytes().to_vec();
            mutate::text(random, &mut line, JSON_WORDS);
            line.retain(|byte| *byte != b'\r');
            if line.split(|byte| *byte == b'\n').all(is_in_range) {
                file.extend(line.into_iter().chain([b'\n']));
            }
        }
        sandbox.write("in.jsonl", &file);
        let expected = file.split(|byte| *byte == b'\n').filter_map(as_sample).collect();
        let read = convert(sandbox, "in.jsonl --format jsonl --on-error skip").unwrap();
        let (read, expected) = (without_nulls(read), without_nulls(expected));
        read.iter().zip(&expected).for_each(|(read, expected)| assert_eq!(read, expected));
        assert_eq!(read.len(), expected.len());
    });
}

#[test]
fn a_json_array_reads_as_another_parser_reads_it() {
    fuzz(|sandbox, random| {
        let mut file = format!("[{}]", RECORDS.join(",\n")).into_bytes();
        mutate::text(random, &mut file, JSON_WORDS);
        sandbox.write("in.json", &file);
        let whole = as_sample(&[b"{\"all\":", &file[..], b"}"].concat());
        let items = whole.and_then(|whole| whole["all"].as_array().cloned());
        let expected = items.filter(|items| items.iter().all(Value::is_object));
        let read = convert(sandbox, "in.json --format json");
        // Objects in a row are read too, so only what starts as an array must be one.
        if is_in_range(&file) && (expected.is_some() || file.starts_with(b"[")) {
            assert_eq!(read.map(without_nulls), expected.map(without_nulls));
        }
    });
}

#[test]
fn csv_reads_the_same_from_a_file_and_with_another_line_end() {
    #[rustfmt::skip]
    const WORDS: &[&[u8]] = &[
        b"\"", b"\"\"", b",", b";", b"\t", b"\n", b"\n\n", b" ", b"#", b"sep=", b"0", b"-", b".", b"e9", b"true", b"\xe9",
        b"\xef\xbb\xbf", b"\xff\xfe", b"\0", b"99999999999999999999",
    ];
    fuzz(|sandbox, random| {
        let table =
            "id,name,price,note\n1,apple,0.5,\"red, round\"\n2,\"pe\"\"ar\",1e3,\"two\nlines\"\n3,,-7,x\n";
        let mut file = table.replace(',', pick::<&str>(random, &[",", ",", ";", "\t"])).into_bytes();
        mutate::text(random, &mut file, WORDS);
        file.retain(|byte| *byte != b'\r');
        let flags =
            pick(random, &["", "", "--on-error skip", "--no-infer", "--header-line 0", "--decimal-comma"]);
        sandbox.write("lf.csv", &file);
        sandbox.write("crlf.csv", Vec::from_iter(file.split(|byte| *byte == b'\n')).join(&b"\r\n"[..]));
        let [lf, crlf] = ["lf", "crlf"].map(|name| {
            let samples = convert(sandbox, &format!("{name}.csv --format csv {flags}"));
            samples.map(|samples| json!(samples).to_string().replace("\\r", ""))
        });
        // In UTF-16 the added bytes are no line ends.
        if !file.starts_with(b"\xff\xfe") {
            assert_eq!(lf, crlf);
        }
    });
}

#[test]
fn mds_with_a_damaged_index_or_shard() {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "", "int", "str", "json", "str_int", "str_float", "float16", "jpeg_array", "ndarray", "ndarray:int16",
        "ndarray:uint8:0", "ndarray:uint8:2,0,99999999999", "ndarray:int8:4294967296,4294967296", "zstd", "../in",
    ];
    let columns =
        [("a", "ndarray"), ("b", "list[png]"), ("c", "ndarray:uint8"), ("j", "json"), ("s", "str_int")];
    let sample: Vec<&[u8]> =
        vec![&[8, 4, 1, 7], &[0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 9], &[8, 2, 2, 1, 2, 3, 4], b"[1]", b"12"];
    fuzz(|sandbox, random| {
        let (mut index, mut shard) = mds(&columns, &[sample.clone(), sample.clone()]);
        if random.bool() {
            mutate::value(random, &mut index, WORDS)
        } else {
            mutate::binary(random, &mut shard)
        }
        sandbox.write("in/index.json", index.to_string());
        sandbox.write("in/0.mds", shard);
        convert(sandbox, "in --format mds --rejects bad");
    });
}

#[test]
fn tfrecord_with_damage_under_right_checksums() {
    let steps = [field(1, &field(2, &field(1, &[0, 0, 128, 63]))), field(1, &field(2, &[]))].concat();
    let lists = field(2, &field(1, &[field(1, b"steps"), field(2, &steps)].concat()));
    fuzz(|sandbox, random| {
        let mut payloads = vec![example(1, "one"), [example(2, "two"), lists.clone()].concat()];
        mutate::binary(random, &mut payloads[1]);
        sandbox.write("in.tfrecord", tfrecord(&payloads));
        let read = convert(sandbox, "in.tfrecord --rejects bad");
        assert!(read.is_none_or(|samples| samples[0]["text"] == json!(["b25l"])));
    });
}

#[test]
fn webdataset_with_odd_names_and_values() {
    fuzz(|sandbox, random| {
        let mut members =
            [("a.json", "{\"k\": 1}"), ("a.cls", "3"), ("dir/b.seg.txt", "text"), ("dir/b.cls", "4")]
                .map(|(name, content)| [name, content].map(|text| text.as_bytes().to_vec()));
        let words: &[&[u8]] =
            &[b".", b"/", b"..", b"__key__", b"\xc3\xa9", b"\x1b[2J", b"", b"-", b"[", b".json"];
        let changed = &mut members[random.usize(..4)][random.usize(..2)];
        mutate::text(random, changed, words);
        let names = members.each_ref().map(|[name, _]| String::from_utf8_lossy(name));
        let members =
            Vec::from_iter(names.iter().zip(&members).map(|(name, [_, content])| (&**name, &content[..])));
        sandbox.write("in.tar", tar(&members));
        convert(sandbox, "in.tar --rejects bad");
    });
}
