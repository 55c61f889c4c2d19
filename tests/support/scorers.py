"""One small Scorer of every kind, with random weights."""

import numpy as np
import torch

from narm_dist.baselines import Index
from narm_dist.config import load_config
from narm_dist.encoders import build_encoder
from narm_dist.evaluation.assembly import assemble
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.parallel.group import Group
from narm_dist.parallel.table import Table
from tests.support.datasets import chain_sessions
from tests.support.tensors import sessions_of

ALONE = Group(torch.device("cpu"))
SIZES = {"model": {"embedding": 10, "hidden": 7, "history": 5}, "baseline.history": 6}
KINDS = {
    **{
        name: (name, {}) for name in ("narm", "narm-paper", "pop", "s-pop", "item-knn", "session-knn-recency")
    },
    **{
        form: ("hybrid", {"hybrid": {"form": form, "weight": 0.7}})
        for form in ("weighted", "switching", "cascading")
    },
}


def random_scorer(kind, items, group=ALONE, settings=None):
    preset, own = KINDS[kind]
    config, network, index = load_config(preset, SIZES).changed(own).changed(settings or {}), None, None
    if config.has_network:
        torch.manual_seed(0)
        encoder = build_encoder(config.model)
        for weights in encoder.parameters():
            torch.nn.init.normal_(weights, std=0.3)
        network = NeuralScorer(encoder.to(group.device), Table(items, encoder.width, group), items)
        network.table.initialise(0, 1)
    if config.baseline.kind != "none":
        index = Index.of(np.arange(items), sessions_of(chain_sessions(items, items)), config.baseline.history)
    return assemble(config, network, index, group)
