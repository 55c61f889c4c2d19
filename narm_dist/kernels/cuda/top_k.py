"""Exact fp32 top-k at the speed of fp16 matrix products.

A first sweep finds, in fp16, each query's highest score in every group of 128 items. With queries and items
scaled into the unit ball, those maxima are within ERROR of the truth, which rules out all but a few groups.
Only these are scored again, in fp32.

The table's first rows are scored in fp32 outright. They are the most popular, so a query's best often crowd into
a few groups, and the k-th best group would then rule out too little.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from narm_dist.kernels.cuda.tiles import load, padded, tile_width
from narm_dist.kernels.top_k import Best, plain_merge_top_k, with_candidates

GROUP = 128
ERROR = 2.0**-9  # 2^-11 each from rounding the query, the item and the result; the rest is margin
MAXIMA = 1 << 28  # group maxima held at once
TILING = (256, 16, 3)  # queries that a program keeps, warps, stages
SWEEP = 64  # groups that a program visits


def merge_top_k(best: Best, queries: Tensor, items: Tensor, rows: range) -> Best:
    fewest = 4 * best.rows.shape[1] * GROUP  # items that are worth screening
    if rows.start < rows.step and len(items) > fewest:
        best = plain_merge_top_k(best, queries, items[:fewest], rows[:fewest])
        items, rows = items[fewest:], rows[fewest:]
    if len(items) < fewest or items.shape[1] > 256:
        return plain_merge_top_k(best, queries, items, rows)
    queries, items = queries.contiguous(), items.contiguous()
    radius = torch.linalg.vector_norm(items, dim=1).amax()
    if not 0 < radius < torch.inf:
        return plain_merge_top_k(best, queries, items, rows)
    unit_items = padded(items / radius, GROUP, torch.float16)
    chunk = max(1, MAXIMA * GROUP // len(items) // 256) * 256
    merged = [
        _merge(Best(scores, found), some, items, unit_items, radius, rows)
        for some, scores, found in zip(*(field.split(chunk) for field in (queries, *best)), strict=True)
    ]
    return Best(*(torch.cat(field) for field in zip(*merged, strict=True)))


def _merge(
    best: Best, queries: Tensor, items: Tensor, unit_items: Tensor, radius: Tensor, rows: range
) -> Best:
    (count, width), k = queries.shape, best.rows.shape[1]
    norms = torch.linalg.vector_norm(queries, dim=1)
    maxima = group_maxima(queries / norms[:, None], unit_items)[:, :count]

    # k groups with maxima of at least m hold k items that truly score m - ERROR. The last group may be padded.
    whole = len(items) // GROUP
    sets = min(whole, 8 * k)
    set_maxima = maxima[: whole // sets * sets].unflatten(0, (-1, sets)).amax(0)
    floors = set_maxima.topk(k, dim=0).values[-1].float() - ERROR
    floors = torch.maximum(floors, best.scores[:, -1] / (norms * radius))
    pairs = (maxima >= (floors - ERROR).half()).nonzero()

    room = 2 * k + 64
    scores = queries.new_full((count, room), -torch.inf)
    places, filled = torch.zeros_like(scores, dtype=torch.int32), scores.new_zeros(count, dtype=torch.int32)
    if len(pairs) > 4 * room * count:  # a mass of ties
        return plain_merge_top_k(best, queries, items, rows)
    thresholds = (floors - ERROR / 64) * norms * radius
    _rescore[(len(pairs),)](
        pairs.contiguous(),
        queries,
        items,
        len(items),
        thresholds,
        scores,
        places,
        filled,
        room,
        width,
        tile_width(width),
        GROUP,
        num_warps=8,
    )
    merged = with_candidates(best, scores, places, rows)
    unsure = ((filled > room) | ~floors.isfinite() | ~(norms * radius).isfinite()).nonzero()[:, 0]
    if len(unsure):
        again = plain_merge_top_k(Best(best.scores[unsure], best.rows[unsure]), queries[unsure], items, rows)
        merged.scores[unsure], merged.rows[unsure] = again
    return merged


def group_maxima(unit_queries: Tensor, unit_items: Tensor) -> Tensor:
    """[groups, padded queries]"""
    (held, warps, stages), tile, groups = TILING, unit_items.shape[1], len(unit_items) // GROUP
    if tile > 128:
        held, warps, stages = held // 2, warps // 2, 2
    queries = padded(unit_queries, held, torch.float16)
    maxima = queries.new_empty(groups, len(queries))
    _group_maxima[len(queries) // held, triton.cdiv(groups, SWEEP)](
        queries, unit_items, maxima, groups, tile, held, GROUP, SWEEP, num_warps=warps, num_stages=stages
    )
    return maxima


@triton.jit(do_not_specialize=["groups"])
def _group_maxima(
    queries,
    items,
    maxima,
    groups,
    TILE: tl.constexpr,
    HELD: tl.constexpr,
    GROUP: tl.constexpr,
    SWEEP: tl.constexpr,
):
    t, j = tl.program_id(0) * HELD + tl.arange(0, HELD), tl.arange(0, TILE)[None, :]
    query = tl.load(queries + t[:, None] * TILE + j)
    first = tl.program_id(1).to(tl.int64) * SWEEP
    item = items + (first * GROUP + tl.arange(0, GROUP)[:, None]) * TILE + j
    out = maxima + first * tl.num_programs(0) * HELD + t
    for _ in range(tl.minimum(SWEEP, groups - tl.program_id(1) * SWEEP)):
        tl.store(out, tl.max(tl.dot(query, tl.trans(tl.load(item))), 1))
        item += GROUP * TILE
        out += tl.num_programs(0) * HELD


@triton.jit(do_not_specialize=["item_count", "room"])
def _rescore(
    pairs,
    queries,
    items,
    item_count,
    thresholds,
    scores,
    places,
    filled,
    room,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Scores one group for one query, and appends the items that pass its threshold to its candidates."""
    group, t = tl.load(pairs + 2 * tl.program_id(0)), tl.load(pairs + 2 * tl.program_id(0) + 1)
    i, j = group * GROUP + tl.arange(0, GROUP), tl.arange(0, TILE)[None, :]
    item = load(items + i[:, None] * WIDTH + j, (i[:, None] < item_count) & (j < WIDTH))
    score = tl.sum(item * load(queries + t * WIDTH + j, j < WIDTH), 1)
    passes = ((score >= tl.load(thresholds + t)) & (i < item_count)).to(tl.int32)
    slot = tl.atomic_add(filled + t, tl.sum(passes), sem="relaxed") + tl.cumsum(passes, 0) - 1
    kept = (passes > 0) & (slot < room)
    tl.store(scores + t * room + slot, score, kept)
    tl.store(places + t * room + slot, i, kept)
