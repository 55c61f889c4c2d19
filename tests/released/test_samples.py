"""What each release stored still opens, and means the same. `write_samples.py` made the folders beside this file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import narm_dist
from narm_dist import config
from narm_dist.errors import NarmError, Refused
from narm_dist.serving.saved_model import SavedModel
from tests.released.write_samples import STOPPED, TINY, answers_of, write_day, write_items
from tests.support.runs import train_aloud

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def sample(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "sample")


@pytest.fixture
def changed_presets(tmp_path, monkeypatch):
    """As a later release might have them."""
    presets = shutil.copytree(config.PRESETS, tmp_path / "presets")
    text = (presets / "narm.yaml").read_text()
    (presets / "narm.yaml").write_text(
        text.replace("cosine_scale: 12", "cosine_scale: 3").replace("clip: 5", "clip: 1")
    )
    monkeypatch.setattr(config, "PRESETS", presets)
    config.default_settings.cache_clear()
    yield
    config.default_settings.cache_clear()


def test_each_model_and_its_export_answer_as_they_did(sample, changed_presets):
    for name, expected in json.loads((sample / "answers.json").read_text()).items():
        exported = narm_dist.export(sample / name, sample / "exports" / name)
        assert SavedModel.open(exported).digest == SavedModel.open(sample / name).digest
        for model in (sample / name, exported):
            for answer, then in zip(answers_of(model), expected, strict=True):
                assert answer["items"] == then["items"] and answer["scores"] == pytest.approx(
                    then["scores"], abs=1e-4
                )


def test_a_rollback_is_remembered_whatever_settings_come_later(sample, changed_presets, monkeypatch):
    class Later(config.Config):
        added_later: int

    with (config.PRESETS / "narm.yaml").open("a") as preset:
        preset.write("added_later: 1\n")
    monkeypatch.setattr(config, "Config", Later)
    monkeypatch.setitem(config.VALUES_BEFORE_ADDED, "added_later", 0)
    with pytest.raises(Refused, match="was rolled back"):
        narm_dist.publish(sample / "runs/night-1", sample / "live", device="cpu")


def test_a_setting_that_a_stored_config_lacks_never_comes_from_a_preset(sample, monkeypatch):
    path = sample / "models/hybrid/model.json"
    manifest = json.loads(path.read_text())
    del manifest["config"]["model"]["cosine_scale"]
    path.write_text(json.dumps(manifest))
    with pytest.raises(NarmError, match=r"lacks the setting model\.cosine_scale"):
        narm_dist.load(path.parent)
    monkeypatch.setitem(config.VALUES_BEFORE_ADDED, "model.cosine_scale", 7)
    assert SavedModel.open(path.parent).config.model.cosine_scale == 7


def test_a_stopped_run_resumes(sample):
    run, notes = train_aloud(sample / "data", sample / "runs/stopped", settings=STOPPED)
    whole = narm_dist.train(sample / "data", sample / "whole", settings=STOPPED)
    assert "Resuming from" in notes and run.metrics["train"]["targets"] == whole.metrics["train"]["targets"]


def test_the_data_set_takes_another_day_and_the_live_model_goes_on_with_it(sample):
    write_day(sample / "logs/day-2.csv", 2)
    grown = narm_dist.prepare(sample / "logs", sample / "data", items=sample / "items.csv")
    at_once = narm_dist.prepare(sample / "logs", sample / "at-once", items=sample / "items.csv")
    assert (grown.fingerprint, grown.manifest["clicks"]) == (at_once.fingerprint, 1200)
    run = narm_dist.train(grown, sample / "runs/night-2", settings=TINY, start_from=sample / "live")
    assert narm_dist.publish(run, sample / "live", force=True, device="cpu")["number"] == 3


@pytest.mark.parametrize("columns", [["colour", "size", "title"], ["title", "colour", "size"]], ids="-".join)
def test_features_keep_their_meaning_night_after_night_in_any_column_order(sample, columns):
    def features_of(model):
        ids, vectors = SavedModel.open(model).some_features()
        return vectors[np.argsort(ids.to_pylist())]

    model = first = sample / "models/parallel-rnn"
    for day, order in ((2, columns), (3, columns[::-1])):
        items, log = (
            write_items(sample / f"items-{day}.csv", order),
            write_day(sample / f"day-{day}.csv", day),
        )
        model = narm_dist.train(log, sample / f"run-{day}", start_from=model, items=items)
        assert features_of(model) == pytest.approx(features_of(first), abs=1e-6)
