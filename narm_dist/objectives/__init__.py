"""Losses: queries, a batch and the table in, one number out."""

from functools import partial

import torch

from narm_dist.config import LossConfig
from narm_dist.objectives.cosine import cosine_loss
from narm_dist.objectives.distillation import distilled_loss
from narm_dist.objectives.objective import Objective
from narm_dist.objectives.ranking import RankingLoss
from narm_dist.objectives.softmax import FullSoftmax, sampled_softmax


def build_objective(
    config: LossConfig, cosine_scale: float, full: FullSoftmax, dtype: torch.dtype
) -> Objective:
    if config.is_ranking:
        return RankingLoss(config, cosine_scale)
    if config.teacher:
        return partial(distilled_loss, config.teacher)
    if config.kind == "sampled":
        return partial(sampled_softmax, dtype)
    return cosine_loss if config.kind == "cosine" else full
