"""Learning from a teacher that has read the rest of the session (Tan et al., DLRS 2016)."""

import torch
from torch import Tensor
from torch.nn import functional

from narm_dist.kernels.softmax import LOWEST
from narm_dist.objectives.objective import Objective
from narm_dist.objectives.scores import in_parts, rivals
from narm_dist.records import Batch


def distilled_loss(share: float, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
    """(1 - share) CE(the target) + share CE(the teacher's chances), over the target and the negatives.

    The teacher's half of the columns follows the student's. It has no say on a target that ends its session.
    """
    (queries, advice), (candidates, seen) = queries.chunk(2, 1), candidates.chunk(2, 1)
    advice, (targets, negatives) = advice.detach(), seen.detach().tensor_split([len(queries)])
    shares = share * _has_future(batch)

    def logits(own: slice, positives: Tensor, scores: Tensor) -> Tensor:
        positives = positives if batch.target_bias is None else positives + batch.target_bias[own]
        return torch.cat(
            [positives[:, None], scores.add_(batch.bias).masked_fill_(~rivals(batch, own), LOWEST)], 1
        )

    def part(own: slice, positives: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        taught = logits(own, torch.linalg.vecdot(advice[own], targets[own]), advice[own] @ negatives.T)
        wanted = taught.softmax(1).mul_(shares[own, None])
        wanted[:, 0] += 1 - shares[own]
        log_chances = functional.log_softmax(logits(own, positives, scores), 1)
        losses = -torch.linalg.vecdot(wanted, log_chances)
        gradients = log_chances.clamp_(min=-60).exp_().sub_(wanted)  # smaller ones would be slow subnormals
        return losses, gradients[:, 0], gradients[:, 1:]

    return in_parts(part, queries, candidates, batch.weights)


def teachers_loss(objective: Objective, queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
    return objective(queries, candidates, batch._replace(weights=batch.weights * _has_future(batch)))


def _has_future(batch: Batch) -> Tensor:
    assert batch.windows.future is not None
    return batch.windows.future.exists
