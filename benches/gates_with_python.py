"""What the gates of `verify` are measured against. Prints the seconds, without the imports, and how many samples fail.

gates_with_python.py duckdb FILE.parquet QUERY     QUERY counts the failures in the table `samples`
gates_with_python.py pillow FOLDER                 decodes every PNG, on every core
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
from PIL import Image

# As for shardctl, an image fails if its pixels take over 256 MiB.
MOST_BYTES = 256 << 20
Image.MAX_IMAGE_PIXELS = None


def fails(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            channels = (3 if image.mode == "P" else len(image.getbands())) + ("transparency" in image.info)
            if image.width * image.height * channels > MOST_BYTES:
                return True
            image.load()
    except OSError:
        return True
    return False


def main(peer: str, path: str, query: str = "") -> None:
    start = time.perf_counter()
    if peer == "duckdb":
        duckdb.read_parquet(path).create_view("samples")
        failed = duckdb.execute(query).fetchall()[0][0]
    else:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            failed = sum(pool.map(fails, Path(path).rglob("*.png")))
    print(json.dumps({"seconds": time.perf_counter() - start, "failed": failed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
