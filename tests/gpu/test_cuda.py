"""Whole runs on a CUDA device. The kernels' and the learner's own GPU tests sit beside their CPU ones."""

import gc

import pytest
import torch

import narm_dist
from narm_dist.config import preset_names
from narm_dist.parallel.group import Group
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.schedule import schedule
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.planted import planted_dataset
from tests.support.runs import table_of, train_until
from tests.support.tensors import assert_near
from tests.training import test_presets
from tests.training.test_learner import SMALL, config_of, learner_for

pytestmark = pytest.mark.gpu
SETTINGS = SMALL | {"train.epochs": 2, "train.batch_size": 240}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((600, 60, 200)))
    return write_dataset(tmp_path_factory.mktemp("cuda") / "data", *splits, block_sessions=100)


@pytest.mark.parametrize("loss", ["full", "sampled"])
@pytest.mark.parametrize("preset", [name for name in preset_names() if name.startswith("narm")])
def test_every_preset_agrees_with_the_cpu(dataset, tmp_path, preset, loss):
    cpu, cuda = (
        narm_dist.train(
            dataset, tmp_path / device, preset, SETTINGS | {"train.device": device, "loss.kind": loss}
        )
        for device in ("cpu", "cuda")
    )
    assert_near([table_of(cuda)], [table_of(cpu)], 2e-3)
    assert cuda.metrics["test"] == pytest.approx(cpu.metrics["test"], abs=0.005)


@pytest.mark.parametrize("case", test_presets.NETWORKS)
def test_the_whole_family_agrees_with_the_cpu(tmp_path, case):
    dataset, settings = planted_dataset(tmp_path), test_presets.config_of(case).flat() | {"train.epochs": 1}
    runs = (
        narm_dist.train(dataset, tmp_path / on, settings=settings | {"train.device": on})
        for on in ("cpu", "cuda")
    )
    cpu, cuda = (narm_dist.load(run, "cpu").scorer for run in runs)
    assert_near(*([getattr(scorer, "network", scorer).table.shard] for scorer in (cuda, cpu)), 5e-3)


@pytest.mark.parametrize(("workers", "zero_stage"), [(1, 2), (2, 0)], ids=["nccl", "two workers"])
def test_ray_train_and_deepspeed_agree_with_a_lone_worker(dataset, tmp_path, workers, zero_stage):
    settings = SETTINGS | {"train.device": "cuda", "loss.kind": "sampled", "train.zero_stage": zero_stage}
    alone = narm_dist.train(dataset, tmp_path / "alone", settings=settings)
    on_ray = narm_dist.train(dataset, tmp_path / "ray", settings=settings, workers=workers, ray=True)
    assert_near([table_of(on_ray)], [table_of(alone)], 2e-3)
    assert on_ray.metrics["test"] == pytest.approx(alone.metrics["test"], abs=0.005)


@pytest.mark.parametrize("trained_on", ["cpu", "cuda"])
def test_a_model_moves_between_devices(dataset, tmp_path, trained_on):
    run = narm_dist.train(dataset, tmp_path / "run", settings=SETTINGS | {"train.device": trained_on})
    cpu, cuda = (narm_dist.load(run, device).recommend([3, 10, 31]) for device in ("cpu", "cuda"))
    assert cuda.items == cpu.items
    assert cuda.scores == pytest.approx(cpu.scores, abs=1e-4)


@pytest.mark.parametrize("case", ["paper", "default, sampled, ZeRO 2, accumulated"])
def test_a_step_never_waits_for_the_device(dataset, case):
    config = config_of(case)
    learner, epochs = learner_for(config, dataset, Group(torch.device("cuda"))), schedule(config, dataset)[0]
    steps = Feed(epochs, learner.table, learner.popularity, 1, read_in_threads).steps(epochs[0])
    step, (_, batches) = launcher(learner), next(steps)
    step(batches, *epochs[0].turns), step(batches, *epochs[0].turns)
    before = learner.table.shard.clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(batches, *epochs[0].turns)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.graph is not None and not torch.equal(before, learner.table.shard)


@pytest.mark.parametrize("devices", [("cpu", "cuda", "cpu"), ("cuda", "cpu", "cuda")], ids="-".join)
def test_a_checkpoint_moves_between_devices(dataset, tmp_path, devices):
    settings = SETTINGS | {"train.epochs": 3, "checkpoint.every_seconds": 0}
    unbroken = narm_dist.train(dataset, tmp_path / "unbroken", settings=settings | {"train.device": "cpu"})
    for device in devices[:-1]:
        train_until(2, dataset, tmp_path / "moved", settings=settings | {"train.device": device})
    moved = narm_dist.train(dataset, tmp_path / "moved", settings=settings | {"train.device": devices[-1]})
    assert_near([table_of(moved)], [table_of(unbroken)], 2e-3)
    assert moved.metrics["train"]["targets"] == unbroken.metrics["train"]["targets"]


def test_running_out_of_memory_names_a_setting_to_try(dataset, tmp_path):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with pytest.raises(narm_dist.NarmError, match=r"Out of memory.*--set train\.accumulation=2"):
            narm_dist.train(
                dataset, tmp_path / "run", settings={"model": {"embedding": 4096, "hidden": 4096}}
            )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
