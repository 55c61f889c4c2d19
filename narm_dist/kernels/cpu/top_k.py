"""Top-k by scanning scores, while they are in the cache, for the few that beat a query's current k-th best."""

import numpy as np
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import COLUMNS, ROWS, multiply
from narm_dist.kernels.top_k import Best

Array = np.ndarray
FEW = 24  # queries, which would not repay turning the items on their side
BLOCK = 64 * ROWS  # queries that meet each panel of items
RUN = 2 * COLUMNS  # items in a panel. Their scores are compared at once before any is looked at alone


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
def _beats(run: Array, worst: float) -> bool:
    beaten = np.int32(0)
    for i in range(len(run)):
        beaten = np.int32(beaten | (not run[i] <= worst))
    return bool(beaten)


@routine
def insert(run: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    for i in range(len(run)):
        if not run[i] <= scores[-1] and scores[-1] < np.inf:
            score, place = np.float32(np.inf) if np.isnan(run[i]) else run[i], len(scores) - 1
            while place and scores[place - 1] < score:
                scores[place], rows[place] = scores[place - 1], rows[place - 1]
                place -= 1
            scores[place], rows[place] = score, first_row + i * row_step


@parallel
def _scan(tile: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    for t in prange(len(tile)):
        for start in range(0, tile.shape[1], RUN):
            if _beats(tile[t, start : start + RUN], scores[t, -1]):
                insert(
                    tile[t, start : start + RUN], first_row + start * row_step, row_step, scores[t], rows[t]
                )


@routine
def _sweep(queries: Array, items: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    panel, tile = np.zeros((items.shape[1], RUN), np.float32), np.empty((ROWS, RUN), np.float32)
    worst = scores[:, -1].copy()
    for start in range(0, len(items), RUN):
        size = min(RUN, len(items) - start)
        for i in range(size):
            for j in range(len(panel)):
                panel[j, i] = items[start + i, j]
        for first in range(0, len(queries), ROWS):
            some = queries[first : first + ROWS]
            multiply(tile, some, panel, False)
            for lane in range(len(some)):
                t, beaten = first + lane, np.int32(0)
                for i in range(RUN):
                    beaten = np.int32(beaten | (not tile[lane, i] <= worst[t]))
                if beaten:
                    insert(tile[lane, :size], first_row + start * row_step, row_step, scores[t], rows[t])
                    worst[t] = scores[t, -1]


@parallel
def _multiply_and_scan(
    queries: Array, items: Array, first_row: int, row_step: int, scores: Array, rows: Array, blocks: int
) -> None:
    for block in prange(blocks):
        start, stop = len(queries) * np.int64(block) // blocks, len(queries) * (np.int64(block) + 1) // blocks
        _sweep(queries[start:stop], items, first_row, row_step, scores[start:stop], rows[start:stop])
