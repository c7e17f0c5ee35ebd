"""State that is of use in one process only."""

import os
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A slot for something with threads or connections. It is empty in a forked child, and once unpickled."""

    def __init__(self, value: T | None = None) -> None:
        self.set(value)

    def get(self) -> T | None:
        return self._value if self._process == os.getpid() else None

    def set(self, value: T | None) -> None:
        self._value = value
        self._process = os.getpid()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcess, ()
