"""Runs functions as tasks on a Ray that is already initialised: preparation's, and the answering of sessions."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ray

from narm_dist.errors import NarmError
from narm_dist.runtime.ray_nodes import cause_and_node


def _call(function: Callable[[Any], Any], task: Any) -> Any:
    return function(task)


def in_order(function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """Like the built-in map, a few tasks ahead. Ray repeats a task whose worker dies, so that must be safe."""
    call, shared = ray.remote(num_cpus=1)(_call), ray.put(function)
    window, running = 2 * max(1, int(ray.cluster_resources().get("CPU", 1))), deque[Any]()
    try:
        for task in tasks:
            if len(running) >= window:
                yield ray.get(running.popleft())
            running.append(call.remote(shared, task))
        while running:
            yield ray.get(running.popleft())
    except ray.exceptions.RayError as error:
        # The caller may be about to delete the working folder, so nothing may still be writing to it.
        # The few tasks in flight are waited for: cancelling one just as it ends can abort Ray's driver.
        ray.wait(list(running), num_returns=len(running))
        cause = getattr(error, "cause", None)
        if isinstance(cause, NarmError):
            raise cause from None
        if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(cause, OSError | MemoryError):
            raise  # a fault of ours, which needs its traceback
        raise NarmError(f"A Ray task failed. {cause_and_node(error)}") from None


def map_buckets(function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
    return list(in_order(function, tasks))
