"""What a Ray Train worker runs: the same job as a lone worker, with DeepSpeed and Ray Data plugged in."""

import time
from functools import partial
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.errors import NarmError
from narm_dist.events import Event, Report, ignore
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.storage import locate

PROGRESS_SECONDS = 0.25


def run_worker(job: dict[str, Any]) -> None:
    context, placement, inbox = ray.train.get_context(), job["placement"], job["inbox"]
    torch.set_num_threads(placement["threads"])
    # Imported here so that only workers pay for them, not the driver and Ray Train's controller.
    from narm_dist.parallel.group import Group
    from narm_dist.runtime.deepspeed_engine import DeepSpeedEngine
    from narm_dist.runtime.ray_reader import read_with_ray
    from narm_dist.runtime.worker import work

    if job["rendezvous"]:
        rank, size = context.get_world_rank(), context.get_world_size()
        dist.init_process_group(placement["backend"], job["rendezvous"], rank=rank, world_size=size)
    group = Group.of_all_processes(ray.train.torch.get_device() if placement["gpus"] else torch.device("cpu"))
    config = Config.model_validate(job["config"])
    make_engine = partial(DeepSpeedEngine, group=group, zero_stage=config.train.zero_stage)
    read = partial(read_with_ray, tasks=4 if placement["gpus"] else 1)
    report = _reporter(inbox) if group.rank == 0 else ignore
    try:
        work(
            config, Dataset.open(job["data"]), RunFolder(locate(job["run"])), group, make_engine, read, report
        )
    except NarmError as error:
        ray.get(inbox.put.remote({"kind": "failure", "text": str(error)}))
        raise


def _reporter(inbox: Any) -> Report:
    last_time, last_name = 0.0, ""

    def report(event: Event) -> None:
        nonlocal last_time, last_name
        if event["kind"] != "progress":
            ray.get(inbox.put.remote(event))
        elif event["name"] != last_name or time.monotonic() - last_time > PROGRESS_SECONDS:
            last_time, last_name = time.monotonic(), event["name"]
            inbox.put.remote(event)

    return report
