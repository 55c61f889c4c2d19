"""Real Ray Train workers, with Ray Data and DeepSpeed."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest

import narm_dist
from benchmarks.command import Training
from benchmarks.servers import family, named, wait_for
from narm_dist.training.position import Mark
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.programs import need
from tests.support.runs import NARM, checkpoints_of, table_of
from tests.support.seasons import day_log
from tests.support.tensors import assert_near

SETTINGS = {
    "model.embedding_dropout": 0,
    "model.hidden_dropout": 0,
    "train.epochs": 3,
    "train.catch_up": 1,
    "train.device": "cpu",
    "train.precision": "fp32",
    "train.zero_stage": 2,
    "train.learning_rate": 0.001,
}
FLAGS = [f"--set={key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((1500, 30, 150)))
    return write_dataset(tmp_path_factory.mktemp("ray") / "data", *splits, block_sessions=200)


def assert_same_run(folder, alone):
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (
        metrics["train"]["workers"] == 2 and metrics["train"]["targets"] == alone.metrics["train"]["targets"]
    )
    assert metrics["test"] == pytest.approx(alone.metrics["test"], abs=0.003)
    assert_near([table_of(folder)], [table_of(alone)], 1e-3)


def watch(command, until=lambda: False):
    """Follows a command's descendants until it ends. Returns them, and every address that they used."""
    seen, addresses = set(), set()
    while command.poll() is None and not until():
        with suppress(psutil.Error):
            seen.update(psutil.Process(command.pid).children(recursive=True))
        pids = {process.pid for process in seen}
        sockets = [s for s in psutil.net_connections() if s.pid in pids and (s.raddr or s.status == "LISTEN")]
        addresses.update(ip_address((s.raddr or s.laddr).ip.removeprefix("::ffff:")) for s in sockets)
        time.sleep(0.3)
    return seen, addresses


def survivors(processes, seconds=30):
    alive = psutil.wait_procs(processes, timeout=seconds)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_two_workers_warm_start_outlive_a_killed_one_and_match_one_quietly_and_on_loopback(tmp_path):
    first = narm_dist.train(day_log(tmp_path, 0), tmp_path / "first", settings=SETTINGS)
    data = narm_dist.prepare([day_log(tmp_path, day) for day in (1, 2, 3, 4)], tmp_path / "data")
    alone = narm_dist.train(data, tmp_path / "alone", settings=SETTINGS, start_from=first)
    arguments = [*NARM, "train", "data", "--from", "first", "--out", "run", "--workers", "2", *FLAGS]
    bare = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "GLOO_"))}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(arguments, cwd=tmp_path, env=bare, **output) as command:
        first, addresses = watch(command, until=lambda: checkpoints_of(tmp_path / "run"))
        named("RayTrainWorker", command.pid)[0].kill()
        later, more = watch(command)
        shown = command.stdout.read().decode()
    assert command.returncode == 0, shown
    assert_same_run(tmp_path / "run", alone)
    assert shown.count("Restarting") == shown.count("Resuming") == 1 and "pid=" not in shown
    assert "ReadPieceSource" in (tmp_path / "run/train.log").read_text()
    assert addresses and all(address.is_loopback for address in addresses | more)
    assert not survivors(first | later)


def test_a_users_mistake_is_not_retried_and_nothing_calls_out(dataset, tmp_path):
    need("strace")
    trace, run = tmp_path / "trace", tmp_path / "run"
    tracing = [
        "strace",
        "--follow-forks",
        "--seccomp-bpf",
        "--trace=connect,bind,sendto",
        "-e",
        "signal=none",
        "-o",
        trace,
    ]
    diverging = "--config", "narm-paper", "--set", "train.table_learning_rate=1e38"
    arguments = [*tracing, *NARM, "train", dataset.folder, "--out", run, "--ray", *FLAGS, *diverging]
    bare = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "GLOO_"))}
    result = subprocess.run(arguments, env=bare, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("Error: The loss turned NaN")
    assert result.stderr.count("\n") == 1 and result.stdout.count("Starting 1 worker") == 1
    assert [path.name for path in run.iterdir()] == ["train.log"]
    aims = re.findall(
        r'(?:connect|sendto)\(.*port=htons\((\d+)\).*?"(?:::ffff:)?([0-9a-f.:]+)"', trace.read_text()
    )
    assert aims and all(port == "53" or ip_address(host).is_loopback for port, host in aims)


def test_ctrl_c_saves_and_leaves_no_process(dataset, tmp_path):
    settings = SETTINGS | {"train.epochs": 9999, "train.patience": 0, "train.batch_size": 1}
    with Training(
        [dataset.folder, "--out", tmp_path / "run", "--ray"], settings, tmp_path / "log"
    ) as command:
        assert command.wait_until("steps_total")
        processes = family(command.process.pid)
        command.process.send_signal(signal.SIGINT)
        assert command.process.wait(60) == 128 + signal.SIGINT
    assert Mark.parse(checkpoints_of(tmp_path / "run")[-1].name) < (0, 1, dataset.targets("train"))
    assert len(processes) > 3 and not survivors(processes, seconds=5)


def test_a_killed_command_takes_its_ray_with_it(dataset, tmp_path):
    with Training(
        [dataset.folder, "--out", tmp_path / "run", "--ray"], SETTINGS, tmp_path / "log"
    ) as command:
        wait_for(lambda: named("TrainController", command.process.pid), "Ray Train")
        processes = family(command.process.pid)
        command.process.kill()
    assert not survivors(processes)
