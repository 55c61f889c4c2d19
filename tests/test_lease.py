import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

import narm_dist
from narm_dist import NarmError
from narm_dist import lease as leases
from narm_dist.events import ignore
from narm_dist.lease import leased
from narm_dist.storage import locate, names_in
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.runs import checkpoints_of


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(leases, "STALE_SECONDS", 1.5)
    if request.param == "disk":
        return locate(tmp_path)
    request.getfixturevalue("seaweed")
    return locate("s3://shop") / tmp_path.name


def test_a_held_folder_is_refused_until_it_is_released(folder):
    with leased(folder, ignore), pytest.raises(NarmError, match=r"Another run is writing .*process \d+"):
        leased(folder, ignore).__enter__()
    assert not names_in(folder)
    with leased(folder, ignore) as lease:
        assert lease.is_held()


def test_a_holder_on_another_machine_is_known_by_its_renewals(folder, monkeypatch):
    machines = iter(range(10**6))
    monkeypatch.setattr(leases, "_machine", lambda: [f"node-{next(machines)}"])
    with leased(folder, ignore) as first:
        with pytest.raises(NarmError, match="on node-"):
            leased(folder, ignore).__enter__()
        first.check()


def test_a_silent_holder_is_taken_over_and_finds_that_out(folder):
    (folder / ".lease-1").write_text(json.dumps({"token": "paused", "machine": ["elsewhere"], "pid": 1}))
    paused, said = leases.Lease(folder, 1, "paused"), []
    paused.check()
    with leased(folder, said.append):
        assert not paused.is_held() and "Watching" in said[0]["text"]
    with pytest.raises(NarmError, match="no longer holds"):
        paused.check()


def test_a_holder_that_died_on_this_machine_is_not_waited_for(folder):
    script = f"""import os; from narm_dist.lease import *; from narm_dist.storage import locate
with leased(locate({str(folder)!r}), print): os._exit(0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert names_in(folder) == [".lease-1"]
    with leased(folder, lambda event: pytest.fail(event["text"])) as lease:
        assert lease.number == 2


def test_of_many_that_start_together_one_wins(folder):
    with ExitStack() as held, ThreadPoolExecutor(8) as pool:

        def enter(_):
            with suppress(NarmError):
                return held.enter_context(leased(folder, ignore))

        assert len(list(filter(None, pool.map(enter, range(8))))) == 1


def test_a_run_that_has_been_taken_over_completes_nothing_more(tmp_path):
    dataset, run = write_dataset(tmp_path / "data", chain_sessions(200, 53)), tmp_path / "run"

    def take_over(event):
        if event["kind"] == "workers":
            (run / ".lease-2").write_text("{}")

    with pytest.raises(NarmError, match="no longer holds"):
        narm_dist.train(dataset, run, report=take_over)
    assert not checkpoints_of(run) and {"run.json", ".lease-2"} <= set(names_in(locate(run)))
