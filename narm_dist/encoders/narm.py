"""NARM (Li et al., CIKM 2017): a GRU over the clicks, with attention over its states."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from narm_dist.config import ModelConfig
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.encoders.repeats import Recurrences, RepeatHead
from narm_dist.kernels.attention import energies, pool, similarities
from narm_dist.kernels.dropout import dropout
from narm_dist.kernels.gru import gru_states
from narm_dist.kernels.length import with_length
from narm_dist.kernels.rows import take_rows
from narm_dist.records import Windows


class Narm(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.history = config, config.history
        self.bilinear, self.attends = config.decoder == "bilinear", config.form != "global"
        context = config.hidden * (2 if config.form == "hybrid" else 1)
        # The fully connected decoder's weights and bias for an item follow its embedding in the same row.
        self.width = config.embedding + (0 if self.bilinear else context + 1)

        self.gru = nn.GRU(config.embedding, config.hidden)
        if self.attends:
            self.projections = nn.Linear(config.hidden, 2 * config.hidden, bias=False)  # A1 above A2
            self.vector = nn.Parameter(torch.empty(config.hidden).uniform_(-1, 1) / config.hidden**0.5)
            self.recency = nn.Parameter(torch.zeros(config.history)) if config.recency else None
        if self.bilinear:
            # B projects the query, not the items.
            self.decoder = nn.Linear(context, config.embedding, bias=False)
        self.repeats = (
            RepeatHead(config.embedding, config.hidden, context, config.history) if config.repeats else None
        )

    def predict(self, vectors: Tensor, windows: Windows) -> Prediction:
        config = self.config
        embeddings = vectors if self.bilinear else vectors[:, : config.embedding]
        if config.unit_inputs:
            embeddings = with_length(embeddings, 1)
        marked = inputs = dropout(embeddings, config.embedding_dropout, self.training)
        if self.repeats is not None:
            recurrences = Recurrences.of(windows, self.history)
            marked = self.repeats.marked(inputs, recurrences)
        context = states = gru_states(self.gru, marked, windows)
        if self.attends:
            weights = self.attention(states, windows.span)
            local = pool(weights, states, windows.span)
            context = local if config.form == "local" else torch.cat([states, local], 1)
        dropped = dropout(context, config.hidden_dropout, self.training)
        queries = self.decoder(dropped) if self.bilinear else functional.pad(dropped, (0, 1), value=1.0)
        if config.direct and self.attends and self.bilinear:
            queries = queries + pool(weights, inputs, windows.span)
        queries = (
            with_length(queries.float(), config.cosine_scale) if config.cosine_scale else queries.float()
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

    def outputs(self, vectors: Tensor) -> Tensor:
        vectors = vectors if self.bilinear else vectors[:, self.config.embedding :]
        return with_length(vectors, 1) if self.config.cosine_scale else vectors
