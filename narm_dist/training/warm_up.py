"""Compiles the CPU kernels before the clock starts. That takes seconds once; later runs load Numba's cache."""

import numpy as np
import torch

from narm_dist.config import Config
from narm_dist.data.histories import every_prefix
from narm_dist.data.popularity import Popularity
from narm_dist.data.sessions import Sessions
from narm_dist.objectives.negatives import Sampler
from narm_dist.parallel.group import Group
from narm_dist.training.batcher import Batcher
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.regimen import closing_turns


def warm_up(config: Config) -> None:
    """One step of a throwaway model with the same settings, on a catalogue of four items."""
    learner = Learner(
        config, Popularity.from_runs(np.array([0, 4]), np.ones(1), 0), Group(torch.device("cpu"))
    )
    sessions = Sessions(np.arange(4, dtype=np.int32), np.array([0, 4], np.int32))
    histories, turn = every_prefix(sessions, config.model.reading), closing_turns(config)[0]
    sampler = Sampler(turn.loss, learner.popularity)
    negatives = sampler.draw((0,), histories.targets if sampler.in_batch else None, histories.size)
    batch = Batcher(learner.table, histories.size)(histories, sampler, negatives, 1, 1)
    launcher(learner)((batch,), turn)
