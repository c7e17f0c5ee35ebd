"""The functions of `--where` beside DuckDB, and `--where` in `cat` and `export`."""

import json
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from blake3 import blake3

PIECES = [
    "the",
    "a",
    "aa",
    "Cat",
    "42",
    "٣",
    "größer",
    "日本",
    "🙂",
    "#",
    "...",
    "[x]",
    "&",
    "_",
    " ",
    "  ",
    "\n",
    "\t",
]
PATTERNS = [
    r"\d+",
    r"(\w+)\s(\w)",
    r"[^\w\s]+",
    r"\ba+\b",
    r"(?i)(c)at|(t)he",
    r"\pL+",
    r"[][&&]",
    r"\S\S$",
    r"(a)+?.",
    "a*",
    "(?m)^",
]


def make_table(rng, count):
    def column(make, kind):
        return pa.array([None if rng.random() < 0.1 else make() for _ in range(count)], kind)

    def text(most):
        return "".join(rng.choices(PIECES, k=rng.randint(0, most)))

    def some(values):
        return rng.choices([*values, None], k=rng.randint(0, 4))

    return pa.table(
        {
            "id": range(count),
            "text": column(lambda: text(10), pa.string()),
            "word": column(lambda: text(1), pa.string()),
            "n": column(lambda: rng.randint(-9, 9), pa.int64()),
            "big": column(lambda: rng.choice([5, 15, 149, 150, rng.randint(0, 10**6)]), pa.uint32()),
            "x": column(
                lambda: rng.choice(
                    [0.5, -0.0, 25.0, rng.randint(-999, 999) * 5 / 10 ** rng.randint(1, 4), rng.uniform(-99, 99)]
                ),
                pa.float64(),
            ),
            "price": column(lambda: Decimal(rng.randint(-2000, 2000) * 5) / 1000, pa.decimal128(9, 3)),
            "ok": column(lambda: rng.random() < 0.5, pa.bool_()),
            "tags": column(lambda: some(PIECES[:4]), pa.list_(pa.string())),
            "ids": column(lambda: some(range(5)), pa.list_(pa.uint16())),
        }
    )


# For each type, its columns and literals, and the expressions that give it. `{text}` stands for one that gives text.
LEAVES = {
    "text": ["text", "text", "word", "'a'", "''", "' '"],
    "int": ["n", "n", "2", "-3", "0"],
    "number": ["x", "price", "big", "n", "1.25"],
    "bool": ["ok", "word IS NULL", "n > 0"],
}
BRANCHING = [
    "coalesce({own}, {own})",
    "coalesce(NULL, {own}, {own}, {own})",
    "CASE WHEN {bool} THEN {own} END",
    "CASE WHEN {bool} THEN {own} WHEN {bool} THEN {own} ELSE {own} END",
    "CASE {int} WHEN 1 THEN {own} WHEN {int} THEN {own} ELSE {own} END",
]
CALLS = {
    "text": [
        "substr({text}, {int})",
        "substr({text}, {int}, {int})",
        "substring({text} FROM {int} FOR {int})",
        "replace({text}, {text}, {text})",
        "regexp_extract({text}, {pattern})",
        "regexp_extract({text}, {grouped}, 1)",
    ],
    "int": ["abs({int})", "length({text})", "round({int}, -1)", "regexp_count({text}, {pattern})", "({int} - {int})"],
    "number": ["abs({number})", "round({number})", "round({number}, {digits})", "round(x, 2)"],
    "bool": ["list_contains(tags, {text})", "list_contains(ids, {int})", "({text} = {text})", "({number} < {int})"],
}


def expression(rng, kind, depth, template=None):
    class Parts(dict):
        def __missing__(self, name):
            if name in ("pattern", "grouped"):
                return repr(
                    rng.choice([each for each in PATTERNS if name == "pattern" or "(" in each.removeprefix("(?m)")])
                ).replace("\\\\", "\\")
            return rng.randint(-3, 3) if name == "digits" else expression(rng, name.replace("own", kind), depth - 1)

    if template is None and (depth <= 0 or rng.random() < 0.3):
        return f"({rng.choice(LEAVES[kind])})"
    return (template or rng.choice(CALLS[kind] + BRANCHING)).format_map(Parts())


@pytest.mark.parametrize("seed", range(3))
def test_functions_give_what_duckdb_gives(cli, seed):
    """DuckDB's result for each expression is stored as a column, and a gate compares every sample with it."""
    rng, connection = random.Random(seed), duckdb.connect()
    connection.register("samples", make_table(rng, 300))
    connection.execute("CREATE MACRO regexp_count(text, pattern) AS len(regexp_extract_all(text, pattern))")
    forms = [(kind, template) for kind in CALLS for template in CALLS[kind] + BRANCHING]
    expressions = [expression(rng, kind, depth, template) for kind, template in forms for depth in (1, 1, 2, 3)]
    results = ", ".join(f"{each} AS r{at}" for at, each in enumerate(expressions))
    connection.execute(f"COPY (SELECT *, {results} FROM samples) TO '{cli.folder}/in.parquet'")
    cli.run("convert", "in.parquet", "-o", "ds")
    gates = [
        f"--expect=coalesce({each} = r{at}, ({each}) IS NULL AND r{at} IS NULL)" for at, each in enumerate(expressions)
    ]
    report = cli.json("verify", "ds", *gates)
    assert [gate["checked"] for gate in report["gates"]] == [300] * len(expressions)


def kept(cli, condition, dataset="ds"):
    return [sample["id"] for sample in cli.samples(dataset, "--where", condition, "--columns", "id")]


def test_words_and_lines_are_counted_as_python_splits_them(cli):
    rng = random.Random(0)
    pieces = [["a", "bc", ".", " ", "\n", "\r\n", "\t"], ["é", "日本", " ", "\u00a0", "\u3000", "\n"]]
    texts = ["".join(rng.choices(pieces[number % 2], k=rng.randint(0, 9))) for number in range(400)]
    cli.convert_samples([{"text": t, "words": len(t.split()), "lines": len(t.splitlines())} for t in texts], "ds")
    cli.run("verify", "ds", "--expect", "word_count(text) = words AND line_count(text) = lines")


def test_a_branch_is_evaluated_only_for_the_samples_that_take_it(cli):
    cli.convert_samples([{"id": at, "x": x} for at, x in enumerate(["7", "n/a", None, "1"])], "ds")
    assert kept(cli, "CASE WHEN x <> 'n/a' THEN CAST(x AS BIGINT) ELSE 9 END > 5") == [0, 1, 2]
    assert kept(cli, "coalesce(TRY_CAST(x AS BIGINT), CASE x WHEN 'n/a' THEN 0 ELSE CAST(x AS BIGINT) END) = 0") == [1]
    assert kept(cli, "coalesce(id, CAST('never' AS BIGINT)) = 3") == [3]
    assert "sample 1: --where, in `CAST(x" in cli.run("cat", "ds", "--where", "CAST(x AS BIGINT) > 5", code=2).stderr


def test_functions_read_values_inside_json(cli):
    values = [{"n": -2, "s": "a b", "l": [1, 2.5]}, {"n": 2.5, "s": None, "l": []}, {"l": [None, 3]}, "other"]
    cli.convert_samples([{"id": at, "meta": meta} for at, meta in enumerate(values)], "ds")
    assert cli.json("info", "ds")["columns"][1]["type"] == "json"
    assert kept(cli, "abs(meta.n) = 2 OR round(meta.n) = 3") == [0, 1]
    assert kept(cli, "coalesce(meta.n, 0) = 0") == [2, 3]
    assert kept(cli, "word_count(coalesce(meta.s, '')) = 0") == [1, 2, 3]
    assert kept(cli, "list_contains(meta.l, 2.5) OR list_contains(meta.l, id + 1)") == [0, 2]
    assert kept(cli, "NOT list_contains(meta.l, 1)") == [1, 2]


def test_a_hash_is_the_one_that_the_format_defines_whatever_the_type(cli):
    def of(encoded):
        return int.from_bytes(blake3(b"\x0a" + encoded + b"\x0b").digest()[:8], "little") % 2**63

    five, text = of(b"\x07\x010\x03\x05"), of(b"\x07\x010\x07\x02hi")
    pair = of(b"\x07\x010\x07\x02hi\x07\x011\x03\x05")
    types = {"a": pa.uint8(), "b": pa.float32(), "c": pa.decimal128(5, 2)}
    columns = {name: pa.array([5], kind) for name, kind in types.items()}
    cli.convert_table(pa.table(columns | {"j": pa.array(["5"], pa.json_()), "t": ["hi"], "none": [None]}), "ds")
    same = [f"hash({value}) = {five}" for value in ["a", "b", "c", "j", "5", "a + 0", "coalesce(none, j)"]]
    others = [f"hash(t) = {text}", f"hash(t, a) = {pair}", f"hash(none) = {of(b'')}"]
    cli.run("verify", "ds", "--expect", " AND ".join(same + others))


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("replace(text, 'a') = ''", "expected replace(text, from, to): >>>replace"),
        ("words(text) > 1", "word_count"),
        ("regexp_count(text, '(') > 1", "not a regular expression (unclosed group)"),
        ("regexp_extract(text, '(a)', 2) = ''", "no such group"),
        ("round(id, id) = 1", "expected a whole number"),
        ("substr(text, 1.5) = ''", "expected a whole number, found 1.5"),
        ("word_count(id) > 1", "expected text, found a number"),
        ("list_contains(text, 'a')", "expected a list, found text"),
        ("CASE WHEN id = 0 THEN text ELSE id END = 1", "found"),
        ("txet = ''", "no column `txet`"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(cli, condition, message):
    cli.convert_samples([{"id": 0, "text": "a"}, {"id": 1, "text": "b"}], "ds")
    assert message in cli.run("export", "ds", "-o", "out.jsonl", "--where", condition, code=2).stderr
    assert not (cli.folder / "out.jsonl").exists()


def test_cat_and_export_give_what_select_would(cli):
    rng = random.Random(0)
    rows = [{"id": at, "n": at % 50 or None, "text": rng.randbytes(400).hex()} for at in range(2000)]
    cli.convert_samples(rows, "ds")
    cli.run("remove", "ds", "--where", "id % 3 = 0")
    rows, where = [row for row in rows if row["id"] % 3], ["--where", "n < 5 AND text < 'c'"]
    matches = [row for row in rows if row["n"] and row["n"] < 5 and row["text"] < "c"]
    in_range = [row for row in matches if row in rows[500:900]]
    assert cli.samples("ds", *where) == matches
    assert cli.samples("ds", *where, "--range", "500..900", "--limit", 7) == in_range[:7]
    assert cli.samples("ds", "--where", "n > 99") == cli.samples("ds", *where, "--limit", 0) == []
    cli.run("select", "ds", *where, "--name", "chosen")
    assert cli.samples("ds", *where, "--shuffle") == cli.samples("ds@chosen", "--shuffle") != matches

    assert cli.json("export", "ds", *where, "-o", "all.parquet")["samples"] == len(matches)
    assert pq.read_table(cli.folder / "all.parquet").to_pylist() == matches
    cli.run("export", "ds", *where, "--range", "500..900", "--columns", "id", "-o", "some.jsonl")
    assert list(map(json.loads, (cli.folder / "some.jsonl").open())) == [{"id": row["id"]} for row in in_range]
    assert "no sample meets --where" in cli.run("export", "ds", "--where", "n > 99", "-o", "none.parquet").stderr
    assert pq.read_table(cli.folder / "none.parquet").shape == (0, 3)
