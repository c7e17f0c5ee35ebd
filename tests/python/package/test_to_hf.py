import pickle
from datetime import datetime

import datasets
import numpy as np
import torch
from datasets.distributed import split_dataset_by_node
from package_support import SAMPLES, flat, numbers, write


def test_it_has_the_samples_in_stored_order_with_their_types(data):
    converted = data.to_hf()
    assert isinstance(converted, datasets.IterableDataset)
    assert converted.features == datasets.Features(n=datasets.Value("int64"), text=datasets.Value("string"))
    assert list(pickle.loads(pickle.dumps(converted))) == list(data)


def test_ranks_divide_a_shuffle_of_it(data):
    shuffled = data.to_hf().shuffle(seed=1, buffer_size=10)
    loaders = [
        torch.utils.data.DataLoader(split_dataset_by_node(shuffled, rank, 2), 50, num_workers=1) for rank in range(2)
    ]
    seen = [flat(numbers(loader)) for loader in loaders]
    assert list(map(len, seen)) == [SAMPLES // 2] * 2
    assert flat(seen) != sorted(flat(seen)) == list(range(SAMPLES))


def test_values_that_datasets_has_no_type_for_stay_as_they_are(tmp_path):
    samples = [{"any": value, "at": datetime(2020, 1, 2), "array": np.eye(2)} for value in ({"a": 1}, "text", [2])]
    for found, sample in zip(write(tmp_path / "data", samples).to_hf(), samples, strict=True):
        np.testing.assert_equal(found, sample)
