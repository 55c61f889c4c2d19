"""Matrix factorisation for sessions: the mean of the clicked items' factors. Over one click, that is FPMC."""

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.kernels.attention import pool
from narm_dist.kernels.rows import take_rows
from narm_dist.records import Windows


class MeanOfClicks(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.scale = nn.Parameter(
            torch.ones(config.embedding)
        )  # of each factor; an engine needs a dense weight
        self.decoder = Decoder(config, config.embedding)

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        weights = (1 / windows.span.clamp(min=1))[:, None].repeat(1, self.config.history)
        means = pool(weights, self.embedded(vectors), windows.span)
        return Prediction(self.decoder(take_rows(means, windows.at) * self.scale))
