"""Cross-entropy between going back to each item of the history, and turning to a new one."""

import torch
from torch import Tensor
from torch.nn import functional

from narm_dist.records import Batch


def repeat_loss(rows: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    """This worker's part of the step's loss. `rows` and `logits` are those of an encoder's `Repeats`."""
    hits = rows == batch.candidates[: len(rows), None]
    outcomes = torch.cat([hits, ~hits.any(1, keepdim=True)], 1)
    return -batch.weights @ (functional.pad(logits, (0, 1)).log_softmax(1) * outcomes).sum(1)
