"""The functions that run once per bucket, in the order in which they run."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narm_dist.data.preparation import sessions as tables
from narm_dist.data.preparation.buckets import Piece, Shape, load_bucket
from narm_dist.data.preparation.cuts import Timeline
from narm_dist.data.preparation.sessions import flat, lengths
from narm_dist.data.preparation.workspace import Workspace

SPLITS = ("train", "validation", "test")
UNUSED = len(SPLITS)


class Bucket(NamedTuple):
    number: int
    pieces: list[Piece]
    shape: Shape
    by_time: bool  # else sessions are placed by the file's order


class Sessionised(NamedTuple):
    lengths: Counter[int]
    shared_sessions: int
    targets: Timeline


class Training(NamedTuple):
    sessions: Timeline
    targets: Timeline  # each at its session's position
    cut_in_two: int


class Divided(NamedTuple):
    targets: dict[str, int]
    dropped: Counter[str]


def sessionise(space: Workspace, bucket: Bucket) -> Sessionised:
    sessions, dictionary, shared = tables.group(load_bucket(bucket.pieces), bucket.shape)
    sizes, counts = np.unique(lengths(sessions), return_counts=True)
    sessions = _with_targets(sessions, bucket)
    space.write("sessions", bucket.number, sessions)
    space.write("dictionary", bucket.number, pa.table({"item": dictionary}))
    if bucket.by_time:
        targets = Timeline.of(np.delete(flat(sessions, "times"), tables.starts(sessions)))
    else:
        targets = _targets_by_session(sessions)
    return Sessionised(Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True))), shared, targets)


def cut_off_test(space: Workspace, task: tuple[Bucket, int]) -> Training:
    """Every target from the cut on is a test target, and every training click is earlier.

    A session that runs across the cut is cut in two. Its test half starts with the last click before the
    cut, so that no target is lost.
    """
    bucket, cut = task
    sessions = space.read("sessions", bucket.number)
    late = sessions["position"].to_numpy() >= cut
    training, test = sessions.filter(~late), sessions.filter(late)
    heads = test[:0]
    if bucket.by_time:
        early = flat(test, "times") < cut
        heads = _with_targets(tables.keep_clicks(test, early), bucket)
        # A test session's last click is never early, so no pair here spans two sessions.
        test = tables.keep_clicks(test, ~(early & np.roll(early, -1)))
    training = pa.concat_tables([training, heads])
    space.write("training", bucket.number, training)
    space.write("test", bucket.number, test)
    return Training(Timeline.of(training["position"].to_numpy()), _targets_by_session(training), len(heads))


def count_training_clicks(space: Workspace, bucket: Bucket) -> None:
    items = space.read("dictionary", bucket.number)
    clicks = np.bincount(flat(space.read("training", bucket.number), "items"), minlength=len(items))
    space.write("counts", bucket.number, items.append_column("clicks", [clicks]))


def divide(space: Workspace, oldest: int, validation_cut: int, filtered: bool, bucket: Bucket) -> Divided:
    """Filters the training sessions, sets the newest aside whole, and notes where each item is first seen."""
    training = space.read("training", bucket.number)
    dropped: Counter[str] = Counter()

    def keep(remaining: pa.Table, reason: str) -> pa.Table:
        dropped[reason] += int(lengths(training).sum() - lengths(remaining).sum())
        return remaining

    training = keep(training.filter(training["position"].to_numpy() >= oldest), "older_than_newest_share")
    if filtered:
        frequent = space.read("frequent", bucket.number)["value"].to_numpy()
        training = keep(tables.keep_clicks(training, frequent[flat(training, "items")]), "rare_item")
        training = keep(_with_targets(training, bucket), "one_click_session")
    late = training["position"].to_numpy() >= validation_cut
    splits = {"train": training.filter(~late), "validation": training.filter(late)}
    for name, sessions in splits.items():
        space.write(name, bucket.number, sessions)
    splits["test"] = space.read("test", bucket.number)

    items = space.read("dictionary", bucket.number)
    first_split = np.full(len(items), UNUSED, np.int8)
    for number in reversed(range(UNUSED)):
        first_split[flat(splits[SPLITS[number]], "items")] = number
    clicks = np.bincount(flat(splits["train"], "items"), minlength=len(items))
    space.write(
        "usage", bucket.number, items.append_column("split", [first_split]).append_column("clicks", [clicks])
    )
    return Divided({name: int(lengths(table).sum()) - len(table) for name, table in splits.items()}, dropped)


def _with_targets(sessions: pa.Table, bucket: Bucket) -> pa.Table:
    sessions = sessions.filter(lengths(sessions) > 1)
    return tables.placed_by_time(sessions) if bucket.by_time else sessions


def _targets_by_session(sessions: pa.Table) -> Timeline:
    return Timeline.of(np.repeat(sessions["position"].to_numpy(), lengths(sessions) - 1))
