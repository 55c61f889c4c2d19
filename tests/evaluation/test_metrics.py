import math
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.evaluation.metrics import evaluate
from narm_dist.kernels.top_k import merge_top_k, no_best
from narm_dist.parallel.group import Group
from narm_dist.records import Reading
from tests.support.tensors import sessions_of

ITEMS = 7


@dataclass
class AfterTheLastClick:
    scores: torch.Tensor  # [last click, next click]
    group = Group(torch.device("cpu"))
    items, inputs, reading = ITEMS, ITEMS, Reading(3)

    def top_k(self, histories, k):
        queries = torch.eye(ITEMS)[histories.clicks[histories.end - 1]]
        best = no_best(len(queries), min(k, ITEMS), self.group.device)
        return merge_top_k(best, queries, self.scores.T, range(ITEMS))


def by_definition(scores, sessions, k):
    ranks = []
    for session in sessions:
        for at, target in enumerate(session[1:], 1):
            known = [click for click in session[:at] if 0 <= click < ITEMS]
            row = scores[known[-1]] if known else -torch.arange(ITEMS)
            ranks.append(int((row >= row[target]).sum()) if 0 <= target < ITEMS else math.inf)
    gains = {
        "recall": lambda _: 1,
        "mrr": lambda rank: 1 / rank,
        "ndcg": lambda rank: 1 / math.log2(rank + 1),
    }
    means = {
        f"{name}@{k}": sum(gain(r) for r in ranks if r <= k) / len(ranks) for name, gain in gains.items()
    }
    return {"cases": len(ranks), **means}


@given(
    st.lists(st.lists(st.integers(-1, ITEMS), min_size=2, max_size=7), min_size=1),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_ties_and_unknown_targets_count_against_the_model(sessions, k, seed):
    scores = torch.randint(4, (ITEMS, ITEMS), generator=torch.Generator().manual_seed(seed)).float()
    parts = [sessions_of(sessions[:1]), sessions_of(sessions[1:])]
    assert evaluate(AfterTheLastClick(scores), parts, [k]) == pytest.approx(
        by_definition(scores, sessions, k)
    )


def test_literal_values():
    scorer = AfterTheLastClick(-torch.arange(ITEMS).float().expand(ITEMS, -1))  # item i always has rank i + 1
    metrics = evaluate(scorer, [sessions_of([[5, 0, 2], [1, 6, 99]])], [3])
    assert metrics == pytest.approx(
        {"cases": 4, "recall@3": 2 / 4, "mrr@3": (1 + 1 / 3) / 4, "ndcg@3": 1.5 / 4}
    )


@pytest.mark.parametrize("value", [0.3, torch.nan, torch.inf])
def test_a_constant_or_nan_scorer_earns_nothing(value):
    scorer = AfterTheLastClick(torch.full((ITEMS, ITEMS), value))
    assert evaluate(scorer, [sessions_of([[1, 0, 1, 2]])], [ITEMS - 1])[f"recall@{ITEMS - 1}"] == 0
