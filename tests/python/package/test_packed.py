"""`Packed`: its samples, and that it loads like any dataset."""

import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import shardctl
import torch
from package_support import ROOT
from shardctl import DataError, Loader, Mix, Packed, UsageError

sys.path.insert(0, str(ROOT / "format-spec/reference"))

import packing
import reader


def write_texts(location, texts, kind=None, masks=None, **options):
    columns = {"n": range(len(texts)), "tokens": pa.array(texts, pa.list_(kind or pa.uint16()))}
    columns |= {} if masks is None else {"mask": pa.array(masks, pa.list_(pa.uint8()))}
    with shardctl.Writer(location, **{"block_size": "4KiB", "shard_size": "64KiB"} | options) as writer:
        writer.write(pa.table(columns))
    return shardctl.Dataset(location)


def random_texts(seed, count, longest):
    """No token is 0, so that padding shows. Some texts are empty, and some null."""
    draw = random.Random(seed)
    texts = [draw.choices(range(1, 60_000), k=draw.randint(0, longest)) for _ in range(count)]
    return [None if draw.random() < 0.02 else text for text in texts]


def rows(batches, column="tokens"):
    return [row for batch in batches for row in batch[column].tolist()]


def sequences(packed):
    return [sample["tokens"].tolist() for sample in packed]


@pytest.fixture
def texts(tmp_path):
    return write_texts(tmp_path / "texts", random_texts(0, 500, 100))


@pytest.mark.parametrize("length", [1, 7, 64])
def test_it_has_the_samples_that_convert_packs(tmp_path, cli, length):
    tokenize = [ROOT / "fixtures/reviews.jsonl", "--tokenize", "text", "--eos", "<|endoftext|>"]
    tokenize += ["--tokenizer", ROOT / ".tools/tokenizers/gpt2.json"]
    report = cli.json("convert", *tokenize, "-o", "stored", "--pack", length)
    cli.run("convert", *tokenize, "-o", "texts")
    stored, packed = shardctl.Dataset(tmp_path / "stored"), Packed(tmp_path / "texts", length)
    assert (len(packed), packed.types) == (len(stored), stored.types)
    assert sequences(packed) == sequences(stored) == rows(Loader(packed, 5, tail="exact"))
    assert packed.totals["leftover_tokens"] == report["leftover_tokens"]
    assert rows(Loader(Mix({stored: 1, packed: 1}), 2))[:2] == [stored[0]["tokens"].tolist()] * 2


@pytest.mark.parametrize(
    ("fit", "length", "kind"),
    [
        ("split", 50, pa.uint16()),
        ("split", 3, pa.int64()),
        ("whole", 64, pa.uint32()),
        ("cut", 9, None),
        ("skip", 9, None),
    ],
)
def test_it_follows_the_reference_across_groups(tmp_path, fit, length, kind):
    texts = random_texts(1, 8192 + 700, 12)
    data = write_texts(tmp_path / "texts", texts, kind, block_size="32KiB")
    options = {"split": fit == "split", "too_long": fit if fit in ("cut", "skip") else "error"}
    packed = Packed(data, length, pad=7, positions=True, **options)
    expected = packing.pack([len(text or ()) for text in texts], length, fit)
    assert packed.id == packing.packed_id(data.id, length, fit, pad=7, positions=True)
    tokens, positions = [], []
    for parts in expected:
        own = [token for text, start, stop in parts for token in texts[text][start:stop]]
        tokens.append(own + [7] * (length - len(own)))
        positions.append([at for _, start, stop in parts for at in range(stop - start)] + [0] * (length - len(own)))
    batches = list(Loader(packed, 1000, tail="exact"))
    assert (rows(batches), rows(batches, "position_ids")) == (tokens, positions)
    for number in [0, -1, *random.Random(2).sample(range(len(packed)), 30)]:
        assert (packed.texts(number), packed[number]["tokens"].tolist()) == (expected[number], tokens[number])
    kept = sum(stop - start for parts in expected for _, start, stop in parts)
    assert packed.totals == {
        "tokens": kept,
        "padding": len(packed) * length - kept,
        "leftover_tokens": sum(len(text or ()) for text in texts) - kept,
        "too_long": 0 if fit == "split" else sum(len(text or ()) > length for text in texts),
    }


def test_whole_texts_come_once_each_with_their_masks_and_little_padding(tmp_path):
    texts = random_texts(3, 400, 200)
    masks = [text and [token % 2 for token in text] for text in texts]
    packed = Packed(write_texts(tmp_path / "chats", texts, masks=masks), 256, split=False, positions=True)
    found = []
    for sample in packed:
        assert (sample["mask"] == sample["tokens"] % 2).all()
        parts = np.split(sample["tokens"], np.flatnonzero(sample["position_ids"] == 0))
        found += [part.tolist() for part in parts if part.any()]
    assert sorted(found) == sorted(filter(None, texts))
    assert packed.totals["padding"] < 0.08 * packed.totals["tokens"]
    assert Packed(shardctl.Dataset(tmp_path / "chats", ["tokens"]), 256).columns == ["tokens"]


def test_a_shuffle_is_the_same_with_any_memory_ranks_and_workers(tmp_path):
    # It has several units in each of two lanes, and a text that is longer than a unit.
    texts = [np.arange(size, dtype=np.int64) + 10**6 * n for n, size in enumerate([900] * 300 + [200_000] + [70] * 900)]
    packed = Packed(write_texts(tmp_path / "texts", texts, pa.int64(), block_size="64KiB"), 512)
    options = {"shuffle": True, "seed": 4, "lanes": 2, "tail": "exact"}
    expected = rows(Loader(packed, 12, **options))
    assert expected != sorted(expected) == np.concatenate(texts)[: len(packed) * 512].reshape(-1, 512).tolist()
    assert rows(Loader(pickle.loads(pickle.dumps(packed)), 12, memory="1MiB", **options)) == expected
    ranks = [list(Loader(packed, 4, rank=rank, world_size=3, **options)) for rank in range(3)]
    assert rows(rank[step] for step in range(len(ranks[0])) for rank in ranks) == expected
    stream = shardctl.torch.StreamingDataset(packed, 12, **options)
    assert rows(torch.utils.data.DataLoader(stream, 12, num_workers=2)) == expected
    assert rows(shardctl.torch.DataLoader(packed, 12, transform=dict, num_workers=2, **options)) == expected


def test_a_selection_is_packed_as_a_copy_of_it_is(tmp_path, texts):
    chosen = texts.filter("n % 3 = 1 AND n > 50")
    copy = write_texts(tmp_path / "copy", [sample["tokens"] for sample in chosen])
    for options in {}, {"split": False}:
        packed, expected = pickle.loads(pickle.dumps(Packed(chosen, 128, **options))), Packed(copy, 128, **options)
        assert sequences(packed) == sequences(expected)
        assert rows(Loader(packed, 8, shuffle=True)) == rows(Loader(expected, 8, shuffle=True))


RESUME = """
import json, sys, shardctl
loader = shardctl.Loader(shardctl.Packed(sys.argv[1], 64), 8, tail="exact")
loader.load_state_dict(json.loads(sys.argv[2]))
print(json.dumps([row for batch in loader for row in batch["tokens"].tolist()]))
"""


def resumed_elsewhere(location, state):
    command = [sys.executable, "-c", RESUME, location, json.dumps(state)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(("layout", "cache"), [("tracks", "another"), ("rows", "cache")])
def test_a_resume_in_a_new_process_reads_nothing_that_came_before(tmp_path, monkeypatch, layout, cache):
    """It has the stored counts, or else those that the first process has left in the cache."""
    texts = [text or [1] for text in random_texts(6, 200, 900)]
    data = write_texts(tmp_path / "texts", texts, layout=layout, compression="none")
    loader = Loader(Packed(data, 64), 8, tail="exact")
    loader.skip(len(loader) // 2)
    state, expected = loader.state_dict(), rows(loader)
    early = [np.array(text, np.uint16).tobytes() for text in texts[:80] if len(text) > 8]
    for shard in (tmp_path / "texts/shards").iterdir():
        content = shard.read_bytes()
        for text in early:
            content = content.replace(text, bytes(len(text)))
        shard.write_bytes(content)
    with pytest.raises(DataError):
        list(Loader(Packed(data, 64), 8))
    monkeypatch.setenv("SHARDCTL_CACHE_DIR", str(tmp_path / cache))
    assert resumed_elsewhere(tmp_path / "texts", state) == expected


def test_damaged_counts_in_the_cache_are_found_again(tmp_path, texts):
    loader = Loader(Packed(texts, 64), 8, tail="exact")
    state, expected = loader.state_dict(), rows(loader)
    entries = [path for path in (tmp_path / "cache").rglob("*") if len(path.name) == 64]
    for entry in entries:
        entry.write_bytes(b"\x07" + entry.read_bytes()[1:])
    assert len(entries) == 2 and resumed_elsewhere(tmp_path / "texts", state) == expected


def test_stored_counts_stay_true_through_edits(tmp_path, cli):
    def check(length):
        data = shardctl.Dataset(tmp_path / "texts")
        tokens = [token for sample in data for token in sample["tokens"] or ()]
        assert (
            sequences(Packed(data, length))
            == np.reshape(tokens[: len(tokens) // length * length], (-1, length)).tolist()
        )
        cli.run("verify", "texts", "--deep")
        reader.Dataset(tmp_path / "texts").verify()

    write_texts(tmp_path / "texts", random_texts(7, 30, 900), pa.int64())
    (tmp_path / "new.jsonl").write_text('{"n": 3, "tokens": [5, 6]}\n{"n": 20, "tokens": []}\n')
    cli.run("update", "texts", "new.jsonl", "--on", "n")
    cli.run("remove", "texts", "--where", "n = 7", "--erase")
    cli.run("convert", "new.jsonl", "-o", "texts", "--append", "--layout", "rows")
    check(10)
    cli.run("remove", "texts", "--columns", "tokens")
    (tmp_path / "new.jsonl").write_text(json.dumps({"n": 5, "tokens": list(range(900))}) + "\n")
    cli.run("add-columns", "texts", "new.jsonl", "--on", "n")
    check(11)


def test_a_checkpoint_stays_on_its_version_and_refuses_other_options(tmp_path, texts):
    loader = Loader(Packed(texts, 64), 8, shuffle=True)
    loader.skip(5)
    state, expected = loader.state_dict(), rows(loader)
    longer = write_texts(tmp_path / "texts", random_texts(9, 50, 100), append=True)
    resumed = Loader(Packed(longer, 64), 8)
    resumed.load_state_dict(state)
    assert rows(resumed) == expected
    with pytest.raises(UsageError, match="cannot follow"):
        resumed.load_state_dict(state, follow=True)
    with pytest.raises(UsageError, match="packed with other options"):
        Loader(Packed(texts, 32), 8).load_state_dict(state)


def test_locate_names_the_texts_of_a_batch(texts):
    packed = Packed(texts, 64)
    loader = Loader(packed, 4, shuffle=True)
    batch = list(loader)[3]["tokens"].tolist()
    ids, numbers = zip(*loader.locate(0, 3), strict=True)
    assert set(ids) == {packed.id} and sequences(packed[numbers]) == batch
    parts = [packed.texts(number) for number in numbers]
    assert [[token for n, start, stop in own for token in texts[n]["tokens"][start:stop]] for own in parts] == batch
    assert loader.locate(0, 3, texts=True) == [(texts.id, n) for own in parts for n, _, _ in own]


def test_weights_count_tokens_and_stats_show_them(tmp_path, texts):
    long = write_texts(tmp_path / "long", random_texts(5, 20, 3000), pa.uint32())
    loader = Loader(Mix({Packed(texts, 32): 0.8, Packed(long, 32): 0.2}), 10, shuffle=True)
    assert all(batch["tokens"].shape == (10, 32) for _, batch in zip(range(50), loader, strict=False))
    assert [loader.stats()[key] for key in ("samples/0", "samples/1", "tokens/0", "tokens/1")] == [
        400,
        100,
        12800,
        3200,
    ]
    total = sum(len(sample["tokens"] or ()) for sample in texts)
    for source in texts, Packed(texts, 128, split=False):
        list(loader := Loader(source, 7, tail="exact"))
        assert (loader.stats()["samples/0"], loader.stats()["tokens/0"]) == (len(source), total)


def test_plain_texts_get_a_mask_beside_chats(tmp_path):
    chats = write_texts(tmp_path / "chats", [[1, 2, 3]], pa.uint8(), masks=[[0, 1, 1]])
    web = write_texts(tmp_path / "web", [[400, 500]])
    [batch] = Loader(Mix({Packed(source, 4, split=False): 1 for source in (web, chats)}), 2)
    assert (rows([batch]), rows([batch], "mask")) == ([[1, 2, 3, 0], [400, 500, 0, 0]], [[0, 1, 1, 0], [1, 1, 0, 0]])


def test_an_epoch_from_a_bucket_fetches_the_data_once(tmp_path, bucket):
    texts = [text or [1] for text in random_texts(8, 300, 900)]
    local = write_texts(tmp_path / "texts", texts)
    stored = sum(shard.stat().st_size for shard in (tmp_path / "texts/shards").iterdir())
    # Two units may both fetch the block between them, so each needs several blocks, as it has in real data.
    loader = Loader(Packed(write_texts(bucket, texts), 100), 16, shuffle=True, lanes=4)
    assert loader.stats()["bytes"] < stored / 10
    assert rows(loader) == rows(Loader(Packed(local, 100), 16, shuffle=True, lanes=4))
    assert 0.9 * stored < loader.stats()["bytes"] < 1.1 * stored


def test_unlike_sequences_are_not_mixed(tmp_path, texts):
    for other in Packed(texts, 16), texts:
        with pytest.raises(UsageError, match="packed to 32 tokens, and another dataset"):
            Loader(Mix({Packed(texts, 32): 1, other: 1}), 4)
    for name in "ab":
        field = pa.field("tokens", pa.list_(pa.uint8()), metadata={"shardctl:tokenizer": name})
        with shardctl.Writer(tmp_path / name) as writer:
            writer.write(pa.table([[[ord(name)] * 9]], schema=pa.schema([field])))
    with pytest.raises(UsageError, match="another tokenizer"):
        Loader(Mix({Packed(tmp_path / name, 4): 1 for name in "ab"}), 4)


@pytest.mark.parametrize(
    ("length", "template", "warning"),
    [(2, None, "texts packed to 2 tokens here, but texts packed to 4"), (4, "abc", "chats in template abc")],
)
def test_unlike_stored_sequences_are_mixed_with_a_warning(tmp_path, capfd, length, template, warning):
    def write(name, length, template=None):
        recipe = {"shardctl:tokenizer": "a"} | ({"shardctl:chat_template": template} if template else {})
        field = pa.field("tokens", pa.list_(pa.uint8(), length), metadata=recipe)
        with shardctl.Writer(tmp_path / name) as writer:
            writer.write(pa.table([[[1] * length]], schema=pa.schema([field])))
        return tmp_path / name

    assert len(list(Loader(Mix({write("a", 4): 1, write("b", length, template): 1}), 2))) == 1
    assert warning in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length must be"),
        ({"length": 2**40}, "from 1 to 16777216 tokens"),
        ({"column": "text"}, "there is no column `text`"),
        ({"column": "n"}, "column `n` is int64, and only lists of integers"),
        ({"split": False, "pad": -100}, "type uint16 cannot hold"),
        ({"split": False, "pad": None}, "pad must be the id of a token"),
        ({"too_long": "cut"}, "needs split=False"),
        ({"split": False, "too_long": "drop"}, "'error', 'cut' or 'skip'"),
    ],
)
def test_options_that_cannot_work(texts, options, message):
    with pytest.raises(UsageError, match=message):
        Packed(texts, **{"length": 128} | options)


def test_bad_texts_are_named(tmp_path):
    with pytest.raises(DataError, match=r"(?s)sample 1 has 5 tokens, and a sequence only 4.*too_long"):
        Packed(write_texts(tmp_path / "a", [[1], [1] * 5, [1] * 6]), 4, split=False)
    with pytest.raises(DataError, match="sample 1 has a null among its tokens"):
        list(Loader(Packed(write_texts(tmp_path / "b", [[1], [2, None]]), 3), 1))
    with pytest.raises(DataError, match="sample 0 has 2 tokens, and a mask of 1"):
        Packed(write_texts(tmp_path / "c", [[1, 2]], masks=[[1]]), 2)[0]
    with pytest.warns(UserWarning, match="no sequence of 9"):
        assert list(Loader(Packed(write_texts(tmp_path / "d", [[1, 2]]), 9), 1)) == []


def test_megatrons_files_go_to_a_bucket_and_come_back_to_be_packed(tmp_path, cli, bucket, texts):
    cli.run("export", "texts", "-o", bucket, "--format", "megatron", "--part-size", "40KB")
    for names in [bucket], [f"{bucket}/part-0000{{0,1}}"], [f"{bucket}/*.bin", f"{bucket}/*.idx"]:
        cli.run("convert", *names, "--format", "megatron", "-o", "back", "--overwrite")
        assert sequences(Packed(tmp_path / "back", 64)) == sequences(Packed(texts, 64))
