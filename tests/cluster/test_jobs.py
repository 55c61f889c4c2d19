"""A real cluster: cluster/local.sh with its Prometheus, two more Ray nodes, and SeaweedFS."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from itertools import groupby

import psutil
import pytest

import narm_dist
from benchmarks.faults import Victim, survive
from benchmarks.servers import ROOT, Cluster, fetch, wait_for
from narm_dist.storage import locate, names_in
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.programs import need
from tests.support.runs import table_of
from tests.support.tensors import assert_near

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def cluster(seaweed, tmp_path_factory):
    need("prometheus")
    quickly = {
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "500",
    }  # to miss a node
    with Cluster(tmp_path_factory.mktemp("cluster") / "ray", quickly) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((1500, 30, 150)))
    return write_dataset(tmp_path_factory.mktemp("jobs") / "data", *splits, block_sessions=200)


def submitting(cluster, *arguments):
    command = [
        "ray",
        "job",
        "submit",
        "--address",
        f"http://127.0.0.1:{cluster.jobs_port}",
        *map(str, arguments),
    ]
    return subprocess.Popen(
        command, env=cluster.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_a_job_on_s3_loses_a_node_regains_it_and_finishes_under_prometheus(cluster, dataset, tmp_path):
    settings = {
        "model.embedding_dropout": 0,
        "model.hidden_dropout": 0,
        "model.hidden": 16,
        "train.epochs": 12,
    }
    settings |= {
        "train.batch_size": 120,
        "train.device": "cpu",
        "train.patience": 0,
        "train.catch_up": 1,
        "train.learning_rate": 0.001,
    }
    settings |= {"metrics.port": cluster.metrics_port}
    locate("s3://shop").fs.put(str(dataset.folder), "shop/sessions", recursive=True)
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    arguments = ROOT / "launch/train.py", "s3://shop/sessions", "--out", "s3://shop/job", "--workers", "1:2"

    @contextmanager
    def held_with(count):
        """Pauses the workers once so many are stepping, or the run would end before Prometheus had looked."""

        def are_stepping():
            assert job.poll() is None, job.stdout.read()
            return (fetch(cluster.metrics_port, "/metrics") or "").count("narm_shard_rows{") == count

        wait_for(are_stepping, f"{count} workers", 240)
        workers = cluster.workers()
        for worker in workers:
            worker.suspend()
        wait_for(lambda: cluster.query(f"count(narm_shard_rows) == {count}"), "a scrape")
        yield
        for worker in psutil.wait_procs(workers, timeout=0)[1]:
            with suppress(psutil.NoSuchProcess):
                worker.resume()

    with submitting(cluster, "--", *arguments, *flags) as job:
        with held_with(2):
            cluster.kill_node(next(iter(cluster.nodes)))
        with held_with(1):
            cluster.add_node()
        with held_with(2):
            pass
        shown = job.stdout.read()
    assert job.returncode == 0 and "now has room for 2 workers" in shown, shown

    counts = [value for _, value in cluster.query("narm_workers[10m]")[0]["values"] if value != "0"]
    assert [count for count, _ in groupby(counts)] == ["2", "1", "2"]
    for panel in json.loads((ROOT / "cluster/grafana.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$instance", f"127.0.0.1:{cluster.metrics_port}")
            query = f"last_over_time((({query.replace('$__rate_interval', '1m')}) >= 0)[10m:1s])"
            assert cluster.query(query), query

    alone, run = narm_dist.train(dataset, tmp_path, settings=settings), locate("s3://shop/job")
    assert_near([table_of(run)], [table_of(alone)], 1e-3)
    assert (
        json.loads((run / "metrics.json").read_text())["train"]["targets"]
        == alone.metrics["train"]["targets"]
    )
    assert set(names_in(run)) == {
        "run.json",
        "metrics.json",
        "report.html",
        "train.log",
        "model",
        "test",
        "checkpoints",
    }


def test_a_request_that_the_cluster_can_never_meet_says_so(cluster, dataset, tmp_path):
    """Sent as the README shows, so that the package and its presets come from the upload."""
    for name in ("launch", "narm_dist", "configs"):
        shutil.copytree(
            ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    variables = {"NARM_DATA": str(dataset.folder), "NARM_OUT": str(tmp_path / "run"), "NARM_WORKERS": "5:9"}
    environment = json.dumps({"env_vars": variables | {"NARM_SET": "recovery.wait_seconds=0"}})
    options = "--working-dir", tmp_path, "--runtime-env-json", environment
    with submitting(cluster, *options, "--", "python", "launch/train.py") as job:
        shown = job.stdout.read()
    assert job.returncode == 1, shown
    assert (
        "Error: The run needs at least 5 workers of 1 CPU each, and this cluster can never hold more than 2"
        in shown
    )


def test_a_short_fault_run(cluster, tmp_path):
    faults = [(Victim.worker_frozen, "saving"), (Victim.driver_killed, "evaluating")]
    assert survive(faults, cluster, None, tmp_path, tmp_path, seed=0, epochs=2, workers="1") == 2
