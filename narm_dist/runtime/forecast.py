"""`narm plan`: a run's choices, its memory by counting, and its time by a trial of some steps on this machine."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from narm_dist.combinations import check_data
from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.data.pieces import Piece
from narm_dist.data.popularity import Popularity
from narm_dist.errors import NarmError
from narm_dist.kernels.allocation import keep_freed_memory
from narm_dist.parallel.group import Group
from narm_dist.records import Histories
from narm_dist.runtime.placement import threads_each, training_cores
from narm_dist.training.choices import choose
from narm_dist.training.feature_columns import input_rows
from narm_dist.training.feed import BURST, Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.learner import Learner
from narm_dist.training.memory import remedy
from narm_dist.training.schedule import schedule
from narm_dist.training.sizing import Hardware, Size, pick_device

TRIAL_SECONDS = 2.0
# A trial's table is no larger. The first is far beyond any cache; at the second the softmax is most of a step.
SAMPLED_BYTES, FULL_ROWS = 256 << 20, 1 << 16


def forecast(config: Config, dataset: Dataset, workers: int) -> dict[str, Any]:
    if not config.has_network:
        raise NarmError(
            f"There is nothing to plan: {config.baseline.kind} trains no network, and runs in one process."
        )
    check_data(config, dataset)
    items, targets = dataset.known_items("validation"), dataset.targets("train")
    hardware = Hardware.of(pick_device(config.train.device))
    config, chosen = choose(config, items, targets, hardware, {})
    sharing = workers if hardware.kind == "cpu" else 1
    size = Size(config, items, hardware, workers, sharing, input_rows(config, dataset))
    each_epoch = round(targets * config.train.recent)
    seconds = each_epoch / trial_speed(size, dataset) if size.fits else size.epoch_seconds(each_epoch)
    return {
        "items": items,
        "targets": targets,
        "workers": workers,
        "device": hardware.name,
        "workers_on_device": sharing,
        "device_memory_bytes": hardware.memory,
        "chosen": chosen,
        "memory_bytes": size.memory(),
        "epoch_seconds": seconds + size.checkpoint_seconds(),
        "remedy": None if size.fits else remedy(size),
    }


def trial_speed(size: Size, dataset: Dataset, seconds: float = TRIAL_SECONDS) -> float:
    """Targets a second, from one worker's share of real batches. Several workers are taken to share this machine."""
    config, device, threads = size.config, pick_device(size.config.train.device), torch.get_num_threads()
    rows = min(
        size.items, FULL_ROWS if config.loss.kind == "full" else SAMPLED_BYTES // (4 * size.widths()[0])
    )
    batch = max(1, int(config.train.batch_size) // size.workers)
    own = config.changed(
        {
            "train": {
                "batch_size": batch,
                "epochs": 1,
                "lead_epochs": 1,
                "catch_up": 0,
                "recent": 1,
                "pretrain": False,
            }
        }
    )
    torch.set_num_threads(threads if size.workers == 1 else threads_each(training_cores(), size.workers))
    try:
        with (
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
            torch.enable_grad(),
            closing(_steps(own, dataset, rows, device)) as steps,
        ):
            for _ in range(3):  # these load the kernels, and record any CUDA graph
                next(steps)
            started, targets, count = time.perf_counter(), 0, 0
            while (taken := time.perf_counter() - started) < seconds:
                targets, count = targets + next(steps), count + 1
    finally:
        torch.set_num_threads(threads)
    step = taken / count * size.operations() / replace(size, items=rows).operations()
    return size.workers * targets / count / size.with_exchange(step)


def _steps(config: Config, dataset: Dataset, rows: int, device: torch.device) -> Generator[int, None, None]:
    """Takes step after step on a throwaway model, whose table has the items folded into so many rows."""

    def folded(histories: Histories) -> Histories:
        future = histories.future and histories.future._replace(clicks=histories.future.clicks % rows)
        return histories._replace(
            clicks=histories.clicks % rows, targets=histories.targets % rows, future=future
        )

    def read(pieces: Iterator[Piece]) -> Generator[Histories, None, None]:
        with closing(read_in_threads(pieces)) as loaded:
            yield from map(folded, loaded)

    keep_freed_memory()
    power = config.loss.popularity_power
    whole = Popularity.of(dataset, power)
    edges = np.append(whole.edges[whole.edges < rows], rows)
    learner = Learner(
        config, Popularity.from_runs(edges, whole.clicks[: len(edges) - 1], power), Group(device)
    )
    epoch, launch = schedule(config, dataset)[0][-1], launcher(learner)
    while True:
        with closing(
            Feed([epoch], learner.table, learner.popularity, config.train.accumulation, read)
        ) as feed:
            for number, (targets, batches) in enumerate(feed.steps(epoch)):
                for turn in epoch.turns:
                    launch(batches, turn)
                if number % BURST == 0:
                    learner.take_loss()  # so that a GPU does not fall behind the clock
                yield targets
