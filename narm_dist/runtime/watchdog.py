"""Tells a hung group of workers from a busy one, by their signs of life."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from narm_dist.runtime.inbox import Sign

# The least that is allowed for the processes to start, and then for imports and compiling, which have no pulse.
START_SECONDS, FIRST_STEP_SECONDS = 60, 300


@dataclass
class Watchdog:
    """A frozen worker falls silent. Workers stuck in a collective still post, but no pulse among them rises."""

    workers: int
    seconds: float
    leniency: float
    clock: Callable[[], float] = time.monotonic
    is_stepping: bool = False

    def __post_init__(self) -> None:
        self.pulses, self.last_change = dict[int, int](), self.clock()

    def verdict(self, signs: Mapping[int, Sign]) -> str | None:
        """What is wrong, if anything."""
        for rank, sign in signs.items():
            if sign.age > self.seconds * (1 if self.is_stepping else self.leniency):
                return f"Worker {rank} has not answered for {sign.age:.0f} s."
            if self.pulses.get(rank) != sign.pulse:
                self.pulses[rank], self.last_change = sign.pulse, self.clock()
        if len(self.pulses) < self.workers:
            least, what = START_SECONDS, "Not all workers have started in"
        else:
            least, what = FIRST_STEP_SECONDS * (not self.is_stepping), "No worker has made progress for"
        idle = self.clock() - self.last_change
        return f"{what} {idle:.0f} s." if idle > self.leniency * max(self.seconds, least) + 1 else None
