"""What a run tells whoever is watching. Events are plain JSON, so that they can cross processes."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict


class Note(TypedDict):
    kind: Literal["note"]
    text: str


class Progress(TypedDict):
    kind: Literal["progress"]
    name: str  # such as "epoch 2/5" or "testing"
    done: int  # targets, of the whole run
    total: int
    loss: float
    targets_per_second: float


class EpochEnd(TypedDict):
    kind: Literal["epoch"]
    record: dict[str, Any]  # as in metrics.json


Event = Note | Progress | EpochEnd
Report = Callable[[Event], None]


def note(text: str) -> Note:
    return Note(kind="note", text=text)


def ignore(event: Event) -> None:
    """The `Report` for a run that nobody watches."""
