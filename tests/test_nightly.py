"""Two nights of the script in launch/, and what `publish` and `serve` then do with its folder."""

import http.client
import json
import runpy
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby

import psutil
import pyarrow.parquet as pq
import pytest

import narm_dist
from benchmarks.servers import ROOT, wait_for
from narm_dist.config import load_config
from narm_dist.errors import NarmError, Refused
from narm_dist.portable.graph import runtime
from narm_dist.runtime.server import MOST_BYTES
from narm_dist.serving.published import Published
from narm_dist.serving.saved_model import SavedModel
from tests.support.datasets import write_log
from tests.support.moments import at_every_moment, contents
from tests.support.runs import NARM, narm
from tests.support.seasons import SMALL, day_log, on_sale

FLAGS = [
    f"--set={key}={value}"
    for key, value in load_config(settings=SMALL).flat().items()
    if load_config().flat()[key] != value
]


def night(folder, *flags):
    """Returns the script's exit status."""
    script = runpy.run_path(str(ROOT / "launch/nightly.py"))["main"]
    return narm(folder / "logs", "--home", folder, *FLAGS, *flags, program=script).returncode


def live_number(folder):
    return Published.find(folder).versions[-1]["number"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Also keeps the live folder as it was at each moment of the second night."""
    folder = tmp_path_factory.mktemp("nights")
    day_log(folder / "logs", 0)
    assert night(folder) == 0
    day_log(folder / "logs", 1)
    with at_every_moment(folder / "live", folder / "moments"):
        assert night(folder, "--onnx") == 0
    return folder


@pytest.fixture(scope="module")
def runs(home):
    return sorted((home / "runs").iterdir())


@pytest.fixture
def live(home, tmp_path):
    return shutil.copytree(home / "live", tmp_path / "live")


def test_the_gate_sees_only_clicks_new_to_both_and_what_goes_live_has_learnt_them(home, runs):
    tested = json.loads((runs[1] / "metrics.json").read_text())["test"]
    [comparison] = Published.find(home / "live").versions[-1]["verdict"]["comparisons"]
    assert (comparison["cases"], comparison["new"]) == pytest.approx((tested["cases"], tested["ndcg@20"]))
    assert comparison["new"] > comparison["live"] and comparison["rival"] == "model"
    assert narm_dist.load(runs[1]).unknown(["late-0", "late-1"]) == ["late-1"]
    assert "late-1" in narm_dist.load(home / "live").recommend([on_sale(1)[7]]).items
    assert SavedModel.open(home / "live").config == SavedModel.open(runs[1]).config
    scored = narm_dist.evaluate(home / "live", home / "data")
    assert scored["stand_in"] and scored["ndcg@20"] == pytest.approx(tested["ndcg@20"])
    with pytest.raises(NarmError, match="every test click has been trained on"):
        narm_dist.evaluate(SavedModel.open(home / "live").folder, home / "data")


def test_a_night_given_again_changes_nothing(home):
    before = contents(home / "live")
    assert night(home) == 0 and contents(home / "live") == before


@pytest.mark.parametrize(
    ("day", "cause"), [(1, "live model's test clicks is below"), (2, "may be scrambled")]
)
def test_a_model_trained_on_shuffled_clicks_is_refused_though_its_own_test_is_shuffled_too(
    live, tmp_path, day, cause
):
    run = narm_dist.train(
        day_log(tmp_path, day, shuffled=True), tmp_path / "run", settings=SMALL | {"seed": 1}
    )
    before = contents(live)
    with pytest.raises(Refused, match=cause):
        narm_dist.publish(run, live)
    assert contents(live) == before


def test_a_run_on_the_same_data_meets_the_live_model_as_it_was_gated(home, live, tmp_path):
    popular = narm_dist.train(home / "data", tmp_path / "pop", "pop")
    with pytest.raises(Refused, match="new model's test clicks is below"):
        narm_dist.publish(popular, live)
    version = narm_dist.publish(popular, live, force=True, keep=2)
    assert version["verdict"]["comparisons"][0]["rival"] == "gated" and version["verdict"]["faults"]
    assert sorted(path.name for path in live.glob("versions/0*")) == ["000002", "000003"]


def test_a_kill_at_any_moment_leaves_the_old_model_and_the_same_command_finishes(home, runs):
    moments = sorted((home / "moments").iterdir(), key=lambda path: int(path.name))
    versions = sorted(home.glob("live/versions/0*"))
    answers = [narm_dist.load(version).recommend_many([["020"]]) for version in versions]
    seen = [answers.index(narm_dist.load(moment).recommend_many([["020"]])) for moment in moments]
    assert len(seen) > 10 and seen == [0] * (len(seen) - 1) + [1]
    assert narm_dist.publish(runs[1], moments[-2])["number"] == 2
    assert narm_dist.load(moments[-2]).recommend_many([["020"]]) == answers[1]


def test_rolling_back_stops_at_the_first_version_and_bars_the_same_run(live, runs):
    assert "Version 1 is live" in narm("publish", "--rollback", "--to", live).stdout
    with pytest.raises(NarmError, match="no version before"):
        narm_dist.roll_back(live)
    refused = narm("publish", runs[1], "--to", live)
    assert refused.returncode == 3 and "was rolled back" in refused.stderr
    with pytest.raises(NarmError, match="not published models"):
        narm_dist.publish(runs[1], runs[0])
    assert live_number(live) == 1


def test_a_folder_on_s3_is_published_to_and_read(s3, runs):
    narm_dist.publish(runs[0], "s3://shop/live")
    assert narm_dist.load("s3://shop/live").unknown(["late-0"]) == []
    assert not [name for name in s3.find("shop/live") if "lesson" in name or "lease" in name]


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.process = subprocess.Popen(
            [*NARM, "serve", folder, "--port", "0"], stdout=subprocess.PIPE, text=True
        )
        self.port = int(self.process.stdout.readline().rpartition(":")[2])

    def ask(self, body, path="/recommend", method="POST"):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def metric(self, name):
        return float(self.ask(None, "/metrics", "GET")[1].split(f"\nnarm_serve_{name} ")[1].split()[0])


@pytest.fixture(scope="module")
def server(home, tmp_path_factory):
    server = Server(shutil.copytree(home / "live", tmp_path_factory.mktemp("served") / "live"))
    with server.process:
        yield server
        server.process.terminate()
        assert server.process.wait(30) == 128 + signal.SIGTERM


def test_evaluation_the_command_python_onnx_and_http_list_the_same_twenty(home, server, tmp_path):
    sessions = [[*on_sale(1)[n : n + 1 + n % 13], "unknown", on_sale(0)[n]] for n in range(0, 60, 5)]
    prefixes, live = (
        [[], *(session[:at] for session in sessions for at in range(1, len(session)))],
        home / "live",
    )
    narm(
        "recommend", live, "--sessions", write_log(tmp_path / "prefixes", prefixes), "--out", tmp_path / "out"
    )
    lists = pq.read_table(tmp_path / "out")["items"].to_pylist()
    model, graph = narm_dist.load(live), runtime(str(SavedModel.open(live).folder / "model.onnx"))
    for prefix, items in zip(prefixes, lists, strict=True):
        assert json.loads(server.ask({"items": prefix})[1]) == model.recommend(prefix)._asdict()
        assert (
            model.recommend(prefix).items
            == items
            == graph.run(["items"], {"sessions": [["", *prefix]]})[0][0].tolist()
        )
    targets = [item for session in sessions for item in session[1:]]
    gains = [
        1 / (items.index(item) + 1) if item in items else 0
        for items, item in zip(lists[1:], targets, strict=True)
    ]
    assert narm_dist.evaluate(live, write_log(tmp_path / "log", sessions))["mrr@20"] == pytest.approx(
        sum(gains) / len(gains)
    )

    (tmp_path / "deny").write_text("\n".join(lists[1][:3]))
    asked = {"items": prefixes[1], "k": 5, "exclude_seen": True, "deny": lists[1][:3]}
    printed = narm(
        "recommend", live, *prefixes[1], "-k", 5, "--exclude-seen", "--deny", tmp_path / "deny", "--json"
    )
    expected = [item for item in lists[1][3:] if item not in prefixes[1]][:5]
    assert json.loads(printed.stdout)["items"] == json.loads(server.ask(asked)[1])["items"] == expected


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("", 400, "Invalid JSON"),
        (b'{"items": ["\xff"]}', 400, "Invalid JSON"),
        ('{"items": ' + "[" * 5000, 400, "recursion limit"),
        ('["020"]', 400, "should be an object"),
        ({}, 422, "items: Field required"),
        ({"items": "020"}, 422, "items: Input should be a valid array"),
        ({"items": ["020", 1.5]}, 422, "items[1]: An item id is text or a whole number"),
        ({"items": [True]}, 422, "items[0]: An item id"),
        ({"items": [1] * 10_001}, 422, "at most 10000"),
        ({"items": [], "k": 0}, 422, "k: Input should be greater than or equal to 1"),
        ({"items": [], "k": 1001}, 422, "k: Input should be less than or equal to 1000"),
        ({"items": [], "K": 5}, 422, "K: Extra inputs"),
        ({"items": ["020"], "times": [1, "2024-01-02T03:04:05Z"]}, 422, "one time for each item"),
        ({"items": ["x" * 300_000]}, 413, "limit is 262,144 bytes"),
        ([b"x" * 100_000] * 3, 413, "limit is 262,144 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_its_fault(server, body, status, cause):
    answered, text = server.ask(body)
    assert answered == status and cause in json.loads(text)["detail"]
    assert server.metric(f'requests_total{{status="{status}"}}') > 0


def test_headers_without_end_are_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(b"POST /recommend HTTP/1.1\r\nlong: ".ljust(MOST_BYTES + 1, b"x"))
        assert b"400 Bad Request" in (answer := connection.recv(999)) and b"headers are too large" in answer


def test_it_listens_on_loopback_alone_and_a_taken_port_is_refused(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}
    with pytest.raises(NarmError, match=r"already in use.*--port"):
        narm_dist.serve(server.folder, server.port)


def test_a_switch_under_load_fails_no_request_and_a_damaged_folder_changes_nothing(server):
    newer, ended = server.ask({"items": ["020"]}), threading.Event()

    def client():
        answers = []
        while not ended.is_set():
            answers.append(server.ask({"items": ["020"]}))
        return [*answers, server.ask({"items": ["020"]})]

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            narm_dist.roll_back(server.folder)
            wait_for(lambda: server.metric("switches_total"), "the switch")
            (server.folder / "published.json").write_text("{")
            wait_for(lambda: server.metric("load_failures_total"), "the damage to be seen")
        finally:
            ended.set()
    older = server.ask({"items": ["020"]})
    assert older[0] == 200 and "000001" in json.loads(server.ask(None, "/healthz", "GET")[1])["model"]
    assert all([answer for answer, _ in groupby(client.result())] == [newer, older] for client in clients)
