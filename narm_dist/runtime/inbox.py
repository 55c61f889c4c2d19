"""The actor between one group of workers and the coordinator. It imports nothing, so that it starts at once.

`ray.train.report` would not do: it is a barrier, and passes one call in two seconds. Calls wait here for their
answer. Polling instead would take a few percent of a core from the workers, and each delay to one holds up all.
"""

import asyncio
import time
from contextlib import suppress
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
        self.news, self.stop_asked = asyncio.Event(), asyncio.Event()

    async def post(self, rank: int, node: str, pulse: int, events: list[Any]) -> None:
        self.signs[rank] = node, pulse, time.monotonic()
        self.events += events
        if events:
            self.news.set()

    async def collect(self, seconds: float) -> tuple[list[Any], dict[int, Sign]]:
        """For the coordinator, as soon as there is an event, or after so long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.news.wait(), seconds)
        self.news.clear()
        events, self.events, now = self.events, [], time.monotonic()
        return events, {rank: Sign(node, pulse, now - at) for rank, (node, pulse, at) in self.signs.items()}

    async def ask_to_stop(self) -> None:
        self.stop_asked.set()

    async def until_stop(self) -> None:
        """For a worker, which should then save and stop."""
        await self.stop_asked.wait()
