"""Dropout. On a CPU torch's own takes an eighth of a training step, nearly all of it drawing the mask."""

import torch
from torch import Tensor

from narm_dist.kernels.cpu.random import dropout_mask


def dropout(values: Tensor, share: float, training: bool) -> Tensor:
    if not (training and share):
        return values
    if not values.is_cpu:
        return torch.nn.functional.dropout(values, share)
    return values * dropout_mask(values.shape, share, seed=int(torch.randint(1 << 62, ())))
