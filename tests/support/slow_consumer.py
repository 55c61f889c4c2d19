"""Reads an epoch through a real Ray Data, with a rest. Prints the targets, and the scheduler's rounds a second."""

import json
import sys
import time
from itertools import islice
from unittest import mock

from narm_dist.data.dataset import Dataset
from narm_dist.data.pieces import Recipe
from narm_dist.data.plan import EpochPlan
from narm_dist.records import Reading
from narm_dist.runtime.ray_cluster import connect, scratch_folder


def pieces_of(folder):
    return list(EpochPlan(Dataset.open(folder).blocks("train"), 24, (0,), Recipe(Reading(4))).pieces([3]))


def main():
    from ray.data._internal.execution.streaming_executor import StreamingExecutor

    from narm_dist.runtime import ray_reader

    ray_reader.BUFFER_BYTES = ray_reader.TASK_TARGETS = ray_reader.HEAD_START_TARGETS = 1
    step = StreamingExecutor._scheduling_loop_step
    with mock.patch.object(
        StreamingExecutor, "_scheduling_loop_step", side_effect=step, autospec=True
    ) as rounds:
        loaded = ray_reader.read_with_ray(iter(pieces_of(sys.argv[1])), tasks=1)
        first, started, before = list(islice(loaded, 2)), time.monotonic(), rounds.call_count
        time.sleep(2)
        rate = (rounds.call_count - before) / (time.monotonic() - started)
        print(json.dumps({"rate": rate, "targets": [part.targets.tolist() for part in (*first, *loaded)]}))


if __name__ == "__main__":
    with scratch_folder() as scratch, connect(1, scratch):
        main()
