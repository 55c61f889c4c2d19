"""Parallel RNNs (Hidasi et al., RecSys 2016): GRUs on the clicked items' ids and on their fixed features.

Of two subnets, part 0 is the id's: its GRU, the embeddings, its output weights and the biases. Part 1 is the
features' GRU and its output weights. Output weights that both share learn in the turns of both.
"""

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.encoders.gru import GruStack
from narm_dist.kernels.dropout import dropout
from narm_dist.records import Windows


class ParallelRnn(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.feature_width = config.feature_width * config.reads_features
        ids, features = config.embedding, self.feature_width
        widths = {"id": [ids], "features": [features], "concatenated": [ids + features]}
        self.subnets = nn.ModuleList(GruStack(n, config) for n in widths.get(config.subnets, [ids, features]))
        self.has_two_outputs = config.subnets in ("parallel", "interaction")
        self.decoder = Decoder(config, config.hidden * (1 + self.has_two_outputs))
        self.carried_width = len(self.subnets) * config.layers * config.hidden

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        firsts = [None] * len(self.subnets) if carried is None else carried.chunk(len(self.subnets), 1)
        tops, lasts = [], []
        for part, (subnet, inputs, first) in enumerate(
            zip(self.subnets, self.inputs(vectors), firsts, strict=True)
        ):
            with torch.set_grad_enabled(torch.is_grad_enabled() and self.learns(part)):
                top, last = subnet(inputs, windows, first)
            tops.append(top if self.learns(part) or not self.focus.alone else torch.zeros_like(top))
            lasts.append(last)
        return Prediction(
            self.decoder(self.joined(*tops)), carried=None if carried is None else torch.cat(lasts, 1)
        )

    def inputs(self, vectors: Tensor) -> list[Tensor]:
        config = self.config
        if not config.reads_features:
            return [self.embedded(vectors)]
        # Scaled to elements of about 1, since they cannot grow by learning.
        features = vectors.detach()[:, -self.feature_width :] * self.feature_width**0.5
        features = dropout(features, config.embedding_dropout, self.training)
        if config.subnets == "features":
            return [features]
        both = [self.embedded(vectors), features]
        return both if config.has_two_subnets else [torch.cat(both, 1)]

    def joined(self, first: Tensor, second: Tensor | None = None) -> Tensor:
        if second is None:
            return first
        if self.config.subnets == "shared":
            return first + second
        return torch.cat([first, first * second if self.config.subnets == "interaction" else second], 1)

    def outputs(self, vectors: Tensor) -> Tensor:
        if self.has_two_outputs and not (self.learns(0) and self.learns(1)):
            first, second, last = (
                self.decoder.first,
                self.decoder.first + self.config.hidden,
                self.decoder.last,
            )
            parts = vectors.tensor_split([first, second, last], 1)
            owners = (0, 0, 1, 0)
            vectors = torch.cat(
                [p if self.learns(n) else p.detach() for p, n in zip(parts, owners, strict=True)], 1
            )
        return self.decoder.outputs(vectors)

    def learns(self, part: int) -> bool:
        return not self.training or self.focus.part in (None, part)
