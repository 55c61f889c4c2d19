"""What a Ray Train worker runs: the same job as a lone worker, with DeepSpeed and Ray Data plugged in."""

import errno
import os
import threading
import traceback
from collections import deque
from functools import partial
from typing import Any, NamedTuple

import ray
import ray.train

from narm_dist import pulse
from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError, Stopped
from narm_dist.events import ignore
from narm_dist.runtime.job import Job
from narm_dist.runtime.placement import Placement
from narm_dist.runtime.ray_nodes import check_visible, describe, this_node

POST_SECONDS = 1.0  # the longest between two signs of life
LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # no restart mends these


class Start(NamedTuple):
    job: Job
    placement: Placement
    inbox: Any
    folder: str | None  # in which workers on one machine meet. None if Ray Train has joined them already


def run_worker(arguments: dict[str, Start]) -> None:
    """Besides the run's events, posts how it ended: `done`, `stopped`, `failure` (for good) or `crash`."""
    start, rank = arguments["start"], ray.train.get_context().get_world_rank()
    outbox = Outbox(start.inbox, rank)
    try:
        _work(start, rank, outbox)
        ending = {"kind": "done"}
    except Stopped:
        ending = {"kind": "stopped"}
    except Exception as error:
        traceback.print_exc()
        lasting = isinstance(error, NarmError | PermissionError) or getattr(error, "errno", None) in LASTING
        text = str(error) if lasting else describe(error)
        if this_node() not in text and not (lasting and start.folder):  # on one machine it would add nothing
            text = f"On {this_node()}: {text}"
        ending = {"kind": "failure" if lasting else "crash", "text": text}
    if rank == 0 or "text" in ending:  # the first worker is the last to have work to do
        outbox.add(ending)
    threading.Event().wait()  # for the coordinator to end the group


def _work(start: Start, rank: int, outbox: "Outbox") -> None:
    check_visible(start.job.shared_paths)  # this node may have joined since the coordinator's check
    # Imported here so that only workers pay for them, not the driver and Ray Train's controller.
    import torch
    import torch.distributed as dist

    from narm_dist.parallel.group import Group
    from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
    from narm_dist.runtime.ray_reader import read_with_ray
    from narm_dist.runtime.worker import work

    job, placement, device = start.job, start.placement, torch.device("cpu")
    torch.set_num_threads(placement.threads)
    if placement.gpus:
        from ray.train.torch import get_device

        torch.cuda.set_device(device := get_device())
    if start.folder:
        size = ray.train.get_context().get_world_size()
        dist.init_process_group(placement.backend, f"file://{start.folder}/group", rank=rank, world_size=size)
    group, config, run = Group.of_all_processes(device, start.folder), job.config, job.run
    make_engine = partial(DeepSpeedEngine, group=group, zero_stage=config.train.zero_stage)
    read = partial(read_with_ray, tasks=4 if placement.gpus else 1)
    report = outbox.add if rank == 0 else ignore
    work(config, Dataset.open(job.data), run, group, make_engine, read, report, outbox.is_stop_asked)


class Outbox:
    """A thread posts this worker's events and its pulse."""

    def __init__(self, inbox: Any, rank: int) -> None:
        self._events, self._hurry = deque[Any](), threading.Event()
        self._progress = deque[Any](maxlen=1)  # only the latest matters, and it can wait
        self._stop = inbox.until_stop.remote().future()
        threading.Thread(target=self._post, args=(inbox, rank), daemon=True).start()

    def add(self, event: Any) -> None:
        if event["kind"] == "progress":
            self._progress.append(event)
        else:
            self._events.append(event)
            self._hurry.set()

    def is_stop_asked(self) -> bool:
        return bool(self._stop.done() and self._stop.exception() is None)

    def _post(self, inbox: Any, rank: int) -> None:
        node = ray.get_runtime_context().get_node_id()
        try:
            while True:
                self._hurry.clear()
                events = [
                    queue.popleft() for queue in (self._events, self._progress) for _ in range(len(queue))
                ]
                ray.get(inbox.post.remote(rank, node, pulse.count, events))
                self._hurry.wait(POST_SECONDS)
        except ray.exceptions.RayError:
            os._exit(1)  # the coordinator has given this group up, and a successor may be writing
