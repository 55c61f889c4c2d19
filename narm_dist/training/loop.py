"""The training loop. Every worker runs it, alone or in a group, on a CPU or a GPU."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch

from narm_dist import pulse
from narm_dist.baselines import Index
from narm_dist.config import Config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset, Split
from narm_dist.errors import NarmError, Stopped
from narm_dist.evaluation.assembly import assemble, read_index
from narm_dist.evaluation.metrics import Metrics, evaluate
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.events import EpochEnd, Progress, Report, note
from narm_dist.training.checkpoints import Checkpoints
from narm_dist.training.choices import with_choices
from narm_dist.training.feed import Feed, Reader, Step, built_ahead
from narm_dist.training.launching import Launch, launcher
from narm_dist.training.learner import Learner
from narm_dist.training.meter import Meter
from narm_dist.training.position import Position, Record
from narm_dist.training.schedule import Epoch, schedule
from narm_dist.training.stages import Stages
from narm_dist.training.tuning import tune

# A pause reads the loss, which waits for a GPU, and may save or stop. All workers pause at the same steps.
STEPS_BETWEEN_PAUSES = {"cpu": 16, "cuda": 128}


@dataclass
class Loop:
    config: Config
    dataset: Dataset
    learner: Learner
    read: Reader
    report: Report
    checkpoints: Checkpoints
    stop_asked: Callable[[], bool]
    position: Position = field(default_factory=Position)

    def __post_init__(self) -> None:
        self.epochs, self.catch_up = schedule(self.config, self.dataset)
        total = sum(epoch.plan.targets for epoch in self.epochs + self.catch_up)
        self.progress = Progress(kind="progress", name="", done=0, total=total, loss=0, targets_per_second=0)
        self.note_progress()
        self.stages = Stages(lambda name: self.show(name=name))
        self.meter, self.last_saved = Meter(self.learner.table), time.monotonic()

    def run(self) -> None:
        """From `position` on: the epochs, back to the best of them, and the catch-up."""
        at = self.position
        if at.kept is None:
            self.train(self.epochs, until=lambda: at.has_stalled(self.config))
            kept = self.return_to_best()
            if self.dataset.blocks("validation"):
                self.tune(at.epochs[kept - 1])
            at.kept = kept
        skipped = sum(epoch.plan.targets for epoch in self.epochs[len(at.epochs) :])
        self.progress["total"] -= skipped
        self.train(self.catch_up, until=lambda: False)
        self.checkpoints.wait()

    def train(self, epochs: list[Epoch], until: Callable[[], bool]) -> None:
        learner, at = self.learner, self.position
        if not (epochs := epochs[len(at.stage) :]):
            return
        epochs[0] = epochs[0].resumed(at.steps)
        step, passes = launcher(learner), self.config.train.accumulation
        with closing(Feed(epochs, learner.table, learner.popularity, passes, self.read)) as feed:
            for epoch in epochs:
                if until():
                    return
                if epoch.afresh and not at.steps:
                    learner.forget_gradients()
                steps = feed.steps(epoch)
                with closing(built_ahead(steps) if learner.group.routing else steps) as steps:
                    record = self.pass_over(epoch, steps, step)
                if epoch.validates:
                    record["validation"] = self.validate()
                at.finish_pass(record)
                self.report(EpochEnd(kind="epoch", record=record))

    def pass_over(self, epoch: Epoch, steps: Iterator[Step], step: Launch) -> Record:
        at, meter, every = self.position, self.meter, STEPS_BETWEEN_PAUSES[self.learner.group.device.type]
        started = time.perf_counter() - at.seconds
        self.seed_dropout()
        meter.start()
        while True:
            with meter.waiting.timing():
                targets, batches = next(steps, (0, ()))
            if not batches:
                break
            for turn in epoch.turns:
                step(batches, turn)
            pulse.beat()
            at.steps, at.targets = at.steps + 1, at.targets + targets
            meter.steps, meter.targets = meter.steps + 1, meter.targets + targets
            if at.steps % every == 0 or at.steps == epoch.plan.steps:
                loss = self.learner.take_loss()
                at.summed_loss, meter.summed_loss = at.summed_loss + loss, meter.summed_loss + loss
                at.seconds = time.perf_counter() - started
                self.pause(epoch)
        counts = {"steps": at.steps, "targets": at.targets, "seconds": time.perf_counter() - started}
        return {"name": epoch.name, "loss": at.summed_loss / at.steps, **counts}

    def pause(self, epoch: Epoch) -> None:
        at, ended = self.position, self.position.steps == epoch.plan.steps
        if not math.isfinite(at.summed_loss):
            raise NarmError(
                f"The loss turned NaN or infinite by step {at.steps} of {epoch.name}. Lower "
                "train.learning_rate and train.table_learning_rate, or set train.precision=fp32."
            )
        due = time.monotonic() - self.last_saved >= self.config.checkpoint.every_seconds
        stop, due, busy, read = self.on_any_worker(
            self.stop_asked(), due, self.checkpoints.is_busy(), self.meter.is_due()
        )
        # The catch-up's passes are many and short, and a large table takes longer to write than they do.
        closes = ended and (at.kept is None or len(at.catch_up) + 1 == len(self.catch_up))
        if stop or closes or (due and not busy):
            with self.meter.saving.timing():
                self.checkpoints.save(self.learner, at)
            self.last_saved = time.monotonic()
        if read or ended:
            self.report(reading := self.meter.read())
            for part, seconds in reading["seconds"].items():
                self.stages.add(f"training: {part.replace('_', ' ')}", sum(seconds) / len(seconds))
        self.seed_dropout()
        self.note_progress()
        self.show(name=epoch.name)
        if stop:
            self.stop()

    def seed_dropout(self) -> None:
        """From the position alone, so that a checkpoint needs no random state."""
        catching_up, number, steps = self.position.mark
        self.learner.seed_dropout(2 * number + catching_up, steps)

    def return_to_best(self) -> int:
        """Gives the learner the best epoch's state, and returns that epoch's number."""
        at = self.position
        best, last = at.best_epoch(self.config), len(at.epochs)
        if last < len(self.epochs):
            self.report(note(f"Stopping early: validation has not improved since epoch {best}."))
        if best == last:
            return last
        self.checkpoints.wait()
        self.on_any_worker(True)  # now the first worker has written the manifest
        if not (checkpoint := self.checkpoints.find(at.end_of(best))):
            self.report(note(f"Epoch {best} was the best, but is lost. Going on from epoch {last}."))
            return last
        self.report(note(f"Going back to epoch {best}, the best on validation."))
        checkpoint.restore(self.learner)
        return best

    def scorer(self, known_through: Split) -> NeuralScorer:
        encoder = self.learner.encoder.served
        return NeuralScorer(
            encoder, self.learner.table.narrowed(encoder.width), self.dataset.known_items(known_through)
        )

    def tune(self, record: Record) -> None:
        """Makes the choices that need the best epoch's model, whose record this is. Checkpoints then hold them."""
        with self.stages("tuning"):
            index = read_index(self.config, self.dataset, "train")
            tuned = tune(self.config, self.dataset, self.scorer("train"), index, self.between)
        self.checkpoints.chosen = self.checkpoints.chosen | tuned
        for key, choice in tuned.items():
            self.report(note(f"{key} = {choice['value']}: {choice['reason']}"))
        if index is not None:
            record["hybrid_validation"] = self.validate(index)

    def validate(self, index: Index | None = None) -> Metrics:
        config, group = with_choices(self.config, self.checkpoints.chosen), self.learner.group
        with self.stages("scoring validation"):
            scorer, cases = (
                assemble(config, self.scorer("train"), index, group),
                int(config.evaluation.validation_cases),
            )
            sessions = read_split(
                self.dataset, "validation", group.rank, group.size, scorer.reading.columns, cases
            )
            return evaluate(scorer, sessions, config.evaluation.cutoffs, self.between)

    def between(self) -> None:
        """Between batches of scoring. That follows a pass's closing checkpoint, so stopping needs no other."""
        pulse.beat()
        self.show()
        if self.on_any_worker(self.stop_asked(), self.checkpoints.is_busy())[0]:
            self.stop()

    def stop(self) -> None:
        self.checkpoints.wait()
        raise Stopped

    def on_any_worker(self, *flags: bool) -> list[bool]:
        return self.learner.group.sum(torch.tensor(flags, dtype=torch.int64)).bool().tolist()

    def note_progress(self) -> None:
        at = self.position
        self.progress["done"] = sum(record["targets"] for record in at.finished) + at.targets
        if at.steps:
            self.progress["loss"] = at.summed_loss / at.steps
            self.progress["targets_per_second"] = at.targets / at.seconds

    def show(self, **changes: Any) -> None:
        self.progress = self.progress | changes  # type: ignore[assignment]
        self.report(self.progress)
