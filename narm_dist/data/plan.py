"""The epoch plan: which targets make up each step, whatever the number of workers.

An epoch puts the blocks in a seeded order and cuts that sequence of targets into equal streams. Every step
takes the next few targets from each stream, and workers share out the streams. All sizes follow from the
data set's manifest, so no worker has to ask another how much it has.
"""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from narm_dist.data.dataset import Block
from narm_dist.data.histories import join
from narm_dist.data.pieces import Piece, Recipe
from narm_dist.records import Histories


def stream_count(batch_size: int) -> int:
    """Divisible by the usual worker counts, and few enough that a step takes a long run from each."""
    return next((count for count in (192, 96, 48, 24) if batch_size >= 2048 * count), min(12, batch_size))


@dataclass(frozen=True)
class EpochPlan:
    blocks: Sequence[Block]
    batch_size: int
    seed: tuple[int, ...]
    recipe: Recipe
    first_step: int = 0  # `pieces` and `deal` leave out the steps before it

    @cached_property
    def targets(self) -> int:
        return sum(block.targets for block in self.blocks)

    @cached_property
    def streams(self) -> int:
        return stream_count(self.batch_size)

    @cached_property
    def edges(self) -> list[int]:
        """Stream s holds the targets `edges[s]:edges[s + 1]` of the epoch."""
        return [stream * self.targets // self.streams for stream in range(self.streams + 1)]

    @cached_property
    def steps(self) -> int:
        return -(-self.targets // (self.batch_size - self.batch_size % self.streams))

    @property
    def quota(self) -> int:
        """The most that a step takes from one stream."""
        return -(-self.targets // (self.streams * self.steps))

    def reached(self, step: int) -> list[int]:
        """Where each stream stands as this step begins. Steps are even: there is no short last one."""
        return [low - (high - low) * step // -self.steps for low, high in pairwise(self.edges)]

    def sizes(self, step: int) -> list[int]:
        """How many targets this step takes from each stream."""
        return list(map(operator.sub, self.reached(step + 1), self.reached(step)))

    def step_seed(self, step: int) -> tuple[int, ...]:
        """For what all workers draw alike in a step."""
        return (*self.seed, len(self.blocks) + 1 + step)

    def pieces(self, streams: Iterable[int]) -> list[Piece]:
        """What these streams read, in the order in which `deal` needs it."""
        order = np.random.default_rng(self.seed).permutation(len(self.blocks)).tolist()
        bounds = list(accumulate((self.blocks[index].targets for index in order), initial=0))
        pieces, reached = [], self.reached(self.first_step)
        for stream in streams:
            low, high = self.edges[stream : stream + 2]
            lanes = range(stream, self.streams * self.quota, self.streams)
            for place in range(bisect_right(bounds, low) - 1, bisect_left(bounds, high)):
                start, stop, index = max(low, bounds[place]), min(high, bounds[place + 1]), order[place]
                if (first := max(start, reached[stream])) < stop:
                    piece = Piece(
                        self.blocks[index],
                        self.recipe,
                        seed=(*self.seed, 1 + index),
                        start=start - bounds[place],
                        stop=stop - bounds[place],
                        taken=first - start,
                        stream=stream,
                        first_step=(first - low) * self.steps // (high - low),
                        lanes=lanes,
                        before=start - low,
                    )
                    pieces.append(piece)
        return sorted(pieces, key=lambda piece: (piece.first_step, piece.stream))

    def deal(
        self, shares: Sequence[Sequence[int]], loaded: Iterator[Histories]
    ) -> Iterator[tuple[int, list[Histories]]]:
        """Each step's target count, and the histories of each share of streams. `loaded` yields their `pieces`."""
        streams = sorted(stream for share in shares for stream in share)
        nothing = self.recipe.nothing()
        held = dict.fromkeys(streams, (nothing, 0))
        for step in range(self.first_step, self.steps):
            sizes, taken = self.sizes(step), {}
            for stream in streams:
                (histories, used), parts, missing = held[stream], [], sizes[stream]
                while missing:
                    if used == histories.size:
                        histories, used = next(loaded), 0
                    parts.append(histories.part(used, used + missing))
                    used, missing = used + parts[-1].size, missing - parts[-1].size
                held[stream], taken[stream] = (histories, used), parts
            yield (
                sum(sizes),
                [join([part for stream in share for part in taken[stream]] or [nothing]) for share in shares],
            )
