"""The training loop. Every worker runs it, alone or in a group, on a CPU or a GPU."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.histories import read_split
from narm_dist.errors import NarmError
from narm_dist.evaluation.metrics import Metrics, evaluate
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.events import EpochEnd, Progress, Report
from narm_dist.training.checkpoints import Position
from narm_dist.training.feed import Feed, Reader, Step, built_ahead
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.schedule import Epoch, schedule

# A pause reads the loss, which waits for a GPU, and may save. All workers pause at the same steps.
STEPS_BETWEEN_PAUSES = {"cpu": 16, "cuda": 128}


@dataclass
class Loop:
    config: Config
    dataset: Dataset
    learner: Learner
    read: Reader
    report: Report
    save: Callable[[Position], None]
    position: Position = field(default_factory=Position)

    def __post_init__(self) -> None:
        self.epochs = schedule(self.config, self.dataset)
        self.step = launcher(self.learner)
        total = sum(epoch.plan.targets for epoch in self.epochs)
        self.progress = Progress(kind="progress", name="", done=0, total=total, loss=0, targets_per_second=0)
        self.last_saved = time.monotonic()

    def run(self) -> list[dict[str, Any]]:
        """Trains from `position` on, and returns a record of every epoch."""
        learner, finished = self.learner, self.position.finished
        epochs = self.epochs[len(finished) :]
        epochs[0] = epochs[0].resumed(self.position.steps)
        passes, history = self.config.train.accumulation, learner.encoder.history
        with closing(Feed(epochs, learner.table, learner.objective, history, passes, self.read)) as feed:
            for epoch in epochs:
                steps = feed.steps(epoch)
                with closing(built_ahead(steps) if learner.group.routing else steps) as steps:
                    record = self.train(epoch, steps)
                if epoch.validates:
                    record["validation"] = self.measure("validation", known_through="train")
                finished = [*finished, record]
                self.position = Position(finished)
                self.report(EpochEnd(kind="epoch", record=record))
        return finished

    def train(self, epoch: Epoch, steps: Iterator[Step]) -> dict[str, Any]:
        at, every = self.position, STEPS_BETWEEN_PAUSES[self.learner.group.device.type]
        started = time.perf_counter() - at.seconds
        self.learner.seed_dropout(len(at.finished), at.steps)
        for targets, batches in steps:
            self.step(batches)
            at.steps, at.targets = at.steps + 1, at.targets + targets
            if at.steps % every == 0 or at.steps == epoch.plan.steps:
                at.summed_loss += self.learner.take_loss()
                at.seconds = time.perf_counter() - started
                self.pause(epoch)
        return {
            "name": epoch.name,
            "loss": at.summed_loss / at.steps,
            "targets": at.targets,
            "seconds": at.seconds,
        }

    def pause(self, epoch: Epoch) -> None:
        at = self.position
        if not math.isfinite(at.summed_loss):
            raise NarmError(
                f"The loss turned NaN or infinite by step {at.steps} of {epoch.name}. Lower "
                "train.learning_rate and train.table_learning_rate, or set train.precision=fp32."
            )
        due = time.monotonic() - self.last_saved >= self.config.checkpoint.every_seconds
        if self.learner.group.sum(torch.tensor([int(due)])):
            self.save(at)
            self.last_saved = time.monotonic()
        self.learner.seed_dropout(len(at.finished), at.steps)  # so a checkpoint needs no random state
        done = sum(record["targets"] for record in at.finished) + at.targets
        self.show(
            name=epoch.name,
            done=done,
            loss=at.summed_loss / at.steps,
            targets_per_second=at.targets / at.seconds,
        )

    def scorer(self, known_through: Split) -> NeuralScorer:
        return NeuralScorer(self.learner.encoder, self.learner.table, self.dataset.known_items(known_through))

    def measure(self, split: Split, known_through: Split) -> Metrics:
        self.show(name=f"scoring {split}")
        sessions = read_split(self.dataset, split, self.learner.group.rank, self.learner.group.size)
        return evaluate(self.scorer(known_through), sessions, self.config.evaluation.cutoffs)

    def show(self, **changes: Any) -> None:
        self.progress = self.progress | changes  # type: ignore[assignment]
        self.report(self.progress)
