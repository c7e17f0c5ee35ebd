"""Finding out which framework is calling.

Accelerate and Lightning do not tell a loader that they drive it, yet they change what a right result is. The call
stack is the only place that shows it. It is searched when a pass is set up, never for each batch.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def calls(module: str, *functions: str) -> Iterator[dict[str, Any]]:
    """The local variables of each running call of these functions, innermost first.

    `module` is matched at the end of a module's name, since Lightning is published under several names.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__", "").endswith(module):
            yield frame.f_locals
        frame = frame.f_back


def owner(module: str, *methods: str) -> Any:
    """The object on which one of these methods is running, or None."""
    return next((variables["self"] for variables in calls(module, *methods)), None)
