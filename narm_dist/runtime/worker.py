"""One worker's whole job: settle the config, train, save the model and test it."""

import resource
import sys

import torch

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset, Split
from narm_dist.data.popularity import Popularity
from narm_dist.errors import NarmError
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.events import Report, note
from narm_dist.parallel.group import Group
from narm_dist.runtime.run_folder import RunFolder
from narm_dist.serving.saved_model import save_model
from narm_dist.training.choices import choose, describe, remedy
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feed import Reader, read_in_threads
from narm_dist.training.learner import Learner, MakeEngine
from narm_dist.training.loop import Loop
from narm_dist.training.sizing import Hardware, Size, pick_device


def train_alone(config: Config, dataset: Dataset, run: RunFolder, report: Report) -> None:
    """In this process, without Ray or DeepSpeed, leaving the caller's random state as it was."""
    device = pick_device(config.train.device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), torch.enable_grad():
        work(config, dataset, run, Group(device), TorchEngine, read_in_threads, report)


def work(
    config: Config,
    dataset: Dataset,
    run: RunFolder,
    group: Group,
    make_engine: MakeEngine,
    read: Reader,
    report: Report,
) -> None:
    items, hardware = dataset.known_items("validation"), Hardware.of(group.device)
    # Workers may sit on unlike machines, and must all make the first one's choices.
    config, reasons = group.first_workers(choose(config, items, dataset.targets("train"), hardware))
    for key, reason in reasons.items():
        report(note(f"{key} = {config.flat()[key]}: {reason}"))
    size = Size(config, items, hardware, group.size)
    try:
        if size.memory()["item table"] + size.memory()["encoder and batch"] > hardware.memory:
            raise MemoryError  # the operating system would kill us without a word
        learner = Learner(config, Popularity.of(dataset, config.loss.popularity_power), group, make_engine)
        loop = Loop(config, dataset, learner, read, report)
        epochs = loop.run()
        learnt: Split = "validation" if config.train.catch_up else "train"
        loop.show(name="saving")
        scorer = NeuralScorer(learner.encoder, learner.table, dataset.known_items(learnt))
        save_model(run.model, scorer, config, dataset.vocabulary)
        test = loop.measure("test", known_through=learnt) if dataset.blocks("test") else None
    except (MemoryError, torch.OutOfMemoryError):
        needed = sum(size.memory().values()) / 1e9
        raise NarmError(
            f"Out of memory on {hardware.name}: this run needs about {needed:.1f} GB a worker, and there are "
            f"{hardware.memory / 1e9:.1f} GB. {remedy(size)}"
        ) from None

    targets, seconds = (sum(epoch[key] for epoch in epochs) for key in ("targets", "seconds"))
    train = {
        "targets": targets,
        "seconds": seconds,
        "targets_per_second": targets / seconds,
        "workers": group.size,
        "peak_memory_bytes": group.gather_counts(_peak_memory(group.device)),
        "epochs": epochs,
    }
    if group.rank == 0:
        validation = next((epoch["validation"] for epoch in reversed(epochs) if "validation" in epoch), None)
        run.finish(
            {"test": test, "validation": validation, "train": train, "chosen": describe(config, reasons)}
        )


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
