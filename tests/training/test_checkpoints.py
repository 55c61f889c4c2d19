import json
import os
import shutil
import subprocess
import threading
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import narm_dist
from narm_dist.checkpoint import files
from narm_dist.config import load_config
from narm_dist.data.arrangement import arrange_for
from narm_dist.errors import Stopped
from narm_dist.events import ignore
from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.runtime.worker import work
from narm_dist.storage import locate
from narm_dist.training.feed import read_in_threads
from narm_dist.training.length import with_passes
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.ranks import run_ranks
from tests.support.runs import NARM, checkpoints_of, table_of, train_aloud, train_until
from tests.support.tensors import assert_near

SETTINGS = {
    "model": {"embedding": 10, "hidden": 7, "history": 5},
    "loss": {"kind": "sampled", "negatives": 17},
    "train": {"batch_size": 24, "epochs": 2, "device": "cpu"},
    "checkpoint.every_seconds": 0,
}
NO_DROPOUT = SETTINGS | {"model.embedding_dropout": 0, "model.hidden_dropout": 0}
OVERFITTING = NO_DROPOUT | {"train.epochs": 30, "train.patience": 1, "train.schedule": "constant"}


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
    resumed, said = train_aloud(dataset, tmp_path, settings=SETTINGS)
    assert "Resuming" in said and torch.equal(table_of(resumed), table_of(unbroken))
    assert resumed.metrics["train"]["targets"] == unbroken.metrics["train"]["targets"]
    assert resumed.metrics["validation"] == unbroken.metrics["validation"]


def cut(file):
    file.write_bytes(file.read_bytes()[:-9])


def miscount(file):
    file.write_text(file.read_text().replace('"steps": ', '"steps": 1'))


@pytest.mark.parametrize(
    ("name", "harm"),
    [("table-*", cut), ("adam-*", cut), ("encoder-*", os.unlink), ("*.json", cut), ("*.json", miscount)],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(dataset, unbroken, tmp_path, name, harm):
    train_until(6, dataset, tmp_path, settings=SETTINGS)
    *_, older, newest = checkpoints_of(tmp_path)
    harm(file := next(newest.glob(name)))
    resumed, said = train_aloud(dataset, tmp_path, settings=SETTINGS)
    assert str(file) in said and f"Resuming from {older}" in said
    assert torch.equal(table_of(resumed), table_of(unbroken))


def test_with_no_whole_checkpoint_the_run_starts_over_and_says_so(dataset, unbroken, tmp_path):
    train_until(1, dataset, tmp_path, settings=SETTINGS)
    cut(next(tmp_path.glob("checkpoints/*/table-*")))
    resumed, said = train_aloud(dataset, tmp_path, settings=SETTINGS)
    assert "from the beginning" in said and torch.equal(table_of(resumed), table_of(unbroken))


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(
    dataset, unbroken, tmp_path, monkeypatch
):
    released, write, steps = threading.Event(), files.write_file, []
    monkeypatch.setattr(files, "write_file", lambda *arguments: released.wait(60) and write(*arguments))

    def fail_at_the_next_pause(event):
        steps.extend([event["done"]] if event["kind"] == "progress" else [])
        if len(steps) == 2:
            assert not checkpoints_of(tmp_path)
            released.set()
            raise InterruptedError

    with pytest.raises(InterruptedError):
        narm_dist.train(dataset, tmp_path, settings=SETTINGS, report=fail_at_the_next_pause)
    assert [folder.name for folder in checkpoints_of(tmp_path)] == ["epoch-00001-step-000000016"]
    assert torch.equal(table_of(narm_dist.train(dataset, tmp_path, settings=SETTINGS)), table_of(unbroken))


def test_each_epoch_ends_with_a_checkpoint_whatever_the_interval(dataset, tmp_path):
    train_until(5, dataset, tmp_path, settings=SETTINGS | {"checkpoint.every_seconds": 1e6})
    (only,) = checkpoints_of(tmp_path)
    assert json.loads((only / "checkpoint.json").read_text())["position"]["targets"] == dataset.targets(
        "train"
    )


def test_an_unfinished_run_names_every_setting_that_differs(dataset, tmp_path):
    train_until(1, dataset, tmp_path, settings=SETTINGS)
    with pytest.raises(narm_dist.NarmError, match=r"its seed is 0, not 1; its train\.epochs is 2, not 1"):
        narm_dist.train(dataset, tmp_path, settings=SETTINGS | {"seed": 1, "train.epochs": 1})


@pytest.mark.parametrize("pauses", [2, 7, None], ids=["mid-epoch", "while catching up", "finished"])
def test_more_epochs_give_what_asking_for_them_at_first_would(dataset, tmp_path, pauses):
    short, run = SETTINGS | {"train.schedule": "constant"}, tmp_path / "run"
    longer = short | {"train.epochs": 4}
    train_until(pauses, dataset, run, settings=short) if pauses else narm_dist.train(
        dataset, run, settings=short
    )
    train_until(1, dataset, run, settings=longer)
    assert pauses or len(table_of(run))  # the earlier model serves until the new one is whole
    extended, said = train_aloud(dataset, run, settings=longer)
    direct = narm_dist.train(dataset, tmp_path / "direct", settings=longer)
    assert "Resuming" in said and torch.equal(table_of(extended), table_of(direct))
    assert extended.metrics["train"]["targets"] == direct.metrics["train"]["targets"]
    assert sorted(os.listdir(run / "model")) == sorted(os.listdir(tmp_path / "direct/model"))  # noqa: PTH208


def test_a_full_disk_stops_the_run_with_one_message_and_loses_nothing(dataset, unbroken, tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount -t tmpfs tmpfs /tmp"]).returncode:
        pytest.skip("cannot mount a small disk here")
    train_until(1, dataset, tmp_path / "run", settings=SETTINGS)
    (tmp_path / "config.json").write_text(json.dumps(SETTINGS))
    script = """mkdir disk; mount -t tmpfs -o size=1m tmpfs disk; cp -r run disk
        head -c 16k /dev/zero >disk/spare; cat /dev/zero >disk/filler 2>/dev/null || rm disk/spare
        "$@" --out disk/run --config config.json || cp -r disk/run after"""
    command = [*private, script, "sh", *NARM, "train", dataset.folder]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.startswith("Error: The checkpoint") and result.stderr.count("\n") == 1
    assert "No space left" in result.stderr and len(list(tmp_path.glob("after/checkpoints/*"))) == 1
    resumed, said = train_aloud(dataset, tmp_path / "after", settings=SETTINGS)
    assert "Resuming" in said and torch.equal(table_of(resumed), table_of(unbroken))


def work_with_deepspeed(group, dataset, *stints):
    """Each stint is a folder, its settings, and the pause at which the last worker alone is asked to stop."""
    for folder, settings, last_pause in stints:
        config, asked = with_passes(load_config(settings=settings), 0), []
        if group.rank == 0:
            arrange_for(config, dataset, RunFolder(locate(folder)).arranged)
        group.gather_counts(0)

        def stop_asked(asked=asked, last_pause=last_pause):
            asked.append(None)
            return len(asked) == last_pause and group.rank == group.size - 1

        engine = partial(DeepSpeedEngine, group=group, zero_stage=config.train.zero_stage)
        with pytest.raises(Stopped) if last_pause else nullcontext():
            work(
                config, dataset, RunFolder(locate(folder)), group, engine, read_in_threads, ignore, stop_asked
            )


@pytest.fixture(scope="module")
def on_several_workers(dataset, tmp_path_factory):
    """Starting workers is slow, so these runs share them."""
    folder, seldom = tmp_path_factory.mktemp("several"), {"checkpoint.every_seconds": 1e6}
    train_until(1, dataset, folder / "resized", settings=NO_DROPOUT)
    stints = [
        (folder / "resized", NO_DROPOUT | seldom | {"train.zero_stage": 2}, 1),
        (folder / "unbroken", SETTINGS, None),
        (folder / "broken", SETTINGS | seldom, 2),
        (folder / "broken", SETTINGS | seldom, None),
        (folder / "overfitted", OVERFITTING | {"train.zero_stage": 2}, None),
    ]
    run_ranks(work_with_deepspeed, 2, dataset, *stints)
    run_ranks(work_with_deepspeed, 3, dataset, (folder / "resized", NO_DROPOUT | {"train.zero_stage": 1}, 3))
    return folder


def test_a_run_resumes_at_other_worker_counts_and_zero_stages(dataset, on_several_workers, tmp_path):
    whole = narm_dist.train(dataset, tmp_path, settings=NO_DROPOUT)
    assert len(list(checkpoints_of(on_several_workers / "resized")[-1].glob("table-*"))) == 3
    resumed, said = train_aloud(dataset, on_several_workers / "resized", settings=NO_DROPOUT)
    assert "Resuming" in said and resumed.metrics["train"]["targets"] == whole.metrics["train"]["targets"]
    assert_near([table_of(resumed)], [table_of(whole)], 1e-4)


def test_two_workers_resume_identically_dropout_included(on_several_workers):
    assert torch.equal(table_of(on_several_workers / "broken"), table_of(on_several_workers / "unbroken"))


def test_going_back_to_the_best_epoch_also_resets_zeros_copy_of_the_weights(
    dataset, on_several_workers, tmp_path
):
    alone, said = train_aloud(dataset, tmp_path, settings=OVERFITTING)
    assert "Going back" in said
    assert_near([table_of(on_several_workers / "overfitted")], [table_of(alone)], 1e-2)
