"""What the loop, the losses and the scorer need from a model."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from narm_dist.records import Windows


class Encoder(nn.Module, ABC):
    """Item vectors in, one query per target out. It knows nothing of workers, and owns nothing the size of
    the catalogue. An item's score is its output vector's dot product with the query."""

    width: int  # of a table row
    history: int  # the most clicks that a prediction reads
    training_dtype = torch.float32  # of matrix products while training on a GPU; predictions are always fp32

    @abstractmethod
    def queries(self, vectors: Tensor, windows: Windows) -> Tensor:
        """[P, width] table rows to [T, Q] queries."""

    @abstractmethod
    def outputs(self, vectors: Tensor) -> Tensor:
        """[N, width] table rows to [N, Q] output vectors, each from its own row alone."""

    def forward(self, vectors: Tensor, windows: Windows) -> Tensor:
        # Autocast starts in here because DeepSpeed turns off any that is open when its engine is called.
        mixed = self.training and vectors.is_cuda and self.training_dtype != torch.float32
        with torch.autocast(vectors.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            return self.queries(vectors, windows).float()
