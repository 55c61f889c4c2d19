"""The training loop. Every worker runs it, alone or in a group, on a CPU or a GPU."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.histories import read_split
from narm_dist.errors import NarmError
from narm_dist.evaluation.metrics import Metrics, evaluate
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.events import EpochEnd, Progress, Report
from narm_dist.training.feed import Feed, Reader, Step, built_ahead
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.schedule import Epoch, schedule

# Reading the loss is a collective and waits for a GPU. All workers read it at the same steps, so all stop together.
STEPS_BETWEEN_READINGS = {"cpu": 8, "cuda": 128}


@dataclass
class Loop:
    config: Config
    dataset: Dataset
    learner: Learner
    read: Reader
    report: Report

    def __post_init__(self) -> None:
        self.epochs = schedule(self.config, self.dataset)
        self.step = launcher(self.learner)
        total = sum(epoch.plan.targets for epoch in self.epochs)
        self.progress = Progress(kind="progress", name="", done=0, total=total, loss=0, targets_per_second=0)

    def run(self) -> list[dict[str, Any]]:
        """Trains, and returns a record of each epoch."""
        learner, records = self.learner, []
        passes, history = self.config.train.accumulation, learner.encoder.history
        with closing(Feed(self.epochs, learner.table, learner.objective, history, passes, self.read)) as feed:
            for epoch in self.epochs:
                import os

                record = self.train(
                    epoch, (built_ahead if os.environ.get("AHEAD") else iter)(feed.steps(epoch))
                )
                if epoch.validates:
                    record["validation"] = self.measure("validation", known_through="train")
                records.append(record)
                self.report(EpochEnd(kind="epoch", record=record))
        return records

    def train(self, epoch: Epoch, steps: Iterator[Step]) -> dict[str, Any]:
        started, before, targets, summed_loss = time.perf_counter(), self.progress["done"], 0, 0.0
        every = STEPS_BETWEEN_READINGS[self.learner.group.device.type]
        for number, (count, batches) in enumerate(steps, 1):
            self.step(batches)
            targets += count
            if number % every == 0 or number == epoch.plan.steps:
                summed_loss += self.learner.take_loss()
                if not math.isfinite(summed_loss):
                    raise NarmError(
                        f"The loss turned NaN or infinite by step {number} of {epoch.name}. Lower "
                        "train.learning_rate and train.table_learning_rate, or set train.precision=fp32."
                    )
                speed = targets / (time.perf_counter() - started)
                self.show(
                    name=epoch.name,
                    done=before + targets,
                    loss=summed_loss / number,
                    targets_per_second=speed,
                )
        seconds = time.perf_counter() - started
        return {
            "name": epoch.name,
            "loss": summed_loss / epoch.plan.steps,
            "targets": targets,
            "seconds": seconds,
        }

    def measure(self, split: Split, known_through: Split) -> Metrics:
        self.show(name=f"scoring {split}")
        learner, group = self.learner, self.learner.group
        scorer = NeuralScorer(learner.encoder, learner.table, self.dataset.known_items(known_through))
        sessions = read_split(self.dataset, split, group.rank, group.size)
        return evaluate(scorer, sessions, self.config.evaluation.cutoffs)

    def show(self, **changes: Any) -> None:
        self.progress = self.progress | changes  # type: ignore[assignment]
        self.report(self.progress)
