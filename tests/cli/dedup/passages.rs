use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{ArrayRef, DictionaryArray, LargeStringArray, StringViewArray};
use serde_json::{Value, json};

use super::{SCRIPTS, prose, quotations};
use crate::support::{Sandbox, to_lines};

fn number(line: &Value, key: &str) -> usize {
    usize::try_from(line[key].as_u64().unwrap()).unwrap()
}

/// For each byte of `texts`, whether it lies in `length` bytes that also stand at an earlier place.
fn repeated(texts: &[String], length: usize) -> Vec<Vec<bool>> {
    let (mut seen, mut all) = (HashMap::new(), Vec::new());
    for text in texts {
        let mut bytes = vec![false; text.len()];
        for (start, window) in text.as_bytes().windows(length).enumerate() {
            // Hashing whole windows would be slow in a debug build.
            let earlier: &mut Vec<&[u8]> = seen.entry(&window[..16]).or_default();
            match earlier.contains(&window) {
                true => bytes[start..start + length].fill(true),
                false => earlier.push(window),
            }
        }
        all.push(bytes);
    }
    all
}

fn cuts(report: &[Value], sample: usize) -> Vec<Range<usize>> {
    let own = report.iter().filter(|line| line["cut"] == sample);
    own.map(|line| number(line, "start")..number(line, "end")).collect()
}

#[test]
fn nearly_all_repeated_bytes_go_and_no_others() {
    for (script, length) in SCRIPTS.into_iter().zip([500, 64, 200, 500, 1500]) {
        let (sandbox, texts) = (Sandbox::new(), quotations(script, 30, length, 1));
        sandbox.write_texts("in.jsonl", &texts);
        let summary =
            sandbox.json(&format!("dedup in.jsonl --on text --passages {length} -o out --report report"));
        let (report, repeated) = (sandbox.report(), repeated(&texts, length));
        let (mut expected, mut gone) = (Vec::new(), 0);
        for (id, text) in texts.iter().enumerate() {
            let mut left = text.clone();
            for cut in cuts(&report, id).into_iter().rev() {
                assert!(cut.len() >= length && !repeated[id][cut.clone()].contains(&false), "{id}: {cut:?}");
                // It panics unless the cut is between characters.
                left.replace_range(cut, "");
            }
            gone += text.len() - left.len();
            expected.push(json!({ "id": id, "text": left }));
        }
        assert_eq!(sandbox.samples("out"), expected);
        for line in &report {
            let passage =
                |sample, start| &texts[number(line, sample)].as_bytes()[number(line, start)..][..length];
            assert_eq!(passage("cut", "start"), passage("first", "first_start"));
            assert!(number(line, "first") <= number(line, "cut"));
        }
        assert_eq!([&summary["saved_bytes"], &summary["passages"]["bytes"]], [gone; 2]);
        assert_eq!(summary["passages"]["cuts"], report.len());
        let all = repeated.iter().flatten().filter(|is_repeated| **is_repeated).count();
        let least = if length < 200 { 75 } else { 90 };
        assert!(all > 20 * length && 100 * gone >= least * all, "{script:?}: {gone} of {all}");
    }
}

#[test]
fn an_emptied_text_goes_with_its_copies_and_one_that_was_empty_stays() {
    let sandbox = Sandbox::new();
    let licence = &prose(200, 1)[..500];
    let texts =
        [&format!("{licence}!one"), licence, "short", licence, "short", "", &format!("{licence}?two")];
    sandbox.write_texts("in.jsonl", &texts);
    let command = "dedup in.jsonl --on text --passages 500";
    let summary = sandbox.json(&format!("{command} -o out --report report"));
    let cut = |sample| json!({ "cut": sample, "start": 0, "end": 500, "first": 0, "first_start": 0 });
    let removal = |sample, kept: Option<u64>, relation| json!({ "removed": sample, "kept": kept, "similarity": 1, "relation": relation });
    let lines = [
        cut(1),
        removal(1, None, "emptied"),
        cut(3),
        removal(3, None, "emptied"),
        removal(4, Some(2), "identical"),
        cut(6),
    ];
    assert_eq!(sandbox.report(), lines);
    let left = [(0, texts[0]), (2, "short"), (5, ""), (6, "?two")];
    assert_eq!(sandbox.samples("out"), left.map(|(id, text)| json!({ "id": id, "text": text })));
    let counts = json!({ "cuts": 3, "bytes": 1500, "shortened": 1, "emptied": 2, "examples": [cut(1), cut(3), cut(6)] });
    assert_eq!(
        [&summary["passages"], &summary["removed"], &summary["leaked"]],
        [&counts, &json!(3), &json!(0)]
    );
    let shown = ["3 passages (1.50 kB)", "sample 6 loses bytes 0..500", &licence[..40]];
    sandbox.run(&format!("{command} --dry-run")).exits(0, &shown);
    assert_eq!(sandbox.removals("in.jsonl --on text --passages 501").len(), 2);
}

#[test]
fn a_passage_stays_in_the_first_sample_that_is_kept() {
    let (sandbox, licence, body) = (Sandbox::new(), &prose(200, 1)[..500], prose(2000, 2));
    sandbox.write("test.jsonl", to_lines(&[json!({ "text": prose(13, 3) }), json!({ "text": 7 })]));
    let licensed = |mark, text: &str| format!("{licence}{mark} {text}");
    let texts = [
        body.clone(),
        licensed('!', &body),
        licensed('?', &prose(200, 3)),
        licensed('#', &prose(200, 4)),
        licensed('%', &prose(200, 5)),
    ];
    sandbox.write_texts("in.jsonl", &texts);
    let rules = "--near --against test.jsonl --ngram 13 --passages 500";
    let summary = sandbox.json(&format!("dedup in.jsonl --on text {rules} -o out --report report"));
    assert_eq!([&summary["removed"], &summary["leaked"]], [2, 1]);
    assert_eq!(
        sandbox.report()[2..],
        [json!({ "cut": 4, "start": 0, "end": 500, "first": 3, "first_start": 0 })]
    );
    let left = [(0, &*body), (3, &texts[3]), (4, &texts[4][500..])];
    assert_eq!(sandbox.samples("out"), left.map(|(id, text)| json!({ "id": id, "text": text })));
}

#[test]
fn a_text_that_repeats_itself_keeps_one_whole_passage() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("in.jsonl", &["0".repeat(5000), "0x00, ".repeat(1000), "🙂".repeat(1000)]);
    for length in [32, 500] {
        sandbox.run(&format!("dedup in.jsonl --on text --passages {length} -o out --overwrite")).ok();
        let left = sandbox.samples("out");
        assert_eq!(left.len(), 3);
        for sample in left {
            assert!((length..3 * length).contains(&sample["text"].as_str().unwrap().len()), "{sample}");
        }
    }
}

#[test]
fn nulls_and_every_type_of_text_stay_as_they_are() {
    let passage = &prose(50, 1)[..100];
    let (first, second) = (format!("{passage}!"), format!("{passage}?"));
    let texts = [Some(&*first), None, Some(&*second)];
    let arrays: [ArrayRef; 3] = [
        Arc::new(LargeStringArray::from_iter(texts)),
        Arc::new(StringViewArray::from_iter(texts)),
        Arc::new(DictionaryArray::<Int8Type>::from_iter(texts)),
    ];
    for array in arrays {
        let sandbox = Sandbox::new();
        sandbox.write_columns("in.parquet", vec![("text", array)]);
        sandbox.run("convert in.parquet -o whole").ok();
        sandbox.run("dedup in.parquet --on text --passages 100 -o out").ok();
        assert_eq!(
            sandbox.samples("out"),
            [json!(first), json!(null), json!("?")].map(|text| json!({ "text": text }))
        );
        let [before, after] =
            ["whole", "out"].map(|name| sandbox.json(&format!("info {name}"))["columns"][0]["type"].take());
        assert!(before.is_string() && before == after, "{before} {after}");
    }
}

#[test]
fn a_value_that_is_no_text_is_a_bad_record() {
    let (sandbox, passage) = (Sandbox::new(), &prose(50, 1)[..100]);
    let texts = [json!(format!("{passage}!")), json!(7), json!(null), json!(format!("{passage}?"))];
    sandbox.write("in.jsonl", to_lines(&texts.clone().map(|text| json!({ "text": text }))));
    sandbox.write_texts("test.jsonl", &[prose(13, 2)]);
    let command = "dedup in.jsonl --on text --against test.jsonl --ngram 13 --passages 100 -o out";
    sandbox.run(command).exits(1, &["in.jsonl:2", "cuts only text", "--on-error skip"]);
    assert_eq!(sandbox.json(&format!("{command} --on-error skip"))["skipped"], 1);
    assert_eq!(
        sandbox.samples("out"),
        [&texts[0], &texts[2], &json!("?")].map(|text| json!({ "text": text }))
    );
}

#[test]
fn what_does_not_go_with_passages_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", to_lines(&[json!({ "text": "a", "meta": { "body": "b" } })]));
    for (flags, cause) in [
        ("500 -o out", "--on text"),
        ("500 -o out --on text,meta", "one column"),
        ("500 -o out --on meta.body", "`meta.body` is inside"),
        ("500 -o out --on txet", "there is no column `txet`"),
        ("500 -o out --on text --against in.jsonl --only-against", "--only-against"),
        ("500 --on text --name short", "-o writes"),
        ("13 -o out --on text", "from 32 bytes"),
    ] {
        sandbox.run(&format!("dedup in.jsonl --passages {flags}")).exits(2, &[cause]);
        assert!(!sandbox.path("out/manifest.json").exists());
    }
}
