"""GRU4Rec's ranking losses, on a step's negatives. `kernels.ranking` has their formulas."""

from torch import Tensor

from narm_dist.kernels.ranking import Ranking, ranking_gradients
from narm_dist.objectives.scores import in_parts, rivals
from narm_dist.records import Batch


def ranking_loss(ranking: Ranking, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
    def part(own: slice, positives: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return ranking_gradients(ranking, positives, scores, rivals(batch, own))

    return in_parts(part, queries, candidates, batch.weights)
