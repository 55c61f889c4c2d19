"""Scorers that count instead of learning, one method a file."""

from narm_dist.baselines.baseline import Baseline
from narm_dist.baselines.index import Index
from narm_dist.baselines.item_knn import ItemKnn
from narm_dist.baselines.pop import Pop, SessionPop
from narm_dist.baselines.session_knn import SessionKnn
from narm_dist.config import BaselineConfig
from narm_dist.parallel.group import Group

METHODS: dict[str, type[Baseline]] = {
    "pop": Pop,
    "s-pop": SessionPop,
    "item-knn": ItemKnn,
    "session-knn": SessionKnn,
}


def build_baseline(config: BaselineConfig, index: Index, group: Group) -> Baseline:
    return METHODS[config.kind](config, index, group)
