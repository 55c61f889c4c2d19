"""What the loop, the losses and the scorer need from a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from narm_dist.records import Windows


class Repeats(NamedTuple):
    """[T, L], from the last click backwards. Turning to any new item has the logit 0."""

    rows: Tensor  # -1 where there is no click, or a later one on the same item
    logits: Tensor  # LOWEST there


class Prediction(NamedTuple):
    queries: Tensor  # [T, Q] fp32
    repeats: Repeats | None = None  # from a model that scores the history's own items apart


class Encoder(nn.Module, ABC):
    """Item vectors in, one query per target out. It knows nothing of workers, and owns nothing the size of
    the catalogue. An item's score is its output vector's dot product with the query."""

    width: int  # of a table row
    history: int  # the most clicks that a prediction reads
    training_dtype = torch.float32  # of matrix products while training on a GPU; predictions are always fp32

    @abstractmethod
    def predict(self, vectors: Tensor, windows: Windows) -> Prediction:
        """From the [P, width] table rows of the clicks."""

    @abstractmethod
    def outputs(self, vectors: Tensor) -> Tensor:
        """[N, width] table rows to [N, Q] output vectors, each from its own row alone."""

    def forward(self, vectors: Tensor, windows: Windows) -> Prediction:
        # Autocast starts in here because DeepSpeed turns off any that is open when its engine is called.
        mixed = self.training and vectors.is_cuda and self.training_dtype != torch.float32
        with torch.autocast(vectors.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            return self.predict(vectors, windows)
