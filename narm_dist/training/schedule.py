"""What a run passes over, in order, and at what pace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from narm_dist.config import Config
from narm_dist.data.arrangement import catch_up_sessions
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
    train, validates, every = config.train, bool(dataset.blocks("validation")), config.evaluation.every_epochs

    def passes(number: int, each: list[Stage], validates: bool = False) -> list[Epoch]:
        """The pace falls with the targets, which a catch-up's passes have unequal numbers of."""
        plans = [_plan(config, dataset, stage, (config.seed, number, n)) for n, stage in enumerate(each)]
        done = np.cumsum([0] + [plan.targets for plan in plans])
        paces = (1 - (train.schedule == "linear") * done / max(done[-1], 1)).tolist()
        return [
            Epoch(
                f"{stage.name} {n}/{len(each)}",
                plan,
                stage.turns[(n - 1) % len(stage.turns)],
                paces[n - 1],
                paces[n],
                validates=validates and (n % every == 0 or n == len(each)),
                afresh=stage.afresh and n == 1,
            )
            for n, (stage, plan) in enumerate(zip(each, plans, strict=True), 1)
        ]

    *leading, main = stages(config)
    epochs = [
        epoch for n, stage in enumerate(leading, 2) for epoch in passes(n, [stage] * int(train.lead_epochs))
    ]
    sizes = train.catch_up_sizes * validates
    turns = [tuple(turn._replace(boost=train.catch_up_boost) for turn in closing_turns(config))]
    closing = [Stage("catch-up", catch_up_sessions(dataset, size), turns) for size in sizes]
    return epochs + passes(0, [main] * int(train.epochs), validates), passes(1, closing)


def _plan(config: Config, dataset: Dataset, stage: Stage, seed: tuple[int, ...]) -> EpochPlan:
    train, with_future = config.train, any(turn.reads_future for turn in stage.turns[0])
    recipe = Recipe(config.model.reading, train.click_dropout, train.batches == "lanes", with_future)
    blocks = [block for selection in stage.sessions for block in dataset.blocks(str(selection))]
    return EpochPlan(blocks, int(train.batch_size), seed, recipe)
