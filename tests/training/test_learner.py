"""Loss, gradients and weights against the plain definition, at each worker count and ZeRO stage."""

from functools import partial
from itertools import islice

import pyarrow.parquet as pq
import pytest
import torch

from narm_dist.config import load_config
from narm_dist.data.blocks import read_split
from narm_dist.data.pieces import load_piece
from narm_dist.data.popularity import Popularity
from narm_dist.evaluation.comparison import Part, compare
from narm_dist.evaluation.metrics import gains
from narm_dist.evaluation.trials import best_value
from narm_dist.objectives.negatives import Sampler
from narm_dist.parallel.group import Group
from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.schedule import schedule
from tests.support import plain_narm
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.ranks import run_ranks
from tests.support.scorers import ALONE, random_scorer
from tests.support.tensors import assert_near, histories_as_lists

ITEMS, STEPS = 53, 4
SMALL = {
    "model": {"embedding": 10, "hidden": 7, "history": 5, "embedding_dropout": 0, "hidden_dropout": 0},
    "loss.negatives": 17,
    "train.batch_size": 36,
    "train.precision": "fp32",
    "train.epochs": 1,
    "train.catch_up": 2,
}
CLIPPED = {"train.clip": 0.1}
CASES = {
    "paper": ("narm-paper", {"train.clip": 0}),
    "paper, sampled, clipped": ("narm-paper", {"loss.kind": "sampled", "train.clip": 0.01}),
    "default, full, ZeRO 1, accumulated": (
        "narm",
        CLIPPED | {"loss.kind": "full", "train": {"zero_stage": 1, "accumulation": 2}},
    ),
    "default, sampled, ZeRO 2, accumulated": (
        "narm",
        CLIPPED | {"loss.kind": "sampled", "train": {"zero_stage": 2, "accumulation": 3}},
    ),
    "global, accumulated": ("narm-global", {"train.accumulation": 2}),
    "local, ZeRO 2": ("narm-local", {"train.zero_stage": 2}),
    "fully connected": ("narm-paper", {"model.decoder": "fully-connected"}),
    "one target a step, so idle workers": ("narm-paper", {"train.batch_size": 1}),
    "two targets a step, sampled, ZeRO 2": (
        "narm",
        {"loss.kind": "sampled", "train": {"batch_size": 2, "zero_stage": 2}},
    ),
}


def config_of(case):
    preset, settings = CASES[case]
    return load_config(preset, SMALL).changed(settings)


def learner_for(config, dataset, group, make_engine=TorchEngine):
    return Learner(config, Popularity.of(dataset, config.loss.popularity_power), group, make_engine)


def observe(group, dataset, case, with_deepspeed):
    """Takes a few steps. Returns each one's loss and this worker's part of the gradients, then the weights."""
    config, trace = config_of(case), []
    deepspeed = partial(DeepSpeedEngine, group=group, zero_stage=config.train.zero_stage)
    learner = learner_for(config, dataset, group, deepspeed if with_deepspeed else TorchEngine)
    seen, update = {}, learner.row_optimizer.update

    def watched_update(gradient, scale, rate):
        places = (
            torch.arange(len(gradient.values), device=group.device)
            if gradient.places is None
            else gradient.places
        )
        seen["table"] = torch.zeros_like(learner.table.shard).index_add(0, places, gradient.values * scale)
        seen["dense"] = torch.cat(
            [tensor.grad.flatten() for tensor in learner.optimizer.param_groups[0]["params"]]
        )
        update(gradient, scale, rate)

    learner.row_optimizer.update = watched_update
    epochs, step = schedule(config, dataset)[0], launcher(learner)
    feed = Feed(epochs, learner.table, learner.popularity, config.train.accumulation, read_in_threads)
    for _, batches in islice(feed.steps(epochs[0]), STEPS):
        step(batches, *epochs[0].turns)
        trace.append((learner.take_loss(), seen["dense"].cpu(), seen["table"].cpu()))
    feed.close()
    return trace, learner.encoder.state_dict(), learner.table.shard


def observe_all(group, dataset):
    observed = {case: observe(group, dataset, case, with_deepspeed=True) for case in CASES}
    return observed | {"scoring": score(group, dataset)}


def score(group, dataset):
    """Compares the default network with a hybrid, and chooses a weight, on this worker's uneven share of blocks."""
    scorers = [random_scorer(kind, ITEMS - 2, group) for kind in ("narm", "weighted")]
    sessions = list(read_split(dataset, "train"))[:5][group.rank :: group.size]
    network, hybrid = compare(scorers, [Part(part, [part] * 2) for part in sessions], [5])
    weight = best_value(scorers[1], scorers[1].dial, [0, 0.9, 0.1], sessions, gains([5])["mrr@5"])
    figures = [network["coverage@5"], *network["intervals"]["mrr@5"], hybrid["difference"]["mrr@5"], weight]
    return network["slices"], hybrid["slices"], figures


def defined(dataset, case):
    config = config_of(case)
    start, epoch = learner_for(config, dataset, Group(torch.device("cpu"))), schedule(config, dataset)[0][0]
    streams, steps = range(epoch.plan.streams), []
    dealt = epoch.plan.deal([streams], (load_piece(piece) for piece in epoch.plan.pieces(streams)))
    for number, (_, (histories,)) in enumerate(islice(dealt, STEPS)):
        negatives = (
            Sampler(config.loss, start.popularity).draw(epoch.plan.step_seed(number)).rows.tolist() or None
        )
        steps.append(
            (histories_as_lists(histories), histories.targets.tolist(), negatives, epoch.pace(number))
        )
    clicks = pq.read_table(str(dataset.vocabulary))["clicks"].to_pylist()
    return plain_narm.train(config, start.encoder.state_dict(), start.table.shard, clicks, steps)


def whole_table(shards):
    return torch.stack([shards[row % len(shards)][row // len(shards)] for row in range(ITEMS)])


def check(dataset, case, workers, partitioned=False):
    (trace, weights, table), (traces, states, shards) = defined(dataset, case), zip(*workers, strict=True)
    for (loss, dense, rows), *seen in zip(trace, *traces, strict=True):
        losses, parts, row_parts = zip(*seen, strict=True)
        assert losses == pytest.approx([loss] * len(workers), rel=1e-4)
        wholes = [torch.cat(parts)[: len(dense)]] if partitioned else parts
        assert_near([whole_table(row_parts), *wholes], [rows] + [dense] * len(wholes), 1e-3)
    assert_near([whole_table(shards)], [table], 1e-3)
    for state in states:
        assert_near(
            [torch.cat([t.flatten() for t in state.values()])],
            [torch.cat([t.flatten() for t in weights.values()])],
            1e-4,
        )


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    made = write_dataset(tmp_path_factory.mktemp("learner") / "data", chain_sessions(60, ITEMS, longest=13))
    assert made.known_items("train") == ITEMS
    return made


@pytest.fixture(
    scope="module",
    params=[(1, "cpu"), (2, "cpu"), (3, "cpu"), pytest.param((2, "cuda:0"), marks=pytest.mark.gpu)],
    ids=str,
)
def ranks(request, dataset):
    return run_ranks(observe_all, request.param[0], dataset, device=request.param[1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_a_lone_worker_follows_the_definition(dataset, case, device):
    check(dataset, case, [observe(Group(torch.device(device)), dataset, case, with_deepspeed=False)])


@pytest.mark.parametrize("case", CASES)
def test_deepspeed_workers_follow_the_definition(dataset, ranks, case):
    check(dataset, case, [rank[case] for rank in ranks], partitioned=config_of(case).train.zero_stage > 0)


def test_workers_score_and_choose_as_a_lone_one_does(dataset, ranks):
    *slices, figures = score(ALONE, dataset)
    for *own_slices, own_figures in (rank["scoring"] for rank in ranks):
        assert own_slices == slices and own_figures == pytest.approx(figures)
