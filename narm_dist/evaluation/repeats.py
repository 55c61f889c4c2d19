"""Joins a network's two answers, its best items and its chances of a repeat, into one list."""

import torch
from torch.nn import functional

from narm_dist.encoders.encoder import Repeats
from narm_dist.kernels.top_k import Best, sort_best

# The best this many new items share the chance of turning to a new one. A softmax over the whole catalogue
# ranks no better, and would take a second sweep of it.
SHARING = 20
# That flatters the last of those items most. So an unlikely repeat is lifted more than a likely one.
TEMPER = 0.75


def new_items(best: Best, repeats: Repeats, k: int) -> Best:
    """The best k of the items outside the history, each with the log of its share."""
    seen = repeats.rows.sort(1).values
    at = torch.searchsorted(seen, best.rows).clamp_(max=seen.shape[1] - 1)
    old = seen.gather(1, at) == best.rows
    order = old.byte().argsort(dim=1, stable=True)[:, : max(k, SHARING)]
    old, rows = old.gather(1, order), best.rows.gather(1, order)
    scores = best.scores.gather(1, order).masked_fill(old, -torch.inf)
    shares = (scores - scores[:, :SHARING].logsumexp(1, keepdim=True)).nan_to_num_(
        torch.inf, torch.inf, -torch.inf
    )
    return Best(shares.masked_fill(old, -torch.inf)[:, :k], rows[:, :k])


def with_repeats(new: Best, repeats: Repeats, bias: float) -> Best:
    """A new item scores the log of its chance, and a repeat `TEMPER` times that, plus `bias`."""
    chances = functional.pad(repeats.logits, (0, 1)).log_softmax(1)
    scores = torch.cat([new.scores + chances[:, -1:], TEMPER * chances[:, :-1] + bias], 1)
    absent = torch.cat([new.scores == -torch.inf, repeats.rows < 0], 1)
    scores = scores.nan_to_num_(torch.inf, torch.inf).masked_fill_(absent, -torch.inf)
    return sort_best(Best(scores, torch.cat([new.rows, repeats.rows], 1)), new.rows.shape[1])
