"""The actor between one group of workers and the coordinator. It imports nothing, so that it starts at once.

`ray.train.report` would not do: it is a barrier, and passes one call in two seconds.
"""

import time
from typing import Any, NamedTuple


class Sign(NamedTuple):
    """A worker's latest sign of life."""

    node: str
    pulse: int
    age: float  # seconds since it was given


class Inbox:
    def __init__(self) -> None:
        self.events: list[Any] = []
        self.signs: dict[int, tuple[str, int, float]] = {}
        self.stop_asked = False

    def post(self, rank: int, node: str, pulse: int, events: list[Any]) -> bool:
        """For a worker. Returns whether it should save and stop."""
        self.signs[rank] = node, pulse, time.monotonic()
        self.events += events
        return self.stop_asked

    def collect(self, stop_asked: bool) -> tuple[list[Any], dict[int, Sign]]:
        """For the coordinator."""
        events, self.events, self.stop_asked, now = self.events, [], stop_asked, time.monotonic()
        return events, {rank: Sign(node, pulse, now - at) for rank, (node, pulse, at) in self.signs.items()}
