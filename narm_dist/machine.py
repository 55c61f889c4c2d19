"""The cores and memory that this process may use. In a container that is less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

# Linux's lists of this process's control groups, and of where they are mounted.
GROUPS, MOUNTS = Path("/proc/self/cgroup"), Path("/proc/self/mountinfo")


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, core_limit() or allowed)


def total_memory() -> int:
    """In bytes."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """In bytes. A file cache that the system can drop counts as available."""
    import psutil

    free = [limit - _unreclaimable(folder) for limit, folder in _memory_limits()]
    return max(0, min([psutil.virtual_memory().available, *free]))


@cache
def core_limit() -> int | None:
    """A quota of processor time, in whole cores. More threads than that would all be paused in turn."""
    quotas = []
    for folder in _control_groups("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(
            folder / "cpu.cfs_period_us"
        )
        if len(words) == 2 and words[0].isdecimal():
            quotas.append(int(words[0]) / int(words[1]))
    return max(1, math.floor(min(quotas))) if quotas else None


def _memory_limits() -> Iterator[tuple[int, Path]]:
    for folder in _control_groups("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdecimal():
            yield int(words[0]), folder


def _unreclaimable(folder: Path) -> int:
    words = _words(folder / "memory.stat")
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    return sum(counts.get(name, 0) for name in ("anon", "shmem", "total_rss", "total_shmem"))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits all apply. For cgroup v1 and v2."""
    groups = [line.split(":", 2) for line in _lines(GROUPS)]
    for line in _lines(MOUNTS):
        mount, _, system = line.partition(" - ")
        root, point = mount.split()[3:5]
        kind, *_, options = system.split()
        if kind == "cgroup2":
            paths = [path for _, controllers, path in groups if not controllers]
        elif kind == "cgroup" and controller in options.split(","):
            paths = [path for _, controllers, path in groups if controller in controllers.split(",")]
        else:
            continue
        for path in map(Path, paths):
            # A container may see its own group as the top one.
            inside = (
                path.relative_to(root) if path.is_relative_to(root) and ".." not in path.parts else Path()
            )
            yield from (point / folder for folder in (inside, *inside.parents))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []


def _words(path: Path) -> list[str]:
    return " ".join(_lines(path)).split()
