import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import narm_dist
from narm_dist.config import load_config
from tests.support import plain_narm
from tests.support.datasets import chain_sessions, write_log
from tests.support.runs import narm

IDS = ["007", "7", str(2**53 + 1), str(2**53 + 2), 'é, "quoted"', "[bold]", *(f"item-{n}" for n in range(47))]
SETTINGS = {"model": {"embedding": 16, "hidden": 16, "history": 4}, "train": {"epochs": 5, "device": "cpu"}}


def named(sessions):
    return [[IDS[item] for item in session] for session in sessions]


TEST = [*named(chain_sessions(80, 53, seed=1)), ["new", "7", "new", "007"], ["new", "newer"]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train = [*named(chain_sessions(1500, 53)), *[["only-newest", "7"]] * 3]
    log, test = write_log(folder / "train.parquet", train), write_log(folder / "test.parquet", TEST)
    return narm_dist.train(log, folder / "run", settings=SETTINGS, test=test)


@pytest.fixture(scope="module")
def model(run):
    return narm_dist.load(run, "cpu")


def test_it_learns_the_planted_chain(run, model):
    assert run.metrics["test"]["mrr@20"] > 0.7
    assert model.recommend(["item-0", "007"], k=1).items == ["7"]


def test_the_final_model_knows_the_validation_slice(run, model):
    assert model.unknown(["only-newest", "new"]) == ["new"]
    sizes = [
        epoch["targets"] / run.metrics["validation"]["cases"] for epoch in run.metrics["train"]["epochs"]
    ]
    assert sizes[-7:] == pytest.approx([8, 4, 2, 1, 0.5, 0.25, 0.125], abs=0.03)


def test_the_reported_metrics_are_those_of_recommend_on_every_prefix(run, tmp_path):
    cases = [(session[:at], session[at]) for session in TEST for at in range(1, len(session))]
    prefixes = write_log(tmp_path / "prefixes.parquet", [prefix for prefix, _ in cases])
    assert (
        narm("recommend", run.path, "--sessions", prefixes, "--out", tmp_path / "out.parquet").returncode == 0
    )
    answers = pq.read_table(tmp_path / "out.parquet")
    assert answers["session_id"].to_pylist() == list(range(len(cases)))
    ranks = [
        items.index(t) + 1
        for items, (_, t) in zip(answers["items"].to_pylist(), cases, strict=True)
        if t in items
    ]
    expected = {
        "cases": len(cases),
        "recall@20": len(ranks) / len(cases),
        "mrr@20": sum(1 / r for r in ranks) / len(cases),
    }
    assert {key: run.metrics["test"][key] for key in expected} == pytest.approx(expected)


def test_evaluate_repeats_the_test_metrics_from_the_data_set_or_the_log(run):
    assert narm_dist.evaluate(run, run.path / "data") == run.metrics["comparison"]["model"]
    printed = narm("evaluate", run.path / "model", run.path.parent / "test.parquet", "--json").stdout
    assert {key: json.loads(printed)[key] for key in run.metrics["test"]} == pytest.approx(
        run.metrics["test"]
    )


@given(st.lists(st.lists(st.sampled_from([*IDS[:9], "new"]), max_size=8), min_size=1, max_size=5))
def test_an_answer_is_the_formula_on_its_own_last_known_clicks(model, sessions):
    ids, scorer = model.item_ids.to_pylist(), model.scorer
    for session, answer in zip(sessions, model.recommend_many(sessions, k=5), strict=True):
        rows = [ids.index(item) for item in session if item in ids][-4:]
        if not rows:
            assert answer.items == ids[:5]
            continue
        config = load_config(settings=SETTINGS).model
        weights, table = scorer.encoder.state_dict(), scorer.table.shard
        expected = plain_narm.scores(config, weights, table, rows, scorer.repeat_bias).topk(5)
        assert answer.items == [ids[row] for row in expected.indices]
        assert answer.scores == pytest.approx(expected.values.tolist(), abs=1e-4)


def test_ids_come_out_as_they_went_in(run):
    printed = narm("recommend", run.path, "007", "new", "-k", 1000)
    assert sorted(line.split("\t")[0] for line in printed.stdout.splitlines()) == sorted(
        [*IDS, "only-newest"]
    )
    assert "new (skipped)" in printed.stderr


def test_large_integer_ids_stay_integers(tmp_path):
    ids = [2**63 - 1, 2**63 - 2, -5]
    log = write_log(tmp_path / "log.parquet", [ids, ids[::-1]] * 20)
    model = narm_dist.load(narm_dist.train(log, tmp_path / "run", settings=SETTINGS))
    assert sorted(model.recommend([ids[0]]).items) == sorted(ids)
    assert model.recommend([str(ids[0])]) == model.recommend([ids[0]]) != model.recommend([ids[1]])


@pytest.mark.parametrize(
    ("items", "k", "cause"), [("007", 5, "list of item ids"), ([7.0], 5, "not 7.0"), (["7"], 0, "k must be")]
)
def test_a_bad_request_is_refused(model, items, k, cause):
    with pytest.raises(narm_dist.NarmError, match=cause):
        model.recommend(items, k)


def test_recommendations_never_replace_a_file(run, tmp_path):
    log = write_log(tmp_path / "log.parquet", [["7"]])
    with pytest.raises(narm_dist.NarmError, match="exists already"):
        narm_dist.recommend(run, log, log)
    assert pq.read_table(log)["items"].to_pylist() == [["7"]]


@pytest.mark.parametrize("file", ["table-*", "encoder-*", "items.parquet", "model.json"])
def test_a_damaged_model_is_refused(run, tmp_path, file):
    shutil.copytree(str(run.path / "model"), tmp_path / "model")
    (file,) = (path.name for path in (tmp_path / "model").glob(file))
    content = bytearray((tmp_path / "model" / file).read_bytes())
    content[120] ^= 0x80
    (tmp_path / "model" / file).write_bytes(content)
    with pytest.raises(narm_dist.NarmError, match=f"{file} is .*damaged"):
        narm_dist.load(tmp_path / "model")


def test_training_and_loading_leave_the_callers_random_state(run, tmp_path):
    before = torch.get_rng_state()
    narm_dist.load(narm_dist.train(run.path / "data", tmp_path, settings=SETTINGS | {"train.epochs": 1}))
    assert torch.equal(torch.get_rng_state(), before)
