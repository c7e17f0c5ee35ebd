//! `dedup`, and texts to try it on.

mod against;
mod blind_spots;
mod exact;
mod failures;
mod near;
mod ngram;
mod passages;
mod stages;

use serde_json::{Value, json};

use crate::support::{Sandbox, parse_lines, to_lines};

/// Letters, and what stands between words.
#[derive(Clone, Copy, Debug)]
struct Script(char, char, &'static str);

const LATIN: Script = Script('a', 'z', " ");
const SCRIPTS: [Script; 5] =
    [LATIN, Script('а', 'я', " "), Script('ب', 'غ', " "), Script('一', '嗿', ""), Script('あ', 'ん', "")];

impl Script {
    fn word(self, random: &mut fastrand::Rng) -> String {
        let letters = if self.2.is_empty() { 1..4 } else { 2..9 };
        (0..random.usize(letters)).map(|_| random.char(self.0..=self.1)).collect()
    }

    fn words(self, count: usize, random: &mut fastrand::Rng) -> Vec<String> {
        (0..count).map(|_| self.word(random)).collect()
    }

    /// `words` with `edits` of them replaced, removed or put in.
    fn edited(self, words: &[String], edits: usize, random: &mut fastrand::Rng) -> Vec<String> {
        let mut words = words.to_vec();
        for _ in 0..edits {
            let at = random.usize(..words.len());
            match random.u8(..3) {
                0 => words[at] = self.word(random),
                1 => drop(words.remove(at)),
                _ => words.insert(at, self.word(random)),
            }
        }
        words
    }
}

fn prose(words: usize, seed: u64) -> String {
    LATIN.words(words, &mut fastrand::Rng::with_seed(seed)).join(" ")
}

/// Texts of which most are copies of earlier ones, with few edits or many or none.
fn families(count: usize, seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut texts: Vec<Vec<String>> = Vec::new();
    for number in 0..count {
        texts.push(match random.u8(..3) {
            1.. if number > 0 => LATIN.edited(&texts[random.usize(..number)], random.usize(..4), &mut random),
            _ => LATIN.words(random.usize(30..120), &mut random),
        });
    }
    texts.iter().map(|words| words.join(" ")).collect()
}

/// Different texts that quote earlier ones and themselves. Most quotations have more than `length` bytes.
fn quotations(script: Script, count: usize, length: usize, seed: u64) -> Vec<String> {
    let (mut random, mut texts) = (fastrand::Rng::with_seed(seed), Vec::<String>::new());
    for number in 0..count {
        texts.push(String::new());
        for _ in 0..2 {
            let own = script.words(random.usize(10..length), &mut random).join(script.2);
            texts[number].push_str(&own);
            let source = &texts[random.usize(..=number)];
            let start = source.floor_char_boundary(random.usize(..source.len() / 2));
            let end = source.floor_char_boundary(start + random.usize(length / 2..4 * length));
            let quotation = source[start..end].to_owned();
            texts[number].push_str(&quotation);
        }
    }
    texts
}

fn numbered(texts: &[impl AsRef<str>]) -> Vec<Value> {
    texts.iter().enumerate().map(|(id, text)| json!({ "id": id, "text": text.as_ref() })).collect()
}

impl Sandbox {
    fn write_texts(&self, name: &str, texts: &[impl AsRef<str>]) {
        self.write(name, to_lines(&numbered(texts)));
    }

    fn report(&self) -> Vec<Value> {
        parse_lines(str::from_utf8(&self.read("report")).unwrap())
    }

    /// The report of a dry run.
    #[track_caller]
    fn removals(&self, arguments: &str) -> Vec<Value> {
        self.run(&format!("dedup {arguments} --dry-run --report report")).ok();
        self.report()
    }

    /// Each sample that a dry run would remove, with its survivor or the reference that it matches.
    #[track_caller]
    fn pairs(&self, arguments: &str) -> Vec<(usize, usize)> {
        let number = |value: &Value| value.as_u64().map(|number| usize::try_from(number).unwrap());
        let pair =
            |line: &Value| number(&line["removed"]).zip(number(&line["kept"]).or(number(&line["against"])));
        self.removals(arguments).iter().map(|line| pair(line).unwrap()).collect()
    }

    fn write_columns(&self, name: &str, columns: Vec<(&str, arrow_array::ArrayRef)>) {
        let batch = arrow_array::RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        self.write(name, writer.into_inner().unwrap());
    }
}
