from functools import partial

import pytest
import torch

import narm_dist
from narm_dist.config import load_config
from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.runtime.worker import work
from narm_dist.storage import locate
from narm_dist.training.feed import read_in_threads
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.ranks import run_ranks
from tests.support.runs import table_of, train_until
from tests.support.tensors import assert_near

SETTINGS = {
    "model": {"embedding": 10, "hidden": 7, "history": 5},
    "loss": {"kind": "sampled", "negatives": 17},
    "train": {"batch_size": 24, "epochs": 2, "device": "cpu"},
    "checkpoint.every_seconds": 0,
}
NO_DROPOUT = SETTINGS | {"model.embedding_dropout": 0, "model.hidden_dropout": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((200, 20, 40)))
    return write_dataset(tmp_path_factory.mktemp("checkpoints") / "data", *splits)


@pytest.fixture(scope="module")
def unbroken(dataset, tmp_path_factory):
    return narm_dist.train(dataset, tmp_path_factory.mktemp("unbroken"), settings=SETTINGS)


@pytest.mark.parametrize("pauses", [1, 3, 7], ids=["mid-epoch", "at an epoch's end", "while catching up"])
def test_a_resumed_run_is_identical_dropout_included(dataset, unbroken, tmp_path, pauses):
    train_until(pauses, dataset, tmp_path, settings=SETTINGS)
    events = []
    resumed = narm_dist.train(dataset, tmp_path, settings=SETTINGS, report=events.append)
    assert any("Resuming" in event.get("text", "") for event in events)
    assert torch.equal(table_of(resumed), table_of(unbroken))
    assert resumed.metrics["train"]["targets"] == unbroken.metrics["train"]["targets"]
    assert resumed.metrics["validation"] == unbroken.metrics["validation"]
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("file", ["table-0000000000.safetensors", "adam.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(dataset, unbroken, tmp_path, file):
    train_until(4, dataset, tmp_path, settings=SETTINGS)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    (newest / file).write_bytes((newest / file).read_bytes()[:-9])
    events = []
    resumed = narm_dist.train(dataset, tmp_path, settings=SETTINGS, report=events.append)
    said = " ".join(event.get("text", "") for event in events)
    assert str(newest / file) in said and f"Resuming from {older}" in said
    assert torch.equal(table_of(resumed), table_of(unbroken))


def test_an_unfinished_run_refuses_other_settings(dataset, tmp_path):
    train_until(1, dataset, tmp_path, settings=SETTINGS)
    with pytest.raises(narm_dist.NarmError, match="its seed is 0, not 1"):
        narm_dist.train(dataset, tmp_path, settings=SETTINGS | {"seed": 1})


def work_for_a_while(group, dataset, folder, zero_stage):
    steps, save = [], narm_dist.training.loop.Loop.pause

    def pause(loop, epoch):
        save(loop, epoch)
        steps.append(loop.position.steps)
        if len(steps) == 2:
            raise InterruptedError

    narm_dist.training.loop.Loop.pause = pause
    engine, run = partial(DeepSpeedEngine, group=group, zero_stage=zero_stage), RunFolder(locate(folder))
    with pytest.raises(InterruptedError):
        work(load_config(settings=NO_DROPOUT), dataset, run, group, engine, read_in_threads, lambda _: None)
    return steps


def test_a_run_resumes_at_other_worker_counts_and_zero_stages(dataset, tmp_path):
    whole, parts = narm_dist.train(dataset, tmp_path / "whole", settings=NO_DROPOUT), tmp_path / "parts"
    train_until(1, dataset, parts, settings=NO_DROPOUT)
    assert run_ranks(work_for_a_while, 2, dataset, parts, 2)[0][0] == 32
    assert run_ranks(work_for_a_while, 3, dataset, parts, 1)[0] == [16, 32]
    resumed = narm_dist.train(dataset, parts, settings=NO_DROPOUT)
    assert_near([table_of(resumed)], [table_of(whole)], 1e-4)
    assert resumed.metrics["train"]["targets"] == whole.metrics["train"]["targets"]
