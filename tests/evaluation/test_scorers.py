"""What every Scorer promises, and the lists of the default network and the hybrids against their definitions."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.data.histories import every_prefix, whole_sessions
from narm_dist.evaluation.hybrid import DEPTH
from narm_dist.evaluation.metrics import evaluate
from tests.support import plain_narm
from tests.support.scorers import KINDS, random_scorer
from tests.support.tensors import sessions_of

ITEMS = 230
session = st.lists(st.integers(0, 7), min_size=1, max_size=9)
scorer_of = cache(random_scorer)
few = settings(max_examples=12)


def answer(scorer, prefix, k):
    scores, rows = scorer.top_k(whole_sessions(sessions_of([prefix]), scorer.reading), k)
    return rows[0].tolist(), scores[0].tolist()


@pytest.mark.parametrize("kind", KINDS)
@few
@given(session, session, st.lists(session, max_size=3), st.lists(session, max_size=3))
def test_later_clicks_and_other_sessions_never_change_a_prediction(kind, prefix, later, before, after):
    scorer = scorer_of(kind, ITEMS)
    best = scorer.top_k(every_prefix(sessions_of([*before, prefix + later, *after]), scorer.reading), 10)
    case, (rows, scores) = sum(len(other) - 1 for other in [*before, prefix]), answer(scorer, prefix, 10)
    assert best.rows[case].tolist() == rows
    assert best.scores[case].tolist() == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_longer_list_begins_with_the_shorter_and_ends_with_the_whole_catalogue(kind):
    scorer = scorer_of(kind, ITEMS)
    rows, scores = answer(scorer, [3, 1, 3, 2], ITEMS + 5)
    assert sorted(rows) == list(range(ITEMS)) and scores == sorted(scores, reverse=True)
    assert all(answer(scorer, [3, 1, 3, 2], k)[0] == rows[:k] for k in (1, 20, 21, DEPTH + 30))
    assert scorer.top_k(every_prefix(sessions_of([]), scorer.reading), 5).rows.shape == (0, 5)


@pytest.mark.parametrize("kind", ["narm", "narm-paper", "weighted", "switching", "cascading"])
def test_a_network_of_nans_earns_nothing(kind):
    scorer = random_scorer(kind, ITEMS)
    getattr(scorer, "network", scorer).table.shard.fill_(torch.nan)
    assert evaluate(scorer, [sessions_of([[0, 1, 0, 0, 4, 1]])], [20])["recall@20"] == 0


@pytest.mark.parametrize(("items", "history"), [(ITEMS, 5), (8, 9), (8, 1)])
@few
@given(session, st.sampled_from([3, 40]))
def test_the_default_network_lists_by_its_formula(items, history, prefix, k):
    scorer = random_scorer("narm", items, settings={"model.history": history})
    model, weights, table = scorer.encoder.config, scorer.encoder.state_dict(), scorer.table.shard
    expected = plain_narm.scores(model, weights, table, prefix[-history:], scorer.repeat_bias).topk(
        min(k, items)
    )
    rows, scores = answer(scorer, prefix, k)
    assert rows == expected.indices.tolist() and scores == pytest.approx(expected.values.tolist(), abs=1e-4)


def test_a_history_may_hold_the_whole_catalogue():
    rows, scores = answer(random_scorer("narm", 3), [2, 0, 1], 20)
    assert sorted(rows) == [0, 1, 2] and torch.tensor(scores).isfinite().all()


@pytest.mark.parametrize("form", ["weighted", "switching", "cascading"])
@few
@given(session, st.sampled_from([0, 0.3, 0.8, 1]))
def test_a_hybrid_mixes_its_two_lists_by_the_definition(form, prefix, weight):
    hybrid = random_scorer(form, ITEMS, settings={"hybrid.weight": weight})
    listed, logits = answer(hybrid.network, prefix, DEPTH)
    ours = dict(zip(listed, torch.tensor(logits).softmax(0).tolist(), strict=True))
    votes = {row: vote for row, vote in zip(*answer(hybrid.baseline, prefix, DEPTH), strict=True) if vote > 0}
    first, second = [*votes.values(), 0, 0][:2]
    if form == "weighted":
        mixed = {row: weight * vote / sum(votes.values()) for row, vote in votes.items()}
        mixed = {row: mixed.get(row, 0) + (1 - weight) * ours.get(row, 0) for row in ours | votes}
    elif form == "switching":
        mixed = votes if second < weight * first else ours
    else:
        mixed = {row: votes[row] for row in listed[: round(weight * DEPTH)] if row in votes}
    leading = sorted((row for row in mixed if mixed[row]), key=lambda row: -mixed[row])
    assert answer(hybrid, prefix, 15)[0] == list(dict.fromkeys(leading + listed))[:15]
