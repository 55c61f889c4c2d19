"""Top-k by scanning scores, while they are in the cache, for the few that could beat a query's current k-th best.

Those are scored again one by one, in fp32. So the scan may use bf16, within a bound on its error, and stay exact.
"""

import numpy as np
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.elementary import f32
from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import (
    COLUMNS,
    HAS_BF16,
    in_panels,
    is_paired,
    multiply,
    pack,
    whole_vectors,
)
from narm_dist.kernels.cpu.vectors import LANES, aligned_zeros, dot, first_lane, lanes_over, load, zeros
from narm_dist.kernels.top_k import Best

Array = np.ndarray
FEW = 8  # queries, which would leave most of a panel empty
BLOCK = 32 * COLUMNS  # queries that meet each tile of items
TILE = 96  # items
# Errors of a score, as shares of the two lengths' product. The first is ample for 4,096 elements in practice.
ROUNDING, BF16_ROUNDING = 1e-4, 2**-7 + 2**-16
OPERANDS = np.dtype(np.int32 if HAS_BF16 else np.float32)


def merge_top_k(best: Best, queries: Tensor, items: Tensor, rows: range) -> Best:
    if len(queries) <= FEW:
        launch(_scan, queries @ items.T, rows.start, rows.step, *best)
    else:
        blocks = threads() * -(-len(queries) // (BLOCK * threads()))
        launch(
            _multiply_and_scan, queries.contiguous(), items.contiguous(), rows.start, rows.step, *best, blocks
        )
    return best


@inlined
def insert(score: np.float32, row: int, scores: Array, rows: Array, t: int) -> None:
    """Into query t's list, if it belongs there."""
    score, place = f32(np.inf) if np.isnan(score) else score, scores.shape[1] - 1
    if score > scores[t, place]:
        while place and scores[t, place - 1] < score:
            scores[t, place], rows[t, place] = scores[t, place - 1], rows[t, place - 1]
            place -= 1
        scores[t, place], rows[t, place] = score, row


@parallel
def _scan(found: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    for t in prange(len(found)):
        for start in range(0, found.shape[1], LANES):
            if lanes_over(load(found, t, start), zeros() + scores[t, -1]):
                for i in range(start, min(start + LANES, found.shape[1])):
                    insert(found[t, i], first_row + i * row_step, scores, rows, t)


@routine
def _sweep(queries: Array, items: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    panels, share = in_panels(queries, OPERANDS), f32(ROUNDING + BF16_ROUNDING * is_paired(OPERANDS))
    depth, lengths = panels.shape[1], np.empty(TILE, f32)
    packed, rough = aligned_zeros(TILE, whole_vectors(depth), OPERANDS), aligned_zeros(TILE, COLUMNS, f32)
    worst, errors = np.empty((1, len(queries)), f32), np.empty((1, len(queries)), f32)
    for t in range(len(queries)):
        worst[0, t], errors[0, t] = scores[t, -1], share * np.sqrt(dot(queries, t, queries, t))
    for start in range(0, len(items), TILE):
        some = items[start : start + TILE]
        pack(some, packed, 0, depth * is_paired(OPERANDS))
        for i in range(len(some)):
            lengths[i] = np.sqrt(dot(some, i, some, i))
        for first in range(0, len(queries), LANES):
            if first % COLUMNS == 0:
                multiply(rough, packed[:, :depth], panels[first // COLUMNS], False)
            limits, error = load(worst, 0, first), load(errors, 0, first)
            real = (1 << min(LANES, len(queries) - first)) - 1
            for i in range(len(some)):
                hopeful = lanes_over(load(rough, i, first % COLUMNS) + lengths[i] * error, limits) & real
                while hopeful:
                    t, hopeful = first + first_lane(hopeful), hopeful & (hopeful - 1)
                    insert(dot(queries, t, some, i), first_row + (start + i) * row_step, scores, rows, t)
                    worst[0, t] = scores[t, -1]


@parallel
def _multiply_and_scan(
    queries: Array, items: Array, first_row: int, row_step: int, scores: Array, rows: Array, blocks: int
) -> None:
    for block in prange(blocks):
        start, stop = len(queries) * np.int64(block) // blocks, len(queries) * (np.int64(block) + 1) // blocks
        _sweep(queries[start:stop], items, first_row, row_step, scores[start:stop], rows[start:stop])
