"""NARM (Li et al., CIKM 2017): a GRU over the clicks, with attention over its states."""

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.encoders.repeats import Recurrences, RepeatHead
from narm_dist.kernels.attention import energies, pool, similarities
from narm_dist.kernels.dropout import dropout
from narm_dist.kernels.gru import gru_states
from narm_dist.kernels.rows import take_rows
from narm_dist.records import Windows


class Narm(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.attends, self.history = config.form != "global", config.history
        context = config.hidden * (2 if config.form == "hybrid" else 1)
        self.gru = nn.GRU(config.embedding, config.hidden)
        if self.attends:
            self.projections = nn.Linear(config.hidden, 2 * config.hidden, bias=False)  # A1 above A2
            self.vector = nn.Parameter(
                torch.empty(config.hidden).uniform_(-(bound := config.hidden**-0.5), bound)
            )
            self.recency = nn.Parameter(torch.zeros(config.history)) if config.recency else None
        self.decoder = Decoder(config, context)
        self.repeats = (
            RepeatHead(config.embedding, config.hidden, context, config.history) if config.repeats else None
        )

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        config = self.config
        marked = inputs = self.embedded(vectors)
        if self.repeats is not None:
            recurrences = Recurrences.of(windows, self.history)
            marked = self.repeats.marked(inputs, recurrences)
        context = states = gru_states(self.gru, marked, windows)
        if self.attends:
            weights = self.attention(states, windows.span)
            local = pool(weights, states, windows.span)
            context = local if config.form == "local" else torch.cat([states, local], 1)
        direct = config.direct and self.attends and config.decoder != "fully-connected"
        queries = self.decoder(
            dropout(context, config.hidden_dropout, self.training),
            pool(weights, inputs, windows.span) if direct else None,
        )
        if self.repeats is None:
            return Prediction(take_rows(queries, windows.at))
        scores = similarities(queries, self.outputs(vectors.detach()), windows.span, self.history)
        repeats = self.repeats(states, context, scores, recurrences, windows)
        return Prediction(take_rows(queries, windows.at), repeats)

    def attention(self, states: Tensor, span: Tensor) -> Tensor:
        """[P, history] weights, of the click at each position and of those before it."""
        weights = energies(self.projections(states).unflatten(1, (2, -1)), self.vector, span, self.history)
        if self.recency is not None:
            weights = weights + self.recency
        if self.config.attention == "raw":
            return weights
        beyond = torch.arange(self.history, device=span.device) >= span[:, None]
        return weights.masked_fill(beyond, -1e30).softmax(1)
