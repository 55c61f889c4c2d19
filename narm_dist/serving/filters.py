"""Leaves items out of answers. What remains is in the order of the model's whole ranking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from narm_dist.data.histories import in_parts, whole_sessions
from narm_dist.data.sessions import Sessions, offsets_of
from narm_dist.evaluation.hybrid import DEPTH, Hybrid
from narm_dist.evaluation.repeats import SHARING
from narm_dist.evaluation.scorer import NeuralScorer, Scorer, histories_per_call, most_popular
from narm_dist.kernels.top_k import Best, sort_best
from narm_dist.parallel.table import Table
from narm_dist.serving.questions import ItemId

LISTED_AT_ONCE = 1 << 22


class Wishes(NamedTuple):
    exclude_seen: bool = False
    allow: Sequence[ItemId] | None = None
    deny: Sequence[ItemId] | None = None


class Lists(NamedTuple):
    """Session s has the places `offsets[s] : offsets[s + 1]`."""

    scores: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray


@dataclass
class Lister:
    scorer: Scorer
    exclude_seen: bool
    allowed: np.ndarray  # [items] bool

    def __post_init__(self) -> None:
        self.count, self.headroom = int(np.count_nonzero(self.allowed)), 0
        if 2 * self.count < self.scorer.items:
            self.scorer, self.headroom = _favouring(self.scorer, self.allowed)

    def top_k(self, sessions: Sessions, k: int) -> Lists:
        """A session whose list has too few items left is asked about again, four times as deep."""
        items, size = self.scorer.items, len(sessions.lengths)
        seen = sessions.keep(sessions.is_below(items) & self.exclude_seen)
        pairs = np.unique(np.arange(size).repeat(seen.lengths) * items + seen.clicks)
        own = np.bincount(pairs // items, self.allowed[pairs % items], size).astype(np.int64)
        offsets = offsets_of(wanted := np.minimum(k, self.count - own))
        lists = Lists(np.empty(offsets[-1], np.float32), np.empty(offsets[-1], np.int32), offsets)
        depth = k + self.headroom + min(k, items - self.count + int(own.max(initial=0)))
        waiting = np.flatnonzero(wanted)
        while len(waiting):
            depth, short = min(depth, items), []
            for part in np.array_split(
                waiting, min(len(waiting), -(-len(waiting) * depth // LISTED_AT_ONCE))
            ):
                scores, rows = _ask(self.scorer, sessions.take(part), depth)
                usable = self.allowed[rows] & ~np.isin(part[:, None] * items + rows, pairs)
                places = usable.cumsum(1) - 1
                usable &= places < wanted[part, None]
                places = (places + offsets[part, None])[usable]
                lists.scores[places], lists.rows[places] = scores[usable], rows[usable]
                short.append(part[usable.sum(1) < wanted[part]])
            waiting, depth = np.concatenate(short), 4 * depth
            assert depth < 4 * items or not len(waiting), "the whole ranking lacks an item"
        return lists


def _ask(scorer: Scorer, sessions: Sessions, k: int) -> tuple[np.ndarray, np.ndarray]:
    scores, rows = (field.numpy().repeat(len(sessions.lengths), 0) for field in most_popular(scorer, k))
    waiting = np.flatnonzero(sessions.lengths)
    for histories in in_parts(whole_sessions(sessions, scorer.reading), histories_per_call(scorer, k)):
        these, waiting = np.split(waiting, [histories.size])
        scores[these], rows[these] = (field.cpu().numpy() for field in scorer.top_k(histories, k))
    return scores, rows


def _favouring(scorer: Scorer, allowed: np.ndarray, head: int = 0) -> tuple[Scorer, int]:
    """A scorer whose lists skip ahead to the allowed items, and how many others may come before those."""
    if isinstance(scorer, Hybrid):
        network, headroom = _favouring(scorer.network, allowed, DEPTH)
        return replace(scorer, network=network), headroom + DEPTH
    if not isinstance(scorer, NeuralScorer):
        return scorer, 0
    repeats = scorer.reading.history * scorer.encoder.config.repeats
    head = max(head, SHARING * bool(repeats)) + repeats
    return replace(scorer, table=_FavouringTable(scorer.table, allowed, head)), head + repeats


class _FavouringTable(Table):
    """The first `head` places are the true ones, since other scores are reckoned from theirs."""

    def __init__(self, table: Table, allowed: np.ndarray, head: int) -> None:
        vars(self).update(vars(table))
        self.whole, self.head, device = table, head, table.group.device
        self.allowed = torch.from_numpy(allowed).to(device)
        self.rows = torch.from_numpy(np.flatnonzero(allowed)).int().to(device)
        self.few = Table(len(self.rows), table.width, table.group)
        torch.index_select(table.shard, 0, self.rows, out=self.few.shard)

    def top_k(self, queries: Tensor, k: int, outputs: Callable[[Tensor], Tensor], limit: int) -> Best:
        """Where the allowed items run out, others fill the list."""
        own = self.few.top_k(queries, min(k, self.few.items), outputs, self.few.items)
        own = own._replace(rows=self.rows[own.rows])
        if not self.head and k <= self.few.items:
            return own
        every = self.whole.top_k(queries, k, outputs, limit)
        # Each candidate's turn: the head, the allowed items, the rest, and never an item's second mention.
        turns = torch.where(torch.arange(k, device=queries.device) < self.head, 0, 2).expand_as(every.rows)
        turns = torch.cat([turns.masked_fill(self.allowed[every.rows], 3), torch.ones_like(own.rows)], 1)
        chosen = turns.argsort(dim=1, stable=True)[:, :k]
        return sort_best(
            Best(*(torch.cat(pair, 1).gather(1, chosen) for pair in zip(every, own, strict=True))), k
        )
