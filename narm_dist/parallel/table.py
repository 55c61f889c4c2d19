"""The item table, partitioned by row. Row r lives on worker r % W, which spreads the popular items."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from narm_dist.kernels.allocation import large_empty
from narm_dist.kernels.cpu.random import fill_uniform
from narm_dist.kernels.rows import take_rows
from narm_dist.kernels.top_k import Best, merge_top_k, no_best, sort_best
from narm_dist.parallel.group import Exchange, Group
from narm_dist.parallel.routing import distinct_by_owner
from narm_dist.records import Route

HOST_SLAB_BYTES = 64 << 20  # work on the whole shard goes slab by slab, so that it needs no second copy
SCORED_SLAB_BYTES = {"cpu": 8 << 20, "cuda": 2 << 30}


class Table:
    def __init__(self, items: int, width: int, group: Group) -> None:
        self.items, self.width, self.group = items, width, group
        self.shard = large_empty(group.device, self.rows_below(items), width)
        # What this step has read with gradients on; the row optimizer collects and clears them.
        self.read_rows: list[tuple[Tensor, Tensor]] = []
        self.read_shard: Tensor | None = None

    def rows_below(self, limit: int) -> int:
        """How many of the rows `0:limit` this worker holds."""
        return len(range(self.group.rank, limit, self.group.size))

    def slabs(self, size_bytes: int, limit: int | None = None) -> list[tuple[range, Tensor]]:
        """Views that cover the shard, each with its row numbers in the whole table."""
        rows = range(self.group.rank, self.items if limit is None else limit, self.group.size)
        step = max(1, size_bytes // (4 * self.width))
        shard = self.shard[: len(rows)]
        return [(rows[at : at + step], shard[at : at + step]) for at in range(0, len(rows), step)]

    def initialise(self, seed: int, deviation: float) -> None:
        """Each value depends on the seed, its row and its column alone."""
        for rows, slab in self.slabs(HOST_SLAB_BYTES):
            values = slab if slab.is_cpu else torch.empty(slab.shape, pin_memory=True)
            fill_uniform(values, rows, seed, deviation * 3**0.5)
            slab.copy_(values)

    def route(self, rows: np.ndarray) -> Route:
        """Tells each owner which of its rows this worker needs. A collective, on the host."""
        group = self.group.routing or self.group
        if group.size == 1:
            return Route(rows)
        places, counts, order = distinct_by_owner(rows, group.size)
        ones, receive = [1] * group.size, counts.tolist()
        send = group.exchange(torch.from_numpy(counts), ones, ones).tolist()
        wanted = group.exchange(torch.from_numpy(places), receive, send)
        return Route(wanted.numpy(), order, send, receive)

    def lookup(self, route: Route) -> Tensor:
        """The routed rows' vectors. A collective, and so is its backward pass."""
        vectors = self.shard.index_select(0, route.wanted)
        if torch.is_grad_enabled():
            self.read_rows.append((route.wanted, vectors.requires_grad_()))
        if route.order is None:
            return vectors
        return take_rows(Exchange.apply(vectors, self.group, route.send, route.receive), route.order)

    def whole_shard(self, limit: int) -> Tensor:
        """For a loss over all the rows `0:limit`. The shard then gets a dense gradient."""
        if self.read_shard is None:
            self.read_shard = self.shard.detach().requires_grad_()
        return self.read_shard if limit == self.items else self.read_shard[: self.rows_below(limit)]

    def narrowed(self, width: int) -> "Table":
        """A view of the first columns."""
        view = copy.copy(self)
        view.width, view.shard = width, self.shard[:, :width]
        return view

    def top_k(self, queries: Tensor, k: int, outputs: Callable[[Tensor], Tensor], limit: int) -> Best:
        """Each query's best k of the rows `0:limit`, scored against `outputs(vectors)`. A collective."""
        group, own = self.group, len(queries)
        sizes = group.gather_counts(own)
        queries = group.gather(queries, sizes)
        best = no_best(len(queries), k, group.device)
        for rows, slab in self.slabs(SCORED_SLAB_BYTES[group.device.type], limit):
            best = merge_top_k(best, queries, outputs(slab), rows) if len(queries) else best
        if group.size == 1:
            return best
        by_shard = (
            group.exchange(field, sizes, [own] * group.size).view(group.size, own, k) for field in best
        )
        return sort_best(Best(*(field.transpose(0, 1).flatten(1) for field in by_shard)), k)
