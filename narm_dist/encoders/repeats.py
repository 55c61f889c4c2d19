"""Whether the next click goes back to an item of the history, and to which.

Pair arrays are [P, L], as in `kernels.attention`. An item that the history holds twice counts at its later click.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from narm_dist.encoders.encoder import Repeats
from narm_dist.kernels.attention import energies, looking_back
from narm_dist.kernels.rows import take_rows
from narm_dist.kernels.softmax import LOWEST
from narm_dist.records import Windows

WIDTH = 16  # of the layer that compares two states
PACE = (
    4  # Adam moves a weight by about its learning rate a step, which is slow for one that is itself a logit
)


class Recurrences(NamedTuple):
    since: Tensor  # [P] how many clicks back this item last occurred in its window; 0 if it did not
    follower: Tensor  # [P] the row that came next that time, or -1
    rows: Tensor  # [P, L] as in `Repeats`
    log_counts: Tensor  # [P, L] of the clicks on that item in the window so far

    @classmethod
    def of(cls, windows: Windows, history: int) -> "Recurrences":
        rows, back = windows.rows, torch.arange(history, dtype=torch.int32, device=windows.rows.device)
        earlier = looking_back(rows, history)
        same = (earlier == rows[:, None]) & (back > 0) & (back <= windows.depth[:, None])
        since = same.max(1).indices  # the first of equals
        # A first occurrence writes to a spare place at the end, so no shape depends on the data.
        repeated = torch.where(since > 0, torch.arange(len(rows), device=rows.device) - since, len(rows))
        until = since.new_full((len(rows) + 1,), history).scatter_(0, repeated, since)[:-1].int()
        latest = (looking_back(until, history) > back) & (back < windows.span[:, None])
        follower = torch.cat([rows, rows.new_full((2,), -1)])[repeated + 1]
        log_counts = looking_back(same.sum(1, dtype=torch.float32).log1p_(), history)
        return cls(since, follower, earlier.masked_fill(~latest, -1), log_counts)


class RepeatHead(nn.Module):
    def __init__(self, embedding: int, hidden: int, context: int, history: int) -> None:
        super().__init__()
        self.marks = nn.Parameter(torch.zeros(history, embedding))  # tell the GRU that a click is a return
        self.projections = nn.Linear(hidden, 2 * WIDTH)
        self.vector = nn.Parameter(torch.empty(WIDTH).uniform_(-2 / WIDTH**0.5, 2 / WIDTH**0.5))
        self.recency = nn.Parameter(torch.zeros(history))
        # From the context, the pull of: any repeat, the last click, the one before it, a high score, a high
        # count, and the item that followed the last click's item the time before.
        self.pulls = nn.Linear(context, 6)
        nn.init.zeros_(self.pulls.weight)
        nn.init.zeros_(self.pulls.bias)

    def marked(self, inputs: Tensor, recurrences: Recurrences) -> Tensor:
        return inputs + take_rows(self.marks, recurrences.since)

    def forward(
        self, states: Tensor, context: Tensor, scores: Tensor, recurrences: Recurrences, windows: Windows
    ) -> Repeats:
        """All arguments are by position. `scores` are those that the other head gives to the history's items."""
        history, pulls, rows = len(self.recency), self.pulls(context).float(), recurrences.rows
        logits = energies(self.projections(states).unflatten(1, (2, -1)), self.vector, windows.span, history)
        logits = logits + PACE * self.recency + pulls[:, :1] + functional.pad(pulls[:, 1:3], (0, history - 2))
        signs = scores, recurrences.log_counts, rows == recurrences.follower[:, None]
        for pull, sign in zip(pulls[:, 3:].split(1, 1), signs, strict=True):
            logits = logits.addcmul(pull, sign.float())
        rows = rows.index_select(0, windows.at)
        return Repeats(rows, take_rows(logits, windows.at).masked_fill(rows < 0, LOWEST))
