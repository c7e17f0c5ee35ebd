"""Arguments as people write them, checked and turned into what the compiled part takes."""

import operator
import os
import re
from collections.abc import Iterable
from datetime import timedelta

from ._errors import UsageError
from ._native import parse_bytes, parse_seconds

Location = str | os.PathLike[str]
Size = int | str
Duration = float | str | timedelta


def location(given: Location) -> str:
    """A folder is made absolute, since a worker may open it again after a change of directory."""
    text = os.fsdecode(given)
    # `pathlib` leaves one slash of a URL, which the compiled part refuses.
    if "://" in text or not text or re.match("(s3|gs|az|hf|https?):/", text):
        return text
    return os.path.join(os.getcwd(), os.path.expanduser(text))


def count(name: str, given: int, least: int = 0) -> int:
    number = operator.index(given)
    if not least <= number < 2**64:
        raise UsageError(f"{name} must be from {least} to 2**64 - 1, and is {number}")
    return number


def names(given: Iterable[str] | None) -> list[str] | None:
    return None if given is None else [given] if isinstance(given, str) else list(given)


def size(name: str, given: Size | None) -> int | None:
    if not isinstance(given, str):
        return None if given is None else count(name, given)
    if (number := parse_bytes(given)) is None:
        raise UsageError(f"write {name} as 4096, '64MiB' or '10GB', not as {given!r}")
    return number


def buffer_size(name: str, given: Size | None) -> int | None:
    """A size that is easily taken for a count of batches or of megabytes."""
    if isinstance(given, int) and 0 < given < 1 << 16:
        raise UsageError(f"{name} is in bytes, and {given} is too few to be meant: write a size such as '512MiB'")
    return size(name, given)


def duration(name: str, given: Duration | None) -> timedelta | None:
    if given is None:
        return None
    if isinstance(given, str):
        seconds = parse_seconds(given)
    else:
        seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if seconds is None or not seconds >= 0:
        raise UsageError(f"write {name} in seconds, or as '30s' or '10m', not as {given!r}")
    return timedelta(seconds=min(seconds, 1e9))


def store(
    endpoint: str | None, profile: str | None, retry_for: Duration | None, threads: int | None
) -> dict[str, object]:
    """What readers and writers have in common."""
    return {
        "endpoint": endpoint,
        "profile": profile,
        "retry_for": duration("retry_for", retry_for),
        "threads": None if threads is None else count("threads", threads, 1),
    }
