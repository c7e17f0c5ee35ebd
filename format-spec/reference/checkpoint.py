"""What a reader delivers after a checkpoint of ORDER.md, written to be read beside it."""

from collections.abc import Iterator, Sequence

from files import Json
from order import Source, follow
from reader import Dataset
from stages import Stage, StagedOrder


def ordered_as(dataset: Dataset, saved_id: str) -> tuple[int, set[int]]:
    """The logical bytes of the dataset that a checkpoint names, and the samples that `dataset` lacks of it."""
    manifest = dataset.manifest
    if manifest["id"] == saved_id:
        return sum(part["logical_bytes"] for part in [manifest, *manifest.get("parts", [])]), set()
    at = [ancestor["id"] for ancestor in manifest["ancestors"]].index(saved_id)
    return manifest["ancestors"][at]["logical_bytes"], dataset.removed_since(at)


def rest_of_epoch(checkpoint: Json, datasets: Sequence[Dataset], size: int) -> Iterator[list[tuple[int, int]]]:
    """The global batches of `size`, as positions in `datasets` and sample numbers. They are those of `sources`."""
    epoch, saved = checkpoint["epoch"], checkpoint["sources"]
    first_stage = {"epoch": 0, "position": 0, "quotas": [source["quota"] for source in saved]}
    history = checkpoint.get("history", {"datasets": saved, "stages": [first_stage]})
    # A dataset that was dropped fills no further position, so its logical bytes are not needed.
    sources = [Source(known["samples"], 0) for known in history["datasets"]]
    unused, read = [known["id"] for known in history["datasets"]], {}
    for at, (source, dataset) in enumerate(zip(saved, datasets, strict=True)):
        number = unused.index(source["id"])
        logical_bytes, removed = ordered_as(dataset, source["id"])
        unused[number], sources[number], read[number] = None, Source(source["samples"], logical_bytes), (at, removed)
    stages = [Stage(**stage) for stage in history["stages"]]
    order = StagedOrder(sources, checkpoint["shuffle"], checkpoint["seed"], checkpoint["lanes"], stages)
    end = order.length(epoch)
    for first in range(checkpoint["position"], end, size):
        draws = order.batch(epoch, range(first, min(first + size, end)))
        yield [(read[number][0], follow(epoch, sources[number].samples, read[number][1], n)) for number, n in draws]
