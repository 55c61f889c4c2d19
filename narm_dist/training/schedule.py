"""What a run passes over, in order, and at what pace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.data.pieces import Recipe
from narm_dist.data.plan import EpochPlan
from narm_dist.training.regimen import Stage, Turn, closing_turns, stages


class Epoch(NamedTuple):
    name: str
    plan: EpochPlan
    turns: tuple[Turn, ...]  # the updates made from each batch
    first_pace: float  # the learning rates, as a share of the configured ones
    last_pace: float
    validates: bool
    afresh: bool  # the optimizers forget what came before

    def pace(self, step: int) -> float:
        return self.first_pace + (self.last_pace - self.first_pace) * step / self.plan.steps

    def resumed(self, steps_taken: int) -> "Epoch":
        return self._replace(plan=replace(self.plan, first_step=steps_taken))


def schedule(config: Config, dataset: Dataset) -> tuple[list[Epoch], list[Epoch]]:
    """The epochs, after those of any leading stages; and, for when validation is over, the catch-up passes."""
    train, validates = config.train, bool(dataset.blocks("validation"))

    def passes(stage: Stage, number: int, count: int, validates: bool = False) -> list[Epoch]:
        paces = np.linspace(1, 0 if train.schedule == "linear" else 1, count + 1).tolist()
        recipe = Recipe(
            config.model.reading,
            train.click_dropout,
            in_lanes=train.batches == "lanes",
            with_future=any(turn.reads_future for turn in stage.turns[0]),
        )
        return [
            Epoch(
                f"{stage.name} {n}/{count}",
                EpochPlan(
                    dataset.blocks(stage.sessions),
                    int(train.batch_size),
                    (config.seed, number, n - 1),
                    recipe,
                ),
                stage.turns[(n - 1) % len(stage.turns)],
                paces[n - 1],
                paces[n],
                validates and (n % config.evaluation.every_epochs == 0 or n == count),
                stage.afresh and n == 1,
            )
            for n in range(1, count + 1)
        ]

    *leading, main = stages(config)
    epochs = [
        epoch for n, stage in enumerate(leading, 2) for epoch in passes(stage, n, int(train.lead_epochs))
    ]
    closing = Stage("catch-up", "validation", [closing_turns(config)])
    return epochs + passes(main, 0, int(train.epochs), validates), passes(
        closing, 1, train.catch_up * validates
    )
