"""Binary values as seekable files."""

import io
import pickle
import random
import zipfile

import pyarrow as pa
import pytest
import shardctl
import video
from package_support import ROOT, blocks, write

SIZES = [10, 3_000_000, None, 0, 1 << 20, 1_500_000]


def value(number, seed=0):
    return None if SIZES[number] is None else random.Random(seed + number).randbytes(SIZES[number])


def write_values(location, seed=0):
    return write(location, ({"n": seed + number, "data": value(number, seed)} for number in range(len(SIZES))))


def tail(sample):
    file = sample["data"]
    return sample["n"], file and (file.seek(max(file.size - 50, 0)), file.read())[1]


def tails(samples):
    return [tail(sample) for sample in samples]


def expected_tails(*seeds):
    values = {seed + number: value(number, seed) for seed in seeds for number in range(len(SIZES))}
    return {number: whole and whole[-50:] for number, whole in values.items()}


def test_a_file_behaves_as_one_in_memory_does(tmp_path):
    data, draw = write_values(tmp_path / "data"), random.Random(0)
    assert [sample["data"] for sample in data] == [value(number) for number in range(len(SIZES))]
    assert data.open(2, "data") is None
    for number in (0, 1, 3, -1):
        file, model = data.open(number, "data"), io.BytesIO(value(number % len(SIZES)))
        for _ in range(30):
            place, count = draw.randrange(file.size + 9), draw.choice([None, -1, 0, 7, 200_000])
            assert file.seek(place - file.size, io.SEEK_END) == model.seek(place)
            file = pickle.loads(pickle.dumps(file))
            ours, theirs = bytearray(100), bytearray(100)
            assert (file.readinto(ours), ours) == (model.readinto(theirs), theirs)
            assert (file.read(count), file.tell()) == (model.read(count), model.tell())
        with pytest.raises(ValueError, match="seek"):
            file.seek(-1)
        file.close()
        with pytest.raises(ValueError, match="closed"):
            file.read()
    with pytest.raises(IndexError):
        data.open(6, "data")
    for bad in (lambda: data.open(0, "n"), lambda: shardctl.Dataset(tmp_path / "data", files=["n"])):
        with pytest.raises(shardctl.UsageError, match="binary"):
            bad()


def test_the_option_gives_files_in_every_reader_but_arrows(tmp_path):
    write_values(tmp_path / "data")
    data, expected = shardctl.Dataset(tmp_path / "data", files=True), expected_tails(0)
    assert dict(tails(data)) == dict(tails(data[:])) == dict(tail(data[n]) for n in range(6)) == expected
    assert dict(tails(data.filter("n > 1"))) == {n: expected[n] for n in range(2, 6)}
    (batch,) = shardctl.Loader(data, 6)
    assert [file and file.read() for file in batch["data"]] == pa.table(data)["data"].to_pylist()
    assert [list(batch) for batch in shardctl.Loader(data, 6, columns=["n"])] == [["n"]]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_read_the_files_of_a_mix(tmp_path, start_method):
    plain = [write_values(tmp_path / str(seed), seed) for seed in (0, 10)]
    first, second = (shardctl.Dataset(tmp_path / str(seed), files=["data"]) for seed in (0, 10))
    mix = shardctl.Mix({first: 6, second.filter("n > 10"): 5})
    options = {"shuffle": True, "batch_format": "samples", "transform": tails, "start_method": start_method}
    with shardctl.Loader(mix, 1, num_workers=2, **options) as loader:
        found = dict(pair for batch in loader for pair in batch)
        assert loader.stats()["bytes"] < 3_000_000
    assert found == {number: end for number, end in expected_tails(0, 10).items() if number != 10}
    with pytest.raises(shardctl.UsageError, match="files"):
        shardctl.Loader(shardctl.Mix({first: 1, plain[1]: 1}), 1)


def test_one_member_of_an_archive_is_read_without_the_others(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        for number in (1, 4, 5):
            members.writestr(str(number), value(number))
    data = write(tmp_path / "data", [{"data": archive.getvalue()}])
    assert zipfile.ZipFile(data.open(0, "data")).read("4") == value(4)
    assert data.stats()["bytes"] < 2_500_000


def test_a_clip_of_a_video_in_a_bucket_and_the_examples_of_the_page(tmp_path, bucket, capsys):
    video.encode(tmp_path / "take.mp4", seconds=30, bits_a_second=6_000_000)
    content = (tmp_path / "take.mp4").read_bytes()
    data = write(f"{bucket}/videos", [{"data": content}] * 2)
    assert video.middle_clip(data.open(1, "data")) == video.middle_clip(str(tmp_path / "take.mp4"))
    assert len(content) > 20_000_000 and data.stats()["bytes"] < 4_000_000
    exec("".join(blocks(ROOT / "docs/large-values.md", "python")).replace("s3://bucket", bucket), {})
    assert capsys.readouterr().out == "torch.Size([2, 160, 320, 3])\n"


def test_files_need_no_second_opening(tmp_path, monkeypatch):
    write_values(tmp_path / "data")
    data = shardctl.Dataset(tmp_path / "data", files=True)
    monkeypatch.delattr(shardctl._native, "Dataset")
    assert dict(tails(data)) == dict(tails(data[:])) == expected_tails(0)
