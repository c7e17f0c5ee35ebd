"""One rank of a job under torchrun. It notes each batch, and may be killed after a given step."""

import json
import os
import signal
import sys
from pathlib import Path

import shardctl
import torch.distributed as dist

folder, location, fatal_step = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), folder / "checkpoint.json"
try:
    loader = shardctl.Loader(location.format(rank=rank), 10, shuffle=True, transform=dict, num_workers=1)
except shardctl.UsageError as error:
    (folder / f"error-{rank}").write_text(str(error))
    dist.barrier()
    raise
if checkpoint.exists():
    loader.load_state_dict(json.loads(checkpoint.read_text()))

with (folder / f"seen-{dist.get_world_size()}-{rank}").open("w", buffering=1) as seen:
    for step, batch in enumerate(loader, 1):
        print(batch["n"].tolist(), file=seen)
        if rank == 0 and step % 10 == 0:
            checkpoint.write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        if step == fatal_step and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
