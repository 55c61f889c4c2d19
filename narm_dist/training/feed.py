"""Turns the epoch plan into this worker's batches, on the host."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch

from narm_dist.data.pieces import Piece, load_piece
from narm_dist.data.popularity import Popularity
from narm_dist.objectives.negatives import Sampler
from narm_dist.parallel.table import Table
from narm_dist.records import Batch, Histories
from narm_dist.training.batcher import Batcher
from narm_dist.training.schedule import Epoch

BURST = 16

# Loads pieces, and yields them in order, working ahead.
Reader = Callable[[Iterator[Piece]], Generator[Histories, None, None]]
Step = tuple[int, tuple[Batch, ...]]  # the targets of all workers, and this worker's batches


def read_in_threads(pieces: Iterator[Piece]) -> Generator[Histories, None, None]:
    """Keeps two pieces ready for every stream, since at an epoch's start all of them need a new one."""
    pool = ThreadPoolExecutor(max(1, min(4, torch.get_num_threads() // 2)))
    loading: deque[Future[Histories]] = deque()
    streams = set()
    try:
        for piece in pieces:
            loading.append(pool.submit(load_piece, piece))
            streams.add(piece.stream)
            if len(loading) > 2 * len(streams):
                yield loading.popleft().result()
        while loading:
            yield loading.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def built_ahead(steps: Iterator[Step]) -> Generator[Step, None, None]:
    """Builds and routes the next steps' batches in a thread, while this step computes."""
    with ThreadPoolExecutor(1) as pool:
        coming = deque(pool.submit(next, steps, None) for _ in range(2))
        while (step := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, steps, None))
            yield step


class Feed:
    def __init__(
        self, epochs: Sequence[Epoch], table: Table, popularity: Popularity, passes: int, read: Reader
    ) -> None:
        self.popularity, self.group = popularity, table.group.routing or table.group
        group, streams = table.group, epochs[0].plan.streams
        # Each pass of gradient accumulation takes a share of the streams, just as another worker would.
        shares = group.size * passes
        self.shares = [range(group.rank + n * group.size, streams, shares) for n in range(passes)]
        self.batch = Batcher(table, -(-streams // shares) * max(epoch.plan.quota for epoch in epochs))
        own = range(group.rank, streams, group.size)
        self.loaded = read(piece for epoch in epochs for piece in epoch.plan.pieces(own))

    def steps(self, epoch: Epoch) -> Generator[Step, None, None]:
        """Take the epochs in order."""
        # A step leaves a CPU's caches cold, so building several batches in a row costs far less for each.
        steps, burst = self._steps(epoch), BURST if self.group.device.type == "cpu" else 1
        while built := list(islice(steps, burst)):
            yield from built

    def _steps(self, epoch: Epoch) -> Iterator[Step]:
        plan, sampler = epoch.plan, Sampler(epoch.turns[0].loss, self.popularity)
        for step, (targets, shares) in enumerate(plan.deal(self.shares, self.loaded), plan.first_step):
            in_batch = self._all_targets(shares, plan.sizes(step)) if sampler.in_batch else None
            negatives = sampler.draw(plan.step_seed(step), in_batch, plan.streams * plan.quota)
            batches = (
                self.batch(share, sampler, negatives, 1 / targets, epoch.pace(step)) for share in shares
            )
            yield targets, tuple(batches)

    def _all_targets(self, shares: list[Histories], by_stream: list[int]) -> np.ndarray:
        """A collective. Sorted, so that sums over them do not depend on the worker count."""
        own, workers = np.concatenate([share.targets for share in shares]), self.group.size
        sizes = [sum(by_stream[rank::workers]) for rank in range(workers)]
        return np.sort(self.group.gather(torch.from_numpy(own), sizes).numpy())

    def close(self) -> None:
        self.loaded.close()
