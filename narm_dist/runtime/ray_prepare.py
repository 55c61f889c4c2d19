"""Runs preparation's functions as tasks on a Ray that is already initialised."""

from collections.abc import Callable, Sequence
from typing import Any

import ray

from narm_dist.errors import NarmError


def _call(function: Callable[[Any], Any], task: Any) -> Any:
    return function(task)


def map_buckets(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    """Ray repeats a task whose worker dies, which is safe: a task writes only its own files, afresh."""
    call, shared = ray.remote(num_cpus=1)(_call), ray.put(function)
    results = [call.remote(shared, task) for task in tasks]
    try:
        return ray.get(results)
    except BaseException as error:
        # The caller is about to delete the working folder, so nothing may still be writing to it.
        for result in results:
            ray.cancel(result, force=True)
        ray.wait(results, num_returns=len(results), timeout=60)
        if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, NarmError):
            raise error.cause from None
        raise
