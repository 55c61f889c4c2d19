"""What the training step needs from a loss."""

from typing import Protocol

import numpy as np
from torch import Tensor

from narm_dist.records import Batch


class Objective(Protocol):
    def negatives(self, seed: tuple[int, ...]) -> np.ndarray:
        """The table rows that a step scores beside its targets; the same on every worker."""

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        """This worker's part of the step's loss. `candidates` holds the output vectors of `batch.candidates`."""
