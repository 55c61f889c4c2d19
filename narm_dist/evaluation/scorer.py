"""Histories in, top-k out. Evaluation and serving both see a model only through this."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from narm_dist.data.windows import lay_out
from narm_dist.encoders.encoder import Encoder, Repeats
from narm_dist.evaluation.repeats import SHARING, new_items, with_repeats
from narm_dist.kernels.top_k import Best
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import Table
from narm_dist.parallel.transfer import upload
from narm_dist.records import Histories, Reading, Windows


class Scorer(Protocol):
    @property
    def group(self) -> Group: ...

    @property
    def items(self) -> int:
        """The model can recommend the table rows below this."""

    @property
    def inputs(self) -> int:
        """It can read clicks on the rows below this. Past `items`, those have features and nothing else."""

    @property
    def reading(self) -> Reading: ...

    def top_k(self, histories: Histories, k: int) -> Best:
        """Every worker in the group must call this together, with its own histories or with none."""


def histories_per_call(scorer: Scorer, k: int) -> int:
    """As many as keep the device busy, in memory that the history length and k cannot inflate."""
    most = 4096 if scorer.group.device.type == "cpu" else 32768
    return max(1, min(most, 32 * most // scorer.reading.history, 256 * most // (k * scorer.group.size)))


def most_popular(scorer: Scorer, k: int) -> Best:
    """The answer for a history with no known click. Rows are sorted by popularity; the score is -log(rank)."""
    rows = torch.arange(min(k, scorer.items), dtype=torch.int32)[None]
    return Best(0 - (rows + 1).log(), rows)


@dataclass(frozen=True)
class NeuralScorer:
    encoder: Encoder
    table: Table
    items: int
    repeat_bias: float = 0.0

    @property
    def group(self) -> Group:
        return self.table.group

    @property
    def inputs(self) -> int:
        return self.table.items if self.encoder.feature_width else self.items

    @property
    def reading(self) -> Reading:
        return self.encoder.config.reading

    def top_k(self, histories: Histories, k: int) -> Best:
        return self.dial(histories, k)(self.repeat_bias)

    @torch.no_grad()
    def dial(self, histories: Histories, k: int) -> Callable[[float], Best]:
        """The lists for any `repeat_bias`."""
        windows = lay_out(histories)
        route, windows = upload((self.table.route(windows.rows), windows), self.group.device)
        longest = int(histories.span.max(initial=1))
        return self.lists(self.table.lookup(route), windows, longest, k)

    def lists(self, vectors: Tensor, windows: Windows, longest: int, k: int) -> Callable[[float], Best]:
        """From the table rows of the clicks. No history of this worker has more than `longest`."""
        queries, repeats, _ = self.encoder.eval()(vectors, windows)
        if repeats is None:
            best = self.table.top_k(queries, min(k, self.items), self.encoder.outputs, self.items)
            return lambda _: best
        # Deep enough even if the history's own items fill the first places.
        longest = max(self.group.gather_counts(longest))
        best = self.table.top_k(
            queries, min(max(k, SHARING) + longest, self.items), self.encoder.outputs, self.items
        )
        repeats = Repeats(*(field[:, :longest] for field in repeats))
        return partial(with_repeats, new_items(best, repeats, k), repeats)
