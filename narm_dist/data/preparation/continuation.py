"""The data set that a warm start trains on: the clicks that a model has yet to learn, and a sample of the rest.

Its vocabulary also has the model's items that have not retired, so training needs to know nothing of warm starts.
"""

import hashlib
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.config import WarmConfig
from narm_dist.data.blocks import read_ids
from narm_dist.data.dataset import MANIFEST, Block, Dataset
from narm_dist.data.learnt import LEARNT, Learnt, read_stored, unlearnt_ends, with_ids
from narm_dist.data.logs.layout import Shape
from narm_dist.data.logs.times import DAY
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation.archive import write_clicks
from narm_dist.data.preparation.buckets import FileSummary, Log, scan_clicks
from narm_dist.data.preparation.catalogue import entries
from narm_dist.data.preparation.cuts import ALWAYS, Timeline
from narm_dist.data.preparation.editions import DATA_SET
from narm_dist.data.preparation.features import Features
from narm_dist.data.preparation.origins import write_origins
from narm_dist.data.preparation.pipeline import group_clicks, split_and_store
from narm_dist.data.preparation.request import storage_errors
from narm_dist.data.preparation.sessions import (
    flat,
    keep_clicks,
    lengths,
    placed_by_time,
    replace_column,
    starts,
)
from narm_dist.data.preparation.stages import TEST, TRAIN, UNUSED
from narm_dist.data.preparation.workspace import MapBuckets, Workspace, in_threads, run
from narm_dist.errors import NarmError
from narm_dist.staging import staged

# A default test split is a share of the whole log, so in time it would swallow each new day.
MOST_TESTED = 0.1  # of the new targets
HOUR = DAY // 24
NEWEST = 0.1  # this share of the new targets is later than "now", which wrong clocks therefore cannot move


class NothingNew(NarmError):
    pass


class Parent(NamedTuple):
    """The model to go on from."""

    items: pa.Table  # `item_id` by row, and `clicks` and `last_click` if it has them
    learnt: Learnt
    described: dict[str, Any]  # its `model` folder and `digest`, and whatever else the manifest should hold


class Found(NamedTuple):
    """In one block."""

    task: tuple[int, Block]
    new: Timeline  # of the targets, or of zeros if there are no times
    old: Timeline  # of the learnt targets, each at the hour in which its session starts
    clicks: UPath | None  # of the new ones


class Sorted(NamedTuple):
    """A data set's blocks, once their new clicks are known."""

    pooled: list[Found]  # to be split by `options`
    tested: list[Found]  # which stay the test
    options: PrepareOptions


def prepare_continuation(
    dataset: Dataset, parent: Parent, warm: WarmConfig, out: UPath, split: PrepareOptions | None = None
) -> Dataset:
    """With `split`, all the new clicks are split afresh in that way. Otherwise the data set's test stays one."""
    with (
        storage_errors(),
        staged(out, DATA_SET) as stage,
        tempfile.TemporaryDirectory(prefix="narm-") as local,
    ):
        space = Workspace(UPath(local), PrepareOptions().memory_gb)
        source = Source(dataset, read_ids(dataset.vocabulary), parent.learnt, space)
        stage.finish(MANIFEST, _fill(source, _sort(source, parent, split), parent, warm, stage.folder))
    return Dataset.open(out)


def _sort(source: "Source", parent: Parent, split: PrepareOptions | None) -> Sorted:
    dataset, blank = source.dataset, replace(source, learnt=Learnt())
    earlier = list(enumerate(dataset.stored("train") + dataset.stored("validation")))
    is_spared = source.learnt.spared == dataset.fingerprint
    pooled = run(source.threads, source.take_new, earlier)
    tests = list(enumerate(dataset.stored("test"), len(earlier)))
    tested = run(source.threads, (blank if is_spared else source).take_new, tests)
    if not (total := _targets(pooled + tested)):
        raise NothingNew(
            f"{parent.described['model']} has learnt every click in {dataset.folder}. Add newer logs."
        )
    if split:
        return Sorted(pooled + tested, [], split)
    options = PrepareOptions(test_share=0, validation_share=None if dataset.stored("validation") else 0)
    if _targets(tested) > MOST_TESTED * total and not (is_spared or _has_chosen_test(dataset)):
        return Sorted(pooled + tested, [], replace(options, test_share=MOST_TESTED))
    if not _targets(pooled):  # only the test is new, so the model goes over the rest again
        return Sorted(
            run(source.threads, blank.take_new, earlier), tested, replace(options, validation_share=0)
        )
    return Sorted(pooled, tested, options)


def _fill(
    source: "Source", blocks: Sorted, parent: Parent, warm: WarmConfig, folder: UPath
) -> dict[str, Any]:
    (pooled, tested, options), dataset, space, threads = blocks, source.dataset, source.space, source.threads
    new = Timeline.merge([block.new for block in pooled])
    now = new.nearest(NEWEST * new.total) if source.has_times else ALWAYS
    oldest = max(now - round(warm.retire_days * DAY), ALWAYS) if warm.retire_days else ALWAYS
    share = (
        warm.replay * new.total / max(Timeline.merge([block.old for block in pooled]).since(oldest).total, 1)
    )
    replayed = run(
        threads, source.take_old, [block.task for block in pooled if block.old.total], oldest, share
    )

    logs: dict[int | None, Log] = {}
    files = {
        None: [block.clicks for block in pooled],
        TRAIN: replayed,
        TEST: [block.clicks for block in tested],
    }
    for side, written in files.items():
        if paths := list(filter(None, written)):
            read_from = source.summary(paths, pa.types.is_integer(parent.items["item_id"].type))
            spills = sum(len(log.spills) for log in logs.values())
            logs[side] = Log(scan_clicks(space, paths, [read_from], spills, threads))
    grouping, carried = group_clicks(logs, options, space, threads), _carried(parent.items, now, oldest)
    features = Features.stored(dataset, space) if dataset.features else None
    manifest = split_and_store(grouping, options, features, folder, space, threads, carried)

    parent.learnt.write(folder / LEARNT)
    rows = space.read("rows", len(grouping.buckets))["value"].to_numpy()
    start = parent.described | {"data": dataset.fingerprint, "new_targets": _targets(pooled + tested)}
    start |= write_origins(Dataset(folder, manifest), rows)
    fingerprint = hashlib.sha256(f"{manifest['fingerprint']} {start['digest']}".encode()).hexdigest()
    return manifest | {"fingerprint": fingerprint, "start": start}


def _targets(found: list[Found]) -> int:
    return sum(block.new.total for block in found)


def _has_chosen_test(dataset: Dataset) -> bool:
    if not (request := dataset.manifest.get("request")):
        return True
    flags = (request["options"][name] for name in ("test_share", "test_days", "protocol"))
    return bool(request["files"]["test"]) or any(value is not None for value in flags)


def _carried(items: pa.Table, now: int, oldest: int) -> pa.Table:
    """Past clicks count half with each start. An item with no time to its name counts as seen now."""

    def column(name: str, missing: int) -> np.ndarray:
        values = (
            items[name].cast(pa.int64()) if name in items.column_names else pa.nulls(len(items), pa.int64())
        )
        return values.fill_null(missing).to_numpy()

    last_click = column("last_click", now)
    stays = last_click >= oldest
    splits = np.where(stays, TRAIN, UNUSED).astype(np.int8)
    return entries(items["item_id"].cast(pa.string()), splits, column("clicks", 0) // 2 * stays, last_click)


@dataclass(frozen=True)
class Source:
    """Copies clicks out of a data set's blocks, in the form in which an archive has them."""

    dataset: Dataset
    ids: pa.Array
    learnt: Learnt
    space: Workspace

    @property
    def threads(self) -> MapBuckets:
        return in_threads(self.space.memory_gb)

    @property
    def has_times(self) -> bool:
        return self.dataset.manifest["has_times"]

    def summary(self, paths: list[UPath], integer_ids: bool) -> FileSummary:
        roles = [
            "session",
            "item",
            *["time"] * self.has_times,
            *["user"] * self.dataset.manifest["has_users"],
        ]
        clicks = Counter(kept=sum(pq.read_metadata(path.path).num_rows for path in paths))
        integers = frozenset(["item"] * integer_ids)
        return FileSummary(
            self.dataset.folder,
            Shape(frozenset(roles), True, None),
            {"session": "session_id"},
            integers,
            clicks,
            rows_stay_apart=True,
        )

    def take_new(self, task: tuple[int, Block]) -> Found:
        sessions = self._read(task)
        ends, learnt = unlearnt_ends(sessions, self.learnt.covers(sessions, self.ids))
        new, old = (
            np.delete(self._times(ends), starts(ends)),
            self._times(sessions)[starts(sessions)] // HOUR * HOUR,
        )
        return Found(
            task, Timeline.of(new), Timeline.of(old.repeat(learnt)), self._write(f"new-{task[0]}", ends)
        )

    def take_old(self, oldest: int, share: float, task: tuple[int, Block]) -> UPath | None:
        """A share of the sessions up to their last learnt target, and all in which a late click lies before it."""
        sessions = self._read(task)
        covered, first = self.learnt.covers(sessions, self.ids), starts(sessions)
        learnt, sizes = unlearnt_ends(sessions, covered)[1], lengths(sessions)
        drawn = np.random.default_rng(task[0]).random(len(sessions)) < share
        drawn &= self._times(sessions)[first] >= oldest
        wanted = (learnt > 0) & (drawn | (np.add.reduceat(covered, first, dtype=np.int64) < learnt))
        heads = keep_clicks(sessions, np.arange(len(covered)) <= (first + learnt).repeat(sizes))
        return self._write(f"old-{task[0]}", heads.filter(wanted))

    def _read(self, task: tuple[int, Block]) -> pa.Table:
        """`position` becomes a row number, where it is a time."""
        number, block = task
        [sessions] = read_stored([block])
        if self.has_times and np.array_equal(sessions["position"], placed_by_time(sessions)["position"]):
            return replace_column(sessions, "position", (number << 32) + np.arange(len(sessions)))
        return sessions

    def _times(self, sessions: pa.Table) -> np.ndarray:
        return flat(sessions, "times") if self.has_times else np.zeros(lengths(sessions).sum(), np.int64)

    def _write(self, name: str, sessions: pa.Table) -> UPath | None:
        if not len(sessions):
            return None
        owners = np.arange(len(sessions)).repeat(lengths(sessions))
        clicks = {"item": pc.list_flatten(with_ids(sessions, self.ids)["items"])}
        for role, column in (("session", "session_id"), ("user", "user_id"), ("row", "position")):
            if column in sessions.column_names:
                clicks[role] = sessions[column].take(owners)
        if self.has_times:
            clicks["time"] = self._times(sessions)
        write_clicks(path := self.space.folder / f"{name}.parquet", pa.table(clicks))
        return path
