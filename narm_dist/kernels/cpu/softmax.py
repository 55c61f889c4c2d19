"""The softmax and its gradients.

Each thread takes tiles of items, and lets a tile meet one panel of COLUMNS queries at a time, in its nearest cache.
The first pass finds exp(score) and the queries' gradients. The second, once the normalisers are known, finds the
items'. Operands that are int32 hold pairs of bf16, as in `products`.
"""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from narm_dist.kernels.allocation import large_empty, working_room
from narm_dist.kernels.cpu.elementary import exp, f32, unless_same
from narm_dist.kernels.cpu.launch import inlined, launch, parallel, routine, threads
from narm_dist.kernels.cpu.products import (
    COLUMNS,
    HAS_BF16,
    in_panels,
    is_paired,
    multiply,
    pack,
    paired,
    whole_vectors,
)
from narm_dist.kernels.cpu.vectors import LANES, aligned_zeros, load, store
from narm_dist.kernels.softmax import LOWEST, Gradients, Sample, Softmax, chunk_size, plain_exponentiate

Array = np.ndarray
TILE = 96  # items
LARGEST_CHUNK = 512  # queries
WIDEST_PANEL = 32  # of any processor, so that workers on unlike machines take the same chunks
SAFE_SUMS = 1e-12, 1e20  # between these, no term that matters can have met the limits of `exp`


def softmax_gradients(softmax: Softmax) -> Gradients:
    queries, items, weights, complete, dtype, sample, _ = softmax
    dtype = dtype if HAS_BF16 else torch.float32  # which is then the faster
    queries, items, width = queries.contiguous(), items.contiguous(), items.shape[1]
    sample = sample or _no_sample(len(queries), len(items))
    chunk = -(-chunk_size(softmax, LARGEST_CHUNK) // WIDEST_PANEL) * WIDEST_PANEL
    normalisers, d_queries = torch.empty_like(weights), torch.empty_like(queries)
    d_items = large_empty(items.device, *items.shape)
    words = (torch.float32, COLUMNS) if dtype == torch.float32 else (torch.int32, LANES)
    powers = working_room(-(-len(items) // TILE), chunk // COLUMNS, TILE, words[1]).view(words[0])

    def first_pass(part: slice, peaks: Tensor) -> Tensor:
        """Fills `powers` with exp(score - peak), and `d_queries` with the items weighted by them. Gives their sums."""
        by_thread = torch.empty(threads(), -(-len(peaks) // COLUMNS), width + 1, COLUMNS)
        own = sample.bias, sample.item_rows, sample.target_rows[None, part], peaks[None]
        launch(
            _score,
            items,
            queries[part],
            *own,
            powers,
            by_thread,
            d_queries[part],
            sums := torch.empty_like(peaks),
        )
        return sums

    for start in range(0, len(queries), chunk):
        part = slice(start, start + chunk)
        # Trained scores are small enough to exponentiate as they are, which saves the search for their peak.
        sums = first_pass(part, peaks := torch.zeros_like(weights[part]))
        least, most = sums.aminmax()
        if not SAFE_SUMS[0] < least.item() <= most.item() < SAFE_SUMS[1]:
            scores = queries[part].to(dtype).float() @ items.to(dtype).float().T
            peaks = plain_exponentiate(scores, sample._replace(target_rows=sample.target_rows[part]))[0]
            sums = first_pass(part, peaks)
        normalisers[part] = complete(peaks + sums.log(), part)
        shares = weights[part] * (peaks - normalisers[part]).exp()
        launch(_differentiate, queries[part], shares, powers, d_queries[part], d_items, start > 0, threads())
    return normalisers, d_queries, lambda: d_items


def _no_sample(count: int, items: int) -> Sample:
    return Sample(
        torch.zeros(items), torch.zeros(items, dtype=torch.int32), torch.ones(count, dtype=torch.int32)
    )


@inlined
def _share(thread: int, count: int, tiles: int) -> range:
    """This thread's tiles. They are the same in both passes, so it finds its powers again."""
    return range(thread * tiles // count, (thread + 1) * tiles // count)


@routine
def _score_tiles(
    items: Array,
    panels: Array,
    bias: Array,
    item_rows: Array,
    target_rows: Array,
    peaks: Array,
    powers: Array,
    results: Array,
    share: range,
) -> None:
    """`results` has for each panel the weighted items, and then a row of sums."""
    width, depth, in_pairs = items.shape[1], panels.shape[1], is_paired(powers.dtype)
    rows = aligned_zeros(TILE, whole_vectors(depth), powers.dtype)
    columns = aligned_zeros(TILE // 2, whole_vectors(width), powers.dtype) if in_pairs else rows
    scores, pairs = aligned_zeros(TILE, COLUMNS, f32), aligned_zeros(TILE // 2, COLUMNS, powers.dtype)
    shifts, own_rows = np.empty(TILE, f32), np.zeros(TILE, np.int32)
    results.fill(0)
    for tile in share:
        some = items[tile * TILE : (tile + 1) * TILE]
        pack(some, rows, 0, depth * in_pairs)
        if in_pairs:
            pack(some, columns, TILE // 2, 0)
        shifts.fill(LOWEST)
        for i in range(len(some)):
            shifts[i], own_rows[i] = bias[tile * TILE + i], item_rows[tile * TILE + i]
        for panel in range(len(results)):
            multiply(scores, rows[:, :depth], panels[panel], False)
            kept, result, first = powers[tile, panel], results[panel], panel * COLUMNS
            for j in (0, LANES):
                targets, peak, total = (
                    load(target_rows, 0, first + j),
                    load(peaks, 0, first + j),
                    load(result, width, j),
                )
                for i in range(TILE):
                    power = unless_same(exp(load(scores, i, j) + shifts[i] - peak), targets, own_rows[i])
                    total = total + power
                    if in_pairs:
                        store(scores, i, j, power)
                    else:
                        store(kept, i, j, power)
                store(result, width, j, total)
            for i in range(TILE // 2 if in_pairs else 0):
                a, b, c, d = (
                    load(scores, i, 0),
                    load(scores, i, LANES),
                    load(scores, i + TILE // 2, 0),
                    load(scores, i + TILE // 2, LANES),
                )
                store(kept, i, 0, paired(a, b))
                store(kept, i + TILE // 2, 0, paired(c, d))
                store(pairs, i, 0, paired(a, c))
                store(pairs, i, LANES, paired(b, d))
            multiply(result, columns.T[:width], pairs if in_pairs else kept, True)


@routine
def _join(by_thread: Array, panel: int, d_queries: Array, sums: Array) -> None:
    total = by_thread[0, panel]
    for thread in range(1, len(by_thread)):
        for j in range(len(total)):
            for t in range(COLUMNS):
                total[j, t] += by_thread[thread, panel, j, t]
    for t in range(panel * COLUMNS, min(len(sums), (panel + 1) * COLUMNS)):
        sums[t] = total[-1, t % COLUMNS]
        for j in range(len(total) - 1):
            d_queries[t, j] = total[j, t % COLUMNS]


@parallel
def _score(
    items: Array,
    queries: Array,
    bias: Array,
    item_rows: Array,
    target_rows: Array,
    peaks: Array,
    powers: Array,
    by_thread: Array,
    d_queries: Array,
    sums: Array,
) -> None:
    for thread in prange(len(by_thread)):
        share, panels = (
            _share(np.int64(thread), len(by_thread), len(powers)),
            in_panels(queries, powers.dtype),
        )
        _score_tiles(items, panels, bias, item_rows, target_rows, peaks, powers, by_thread[thread], share)
    for panel in prange(by_thread.shape[1]):
        _join(by_thread, np.int64(panel), d_queries, sums)


@routine
def _differentiate_tiles(
    queries: Array, shares: Array, powers: Array, d_items: Array, adds: bool, share: range
) -> None:
    count, depth, width = -(-len(queries) // COLUMNS), powers.shape[3], whole_vectors(queries.shape[1])
    panels = aligned_zeros(count * depth, width, powers.dtype).reshape(count, depth, width)
    scaled, d_tile = aligned_zeros(COLUMNS, width, f32), aligned_zeros(TILE, width, f32)
    for panel in range(count):
        first, size = panel * COLUMNS, min(COLUMNS, len(queries) - panel * COLUMNS)
        for t in range(size):
            for j in range(0, width, LANES):
                store(scaled, t, j, load(queries, first + t, j) * shares[first + t])
        pack(scaled[:size], panels[panel], COLUMNS - depth, 0)
    for tile in share:
        for panel in range(count):
            multiply(d_tile, powers[tile, panel], panels[panel], panel > 0)
        own = d_items[tile * TILE : (tile + 1) * TILE]
        for i in range(len(own)):
            for j in range(0, width, LANES):
                store(own, i, j, load(d_tile, i, j) + load(own, i, j if adds else width))


@parallel
def _differentiate(
    queries: Array, shares: Array, powers: Array, d_queries: Array, d_items: Array, adds: bool, count: int
) -> None:
    """`shares` turn powers into weighted chances."""
    for thread in prange(count):
        _differentiate_tiles(
            queries, shares, powers, d_items, adds, _share(np.int64(thread), count, len(powers))
        )
    for t in prange(len(shares)):
        for j in range(0, d_queries.shape[1], LANES):
            store(d_queries, t, j, load(d_queries, t, j) * shares[t])
