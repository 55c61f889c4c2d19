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
    train, newest = config.train, dataset.blocks("validation")
    batch_size, falls = int(train.batch_size), train.schedule == "linear"
    older = dataset.blocks("train")
    import os

    P, R = float(os.environ.get("CP", 0.5)), int(os.environ.get("CR", 0))

    def stage(name: str, number: int, blocks: list, count: int, pace: float) -> list[Epoch]:
        paces = np.linspace(pace, 0 if falls else pace, count + 1).tolist()
        return [
            Epoch(
                f"{name} {n + 1}/{count}",
                EpochPlan(
                    blocks + ([older[(n * R + i) % len(older)] for i in range(R)] if number else []),
                    batch_size,
                    (config.seed, number, n),
                ),
                paces[n],
                paces[n + 1],
                number == 0 and bool(newest),
            )
            for n in range(count if blocks else 0)
        ]

    return stage("epoch", 0, older, train.epochs, 1) + stage("catch-up", 1, newest, train.catch_up, P)
