import pytest
import torch

import narm_dist
from narm_dist.config import load_config
from narm_dist.runtime import forecast
from narm_dist.training.choices import choose
from narm_dist.training.sizing import Hardware, Size
from tests.support.planted import planted_dataset
from tests.training.test_presets import NETWORKS, config_of


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return planted_dataset(tmp_path_factory.mktemp("planted"))


@pytest.mark.parametrize("case", NETWORKS)
def test_every_preset_can_be_tried_on_a_smaller_table_without_a_trace(case, dataset, monkeypatch):
    monkeypatch.setattr(forecast, "FULL_ROWS", 7)
    monkeypatch.setattr(forecast, "SAMPLED_BYTES", 4000)
    items, hardware = dataset.known_items("validation"), Hardware.of(torch.device("cpu"))
    config = choose(config_of(case), items, dataset.targets("train"), hardware, {})[0]
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    assert forecast.trial_speed(Size(config, items, hardware, workers=2), dataset, seconds=0.01) > 0
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_a_run_that_cannot_fit_is_not_tried(dataset, monkeypatch):
    monkeypatch.delattr(forecast, "trial_speed")
    plan = narm_dist.plan(
        dataset, settings={"train.batch_size": 1 << 24, "model.hidden": 4096, "train.device": "cpu"}
    )
    assert plan["remedy"] and plan["epoch_seconds"] > 0


def test_a_sum_for_each_element_doubles_the_planned_table():
    def table(sums):
        hardware = Hardware.of(torch.device("cpu"))
        config = choose(load_config(settings={"train.table_sums": sums}), 1000, 10**6, hardware, {})[0]
        return Size(config, 1000, hardware).memory()["item table"]

    assert (table("row"), table("element")) == (1000 * 4 * (96 + 2), 1000 * 4 * (2 * 96 + 1))
