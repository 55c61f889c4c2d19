"""A run's test: its model beside baselines that cost next to nothing, for scale."""

from narm_dist.baselines import Index, build_baseline
from narm_dist.config import Config, load_config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.assembly import read_index
from narm_dist.evaluation.cases import Between
from narm_dist.evaluation.comparison import Assessment, Part, compare
from narm_dist.evaluation.scorer import Scorer

SMALL = 2_000_000  # training targets that are indexed in about a second


def compare_on_test(
    config: Config, dataset: Dataset, scorer: Scorer, between: Between
) -> dict[str, Assessment]:
    """By name, the model first. A collective.

    POP and S-POP take their order from the vocabulary, and read no session. Item-kNN joins them only on small data
    and a lone worker, since no worker of a group may hold a whole data set.
    """
    group, scorers = scorer.group, {"model": scorer}
    for name in ("pop", "s-pop"):
        scorers[name] = build_baseline(load_config(name).baseline, Index.in_row_order(scorer.items), group)
    if group.size == 1 and dataset.targets("train") <= SMALL:
        nearest = load_config("item-knn")
        index = read_index(nearest, dataset, config.learns_through)
        assert index is not None
        scorers["item-knn"] = build_baseline(nearest.baseline, index, group)
    sessions = read_split(dataset, "test", group.rank, group.size, scorer.reading.columns)
    parts = (Part(part, [part] * len(scorers)) for part in sessions)
    return dict(
        zip(scorers, compare(list(scorers.values()), parts, config.evaluation.cutoffs, between), strict=True)
    )
