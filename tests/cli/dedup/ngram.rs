use serde_json::json;

use super::{SCRIPTS, Script, prose};
use crate::support::{Sandbox, to_lines};

/// Words as `--ngram` counts them: without spaces, each letter is one.
fn words(script: Script, count: usize, random: &mut fastrand::Rng) -> Vec<String> {
    match script.2 {
        "" => (0..count).map(|_| random.char(script.0..=script.1).to_string()).collect(),
        _ => script.words(count, random),
    }
}

/// `words` with any case and punctuation.
fn written(words: &[String], script: Script, random: &mut fastrand::Rng) -> String {
    let marks = [script.2, script.2, ", ", "-", ".\n\n", " (", "。", "\u{a0}— ", "\" "];
    let write = |word: &String| {
        (if random.bool() { word.to_uppercase() } else { word.clone() }) + marks[random.usize(..marks.len())]
    };
    words.iter().map(write).collect()
}

#[test]
fn exactly_the_samples_that_share_a_run_go_in_every_script() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let (mut items, mut documents) = (Vec::new(), Vec::new());
    // Runs of the last have too few bytes to be looked up as the others are.
    for script in [&SCRIPTS[..], &[Script('ก', 'ฮ', ""), Script('0', '9', " ")]].concat().repeat(6) {
        let mut item = words(script, 40, &mut random);
        if script.0 == '0' {
            item.iter_mut().for_each(|word| word.truncate(2));
        }
        // Its letters are in no item, so it never makes a shared run longer.
        let filler = if script.2.is_empty() { Script('ァ', 'ヶ', "") } else { Script('α', 'ρ', " ") };
        for shared in [12, 13, 25] {
            let start = random.usize(..=item.len() - shared);
            let [before, after] = [(); 2].map(|()| words(filler, random.usize(..3) * 20, &mut random));
            documents.push(([&before, &item[start..start + shared], &after].concat(), script));
        }
        items.push((item, script));
    }
    for (name, texts) in [("test.jsonl", &items), ("train.jsonl", &documents)] {
        let texts = texts.iter().map(|(words, script)| written(words, *script, &mut random));
        sandbox.write_texts(name, &Vec::from_iter(texts));
    }
    for length in [13, 12, 20] {
        let mut expected = Vec::new();
        for (number, (document, script)) in documents.iter().enumerate() {
            let item = &items[number / 3].0;
            let shared = Vec::from_iter(
                document.windows(length).filter(|run| item.windows(length).any(|own| own == *run)),
            );
            expected.extend(shared.first().map(|run| {
                let similarity = (1_000_000 * shared.len() / (41 - length)) as f64 / 1e6;
                json!({ "removed": number, "kept": null, "against": number / 3, "similarity": similarity, "relation": "overlaps", "words": run.join(script.2) })
            }));
        }
        assert_eq!(
            expected.len(),
            items.len() * [12, 13, 25].iter().filter(|shared| **shared >= length).count()
        );
        assert_eq!(
            sandbox.removals(&format!("train.jsonl --on text --against test.jsonl --ngram {length}")),
            expected
        );
    }
}

#[test]
fn punctuation_may_join_or_split_words_but_a_run_ends_where_a_word_does() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("test.jsonl", &["She didn't pay $1,000 for e-mail"]);
    let texts = [
        "So she didnt pay 1000 for email.",
        "she didn’t pay 1 000 for e mail",
        "ＳＨＥ DIDN T PAY 1.000 FOR E_MAIL",
        "she didn't pay $1,000 for e-mails",
        "banshe didn't pay $1,000 for e-mail",
    ];
    sandbox.write_texts("train.jsonl", &texts);
    assert_eq!(
        sandbox.pairs("train.jsonl --on text --against test.jsonl --ngram 8"),
        [(0, 0), (1, 0), (2, 0)]
    );
    assert_eq!(sandbox.report()[0]["words"], "she didnt pay 1000 for email");
}

#[test]
fn the_first_item_is_named_however_many_passes_it_takes() {
    let sandbox = Sandbox::new();
    let template = "Answer the following question with one of the letters";
    let items: Vec<String> = (0..20).map(|seed| format!("{template} {}", prose(40, seed))).collect();
    sandbox.write_texts("test.jsonl", &items);
    let texts =
        [format!("{} {}", items[19], &items[3][..120]), template.to_owned(), items[11][90..].to_owned()];
    sandbox.write_texts("train.jsonl", &texts);
    let command = "train.jsonl --on text --against test.jsonl --ngram 13";
    assert_eq!(sandbox.pairs(command), [(0, 3), (2, 11)]);
    let report = sandbox.report();
    assert_eq!(sandbox.removals(&format!("{command} --memory 16KiB")), report);
    sandbox.run(&format!("dedup {command} --memory 16KiB --dry-run")).exits(0, &["several passes"]);
}

#[test]
fn it_adds_to_the_other_rules_and_can_give_a_name() {
    let (sandbox, question, answer) = (Sandbox::new(), prose(40, 1), prose(40, 2));
    sandbox.write("test.jsonl", to_lines(&[json!({ "question": question, "answer": answer })]));
    let texts = [
        prose(99, 3),
        prose(99, 3),
        prose(100, 3),
        format!("{} {}", prose(30, 4), prose(13, 2)),
        prose(13, 1),
    ];
    sandbox.write_texts("train.jsonl", &texts);
    let flags = "--on text --against test.jsonl --against-on question,answer --ngram 13";
    assert_eq!(sandbox.pairs(&format!("train.jsonl {flags}")), [(1, 0), (3, 0), (4, 0)]);
    assert_eq!(sandbox.pairs(&format!("train.jsonl {flags} --near")), [(1, 0), (2, 0), (3, 0), (4, 0)]);
    assert_eq!(sandbox.pairs(&format!("train.jsonl {flags} --only-against")), [(3, 0), (4, 0)]);
    // Without --on, the two sides need not have the same columns.
    sandbox
        .run("dedup train.jsonl --against test.jsonl --ngram 13 --dry-run --strict")
        .exits(0, &["leaked    2"]);

    sandbox.run("convert train.jsonl -o train").ok();
    let shown = format!("sample 4 shares \"{}\" with sample 0 of --against", texts[4]);
    sandbox.run(&format!("dedup train {flags} --name clean")).exits(0, &[&shown]);
    assert_eq!(sandbox.samples("train@clean --columns id"), [json!({ "id": 0 }), json!({ "id": 2 })]);
    sandbox.run("dedup train --ngram 13 --dry-run").exits(2, &["--against"]);
    sandbox.run("dedup train --against test.jsonl --ngram 0 --dry-run").exits(2, &["--ngram"]);
}

#[test]
fn items_with_too_few_words_match_only_whole_and_give_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write_texts("test.jsonl", &[prose(12, 1), prose(12, 2), prose(13, 3)]);
    sandbox.write_texts("train.jsonl", &[prose(12, 1), prose(30, 2)]);
    let command = "dedup train.jsonl --on text --against test.jsonl --ngram 13 --dry-run";
    let summary = sandbox.json(command);
    assert_eq!(summary["against"], json!({ "samples": 3, "usable": 1, "blank": 0, "too_short": 2 }));
    assert_eq!(summary["leaked"], 1);
    sandbox.run(&format!("{command} --strict")).exits(1, &["2 are too short", "13 words"]);
}
