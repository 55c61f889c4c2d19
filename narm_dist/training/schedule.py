"""What a run passes over, in order, and at what pace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from narm_dist.config import Config
from narm_dist.data.dataset import Block, Dataset
from narm_dist.data.plan import EpochPlan
from narm_dist.training.length import with_epochs


class Epoch(NamedTuple):
    name: str
    plan: EpochPlan
    first_pace: float  # the learning rates, as a share of the configured ones
    last_pace: float
    validates: bool

    def pace(self, step: int) -> float:
        return self.first_pace + (self.last_pace - self.first_pace) * step / self.plan.steps

    def resumed(self, steps_taken: int) -> "Epoch":
        return self._replace(plan=replace(self.plan, first_step=steps_taken))


def schedule(config: Config, dataset: Dataset) -> tuple[list[Epoch], list[Epoch]]:
    """The epochs over the train split; and, for when validation is over, the catch-up passes over its sessions."""
    train, newest = config.train, dataset.blocks("validation")

    def passes(stage: int, name: str, blocks: list[Block], count: int) -> list[Epoch]:
        paces = np.linspace(1, 0 if train.schedule == "linear" else 1, count + 1).tolist()
        return [
            Epoch(
                f"{name} {n}/{count}",
                EpochPlan(blocks, int(train.batch_size), (config.seed, stage, n - 1)),
                paces[n - 1],
                paces[n],
                stage == 0 and bool(newest) and (n % config.evaluation.every_epochs == 0 or n == count),
            )
            for n in range(1, count + 1)
        ]

    return (
        passes(
            0,
            "epoch",
            dataset.blocks("train"),
            int(with_epochs(config, dataset.targets("train")).train.epochs),
        ),
        passes(1, "catch-up", newest, train.catch_up * bool(newest)),
    )
