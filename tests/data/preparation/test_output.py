import os
import subprocess
import sys

import pytest

from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import prepare
from narm_dist.errors import NarmError
from tests.data.preparation.shop import as_csv, clicks, prepared, save
from tests.support.moments import contents

DEFAULTS = PrepareOptions()
STALLED = """
import sys
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import prepare

def stall_after_storing(function, tasks):
    results = [function(task) for task in tasks]
    if function.func.__name__ == "store":
        print("stored", "torch" in sys.modules or "ray" in sys.modules, flush=True)
        sys.stdin.read()
    return results

prepare([sys.argv[1]], sys.argv[2], PrepareOptions(), stall_after_storing)
"""


@pytest.fixture
def log(tmp_path):
    return save(tmp_path / "log.csv", as_csv(clicks()))


def no_work(function, tasks):
    pytest.fail("the log was read again")


def test_the_same_request_reuses_the_result(log, tmp_path):
    first = prepare([log], tmp_path / "data", DEFAULTS)
    assert prepare([log], tmp_path / "data", PrepareOptions(memory_gb=1), no_work) == first


def test_a_touched_log_reuses_the_result_and_an_edited_one_of_the_same_size_does_not(log, tmp_path):
    first = prepare([log], tmp_path / "data", DEFAULTS)
    before = contents(tmp_path / "data")
    os.utime(log, (1, 1))
    assert prepare([log], tmp_path / "data", DEFAULTS) == first
    save(log, log.read_text().replace(",12,", ",13,"))
    with pytest.raises(NarmError, match="made from other clicks"):
        prepare([log], tmp_path / "data", DEFAULTS)
    assert contents(tmp_path / "data") == before


def test_nothing_else_is_ever_overwritten(log, tmp_path):
    prepare([log], tmp_path / "data", DEFAULTS)
    prepare([log], tmp_path / "fixed", DEFAULTS, growing=False)
    other = save(tmp_path / "notes" / "other.csv", as_csv(clicks(seed=1)))
    save(tmp_path / "notes" / ".unfinished" / "README", "left by a killed preparation")
    before = contents(tmp_path)
    for logs, out, options, message in (
        ([other], "fixed", DEFAULTS, "made from other log files"),
        ([log], "data", PrepareOptions(newest=0.5), "another --newest"),
        ([log], "notes", DEFAULTS, "not a prepared data set"),
        ([log], "log.csv", DEFAULTS, "not a prepared data set"),
    ):
        with pytest.raises(NarmError, match=f"{message}.*--out"):
            prepare(logs, tmp_path / out, options, no_work)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("out", ["run/deep/data", "empty"])
def test_a_late_error_leaves_nothing_behind(out, log, tmp_path):
    (tmp_path / "empty").mkdir()
    options = PrepareOptions(items=save(tmp_path / "items.csv", "item_id,brand\nunknown,a\n"))
    before = contents(tmp_path)
    with pytest.raises(NarmError, match="describes none"):
        prepare([log], tmp_path / out, options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_running_preparation_is_left_alone_and_a_killed_one_is_redone(exists, log, tmp_path):
    out = tmp_path / "run" / "data"
    (out if exists else out.parent).mkdir(parents=True)
    with subprocess.Popen(
        [sys.executable, "-c", STALLED, log, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            assert child.stdout.readline() == b"stored False\n"
            with pytest.raises(NarmError, match="Another process is preparing"):
                prepare([log], out, DEFAULTS)
        finally:
            child.kill()
    assert out.exists() == exists and not (out / "dataset.json").exists()
    assert prepare([log], out, DEFAULTS).fingerprint == prepared(log).fingerprint
    assert not list(out.parent.rglob(".*"))
