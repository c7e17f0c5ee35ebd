"""PyTorch: a `DataLoader` that streams, and a dataset for PyTorch's own."""

from ._data_loader import DataLoader
from ._streaming import StreamingDataset

__all__ = ["DataLoader", "StreamingDataset"]
