"""The settings that validation data chooses once the epochs are over, before the catch-up learns from it."""

from collections.abc import Sequence

from narm_dist.baselines import Index
from narm_dist.config import Config
from narm_dist.data.blocks import read_split
from narm_dist.data.dataset import Dataset
from narm_dist.evaluation.assembly import UNTUNED, assemble
from narm_dist.evaluation.cases import Between
from narm_dist.evaluation.hybrid import Hybrid
from narm_dist.evaluation.metrics import gains
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.evaluation.trials import best_value
from narm_dist.training.choices import Chosen, with_choices

REPEAT_BIASES = (UNTUNED["model.repeat_bias"], -2.5, -1.5, -0.8, 0.2, 0.7, 1.5)
MARGIN = 0.01  # a smaller gain is not worth pushing new items down the list, or repeats off it
WEIGHTS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
FEWEST_CASES, ENOUGH_CASES = 2000, 20_000  # to tell repeat biases apart


def tune(
    config: Config, dataset: Dataset, network: NeuralScorer, index: Index | None, between: Between
) -> Chosen:
    """A collective. `network` and `index` know the train split alone."""
    group, chosen = network.group, Chosen()
    cases = min(dataset.targets("validation"), int(config.evaluation.validation_cases))
    metric = f"{config.evaluation.best_by}@{max(config.evaluation.cutoffs)}"

    def choose(
        key: str, scorer: NeuralScorer | Hybrid, values: Sequence[float], most: int, margin: float
    ) -> None:
        gain = gains(config.evaluation.cutoffs)[metric]
        sessions = read_split(dataset, "validation", group.rank, group.size, network.reading.columns, most)
        value = best_value(scorer, scorer.dial, values, sessions, gain, between, margin)
        within = f"within {margin:.0%} of " * bool(margin and value == values[0])
        chosen[key] = {"value": value, "reason": f"{within}the best {metric} on validation"}

    if config.model.repeats and config.model.repeat_bias == "auto" and cases >= FEWEST_CASES:
        choose("model.repeat_bias", network, REPEAT_BIASES, min(cases, ENOUGH_CASES), MARGIN)
    scorer = assemble(with_choices(config, chosen), network, index, group)
    if isinstance(scorer, Hybrid) and config.hybrid.weight == "auto":
        choose("hybrid.weight", scorer, WEIGHTS, cases, 0)
    return chosen
