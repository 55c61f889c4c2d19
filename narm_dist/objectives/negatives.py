"""The items that a step scores beside its targets. They are the same on every worker."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from narm_dist.config import LossConfig
from narm_dist.data.popularity import Popularity
from narm_dist.kernels.softmax import LOWEST


class Negatives(NamedTuple):
    rows: np.ndarray
    bias: np.ndarray  # as in `Batch`


@dataclass(frozen=True)
class Sampler:
    """Draws by clicks to a power, and corrects each score by the log of how often its item comes up (logQ).

    For a sample alone that is its expected count, which makes the softmax's normaliser an unbiased estimate of the
    full one. With in-batch negatives it is GRU4Rec's: the log of an item's clicks for every target, the
    query's own too, and the power times that for the sample.
    """

    config: LossConfig
    popularity: Popularity

    @property
    def samples(self) -> bool:
        return self.config.kind not in ("full", "cosine")

    @property
    def in_batch(self) -> bool:
        return self.samples and self.config.in_batch

    def draw(self, seed: tuple[int, ...], targets: np.ndarray | None = None, slots: int = 0) -> Negatives:
        """With in-batch negatives it needs the step's `targets` on all workers, which it pads to `slots`."""
        count = int(self.config.negatives) * self.samples
        rows = self.popularity.draw(count, np.random.default_rng(seed))
        if targets is None:
            expected = count * self.popularity.chance[self.popularity.run_of(rows)]
            return Negatives(rows, -np.log(expected).astype(np.float32))
        padding = np.zeros(slots - len(targets), np.int32)
        biases = (
            self.correction(targets),
            padding + LOWEST,
            self.config.popularity_power * self.correction(rows),
        )
        return Negatives(np.concatenate([targets, padding, rows]), np.concatenate(biases, dtype=np.float32))

    def correction(self, rows: np.ndarray) -> np.ndarray:
        return -np.log(self.popularity.clicks[self.popularity.run_of(rows)]).astype(np.float32)
