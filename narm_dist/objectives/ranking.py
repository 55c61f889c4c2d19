"""GRU4Rec's ranking losses, on a step's negatives. `kernels.ranking` has their formulas."""

from torch import Tensor

from narm_dist.config import LossConfig
from narm_dist.kernels.ranking import Ranking, ranking_gradients
from narm_dist.objectives.scores import in_parts, rivals
from narm_dist.records import Batch

# These losses expect scores that start near zero. At a softmax's scale of cosines their sigmoids are flat, and the
# squared scores swamp all else. So they see a cosine times this, and square the cosine itself.
COSINE_SCALE = 4


class RankingLoss:
    def __init__(self, config: LossConfig, cosine_scale: float) -> None:
        self.factor = COSINE_SCALE / cosine_scale if cosine_scale else 1
        unit = COSINE_SCALE if cosine_scale and not config.tanh else 1
        self.ranking = Ranking(config.kind, config.tanh, config.score_penalty, unit)

    def __call__(self, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
        def part(own: slice, positives: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            return ranking_gradients(self.ranking, positives, scores, rivals(batch, own))

        return in_parts(part, queries * self.factor, candidates, batch.weights)
