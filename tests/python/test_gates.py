"""The gates of `verify` on files that Pillow and other writers made, and `--markdown` as a parser reads it."""

import io
import json
import random
import struct
import wave

import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from PIL import Image


def gates(cli, *arguments, code=1):
    report = json.loads(cli.run("verify", "ds", *arguments, "--json", code=code).stdout)
    assert report["ok"] == (code == 0) == (not report["problems"])
    return report["gates"]


def failures(gate):
    return {failure["sample"]: failure["cause"] for failure in gate["failures"]}


def test_a_condition_must_be_true_for_every_sample(cli):
    cli.convert_samples(
        [{"id": at, "n": None if at == 4 else at % 1000, "pad": "x" * 99} for at in range(20_000)], "ds"
    )
    passing, failing = gates(cli, "--expect", "id >= 0", "--expect", "n <> 7")
    assert passing == {
        "gate": "expect",
        "argument": "id >= 0",
        "ok": True,
        "checked": 20_000,
        "failed": 0,
        "failures": [],
    }
    assert (failing["ok"], failing["failed"]) == (False, 21)
    assert failures(failing) == {4: "it is null"} | {at: "it is false" for at in range(7, 9000, 1000)}
    printed = cli.run("verify", "ds", "--expect", "n <> 7", code=1).stdout
    assert '--expect "n <> 7": fails for 21 of 20,000 samples' in printed and "samples 7, 1007, " in printed
    cli.run("remove", "ds", "--where", "n IS NULL OR n = 7")
    cli.run("verify", "ds", "--expect", "n <> 7")
    cli.run("verify", "ds@1", "--expect", "n <> 7", "--quick", code=1)


def test_unique_keys_are_found_in_little_memory(cli):
    rng = random.Random(0)
    rows = [{"id": at, "a": rng.randrange(3000), "meta": {"b": rng.choice([*range(200), None])}} for at in range(9000)]
    cli.convert_samples(rows, "ds")
    flags = ["--expect-unique", "id", "--expect-unique", "a,meta.b", "--expect-unique", "meta.b"]
    found = gates(cli, *flags)
    assert found == gates(cli, *flags, "--memory", "1kB", "--threads", 3)
    keys = [lambda row: row["id"], lambda row: (row["a"], row["meta"]["b"]), lambda row: row["meta"]["b"]]
    for gate, key in zip(found, keys, strict=True):
        first = {}
        repeats = [(at, first[key(row)]) for at, row in enumerate(rows) if first.setdefault(key(row), at) != at]
        assert gate["failed"] == len(repeats)
        assert [(at, int(cause.split()[-1])) for at, cause in failures(gate).items()] == repeats[:10]
    assert [gate["ok"] for gate in found] == [True, False, False]


def test_two_nulls_are_a_repeat(cli):
    cli.convert_samples([{"key": key} for key in [None, "", "a", None]], "ds")
    assert failures(gates(cli, "--expect-unique", "key")[0]) == {3: "it is null, as is sample 0"}


def picture(kind, mode="RGB", side=48, **options):
    pixels = Image.frombytes("RGB", (side, side), random.Random(side).randbytes(3 * side * side))
    if options.get("save_all"):
        options["append_images"] = [pixels.rotate(90), pixels.rotate(180)]
    pixels.convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sound():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(2000))
    return file.getvalue()


def video(length):
    boxes = {b"ftyp": b"isom\0\0\0\0isom", b"moov": bytes(40), b"mdat": random.Random(0).randbytes(length)}
    return b"".join(struct.pack(">I", 8 + len(body)) + name + body for name, body in boxes.items())


IMAGES = [
    *(picture("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
    picture("PNG", save_all=True),
    *(picture("JPEG", mode, progressive=is_so) for mode in ("L", "RGB", "CMYK") for is_so in (False, True)),
    *(picture("WEBP", mode, lossless=is_so) for mode in ("RGB", "RGBA") for is_so in (False, True)),
    picture("WEBP", save_all=True),
]


def test_media_pass_and_the_report_says_how_they_were_checked(cli):
    others = [*(picture(kind) for kind in ("GIF", "TIFF", "BMP", "PPM")), sound(), video(99)]
    cli.convert_table(pa.table({"file": [*IMAGES, picture("JPEG") + b"trailer", *others]}), "ds")
    (gate,) = gates(cli, "--expect-media", "file", code=0)
    assert gate["decoded"] == {"png": 8, "jpeg": 7, "webp": 5}
    assert gate["by_header"] == dict.fromkeys(["gif", "tiff", "bmp", "pnm", "wav", "mp4"], 1)
    assert "checked by header only: 1 bmp, 1 gif" in cli.run("verify", "ds", "--expect-media", "file").stdout


def test_a_file_that_is_cut_short_fails(cli):
    cut = [
        file[: int(len(file) * share)] for file in [*IMAGES, sound(), video(999)] for share in (0.01, 0.3, 0.6, 0.97)
    ]
    cli.convert_table(pa.table({"file": cut}), "ds")
    assert gates(cli, "--expect-media", "file")[0]["failed"] == len(cut)


def test_each_bad_value_has_its_cause(cli):
    flipped = bytearray(picture("PNG"))
    flipped[3000] ^= 1
    causes = {
        None: "it is null",
        b"": "it is empty",
        b"<html>404 Not Found": "starts with `<html>404",
        bytes(flipped): "the png does not decode",
        video(99).replace(b"moov", b"free"): "no `moov`",
        b"GIF89a" + bytes(20): "states no size",
        picture("JPEG", side=300, quality=1): "too large to decode: its 300 x 300 pixels",
    }
    cli.convert_table(pa.table({"file": [IMAGES[0], *causes]}), "ds")
    found = failures(gates(cli, "--expect-media", "file", "--memory", "1MB")[0])
    assert list(found) == [1, 2, 3, 4, 5, 6, 7]
    assert all(part in cause for part, cause in zip(causes.values(), found.values(), strict=True)), found
    # It fits only if the threads take turns.
    assert gates(cli, "--expect-media", "file", "--memory", "2MB", "--threads", 4)[0]["failed"] == 6


def test_media_in_lists_and_in_hugging_face_structs(cli):
    good, bad = IMAGES[0], IMAGES[0][:-30]
    image = [{"bytes": file, "path": "a.png"} for file in (good, None, bad)]
    cli.convert_table(pa.table({"image": image, "frames": [[good, good], [], [good, bad]]}), "ds")
    whole, inner, frames = gates(cli, "--expect-media", "image,image.bytes", "--expect-media", "frames")
    assert list(failures(whole)) == list(failures(inner)) == [1, 2]
    assert frames["failed"] == 1 and failures(frames)[2].startswith("item 2: the png")


@pytest.mark.parametrize("threads", [1, 3])
def test_gates_take_large_values_as_streams(cli, threads):
    whole = video(2 << 20)
    (cli.folder / "in").mkdir()
    for name, file in {"a": whole, "b": whole[:-1], "c": whole, "d": IMAGES[0] + bytes(3 << 20)}.items():
        (cli.folder / "in" / name).write_bytes(file)
    cli.run("convert", "in", "--format", "files", "-o", "ds")
    flags = ["--expect", f"length(data) >= {len(whole)}", "--expect-unique", "data", "--expect-media", "data"]
    length, unique, media = gates(cli, *flags, "--quick", "--threads", threads)
    assert (list(failures(length)), failures(unique)) == ([1], {2: "it repeats sample 0"})
    assert "cut short" in failures(media)[1] and (media["decoded"], media["by_header"]) == ({"png": 1}, {"mp4": 2})


def test_a_length_and_a_header_do_not_read_the_rest_of_a_large_value(cli):
    cli.convert_table(pa.table({"data": [video(4 << 20)]}), "ds")
    shard = max((cli.folder / "ds/shards").iterdir(), key=lambda file: file.stat().st_size)
    stored = bytearray(shard.read_bytes())
    stored[2 << 20] ^= 1
    shard.unlink()
    shard.write_bytes(stored)
    gates(cli, "--quick", "--expect", "length(data) > 4e6", "--expect-media", "data", code=0)
    assert gates(cli, "--quick", "--expect-unique", "data")[0]["checked"] == 0


@pytest.mark.parametrize(
    ("samples", "gate", "cause"),
    [
        ([{"text": "a"}, {"text": None}], ["--expect", "'text' IS NOT NULL"], "names no column"),
        (
            [{"text": "a"}, {"text": ""}],
            ["--expect", "length(text) < 9 AND length('text') > 0"],
            "`length('text') > 0`",
        ),
        ([{"text": "a"}, {"text": ""}], ["--expect", "text <> '' OR TRUE"], "`true`"),
        ([{"text": "a"}], ["--expect-unique", "text"], "only one sample"),
        ([{"frames": []}], ["--expect-media", "frames"], "every list is empty"),
        ([{"text": "gone"}], ["--expect", "text = ''"], "no sample"),
    ],
)
def test_a_gate_that_could_not_have_failed_is_reported(cli, samples, gate, cause):
    cli.convert_samples(samples, "ds", *["--where", "text <> 'gone'"] * (samples == [{"text": "gone"}]))
    done = cli.run("verify", "ds", *gate, "--quiet", "--markdown", "summary.md")
    assert "could not have failed" in done.stderr and cause in done.stderr
    assert cause in (cli.folder / "summary.md").read_text()
    assert cause in gates(cli, *gate, "--strict")[0]["warning"]


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (["--expect", "id >"], "--expect, at character 5"),
        (["--expect", "di > 0"], "no column `di`"),
        (["--expect", "meta.ulr IS NULL"], "no column `meta.ulr`"),
        (["--expect", "meta.url > 0"], "sample 0: --expect, in `meta.url > 0`: expected a number, found text"),
        (["--expect", "id + 9223372036854775807 > 0"], "sample 1: --expect"),
        (["--expect-unique", "id,meta.ulr"], "no column `meta.ulr`"),
        (["--expect-media", "meta.url"], "does not hold the bytes of files"),
    ],
)
def test_a_gate_that_cannot_work_is_an_error_and_leaves_no_earlier_summary(cli, gate, message):
    cli.convert_samples([{"id": at, "meta": {"url": "a.png"}} for at in range(2)], "ds")
    (cli.folder / "summary.md").write_text("passed\n" * 999)
    assert message in cli.run("verify", "ds", *gate, "--markdown", "summary.md", code=2).stderr
    summary = (cli.folder / "summary.md").read_text()
    assert message in summary and "passed" not in summary


@pytest.mark.parametrize("damage", ["flip", "delete"])
@pytest.mark.parametrize("depth", [["--quick"], [], ["--deep"]], ids=str)
def test_a_gate_does_not_pass_for_samples_that_it_could_not_read(cli, damage, depth):
    cli.convert_samples([{"id": at} for at in range(100)], "ds")
    (shard,) = (cli.folder / "ds/shards").iterdir()
    cli.convert_samples([{"id": at} for at in range(100, 130)], "ds", "--append")
    stored = bytearray(shard.read_bytes())
    stored[60] ^= 1
    shard.unlink()
    if damage == "flip":
        shard.write_bytes(stored)
    report = json.loads(cli.run("verify", "ds", *depth, "--expect-unique", "id", "--json", code=1).stdout)
    assert [problem["file"] for problem in report["problems"]] == [f"shards/{shard.name}", "manifest.json"]
    assert (report["gates"][0]["ok"], report["gates"][0]["checked"]) == (False, 30)


MARKUP = "EVIL``` | <img src=x> [a](http://EVIL.example) @EVIL **EVIL** \\ `\n# EVIL\n```\x1b[2J"


def rendered(path):
    """The HTML of a summary, in which the user's text is nowhere but in code."""
    parser, page = MarkdownIt("commonmark").enable("table"), path.read_text()
    tokens = [token for block in parser.parse(page) for token in block.children or [block]]
    assert {token.type for token in tokens if "EVIL" in token.content.upper()} <= {"code_inline", "fence"}
    assert "EVIL" in page.upper() and "\x1b" not in page and "<img" not in parser.render(page)
    return parser.render(page)


def test_markdown_keeps_the_users_text_as_text(cli):
    name, summary = "`EVIL<img>|", cli.folder / "summary.md"
    cli.convert_samples([{"id": 1, "text": MARKUP}], "old")
    cli.convert_samples([{"id": 1, "text": MARKUP, MARKUP: 1}] * 2, name)
    (cli.folder / "schema.json").write_text('{"id": "int64"}')
    flags = ["--expect", f"text <> '{MARKUP}'", "--expect-unique", MARKUP, "--expect-schema", "schema.json"]
    cli.run("verify", name, *flags, "--markdown", summary, code=1)
    page = rendered(summary)
    assert "failed with 4 problems</h3>" in page and page.count("<li>") == 2 and "fails for 2 of 2 samples" in page
    cli.run("diff", "old", name, "--markdown", summary)
    assert '<td>added</td>\n<td style="text-align:right">2</td>' in rendered(summary)
    dedup = ["dedup", name, "--on", "text", "--dry-run", "--markdown", summary, "--max-duplicates"]
    cli.run(*dedup, 0, code=1)
    assert "❌ shardctl dedup" in rendered(summary) and "1 of 2 samples" in rendered(summary)
    cli.run(*dedup, 1, "--quiet")
    assert "✅ shardctl dedup" in rendered(summary) and "at 1 it never fails" in rendered(summary)


def test_markdown_is_not_written_into_a_dataset_or_a_missing_folder(cli):
    cli.convert_samples([{"id": 1}], "ds")
    assert "part of a dataset" in cli.run("verify", "ds", "--markdown", "ds/manifest.json", code=2).stderr
    assert "missing/summary.md" in cli.run("verify", "ds", "--markdown", "missing/summary.md", code=3).stderr
    assert "✅ shardctl verify `ds`: passed" in cli.run("verify", "ds", "--markdown", "/dev/stdout").stdout
