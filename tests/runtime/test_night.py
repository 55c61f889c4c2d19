"""Which run launch/nightly.py makes when its settings change and its data does not."""

import runpy

import pytest

from benchmarks.servers import ROOT
from narm_dist.serving.saved_model import SavedModel
from tests.support.runs import narm
from tests.support.seasons import day_log

SMALL = "model.embedding=16", "model.hidden=16", "train.epochs=1", "train.catch_up=0", "metrics.port=none"


@pytest.fixture
def night(tmp_path):
    """Gives the script's output, and the settings of each run so far."""
    script = runpy.run_path(str(ROOT / "launch/nightly.py"))["main"]

    def run(*settings):
        done = narm(
            tmp_path / "logs", "--home", tmp_path, *(f"--set={text}" for text in settings), program=script
        )
        assert done.returncode in (0, 3), done.stderr
        return done.stdout, [SavedModel.open(run).config for run in sorted((tmp_path / "runs").iterdir())]

    return run


def test_other_settings_on_the_same_data_get_a_run_of_their_own_and_the_same_ones_do_not(night, tmp_path):
    day_log(tmp_path / "logs", 0)
    shown, _ = night(*SMALL)
    assert "Dropped" in shown
    assert [config.seed for config in night(*SMALL, "seed=1")[1]] == [0, 1]
    for same in (SMALL, [], ["seed=1", "checkpoint.keep=1"]):
        assert len(night(*same)[1]) == 2


def test_another_shape_of_network_starts_afresh_with_the_live_models_other_settings(night, tmp_path):
    day_log(tmp_path / "logs", 0)
    night(*SMALL)
    day_log(tmp_path / "logs", 1)
    shown, configs = night("model.hidden=8")
    assert "starts afresh" in shown and (configs[1].model.hidden, configs[1].model.embedding) == (8, 16)
