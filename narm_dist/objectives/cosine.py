"""Output embeddings (Tan et al., DLRS 2016): predict the target's vector, and score no other item."""

from torch import Tensor
from torch.nn import functional

from narm_dist.records import Batch


def cosine_loss(queries: Tensor, candidates: Tensor, batch: Batch) -> Tensor:
    return batch.weights @ (1 - functional.cosine_similarity(queries, candidates[: len(queries)].detach()))
