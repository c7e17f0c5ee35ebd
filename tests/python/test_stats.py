"""`stats` against DuckDB, and what it shows of media, JSON, odd datasets and hostile text."""

import base64
import io
import json
import math
import random
import threading
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

DUCKDB = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
PERCENTS = [1, 5, 25, 50, 75, 95, 99]


def flattened(columns):
    return {one["name"]: one for column in columns for one in [column, *flattened(column.get("fields", [])).values()]}


def stats(cli, *arguments):
    return flattened(cli.json("stats", *arguments)["columns"])


def counts(rows):
    return {row["value"]: row["count"] for row in rows}


def ask(table, query):
    return DUCKDB.register("t", table).execute(query).fetchall()


def as_in_json(value):
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value


def check_spread(figures, table, values, estimated=False):
    """`values` is a query with the column `v`."""
    quantiles = f"quantile_disc(v, {[percent / 100 for percent in PERCENTS]})"
    [(count, low, high, wanted)] = ask(table, f"SELECT count(v), min(v), max(v), {quantiles} FROM ({values})")
    assert (figures["min"], figures["max"]) == (as_in_json(low), as_in_json(high))
    found = [figures["quantiles"][f"p{percent}"] for percent in PERCENTS]
    assert found == (pytest.approx(wanted, rel=0.03) if estimated else list(map(as_in_json, wanted)))
    assert sum(figures["histogram"]["counts"]) == count
    if not isinstance(low, date):
        [(mean, std, total)] = ask(table, f"SELECT avg(v), stddev_samp(v), sum(v) FROM ({values})")
        assert (figures["mean"], figures["std"]) == pytest.approx((mean, std), rel=1e-9)
        assert figures.get("total") == (total if isinstance(low, int) else None)


def check_column(column, table, values):
    """Exact figures are equal to DuckDB's, and estimates are within 3%."""

    def near(value, figure):
        return pytest.approx(value, rel=0.03) if figure in column["estimated"] else value

    [(rows, count, distinct, kind)] = ask(
        table, f"SELECT count(*), count(v), count(DISTINCT v), any_value(typeof(v)) FROM ({values})"
    )
    assert (column["count"], column["nulls"], column["distinct"]) == (count, rows - count, near(distinct, "distinct"))
    if kind == "VARCHAR":
        assert [(column["min"], column["max"])] == ask(table, f"SELECT min(v), max(v) FROM ({values})")
    if kind == "VARCHAR" or kind.endswith("]"):
        check_spread(column["length"], table, f"SELECT length(v) v FROM ({values})")
    elif kind != "BOOLEAN" and not kind.startswith("STRUCT"):
        check_spread(column, table, values, "quantiles" in column["estimated"])
    if "top" in column:
        query = f"SELECT v, count(*) n FROM ({values}) WHERE v IS NOT NULL GROUP BY v ORDER BY n DESC, v"
        top = ask(table, f"{query} LIMIT {len(column['top'])}")
        assert counts(column["top"]) == {as_in_json(value): near(count, "top") for value, count in top}
        assert top or "top" in column["estimated"]


def test_exact_figures_equal_duckdbs_with_and_without_a_condition(cli):
    draw = random.Random(1)
    makers = {
        "id": lambda: draw.randrange(2**53, 2**64),
        "stars": lambda: draw.choice([1, 2, 5, 5, 5]),
        "score": lambda: draw.choice([0.0, -0.0, draw.gauss(0, 1), draw.lognormvariate(0, 3)]),
        "price": lambda: Decimal(draw.randrange(-500, 99999)) / 100,
        "day": lambda: date(1960, 1, 1) + timedelta(draw.randrange(30000)),
        "time": lambda: datetime(2024, 1, 1) + timedelta(seconds=draw.randrange(10**6)),
        "good": lambda: draw.random() < 0.2,
        "text": lambda: "".join(draw.choices("aé語🙂 ", k=int(draw.expovariate(0.3)))),
        "tags": lambda: draw.choices(["a", "b", "c", None], k=draw.randrange(4)),
        "pair": lambda: [draw.randrange(9), draw.randrange(9)],
        "meta": lambda: {"lang": draw.choice(["en", "de", None]), "sizes": draw.choice([None, [], [1, 2], [3]])},
    }
    types = {"id": pa.uint64(), "stars": pa.int8(), "price": pa.decimal128(9, 2), "pair": pa.list_(pa.int16(), 2)}
    values = {name: [make() if draw.random() < 0.9 else None for _ in range(3000)] for name, make in makers.items()}
    table = pa.table({name: pa.array(column, types.get(name)) for name, column in values.items()})
    cli.convert_table(table, "data", "--block-size", "16KiB")
    inner = {"tags[]": "unnest(tags)", "pair[]": "unnest(pair)", "meta.sizes[]": "unnest(meta.sizes)"}
    for condition in ["true", "stars < 5"]:
        columns = stats(cli, "data", "--where", condition)
        assert set(columns) == {*makers, *inner, "meta.lang", "meta.sizes"}
        for name, column in columns.items():
            assert column["estimated"] == []
            check_column(column, table, f"SELECT {inner.get(name, name)} v FROM t WHERE {condition}")
    assert columns["stars"]["balance"]["ratio"] == pytest.approx(1, abs=0.2)
    assert "balance" not in columns["score"]


def test_estimates_are_marked_and_within_three_percent_whatever_the_threads(cli):
    draw, rows = np.random.default_rng(2), 30_000
    spiked = np.where(draw.random(rows) < 0.3, 7, draw.integers(-(10**6), 10**9, rows))
    many = {
        "normal": draw.normal(0, 1, rows),
        "spiked": spiked,
        "latitude": np.sort(draw.uniform(48.1, 48.2, rows)),
        "countdown": np.concatenate([np.arange(10**6, 10**6 - 20_000, -1), np.arange(rows - 20_000)]),
        "url": [f"https://example.org/{number}" for number in spiked],
    }
    # The columns share the room for exact counts, so with these the others need sketches at a small size.
    table = pa.table(many | {f"unused{number}": pa.nulls(rows) for number in range(80)})
    cli.convert_table(table, "data")
    printed = {cli.run("stats", "data", "--json", "--threads", threads).stdout for threads in (1, 5)}
    assert len(printed) == 1
    columns = flattened(json.loads(printed.pop())["columns"])
    for name in many:
        assert {"distinct", "top"} <= set(columns[name]["estimated"])
        check_column(columns[name], table, f"SELECT {name} v FROM t")
    assert [len(columns[name]["top"]) for name in many] == [0, 1, 0, 0, 1]
    assert columns["latitude"]["quantiles"]["p25"] == pytest.approx(48.125, abs=0.002)
    assert columns["latitude"]["histogram"]["counts"] == pytest.approx([rows / 24] * 24, rel=0.15)
    assert "median ~" in cli.run("stats", "data").stdout


@pytest.mark.parametrize("types", ["parquet_types", "arrow_types"])
def test_every_type_has_figures(cli, types, request):
    table = request.getfixturevalue(types)
    cli.convert_table(table, "data")
    columns, samples = stats(cli, "data", "--html", "page.html"), cli.samples("data")
    for name in table.column_names:
        values, column = [sample[name] for sample in samples if sample[name] is not None], columns[name]
        assert (column["nulls"], column["distinct"]) == (3 - len(values), len(set(map(json.dumps, values)))), name
        if "min" in column and name not in ("large_string", "json"):
            assert column["min"] in values and column["max"] in values, name
    if types == "parquet_types":
        assert (columns["uint64"]["max"], columns["float32"]["infinite"]) == (2**64 - 1, 1)
        assert columns["large_string"]["max"] == "b" * 200 + "…"


def test_json_is_taken_apart_by_its_keys(cli):
    lines = [
        json.dumps({"lang": "é", "score": 1, "tags": ["a", "b"], "ids": {f"k{n}": 1 for n in range(101)}}),
        '{"lang": "é", "score": 2.5, "tags": [], "ids": {"k7": 1}}',
        '{"lang": null, "score": "high"}',
        "7",
        None,
    ]
    cli.convert_table(pa.table({"meta": pa.array(lines, pa.json_())}), "data")
    columns = stats(cli, "data")
    assert list(columns) == ["meta", "meta.ids", "meta.lang", "meta.score", "meta.tags", "meta.tags[]"]
    assert counts(columns["meta"]["types"]) == {"object": 3, "number": 1}
    assert (columns["meta.lang"]["nulls"], counts(columns["meta.lang"]["top"])) == (3, {"é": 2})
    assert (columns["meta.score"]["mean"], columns["meta.score"]["distinct"]) == (1.75, 3)
    assert (columns["meta.tags"]["length"]["total"], columns["meta.tags"]["length"]["empty"]) == (2, 1)
    assert columns["meta.ids"]["keys"][0] == {"value": "k7", "count": 2}


def test_classes_have_their_names_and_tokens_a_total(cli):
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog", "owl"]}}
    tokens = pa.field("tokens", pa.list_(pa.uint16()), metadata={"shardctl:tokenizer": "0" * 64})
    schema = pa.schema([("label", pa.int64()), tokens], {"huggingface": json.dumps({"info": {"features": features}})})
    cli.convert_table(pa.table([[1, 1, 1, 0], [[1, 2, 3], [], None, [4]]], schema), "data")
    columns = stats(cli, "data")
    assert [(row["label"], row["count"]) for row in columns["label"]["top"]] == [("dog", 3), ("cat", 1)]
    assert columns["label"]["balance"] == {"ratio": 3, "missing": ["owl"]}
    assert columns["tokens"]["tokens"] == 4


def image(size, format, colour="red"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_images_have_formats_sizes_and_thumbnails(cli):
    png = image((768, 384), "PNG")
    files = [png, png, image((30, 40), "JPEG"), image((8, 9), "WEBP"), png[:60], b"plain", None]
    cli.convert_table(pa.table({"image": [{"bytes": file} for file in files]}), "data")
    column = stats(cli, "data", "--html", "page.html")["image.bytes"]
    assert counts(column["formats"]) == {"png": 3, "jpeg": 1, "webp": 1, "other": 1}
    assert counts(column["sizes"]) == {"768x384": 3, "30x40": 1, "8x9": 1}
    assert (column["distinct"], column["width"]["min"], column["height"]["max"]) == (5, 8, 384)
    sources = [attributes["src"] for tag, attributes in Page(cli.folder / "page.html").tags if tag == "img"]
    thumbnails = [Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))) for source in sources]
    assert [thumbnail.size for thumbnail in thumbnails] == [(192, 96), (192, 96), (30, 40), (8, 9)]
    assert thumbnails[0].getcolors() == [(192 * 96, (255, 0, 0))]


def test_of_a_large_value_only_the_header_is_read(cli):
    start = image((50, 60), "GIF") + random.Random(3).randbytes(3 << 20)
    cli.convert_table(pa.table({"file": [start + b"a", start + b"b", start + b"a", b"small"]}), "data")
    shard = max((cli.folder / "data").rglob("*"), key=lambda path: path.stat().st_size)
    damaged = bytearray(shard.read_bytes())
    damaged[1 << 20 : 2 << 20] = bytes(1 << 20)
    shard.chmod(0o644)
    shard.write_bytes(damaged)
    cli.run("cat", "data", code=1)
    column = stats(cli, "data", "--html", "page.html")["file"]
    assert (column["distinct"], column["length"]["total"]) == (3, 3 * len(start) + 8)
    assert (counts(column["formats"]), counts(column["sizes"])) == ({"gif": 3, "other": 1}, {"50x60": 3})
    assert Page(cli.folder / "page.html").text.count("gif, 50x60, 3.15 MB") == 3


def test_a_comparison_puts_the_largest_shifts_first(cli):
    def samples(lang, offset, nulls, extra):
        return [
            {"same": n % 7, "id": f"{extra}{n:03}", "note": "x" if n >= nulls else None, "score": n + offset}
            | {"lang": "en" if n < lang else "de", extra: 1}
            for n in range(100)
        ]

    cli.convert_samples(samples(90, 0, 0, "old"), "a")
    cli.convert_samples(samples(50, 25.0, 10, "new"), "b")
    report = cli.json("stats", "a", "--compare", "b", "--html", "page.html")
    assert [(shift["name"], shift["figure"], round(shift["shift"], 9)) for shift in report["shifts"]] == [
        ("old", "presence", 1),
        ("new", "presence", 1),
        ("lang", "top", 0.4),
        ("score", "values", 0.25),
        ("note", "nulls", 0.1),
        ("same", "none", 0),
        ("id", "none", 0),
    ]
    assert report["compared"]["columns"] == cli.json("stats", "b")["columns"]
    assert "shift 40.0% in values" in Page(cli.folder / "page.html").text
    printed = cli.run("stats", "a", "--compare", "b", "--columns", "score,new").stdout
    assert printed.index("new: int64") < printed.index("score: int64 → float64")
    assert "there is no column `nwe`" in cli.run("stats", "a", "--compare", "b", "--columns", "nwe", code=2).stderr


def test_columns_without_a_finite_value_and_datasets_without_a_sample(cli):
    table = {
        "null": pa.array([None] * 4, pa.list_(pa.string())),
        "nan": [math.nan, -math.nan, math.inf, None],
        "huge": [1.7e308, 1.7e308, -1.7e308, 1.7e308],
    }
    cli.convert_table(pa.table(table), "data")
    cli.convert_table(pa.table(table).slice(0, 0), "empty")
    columns = stats(cli, "data", "--html", "page.html")
    assert (columns["null"]["nulls"], columns["null"]["distinct"]) == (4, 0)
    assert [columns["nan"].get(key) for key in ("nan", "infinite", "distinct", "mean")] == [2, 1, 2, None]
    assert columns["huge"]["mean"] == pytest.approx(0.85e308)
    for arguments in (["empty"], ["data", "--where", "false"], ["empty", "--compare", "data"]):
        assert cli.json("stats", *arguments)["samples"] == 0
        printed = cli.run("stats", *arguments, "--html", "page.html").stdout
        assert "NaN%" not in printed + (cli.folder / "page.html").read_text()


def test_users_text_stays_text(cli):
    hostile = '"><script src=//example.org></script><img src=x onerror=alert(1)>\x1b[2J\u202e'
    cli.convert_samples([{hostile: hostile, "meta": {hostile: [hostile]}}] * 2, "<b>")
    printed = cli.run("stats", "<b>", "--compare", "<b>", "--where", "'<u>' <> ''", "--html", "page.html").stdout
    page = Page(cli.folder / "page.html")
    assert not {"\x1b", "\u202e"} & set(printed + page.text)
    assert hostile[:-5] in page.text and "<b>" in page.text and "<u>" in page.text
    assert not {"script", "img", "u", "link"} & {tag for tag, _ in page.tags}
    assert all(attributes.get("href", "#")[0] == "#" and "src" not in attributes for _, attributes in page.tags)


def test_a_report_has_no_secret_of_a_url(cli):
    cli.convert_samples([{"a": 1}], "data")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=cli.folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"127.0.0.1:{server.server_port}/data"
        report = cli.json("stats", f"http://me:secret@{place}?token=secret@1", "--html", "page.html")
        server.shutdown()
    assert report["dataset"] == f"http://{place}@1"
    assert "secret" not in (cli.folder / "page.html").read_text()
