"""The parts of dataset.json that are there for people."""

from collections import Counter
from typing import Any

import numpy as np

from narm_dist.data.preparation.buckets import Log


def time_range(times: list[int]) -> dict[str, str] | None:
    if not times:
        return None
    first, last = (f"{np.datetime64(time // 10**6, 'ms')}Z" for time in (min(times), max(times)))
    return {"first": first, "last": last}


def session_lengths(lengths: Counter[int]) -> dict[str, float]:
    sizes = np.array(sorted(lengths))
    counts = np.array([lengths[size] for size in sizes])
    median, p99 = sizes[np.searchsorted(counts.cumsum(), np.array([0.5, 0.99]) * counts.sum())].tolist()
    mean = round(float(np.average(sizes, weights=counts)), 2)
    return {"min": int(sizes[0]), "median": median, "mean": mean, "p99": p99, "max": int(sizes[-1])}


def chosen_columns(logs: list[Log], has_whole_histories: bool) -> list[dict[str, Any]]:
    """One entry for each way in which files were read."""
    ways: dict[str, dict[str, Any]] = {}
    for file in (file for log in logs for file in log.files):
        columns = dict(file.chosen)
        if has_whole_histories and file.shape.gap_minutes:
            columns["session"] = (
                f"each whole history of {columns['user']}, since cutting at idle gaps would lose most targets"
            )
        way = {"first_file": str(file.path), "files": 0, "columns": columns}
        ways.setdefault(repr(file.chosen), way)["files"] += 1
    return list(ways.values())
