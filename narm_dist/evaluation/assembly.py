"""Puts together the Scorer that a config describes: a network, a baseline, or both."""

from dataclasses import replace

from narm_dist.baselines import METHODS, Index, build_baseline
from narm_dist.config import Config
from narm_dist.data.dataset import Dataset, Split
from narm_dist.evaluation.hybrid import Hybrid
from narm_dist.evaluation.scorer import NeuralScorer, Scorer
from narm_dist.parallel.group import Group

# What `auto` stands for until validation data has chosen, and where there is too little of it.
UNTUNED = {"model.repeat_bias": -0.3, "hybrid.weight": 0.2}


def with_untuned(config: Config) -> Config:
    settings = config.flat()
    return config.changed({key: value for key, value in UNTUNED.items() if settings[key] == "auto"})


def assemble(config: Config, network: NeuralScorer | None, index: Index | None, group: Group) -> Scorer:
    config = with_untuned(config)
    if network is None:
        assert index is not None
        return build_baseline(config.baseline, index, group)
    network = replace(network, repeat_bias=float(config.model.repeat_bias))
    if index is None:
        return network
    return Hybrid(
        network,
        build_baseline(config.baseline, index, group),
        config.hybrid.form,
        float(config.hybrid.weight),
    )


def read_index(config: Config, dataset: Dataset, through: Split) -> Index | None:
    """What the config's baseline needs of the sessions up to that split; None if it has no baseline."""
    baseline = config.baseline
    if baseline.kind == "none":
        return None
    return Index.read(
        dataset, through, baseline.most_clicks * METHODS[baseline.kind].reads_sessions, baseline.history
    )
