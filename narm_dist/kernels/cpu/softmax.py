"""The softmax and its gradients in fp32.

Each thread takes tiles of items, and does all that it can with a tile while that is in its own cache. Scores are
[items, queries], so that every loop over queries vectorises.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.cpu import softmax_bf16
from narm_dist.kernels.cpu.elementary import exp, f32
from narm_dist.kernels.cpu.launch import launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import COLUMNS, add_product, padded
from narm_dist.kernels.softmax import (
    LOWEST,
    Gradients,
    Sample,
    Softmax,
    chunk_size,
    in_chunks,
    plain_exponentiate,
)

Array = np.ndarray
TILE = 48  # items
LARGEST_CHUNK = 256  # queries
SAFE_SUMS = 1e-12, 1e20  # between these, no term that matters can have met the limits of `exp`


def softmax_gradients(softmax: Softmax) -> Gradients:
    if softmax.dtype != torch.float32:
        return in_chunks(softmax, softmax_bf16.exponentiate)
    queries, items, weights, complete, _, sample, _ = softmax
    items, sample = items.contiguous(), sample or _no_sample(len(queries), len(items))
    chunk = -(-min(chunk_size(softmax), LARGEST_CHUNK) // COLUMNS) * COLUMNS
    normalisers, d_queries, d_items = (
        torch.empty_like(weights),
        torch.empty_like(queries),
        torch.zeros_like(items),
    )
    buffer = torch.empty(len(items) * chunk)
    for start in range(0, len(queries), chunk):
        part = slice(start, start + chunk)
        some, own = queries[part], sample._replace(target_rows=sample.target_rows[part])
        # Trained scores are small enough to exponentiate as they are, which saves the search for their peak.
        peaks = torch.zeros(len(some))
        powers, sums = _powers(some, items, own, peaks, buffer)
        if not SAFE_SUMS[0] < sums.min().item() <= sums.max().item() < SAFE_SUMS[1]:
            peaks = plain_exponentiate(some @ items.T, own)[0]
            powers, sums = _powers(some, items, own, peaks, buffer)
        normalisers[part] = complete(peaks + sums.log(), part)
        shares = (weights[part] * (peaks - normalisers[part]).exp())[:, None]
        by_thread = torch.zeros(threads(), items.shape[1], powers.shape[1])
        launch(_differentiate, items, padded(shares * some), powers, d_items, by_thread)
        d_queries[part] = shares * by_thread.sum(0).T[: len(some)]
    return normalisers, d_queries, lambda: d_items


def _no_sample(count: int, items: int) -> Sample:
    return Sample(
        torch.zeros(items), torch.zeros(items, dtype=torch.int32), torch.ones(count, dtype=torch.int32)
    )


def _powers(
    queries: Tensor, items: Tensor, sample: Sample, peaks: Tensor, buffer: Tensor
) -> tuple[Tensor, Tensor]:
    """exp(score - peak), with columns of padding, and each query's sum."""
    columns = padded(queries.T)
    powers = buffer[: len(items) * columns.shape[1]].view(len(items), columns.shape[1])
    by_thread = torch.zeros(threads(), columns.shape[1])
    launch(
        _score,
        items,
        columns,
        sample.bias,
        sample.item_rows,
        padded(sample.target_rows),
        padded(peaks),
        powers,
        by_thread,
    )
    return powers, by_thread.sum(0)[: len(queries)]


@routine
def _share(thread: int, count: int, items: int) -> range:
    """Where this thread's tiles start. It is the same in both passes, so it finds its scores again."""
    tiles = -(-items // TILE)
    return range(thread * tiles // count * TILE, (thread + 1) * tiles // count * TILE, TILE)


@routine
def _score_tiles(
    items: Array,
    queries: Array,
    bias: Array,
    item_rows: Array,
    target_rows: Array,
    peaks: Array,
    powers: Array,
    sums: Array,
    share: range,
) -> None:
    scores, total = np.empty((TILE, len(sums)), f32), np.zeros(len(sums), f32)
    for start in share:
        some, their_powers = items[start : start + TILE], powers[start : start + TILE]
        for i in range(len(some)):
            shift, row = bias[start + i], item_rows[start + i]
            for t in range(len(total)):
                scores[i, t] = f32(LOWEST) if target_rows[t] == row else shift
        add_product(scores, some, queries)
        for i in range(len(some)):
            for t in range(len(total)):
                power = exp(scores[i, t] - peaks[t])
                their_powers[i, t], total[t] = power, total[t] + power
    for t in range(len(total)):
        sums[t] = total[t]


@routine
def _differentiate_tiles(
    items: Array, queries: Array, powers: Array, d_items: Array, d_queries: Array, share: range
) -> None:
    d_tile = np.empty((TILE, queries.shape[1]), f32)
    for start in share:
        own = slice(start, start + TILE)
        some, their_powers, their_gradient = items[own], powers[own], d_items[own]
        d_tile.fill(0)
        add_product(d_tile, their_powers[:, : len(queries)], queries)
        add_product(d_queries, some.T, their_powers)
        for i in range(len(some)):
            for j in range(some.shape[1]):
                their_gradient[i, j] += d_tile[i, j]


@parallel
def _score(
    items: Array,
    queries: Array,
    bias: Array,
    item_rows: Array,
    target_rows: Array,
    peaks: Array,
    powers: Array,
    sums: Array,
) -> None:
    for thread in prange(len(sums)):
        share = _share(np.int64(thread), len(sums), len(items))
        _score_tiles(items, queries, bias, item_rows, target_rows, peaks, powers, sums[thread], share)


@parallel
def _differentiate(items: Array, queries: Array, powers: Array, d_items: Array, d_queries: Array) -> None:
    for thread in prange(len(d_queries)):
        share = _share(np.int64(thread), len(d_queries), len(items))
        _differentiate_tiles(items, queries, powers, d_items, d_queries[thread], share)
