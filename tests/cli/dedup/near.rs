use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::BinaryArray;
use serde_json::json;

use super::{LATIN, SCRIPTS, families, prose};
use crate::support::{Sandbox, to_lines};

/// The Jaccard similarity of the 5-grams of words, which owes nothing to chunks.
fn jaccard(first: &[String], second: &[String]) -> f64 {
    let [first, second] = [first, second].map(|words| words.windows(5).collect::<HashSet<_>>());
    let shared = first.intersection(&second).count();
    shared as f64 / (first.len() + second.len() - shared) as f64
}

#[test]
fn close_pairs_lose_a_member_and_distant_ones_do_not_in_every_script() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(2));
    for script in SCRIPTS {
        let mut documents = Vec::new();
        for pair in 0..300 {
            let original = script.words(random.usize(300..900), &mut random);
            let most = original.len() / if pair % 3 == 0 { 4 } else { 50 };
            let copy = script.edited(&original, random.usize(1..most), &mut random);
            documents.extend([original, copy]);
        }
        sandbox
            .write_texts("in.jsonl", &documents.iter().map(|words| words.join(script.2)).collect::<Vec<_>>());
        let pairs = sandbox.pairs("in.jsonl --near --on text");

        let is_close = |copy: &usize| jaccard(&documents[*copy], &documents[copy - 1]) >= 0.85;
        let close: Vec<usize> = (1..documents.len()).step_by(2).filter(is_close).collect();
        let found = close.iter().filter(|copy| pairs.contains(&(**copy, *copy - 1))).count();
        assert!(
            close.len() > 150 && found * 100 >= close.len() * 97,
            "{script:?}: {found} of {}",
            close.len()
        );
        let wrong =
            pairs.iter().filter(|(removed, kept)| jaccard(&documents[*removed], &documents[*kept]) < 0.5);
        assert!(wrong.count() * 100 < pairs.len(), "{script:?}");
    }
}

#[test]
fn a_chain_of_small_edits_removes_only_what_is_like_a_survivor() {
    let sandbox = Sandbox::new();
    let words = LATIN.words(1000, &mut fastrand::Rng::with_seed(3));
    let windows: Vec<&[String]> = words.windows(400).step_by(10).collect();
    sandbox.write_texts("in.jsonl", &windows.iter().map(|words| words.join(" ")).collect::<Vec<_>>());
    let pairs = sandbox.pairs("in.jsonl --near --on text");
    for (removed, kept) in &pairs {
        assert!(pairs.iter().all(|(other, _)| other != kept), "{kept} is removed itself");
        assert!(kept < removed && jaccard(windows[*removed], windows[*kept]) > 0.65);
    }
    let survivors = windows.len() - pairs.len();
    assert!((9..=14).contains(&survivors), "{survivors}");
}

#[test]
fn a_crowd_shrinks_even_if_its_first_members_went_for_an_outsider() {
    let sandbox = Sandbox::new();
    let (common, bridge) = (prose(300, 1), prose(50, 2));
    // The outsider is like the ten bridges, and they are like the crowd, but it is not like the crowd.
    let mut texts = vec![format!("{} {common} {bridge}", prose(80, 3))];
    texts.extend((0..10).map(|number| format!("{common} {bridge} {number}")));
    texts.extend((0..1000).map(|number| format!("{common} {number}")));
    sandbox.write_texts("in.jsonl", &texts);
    let summary = sandbox.json("dedup in.jsonl --near --on text --dry-run");
    assert_eq!(summary["clusters"], json!([{ "kept": 11, "removed": 999 }, { "kept": 0, "removed": 10 }]));
}

#[test]
fn neither_memory_nor_threads_change_the_result() {
    let sandbox = Sandbox::new();
    let texts = families(3000, 4);
    sandbox.write_texts("in.jsonl", &texts);
    let roomy = sandbox.json("dedup in.jsonl --near --on text -o roomy --threads 1 --report report");
    let report = sandbox.report();
    let tight =
        sandbox.json("dedup in.jsonl --near --on text -o tight --threads 4 --memory 1 --report report");
    assert_eq!((&roomy, &report), (&tight, &sandbox.report()));
    assert!(report.len() > 1000 && report.iter().all(|line| line["similarity"].as_f64().unwrap() >= 0.75));

    let removed: HashSet<u64> = report.iter().map(|line| line["removed"].as_u64().unwrap()).collect();
    assert!(report.iter().all(|line| !removed.contains(&line["kept"].as_u64().unwrap())));
    let kept = sandbox.samples("tight");
    assert!(
        kept.iter()
            .map(|sample| &sample["id"])
            .eq(&Vec::from_iter((0..3000).filter(|id| !removed.contains(id))))
    );
    assert_eq!(kept.iter().map(|sample| &sample["text"]).collect::<HashSet<_>>().len(), kept.len());
}

#[test]
fn the_threshold_says_how_alike_is_alike_enough() {
    let sandbox = Sandbox::new();
    let common = prose(400, 1);
    sandbox
        .write_texts("in.jsonl", &[0, 50, 300].map(|more| format!("{common} {}", prose(more, more as u64))));
    assert_eq!(sandbox.pairs("in.jsonl --near --on text --threshold 1"), []);
    assert_eq!(sandbox.pairs("in.jsonl --near --on text"), [(1, 0)]);
    assert_eq!(sandbox.pairs("in.jsonl --near --on text --threshold 0.4"), [(1, 0), (2, 0)]);
}

#[test]
fn short_texts_match_only_if_they_are_equal_once_normalised() {
    let sandbox = Sandbox::new();
    let sentence = "The committee met on Tuesday and approved the budget for the year";
    let (one, other) = (format!("{sentence} 2019"), format!("{sentence} 2020"));
    sandbox.write_texts(
        "in.jsonl",
        &["Café  au lait", "CAFE\u{301}\nAU LAIT ", "cafe au lait", &one, &other, " ", " "],
    );
    assert_eq!(sandbox.pairs("in.jsonl --near --on text"), [(1, 0)]);
}

#[test]
fn text_is_found_in_nested_values_and_without_naming_a_column() {
    let sandbox = Sandbox::new();
    let chat = |id, answer: String| json!({ "id": id, "chat": [{ "say": prose(20, 1) }, { "say": answer }] });
    let samples = [chat(0, prose(300, 2)), chat(1, prose(300, 3)), chat(2, prose(310, 2).replace(' ', "\n"))];
    sandbox.write("in.jsonl", to_lines(&samples));
    assert_eq!(sandbox.pairs("in.jsonl --near"), [(2, 0)]);
    assert_eq!(sandbox.pairs("in.jsonl --near --on chat"), [(2, 0)]);
}

#[test]
fn binary_values_match_after_an_insertion_and_keep_their_case() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(5));
    let original: Vec<u8> = (0..20_000).map(|_| random.u8(..)).collect();
    let shifted = [b"header", &original[..9000], b"tag", &original[9000..]].concat();
    let values = BinaryArray::from_vec(vec![&original[..], &original.to_ascii_lowercase(), &shifted]);
    sandbox.write_columns("in.parquet", vec![("data", Arc::new(values))]);
    assert_eq!(sandbox.pairs("in.parquet --near"), [(2, 0)]);
}
