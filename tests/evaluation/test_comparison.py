import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.evaluation.comparison import Part, compare
from narm_dist.evaluation.intervals import LOTS, intervals, lots_of_cases
from narm_dist.evaluation.metrics import evaluate, gains
from narm_dist.evaluation.trials import best_value
from tests.evaluation.test_scorers import answer, scorer_of
from tests.support.datasets import chain_sessions
from tests.support.scorers import random_scorer
from tests.support.tensors import sessions_of

ITEMS, K = 150, 4


def parts_of(blocks, models):
    return [Part(part, [part] * models) for part in map(sessions_of, blocks)]


def one_by_one(scorer, sessions):
    """Each case's kinds, its reciprocal rank, and the list that it drew."""
    for session in sessions:
        for at, target in enumerate(session[1:], 1):
            known = [click for click in session[:at] if click < scorer.items]
            rows = answer(scorer, known, K)[0] if known else list(range(K))
            lengths = {"1": 1, "2": 2, "3": 3, "4-5": 5, "6-10": 10, "11-20": 20, "21+": math.inf}
            bands = {"top 1%": 2, "1-10%": 15, "10-50%": 75, "bottom 50%": ITEMS, "unknown": math.inf}
            kinds = {
                "prefix_length": next(label for label, most in lengths.items() if at <= most),
                "popularity": next(label for label, end in bands.items() if target < end),
                "target": "repeat" if target in session[:at] else "new",
            }
            yield (
                kinds,
                1 / (rows.index(target) + 1) if target in rows else 0,
                rows * (target < scorer.items and bool(known)),
            )


@settings(max_examples=15)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 2, 14, 15, 75, 149, 150, 151]), min_size=2, max_size=13),
        min_size=1,
        max_size=4,
    )
)
def test_slices_coverage_and_differences_match_a_count_case_by_case(sessions):
    sessions, scorers = [*sessions, [3] * 23], [scorer_of("s-pop", ITEMS), scorer_of("item-knn", ITEMS - 50)]
    results = compare(scorers, parts_of([sessions[:1], [[7]], sessions[1:]], 2), [K])
    for scorer, result in zip(scorers, results, strict=True):
        cases = list(one_by_one(scorer, sessions))
        assert result["mrr@4"] == pytest.approx(np.mean([earned for _, earned, _ in cases]))
        assert result["coverage@4"] == len({row for *_, rows in cases for row in rows}) / scorer.items
        for name, kinds in result["slices"].items():
            for label, kind in kinds.items():
                own = [earned for kinds, earned, _ in cases if kinds[name] == label]
                assert (kind["cases"], kind.get("mrr@4", 0) * len(own)) == (len(own), pytest.approx(sum(own)))
    assert results[1]["difference"]["mrr@4"] == pytest.approx(results[1]["mrr@4"] - results[0]["mrr@4"])


@pytest.mark.parametrize("count", [400, 3 * LOTS])
def test_an_interval_is_as_wide_as_the_sessions_make_it_and_not_the_cases(count):
    """All ten cases of a session are hits, or none is."""
    lots, hits = lots_of_cases(sessions_of([[0] * 11] * count)), np.random.default_rng(0).random(count) < 0.3
    ((low, high),) = intervals(
        np.bincount(lots, hits.repeat(10), LOTS)[None], np.bincount(lots, minlength=LOTS)
    )
    assert low < hits.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * hits.std() / count**0.5, rel=0.1)


def test_a_model_differs_from_itself_by_exactly_nothing():
    first, second = compare(
        [scorer_of("item-knn", ITEMS)] * 2, parts_of([chain_sessions(50, ITEMS, 3)], 2), [K]
    )
    low, high = first["intervals"]["recall@4"]
    assert low < first["recall@4"] < high and second["difference"]["intervals"]["recall@4"] == [0, 0]


@pytest.mark.parametrize(
    ("kind", "key", "values"),
    [("narm", "model.repeat_bias", [-9, 9, 0]), ("weighted", "hybrid.weight", [0, 0.9, 0.1])],
)
def test_the_value_chosen_is_the_one_that_evaluates_best(kind, key, values):
    sessions, scorer = [sessions_of(chain_sessions(50, ITEMS, 3))], scorer_of(kind, ITEMS)
    each = [
        evaluate(random_scorer(kind, ITEMS, settings={key: value}), sessions, [20])["mrr@20"]
        for value in values
    ]
    assert np.argmax(each) > 0
    assert best_value(scorer, scorer.dial, values, sessions, gains([20])["mrr@20"]) == values[np.argmax(each)]
    assert best_value(scorer, scorer.dial, values, sessions, gains([20])["mrr@20"], margin=1e3) == values[0]
