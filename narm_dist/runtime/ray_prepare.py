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
    window = 2 * max(1, int(ray.cluster_resources().get("CPU", 1)))
    results: list[Any] = []
    running: list[Any] = []
    try:
        for task in tasks:
            if len(running) >= window:
                done, running = ray.wait(running)
                ray.get(done)  # a failure ends the submitting
            results.append(call.remote(shared, task))
            running.append(results[-1])
        return ray.get(results)
    except ray.exceptions.RayError as error:
        # The caller is about to delete the working folder, so nothing may still be writing to it.
        # The few tasks in flight are waited for: cancelling one just as it ends can abort Ray's driver.
        ray.wait(running, num_returns=len(running))
        if isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, NarmError):
            raise error.cause from None
        raise
