import socket

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import narm_dist
from benchmarks.servers import fetch, free_ports
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.runs import train_aloud

SETTINGS = {"train.epochs": 2, "train.batch_size": 24, "train.device": "cpu"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((200, 20, 40)))
    return write_dataset(tmp_path_factory.mktemp("monitoring") / "data", *splits)


def test_a_local_run_serves_figures_that_agree_with_its_results_on_loopback(dataset, tmp_path):
    (port,), seen, hosts = free_ports(1), {}, set()

    def scrape(event):
        if event.get("name") == "saving":
            for family in text_string_to_metric_families(fetch(port, "/metrics")):
                seen.update(
                    {(sample.name, *sample.labels.values()): sample.value for sample in family.samples}
                )
            hosts.update(s.laddr.ip for s in psutil.Process().net_connections() if s.laddr.port == port)

    run = narm_dist.train(dataset, tmp_path, settings=SETTINGS | {"metrics.port": port}, report=scrape)
    train = run.metrics["train"]
    assert hosts == {"127.0.0.1"} and fetch(port, "/metrics") is None
    assert seen["narm_targets_total",] == train["targets"] and seen["narm_progress_ratio",] == 1
    assert seen["narm_steps_total",] == sum(epoch["steps"] for epoch in train["epochs"])
    assert seen["narm_loss",] == pytest.approx(train["epochs"][-1]["loss"])
    assert seen["narm_validation", "mrr@20"] == train["epochs"][1]["validation"]["mrr@20"]
    assert (seen["narm_workers",], seen["narm_shard_rows", "0"], seen["narm_checkpoints_total",]) == (
        1,
        53,
        3,  # after each epoch, and after the whole catch-up
    )
    parts = {key[1]: value for key, value in seen.items() if key[0] == "narm_step_seconds_total"}
    assert parts["exchange"] == 0 < min(parts["compute"], parts["data_wait"], parts["checkpoint"])
    assert 0.5 * train["seconds"] < sum(parts.values()) <= train["seconds"]


def test_a_port_that_is_taken_is_refused_if_it_was_asked_for(dataset, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(narm_dist.NarmError, match=r"metrics\.port"),
    ):
        narm_dist.train(dataset, tmp_path, settings=SETTINGS | {"metrics.port": other.getsockname()[1]})


def test_two_runs_on_one_machine_each_get_a_port_and_none_gets_none(dataset, tmp_path):
    addresses = []

    def start_another(event):
        if "Metrics at" in event.get("text", ""):
            addresses.extend(
                [event["text"], train_aloud(dataset, tmp_path / "b", settings=SETTINGS)[1].split("\n")[0]]
            )

    narm_dist.train(dataset, tmp_path / "a", settings=SETTINGS, report=start_another)
    assert len(set(addresses)) == 2 and all("http://127.0.0.1:" in address for address in addresses)
    assert (
        "Metrics" not in train_aloud(dataset, tmp_path / "c", settings=SETTINGS | {"metrics.port": "none"})[1]
    )
