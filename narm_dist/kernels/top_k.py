"""Each query's highest-scoring items, in fp32, in memory that does not grow with the catalogue."""

from typing import NamedTuple

import torch
from torch import Tensor

from narm_dist.kernels import fast_kernels


class Best(NamedTuple):
    """Falling scores, and their table rows. An empty place has row -1. A NaN score is listed as +inf."""

    scores: Tensor  # [T, k]
    rows: Tensor  # [T, k]


def no_best(queries: int, k: int, device: torch.device) -> Best:
    scores = torch.full((queries, k), -torch.inf, device=device)
    return Best(scores, torch.full_like(scores, -1, dtype=torch.int32))


def sort_best(candidates: Best, k: int) -> Best:
    """The best k of each query's candidates. Of equal scores the lower row, the more popular item, leads."""
    rows, by_row = candidates.rows.sort(1)
    scores, by_score = candidates.scores.gather(1, by_row).sort(dim=1, descending=True, stable=True)
    return Best(scores[:, :k].contiguous(), rows.gather(1, by_score[:, :k]))


def merge_top_k(best: Best, queries: Tensor, items: Tensor, rows: range) -> Best:
    """The best so far, updated with `items`, whose table rows are `rows`. May reuse the memory of `best`."""
    kernels = fast_kernels("top_k", queries)
    return (plain_merge_top_k if kernels is None else kernels.merge_top_k)(best, queries, items, rows)


def plain_merge_top_k(best: Best, queries: Tensor, items: Tensor, rows: range) -> Best:
    k = best.rows.shape[1]
    found = [
        (some @ items.T).nan_to_num_(torch.inf, torch.inf, -torch.inf).topk(min(k, len(items)))
        for some in queries.split(max(1, (1 << 27) // len(items)))
    ]
    scores, places = (torch.cat(field) for field in zip(*found, strict=True))
    return with_candidates(best, scores, places, rows)


def with_candidates(best: Best, scores: Tensor, places: Tensor, rows: range) -> Best:
    """Merges in [T, C] candidates, given by their places in `rows`."""
    found = (rows.start + places * rows.step).int()
    return sort_best(
        Best(torch.cat([best.scores, scores], 1), torch.cat([best.rows, found], 1)), best.rows.shape[1]
    )
