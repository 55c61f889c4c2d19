"""A container's limits, from control groups laid out as Docker, Kubernetes and systemd do it."""

import os

import psutil
import pytest

from narm_dist import machine
from narm_dist.data.logs.sql import connect

GB = 1 << 30
V2 = "30 24 0:26 {root} {top} rw - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 24 0:27 {root} {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct
32 24 0:28 {root} {top}/memory rw shared:9 - cgroup cgroup rw,memory"""
LAYOUTS = {
    "v2, in a namespace": ("0::/", V2, "/", {"cpu.max": "150000 100000", "memory.max": GB}),
    "v2, on the pod above": (
        "0::/pod/app",
        V2,
        "/",
        {
            "pod/cpu.max": "50000 100000",
            "pod/memory.max": GB,
            "pod/app/cpu.max": "max 100000",
            "pod/app/memory.max": 2 * GB,
        },
    ),
    "v1, mounted from its own folder": (
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
        V1,
        "/docker/a",
        {"cpu/cpu.cfs_quota_us": 100000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": GB},
    ),
}
UNLIMITED = {
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 2**63 - 4096,
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def write(groups, mounts, root, files):
        texts = files | {"groups": groups, "mounts": mounts.format(root=root, top=tmp_path)}
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "GROUPS", tmp_path / "groups")
        monkeypatch.setattr(machine, "MOUNTS", tmp_path / "mounts")
        machine.core_limit.cache_clear()

    yield write
    machine.core_limit.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_applies_and_duckdb_stays_within_it(layout, lay_out):
    lay_out(*LAYOUTS[layout])
    assert (machine.usable_cores(), machine.total_memory()) == (1, GB)
    with connect(None, 3) as (db, _):
        [(threads, memory)] = db.sql(
            "SELECT current_setting('threads'), current_setting('memory_limit')"
        ).fetchall()
    assert threads == 1 and memory.endswith("MiB")


def test_without_limits_it_is_the_machine(lay_out):
    lay_out("4:memory:/\n3:cpu,cpuacct:/", V1, "/", UNLIMITED)
    assert machine.usable_cores() == len(os.sched_getaffinity(0))
    assert machine.total_memory() == psutil.virtual_memory().total


def test_a_file_cache_counts_as_available(lay_out):
    lay_out("0::/", V2, "/", {"memory.max": GB, "memory.stat": f"anon {GB // 4}\nfile {GB // 2}"})
    assert machine.available_memory() == 3 * GB // 4
