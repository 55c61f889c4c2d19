"""The records that pass between layers. Arrays are NumPy on the host and tensors on the device.

Shapes: P positions (clicks that the encoder reads), S windows, T targets, K negatives.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Array = Any  # a NumPy array or a tensor; this module is imported where torch is not


class Reading(NamedTuple):
    """What a model reads of a session."""

    history: int  # the most clicks
    dwell_seconds: float = 0  # a click is read once more for each such time spent on it,
    most_copies: int = 1  # up to this many times in all
    earlier_sessions: int = 0  # of the same user, read before this one

    @property
    def columns(self) -> list[str]:
        """Of a table of sessions."""
        return ["items", *["times"] * bool(self.dwell_seconds), *["earlier"] * bool(self.earlier_sessions)]


class Histories(NamedTuple):
    """History t is `clicks[end[t] - span[t] : end[t]]`. Neither its start nor its end falls as t rises."""

    clicks: Array
    end: Array  # [T]
    span: Array  # [T]
    targets: Array = None  # [T] the click that came next, if that is known
    opens: Array | None = None  # beside `clicks`: 1 at each session's first, where histories hold several
    lanes: Array | None = None  # [T] the lane whose state this goes on from; ~lane where it starts afresh
    future: "Histories | None" = None  # the clicks after each target, for a teacher

    @property
    def size(self) -> int:
        return len(self.end)

    def part(self, start: int, stop: int) -> "Histories":
        clicks, end, span, targets, opens, lanes, future = self
        own = slice(start, stop)
        end, span = end[own], span[own]
        read = slice(end.item(0) - span.item(0), end.item(-1)) if len(end) else slice(0, 0)
        return Histories(
            clicks[read],
            end - read.start,
            span,
            None if targets is None else targets[own],
            None if opens is None else opens[read],
            None if lanes is None else lanes[own],
            future and future.part(start, stop),
        )


class Windows(NamedTuple):
    """Ragged runs of clicks laid end to end. One pass over a window serves every history that opens it."""

    starts: Array  # [S] each window's first position, longest window first
    lengths: Array  # [S]
    span: Array  # [P] the length of the history that ends here, or 0 if none does
    at: Array  # [T] the position of each history's last click
    rows: Array  # [P] of the clicks, to tell which are on the same item
    depth: Array  # [P] how many positions of the same window come before
    opens: Array | None = None  # [P] as in `Histories`
    future: "Future | None" = None


class Future(NamedTuple):
    """The clicks after each target, the last one first."""

    windows: Windows
    exists: Array  # [T] 0 where the target ends its session, and else 1


class Route(NamedTuple):
    """How a list of table rows gets from the shards to the worker that needs them."""

    wanted: Array  # places in this worker's shard, grouped by the worker that asked
    order: Array | None = None  # where each listed row lies among those received; None for a lone worker
    send: list[int] | None = None
    receive: list[int] | None = None


class Lanes(NamedTuple):
    """Places in the state that session-parallel batches carry from step to step."""

    read: Array  # [S]
    write: Array  # [T]


class Batch(NamedTuple):
    """One worker's share of a step."""

    windows: Windows
    route: Route  # fetches the P clicks, then any future ones, then the T targets, then the K negatives
    candidates: Array  # [T + K] the rows of the targets, then of the negatives
    weights: Array  # [T] one over the step's targets on all workers; 0 for padding
    pace: Array  # [1] this step's learning rates as a share of the configured ones
    bias: Array  # [K] the logQ correction of each negative's score; LOWEST for padding
    target_bias: Array | None = None  # [T]
    lanes: Lanes | None = None


def map_arrays[Record](record: Record, change: Callable[[Array], Array]) -> Record:
    """The same nested tuples, with `change` applied to every array in them."""
    if isinstance(record, tuple):
        make: Any = getattr(record, "_make", tuple)
        return make([map_arrays(field, change) for field in record])
    return change(record) if hasattr(record, "shape") else record
