"""From histories to the arrays of a batch."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from narm_dist.data.windows import lay_out, lay_out_backwards
from narm_dist.objectives.negatives import Negatives, Sampler
from narm_dist.parallel.table import Table
from narm_dist.records import Batch, Future, Histories, Windows
from narm_dist.training.lanes import lanes_of

Layout = TypeVar("Layout", Windows, Future)


@dataclass
class Batcher:
    """Makes batches of one size, which all workers share."""

    table: Table
    targets: int
    positions: Counter[object] = field(default_factory=Counter)  # that each kind of layout is padded to

    def __call__(
        self, histories: Histories, sampler: Sampler, negatives: Negatives, weight: float, pace: float
    ) -> Batch:
        windows = self._padded(lay_out, histories)
        clicks = [windows.rows]
        if histories.future:
            future = self._padded(lay_out_backwards, histories.future)
            windows, clicks = windows._replace(future=future), [*clicks, future.windows.rows]
        padding = np.zeros(self.targets - histories.size, np.int32)
        rows = np.concatenate([*clicks, histories.targets, padding, negatives.rows])
        candidates, weights = rows[sum(map(len, clicks)) :], np.zeros(self.targets, np.float32)
        weights[: histories.size] = weight
        return Batch(
            windows,
            self.table.route(rows),
            candidates,
            weights,
            np.array([pace], np.float32),
            negatives.bias,
            sampler.correction(candidates[: self.targets]) if sampler.in_batch else None,
            None if histories.lanes is None else lanes_of(histories.lanes, windows),
        )

    def _padded(self, lay: Callable[[Histories, int, int], Layout], histories: Histories) -> Layout:
        layout = lay(histories, self.targets, self.positions[lay])
        used = len(layout.rows if isinstance(layout, Windows) else layout.windows.rows)
        if self.table.group.device.type != "cuda" or used <= self.positions[lay]:
            return layout
        # Shapes only grow, and by enough that a new CUDA graph is seldom needed.
        self.positions[lay] = -(-int(1.03 * used) // 128) * 128
        return lay(histories, self.targets, self.positions[lay])
