"""Each baseline against its definition, worked out with sets."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.baselines import Index, build_baseline
from narm_dist.config import load_config
from narm_dist.data.histories import whole_sessions
from narm_dist.parallel.group import Group
from narm_dist.records import Reading
from tests.support.tensors import sessions_of

ITEMS, HISTORY = 9, 5
sessions = st.lists(st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=7), min_size=1, max_size=25)


def no_votes(config, stored, prefix):
    return {}


def own_clicks(config, stored, prefix):
    return Counter(prefix)


def item_cosines(config, stored, prefix):
    holders = [{n for n, session in enumerate(stored) if item in session} for item in range(ITEMS)]
    own, extra = holders[prefix[-1]], config.shrinkage
    return {
        item: len(own & theirs) / math.sqrt((len(own) + extra) * (len(theirs) + extra))
        for item, theirs in enumerate(holders)
        if own & theirs and item != prefix[-1]
    }


def neighbours_votes(config, stored, prefix):
    weights = {item: config.decay ** (len(prefix) - 1 - at) for at, item in enumerate(prefix)}

    def cosine(session):
        overlap = sum(weights.get(item, 0) for item in session)
        return overlap / math.sqrt(len(session) * sum(weight**2 for weight in weights.values()))

    newest, votes = [session for session in stored if session & set(prefix)][: config.sample], Counter()
    for session in sorted(newest, key=lambda session: -round(cosine(session), 12))[: config.neighbours]:
        votes.update(dict.fromkeys(session, cosine(session) ** config.sharpness))
    return votes


@pytest.mark.parametrize(
    ("preset", "settings", "definition"),
    [
        ("pop", {}, no_votes),
        ("s-pop", {}, own_clicks),
        ("item-knn", {}, item_cosines),
        ("item-knn", {"shrinkage": 0}, item_cosines),
        ("session-knn", {}, neighbours_votes),
        ("session-knn", {"sample": 6, "neighbours": 3}, neighbours_votes),
        ("session-knn-recency", {"sample": 7, "neighbours": 2}, neighbours_votes),
    ],
)
@given(sessions, sessions, st.permutations(range(ITEMS)), st.integers(1, ITEMS + 1))
def test_lists_follow_the_definition(preset, settings, definition, newest_first, prefixes, popular, k):
    config = load_config(preset, {"baseline": settings}).baseline
    index = Index.of(np.array(popular), sessions_of(newest_first), HISTORY)
    scorer = build_baseline(config, index, Group(torch.device("cpu")))
    best = scorer.top_k(whole_sessions(sessions_of(prefixes), Reading(HISTORY)), k)
    for prefix, scores, rows in zip(prefixes, best.scores.tolist(), best.rows.tolist(), strict=True):
        votes = definition(config, [set(session[-HISTORY:]) for session in newest_first], prefix[-HISTORY:])
        expected = {item: votes.get(item, -math.log(rank)) for rank, item in enumerate(popular, 1)}
        assert rows == sorted(popular, key=lambda item: -np.float32(expected[item]))[:k]
        assert scores == pytest.approx([expected[row] for row in rows], rel=1e-5)
        assert scores == sorted(set(scores), reverse=True)


def test_threads_share_out_the_histories_without_changing_them(monkeypatch):
    lists = np.random.default_rng(0).integers(ITEMS, size=(300, 3)).tolist()
    index, histories = (
        Index.of(np.arange(ITEMS), sessions_of(lists), HISTORY),
        whole_sessions(sessions_of(lists), Reading(3)),
    )
    scorer, answers = build_baseline(load_config("item-knn").baseline, index, Group(torch.device("cpu"))), []
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        answers.append([field.tolist() for field in scorer.top_k(histories, 4)])
    assert answers[0] == answers[1]
