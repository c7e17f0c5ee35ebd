//! CSV and TSV, as programs write them and as people save them.

use std::fs;

use serde_json::{Value, json};

use super::{converted, read, refused, types, with_files};
use crate::support::{Sandbox, public_files};

#[test]
fn a_table_gives_the_same_samples_however_it_was_saved() {
    let expected = json!([{"name": "Zoë", "score": 1.5}, {"name": "a, b", "score": 2}]);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for bytes in [
        "name,score\nZoë,1.5\n\"a, b\",2".into(),
        "name,score\rZoë,1.5\r\"a, b\",2\r".into(),
        "\u{feff}\"name\";score\r\nZoë;1,5\r\n;\r\na, b;2\r\n\r\n".into(),
        "sep=|\nname|score\nZoë|1.5\na, b|2\n".into(),
        "Results of 2024\nname,score\nZoë,1.5\n\"a, b\",2\n".into(),
        "Results;;\n;;\nname;score;\nZoë;1,5;\na, b;2;\n".into(),
        "# made by a script, today, for you\nname,score\nZoë,1.5\n\"a, b\",2\n".into(),
        " name , score \nZoë,1.5\n\"a, b\", 2 \n".into(),
        "name,score\nZoë,1.5,\nname,score\n\"a, b\",2,\n".into(),
        "name, score\nZoë, 1.5\n\"a, b\", 2\n".into(),
        b"name,score\nZo\xeb,1.5\n\"a, b\",2\n".to_vec(),
        utf16("\u{feff}name\tscore\r\nZoë\t1.5\r\na, b\t2\r\n"),
        utf16("name\tscore\nZoë\t1.5\na, b\t2\n"),
    ] {
        assert_eq!(read("T.CSV", &bytes, ""), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_column_is_numeric_only_if_nothing_is_lost() {
    for (cells, expected) in [
        ("-3|0|", "int64"),
        ("1|18446744073709551615", "uint64"),
        ("1|2.50|1e-3|NaN|0.30000000000000004", "float64"),
        ("true|FALSE", "bool"),
        ("|", "null"),
        ("1|007", "string"),
        ("1|+49301234", "string"),
        ("1|NA", "string"),
        ("nan|inf", "string"),
        ("-1|18446744073709551615", "string"),
        ("1|18446744073709551616", "string"),
        ("0.5|9007199254740993", "string"),
        ("0.1234567890123456789012", "string"),
        ("1e999", "string"),
        ("1|-", "string"),
    ] {
        let rows: String = cells.split('|').map(|cell| format!("k,{cell}\n")).collect();
        let sandbox = with_files(&[("a.csv", format!("key,value\n{rows}").as_bytes())]);
        converted(&sandbox, "a.csv", &[]);
        assert_eq!(types(&sandbox)[1], expected, "{cells}");
    }
}

#[test]
fn types_come_from_every_cell_of_every_file_and_of_a_pipe() {
    let early = format!("code,note\n{}", format!("1.50,\"{}\"\n", "a \"\"b\"\"\n,".repeat(30)).repeat(9000));
    let sandbox = with_files(&[("a.csv", early.as_bytes()), ("b.tsv", b"extra\tcode\n1\tx\n")]);
    let samples = converted(&sandbox, "a.csv b.tsv", &[]);
    let first = json!({"code": "1.50", "note": "a \"b\"\n,".repeat(30), "extra": null});
    assert!(samples.as_array().unwrap()[..9000].iter().all(|sample| *sample == first));
    assert_eq!(samples[9000], json!({"code": "x", "note": null, "extra": 1}));

    sandbox.pipe("convert - -o piped", format!("{early}x,y\n").as_bytes()).ok();
    assert_eq!(sandbox.samples("piped --limit 1")[0]["code"], "1.50");
    refused("a.csv", format!("{early}1,2,3\n"), "", &["a.csv:279002", "3 cells"]);
}

#[test]
fn what_could_be_thousands_stays_text_with_a_warning() {
    let sandbox = with_files(&[("a.csv", b"a;b\n1,234;x\n"), ("b.csv", b"a;b;c\n1,234;0,5;1.234\n")]);
    assert_eq!(converted(&sandbox, "a.csv", &["`a` stays text", "--decimal-comma"])[0]["a"], "1,234");
    assert_eq!(converted(&sandbox, "a.csv --decimal-comma", &[])[0]["a"], 1.234);
    assert_eq!(
        converted(&sandbox, "b.csv", &["`c` stays text"]),
        json!([{"a": 1.234, "b": 0.5, "c": "1.234"}])
    );
    assert_eq!(read("a.tsv", "text\tlabels\nhi\t8,20\n", "")[0]["labels"], "8,20");
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    refused("a.csv", "name;price, EUR\nx;1,5\n", "", &["--delimiter"]);
    assert_eq!(
        read("a.csv", "name;price, EUR\nx;1,5\n", "--delimiter ;"),
        json!([{"name": "x", "price, EUR": 1.5}])
    );
    refused("a.csv", b"a,b\n1,\xcf\xf0\xe8\xe2\xe5\xf2\n", "", &["a.csv:2", "--encoding"]);
    assert_eq!(read("a.csv", b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", "--encoding cp1251")[0]["a"], "Привет");
    refused("a.csv", "Sales, all\na,b,c\n1,2,3\n", "", &["a.csv:2", "--header-line"]);
    assert_eq!(read("a.csv", "Sales, all\na,b,c\n1,2,3\n", "--header-line 2")[0]["c"], 3);

    let sandbox = with_files(&[("a.csv", b"1,x\n2,y\n")]);
    converted(&sandbox, "a.csv", &["--header-line 0"]);
    assert_eq!(converted(&sandbox, "a.csv --header-line 0", &[])[0], json!({"column_1": 1, "column_2": "x"}));
}

#[test]
fn a_cell_that_keeps_numbers_as_text_is_named() {
    let sandbox = with_files(&[("a.csv", b"n, note\n1, a\n2,\"b\"\nTotal, c\n")]);
    assert_eq!(
        converted(&sandbox, "a.csv", &["`n` is mostly numbers", "`Total`"])[0],
        json!({"n": "1", "note": "a"})
    );
}

#[test]
fn repeated_and_empty_names_lose_no_column() {
    assert_eq!(read("a.csv", ",a,a\n0,1,2\n", ""), json!([{"column_1": 0, "a": 1, "a_2": 2}]));
}

#[test]
fn a_stray_quote_costs_one_line_and_tsv_needs_no_quoting() {
    let sandbox = with_files(&[("a.csv", b"id,text\n1,\"open\n2,5\" disk\n3,\"fine\"\n4\n".as_slice())]);
    sandbox.run("convert a.csv -o ds").exits(1, &["a.csv:2", "quote"]);
    let kept = converted(&sandbox, "a.csv --rejects bad", &["a.csv:5"]);
    assert_eq!(kept, json!([{"id": 2, "text": "5\" disk"}, {"id": 3, "text": "fine"}]));
    assert_eq!(sandbox.read("bad"), b"1,\"open\n4\n");

    let raw = json!([{"id": 1, "text": "\"open"}, {"id": 2, "text": "closed\""}]);
    assert_eq!(read("a.tsv", "id\ttext\n1\t\"open\n2\tclosed\"\n", ""), raw);
    assert_eq!(read("a.tsv", "id\ttext\n1\t\"two\nlines\"\n", "")[0]["text"], "two\nlines");
}

#[test]
fn the_files_of_csv_spectrum_give_their_json() {
    for file in public_files("csv-spectrum", "csv").unwrap_or_default() {
        let answer = file
            .parent()
            .unwrap()
            .with_file_name("json")
            .join(file.with_extension("json").file_name().unwrap());
        let expected: Value = serde_json::from_slice(&fs::read(answer).unwrap()).unwrap();
        assert_eq!(read("a.csv", fs::read(&file).unwrap(), "--no-infer"), expected, "{file:?}");
    }
}

#[test]
fn a_file_without_rows_keeps_its_columns() {
    let sandbox = Sandbox::new();
    for (text, columns) in [("", 0), ("\n\n", 0), ("a,b\n", 2)] {
        sandbox.write("a.csv", text);
        assert_eq!((converted(&sandbox, "a.csv", &["empty"]), types(&sandbox).len()), (json!([]), columns));
    }
}

#[test]
fn backslashes_escape_quotes_and_themselves_when_asked() {
    let text = "a,b\n\"say \\\"hi\\\", then\nstop\",\"C:\\\\\"\n\"x\\y\",\"\"\"\"\n";
    let expected = json!([{"a": "say \"hi\", then\nstop", "b": "C:\\"}, {"a": "x\\y", "b": "\""}]);
    assert_eq!(read("a.csv", text, "--escape \\"), expected);
}

#[test]
fn row_names_get_a_column_however_r_wrote_the_header() {
    let expected = json!([{"name": "x", "n": 1}, {"name": "y", "n": 2}]);
    for text in ["\"n\"\r\n\"x\",1\r\n\"y\",2\r\n", "\"\",\"n\"\n\"x\",1\n\"y\",2\n"] {
        assert_eq!(read("a.csv", text, "--row-names name --strict"), expected);
    }
    with_files(&[("a.csv", b"a,b\n1,2\n")])
        .run("convert a.csv -o ds --row-names name")
        .exits(2, &["every column"]);
}

#[test]
fn thousands_are_taken_out_only_where_they_stand_rightly() {
    for (mark, cells) in [(",", "1,234.5;12,34"), (".", "1.234,5;12.34"), ("'", "1'234.5;1'2")] {
        let samples = read("a.csv", format!("a;b\n{cells}\n"), &format!("--thousands {mark}"));
        assert_eq!(samples, json!([{"a": 1234.5, "b": cells.split(';').next_back()}]));
    }
    assert_eq!(read("a.csv", "a,b\n0.125,1.5\n1.250,2\n", "--strict")[1], json!({"a": 1.25, "b": 2}));
}
