"""Hugging Face's `Trainer` with shardctl's order and state, and a mixin that gives them to its subclasses."""

from ._trainer import Trainer, TrainerMixin

__all__ = ["Trainer", "TrainerMixin"]
