"""The records that pass between layers. Arrays are NumPy on the host and tensors on the device.

Shapes: P positions (clicks that the encoder reads), S windows, T targets, K negatives.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Array = Any  # a NumPy array or a tensor; this module is imported where torch is not
Record = TypeVar("Record")


class Histories(NamedTuple):
    """History t is `clicks[end[t] - span[t] : end[t]]`, and its target, if it has one, is `clicks[end[t]]`."""

    clicks: Array
    end: Array  # [T], rising
    span: Array  # [T]

    @property
    def size(self) -> int:
        return len(self.end)

    @property
    def targets(self) -> Array:
        return self.clicks.take(self.end)

    def part(self, start: int, stop: int) -> "Histories":
        end, span = self.end[start:stop], self.span[start:stop]
        first, last = (end.item(0) - span.item(0), end.item(-1)) if len(end) else (0, -1)
        return Histories(self.clicks[first : last + 1], end - first, span)


class Windows(NamedTuple):
    """Ragged runs of clicks laid end to end. One pass over a window serves every history that opens it."""

    starts: Array  # [S] each window's first position, longest window first
    lengths: Array  # [S]
    span: Array  # [P] the length of the history that ends here, or 0 if none does
    at: Array  # [T] the position of each history's last click
    rows: Array  # [P] of the clicks, to tell which are on the same item
    depth: Array  # [P] how many positions of the same window come before


class Route(NamedTuple):
    """How a list of table rows gets from the shards to the worker that needs them."""

    wanted: Array  # places in this worker's shard, grouped by the worker that asked
    order: Array | None = None  # where each listed row lies among those received; None for a lone worker
    send: list[int] | None = None
    receive: list[int] | None = None


class Batch(NamedTuple):
    """One worker's share of a step."""

    windows: Windows
    route: Route  # fetches the P clicks, then the T targets, then the K negatives
    candidates: Array  # [T + K] the rows of the targets, then of the negatives
    weights: Array  # [T] one over the step's targets on all workers; 0 for padding
    pace: Array  # [1] this step's learning rates as a share of the configured ones


def map_arrays(record: Record, change: Callable[[Array], Array]) -> Record:
    """The same nested tuples, with `change` applied to every array in them."""
    if isinstance(record, tuple):
        make: Any = getattr(record, "_make", tuple)
        return make([map_arrays(field, change) for field in record])
    return change(record) if hasattr(record, "shape") else record
