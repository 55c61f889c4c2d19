"""Exact top-k for a lone query, whose cost is the reading of the catalogue.

So it reads a copy at one byte an element, and scores in fp32 only the items that could matter within that copy's error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32, larger
from narm_dist.kernels.cpu.launch import serial
from narm_dist.kernels.cpu.top_k import ROUNDING, insert
from narm_dist.kernels.cpu.vectors import dot

Array = np.ndarray
PANEL, DEPTH = 256, 8  # items, and elements of each, that one loop takes
SLAB = 64  # panels whose output vectors are worked out at a time
# Of those vectors. To work a few out again takes torch as long as to screen 50,000 items.
KEPT_BYTES = 256 << 20


class Screen(NamedTuple):
    items: int
    exact: Callable[[Array], Array]  # from rows, the [n, Q] output vectors that a query meets
    panels: Array  # [N / PANEL, Q, PANEL] int8, padded with zeros
    steps: Array  # [N / PANEL, PANEL] what 1 stands for in each item's bytes
    errors: Array  # likewise: how far each item lies from its copy

    @classmethod
    def of(cls, vectors: Tensor, outputs: Callable[[Tensor], Tensor]) -> "Screen":
        @torch.no_grad()
        def exact(rows: Array | slice) -> Array:
            return outputs(vectors[rows]).contiguous().numpy()

        count, width = -(-len(vectors) // PANEL), exact(slice(1)).shape[1]
        panels = np.zeros((count, -(-width // DEPTH) * DEPTH, PANEL), np.int8)
        steps, errors = np.zeros((2, count, PANEL), np.float32)
        for first in range(0, count, SLAB):
            part, rows = slice(first, first + SLAB), slice(first * PANEL, (first + SLAB) * PANEL)
            _to_bytes(exact(rows), panels[part], steps[part], errors[part])
        is_small = 4 * width * len(vectors) <= KEPT_BYTES
        return cls(len(vectors), exact(slice(None)).__getitem__ if is_small else exact, panels, steps, errors)

    def top_k(self, query: Array, k: int) -> tuple[Array, Array]:
        """Scores and rows as in `Best`, for a [1, Q] query."""
        scores, rows = np.full((1, k), -np.inf, np.float32), np.full((1, k), -1, np.int32)
        hopeful = _hopeful(self.panels, self.steps, self.errors, self.items, query[0], k)
        for start in range(0, len(hopeful), SLAB * PANEL):
            some = hopeful[start : start + SLAB * PANEL]
            _score(query, self.exact(some), some, scores, rows)
        return scores, rows


@serial
def _to_bytes(items: Array, panels: Array, steps: Array, errors: Array) -> None:
    for number in range(len(panels)):
        for i in range(min(PANEL, len(items) - number * PANEL)):
            row, peak, lost = number * PANEL + i, f32(1e-30), f32(0)
            for j in range(items.shape[1]):
                peak = larger(peak, abs(items[row, j]))
            steps[number, i] = step = peak / f32(127)
            for j in range(items.shape[1]):
                panels[number, j, i] = whole = np.int8(np.rint(larger(items[row, j] / step, f32(-127))))
                lost += (items[row, j] - whole * step) ** 2
            errors[number, i] = np.sqrt(lost) + ROUNDING * np.sqrt(dot(items, row, items, row))


@serial
def _hopeful(panels: Array, steps: Array, errors: Array, items: int, query: Array, k: int) -> Array:
    """The rows whose score may reach one that k items are sure of."""
    sure, sure_rows = np.full((1, k), -np.inf, np.float32), np.empty((1, k), np.int32)
    rows, highest, count = np.empty(items, np.int32), np.empty(items, np.float32), 0
    padded, sums = np.zeros(panels.shape[1], np.float32), np.empty(PANEL, np.float32)
    padded[: len(query)] = query
    length = np.sqrt((query * query).sum())
    for number in range(len(panels)):
        sums.fill(0)
        for first in range(0, len(padded), DEPTH):
            some, factors = panels[number, first : first + DEPTH], padded[first : first + DEPTH]
            for i in range(PANEL):
                total = sums[i]
                for j in range(DEPTH):
                    total += factors[j] * np.float32(some[j, i])
                sums[i] = total
        worst, lower = sure[0, -1], 0
        for i in range(PANEL):
            sums[i] = sums[i] * steps[number, i] + length * errors[number, i]
            lower += sums[i] < worst
        if lower == PANEL:
            continue
        for i in range(min(PANEL, items - number * PANEL)):
            if not sums[i] < sure[0, -1]:
                rows[count], highest[count], count = number * PANEL + i, sums[i], count + 1
                least = larger(sums[i] - 2 * length * errors[number, i], f32(-np.inf))  # never NaN
                insert(least, 0, sure, sure_rows, 0)
    return rows[:count][~(highest[:count] < sure[0, -1])]


@serial
def _score(query: Array, items: Array, item_rows: Array, scores: Array, rows: Array) -> None:
    for i in range(len(items)):
        insert(dot(query, 0, items, i), item_rows[i], scores, rows, 0)
