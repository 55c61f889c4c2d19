"""From a network's state to its query, and from a table row to the vector that the query meets.

A row holds the item's embedding, then any separate output weights, then any bias.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from narm_dist.config import ModelConfig
from narm_dist.kernels.length import with_length


class Decoder(nn.Module):
    def __init__(self, config: ModelConfig, context: int) -> None:
        super().__init__()
        separate = config.decoder == "fully-connected"
        self.cosine_scale, self.biased = config.cosine_scale, separate or config.item_bias
        self.first, self.last = (
            (config.embedding, config.embedding + context) if separate else (0, config.embedding)
        )
        self.row_width = self.last + self.biased
        self.query_width = self.row_width - self.first
        # The bilinear form projects the query, not the items.
        self.weight = (
            nn.Linear(context, config.embedding, bias=False).weight if config.decoder == "bilinear" else None
        )

    def forward(self, context: Tensor, added: Tensor | None = None) -> Tensor:
        queries = context if self.weight is None else functional.linear(context, self.weight)
        queries = (queries if added is None else queries + added).float()
        if self.cosine_scale:
            queries = with_length(queries, self.cosine_scale)
        return functional.pad(queries, (0, 1), value=1.0) if self.biased else queries

    def outputs(self, vectors: Tensor) -> Tensor:
        if not self.cosine_scale:
            return columns(vectors, self.first, self.row_width)
        directions = with_length(columns(vectors, self.first, self.last), 1)
        return (
            torch.cat([directions, vectors[:, self.last : self.row_width]], 1) if self.biased else directions
        )


def columns(matrix: Tensor, start: int, stop: int) -> Tensor:
    """A slice of everything would still cost a copy on the way back."""
    return matrix if stop - start == matrix.shape[1] else matrix[:, start:stop]
