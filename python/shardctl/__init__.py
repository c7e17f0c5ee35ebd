"""Training datasets in checked, streaming-optimised shards.

>>> with shardctl.Writer("reviews") as writer:
...     writer.write({"text": "good", "stars": 5})
>>> for batch in shardctl.Loader(shardctl.Dataset("reviews"), batch_size=32, shuffle=True):
...     train(batch["text"], batch["stars"])
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._dataset import Dataset, Scan
from ._errors import ConflictError, DataError, Error, StorageError, UsageError, WorkerError
from ._file import File
from ._loader import Loader
from ._order import Mix
from ._packed import Packed
from ._writer import Writer

__version__: str = _native.VERSION
__all__ = [
    "ConflictError",
    "DataError",
    "Dataset",
    "Error",
    "File",
    "Loader",
    "Mix",
    "Packed",
    "Scan",
    "StorageError",
    "UsageError",
    "WorkerError",
    "Writer",
]

if TYPE_CHECKING:
    from . import dali as dali
    from . import jax as jax
    from . import ray as ray
    from . import tensorflow as tensorflow
    from . import torch as torch
    from . import transformers as transformers
else:

    def __getattr__(name):
        # They import large packages that may not be installed.
        if name in ("dali", "jax", "ray", "tensorflow", "torch", "transformers"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
