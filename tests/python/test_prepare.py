"""`--where` beside DuckDB, and `--tokenize` beside the Python `tokenizers` package."""

import json
import random
import subprocess
import time
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import combinations
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from blake3 import blake3
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
GPT2, BERT = (ROOT / f".tools/tokenizers/{name}.json" for name in ("gpt2", "bert-base-multilingual-cased"))
WORDS = ["the", "Cat", "50%", "a_b", "back\\slash", "größer", "日本語の文", "مرحبا", "\n", " ", "🙂", "<|endoftext|>"]


def make_rows(count):
    rng = random.Random(0)

    def maybe(value):
        return None if rng.random() < 0.15 else value

    return [
        {
            "id": number,
            "n": maybe(rng.randint(-5, 5)),
            "score": maybe(rng.choice([0.1, 0.5, -0.0, 2.0, rng.random()])),
            "lang": maybe(rng.choice(["en", "de", "EN", ""])),
            "ok": maybe(rng.random() < 0.5),
            "text": maybe(" ".join(rng.choices(WORDS, k=rng.randint(0, 12)))),
            "tags": maybe(rng.choices(["a", "b"], k=rng.randint(0, 3))),
            "meta": maybe({"url": maybe(rng.choice(["x.org/a", "y.com"])), "in": {"depth": rng.randint(0, 3)}}),
        }
        for number in range(count)
    ]


def write_lines(cli, rows):
    (cli.folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


CONDITIONS = [
    "n > 2",
    "NOT n > 2",
    "n >= -1 AND score < 0.5 OR lang = 'de'",
    "NOT (ok AND n <> 0)",
    "score = 0.1 OR score = 0",
    "n < score",
    "n BETWEEN 1 AND 2.5",
    "n NOT IN (1, 2)",
    "n NOT IN (1, NULL)",
    "lang IN ('en', '')",
    "ok",
    "ok IS NOT FALSE",
    "meta IS NULL",
    "meta.url IS NOT NULL AND meta.url LIKE '%.org/%'",
    "meta.\"in\".depth > 1 OR meta['url'] = 'y.com'",
    "tags[1] = 'a' AND length(tags) > 1",
    "length(text) BETWEEN 5 AND 20",
    "text LIKE '%k\\s%'",
    "text LIKE '%50!%%' ESCAPE '!'",
    "text NOT LIKE '_at%' AND text ILIKE '%cat%'",
    "lower(lang) = 'en' AND trim(text) <> text",
    "contains(text, '語') OR starts_with(text, 'the') OR regexp_matches(text, '[0-9]+%$')",
    "id % 7 = 0 AND -n * 2 + 1 > 0",
    "id % 3 + n IS NULL OR n / 2 = 1.5",
    "CAST(score AS BIGINT) = 1 OR TRY_CAST(lang AS DOUBLE) > 0 OR CAST(n AS TEXT) = '-3'",
    "1 = 1 AND NULL IS NULL",
]


def kept_by(cli, source, condition):
    summary = cli.json("convert", source, "-o", "ds", "--overwrite", "--no-reuse", "--where", condition)
    return [sample["id"] for sample in cli.samples("ds", "--columns", "id")], summary["filtered"]


@pytest.mark.parametrize("source", ["in.jsonl", "in.parquet"])
def test_where_keeps_the_rows_that_duckdb_keeps(cli, source):
    rows = make_rows(400)
    write_lines(cli, rows)
    pq.write_table(pa.Table.from_pylist(rows), cli.folder / "in.parquet", row_group_size=150)
    table = duckdb.read_parquet(str(cli.folder / "in.parquet"))
    for condition in CONDITIONS:
        expected = [number for (number,) in table.filter(condition).select("id").fetchall()]
        assert kept_by(cli, source, condition) == (expected, 400 - len(expected)), condition


def test_where_on_types_that_json_lacks(cli):
    columns = {
        "id": range(40),
        "small": pa.array([number / 10 for number in range(40)], pa.float32()),
        "huge": pa.array([2**64 - 1 - number for number in range(40)], pa.uint64()),
        "price": pa.array([Decimal(number) / 4 for number in range(40)], pa.decimal128(6, 2)),
        "seen": [datetime(2024, 1, 1) + timedelta(hours=7 * number) for number in range(40)],
        "kind": pa.array(["a", "b"] * 20).dictionary_encode(),
        "cents": pa.array([Decimal(number) / 10 for number in range(40)], pa.decimal128(10, 2)),
        "coarse": pa.array([1000] * 40, pa.timestamp("ms")),
        "fine": pa.array([10**9 + number for number in range(40)], pa.timestamp("ns")),
        "pair": pa.array([[number, 1] for number in range(40)], pa.list_(pa.int8(), 2)),
        "map": pa.array([[("a.b", number)] for number in range(40)], pa.map_(pa.string(), pa.int8())),
        "zero": [-0.0] * 40,
    }
    pq.write_table(pa.table(columns), cli.folder / "in.parquet")
    table = duckdb.read_parquet(str(cli.folder / "in.parquet"))
    for condition in [
        "small = 0.1 OR small > 3.3",
        "huge = 18446744073709551614",
        "price > 2.25 AND price < id",
        "seen >= '2024-01-05' AND seen < TIMESTAMP '2024-01-08 07:00:00'",
        "kind = 'b'",
        "cents * 3 = 0.3 OR cents + 0.2 = 0.6 OR cents % 0.7 = 0 OR cents * cents * price = 2.5",
        "CAST(price AS BIGINT) = 3 AND 0.1 + 0.2 = 0.3",
        "coarse < fine",
        "pair[1] = 7 OR map['a.b'] = 9",
    ]:
        expected = [number for (number,) in table.filter(condition).select("id").fetchall()]
        assert expected and kept_by(cli, "in.parquet", condition)[0] == expected, condition


VALUES = [1, 1.5, 2**53 + 1, "9007199254740993", "2.5", 2.5, True, "n/a"]


@pytest.mark.parametrize(
    ("condition", "values", "kept"),
    [
        ("TRY_CAST(x AS BIGINT) = 9007199254740993", VALUES, {2, 3}),
        ("TRY_CAST(x AS BIGINT) IN (1, 3)", VALUES, {0, 4, 6}),
        ("CAST(x AS TEXT) IN ('1', '2.5')", VALUES, {0, 4, 5}),
        ("x = 9007199254740992 OR x < 2", VALUES[:3], {0, 1}),
        ("1 / x IS NULL", [-0.0, 0, 1.5], {0, 1}),
    ],
)
def test_whether_a_row_is_kept_does_not_depend_on_its_neighbours(cli, condition, values, kept):
    for together in [*combinations(range(len(values)), 2), range(len(values))]:
        write_lines(cli, [{"id": number, "x": values[number]} for number in together])
        assert kept_by(cli, "in.jsonl", condition)[0] == sorted(kept.intersection(together)), together


def test_a_name_with_a_dot_does_not_hide_a_path(cli):
    write_lines(cli, [{"id": 0, "meta": {"url": "a"}}, {"id": 1, "meta.url": "a"}, {"id": 2, "meta.url": "b"}])
    assert kept_by(cli, "in.jsonl", "meta.url = 'a'")[0] == [0, 1]
    assert cli.json("dedup", "in.jsonl", "--on", "meta.url", "--dry-run")["removed"] == 1


def test_where_may_read_a_column_that_is_late_or_not_kept(cli):
    write_lines(cli, [{"id": number, "pad": "x" * 900} for number in range(3000)] + [{"id": -1, "late": 1}])
    cli.run("convert", "in.jsonl", "-o", "ds", "--where", "late = 1", "--columns", "id")
    assert cli.samples("ds") == [{"id": -1}]


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("n > AND ok", "n > "),
        ("n = 1 lang", "character 7: expected the end or an operator, found `lang`: n = 1 >>>lang"),
        ("lang = 'en", ">>>'en"),
        ("n > 1 AND sqrt(n) > 1", ">>>sqrt"),
        ("lnag = 'en'", "no column `lnag`"),
        ("meta.ulr = 'x'", "no column `meta.ulr`"),
        ("lang > 3", "expected a number, found text"),
        ("n", "expected true or false"),
        ("(" * 500 + "ok" + ")" * 500, "too"),
        (" OR ".join(["ok"] * 5000), "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_expression_is_refused_with_its_place(cli, condition, message):
    write_lines(cli, make_rows(20))
    assert message in cli.run("convert", "in.jsonl", "-o", "ds", "--where", condition, code=2).stderr
    assert not (cli.folder / "ds").exists()


@pytest.mark.parametrize(("file", "type_name"), [(GPT2, "list<uint16>"), (BERT, "list<uint32>")], ids=["gpt2", "bert"])
def test_token_ids_are_those_of_the_python_package(cli, file, type_name):
    rows = make_rows(300)
    write_lines(cli, rows)
    summary = cli.json("convert", "in.jsonl", "-o", "ds", "--tokenizer", file, "--tokenize", "text", "--columns", "id")
    assert summary["columns"][1] == {
        "name": "tokens",
        "type": type_name,
        "tokenizer": blake3(file.read_bytes()).hexdigest(),
    }
    tokenizer = Tokenizer.from_file(str(file))
    ids = [None if row["text"] is None else tokenizer.encode(row["text"], add_special_tokens=False).ids for row in rows]
    assert cli.samples("ds") == [{"id": number, "tokens": tokens} for number, tokens in enumerate(ids)]


def test_packing_gives_full_sequences_and_continues_after_a_kill(cli):
    rows = [{"id": row["id"], "text": row["text"], "pad": "x" * 4000} for row in make_rows(4000)]
    write_lines(cli, rows)
    tokenizer = Tokenizer.from_file(str(GPT2))
    texts = [row["text"] for row in rows if row["text"] is not None and row["id"] % 3]
    stream = [token for text in texts for token in [*tokenizer.encode(text).ids, 50256]]
    flags = ["--tokenizer", GPT2, "--tokenize", "text", "--pack", "127", "--eos", "<|endoftext|>"]
    flags += ["--where", "id % 3 > 0", "--block-size", "1KiB", "--shard-size", "1KB"]

    summary = cli.json("convert", "in.jsonl", "-o", "ds", *flags)
    assert [column["type"] for column in summary["columns"]] == ["fixed_size_list[127]<uint16>"]
    assert (summary["tokens"], summary["leftover_tokens"]) == (len(stream), len(stream) % 127)
    assert cli.samples("ds") == [{"tokens": stream[at : at + 127]} for at in range(0, len(stream) - 126, 127)]

    with subprocess.Popen([cli.binary, "convert", "in.jsonl", "-o", "cut", *flags], cwd=cli.folder) as killed:
        while killed.poll() is None and len(list(cli.folder.glob("cut/shards/*"))) < 8:
            time.sleep(0.001)
        killed.kill()
    if not (cli.folder / "cut/manifest.json").exists():
        cli.run("convert", "in.jsonl", "-o", "cut", *flags)
    assert cli.json("info", "cut")["manifest_hash"] == summary["manifest_hash"]


def test_a_tokenizer_that_truncates_loses_nothing_and_another_one_cannot_be_appended(cli):
    tokenizer = Tokenizer.from_file(str(GPT2))
    whole = tokenizer.encode("one two three four").ids
    tokenizer.enable_truncation(2)
    tokenizer.save(str(cli.folder / "short.json"))
    write_lines(cli, [{"text": "one two three four"}])
    cli.run("convert", "in.jsonl", "-o", "ds", "--tokenizer", "short.json", "--tokenize", "text")
    assert cli.samples("ds") == [{"tokens": whole}]
    refused = cli.run("convert", "in.jsonl", "-o", "ds", "--append", "--tokenizer", BERT, "--tokenize", "text", code=1)
    assert "another tokenizer" in refused.stderr


def test_sequences_of_another_length_cannot_be_appended_or_joined(cli):
    write_lines(cli, [{"text": "one two three four five six seven"}])
    flags = ["--tokenizer", GPT2, "--tokenize", "text", "--eos", "<|endoftext|>"]
    for name, packing in [("two", ["--pack", 2]), ("four", ["--pack", 4]), ("whole", [])]:
        cli.run("convert", "in.jsonl", "-o", name, *flags, *packing)
    assert cli.table("whole").schema.field("tokens").metadata[b"shardctl:eos"] == b"50256"
    for command, found in [
        (["convert", "in.jsonl", "-o", "two", "--append", *flags, "--pack", 4], "texts packed to 4 tokens"),
        (["convert", "in.jsonl", "-o", "two", "--append", *flags], "unpacked texts"),
        (["convert", "two", "four", "-o", "both"], "texts packed to 4 tokens"),
        (["index", "two", "whole", "-o", "both"], "unpacked texts"),
    ]:
        assert f"has {found} here, but texts packed to 2 tokens before" in cli.run(*command, code=1).stderr
    assert cli.json("convert", "in.jsonl", "-o", "two", "--append", *flags, "--pack", 2)["samples"] == 8


def test_what_cannot_be_tokenized_is_refused_by_name(cli):
    write_lines(cli, [{"n": 0, "text": "dropped"}, {"n": 1, "text": "fine"}, {"n": 2, "text": 7}])
    (cli.folder / "broken.json").write_text(GPT2.read_text()[:5000])
    for flags, code, message in [
        (["broken.json", "--tokenize", "text"], 2, "broken.json: this is not a tokenizer"),
        ([GPT2, "--tokenize", "body"], 2, "no column `body`"),
        ([GPT2, "--tokenize", "text", "--eos", "</s>"], 2, "<|endoftext|>"),
        ([GPT2, "--tokenize", "text", "--where", "n > 0"], 1, "in.jsonl:3: the value to tokenize is not text"),
    ]:
        assert message in cli.run("convert", "in.jsonl", "-o", "ds", "--tokenizer", *flags, code=code).stderr
        assert not (cli.folder / "ds").exists()
