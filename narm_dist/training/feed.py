"""Turns the epoch plan into this worker's batches, on the host."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from narm_dist.data.plan import Piece, load_piece
from narm_dist.data.windows import lay_out
from narm_dist.objectives.objective import Objective
from narm_dist.parallel.table import Table
from narm_dist.records import Batch, Histories
from narm_dist.training.schedule import Epoch

# Loads pieces for a given history length, and yields them in order, working ahead.
Reader = Callable[[Iterator[Piece], int], Generator[Histories, None, None]]
Step = tuple[int, tuple[Batch, ...]]  # the targets of all workers, and this worker's batches


def read_in_threads(pieces: Iterator[Piece], history: int) -> Generator[Histories, None, None]:
    """Keeps two pieces ready for every stream, since at an epoch's start all of them need a new one."""
    pool = ThreadPoolExecutor(max(1, min(4, torch.get_num_threads() // 2)))
    loading: deque[Future[Histories]] = deque()
    streams = set()
    try:
        for piece in pieces:
            loading.append(pool.submit(load_piece, piece, history))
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


@dataclass
class Batcher:
    """Makes batches of one size, which all workers share."""

    table: Table
    targets: int
    positions: int = 0

    def __call__(self, histories: Histories, negatives: np.ndarray, weight: float, pace: float) -> Batch:
        clicks, windows = lay_out(histories, self.targets, self.positions)
        if self.table.group.device.type == "cuda" and len(clicks) > self.positions:
            # Shapes only grow, and by enough that a new CUDA graph is seldom needed.
            self.positions = -(-int(1.03 * len(clicks)) // 128) * 128
            clicks, windows = lay_out(histories, self.targets, self.positions)
        padding = np.zeros(self.targets - histories.size, np.int32)
        rows = np.concatenate([clicks, histories.targets, padding, negatives])
        weights = np.zeros(self.targets, np.float32)
        weights[: histories.size] = weight
        return Batch(
            windows, self.table.route(rows), rows[len(clicks) :], weights, np.array([pace], np.float32)
        )


class Feed:
    def __init__(
        self,
        epochs: Sequence[Epoch],
        table: Table,
        objective: Objective,
        history: int,
        passes: int,
        read: Reader,
    ) -> None:
        self.objective = objective
        group, streams = table.group, epochs[0].plan.streams
        # Each pass of gradient accumulation takes a share of the streams, just as another worker would.
        shares = group.size * passes
        self.shares = [range(group.rank + n * group.size, streams, shares) for n in range(passes)]
        self.batch = Batcher(table, -(-streams // shares) * max(epoch.plan.quota for epoch in epochs))
        own = range(group.rank, streams, group.size)
        self.loaded = read((piece for epoch in epochs for piece in epoch.plan.pieces(own)), history)

    def steps(self, epoch: Epoch) -> Generator[Step, None, None]:
        """Take the epochs in order."""
        plan = epoch.plan
        for step, (targets, shares) in enumerate(plan.deal(self.shares, self.loaded), plan.first_step):
            negatives = self.objective.negatives(plan.step_seed(step))
            yield (
                targets,
                tuple(self.batch(share, negatives, 1 / targets, epoch.pace(step)) for share in shares),
            )

    def close(self) -> None:
        self.loaded.close()
