"""Replaces each `auto` in a config with a value, and says why. The worker count plays no part."""

import math
from dataclasses import replace
from typing import Any

from narm_dist.config import Config
from narm_dist.data.dataset import Dataset
from narm_dist.training.sizing import Hardware, Size, pick_device

STEPS_PER_EPOCH = 1024  # the fewest that an automatic batch size leaves, down to the smallest batch
BATCH_SIZES = {"cpu": (128, 8192), "cuda": (128, 131072)}
CHEAP_EPOCH_SECONDS = 2.0


def choose(config: Config, items: int, targets: int, hardware: Hardware) -> tuple[Config, dict[str, str]]:
    """Returns the settled config, and the reason for each key that it settled."""
    reasons = {}

    def settle(key: str, value: object, reason: str) -> None:
        nonlocal config
        if config.flat()[key] == "auto":
            config, reasons[key] = config.changed({key: value}), reason

    settle("train.device", hardware.kind, hardware.name if hardware.kind == "cuda" else "no GPU found")
    smallest, largest = BATCH_SIZES[hardware.kind]
    batch_size = min(max(2 ** int(math.log2(max(1, targets // STEPS_PER_EPOCH))), smallest), largest)
    settle("train.batch_size", batch_size, f"for {targets:,} targets")
    settle("loss.kind", *_loss(config, items, targets, hardware))
    settle("train.precision", *_precision(config, hardware))
    return config, reasons


def describe(config: Config, reasons: dict[str, str]) -> dict[str, dict[str, Any]]:
    return {key: {"value": config.flat()[key], "reason": reason} for key, reason in reasons.items()}


def forecast(config: Config, dataset: Dataset, workers: int) -> dict[str, Any]:
    items, targets = dataset.known_items("validation"), dataset.targets("train")
    hardware = Hardware.of(pick_device(config.train.device))
    config, reasons = choose(config, items, targets, hardware)
    size = Size(config, items, hardware, workers)
    return {
        "items": items,
        "targets": targets,
        "workers": workers,
        "device": hardware.name,
        "device_memory_bytes": hardware.memory,
        "chosen": describe(config, reasons),
        "memory_bytes": size.memory(),
        "epoch_seconds": size.epoch_seconds(targets),
        "remedy": None if size.fits else remedy(size),
    }


def _precision(config: Config, hardware: Hardware) -> tuple[str, str]:
    if not hardware.has_bf16:
        return "fp32", f"{hardware.name} has no fast bf16"
    if hardware.kind == "cpu" and config.loss.kind != "full":
        return "fp32", "on a CPU, bf16 pays only for full softmax"
    return "bf16", f"{hardware.name} has fast bf16"


def _loss(config: Config, items: int, targets: int, hardware: Hardware) -> tuple[str, str]:
    def size(kind: str) -> Size:
        trial = config.changed({"loss.kind": kind})
        precision = (
            _precision(trial, hardware)[0] if trial.train.precision == "auto" else trial.train.precision
        )
        return Size(trial.changed({"train.precision": precision}), items, hardware)

    full, sampled = size("full"), size("sampled")
    if not full.fits:
        needed = sum(full.memory().values()) / 1e9
        return (
            "sampled",
            f"full softmax over {items:,} items needs {needed:.0f} GB of {hardware.memory / 1e9:.0f}",
        )
    seconds, sampled_seconds = full.epoch_seconds(targets), sampled.epoch_seconds(targets)
    if seconds <= max(CHEAP_EPOCH_SECONDS, 1.5 * sampled_seconds):
        return "full", f"exact softmax over {items:,} items is cheap on {hardware.name}"
    return (
        "sampled",
        f"full softmax over {items:,} items would take about {seconds / sampled_seconds:.0f} times as long",
    )


def remedy(size: Size) -> str:
    """The smallest change that makes a run fit in memory, in words."""
    config, train = size.config, size.config.train
    for passes in (2, 4, 12):
        settings = {"train.accumulation": min(1024, train.accumulation * passes)}
        if not size.fits and replace(size, config=config.changed(settings)).fits:
            return f"It fits with --set train.accumulation={train.accumulation * passes}, which gives the same result."
    if config.loss.kind == "full" and replace(size, config=config.changed({"loss.kind": "sampled"})).fits:
        return "It fits with --set loss.kind=sampled."
    if size.fits:
        return f"It should fit if nothing else uses the device; or try --set train.accumulation={train.accumulation * 4}."
    workers = next(
        (
            n
            for n in range(size.workers, 1025)
            if sum(replace(size, workers=n).memory().values()) <= size.hardware.memory
        ),
        None,
    )
    narrower = (
        config.changed({"model.embedding": width}) for width in (512, 256, 128, 96, 64, 48, 32, 16, 8)
    )
    fitting = next((trial.model.embedding for trial in narrower if replace(size, config=trial).fits), None)
    ways = [f"--workers {workers}, with a device like this one each"] * bool(workers)
    ways += [f"--set model.embedding={fitting}"] * bool(fitting)
    return (
        f"It fits with {', or with '.join(ways)}."
        if ways
        else "Lower train.batch_size and the model's sizes."
    )
