"""Scores several models on the same cases, with intervals, coverage and results for each kind of case."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from narm_dist.data.sessions import Sessions
from narm_dist.evaluation.cases import NO_SESSIONS, Between, case_ranks, in_step
from narm_dist.evaluation.intervals import LOTS, intervals, lots_of_cases
from narm_dist.evaluation.metrics import gains, summarise
from narm_dist.evaluation.scorer import Scorer
from narm_dist.evaluation.slices import SLICES, kinds_of_cases
from narm_dist.kernels.top_k import Best

Assessment = dict[str, Any]  # docs/predicting.md lists its keys


class Part(NamedTuple):
    sessions: Sessions  # every distinct item has a number of its own
    as_rows: Sequence[Sessions]  # the same in each model's rows; -1 or beyond its items where unknown


def compare(
    scorers: Sequence[Scorer], parts: Iterable[Part], cutoffs: Sequence[int], between: Between = lambda: None
) -> list[Assessment]:
    """A collective, like `evaluate`. Popularity is the first model's, and differences are from that model."""
    group, tallies = scorers[0].group, [Tally(scorer, cutoffs, between) for scorer in scorers]
    cases = np.zeros(LOTS, np.int64)
    for sessions, as_rows in in_step(group, parts, Part(NO_SESSIONS, [NO_SESSIONS] * len(scorers))):
        kinds, lots = kinds_of_cases(sessions, as_rows[0].clicks, scorers[0].items), lots_of_cases(sessions)
        cases += np.bincount(lots, minlength=LOTS)
        for tally, own in zip(tallies, as_rows, strict=True):
            tally.add(own, kinds, lots)
    for counts in (cases, *(counts for tally in tallies for counts in tally.counts())):
        group.sum(torch.from_numpy(counts))
    if not cases.any():
        return [{"cases": 0} for _ in scorers]
    return [tally.assessment(cases, tallies[0]) for tally in tallies]


class Tally:
    """One model's sums so far."""

    def __init__(self, scorer: Scorer, cutoffs: Sequence[int], between: Between) -> None:
        self.scorer, self.cutoffs, self.between = scorer, sorted(set(cutoffs)), between
        self.gains, self.deepest = gains(cutoffs), max(cutoffs)
        self.by_kind = {
            name: np.zeros((len(labels), self.deepest + 1), np.int64) for name, labels in SLICES.items()
        }
        self.by_lot = np.zeros((len(self.gains), LOTS))
        # On how many workers an item has been listed, for each cutoff. The last column takes empty places.
        self.listed = np.zeros(
            (len(self.cutoffs), scorer.items + 1), np.uint8 if scorer.group.size < 256 else np.int32
        )

    def counts(self) -> list[np.ndarray]:
        return [*self.by_kind.values(), self.by_lot, self.listed]

    def add(self, sessions: Sessions, kinds: dict[str, np.ndarray], lots: np.ndarray) -> None:
        ranks = case_ranks(self.scorer, sessions, self.deepest, self._note_listed)
        for name, kind in kinds.items():
            np.add.at(self.by_kind[name], (kind, ranks), 1)
        for sums, gain in zip(self.by_lot, self.gains.values(), strict=True):
            sums += np.bincount(lots, gain[ranks], LOTS)

    def _note_listed(self, best: Best) -> None:
        rows = best.rows.cpu().numpy()
        for listed, k in zip(self.listed, self.cutoffs, strict=True):
            listed[rows[:, :k]] = 1
        self.between()

    def assessment(self, cases: np.ndarray, first: "Tally") -> Assessment:
        def bounds(sums: np.ndarray) -> dict[str, list[float]]:
            return dict(zip(self.gains, intervals(sums, cases).tolist(), strict=True))

        result: Assessment = summarise(self.by_kind["target"].sum(0), self.cutoffs)
        for listed, k in zip(self.listed, self.cutoffs, strict=True):
            result[f"coverage@{k}"] = int(np.count_nonzero(listed[:-1])) / self.scorer.items
        result["intervals"] = bounds(self.by_lot)
        result["slices"] = {
            name: {
                label: summarise(row, self.cutoffs) for label, row in zip(SLICES[name], by_rank, strict=True)
            }
            for name, by_rank in self.by_kind.items()
        }
        if first is not self:
            gaps = self.by_lot - first.by_lot
            means = dict(zip(self.gains, (gaps.sum(1) / cases.sum()).tolist(), strict=True))
            result["difference"] = means | {"intervals": bounds(gaps)}
        return result
