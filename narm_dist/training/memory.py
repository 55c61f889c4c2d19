"""What to tell a user whose run does not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from narm_dist.config import MAX_WORKERS
from narm_dist.errors import NarmError
from narm_dist.training.sizing import Size

SURE_SHARE = 0.75  # of the estimate, whose errors on a CPU are under 15%


@contextmanager
def explaining_shortage(size: Size) -> Iterator[None]:
    try:
        # Refused beforehand where there is no doubt: on a CPU the system would kill us without a word.
        least = size.memory()["item table"]
        if size.hardware.kind == "cpu":
            least = max(least, int(SURE_SHARE * size.total))
        if least * size.sharing > size.hardware.memory:
            raise MemoryError
        yield
    except (MemoryError, torch.OutOfMemoryError):
        each = f"for each of the {size.sharing} workers that share it" if size.sharing > 1 else "a worker"
        raise NarmError(
            f"Out of memory on {size.hardware.name}: this run needs about {size.total / 1e9:.1f} GB {each}, "
            f"and there are {size.hardware.memory / 1e9:.1f} GB. {remedy(size)}"
        ) from None


def remedy(size: Size) -> str:
    """The least drastic settings that fit, in words."""
    config = size.config

    def first_fitting(key: str, values: list[Any]) -> list[str]:
        for value in values:
            with suppress(NarmError):  # the other settings may rule it out
                if replace(size, config=config.changed({key: value})).fits:
                    return [f"--set {key}={value}"]
        return []

    if size.fits:
        passes = 2 * config.train.accumulation
        return f"Something else may be using that memory. Free it, or try --set train.accumulation={passes}."
    counts = range(size.workers, MAX_WORKERS + 1)
    workers = (count for count in counts if replace(size, workers=count, sharing=1).fits)
    spread = next(workers, None)
    ways = (
        first_fitting("train.accumulation", [2, 3, 4, 6, 12])
        or first_fitting("loss.kind", ["sampled"])
        or [f"--workers {spread} on as many such devices"] * bool(spread)
        + first_fitting("model.embedding", [512, 256, 128, 96, 64, 48, 32, 16, 8])
    )
    return (
        f"It fits with {', or with '.join(ways)}."
        if ways
        else "Use more machines, or a smaller model and batch."
    )
