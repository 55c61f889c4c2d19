"""NARM as it is usually written: `nn.GRU`, one padded row for each prefix, dense logits and Adam."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.measuring import seconds_each
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.data.histories import every_prefix, join
from narm_dist.records import Reading

EMBEDDING, HIDDEN, HISTORY = 50, 100, 19


class UsualNarm(nn.Module):
    def __init__(self, items: int, tuned: bool) -> None:
        super().__init__()
        self.tuned = tuned
        self.table, self.gru = nn.Embedding(items, EMBEDDING), nn.GRU(EMBEDDING, HIDDEN, batch_first=True)
        self.a1, self.a2 = nn.Linear(HIDDEN, HIDDEN, bias=False), nn.Linear(HIDDEN, HIDDEN, bias=False)
        self.v, self.b = nn.Linear(HIDDEN, 1, bias=False), nn.Linear(2 * HIDDEN, EMBEDDING, bias=False)

    def forward(self, prefixes: Tensor, lengths: Tensor) -> Tensor:
        states = self.gru(nn.functional.dropout(self.table(prefixes), 0.25))[0]
        last = states[torch.arange(len(lengths), device=lengths.device), lengths - 1]
        real = torch.arange(HISTORY, device=lengths.device) < lengths[:, None]
        alpha = self.v(torch.sigmoid(self.a1(last)[:, None] + self.a2(states))) * real[:, :, None]
        context = nn.functional.dropout(torch.cat([last, (alpha * states).sum(1)], 1), 0.5)
        if self.tuned:
            return self.b(context) @ self.table.weight.T
        return context @ (self.table.weight @ self.b.weight).T


def usual_speed(dataset: Dataset, batch_size: int, tuned: bool = False) -> float:
    """Targets a second on the GPU, with the batches already there.

    The usual port, RecBole's too, runs in fp32 and projects the catalogue. `tuned` uses bf16 and projects the query.
    """
    histories = join([every_prefix(sessions, Reading(HISTORY)) for sessions in read_split(dataset, "train")])
    places = (histories.end - histories.span)[:, None] + np.minimum(
        np.arange(HISTORY), histories.span[:, None] - 1
    )
    order = torch.randperm(histories.size)[: histories.size // batch_size * batch_size]
    columns = histories.clicks[places], histories.span, histories.targets
    batches = itertools.cycle(
        list(
            zip(
                *(torch.tensor(column)[order].long().cuda().split(batch_size) for column in columns),
                strict=True,
            )
        )
    )
    model = UsualNarm(dataset.known_items("validation"), tuned).cuda()
    adam = torch.optim.Adam(model.parameters())

    def step() -> None:
        prefixes, lengths, targets = next(batches)
        adam.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=tuned):
            loss = nn.functional.cross_entropy(model(prefixes, lengths), targets)
        loss.backward()
        adam.step()

    step()
    return batch_size / seconds_each(step, max(10, min(100, 400_000 // batch_size)))
