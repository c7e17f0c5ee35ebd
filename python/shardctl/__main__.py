"""The `shardctl` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would wait for the command to end. The binary has none, and is safe to kill.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run(["shardctl", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
