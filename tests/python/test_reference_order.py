"""The plain Python version of ORDER.md agrees with the vectors and with the binary."""

import json
import sys
from pathlib import Path

import pytest

SPEC = Path(__file__).resolve().parents[2] / "format-spec"
sys.path.insert(0, str(SPEC / "reference"))

from order import Order, Source  # noqa: E402
from stages import StagedOrder  # noqa: E402


@pytest.mark.parametrize("vector", json.loads((SPEC / "vectors/order.json").read_text()))
def test_the_vectors(vector):
    sources = [Source(**source) for source in vector["sources"]]
    order = Order(sources, vector["shuffle"], vector["seed"], vector["lanes"])
    epoch, start, rank, world_size = (vector[name] for name in ("epoch", "position", "rank", "world_size"))
    assert order.quotas == vector["quotas"]
    assert [list(order.draw(epoch, start + at)) for at in range(len(vector["draws"]))] == vector["draws"]
    for tail in "exact", "pad", "drop":
        steps = order.global_batches(vector["batch_size"] * world_size, tail, start)
        steps = [positions for positions in steps if len(positions) > rank]
        assert len(steps) == vector[tail]["count"]
        for name, some in ("first", steps[:1]), ("last", steps[-1:]):
            draws = [list(draw) for positions in some for draw in order.batch(epoch, positions, rank, world_size)]
            assert draws == vector[tail][name]


@pytest.mark.parametrize("vector", json.loads((SPEC / "vectors/order-2.json").read_text()))
def test_the_vectors_of_order_2(vector):
    sources = [Source(**source) for source in vector["sources"]]
    order = StagedOrder(sources, vector["shuffle"], vector["seed"], vector["lanes"])
    for mix in vector["mixes"]:
        order.change(mix["epoch"], mix["position"], mix["datasets"], dict(mix["schedule"]))
    assert [stage._asdict() for stage in order.stages] == vector["stages"]
    for place in vector["places"]:
        assert order.length(place["epoch"]) == place["length"]
        assert [list(order.draw(place["epoch"], place["position"] + at)) for at in range(8)] == place["draws"]


def convert(cli, name, source, count, text_bytes, weight=1.0):
    cli.convert_samples([{"source": source, "id": id, "text": "x" * text_bytes} for id in range(count)], name)
    manifest = json.loads((cli.folder / name / "manifest.json").read_text())
    return Source(manifest["samples"], manifest["logical_bytes"], weight)


@pytest.mark.parametrize("tail", ["exact", "pad", "drop"])
def test_cat_follows_the_reference(cli, tail):
    # Two lanes of this have two windows each.
    large, small = convert(cli, "large", 0, 503, 40_000), convert(cli, "small", 1, 41, 10, weight=0.3)
    flags = "--shuffle --seed 5 --epoch 2 --lanes 2 --batch-size 4 --rank 1 --world-size 3 --start-step 2"
    for names, sources in (["large"], [large]), (["large", "small", "--weights", "1,0.3"], [large, small]):
        order = Order(sources, shuffle=True, seed=5, lanes=2)
        expected = [draw for step in order.global_batches(12, tail, 24) for draw in order.batch(2, step, 1, 3)]
        found = cli.samples(*names, *flags.split(), "--tail", tail, "--columns", "source,id")
        assert [(sample["source"], sample["id"]) for sample in found] == expected
