import os
import signal
import time

import pytest
import torch

import narm_dist
from benchmarks.command import Training
from narm_dist.checkpoint import files
from narm_dist.training.position import Mark
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.runs import checkpoints_of, table_of

SETTINGS = {"train.batch_size": 12, "train.epochs": 2, "train.device": "cpu", "model.hidden": 8}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("interrupts") / "data", *[chain_sessions(200, 53)] * 2)


def pressing(times, when):
    def report(event):
        if event.get("name", event["kind"]) == when and times:
            for number in times.pop():
                signal.raise_signal(number)

    return report


@pytest.mark.parametrize(("when", "steps"), [("epoch 1/2", 32), ("scoring validation", None)])
def test_ctrl_c_saves_then_interrupts_the_caller(dataset, tmp_path, when, steps):
    handler, run = signal.getsignal(signal.SIGINT), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        narm_dist.train(dataset, run, settings=SETTINGS, report=pressing([[signal.SIGINT]], when))
    assert signal.getsignal(signal.SIGINT) is handler and not list(run.glob(".lease*"))
    saved = checkpoints_of(run)
    unbroken = narm_dist.train(dataset, tmp_path / "unbroken", settings=SETTINGS)
    assert [Mark.parse(c.name) for c in saved] == [
        (0, 1, steps or unbroken.metrics["train"]["epochs"][0]["steps"])
    ]
    assert torch.equal(table_of(narm_dist.train(dataset, run, settings=SETTINGS)), table_of(unbroken))


@pytest.mark.parametrize(
    ("presses", "when"), [(2, "epoch 1/2"), (1, "workers")], ids=["twice", "before a step"]
)
def test_ctrl_c_can_stop_at_once(dataset, tmp_path, presses, when):
    with pytest.raises(KeyboardInterrupt):
        narm_dist.train(
            dataset, tmp_path, settings=SETTINGS, report=pressing([[signal.SIGINT] * presses], when)
        )
    assert not list(tmp_path.iterdir())


def test_a_save_that_takes_too_long_is_given_up(dataset, tmp_path, monkeypatch):
    given_up = tmp_path / "given-up"

    def hang(*_):
        while not given_up.exists():
            time.sleep(0.05)
        raise OSError

    monkeypatch.setattr(files, "write_file", hang)
    settings, report = SETTINGS | {"recovery.stop_seconds": 0.5}, pressing([[signal.SIGINT]], "epoch 1/2")
    with pytest.raises(KeyboardInterrupt):
        narm_dist.train(dataset, tmp_path / "run", settings=settings, report=report)
    given_up.touch()
    assert not checkpoints_of(tmp_path / "run")


def test_sigterm_saves_and_ends_the_command_with_the_usual_status(dataset, tmp_path):
    settings = SETTINGS | {"train.epochs": 9999, "train.patience": 0}
    with Training([dataset.folder, "--out", tmp_path / "run"], settings, tmp_path / "log") as command:
        assert command.wait_until("steps_total")
        steps = command.metric("steps_total")
        os.kill(command.process.pid, signal.SIGTERM)
        assert command.process.wait(60) == 128 + signal.SIGTERM
    assert command.output().endswith("Stopped. The same command goes on from the last checkpoint.\n")
    mark = Mark.parse(checkpoints_of(tmp_path / "run")[-1].name)
    assert (mark.number - 1) * -(-dataset.targets("train") // 12) + mark.steps >= steps
