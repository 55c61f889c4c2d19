"""Exact top-k for a lone query, whose cost is the reading of the catalogue.

So it reads a copy at one byte an element, and scores in fp32 only the items that could matter within that copy's error.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from narm_dist.kernels.cpu.launch import serial
from narm_dist.kernels.cpu.top_k import ROUNDING, insert
from narm_dist.kernels.cpu.vectors import dot

Array = np.ndarray
PANEL, DEPTH = 256, 8  # items, and elements of each, that one loop takes


class Screen(NamedTuple):
    items: Array  # [N, Q]
    panels: Array  # [N / PANEL, Q, PANEL] int8, padded with zeros
    steps: Array  # [N / PANEL, PANEL] what 1 stands for in each item's bytes
    errors: Array  # likewise: how far each item lies from its copy

    @classmethod
    def of(cls, items: Tensor) -> "Screen":
        parts = []
        for some in items.split(64 * PANEL):
            some = functional.pad(some, (0, -some.shape[1] % DEPTH, 0, -len(some) % PANEL)).unflatten(
                0, (-1, PANEL)
            )
            steps = some.abs().amax(2, keepdim=True).clamp_(min=1e-30) / 127
            whole = (some / steps).round_()
            errors = (some - whole * steps).norm(dim=2) + ROUNDING * some.norm(dim=2)
            parts.append((whole.mT.contiguous().to(torch.int8), steps[..., 0], errors))
        return cls(
            items.contiguous().numpy(), *(torch.cat(field).numpy() for field in zip(*parts, strict=True))
        )

    def top_k(self, query: Array, k: int) -> tuple[Array, Array]:
        """Scores and rows as in `Best`, for a [Q] query."""
        return _top_k(*self, query, k)


@serial
def _top_k(
    items: Array, panels: Array, steps: Array, errors: Array, query: Array, k: int
) -> tuple[Array, Array]:
    scores, rows = np.full((1, k), -np.inf, np.float32), np.full((1, k), -1, np.int32)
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
        for i in range(PANEL):
            sums[i] = sums[i] * steps[number, i] + length * errors[number, i]
        worst = scores[0, -1]
        for i in range(min(PANEL, len(items) - number * PANEL)):
            if not sums[i] <= worst:
                row = number * PANEL + i
                insert(dot(query.reshape(1, -1), 0, items, row), row, scores, rows, 0)
                worst = scores[0, -1]
    return scores[0], rows[0]
