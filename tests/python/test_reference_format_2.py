"""The reader and the rules that were written from FORMAT-2.md alone agree with the binary."""

import functools
import itertools
import json
import os
import random
import subprocess
import sys

import pyarrow as pa
import pytest
from test_reference_reader import SPEC, edit_manifest, verified

# isort: split
# The import above has put the reference on the path.
import logical
from cuts import block_lengths, measure_hash, measure_values
from files import BITMAP_PAGE, Damaged, read_bitmap
from layout import choose_tracks, heavy_columns
from manifest import earlier_versions
from order import follow, removed_since
from reader import Dataset
from shard import Shard
from tracks import HASHES, track_of

VECTORS = SPEC / "vectors/format-2.json"
BLOCK_SIZE = 4096
SMALL = ("--block-size", BLOCK_SIZE)


def noise(seed, length):
    return random.Random(seed).randbytes(length // 2).hex()


def documents(ids, length=700):
    """Samples whose `text` is heavy, unless it is made shorter."""
    return [{"id": id, "label": id % 7 or None, "text": noise(id, length + id % 100)} for id in ids]


def write(cli, samples, name="values.jsonl"):
    (cli.folder / name).write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return name


def check(cli, name, expected, version=None):
    """The dataset, once both readers have given the expected samples and the same id."""
    dataset = verified(cli, name, version)
    assert list(dataset) == expected
    assert cli.samples(f"{name}@{version}" if version else name) == expected
    return dataset


def layout(tracks):
    return [(track.part, track.holds, track.light) for track in tracks]


def specified_lengths(rows, track, tracks, parts=(), block_size=BLOCK_SIZE):
    """The lengths of a track's blocks, if one run with `tracks` is given `rows`."""
    rows = [logical.only_part(row, track.part, parts) for row in rows]
    if track.holds == HASHES:
        return list(block_lengths(map(measure_hash, rows), block_size, track.light))
    rows = [{name: row[name] for name in row if track_of(name, track.part, tracks) is track} for row in rows]
    return list(block_lengths(map(measure_values, rows), block_size, track.light))


def stored_lengths(dataset, track):
    return [len(block) for block in dataset.blocks(track)]


def check_block_ends(dataset, rows, tracks, block_size=BLOCK_SIZE):
    for track in tracks:
        expected = specified_lengths(rows, track, dataset.tracks, dataset.parts, block_size)
        assert stored_lengths(dataset, track) == expected, track.holds


def raw_blocks(dataset):
    """Every block of the listed shards, whether or not it is in a span."""
    shards = [Shard(dataset.folder, listed) for listed in dataset.manifest["shards"]]
    return [shard.raw_block(entry) for shard in shards for entry in shard.entries]


@pytest.mark.parametrize(
    ("samples", "separate", "block_size"),
    [
        (documents(range(1500)), [], 131072),
        (documents(range(600)), ["label"], BLOCK_SIZE),
        (documents(range(600), 20), ["label"], BLOCK_SIZE),
        ([{"same": "x" * 1000}] * 300, [], BLOCK_SIZE),
        ([row | {f"c{c}": row["id"] * c for c in range(40)} for row in documents(range(500))], [], 65536),
    ],
    ids=["heavy", "heavy and separate", "only separate", "repeated", "wide"],
)
def test_tracks_are_chosen_and_cut_as_specified(cli, samples, separate, block_size):
    flags = [word for name in separate for word in ("--separate", name)]
    cli.convert_samples(samples, "data", "--block-size", block_size, *flags)
    dataset = check(cli, "data", samples)
    assert layout(dataset.tracks) == layout(choose_tracks(heavy_columns(samples), separate))
    assert sum(len(stored_lengths(dataset, track)) > 1 for track in dataset.tracks) > 1
    check_block_ends(dataset, samples, dataset.tracks, block_size)


def test_large_values_are_chunks_that_the_reference_puts_together(cli):
    values = [random.Random(length % 2).randbytes(length) for length in (5, 2**20, 2**20 + 1, 2_000_001, 0, 3_000_000)]
    rows = [{"id": id, "data": value} for id, value in enumerate(values)]
    cli.convert_table(pa.Table.from_pylist(rows), "data", "--block-size", "8MiB")
    dataset = verified(cli, "data")
    assert list(dataset) == rows
    assert list(dataset.extents) == [2, 3, 5]
    check_block_ends(dataset, rows, dataset.tracks, 8 << 20)
    cli.run("remove", "data", "--where", "id = 2", "--erase")
    assert list(verified(cli, "data")) == rows[:2] + rows[3:]


def test_a_column_is_heavy_from_512_bytes_a_field(cli):
    samples = [{"a": "x" * 505, "b": "x" * 506, "c": "x" * 1018}, {"a": "x" * 505, "b": "x" * 506, "c": None}]
    assert [len(field) for field in logical.fields(samples[0]).values()] == [511, 512, 1024]
    cli.convert_samples(samples, "data")
    assert heavy_columns(samples) == ["b", "c"]
    assert layout(check(cli, "data", samples).tracks) == layout(choose_tracks(["b", "c"]))


def test_only_the_16_heaviest_columns_get_a_track_unasked(cli):
    samples = [{f"c{19 - c:02}": "x" * (600 + 100 * (c == 0)) for c in range(20)}] * 3
    cli.convert_samples(samples, "data", "--separate", "c17")
    tracks = check(cli, "data", samples).tracks
    assert layout(tracks) == layout(choose_tracks(heavy_columns(samples), ["c17"]))
    assert set(samples[0]) - {track.column for track in tracks} == {"c15", "c16", "c18"}


@pytest.mark.parametrize(("light", "format_version"), [(19, 2), (20, 1)])
def test_only_the_first_samples_decide_what_is_heavy(cli, light, format_version):
    samples = [{"text": "x" * 100}] * light + [{"text": "x" * 20_000}] * 5
    shard_size = 20 * len(logical.encode_sample(samples[0]))
    cli.convert_samples(samples, "data", "--shard-size", shard_size)
    dataset = check(cli, "data", samples)
    assert layout(dataset.tracks) == layout(choose_tracks(heavy_columns(samples, shard_size)))
    assert dataset.manifest["format_version"] == format_version


def test_tasks_whose_layouts_differ_are_joined(cli):
    inputs = [documents(range(100)), documents(range(100, 450), 140), documents(range(450, 550))]
    names = [write(cli, samples, f"{number}.jsonl") for number, samples in enumerate(inputs)]
    for task in range(3):
        cli.run("convert", *names, "-o", "data", "--task", f"{task}/3", *SMALL)
    cli.run("index", "data")
    samples = [sample for samples in inputs for sample in samples]
    dataset = check(cli, "data", samples)
    starts = sorted({track.rows.start for track in dataset.tracks})
    runs = [[track for track in dataset.tracks if track.rows.start == start] for start in starts]
    assert [len(tracks) for tracks in runs] == [3, 1, 3]
    for tracks in runs:
        rows = tracks[0].rows
        assert layout(tracks) == layout(choose_tracks(heavy_columns(samples[rows.start : rows.stop])))

    cli.run("update", "data", write(cli, [{"id": id, "text": "new"} for id in range(0, 550, 50)]), "--on", "id")
    check(cli, "data", [sample | {"text": "new"} if sample["id"] % 50 == 0 else sample for sample in samples])


@pytest.mark.parametrize("length", [700, 20], ids=["tracks", "rows"])
def test_a_selection_has_the_id_of_a_copy(cli, length):
    samples = documents(range(300), length)
    cli.convert_samples(samples, "data", *SMALL)
    cli.run("remove", "data", "--where", "label = 3")
    cli.run("select", "data", "--where", "id >= 40")
    kept = [sample for sample in samples[40:] if sample["label"] != 3]
    dataset = check(cli, "data", kept)
    assert list(dataset.selection) == [sample["id"] for sample in kept]
    assert dataset.manifest["id"] == cli.convert_samples(kept, "copy")["id"]
    check(cli, "data", samples, 1)

    cli.run("select", "data", "--where", "id < 0")
    assert check(cli, "data", []).manifest["selection"] == []


def test_a_bitmap_has_a_page_for_each_range_of_rows(cli):
    cli.convert_table(pa.table({"keep": pa.array([None] * 65535 + [True])}), "one")
    cli.convert_table(pa.table({"keep": pa.nulls(65536, pa.bool_())}), "none")
    cli.run("index", *["none"] * (BITMAP_PAGE // 65536), "one", "-o", "data")
    cli.run("select", "data", "--where", "keep")
    pages = Dataset(cli.folder / "data").manifest["selection"]
    assert [page["samples"] for page in pages] == [0, 1]
    assert list(read_bitmap(cli.folder / "data", pages)) == [BITMAP_PAGE + 65535]


def test_columns_are_added_to_a_selection_as_a_part(cli):
    samples = documents(range(600))
    cli.convert_samples(samples, "data", *SMALL)
    cli.run("remove", "data", "--where", "label = 3")
    added = [{"id": id, "score": id + 0.5, "vector": noise(-id, 700)} for id in range(600) if id % 50]
    cli.run("add-columns", "data", write(cli, added[::-1]), "--on", "id")
    by_id = {values["id"]: values for values in added}
    rows = [sample | by_id.get(sample["id"], {"score": None, "vector": None}) for sample in samples]
    kept = [row for row in rows if row["label"] != 3]
    dataset = check(cli, "data", kept)
    assert dataset.parts == [["score", "vector"]]
    # The rows outside the selection have no value in the new part.
    stored = [logical.only_part(row, 1, dataset.parts) if row["label"] != 3 else {} for row in rows]
    heavy = heavy_columns(samples) + heavy_columns(logical.only_part(values, 1, dataset.parts) for values in added)
    assert layout(dataset.tracks) == layout(choose_tracks(heavy, parts=dataset.parts))
    check_block_ends(dataset, stored, [track for track in dataset.tracks if track.part == 1])

    more = [{"id": 600, "label": 1, "text": "a", "score": 0.5, "vector": "b"}]
    cli.convert_samples(more, "data", "--append", *SMALL)
    appended = check(cli, "data", kept + more)
    assert (appended.parts, layout(appended.tracks)) == (dataset.parts, layout(dataset.tracks))

    cli.run("convert", "data", "-o", "copy")
    cli.run("convert", "data", "-o", "folded", "--fold")
    assert check(cli, "copy", kept + more).manifest["id"] == appended.manifest["id"]
    assert check(cli, "folded", kept + more).parts == []


def test_an_added_column_is_heavy_however_few_rows_are_selected(cli):
    cli.convert_samples([{"id": id} for id in range(30)], "data")
    cli.run("select", "data", "--where", "id % 3 = 0")
    added = [{"id": id, "vector": noise(id, 700)} for id in range(0, 30, 3)]
    cli.run("add-columns", "data", write(cli, added), "--on", "id")
    stored = [row for sample in added for row in ({"vector": sample["vector"]}, {}, {})]
    assert (heavy_columns(added), heavy_columns(stored)) == (["vector"], [])
    assert layout(check(cli, "data", added).tracks) == layout(choose_tracks(["vector"], parts=[["vector"]]))


def test_an_update_changes_only_the_tracks_of_its_columns(cli):
    samples = documents(range(600))
    cli.convert_samples(samples, "data", *SMALL)
    before = Dataset(cli.folder / "data")
    cli.run("update", "data", write(cli, [{"id": 5, "label": 99}, {"id": 400, "label": -1}]), "--on", "id")
    samples[5]["label"], samples[400]["label"] = 99, -1
    after = check(cli, "data", samples)

    def shards(dataset, track):
        return [dataset.manifest["shards"][span["shard"]]["hash"] for span in track.spans]

    pairs = zip(before.tracks, after.tracks, strict=True)
    assert [new.column for old, new in pairs if shards(before, old) == shards(after, new)] == ["text"]
    assert after.removed_since(0) == set()


def test_removed_columns_leave_their_parts(cli):
    samples = documents(range(200))
    cli.convert_samples(samples, "data", *SMALL)
    for names in ["z"], ["a", "b"]:
        values = [{"id": sample["id"]} | dict.fromkeys(names, sample["id"] * 2) for sample in samples]
        cli.run("add-columns", "data", write(cli, values), "--on", "id")
        samples = [sample | more for sample, more in zip(samples, values, strict=True)]
    assert check(cli, "data", samples).parts == [["z"], ["a", "b"]]
    for name, parts in ("z", [["a", "b"]]), ("label", [["a", "b"]]), ("a", [["b"]]), ("text", [["b"]]), ("b", []):
        cli.run("remove", "data", "--columns", name)
        samples = [{key: value for key, value in sample.items() if key != name} for sample in samples]
        dataset = check(cli, "data", samples)
        assert dataset.parts == parts
        for span in dataset.manifest["spans"]:
            shard = Shard(dataset.folder, dataset.manifest["shards"][span["shard"]])
            for entry in shard.entries_of(span):
                assert name not in pa.ipc.open_stream(shard.raw_block(entry)).schema.names
    assert dataset.manifest["id"] == cli.convert_samples(samples, "copy")["id"]


def test_erased_samples_are_in_no_block_of_any_name(cli):
    samples = documents(range(200))
    cli.convert_samples(samples, "data", *SMALL)
    cli.run("select", "data", "--where", "id < 100", "--name", "half")
    secret = samples.pop(50)["text"].encode()
    assert any(secret in raw for raw in raw_blocks(Dataset(cli.folder / "data")))
    cli.run("remove", "data", "--where", "id = 50", "--erase", "--cache-dir", "cache")
    for name, expected in (None, samples), ("half", samples[:99]):
        assert not any(secret in raw for raw in raw_blocks(check(cli, "data", expected, name)))
    with pytest.raises(LookupError, match="no version 1"):
        Dataset(cli.folder / "data", 1)


def test_names_outlive_the_versions_that_they_were_made_from(cli):
    samples = documents(range(200), 20)
    cli.convert_samples(samples, "data", *SMALL)
    cli.run("tag", "data", "first")
    cli.run("split", "data", "train=0.8", "test=0.2")
    current = Dataset(cli.folder / "data").manifest
    assert current["same_as"] == current["earlier"][0]["hash"]
    assert [earlier.get("names_only", False) for earlier in current["earlier"]] == [False, True]
    cli.convert_samples(documents([1000]), "data", "--overwrite")
    cli.run("gc", "data", "--keep", 1, "--grace", "0s")

    assert check(cli, "data", samples, "first").manifest["format_version"] == 1
    train, test = (list(check(cli, "data", cli.samples(f"data@{name}"), name)) for name in ("train", "test"))
    assert len(train) > len(test) > 0
    assert sorted(train + test, key=lambda sample: sample["id"]) == samples
    printed = subprocess.check_output([sys.executable, SPEC / "reference/reader.py", cli.folder / "data", "test"])
    assert printed.decode() == current["names"]["test"]["id"] + "\n"
    with pytest.raises(LookupError, match="no name other"):
        Dataset(cli.folder / "data", "other")


@pytest.mark.parametrize("command", [("upload", "data", "copy"), ("gc", "data", "--compact")], ids=lambda c: c[0])
def test_a_selection_is_stored_again_without_the_other_rows(cli, command):
    samples = documents(range(400))
    cli.convert_samples(samples, "data", *SMALL)
    cli.run("add-columns", "data", write(cli, [{"id": id, "score": -id} for id in range(400)]), "--on", "id")
    cli.run("remove", "data", "--where", "id < 100 or label = 3")
    before = Dataset(cli.folder / "data")
    cli.run(*command)
    kept = [sample | {"score": -sample["id"]} for sample in samples[100:] if sample["label"] != 3]
    after = check(cli, "copy" if "copy" in command else "data", kept)
    assert after.rows == len(kept)
    for key in "id", "parts", "ancestors":
        assert after.manifest[key] == before.manifest[key]
    assert after.removed_since(1) == set(range(400)) - {sample["id"] for sample in kept}


def test_ancestors_lead_from_each_earlier_version_to_its_survivors(cli):
    cli.convert_samples(documents(range(100), 20), "data")
    cli.run("remove", "data", "--where", "label = 3")
    cli.convert_samples(documents(range(100, 130), 20), "data", "--append")
    cli.run("update", "data", write(cli, [{"id": 1, "text": "new"}]), "--on", "id")
    cli.run("select", "data", "--where", "id % 4 != 0")
    dataset = verified(cli, "data")
    now = [sample["id"] for sample in dataset]
    versions = [Dataset(cli.folder / "data", version) for version in (4, 3, 2, 1)]
    assert [ancestor["id"] for ancestor in dataset.manifest["ancestors"]] == [old.manifest["id"] for old in versions]
    for place, old in enumerate(versions):
        then, removed = [sample["id"] for sample in old], dataset.removed_since(place)
        assert removed == {n for n, id in enumerate(then) if id not in now}
        delivered = [now[follow(0, len(then), removed, n)] for n in range(len(then))]
        assert [id for n, id in enumerate(delivered) if n not in removed] == [id for id in then if id in now]
        assert set(delivered) <= set(then)


def test_long_lists_and_the_history_lie_in_pages(cli):
    samples = [{"id": id, "label": id % 7} for id in range(131)]
    for sample in samples:
        cli.convert_samples([sample], "data", "--append", "--separate", "label", "--threads", 1)
    manifest = check(cli, "data", samples).manifest
    assert [page["items"] for page in manifest["pages"]["spans"]] == [128, 3, 128, 3]
    assert ([page["items"] for page in manifest["history"]], len(manifest["earlier"])) == ([128], 2)
    assert earlier_versions(cli.folder / "data", manifest) == cli.json("info", "data")["versions"][:-1]
    for version in 1, 100:
        check(cli, "data", samples[:version], version)

    cli.run("gc", "data", "--keep", 10)
    check(cli, "data", samples[:122], 122)
    with pytest.raises(LookupError, match="no version 121"):
        Dataset(cli.folder / "data", 121)


def test_a_change_to_any_page_is_found(cli):
    cli.convert_samples(documents(range(20)), "data")
    cli.run("remove", "data", "--where", "label = 3")
    cli.run("tag", "data", "clean")
    paths = list((cli.folder / "data/pages").iterdir())
    assert {path.suffix for path in paths} == {".bitmap", ".manifest"}
    for path in paths:
        whole = path.read_bytes()
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
        with pytest.raises(Damaged, match=f"{path.name}: wrong hash"):
            Dataset(cli.folder / "data", "clean").verify()
        path.write_bytes(whole)


def test_stored_hashes_of_other_samples_are_found(cli):
    cli.convert_samples(documents(range(20)), "data")
    cli.run("update", "data", write(cli, [{"id": 5, "label": 99}]), "--on", "id")
    old, new = Dataset(cli.folder / "data", 1).manifest, Dataset(cli.folder / "data").manifest
    stale = old["spans"][-1] | {"shard": len(new["shards"])}
    edit_manifest(
        cli.folder / "data",
        shards=[*new["shards"], old["shards"][old["spans"][-1]["shard"]]],
        spans=[*new["spans"][:-1], stale],
        tracks=[*new["tracks"][:-1], old["tracks"][-1]],
    )
    with pytest.raises(Damaged, match="another stored hash"):
        Dataset(cli.folder / "data").verify()


@pytest.mark.parametrize(
    ("key", "changes", "message"),
    [
        ("parts", {"digest": "0" * 32}, "another digest"),
        ("tracks", {"first": 1}, "every row once"),
        ("tracks", {"count": 21}, "add up"),
        ("parts", {"columns": ["label", "score"]}, "label is in another's track"),
        ("selection", {"samples": 1}, "number of members"),
        ("ancestors", {"samples": 99}, "survivors"),
    ],
)
def test_a_manifest_is_refused_for_what_it_says(cli, key, changes, message):
    cli.convert_samples(documents(range(20)), "data")
    cli.run("add-columns", "data", write(cli, [{"id": 1, "score": 2}]), "--on", "id")
    cli.run("remove", "data", "--where", "label = 3")
    first, *others = Dataset(cli.folder / "data").manifest[key]
    edit_manifest(cli.folder / "data", **{key: [first | changes, *others]})
    with pytest.raises(Damaged, match=message):
        Dataset(cli.folder / "data").verify()


def id_vector(samples, parts):
    names = dict.fromkeys(name for sample in samples for name in sample)
    columns = [{"name": name, "type": "int64"} for name in names]
    contents = []
    for part in range(1 + len(parts)):
        values = [logical.only_part(sample, part, parts) for sample in samples]
        digest = functools.reduce(logical.extend_digest, map(logical.sample_hash, values), 0)
        logical_bytes = sum(len(logical.encode_sample(sample)) for sample in values)
        contents.append({"samples": len(samples), "logical_bytes": logical_bytes, "digest": f"{digest:032x}"})
    first, *others = (int(content["digest"], 16) for content in contents)
    return {
        "values": samples,
        "schema": {"columns": columns},
        "content": contents[0],
        "parts": [{"columns": names} | content for names, content in zip(parts, contents[1:], strict=True)],
        "id": logical.dataset_id(len(samples), first, columns, zip(parts, others, strict=True)),
    }


def numbered(count):
    return [{"id": i, "label": i % 7 or None, "text": f"{i:04}" * (150 + i % 50)} for i in range(count)]


def cut_vector(count, block_size, separate):
    samples = numbered(count)
    tracks, listed = choose_tracks(heavy_columns(samples), separate), []
    for track in tracks:
        ends = list(itertools.accumulate(specified_lengths(samples, track, tracks, block_size=block_size)))
        listed.append({"holds": track.holds, "light": track.light, "ends": ends})
    return {"block_size": block_size, "samples": count, "separate": separate, "tracks": listed}


def following_vector(epoch, samples, steps):
    removed = removed_since(samples, steps)
    delivered = [follow(epoch, samples, removed, n) for n in range(samples)]
    return {"epoch": epoch, "samples": samples, "removed": sorted(removed), "delivered": delivered}


def computed_vectors():
    three = [{"v": i, "z": 10 * i, "aa": i - 1, "é": 7} for i in range(3)]
    return {
        "about": {
            "ids": "The samples are `values`. `content` is of part 0, and `parts` is as in a manifest.",
            "cuts": "Sample i has `id` i, `label` i mod 7 or null if that is 0, and as `text` the four decimal digits "
            "of i, 150 + i mod 50 times. The columns in `separate` are asked for. A block ends before each row in "
            "`ends`, and the last is the end of the run.",
            "following": "An ancestor had `samples` and has lost `removed`. `delivered` has, for each of its samples, "
            "the number of the one that is delivered in `epoch`.",
        },
        "ids": [
            id_vector(three, [["aa", "z", "é"]]),
            id_vector(three, [["z"], ["aa", "é"]]),
            id_vector(three, [["aa", "é"], ["z"]]),
            id_vector(three, [["é"], ["z"], ["aa"]]),
            id_vector([{"v": 0, "w": None}, {"v": 1, "w": 5}], [["w"]]),
        ],
        "cuts": [cut_vector(2000, 131072, []), cut_vector(300, 2001, ["label"]), cut_vector(1000, 50001, ["id"])],
        "following": [
            following_vector(0, 5, []),
            following_vector(0, 12, [{0, 4, 5, 11}]),
            following_vector(1, 12, [{0, 4, 5, 11}]),
            following_vector(3, 4, [{0, 1, 3}]),
            following_vector(2**64 - 1, 30, [range(0, 30, 3), range(5, 10)]),
        ],
    }


def stored_vectors(kind):
    found = json.loads(VECTORS.read_text(encoding="utf-8"))[kind]
    assert found
    return found


def test_the_vectors_are_what_the_reference_computes():
    text = json.dumps(computed_vectors(), indent=2, ensure_ascii=False) + "\n"
    if os.environ.get("UPDATE_VECTORS") == "1":
        VECTORS.write_text(text, encoding="utf-8")
    assert VECTORS.read_text(encoding="utf-8") == text


def test_the_binary_gives_the_vectors_of_ids(cli):
    for number, vector in enumerate(stored_vectors("ids")):
        name, samples, parts = f"data{number}", vector["values"], [part["columns"] for part in vector["parts"]]
        cli.convert_samples([logical.only_part(sample, 0, parts) for sample in samples], name)
        for names in parts:
            values = [{key: sample[key] for key in ("v", *names)} for sample in samples]
            cli.run("add-columns", name, write(cli, values), "--on", "v")
        manifest = Dataset(cli.folder / name).manifest
        assert (manifest["id"], manifest["parts"]) == (vector["id"], vector["parts"])
        assert {key: manifest[key] for key in vector["content"]} == vector["content"]


def test_the_binary_gives_the_vectors_of_block_ends(cli):
    for number, vector in enumerate(stored_vectors("cuts")):
        flags = [word for name in vector["separate"] for word in ("--separate", name)]
        cli.convert_samples(numbered(vector["samples"]), f"data{number}", "--block-size", vector["block_size"], *flags)
        dataset = Dataset(cli.folder / f"data{number}")
        for track, listed in zip(dataset.tracks, vector["tracks"], strict=True):
            ends = list(itertools.accumulate(stored_lengths(dataset, track)))
            assert {"holds": track.holds, "light": track.light, "ends": ends} == listed
