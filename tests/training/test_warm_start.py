import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import narm_dist
from narm_dist.checkpoint.files import read_tensors
from narm_dist.data import learnt
from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError
from narm_dist.runtime.warm_start import warm_config
from narm_dist.serving.saved_model import SavedModel
from tests.data.preparation.shop import SPLITS, stored
from tests.support import planted
from tests.support.datasets import chain_sessions, write_log
from tests.support.runs import table_of, train_until
from tests.support.seasons import DAY, SMALL, START, TURNOVER, day_log, on_sale

STANDING_STILL = {"train": {"learning_rate": 0, "table_learning_rate": 0, "epochs": 1, "catch_up": 0}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A run on day 0, and its data set with day 1 added. That has a late click, and one from a wrong clock."""
    folder = tmp_path_factory.mktemp("shop")
    strays = {"session_id": ["stray"] * 2, "item_id": ["020", "021"], "time": [START + 900 * DAY] * 2}
    pq.write_table(pa.table(strays), folder / "strays.parquet")
    data = narm_dist.prepare([day_log(folder, 0), folder / "strays.parquet"], folder / "data")
    narm_dist.train(data, folder / "first", settings=SMALL)
    late = {"session_id": ["0-3"], "item_id": ["arrived late"], "time": [START + 3 * (DAY // 500) + 1]}
    pq.write_table(pa.table(late), folder / "late.parquet")
    narm_dist.prepare([day_log(folder, 1), folder / "late.parquet"], folder / "data")
    return folder


@pytest.fixture(scope="module")
def second(shop):
    return narm_dist.train(shop / "data", shop / "second", start_from=shop / "first")


def state_of(run):
    saved = SavedModel.open(run)
    [piece] = (read_tensors(saved.folder, entry) for entry in saved.manifest["table"])
    rows = zip(saved.item_ids().to_pylist(), piece["vectors"], piece["accumulators"], strict=True)
    dense = {stem: read_tensors(saved.folder, saved.manifest[stem]) for stem in ("encoder", "optimizer")}
    return {item: row for item, *row in rows}, dense


def targets(folder, *splits):
    rows = (row for split in splits for row in stored(Dataset.open(folder), split))
    return {
        (row["session_id"], *click)
        for row in rows
        for click in zip(row["items"][1:], row["times"][1:], strict=True)
    }


def test_it_learns_the_new_range_with_the_models_own_settings(shop, second):
    model = narm_dist.load(second)
    assert model.scorer.table.width == 16 and model.unknown([*on_sale(0), *on_sale(1), "arrived late"]) == []
    new = on_sale(1)[-TURNOVER:]
    assert all(after in model.recommend([item], 3).items for item, after in itertools.pairwise(new))
    assert (
        second.metrics["test"]["mrr@20"]
        > 1.2 * narm_dist.evaluate(shop / "first", second.path / "recent")["mrr@20"]
    )


def test_every_new_click_is_used_once_and_none_that_was_learnt_judges_the_model(shop, second):
    old = targets(shop / "data", *SPLITS) - targets(shop / "first" / "test", "test")
    old = {click for click in old if click[0].startswith("0-") and click[1] != "arrived late"}
    new = targets(shop / "data", *SPLITS) - old
    train, *held_out = (targets(second.path / "recent", split) for split in SPLITS)
    assert set.union(train, *held_out) - old == new and all(held_out)
    assert not (train | old) & set.union(*held_out)
    assert len(train & old) == pytest.approx(0.25 * len(new), rel=0.25)
    assert narm_dist.evaluate(second, shop / "data")["cases"] == len(held_out[1])


def test_known_items_keep_their_state_new_ones_start_among_neighbours_and_idle_ones_retire(shop, tmp_path):
    settings = STANDING_STILL | {"warm": {"retire_days": 0.5, "replay": 0}}
    run = narm_dist.train(shop / "data", tmp_path, settings=settings, start_from=shop / "first")
    (before, dense_before), (after, dense_after) = state_of(shop / "first"), state_of(run)
    first_test = {click[1] for click in targets(shop / "first" / "test", "test")}
    assert set(before) - set(after) == set(on_sale(0)[:TURNOVER]) - first_test - late_session(shop)
    for item in set(before) & set(after):
        assert torch.equal(after[item][0], before[item][0]) and after[item][1] >= before[item][1] > 1e-9
    assert all(
        torch.equal(dense_after["encoder"][name], old) for name, old in dense_before["encoder"].items()
    )
    steps = run.metrics["train"]["epochs"][0]["steps"]
    assert dense_after["optimizer"]["step"] == dense_before["optimizer"]["step"] + steps
    moments = [dense["optimizer"]["exp_avg_sq"] for dense in (dense_before, dense_after)]
    assert (moments[1] >= 0.99 * 0.999**steps * moments[0]).all()
    similarity = {item: torch.cosine_similarity(row[0], after["060"][0], 0) for item, row in before.items()}
    assert max(similarity, key=similarity.get) == "059"


def late_session(shop):
    return {
        item
        for row in stored(Dataset.open(shop / "data"), "train")
        if row["session_id"] == "0-3"
        for item in row["items"]
    }


def test_a_stopped_warm_start_resumes_to_the_same_weights_and_no_other_run_takes_its_place(
    shop, second, tmp_path
):
    train_until(2, shop / "data", tmp_path, start_from=shop / "first")
    for start in (None, second):
        with pytest.raises(NarmError, match="holds another run"):
            narm_dist.train(shop / "data", tmp_path, start_from=start)
    resumed = narm_dist.train(shop / "data", tmp_path, start_from=shop / "first")
    assert torch.equal(table_of(resumed), table_of(second))


@pytest.mark.parametrize("held_out", [None, 0])
def test_beyond_the_listed_clicks_a_time_stands_for_the_rest(shop, monkeypatch, tmp_path, held_out):
    monkeypatch.setattr(learnt, "MOST_LISTED", 50)
    logs, test = [shop / "day-0.parquet", shop / "strays.parquet"], shop / "day-1.parquet"
    dataset = narm_dist.prepare(logs, tmp_path, test=test, validation_share=held_out)
    record, ids = learnt.learnt_from(dataset, "validation"), learnt.read_ids(dataset.vocabulary)
    for split, expected in zip(SPLITS, (True, True, False), strict=True):
        covered = (record.covers(part, ids).sum() for part in learnt.read_stored(dataset.stored(split)))
        assert sum(covered) == expected * dataset.targets(split)
    assert len(record.keys) == 50


def test_a_log_without_times_and_a_model_without_optimizer_state_serve_too(tmp_path):
    old, new = chain_sessions(200, 53), chain_sessions(100, 59, seed=1)
    first = narm_dist.train(
        write_log(tmp_path / "old", old), tmp_path / "first", settings=SMALL, test_share=0
    )
    with pytest.raises(NarmError, match="has learnt every click"):
        narm_dist.train(tmp_path / "old", tmp_path / "none", start_from=first)
    shutil.copytree(str(first.path / "model"), tmp_path / "model")
    manifest = SavedModel.open(first).manifest
    (tmp_path / "model/model.json").write_text(
        json.dumps({k: v for k, v in manifest.items() if k != "optimizer"})
    )
    run = narm_dist.train(
        write_log(tmp_path / "all", old + new), tmp_path / "run", start_from=tmp_path / "model"
    )
    assert Dataset.open(run.path / "recent").manifest["start"]["new_targets"] == sum(len(s) - 1 for s in new)
    assert sorted(narm_dist.load(run).item_ids.to_pylist()) == list(range(59))


def test_features_go_with_their_items(tmp_path):
    dataset = planted.planted_dataset(tmp_path)
    settings = {
        "model": {"embedding": 8, "hidden": 8, "feature_width": 8},
        "train": {"epochs": 1, "catch_up": 1},
    }
    first = narm_dist.train(dataset, tmp_path / "first", "parallel-rnn", settings)
    second = narm_dist.train(dataset, tmp_path / "second", settings=STANDING_STILL, start_from=first)
    before, after = (narm_dist.load(run) for run in (first, second))
    for session in (["link-3"], ["unclicked-1", "home"]):
        assert np.allclose(*(model.recommend(session, 5).scores for model in (before, after)), atol=1e-5)


def test_wide_catch_up_passes_are_not_taken_over_but_can_be_asked_for(shop):
    saved = SavedModel.open(shop / "first")
    wide = {"train.catch_up": [16, 8, 1]}
    parent = replace(saved, manifest=saved.manifest | {"config": saved.config.changed(wide).model_dump()})
    assert [warm_config(parent, None, asked).train.catch_up for asked in ({}, wide)] == [[8, 1], [16, 8, 1]]


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ("gru4rec", {}, "model.encoder is narm"),
        (None, {"model.hidden": 8}, "model.hidden is 16.*leave out --from"),
    ],
)
def test_another_shape_is_refused(shop, config, settings, cause):
    with pytest.raises(NarmError, match=cause):
        narm_dist.train(shop / "data", shop / "refused", config, settings, start_from=shop / "first")
    assert not (shop / "refused").exists()
