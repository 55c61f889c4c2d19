"""Real Ray Train workers, with Ray Data and DeepSpeed."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

import narm_dist
from narm_dist.runtime.ray_cluster import loopback_environment
from narm_dist.runtime.ray_train import Placement, place
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.runs import NARM, narm, table_of
from tests.support.tensors import assert_near

SETTINGS = {
    "model.embedding_dropout": 0,
    "model.hidden_dropout": 0,
    "train.epochs": 2,
    "train.device": "cpu",
    "train.precision": "fp32",
    "train.zero_stage": 2,
}
FLAGS = [f"--set={key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((400, 30, 150)))
    return write_dataset(tmp_path_factory.mktemp("ray") / "data", *splits, block_sessions=50)


@pytest.fixture(scope="module")
def alone(dataset, tmp_path_factory):
    return narm_dist.train(dataset, tmp_path_factory.mktemp("alone"), settings=SETTINGS)


def assert_same_run(folder, alone):
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (
        metrics["train"]["workers"] == 2 and metrics["train"]["targets"] == alone.metrics["train"]["targets"]
    )
    assert metrics["test"] == pytest.approx(alone.metrics["test"], abs=0.002)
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


def survivors(processes):
    alive = psutil.wait_procs(processes, timeout=30)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_two_workers_match_one_quietly_and_on_loopback(dataset, alone, tmp_path):
    arguments = [*NARM, "train", str(dataset.folder), "--out", "run", "--workers", "2", *FLAGS]
    bare = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "GLOO_"))}
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=bare, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as command:
        processes, addresses = watch(command)
        shown = command.stdout.read().decode()
    assert command.returncode == 0, shown
    assert_same_run(tmp_path / "run", alone)
    assert "epoch 2/2" in shown and "pid=" not in shown
    assert "ReadPieceSource" in (tmp_path / "run/train.log").read_text()
    assert addresses and all(address.is_loopback for address in addresses)
    assert not survivors(processes)


def test_a_nan_loss_stops_every_worker_with_one_message(dataset, tmp_path):
    diverging = "--config", "narm-paper", "--set", "train.table_learning_rate=1e38"
    result = narm("train", dataset.folder, "--out", tmp_path, "--workers", 2, *FLAGS, *diverging)
    assert result.returncode == 1 and result.stderr.startswith("Error: The loss turned NaN")
    assert result.stderr.count("\n") == 1
    assert (tmp_path / "train.log").read_text().count("Started training worker group") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["train.log"]


def test_killing_the_command_leaves_a_checkpoint_and_no_process(dataset, tmp_path):
    endless = "--set=train.epochs=9999", "--set=checkpoint.every_seconds=1"
    with subprocess.Popen(
        [*NARM, "train", str(dataset.folder), "--out", tmp_path, "--ray", *FLAGS, *endless]
    ) as command:
        processes, _ = watch(command, until=lambda: any(tmp_path.glob("checkpoints/*/checkpoint.json")))
        command.kill()
    assert any(tmp_path.glob("checkpoints/*/checkpoint.json"))
    assert len(processes) > 3 and not survivors(processes)


def test_ray_job_submit_runs_the_launcher_on_the_cluster(dataset, alone, tmp_path, pytestconfig):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # or the job server asks which cloud it is on
    private = {"HOME": str(tmp_path), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    environment = os.environ | loopback_environment() | private | path
    head = "import ray; print(ray.init('local', num_cpus=2, include_dashboard=True).dashboard_url, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", head], env=environment, cwd=tmp_path, text=True, **pipes
    ) as cluster:
        submit = ["ray", "job", "submit", "--address", f"http://{cluster.stdout.readline().strip()}", "--"]
        job = [
            pytestconfig.rootpath / "launch/train.py",
            str(dataset.folder),
            "--out",
            tmp_path / "run",
            "--workers",
            "2",
        ]
        result = subprocess.run([*submit, *job, *FLAGS], env=environment, capture_output=True, text=True)
        cluster.communicate("\n")
    assert result.returncode == 0 and "on the Ray cluster" in result.stdout, result.stdout + result.stderr
    assert_same_run(tmp_path / "run", alone)


@pytest.mark.parametrize(
    ("workers", "device", "private", "nodes", "expected"),
    [
        (2, "auto", True, [{"CPU": 2}], Placement(2, 1, 0, 8)),
        (3, "auto", True, [{"CPU": 3, "GPU": 2}], Placement(3, 1, 0.5, 5)),
        (
            None,
            "auto",
            False,
            [{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 32, "GPU": 4}],
            Placement(8, 1, 1, 4),
        ),
        (None, "cpu", False, [{}, {"CPU": 8, "GPU": 1}, {"CPU": 8}], Placement(2, 8, 0, 8)),
        (3, "auto", False, [{"CPU": 8}, {"CPU": 8}], Placement(3, 4, 0, 4)),
    ],
)
def test_workers_take_the_gpus_or_share_out_the_cores(workers, device, private, nodes, expected):
    assert place(workers, device, private, nodes, cores=16) == expected
