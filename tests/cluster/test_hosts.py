"""The README's job on three hosts that are set up as Debian sets them up, each with a disk of its own."""

import json
import os
import re
import subprocess
import sys

import pytest

import narm_dist
from benchmarks.hosts import ISOLATED, can_isolate
from benchmarks.servers import ROOT
from tests.support.datasets import chain_sessions, write_log
from tests.support.programs import need

pytestmark = pytest.mark.timeout(600)
SETTINGS = {
    "model.embedding_dropout": 0,
    "model.hidden_dropout": 0,
    "train.epochs": 2,
    "train.catch_up": 0,
    "train.device": "cpu",
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log") / "clicks", chain_sessions(1500, 53))


@pytest.fixture(scope="module")
def outcome(log, tmp_path_factory):
    need("weed", "prometheus", "ip", "unshare")
    if not can_isolate():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the right to make network namespaces")
    folder, flags = (
        tmp_path_factory.mktemp("hosts"),
        [f"--set={key}={value}" for key, value in SETTINGS.items()],
    )
    subprocess.check_call(
        [*ISOLATED, sys.executable, "-m", "tests.support.on_hosts", folder, log, *flags], cwd=ROOT
    )
    return json.loads((folder / "outcome.json").read_text())


def test_two_hosts_train_from_s3_what_one_process_does_and_prometheus_sees_it(outcome, log, tmp_path):
    status, shown = outcome["good"]
    assert status == 0 and "Restarting" not in shown, shown
    assert outcome["metrics"]["train"]["workers"] == outcome["scraped_workers"] == 2
    alone = narm_dist.train(log, tmp_path, settings=SETTINGS).metrics
    assert outcome["metrics"]["train"]["targets"] == alone["train"]["targets"]
    assert outcome["metrics"]["test"] == pytest.approx(alone["test"], abs=0.005)


def test_a_folder_that_only_the_head_has_is_named_with_the_host_that_lacks_it(outcome):
    status, shown = outcome["relative"]
    assert status == 1 and "Traceback" not in shown, shown
    assert re.search(r"Error: host[23] \(10\.77\.0\.[23]\) cannot see /\S+/run/data\. .*relative path", shown)
