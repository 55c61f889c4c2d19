"""GRU4Rec (Hidasi et al., ICLR 2016 and CIKM 2018): layers of GRUs, whose last state is the query."""

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.kernels.dropout import dropout
from narm_dist.kernels.gru import gru_states
from narm_dist.kernels.rows import take_rows
from narm_dist.records import Windows


class Gru4Rec(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.stack, self.decoder = GruStack(config.embedding, config), Decoder(config, config.hidden)
        self.carried_width = config.layers * config.hidden

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        top, carried = self.stack(self.embedded(vectors), windows, carried)
        return Prediction(self.decoder(top), carried=carried)


class GruStack(nn.Module):
    def __init__(self, inputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.hidden, self.share_dropped = config.hidden, config.hidden_dropout
        widths = [inputs] + [config.hidden] * (config.layers - 1)
        self.layers = nn.ModuleList(nn.GRU(width, config.hidden) for width in widths)

    def forward(
        self, inputs: Tensor, windows: Windows, carried: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """For each history the top layer's state, after dropout; and, to carry on, every layer's without it."""
        firsts, lasts = [None] * len(self.layers) if carried is None else carried.split(self.hidden, 1), []
        for layer, first in zip(self.layers, firsts, strict=True):
            assert isinstance(layer, nn.GRU)
            states = gru_states(layer, inputs, windows, first)
            inputs = dropout(states, self.share_dropped, self.training)
            if carried is not None:
                lasts.append(states.detach().index_select(0, windows.at))
        return take_rows(inputs, windows.at), torch.cat(lasts, 1) if lasts else None
