"""The softmax normaliser of queries over items, with its gradients, without holding all the scores."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from narm_dist.kernels import fast_kernels

LOWEST = -1e30  # stands for no score; unlike -inf, it can be subtracted from itself
CHUNK_BYTES = 48 << 20  # of scores. Each chunk reads all items and rewrites their gradient, so few are better
SMALLEST_CHUNK = 64  # queries; a chunk's scores are then about as large as the items' own gradient


class Sample(NamedTuple):
    """Makes the items a sample: their scores get a bias, and a query skips any that is its own target."""

    bias: Tensor  # [N]
    item_rows: Tensor  # [N]
    target_rows: Tensor  # [T]


class Softmax(NamedTuple):
    queries: Tensor  # [T, Q]
    items: Tensor  # [N, Q]
    weights: Tensor  # [T]
    # Takes the log-sum-exp of a slice of the queries over these items, and gives it over all in the softmax.
    complete: Callable[[Tensor, slice], Tensor]
    dtype: torch.dtype  # of the matrix products
    sample: Sample | None = None
    most_items: int | None = None  # workers that pass the same number call `complete` equally often


# Each query's log normaliser, and the gradients of their weighted sum: for the queries, and, when called for,
# for the items. On a GPU that is a sweep of its own, which can overlap other work.
Gradients = tuple[Tensor, Tensor, Callable[[], Tensor]]


def softmax_gradients(softmax: Softmax) -> Gradients:
    kernels = fast_kernels("softmax", softmax.queries)
    return (in_chunks if kernels is None else kernels.softmax_gradients)(softmax)


def plain_exponentiate(scores: Tensor, sample: Sample | None) -> tuple[Tensor, Tensor]:
    """Turns [T, N] scores into exp(score - peak) in place. Returns each row's peak and sum."""
    logits = scores.float()
    if sample is not None:
        hits = sample.target_rows[:, None] == sample.item_rows
        logits = (logits + sample.bias).masked_fill(hits, -torch.inf)
    peaks = torch.nn.functional.pad(logits, (0, 1), value=LOWEST).amax(1)
    powers = (logits - peaks[:, None]).exp()
    scores.copy_(powers)
    return peaks, powers.sum(1)


def chunk_size(softmax: Softmax, largest: int = sys.maxsize) -> int:
    """How many queries to score at a time. Chunks are even, with no short last one."""
    count, budget = len(softmax.queries), CHUNK_BYTES if softmax.queries.is_cpu else 32 * CHUNK_BYTES
    fitting = budget // (softmax.dtype.itemsize * (softmax.most_items or len(softmax.items)))
    return -(-count // -(-count // min(max(SMALLEST_CHUNK, fitting), largest)))


def in_chunks(softmax: Softmax) -> Gradients:
    """A few queries at a time, so that each score is computed once and serves both gradients."""
    queries, items, weights, complete, dtype, sample, _ = softmax
    chunk = chunk_size(softmax)
    normalisers, d_queries = torch.empty_like(weights), torch.empty_like(queries)
    columns, d_columns = items.to(dtype).T, items.new_zeros(items.shape[::-1])
    buffer = columns.new_empty(chunk, len(items))
    for start in range(0, len(queries), chunk):
        part = slice(start, start + chunk)
        some = queries[part]
        scores = torch.mm(some.to(dtype), columns, out=buffer[: len(some)])
        peaks, sums = plain_exponentiate(
            scores, sample and sample._replace(target_rows=sample.target_rows[part])
        )
        normalisers[part] = complete(peaks + sums.log(), part)
        # The scores are left unnormalised: scaling the small factors saves a pass over them.
        shares = (weights[part] * (peaks - normalisers[part]).exp())[:, None]
        d_queries[part] = shares * (columns @ scores.T).T
        d_columns += (shares * some).to(dtype).T @ scores
    return normalisers, d_queries, lambda: d_columns.T
