"""The exceptions, chosen by what the caller should do next, and warnings."""

import warnings


class Error(Exception):
    """Any failure of shardctl."""


class DataError(Error):
    """A bad sample or a damaged file. Repair the data."""


class UsageError(Error, ValueError):
    """Arguments that cannot work. Change the call."""


class StorageError(Error, OSError):
    """The network, a permission or a full disk. The same call may work later."""


class ConflictError(Error):
    """Another writer was first. Look at what it wrote before trying again."""


class WorkerError(Error):
    """A worker process died, or raised something that cannot be sent back."""


def warn(message: str) -> None:
    """All warnings come from this line, so that Python shows each text once."""
    warnings.warn(f"shardctl: {message}", stacklevel=1)
