"""Compiles the CPU kernels before the clock starts. That takes seconds once; later runs load Numba's cache."""

import numpy as np
import torch

from narm_dist.config import Config
from narm_dist.data.popularity import Popularity
from narm_dist.parallel.group import Group
from narm_dist.records import Histories
from narm_dist.training.feed import Batcher
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner


def warm_up(config: Config) -> None:
    """One step of a throwaway model with the same settings, on a catalogue of four items."""
    learner = Learner(
        config, Popularity.from_runs(np.array([0, 4]), np.ones(1), 0), Group(torch.device("cpu"))
    )
    clicks = np.arange(4, dtype=np.int32)
    histories = Histories(clicks, clicks[1:], np.ones(3, np.int32))
    batch = Batcher(learner.table, histories.size)(histories, learner.objective.negatives((0,)), 1, 1)
    launcher(learner)((batch,))
