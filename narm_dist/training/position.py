"""How far a run has come, and what its validations say about going on."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from narm_dist.config import Config

Record = dict[str, Any]  # of a whole pass, as in metrics.json


class Mark(NamedTuple):
    """A point in a run. It names a checkpoint, and later ones compare greater."""

    catching_up: bool
    number: int  # of the epoch or catch-up pass, from 1
    steps: int

    def __str__(self) -> str:
        return f"{'catch-up' if self.catching_up else 'epoch'}-{self.number:05d}-step-{self.steps:09d}"

    @classmethod
    def parse(cls, name: str) -> "Mark | None":
        match = re.fullmatch(r"(epoch|catch-up)-(\d{5})-step-(\d{9,})", name)
        return cls(match[1] == "catch-up", int(match[2]), int(match[3])) if match else None


@dataclass
class Position:
    epochs: list[Record] = field(default_factory=list)
    kept: int | None = None  # once the epochs are over: the number of the one that the model goes on from
    catch_up: list[Record] = field(default_factory=list)
    # Of the pass under way:
    steps: int = 0
    targets: int = 0
    summed_loss: float = 0.0
    seconds: float = 0.0

    @property
    def stage(self) -> list[Record]:
        """The finished passes of the kind that is under way."""
        return self.epochs if self.kept is None else self.catch_up

    @property
    def finished(self) -> list[Record]:
        return self.epochs + self.catch_up

    @property
    def mark(self) -> Mark:
        return Mark(self.kept is not None, len(self.stage) + 1, self.steps)

    def end_of(self, epoch: int) -> Mark:
        return Mark(False, epoch, self.epochs[epoch - 1]["steps"])

    def finish_pass(self, record: Record) -> None:
        self.stage.append(record)
        self.steps, self.targets, self.summed_loss, self.seconds = 0, 0, 0.0, 0.0

    def best_epoch(self, config: Config) -> int:
        """By validation. A tie goes to the later epoch, and so does a run without validation."""
        key = f"{config.evaluation.best_by}@{max(config.evaluation.cutoffs)}"
        scored = [(epoch.get("validation", {}).get(key, -1), n) for n, epoch in enumerate(self.epochs, 1)]
        return max(scored, default=(0, 0))[1]

    def has_stalled(self, config: Config) -> bool:
        worse = sum("validation" in epoch for epoch in self.epochs[self.best_epoch(config) :])
        return 0 < config.train.patience <= worse
