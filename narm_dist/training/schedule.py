"""What a run passes over, in order, and at what pace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.data.plan import EpochPlan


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


def schedule(config: Config, dataset: Dataset) -> list[Epoch]:
    """The epochs over the train split; then, once validation is over, the catch-up passes over its sessions."""
    train, newest, epochs = config.train, dataset.blocks("validation"), []
    stages = [
        ("epoch", dataset.blocks("train"), train.epochs),
        ("catch-up", newest, train.catch_up * bool(newest)),
    ]
    for stage, (name, blocks, count) in enumerate(stages):
        paces = np.linspace(1, 0 if train.schedule == "linear" else 1, count + 1).tolist()
        for n in range(count):
            plan = EpochPlan(blocks, int(train.batch_size), (config.seed, stage, n))
            epochs.append(
                Epoch(f"{name} {n + 1}/{count}", plan, paces[n], paces[n + 1], stage == 0 and bool(newest))
            )
    return epochs
