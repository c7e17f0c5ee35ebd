"""The `shardctl` command as a child that ends with its parent, who holds its standard input open."""

import os
import sys
import threading

from .__main__ import main


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(3)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(main())
