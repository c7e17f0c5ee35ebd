"""Resuming `transformers.Trainer` from a place in shardctl's order.

Trainer works out the epoch and the place from its step, by dividing. That is wrong once the global batch size has
changed. So the loader keeps the place, and Trainer is only told how many passes and steps are still to come.
"""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import TrainerCallback

from .._errors import warn
from .._order import State
from ..torch import DataLoader

STATE_KEY = "shardctl"

# On several CPU processes, Trainer loads the optimizer onto the device "cpu:0", which `torch.load` does not know.
torch.serialization.register_package(
    99, lambda _: None, lambda storage, device: storage if device.startswith("cpu:") else None
)


class Checkpoint(NamedTuple):
    step: int
    # None if the checkpoint was written without shardctl.
    place: State | None

    @staticmethod
    def read(folder: str) -> "Checkpoint":
        state = json.loads(Path(folder, "trainer_state.json").read_text(encoding="utf-8"))
        return Checkpoint(state["global_step"], (state.get("stateful_callbacks") or {}).get(STATE_KEY))


class TrainingLoader(DataLoader):
    """Translates Trainer's count of epochs into places in the order."""

    # Trainer's number for the first pass after a resume, and where that pass starts.
    _first_pass = 0
    _first_place: State | None = None
    _length: int | None = None

    def resume(self, checkpoint: Checkpoint, args: Any, steps_per_epoch: int, max_steps: int) -> tuple[int, int]:
        """Gives the end of Trainer's range of epochs, and its last step."""
        self._first_pass = checkpoint.step // steps_per_epoch
        if checkpoint.place is None:
            warn(f"the checkpoint has no place in shardctl's order, so epoch {self._first_pass} starts anew")
            self._loader.set_epoch(self._first_pass)
        else:
            self.load_state_dict(checkpoint.place)
        if self._loader._batches_left() == 0:
            self._loader.set_epoch(self.epoch + 1)
        self._first_place = self.state_dict()
        steps_left = math.ceil(self._loader._batches_left() / args.gradient_accumulation_steps)
        if args.max_steps <= 0:
            steps_done = (self.epoch + 1) * steps_per_epoch - steps_left
            max_steps = checkpoint.step + max(0, max_steps - steps_done)
        to_come = max_steps - checkpoint.step
        passes = 1 + math.ceil((to_come - steps_left) / steps_per_epoch) if to_come > 0 else 0
        return self._first_pass + passes, max_steps

    def set_epoch(self, epoch: int) -> None:
        if self._first_place is None:
            super().set_epoch(epoch)
        elif epoch == self._first_pass:
            # Trainer may have made a pass since, to count the tokens.
            self.load_state_dict(self._first_place)
        else:
            super().set_epoch(self._first_place["epoch"] + epoch - self._first_pass)
        self._length = self._loader._batches_left()

    def __len__(self) -> int:
        """Once the epochs have begun, the batches of this pass: Trainer takes its last step by that number."""
        return super().__len__() if self._length is None else self._length

    def epochs_done(self) -> float:
        return self.epoch + 1 - self._loader._batches_left() / self._loader._batches_per_epoch()


class PlaceCallback(TrainerCallback):
    """Keeps the loader's place in Trainer's state, so that it is saved together with the step that it belongs to."""

    loader: TrainingLoader | None = None

    def __init__(self, checkpoint: Checkpoint | None, ignore_data_skip: bool) -> None:
        self.checkpoint, self.ignore_data_skip = checkpoint, ignore_data_skip

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Trainer has read the setting by now, and saves its arguments with each checkpoint.
        args.ignore_data_skip = self.ignore_data_skip

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        assert self.loader is not None
        state.stateful_callbacks[STATE_KEY] = self.loader.state_dict()
        if self.checkpoint is not None:
            # Trainer counts from the start of the resumed pass.
            state.epoch = self.loader.epochs_done()
