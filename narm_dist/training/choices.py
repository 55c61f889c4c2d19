"""Replaces each `auto` in a config with a value, and says why. The worker count plays no part."""

import math
from typing import Any

from narm_dist.config import FREE_TO_CHANGE, Config
from narm_dist.evaluation.assembly import UNTUNED
from narm_dist.training.length import with_passes
from narm_dist.training.regimen import stages
from narm_dist.training.sizing import Hardware, Size

STEPS_PER_EPOCH = 512  # the fewest that an automatic batch size leaves, down to the smallest batch
BATCH_SIZES = {"cpu": (128, 8192), "cuda": (128, 131072)}
NEGATIVES = {"cpu": (1024, 4096), "cuda": (1024, 8192)}
ITEMS_PER_NEGATIVE = 4
BF16_FROM = 100_000  # targets. Below that a CPU would save a second or two, and fp32 repeats more exactly
CHEAP_EPOCH_SECONDS, CHEAP_VALIDATION_SECONDS = 2.0, 3.0
VALIDATION_SHARE, FEWEST_CASES = 0.06, 1000  # of the epochs' time; and what a validation gets even so

Chosen = dict[str, dict[str, Any]]  # by key: its value and the reason


def choose(
    config: Config, items: int, targets: int, hardware: Hardware, earlier: Chosen
) -> tuple[Config, Chosen]:
    """Returns the settled config, and each choice with its reason.

    `earlier` holds a checkpoint's choices. Those that shape the result stand, whatever the device is now.
    """
    chosen = {}

    def settle(key: str, value: object, reason: str) -> None:
        nonlocal config
        if config.flat()[key] == "auto":
            stands = key in earlier and key not in FREE_TO_CHANGE
            chosen[key] = earlier[key] if stands else {"value": value, "reason": reason}
            config = config.changed({key: chosen[key]["value"]})

    settle("train.device", hardware.kind, hardware.name if hardware.kind == "cuda" else "no GPU in use")
    passes = with_passes(config, targets).train
    settle("train.epochs", passes.epochs, f"for {targets:,} targets")
    settle("train.catch_up", passes.catch_up, "times the validation split, ever newer")
    settle("train.lead_epochs", config.train.epochs, "as many as train.epochs")
    if len(stages(config)) == 1:
        chosen.pop("train.lead_epochs", None)  # it has no effect, so it is not worth a line
    batch_size = _power_of_two(targets // STEPS_PER_EPOCH, *BATCH_SIZES[hardware.kind])
    settle("train.batch_size", batch_size, f"for {targets:,} targets")
    negatives = _power_of_two(items // ITEMS_PER_NEGATIVE, *NEGATIVES[hardware.kind])
    settle("loss.negatives", negatives, f"for {items:,} items, if the loss is sampled")
    if hardware.has_bf16 and (hardware.kind == "cuda" or targets >= BF16_FROM):
        settle("train.precision", "bf16", f"{hardware.name} has fast bf16")
    settle("train.precision", "fp32", f"bf16 would gain little on {hardware.name}")
    if config.loss.kind == "auto":
        settle("loss.kind", *_loss(config, items, targets, hardware))
    size, every = Size(config, items, hardware), config.evaluation.every_epochs
    seconds = max(CHEAP_VALIDATION_SECONDS, VALIDATION_SHARE * every * size.epoch_seconds(targets))
    cases = max(FEWEST_CASES, int(round(seconds / size.case_seconds(), -3)))
    settle("evaluation.validation_cases", cases, f"at most, to keep it short among {items:,} items")
    return config, chosen | {key: earlier[key] for key in UNTUNED if key in earlier}


def with_choices(config: Config, chosen: Chosen) -> Config:
    settings = config.flat()
    return config.changed({key: choice["value"] for key, choice in chosen.items() if settings[key] == "auto"})


def _power_of_two(most: int, smallest: int, largest: int) -> int:
    return min(max(2 ** int(math.log2(max(1, most))), smallest), largest)


def _loss(config: Config, items: int, targets: int, hardware: Hardware) -> tuple[str, str]:
    def size(kind: str) -> Size:
        return Size(config.changed({"loss.kind": kind}), items, hardware)

    if config.loss.teacher:
        return "sampled", "the teacher gives chances for a sample of items"
    full, sampled = size("full"), size("sampled")
    if not full.fits:
        needed = full.total / 1e9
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
