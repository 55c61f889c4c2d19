"""The functions that run once per bucket, in the order in which they run."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narm_dist.data.logs.layout import Shape
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import sessions as tables
from narm_dist.data.preparation.archive import Intake
from narm_dist.data.preparation.buckets import Log, Piece, load_bucket
from narm_dist.data.preparation.catalogue import Catalogue, entries
from narm_dist.data.preparation.copies import Copies, Files, find_copies
from narm_dist.data.preparation.cuts import ALWAYS, NEVER, Timeline
from narm_dist.data.preparation.sessionise import Grouped, JoinRows, group, sort_clicks
from narm_dist.data.preparation.sessions import flat, lengths
from narm_dist.data.preparation.workspace import Workspace

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, UNUSED = range(4)


class SessionRules(NamedTuple):
    """How one log's clicks become sessions."""

    shape: Shape
    gap_minutes: float | None
    join_rows: JoinRows
    files: Files | None  # None if it has only one

    @classmethod
    def of(cls, log: Log, options: PrepareOptions, archived_files: int = 0) -> "SessionRules":
        join_rows: JoinRows = "always" if options.session or options.gap_minutes else "nearby"
        if any(file.rows_stay_apart for file in log.files):
            join_rows = "never"
        return cls(log.shape, log.shape.gap_minutes, join_rows, Files.of(log, archived_files))


def are_gaps_too_costly(options: PrepareOptions, targets_left: int, targets_lost: int) -> bool:
    """Purchases and ratings lie days apart. Unless a gap was asked for, each user's history then stays whole."""
    return not options.gap_minutes and targets_lost > targets_left


class Bucket(NamedTuple):
    number: int
    pieces: list[Piece]
    rules: SessionRules
    by_time: bool  # else sessions are placed by the file's order
    side: int | None = None  # the number of the split that all its sessions belong to
    test_cut: int = NEVER
    by_user: bool = False  # its `sides` say where each session belongs, in place of the cuts


class Sessionised(NamedTuple):
    lengths: Counter[int]
    items: int
    shared_sessions: int
    targets: Timeline
    targets_lost_at_gaps: int
    copies: Copies


class Training(NamedTuple):
    sessions: Timeline
    targets: Timeline  # each at its session's position
    cut_in_two: int


class Divided(NamedTuple):
    targets: dict[str, int]
    dropped: Counter[str]


def sessions_in(bucket: Bucket, intake: Intake | None = None) -> tuple[Grouped, Copies]:
    clicks, copies = load_bucket(bucket.pieces), Copies.none()
    shape, gap_minutes, join_rows, files = bucket.rules
    order = sort_clicks(clicks, shape, join_rows, files.of_rows if files else None)
    if files:
        is_copy, copies = find_copies(clicks, order, files, shape.tells_clicks_apart)
        if is_copy.any():
            clicks, order = clicks.filter(~is_copy), order.without(is_copy)
    if intake:
        intake.keep(bucket.number, clicks)
    return group(clicks, order, shape, gap_minutes), copies


def sessionise(space: Workspace, intake: Intake | None, bucket: Bucket) -> Sessionised:
    (sessions, dictionary, shared, lost), copies = sessions_in(bucket, intake)
    sizes, counts = np.unique(lengths(sessions), return_counts=True)
    sessions = _with_targets(sessions, bucket)
    space.write("sessions", bucket.number, sessions)
    space.write("dictionary", bucket.number, pa.table({"item": dictionary}))
    if bucket.by_time:
        targets = Timeline.of(np.delete(flat(sessions, "times"), tables.starts(sessions)))
    else:
        targets = Timeline.of(np.repeat(sessions["position"].to_numpy(), lengths(sessions) - 1))
    by_length = Counter(dict(zip(sizes.tolist(), counts.tolist(), strict=True)))
    return Sessionised(by_length, len(dictionary), shared, targets, lost, copies)


def cut_off_test(space: Workspace, bucket: Bucket) -> Training:
    """Every target from the cut on is a test target, and every training click is earlier.

    A session that runs across the cut is cut in two. Its test half starts with the last click before the
    cut, so that no target is lost.
    """
    sessions = space.read("sessions", bucket.number)
    positions = sessions["position"].to_numpy()
    late = _sides(space, bucket, sessions) == TEST
    test = tables.select(sessions, late)
    heads = test[:0]
    if bucket.by_time and bucket.side is None and not bucket.by_user:
        early = flat(test, "times") < bucket.test_cut
        heads = _with_targets(tables.keep_clicks(test, early), bucket)
        # A test session's last click is never early, so no pair here spans two sessions.
        test = tables.keep_clicks(test, ~(early & np.roll(early, -1)))
    space.write("heads", bucket.number, heads)
    space.write("test", bucket.number, test)
    positions = np.append(positions[~late], heads["position"].to_numpy())
    sizes = np.append(lengths(sessions)[~late], lengths(heads))
    return Training(Timeline.of(positions), Timeline.of(np.repeat(positions, sizes - 1)), len(heads))


def _sides(space: Workspace, bucket: Bucket, sessions: pa.Table, validation_cut: int = NEVER) -> np.ndarray:
    """The number of each session's split."""
    if bucket.side is not None:
        return np.full(len(sessions), bucket.side)
    if bucket.by_user:
        return space.read("sides", bucket.number)["side"].to_numpy()
    positions = sessions["position"].to_numpy()
    return np.where(positions >= bucket.test_cut, TEST, positions >= validation_cut)


def _sessions_and_heads(space: Workspace, bucket: Bucket) -> pa.Table:
    """Those placed before the test cut are the training sessions."""
    return pa.concat_tables([space.read(stage, bucket.number) for stage in ("sessions", "heads")])


def count_training_clicks(space: Workspace, catalogue: Catalogue, bucket: Bucket) -> None:
    sessions = _sessions_and_heads(space, bucket)
    training = tables.select(sessions, _sides(space, bucket, sessions) != TEST)
    _submit_items(space, catalogue, bucket, {"train": training})


def mark_frequent_items(catalogue: Catalogue, least_clicks: int, shard: int) -> None:
    catalogue.merge(shard)
    catalogue.answer(shard, catalogue.totals(shard)["clicks"].to_numpy() >= least_clicks)


def divide(
    space: Workspace, catalogue: Catalogue, oldest: int, validation_cut: int, filtered: bool, bucket: Bucket
) -> Divided:
    """Filters the training sessions, sets the newest aside whole, and notes where each item is first seen."""
    sessions = _sessions_and_heads(space, bucket)
    positions, sizes = sessions["position"].to_numpy(), lengths(sessions)
    sides = _sides(space, bucket, sessions, validation_cut)
    training = sides != TEST
    dropped = Counter(older_than_newest_share=int(sizes[training & (positions < oldest)].sum()))
    training &= positions >= oldest
    splits = {}
    # Sides are chosen before filtering, since that is how the cut was found.
    for side, name in enumerate(SPLITS[:TEST]):
        part = tables.select(sessions, training & (sides == side))
        if filtered:
            frequent = space.read("frequent", bucket.number)["value"].to_numpy()[flat(part, "items")]
            part = tables.keep_clicks(part, frequent)
            dropped.update(
                rare_item=int(np.sum(~frequent)), one_click_session=int(np.sum(lengths(part) == 1))
            )
            part = _with_targets(part, bucket)
        space.write(name, bucket.number, part)
        splits[name] = part
    splits["test"] = space.read("test", bucket.number)
    _submit_items(space, catalogue, bucket, splits)
    return Divided({name: int(lengths(table).sum()) - len(table) for name, table in splits.items()}, dropped)


def _submit_items(
    space: Workspace, catalogue: Catalogue, bucket: Bucket, splits: dict[str, pa.Table]
) -> None:
    items = space.read("dictionary", bucket.number)
    clicks = np.bincount(flat(splits["train"], "items"), minlength=len(items))
    first_split = np.where(clicks > 0, 0, UNUSED).astype(np.int8)
    for number, name in enumerate(SPLITS):
        if number and name in splits:
            np.minimum.at(first_split, flat(splits[name], "items"), np.int8(number))
    last_click = np.full(len(items), ALWAYS)
    for part in (
        splits[name] for name in SPLITS[:TEST] if name in splits and "time" in bucket.rules.shape.roles
    ):
        np.maximum.at(last_click, flat(part, "items"), flat(part, "times"))
    catalogue.submit(bucket.number, entries(items["item"], first_split, clicks, last_click))


def _with_targets(sessions: pa.Table, bucket: Bucket) -> pa.Table:
    sessions = tables.select(sessions, lengths(sessions) > 1)
    return tables.placed_by_time(sessions) if bucket.by_time else sessions
