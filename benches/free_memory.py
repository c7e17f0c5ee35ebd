"""Gives every timed run the same free memory to start with.

Some virtual machines hand their free memory back to the host after a few seconds. Touching it again then takes many
times as long, so a run would be fast or slow by what ran just before it.
"""

import mmap
import os
import subprocess
import sys

BYTES = 2 << 30


def warm() -> None:
    """Touches and frees more memory than a run needs, unless `COLD_MEMORY` is set."""
    if not os.environ.get("COLD_MEMORY"):
        # In a grandchild that nobody waits for, or it would count in the peak memory of this process.
        subprocess.run(["sh", "-c", '"$@" &', "sh", sys.executable, __file__], check=True, stdout=subprocess.PIPE)


if __name__ == "__main__":
    memory = mmap.mmap(-1, BYTES, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(BYTES // mmap.PAGESIZE)
