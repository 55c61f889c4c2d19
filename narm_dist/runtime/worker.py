"""One worker's whole job: settle the config, train from the last checkpoint, test the model and save it."""

import resource
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from narm_dist.config import Config
from narm_dist.data.arrangement import as_arranged
from narm_dist.data.dataset import Dataset
from narm_dist.data.item_features import ItemFeatures
from narm_dist.data.popularity import Popularity
from narm_dist.errors import Stopped
from narm_dist.events import Report, Workers, note
from narm_dist.kernels.allocation import keep_freed_memory
from narm_dist.parallel.group import Group
from narm_dist.runtime.results import Results
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.serving.saved_model import Resumable
from narm_dist.training.checkpoints import Checkpoint, Checkpoints
from narm_dist.training.choices import choose, with_choices
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feature_columns import fill_features, input_rows
from narm_dist.training.feed import Reader, read_in_threads
from narm_dist.training.inheritance import inherit
from narm_dist.training.learner import Learner, MakeEngine
from narm_dist.training.loop import Loop
from narm_dist.training.memory import explaining_shortage
from narm_dist.training.position import Position
from narm_dist.training.sizing import Hardware, Size, pick_device
from narm_dist.training.state import served_optimizer_state
from narm_dist.training.warm_up import warm_up


def train_alone(
    config: Config, dataset: Dataset, run: RunFolder, report: Report, stop_asked: Callable[[], bool]
) -> None:
    """In this process, without Ray or DeepSpeed, leaving the caller's random state as it was."""
    device = pick_device(config.train.device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
        work(config, dataset, run, Group(device), TorchEngine, read_in_threads, report, stop_asked)


def work(
    config: Config,
    dataset: Dataset,
    run: RunFolder,
    group: Group,
    make_engine: MakeEngine,
    read: Reader,
    report: Report,
    stop_asked: Callable[[], bool],
) -> None:
    started = time.perf_counter()
    run.check_data(dataset.fingerprint)  # a worker that starts late may find a day added to it
    report(Workers(kind="workers", count=group.size))
    checkpoints = Checkpoints(run.checkpoints, group, config, report, run.check_lease)
    last, dataset = checkpoints.newest(), as_arranged(dataset, run.arranged)
    items, hardware = dataset.known_items("validation"), Hardware.of(group.device)
    earlier = last.manifest["chosen"] if last else {}
    own_choices = choose(config, items, dataset.targets("train"), hardware, earlier)
    config, checkpoints.chosen = group.gather_values(own_choices)[0]  # workers on unlike machines must agree
    for key, choice in checkpoints.chosen.items():
        if choice != earlier.get(key):
            report(note(f"{key} = {choice['value']}: {choice['reason']}"))

    devices = group.gather_values((socket.gethostname(), str(group.device)))
    sharing = devices.count(devices[group.rank])
    with explaining_shortage(Size(config, items, hardware, group.size, sharing, input_rows(config, dataset))):
        if group.device.type == "cpu":
            warm_up(config)
        if last:
            report(note(f"Resuming from {last.folder}"))
        learner = start_learner(config, dataset, group, make_engine, last)
        position = last.position if last else Position()
        loop = Loop(config, dataset, learner, read, report, checkpoints, stop_asked, position)
        loop.stages.add("starting", time.perf_counter() - started)
        try:
            loop.run()
        except Stopped:
            raise
        except BaseException:
            with suppress(Exception):  # a checkpoint that is nearly written is worth finishing
                checkpoints.wait()
            raise
        kept, chosen = position.epochs[(position.kept or 0) - 1], checkpoints.chosen
        known = {"validation": kept.get("hybrid_validation", kept.get("validation")), "chosen": chosen}
        results = Results(with_choices(config, chosen), dataset, run, group, loop.stages, loop.between)
        state = Resumable(learner.row_optimizer.accumulators, served_optimizer_state(learner), sorted(chosen))
        results.finish(
            loop.scorer(config.learns_through), lambda: known | {"train": _summary(position, group)}, state
        )
    if group.rank == 0:
        checkpoints.thin_out(position)


def start_learner(
    config: Config, dataset: Dataset, group: Group, make_engine: MakeEngine, last: Checkpoint | None = None
) -> Learner:
    keep_freed_memory()
    popularity, model = Popularity.of(dataset, config.loss.popularity_power), config.model
    weights = last.encoder_weights() if last else None
    learner = Learner(config, popularity, group, make_engine, weights, input_rows(config, dataset))
    if last:
        last.restore(learner)
        return learner
    if model.reads_features:
        fill_features(learner.table, ItemFeatures(dataset, model.feature_width), model.embedding)
    if "start" in dataset.manifest:
        inherit(learner, dataset)
    return learner


def _summary(position: Position, group: Group) -> dict[str, Any]:
    targets, seconds = (sum(epoch[key] for epoch in position.finished) for key in ("targets", "seconds"))
    return {
        "targets": targets,
        "seconds": seconds,
        "targets_per_second": targets / seconds,
        "workers": group.size,
        "peak_memory_bytes": group.gather_counts(_peak_memory(group.device)),
        "best_epoch": position.kept,
        "epochs": position.finished,
    }


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
