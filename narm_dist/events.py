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


class Steps(TypedDict):
    """About once a second: what happened since the last one. Each list has a value for each worker."""

    kind: Literal["steps"]
    steps: int
    targets: int
    loss: float
    seconds: dict[str, list[float]]  # by part: data_wait, compute, exchange and checkpoint
    memory_bytes: list[int]
    rows: list[int]


class Saved(TypedDict):
    kind: Literal["checkpoint"]
    folder: str
    time: float  # since 1970, of the state that it holds
    new: bool  # or one that the run has resumed from


class Workers(TypedDict):
    kind: Literal["workers"]
    count: int  # 0 between two groups of them


class Restart(TypedDict):
    kind: Literal["restart"]
    cause: Literal["failure", "hang", "resize"]
    text: str


Event = Note | Progress | EpochEnd | Steps | Saved | Workers | Restart
Report = Callable[[Event], None]


def note(text: str) -> Note:
    return Note(kind="note", text=text)


def ignore(event: Event) -> None:
    """The `Report` for a run that nobody watches."""
