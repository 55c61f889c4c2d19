"""HGRU4Rec (Quadrana et al., RecSys 2017): a GRU over a user's sessions starts the GRU over each one's clicks."""

import torch
from torch import Tensor, nn

from narm_dist.config import ModelConfig
from narm_dist.encoders.decoder import Decoder
from narm_dist.encoders.encoder import Encoder, Prediction
from narm_dist.kernels.dropout import dropout
from narm_dist.kernels.gru import in_steps
from narm_dist.kernels.rows import take_rows
from narm_dist.records import Windows


class HierarchicalGru(Encoder):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        hidden, self.feeds_all = config.hidden, config.user_state == "all"
        self.session = nn.GRUCell(config.embedding + hidden * self.feeds_all, hidden)
        self.user = nn.GRUCell(hidden, hidden)
        self.start = nn.Linear(hidden, hidden)
        self.decoder = Decoder(config, hidden)
        # The session's state, the user's, and 1 once there has been a click.
        self.parts = [hidden, hidden, 1]
        self.carried_width = sum(self.parts)

    def predict(self, vectors: Tensor, windows: Windows, carried: Tensor | None) -> Prediction:
        assert windows.opens is not None
        by_step, counts = in_steps(windows)
        state = vectors.new_zeros(len(windows.starts), self.carried_width) if carried is None else carried
        steps = (
            field.split(counts.tolist())
            for field in (take_rows(self.embedded(vectors), by_step), windows.opens[by_step])
        )
        states = [
            state := self.advance(state[: len(inputs)], inputs, opens)
            for inputs, opens in zip(*steps, strict=True)
        ]
        last = take_rows(torch.cat(states), by_step.argsort()[windows.at])
        top = dropout(last[:, : self.config.hidden], self.config.hidden_dropout, self.training)
        return Prediction(self.decoder(top), carried=None if carried is None else last.detach())

    def advance(self, state: Tensor, inputs: Tensor, opens: Tensor) -> Tensor:
        """One click. The user's state takes in a session only as the next opens, so that it gets a gradient."""
        session, user, begun = state.split(self.parts, 1)
        opening = ((opens > 0) | (begun[:, 0] == 0)).nonzero()[:, 0]
        ended, known = take_rows(session, opening), take_rows(user, opening)
        renewed = self.user(ended, known).float() * begun[opening]
        start = self.start(dropout(renewed, self.config.hidden_dropout, self.training)).tanh()
        session, user = session.index_copy(0, opening, start.float()), user.index_copy(0, opening, renewed)
        session = self.session(torch.cat([inputs, user], 1) if self.feeds_all else inputs, session)
        return torch.cat([session.float(), user, torch.ones_like(begun)], 1)
