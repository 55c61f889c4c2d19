"""Each encoder against its formula: in a prediction, and along the lanes that training carries its state in."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.config import load_config
from narm_dist.data.dataset import Block
from narm_dist.data.histories import whole_sessions
from narm_dist.data.pieces import Recipe
from narm_dist.data.plan import EpochPlan
from narm_dist.data.popularity import Popularity
from narm_dist.data.sessions import Sessions
from narm_dist.encoders import build_encoder
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.parallel.table import Table
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.regimen import stages
from narm_dist.training.schedule import Epoch
from tests.support import plain_family
from tests.support.scorers import ALONE

ITEMS = 90
SIZES = {"embedding": 6, "hidden": 6, "feature_width": 4, "embedding_dropout": 0, "hidden_dropout": 0}
IN_LANES = {
    "gru": ("gru4rec", {}),
    "three layers, separate outputs": ("gru4rec", {"model": {"layers": 3, "decoder": "fully-connected"}}),
    "dwell": ("gru4rec-dwell", {}),
    "init": ("hgru4rec", {}),
    "all, with dwell": ("hgru4rec", {"model": {"user_state": "all", "dwell_seconds": 75}}),
    "two subnets in turns": ("parallel-rnn", {"model.layers": 2, "train.subnets": "interleaved"}),
}
CASES = IN_LANES | {
    **{
        form: ("parallel-rnn", {"model.subnets": form})
        for form in ("id", "features", "concatenated", "shared", "interaction")
    },
    "output embeddings": ("improved-gru4rec", {"model": {"decoder": "bilinear", "cosine_scale": 3}}),
    "bpr-mf": ("bpr-mf", {}),
    "fpmc": ("fpmc", {}),
}
user = st.lists(
    st.lists(st.sampled_from([0, 74, 75, 160, 9999]), min_size=2, max_size=4), min_size=1, max_size=3
)


def config_of(case):
    return load_config(CASES[case][0], {"model": SIZES, "model.initial_scale": 1}).changed(CASES[case][1])


def numbered(users):
    """Each user's sessions as (item, dwell) pairs, with every click on an item of its own."""
    items = iter(range(ITEMS))
    return [[[(next(items), dwell) for dwell in session] for session in own] for own in users]


def as_read(model, sessions, boosted=1):
    """The latest click counts once. The last `boosted` sessions have times."""

    def copies(dwell):
        return min(dwell // 75 + 1, 5) if model.dwell_seconds else 1

    plain = [[item for item, _ in session] for session in sessions[:-boosted]]
    return plain + [
        [item for item, dwell in session[:-1] for _ in range(copies(dwell))] + [session[-1][0]]
        for session in sessions[-boosted:]
    ]


def table_of(sessions):
    times = [np.cumsum([0] + [dwell for _, dwell in session[:-1]]) * 10**9 for session in sessions]
    items = [[item for item, _ in session] for session in sessions]
    return pa.record_batch({"items": pa.array(items, pa.list_(pa.int32())), "times": times})


def test_one_unit_cells_give_the_values_worked_by_hand():
    """With every weight 0.5 and every bias 0, a cell is h' = (1 - g) tanh(x / 2 + g h / 2) + g h."""

    def by_hand(x, h):
        gate = 1 / (1 + math.exp(-(x + h) / 2))
        return (1 - gate) * math.tanh(x / 2 + gate * h / 2) + gate * h

    assert by_hand(1, 0) == pytest.approx(0.174468, abs=1e-6)
    start = math.tanh(by_hand(by_hand(2, by_hand(1, 0)), 0) / 2)
    lists = {"items": [[0]], "earlier": [[[0, 1]]]}
    for preset, state in {"gru4rec": by_hand(1, 0), "hgru4rec": by_hand(1, start)}.items():
        encoder = build_encoder(load_config(preset, {"model": {"embedding": 1, "hidden": 1}}).model)
        for name, weights in encoder.named_parameters():
            torch.nn.init.constant_(weights, 0 if "bias" in name else 0.5)
        scorer = NeuralScorer(encoder, Table(2, 2, ALONE), 2)
        scorer.table.shard.copy_(torch.tensor([[1, 0.25], [2, -1]]))
        best = scorer.top_k(whole_sessions(Sessions.from_batch(pa.record_batch(lists)), scorer.reading), 2)
        assert best.scores[0].tolist() == pytest.approx([state + 0.25, 2 * state - 1], abs=1e-5)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=6)
@given(st.lists(user, min_size=1, max_size=4))
def test_a_prediction_follows_the_formula_for_its_own_user(case, users):
    torch.manual_seed(0)
    model, users = config_of(case).model, numbered(users)
    scorer = NeuralScorer(encoder := build_encoder(model), Table(ITEMS, encoder.width, ALONE), ITEMS)
    scorer.table.initialise(0, 1)
    earlier = pa.array(
        [[[item for item, _ in s] for s in own[:-1]] for own in users], pa.list_(pa.list_(pa.int32()))
    )
    sessions = Sessions.from_batch(table_of([own[-1] for own in users]).append_column("earlier", earlier))
    best = scorer.top_k(whole_sessions(sessions, scorer.reading), ITEMS)
    for own, scores, rows in zip(users, *best, strict=True):
        expected = plain_family.scores(model, encoder.state_dict(), scorer.table.shard, as_read(model, own))
        torch.testing.assert_close(scores, expected[rows], atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", IN_LANES)
@settings(max_examples=6)
@given(st.lists(user, min_size=4, max_size=7), st.sampled_from([1, 5, 24, 36]))
def test_a_lane_carries_a_state_within_its_session_or_user_and_never_beyond(
    tmp_path_factory, case, users, lanes
):
    """With learning rates of zero, each target's scores must be those of a replay."""
    config = config_of(case).changed(
        {"train": {"batch_size": lanes, "learning_rate": 0, "table_learning_rate": 0, "precision": "fp32"}}
    )
    users, path = numbered(users), str(tmp_path_factory.mktemp("lanes") / "block.parquet")
    owners = pa.array([str(n) for n, own in enumerate(users) for _ in own])
    pq.write_table(
        pa.table(table_of([s for own in users for s in own]).append_column("user_id", owners)), path
    )
    # For each target, what may come before it: a lane that starts within a user lacks the first sessions.
    pasts = {
        session[at][0]: [[*own[first:n], session[:at]] for first in range(n + 1)]
        for own in users
        for n, session in enumerate(own)
        for at in range(1, len(session))
    }
    learner = Learner(config, Popularity.from_runs(np.array([0, ITEMS]), np.ones(1), 0), ALONE)
    plan = EpochPlan([Block(path, 0, len(pasts))], lanes, (0,), Recipe(config.model.reading, in_lanes=True))
    epoch, table, predictions = (
        Epoch("", plan, stages(config)[-1].turns[0], 1, 1, False, False),
        learner.table.shard,
        [],
    )
    learner.encoder.register_forward_hook(
        lambda _, __, prediction: predictions.append(prediction.queries.detach())
    )
    for count, (batch,) in Feed([epoch], learner.table, learner.popularity, 1, read_in_threads).steps(epoch):
        for turn in epoch.turns:
            launcher(learner)((batch,), turn)
        for target, query in zip(batch.candidates[:count].tolist(), predictions[-1], strict=False):
            replays = (
                plain_family.scores(
                    config.model, learner.encoder.state_dict(), table, as_read(config.model, past, 9)
                )
                for past in pasts.pop(target)[: 1 if lanes == 1 else None]
            )
            assert any(torch.allclose(learner.encoder.outputs(table) @ query, r, atol=1e-4) for r in replays)
    assert not pasts
