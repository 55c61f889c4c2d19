"""What the loop, the losses and the scorer need from a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder, columns
from narm_dist.kernels.dropout import dropout
from narm_dist.kernels.length import with_length
from narm_dist.records import Windows


class Repeats(NamedTuple):
    """[T, L], from the last click backwards. Turning to any new item has the logit 0."""

    rows: Tensor  # -1 where there is no click, or a later one on the same item
    logits: Tensor  # LOWEST there


class Prediction(NamedTuple):
    queries: Tensor  # [T, Q] fp32
    repeats: Repeats | None = None  # from a model that scores the history's own items apart
    carried: Tensor | None = None  # [T, carried_width] to go on from, if the windows were given such states


class Focus(NamedTuple):
    """Which of a network's two parts an update trains. A network of one part ignores it."""

    part: int | None = None  # None for both
    alone: bool = False  # the other part does not even run


class Encoder(nn.Module, ABC):
    """Item vectors in, one query per target out. It knows nothing of workers, and owns nothing the size of
    the catalogue. An item's score is its output vector's dot product with the query."""

    decoder: Decoder
    carried_width = 0  # of the state that a lane keeps between steps
    feature_width = 0  # of the last columns of a table row, which hold the item's features and never change
    training_dtype = torch.float32  # of matrix products while training on a GPU; predictions are always fp32
    focus = Focus()  # while training

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def width(self) -> int:
        """Of a table row."""
        return self.decoder.row_width + self.feature_width

    @property
    def served(self) -> "Encoder":
        """The part that makes predictions. Its columns of the table come first."""
        return self

    @abstractmethod
    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        """From the [P, width] table rows of the clicks, and any [S, carried_width] states that windows start in."""

    def outputs(self, vectors: Tensor) -> Tensor:
        """[N, width] table rows to [N, Q] output vectors, each from its own row alone."""
        return self.decoder.outputs(vectors)

    def forward(self, vectors: Tensor, windows: Windows, carried: Tensor | None = None) -> Prediction:
        # Autocast starts in here because DeepSpeed turns off any that is open when its engine is called.
        mixed = self.training and vectors.is_cuda and self.training_dtype != torch.float32
        with torch.autocast(vectors.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False):
            return self.predict(vectors, windows, carried)

    def embedded(self, vectors: Tensor) -> Tensor:
        """The clicks' embeddings, as a network takes them in."""
        embeddings = columns(vectors, 0, self.config.embedding)
        if self.config.unit_inputs:
            embeddings = with_length(embeddings, 1)
        return dropout(embeddings, self.config.embedding_dropout, self.training)
