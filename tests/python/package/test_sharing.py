"""The datasets of a process share their threads and connections."""

import json
import subprocess
import sys

import pytest
from package_support import sample, write

DATASETS = 1000
EPOCH_OF_A_MIX = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
# The number of threads follows the number of cores.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import shardctl

mix = shardctl.Mix([(f"{sys.argv[1]}/{number}", 1) for number in range(int(sys.argv[2]))])
numbers, threads = [], 0
for batch in shardctl.Loader(mix, 16, shuffle=True, tail="exact"):
    numbers += batch["n"].tolist()
    threads = max(threads, len(os.listdir("/proc/self/task")))
print(json.dumps([sorted(numbers), threads]))
"""


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_mix_of_a_thousand_datasets_takes_few_threads_and_files(place, tmp_path, request):
    root = tmp_path if place == "folder" else request.getfixturevalue("bucket")
    # An open dataset keeps the login for the next.
    datasets = [write(f"{root}/{number}", map(sample, [2 * number, 2 * number + 1])) for number in range(DATASETS)]
    command = [sys.executable, "-c", EPOCH_OF_A_MIX, str(root), str(len(datasets))]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    numbers, threads = json.loads(done.stdout)
    assert numbers == list(range(2 * DATASETS))
    assert threads <= 32
