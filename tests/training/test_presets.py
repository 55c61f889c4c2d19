"""The contract of every preset, and of the variants that settings make of them."""

from functools import partial

import pytest
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector

import narm_dist
from narm_dist.config import load_config, preset_names
from narm_dist.data.arrangement import arrange_for
from narm_dist.errors import Stopped
from narm_dist.events import ignore
from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.runtime.worker import work
from narm_dist.storage import locate
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feed import read_in_threads
from tests.support import planted
from tests.support.ranks import run_ranks
from tests.support.scorers import ALONE
from tests.support.tensors import assert_near

SMALL = {
    "model": {
        "embedding": 24,
        "hidden": 24,
        "feature_width": 24,
        "initial_scale": 0.1,
        "embedding_dropout": 0,
        "hidden_dropout": 0,
    },
    "loss.negatives": 16,
    "train": {"batch_size": 120, "epochs": 5, "patience": 0, "precision": "fp32", "device": "cpu"},
    "evaluation.every_epochs": 5,
    "metrics.port": "none",
}
OUTPUT_EMBEDDINGS = {"loss.kind": "cosine", "model": {"cosine_scale": 12, "decoder": "bilinear"}}
VARIANTS = {
    "two layers, BPR-max": ("gru4rec", {"model.layers": 2, "loss.kind": "bpr-max", "train.zero_stage": 1}),
    "user state at every click": ("hgru4rec", {"model.user_state": "all", "train.accumulation": 2}),
    "residual, shared, TOP1": (
        "parallel-rnn",
        # A longer first stage saturates the tanh, and then the second learns on few seeds.
        {
            "train": {"subnets": "residual", "lead_epochs": 1},
            "model.subnets": "shared",
            "loss": {"kind": "top1", "tanh": True},
        },
    ),
    "alternating, interaction": (
        "parallel-rnn",
        {"train": {"subnets": "alternating", "zero_stage": 2}, "model.subnets": "interaction"},
    ),
    "features only, full softmax": (
        "parallel-rnn",
        {"model.subnets": "features", "loss.kind": "full"},
    ),
    "teacher": ("improved-gru4rec", {"loss.teacher": 0.2, "train": {"pretrain": False, "recent": 1}}),
    "output embeddings": (
        "improved-gru4rec",
        OUTPUT_EMBEDDINGS | {"train.pretrain": False, "train.recent": 1},
    ),
    "NARM with dwell and TOP1-max": ("narm", {"model.dwell_seconds": 75, "loss.kind": "top1-max"}),
    "NARM with BPR-max": ("narm", {"loss.kind": "bpr-max"}),
}
CASES = {name: (name, {}) for name in preset_names()} | VARIANTS
NETWORKS = [case for case, (preset, _) in CASES.items() if load_config(preset).has_network]


def config_of(case):
    preset, settings = CASES[case]
    config = load_config(preset, SMALL).changed(settings)
    # The user's GRU gets a gradient only when a session opens, so it needs more steps.
    return config.changed(
        {"train": {"batch_size": 48, "epochs": 10}} if config.model.earlier_sessions else {}
    )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return planted.planted_dataset(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module", params=CASES)
def trained(request, dataset, tmp_path_factory):
    config = config_of(request.param)
    return config, narm_dist.train(dataset, tmp_path_factory.mktemp("run"), settings=config.flat())


def test_it_learns_the_patterns_that_it_has_a_mechanism_for_and_no_others(trained):
    config, run = trained
    model = narm_dist.load(run)
    basic = {"pop": planted.counts_clicks, "s-pop": planted.echoes_the_session}
    assert basic.get(config.baseline.kind, planted.follows_the_chain)(model)
    assert planted.reads_features(model) == config.model.reads_features
    assert planted.remembers_the_user(model) == (config.model.encoder == "hierarchical")
    assert planted.notices_dwell(model) == (config.model.dwell_seconds > 0)


def test_the_saved_model_lists_what_the_trained_one_did(trained, dataset):
    run = trained[1]
    loaded, tested = narm_dist.evaluate(run, dataset), run.metrics["comparison"]["model"]
    assert loaded["slices"] == tested["slices"] and loaded["coverage@20"] == tested["coverage@20"]


def in_turns(group, dataset, folder):
    """Two workers stop in the first pass, one takes it further, and two finish. The other trains it alone."""
    for case in NETWORKS:
        config = config_of(case).changed({"train": {"epochs": 1, "catch_up": [2, 0.5]}})
        deepspeed = partial(DeepSpeedEngine, group=group, zero_stage=config.train.zero_stage)
        own, shared = (RunFolder(locate(folder / case / name)) for name in ("alone", "together"))
        run = own if group.rank else shared
        run.path.mkdir(parents=True)
        arrange_for(config, dataset, run.arranged)
        dist.barrier()
        with pytest.raises(Stopped):
            work(config, dataset, shared, group, deepspeed, read_in_threads, ignore, lambda: True)
        dist.barrier()
        try:
            work(config, dataset, run, ALONE, TorchEngine, read_in_threads, ignore, lambda: group.rank == 0)
        except Stopped:
            assert group.rank == 0
        dist.barrier()
        work(config, dataset, shared, group, deepspeed, read_in_threads, ignore, lambda: False)


@pytest.fixture(scope="module")
def runs_in_turns(dataset, tmp_path_factory):
    assert dataset.targets("train") > 16 * SMALL["train"]["batch_size"], "the first pause must be mid-epoch"
    run_ranks(in_turns, 2, dataset, folder := tmp_path_factory.mktemp("turns"))
    return folder


@pytest.mark.parametrize("case", NETWORKS)
def test_the_weights_ignore_the_worker_count_and_a_stop_in_the_middle_of_an_epoch(runs_in_turns, case):
    scorers = (narm_dist.load(runs_in_turns / case / name).scorer for name in ("alone", "together"))
    alone, together = (getattr(scorer, "network", scorer) for scorer in scorers)
    assert_near(
        *(
            [network.table.shard, parameters_to_vector(network.encoder.parameters())]
            for network in (together, alone)
        ),
        1e-3,
    )
