"""Top-k by scanning cache-sized tiles of scores for the few that beat a query's current k-th best."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu.launch import launch, parallel, routine
from narm_dist.kernels.top_k import Best

Array = np.ndarray
TILE_QUERIES, TILE_SCORES = 512, 1 << 20
RUN = 64  # scores compared at once before any is looked at alone


def merge_top_k(best: Best, queries: Tensor, items: Tensor, rows: range) -> Best:
    tile_items = TILE_SCORES // min(TILE_QUERIES, len(queries))
    buffer = torch.empty(min(TILE_SCORES, len(queries) * len(items)))
    for some, scores, found in zip(*(field.split(TILE_QUERIES) for field in (queries, *best)), strict=True):
        for start, tile in zip(rows[::tile_items], items.split(tile_items), strict=True):
            tile_scores = torch.mm(some, tile.T, out=buffer[: len(some) * len(tile)].view(len(some), -1))
            launch(_scan, tile_scores, start, rows.step, scores, found)
    return best


@routine
def _scan_row(tile: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    for start in range(0, len(tile), RUN):
        run, worst, beaten = tile[start : start + RUN], scores[-1], np.int32(0)
        for i in range(len(run)):
            beaten = np.int32(beaten | (not run[i] <= worst))
        for i in range(len(run) if beaten else 0):
            score = np.float32(np.inf) if np.isnan(run[i]) else run[i]
            if score > scores[-1]:
                place = len(scores) - 1
                while place and scores[place - 1] < score:
                    scores[place], rows[place] = scores[place - 1], rows[place - 1]
                    place -= 1
                scores[place], rows[place] = score, first_row + (start + i) * row_step


@parallel
def _scan(tile: Array, first_row: int, row_step: int, scores: Array, rows: Array) -> None:
    for t in prange(len(tile)):
        _scan_row(tile[t], first_row, row_step, scores[t], rows[t])
