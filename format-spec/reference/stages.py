"""Version 2 of the sample order of ORDER.md, written to be read beside it. It is slow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from order import Order, bounds_of, interleave


class Stage(NamedTuple):
    epoch: int
    position: int
    quotas: list[int]


@dataclass
class StagedOrder(Order):
    """`sources` are all datasets of the run, by their numbers. Their own weights are not used."""

    stages: list[Stage] = field(default_factory=list)

    def stage_at(self, epoch: int, position: int) -> int:
        return max(at for at, stage in enumerate(self.stages) if stage[:2] <= (epoch, position))

    def length(self, epoch: int) -> int:
        return sum(self.stages[self.stage_at(epoch, 0)].quotas)

    def offset(self, stage: Stage, epoch: int, position: int) -> int:
        """How many positions lie between the start of a stage and a place in it."""
        if epoch == stage.epoch:
            return position - stage.position
        return self.length(stage.epoch) - stage.position + (epoch - stage.epoch - 1) * sum(stage.quotas) + position

    def given(self, epoch: int, position: int) -> list[int]:
        """How many samples each dataset has given before a place."""
        given = [0] * len(self.sources)
        begun = [stage for stage in self.stages if stage[:2] < (epoch, position)]
        for stage, end in pairwise([*begun, Stage(epoch, position, [])]):
            rounds, rest = divmod(self.offset(stage, end.epoch, end.position), sum(stage.quotas))
            for number, count in enumerate(filled(stage.quotas, rest)):
                given[number] += rounds * stage.quotas[number] + count
        return given

    def trace(self, epoch: int, position: int) -> tuple[int, int, int]:
        stage = self.stages[self.stage_at(epoch, position)]
        rest = self.offset(stage, epoch, position) % sum(stage.quotas)
        number, _ = interleave([0, *accumulate(stage.quotas)], rest)
        pass_number, index = divmod(self.given(epoch, position)[number], self.sources[number].samples)
        return number, pass_number % 2**64, index

    def change(
        self, epoch: int, position: int, numbers: Sequence[int], schedule: Mapping[int, Sequence[float]]
    ) -> None:
        """From this place on, the mix has the datasets with these numbers, and the weights of `schedule`."""
        known = max([*(len(stage.quotas) for stage in self.stages), max(numbers) + 1])
        if position > 0 and position == self.length(epoch):
            epoch, position = epoch + 1, 0
        done, total = sum(self.given(epoch, position)), sum(self.sources[number].samples for number in numbers)
        self.stages = [stage for stage in self.stages if stage[:2] < (epoch, position)]
        in_force = max(at for at in schedule if at <= done)
        for at in sorted(at for at in schedule if at >= in_force):
            quotas = [0] * known
            for number, (start, end) in zip(numbers, pairwise(bounds_of(schedule[at], total)), strict=True):
                quotas[number] = end - start
            stage = Stage(epoch, position + max(0, at - done), quotas)
            if at > done and stage.position >= self.length(epoch):
                later, rest = divmod(stage.position - self.length(epoch), total)
                stage = Stage(epoch + 1 + later, rest, quotas)
            self.stages.append(stage)


def filled(quotas: Sequence[int], p: int) -> list[int]:
    """How many of the positions below `p` each dataset fills."""
    if len(quotas) == 1 or p == 0:
        return [p] * len(quotas)
    middle = len(quotas) // 2
    left = p * sum(quotas[:middle]) // sum(quotas)
    return filled(quotas[:middle], left) + filled(quotas[middle:], p - left)
