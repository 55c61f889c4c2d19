import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import narm_dist
from narm_dist.config import load_config
from narm_dist.encoders import build_encoder
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.parallel.table import Table
from narm_dist.portable import operators
from narm_dist.portable.graph import runtime
from narm_dist.serving import onnx_export
from narm_dist.serving.saved_model import save_model
from narm_dist.storage import locate
from tests.support.datasets import write_dataset
from tests.support.moments import at_every_moment, contents
from tests.support.programs import need
from tests.support.scorers import ALONE

NUMBERS = [2**63 - 1 - n for n in range(150)]
TEXTS = ["007", "7", 'é, "quoted"', *(f"item-{n}" for n in range(147))]
NETWORKS = {
    "narm": {},
    "narm-paper": {"model.decoder": "fully-connected"},
    "narm-local": {"model.item_bias": True, "model.history": 1},
    "gru4rec": {"model.layers": 2},
    "parallel-rnn": {"model.subnets": "interaction"},
    "bpr-mf": {},
}


def saved_network(folder, preset="narm", ids=TEXTS, seed=0):
    """Random weights, all of them large enough to matter."""
    config = load_config(preset, {"model": {"embedding": 12, "hidden": 12, "history": 11}}).changed(
        NETWORKS.get(preset, {})
    )
    torch.manual_seed(seed)
    encoder = build_encoder(config.model)
    for weights in encoder.parameters():
        weights.data.normal_(std=0.4)
    table = Table(len(ids), encoder.width, ALONE)
    table.shard.normal_()
    dataset = write_dataset(folder / "data", [ids])
    save_model(locate(folder / "model"), NeuralScorer(encoder, table, len(ids)), None, ALONE, config, dataset)
    return folder


def padded(sessions, filler, dtype):
    width = max(map(len, sessions))
    return np.array([[*session, *[filler] * (width - len(session))] for session in sessions], dtype)


def assert_same_list(items, scores, expected):
    assert list(items) == expected.items and list(scores) == pytest.approx(expected.scores, abs=2e-4)


@pytest.fixture(scope="module", params=NETWORKS)
def exported(request, tmp_path_factory):
    ids = NUMBERS if request.param == "gru4rec" else TEXTS
    run = saved_network(tmp_path_factory.mktemp("run"), request.param, ids)
    out = narm_dist.export(run, run / "exported", onnx=True)
    return ids, out, narm_dist.load(run), narm_dist.load(out), runtime(str(out / "model.onnx"))


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(-1, 12), max_size=25), min_size=1, max_size=5))
def test_onnx_runtime_and_the_quick_path_list_what_evaluation_does(exported, numbers):
    ids, _, trained, copy, graph = exported
    unknown, dtype = (-1, np.int64) if ids is NUMBERS else ("", object)
    sessions = [[unknown if n < 0 else ids[n] for n in session] for session in numbers]
    answers = graph.run(["items", "scores"], {"sessions": padded(sessions, unknown, dtype)})
    for session, expected, *answer in zip(sessions, trained.recommend_many(sessions), *answers, strict=True):
        assert_same_list(*answer, expected)
        assert_same_list(*copy.recommend(session), expected)
    assert copy._quick
    assert_same_list(*copy.recommend(sessions[0], 100), trained.recommend_many(sessions[:1], 100)[0])


def test_a_vector_index_would_find_the_best_new_items(exported):
    ids, out, trained, _, graph = exported
    [[query]] = graph.run(
        ["queries"], {"sessions": np.array([ids[:3]], np.int64 if ids is NUMBERS else object)}
    )
    table = pq.read_table(str(out / "vectors.parquet"))
    nearest = table["item_id"].take(np.argsort(-np.array(table["vector"].to_pylist()) @ query)).to_pylist()
    assert [item for item in nearest if item not in ids[:3]][:20] == trained.recommend(
        ids[:3], exclude_seen=True
    ).items


def test_an_export_answers_without_its_run_ray_or_deepspeed_and_calls_nobody(tmp_path):
    run = saved_network(tmp_path / "run")
    expected = narm_dist.load(narm_dist.export(run, tmp_path / "model")).recommend(["007"])
    run.rename(tmp_path / "gone")
    script = """import os, sys; sys.modules.update(ray=None, deepspeed=None); del os.environ["ORT_DISABLE_TELEMETRY"]
import narm_dist; print(narm_dist.load("model").recommend(["007"]))"""
    need("strace")
    tracing = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=socket", "-o", "trace"]
    printed = subprocess.check_output([*tracing, sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(expected) and "AF_INET," not in (tmp_path / "trace").read_text()


def test_a_kill_while_replacing_an_export_leaves_the_old_model_or_the_new(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "LARGEST_FILE", 0)
    runs = [saved_network(tmp_path / str(n), "bpr-mf", ids, n) for n, ids in enumerate((TEXTS, TEXTS[::-1]))]
    answers = [narm_dist.load(run).recommend_many([["007"]]) for run in runs]
    narm_dist.export(runs[0], out := tmp_path / "model", onnx=True)
    with at_every_moment(out, tmp_path / "moments") as moments:
        narm_dist.export(runs[1], out, onnx=True)
    seen = [answers.index(narm_dist.load(moment).recommend_many([["007"]])) for moment in moments]
    assert seen == sorted(seen) and set(seen) == {0, 1}
    for moment in moments:
        [items] = runtime(str(moment / "model.onnx")).run(
            ["items"], {"sessions": np.array([["007"]], object)}
        )
        assert items[0].tolist() in [answer.items for [answer] in answers]
    narm_dist.export(runs[1], moments[2])
    assert {path.name for path in moments[2].iterdir()} == {
        p.name for p in narm_dist.export(runs[1], tmp_path / "new").iterdir()
    }


def test_what_fails_its_check_never_appears_and_nothing_else_is_replaced(tmp_path, monkeypatch):
    good, damaged, users = (saved_network(tmp_path / name, name) for name in ("narm", "bpr-mf", "hgru4rec"))
    next(damaged.glob("model/table-*")).write_bytes(b"")
    narm_dist.export(good, tmp_path / "earlier")
    before = contents(tmp_path)
    monkeypatch.setitem(operators.OPERATORS, "sigmoid", operators.elementwise("Tanh"))
    for run, out, onnx, cause in (
        (damaged, "new", False, "table-.* is damaged"),
        (damaged, "earlier", False, "table-.* is damaged"),
        (good, "new", True, "does not give the model's answer"),
        (users, "new", True, "no ONNX form: it reads a user's earlier sessions"),
        (good, "hgru4rec/model", False, "not an exported model"),
    ):
        with pytest.raises(NarmError, match=cause):
            narm_dist.export(run, tmp_path / out, onnx)
    assert contents(tmp_path) == before
