"""The few kinds of value that the compiled part leaves to Python: times, and NumPy's own types."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from ._errors import DataError

EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=timezone.utc)
MICROSECOND = timedelta(microseconds=1)
UNITS = {"D": timedelta(days=1), "s": timedelta(seconds=1), "ms": timedelta(milliseconds=1), "us": MICROSECOND}


def _zone(name: str) -> tzinfo:
    if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        return timezone.utc  # The instant is the same.


def time_maker(kind: str, unit: str, zone: str | None) -> Callable[[int], object]:
    """From a count of units to a value of `datetime`, or of NumPy where that would lose something."""
    exact: Any = np.datetime64 if kind in ("timestamp", "date") else np.timedelta64
    if unit == "ns":
        return lambda count: exact(count, unit)
    local = _zone(zone) if zone else None
    makers: dict[str, Callable[[timedelta], object]] = {
        "timestamp": lambda since: (UTC_EPOCH + since).astimezone(local) if local else EPOCH + since,
        "date": lambda since: (EPOCH + since).date(),
        "time": lambda since: (EPOCH + since).time(),
        "duration": lambda since: since,
    }

    def make(count: int) -> object:
        try:
            return makers[kind](count * UNITS[unit])
        except OverflowError:
            return exact(count, unit)

    return make


def _as_array(value: Any) -> Any:
    """Neither NumPy nor Arrow has bfloat16, and float32 holds each of its values exactly."""
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":
        value = value.float()
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def simplify(value: Any) -> tuple[str, object]:
    """What kind of value it is, and its content: a plain value, a count, or an array's shape and bytes."""
    if isinstance(value, np.ma.MaskedArray):
        raise DataError("a masked array cannot be stored: write its data and its mask")
    if isinstance(value, np.str_ | np.bool_ | np.integer | np.float16 | np.float32) and value.dtype.kind != "m":
        return "plain", value.item()
    if isinstance(value, bytearray | memoryview):
        return "plain", bytes(value)
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        try:
            array = _as_array(value)
        except (TypeError, RuntimeError) as error:
            raise DataError(f"NumPy cannot hold this {type(value).__name__}: {error}") from error
        return array.dtype.name, (array.shape, array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())
    if isinstance(value, datetime) and value != value:  # pandas.NaT
        return "plain", None
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise DataError("a time with nanoseconds can be written only in an Arrow batch")
    if isinstance(value, datetime):
        kind, epoch = ("timestamp", EPOCH) if value.utcoffset() is None else ("instant", UTC_EPOCH)
        return kind, (value - epoch) // MICROSECOND
    if isinstance(value, date):
        return "date", (value - EPOCH.date()).days
    if isinstance(value, time) and value.tzinfo is None:
        return "time", (datetime.combine(EPOCH, value) - EPOCH) // MICROSECOND
    if isinstance(value, timedelta) and abs(value // MICROSECOND) < 2**63:
        return "duration", value // MICROSECOND
    raise DataError(f"this {type(value).__name__} cannot be stored: encode it as bytes, or write an Arrow batch")
