"""Keeping a loader in step with Lightning's loops. Nothing here imports Lightning."""

from typing import TYPE_CHECKING, Any

from . import _callers

if TYPE_CHECKING:
    from ._loader import Loader


def trainer() -> Any:
    """The `lightning.Trainer` from whose loops this is called, or None."""
    modules = (".loops.fit_loop", ".loops.evaluation_loop", ".loops.prediction_loop")
    loops = (_callers.owner(module, "run", "setup_data") for module in modules)
    return next((loop.trainer for loop in loops if loop is not None), None)


def fit_loop() -> Any:
    """The loop over the epochs, if this is called from its training and not from its validation. Else None."""
    found = trainer()
    return found.fit_loop if found is not None and found.training else None


def data_parallel_rank() -> tuple[int, int] | None:
    """The rank and the world size. Processes that hold parts of one model read the same batches."""
    ranks = getattr(trainer(), "distributed_sampler_kwargs", None)
    return (ranks["rank"], ranks["num_replicas"]) if ranks else None


def is_evaluating() -> bool:
    return trainer() is not None and fit_loop() is None


def is_fabric_starting_pass() -> bool:
    """Fabric then sets the epoch to its own count of passes, which is 0 again after a resume."""
    return _callers.owner("fabric.wrappers", "__iter__") is not None


def loaders(loop: Any) -> list[Any]:
    return [] if loop._combined_loader is None else list(loop._combined_loader.flattened)


def is_resuming(loop: Any) -> bool:
    """Whether this is the first epoch after a checkpoint was loaded."""
    return bool(loop.restarting or getattr(loop, "is_resuming", False))


def resumes_within_epoch(loop: Any) -> bool:
    """Whether the epoch that is starting had some of its batches before the checkpoint, and has some left."""
    batches = loop.epoch_loop.batch_progress
    return bool(loop.restarting and batches.current.processed > 0 and not batches.is_last_batch)


def leave_finished_epoch(loop: Any) -> None:
    """With `max_steps`, Lightning resumes into an epoch that has ended, and so cuts the next one short.

    This puts its counters as they are after the same resume with `max_epochs`.
    """
    epochs = loop.epoch_progress.total
    if loop.restarting and epochs.started == epochs.processed and loop.epoch_loop.batch_progress.is_last_batch:
        if epochs.completed < epochs.processed:
            loop.epoch_progress.increment_completed()
        loop._restarting = loop.epoch_loop.restarting = False
        loop.reset_restart_stage()
        loop.epoch_loop.update_restart_stage()


def load_forgotten_states(loop: Any) -> bool:
    """Loads the checkpoint's states of loaders if that has not happened, and says whether it did.

    Lightning forgets them if it set up the data before reading the checkpoint, as `estimated_stepping_batches` does.
    """
    if forgotten := bool(loop.restarting and getattr(loop, "_combined_loader_states_to_load", None)):
        loop._load_combined_loader_states()
    return forgotten


def start_epoch(loop: Any, loader: "Loader", epoch: int) -> None:
    """Moves a loader to the epoch that Lightning is starting."""
    load_forgotten_states(loop)
    leave_finished_epoch(loop)
    if loop.restarting and loader.state_dict()["position"] > 0 and len(loaders(loop)) == 1:
        # Lightning ends an epoch by its own count of batches, which is wrong if the global batch size has changed.
        counter = loop.epoch_loop.batch_progress.current
        if error := loader._batches_per_epoch() - loader._batches_left() - counter.ready:
            counter.increment_by(error)
    if not loader._has_loaded_state:
        # It may have been built for this epoch. If it is ahead, it is the shorter of two loaders, and stays there.
        if epoch > loader.epoch:
            loader.set_epoch(epoch)
    elif loader._pass is None and loader.state_dict()["position"] > 0 and not resumes_within_epoch(loop):
        # The state counts, and not `epoch`: Lightning also counts an epoch that `max_steps` cut short.
        loader.set_epoch(loader.epoch + 1)
