"""Whether a new model may replace the live one. docs/nightly.md gives the rules and their reasons."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narm_dist.data.dataset import Dataset
from narm_dist.data.learnt import read_stored
from narm_dist.data.preparation.cuts import Timeline
from narm_dist.data.preparation.sessions import flat
from narm_dist.evaluation.comparison import Part, compare
from narm_dist.serving.held_out import ENOUGH, parts_of_test_split, unlearnt_share
from narm_dist.serving.model import Model
from narm_dist.serving.published import SERVED, TEST, Published
from narm_dist.serving.saved_model import SavedModel

CLEAR_SIGNAL = 0.15
KEPT_SIGNAL = 1 / 3  # of the live model's
Record = dict[str, Any]


@dataclass
class Gate:
    """The new model on its own test split."""

    saved: SavedModel
    test: Dataset
    device: str

    def __post_init__(self) -> None:
        evaluation = self.saved.config.evaluation
        self.model, self.cutoff = Model.load(self.saved, self.device), max(evaluation.cutoffs)
        self.metric = f"{evaluation.best_by}@{self.cutoff}"
        self.score, shuffled = self._score(self.model), self._score(self.model, shuffled=True)
        self.signal = 1 - shuffled / self.score if self.score else 0.0

    def verdict(self, published: Published, tolerance: float) -> Record:
        """Its `faults` are the reasons to refuse."""
        record: Record = {"metric": self.metric, "signal": self.signal, "comparisons": [], "faults": []}
        if not published.versions:
            return record
        served, gated = (SavedModel.open(folder) for folder in (published.live / SERVED, published.gated))
        rivals = (rival for rival in (served, gated) if unlearnt_share(self.test, rival) >= ENOUGH)
        trials = [("the new model's test clicks", self.test, next(rivals, gated))]
        kept, signal = Dataset.open(published.live / TEST), published.versions[-1]["verdict"]["signal"]
        if signal >= CLEAR_SIGNAL and self._is_rival_test(kept):
            trials.append(("the live model's test clicks", kept, gated))
        for name, test, rival in trials:
            result = self._compared(test, rival)
            record["comparisons"].append({"on": name} | result)
            if not result["cases"]:
                lack = (
                    f"none of {name} is new to both models" if test.stored("test") else "it has no test split"
                )
                record["faults"].append(lack)
            elif result["new"] < (1 - tolerance) * result["live"]:
                record["faults"].append(f"its {self.metric} on {name} is below the live model's")
        if self.test.stored("test") and signal >= CLEAR_SIGNAL and self.signal < KEPT_SIGNAL * signal:
            record["faults"].append(
                f"shuffling its test clicks costs it {max(self.signal, 0):.0%} of its {self.metric}, and cost the "
                f"live model {signal:.0%}, so its log may be scrambled"
            )
        return record

    def has_gained(self, taught: SavedModel) -> bool:
        """A model that has learnt the test clicks must be better at them, or the lesson did harm."""
        return self._score(Model.load(taught, self.device)) >= self.score

    def _score(self, model: Model, shuffled: bool = False) -> float:
        parts = parts_of_test_split([model], self.test, [])
        return self._results([model], map(_shuffled, parts) if shuffled else parts)[0].get(self.metric, 0.0)

    def _compared(self, test: Dataset, rival: SavedModel) -> Record:
        models = [Model.load(rival, self.device), self.model]
        live, new = self._results(
            models, parts_of_test_split(models, test, [rival.learnt(), self.saved.learnt()])
        )
        if not live["cases"]:
            return {"cases": 0}
        scores = {"live": live[self.metric], "new": new[self.metric], "rival": rival.folder.name}
        return {"cases": live["cases"], **scores, "interval": new["difference"]["intervals"][self.metric]}

    def _results(self, models: Sequence[Model], parts: Iterable[Part]) -> list[Record]:
        return compare([model.scorer for model in models], parts, [self.cutoff])

    def _is_rival_test(self, kept: Dataset) -> bool:
        """Other clicks, which the new model has not learnt, and which its own test does not leave behind in time."""
        if kept.fingerprint == self.test.fingerprint or unlearnt_share(kept, self.saved) < 1 / 2:
            return False
        own, other = _times(self.test), _times(kept)
        return not (own.total and other.total) or own.nearest(0.9 * own.total) <= other.nearest(
            0.1 * other.total
        )


def _times(test: Dataset) -> Timeline:
    blocks = test.stored("test") if test.manifest.get("has_times") else []
    return Timeline.merge([Timeline.of(flat(sessions, "times")) for sessions in read_stored(blocks)])


def _shuffled(part: Part) -> Part:
    """Every click is dealt to another place, so that sessions keep their lengths and items their popularity."""
    order = np.random.default_rng(0).permutation(len(part.sessions.clicks))
    numbered, *own = (sessions._replace(clicks=sessions.clicks[order]) for sessions in (part[0], *part[1]))
    return Part(numbered, own)
