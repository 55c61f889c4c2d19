"""Which clicks a model has learnt from, so that they are neither taken for new nor used to judge it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from upath import UPath

from narm_dist import pulse
from narm_dist.data.blocks import read_block, read_ids, read_parquet
from narm_dist.data.dataset import Block, Dataset, Split
from narm_dist.data.logs.sql import connect
from narm_dist.data.preparation.cuts import ALWAYS
from narm_dist.data.preparation.sessions import as_lists, flat, keep_clicks, lengths, replace_column, starts
from narm_dist.storage import replacing

LEARNT = "learnt.parquet"
MOST_LISTED = 250_000
COLUMNS = ("items", "session_id", "position", "times", "user_id")


@dataclass(frozen=True)
class Learnt:
    """The newest targets are listed by a hash, and all up to `until` are taken as learnt.

    A time alone would not do: late clicks lie before it, and one wrong clock would put it weeks ahead.
    Without times the list has whole sessions, and what falls off its end is forgotten.
    """

    until: int = ALWAYS
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    times: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # beside the keys, rising
    spared: str | None = None  # the fingerprint of the data set whose test split is known to be unseen

    @classmethod
    def read(cls, path: UPath) -> "Learnt":
        table = read_parquet(path)
        return cls(
            keys=table["key"].to_numpy(),
            times=table["time"].to_numpy(),
            **json.loads(table.schema.metadata[b"learnt"]),
        )

    def write(self, path: UPath) -> None:
        metadata = {"learnt": json.dumps({"until": self.until, "spared": self.spared})}
        table, deltas = (
            pa.table({"key": self.keys, "time": self.times}, metadata=metadata),
            {"time": "DELTA_BINARY_PACKED"},
        )
        with replacing(path) as file:
            pq.write_table(
                table, file, use_dictionary=False, column_encoding=deltas, write_page_checksum=True
            )

    def covers(self, sessions: pa.Table, ids: pa.Array) -> np.ndarray:
        """For each click of stored sessions, whether it was learnt as a target. `ids` is their vocabulary."""
        if "times" not in sessions.column_names:
            covered = np.isin(_session_keys(sessions, ids), self.keys).repeat(lengths(sessions))
        else:
            times = flat(sessions, "times")
            covered = times <= self.until
            likely = np.flatnonzero(~covered & np.isin(times, self.times))
            covered[likely] = np.isin(_click_keys(sessions, ids, likely), self.keys)
        covered[starts(sessions)] = False
        return covered

    def after(self, dataset: Dataset, ids: pa.Array, through: Split) -> "Learnt":
        """With the data set's splits up to that one."""
        learnt, blocks = replace(self, spared=dataset.fingerprint), dataset.stored("train")
        if dataset.targets("train") > MOST_LISTED and (end := _end_of_train(dataset)) is not None:
            learnt, blocks = replace(learnt, until=max(self.until, end)), []
        for sessions in read_stored(blocks + dataset.stored("validation") * (through == "validation")):
            if "session_id" in sessions.column_names:
                learnt = learnt._with(sessions, ids)
        return learnt

    def _with(self, sessions: pa.Table, ids: pa.Array) -> "Learnt":
        if "times" in sessions.column_names:
            times = flat(sessions, "times")
            listed = np.setdiff1d(np.flatnonzero(times > self.until), starts(sessions), assume_unique=True)
            keys, times = _click_keys(sessions, ids, listed), times[listed]
        else:
            keys, times = _session_keys(sessions, ids), np.full(len(sessions), ALWAYS)
        new = ~np.isin(keys, self.keys)
        keys, times = np.append(self.keys, keys[new]), np.append(self.times, times[new])
        dropped, kept = np.split(times.argsort(kind="stable"), [max(0, len(keys) - MOST_LISTED)])
        return replace(
            self, until=int(times[dropped].max(initial=self.until)), keys=keys[kept], times=times[kept]
        )


def learnt_from(dataset: Dataset, through: Split) -> Learnt:
    """By a model that was trained on the data set, and by any that it started from."""
    before = Learnt.read(dataset.folder / LEARNT) if "start" in dataset.manifest else Learnt()
    return before.after(dataset, read_ids(dataset.vocabulary), through)


def read_stored(blocks: Sequence[Block]) -> Iterator[pa.Table]:
    for block in blocks:
        pulse.beat()
        yield pa.table(read_block(block, COLUMNS))


def unlearnt_ends(sessions: pa.Table, covered: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Each session from its last learnt target on, if any comes after it; and how many clicks that leaves out."""
    first, place = starts(sessions), np.arange(len(covered))
    opening = np.maximum(np.maximum.reduceat(place * covered, first), first)
    ends = keep_clicks(sessions, place >= opening.repeat(lengths(sessions)))
    return ends.filter(lengths(ends) > 1), opening - first


def without_learnt(dataset: Dataset, ids: pa.Array, records: Sequence[Learnt]) -> Iterator[pa.Table]:
    """The test sessions, cut down to the targets that none of these models has learnt."""
    for sessions in read_stored(dataset.stored("test")):
        if "session_id" in sessions.column_names:
            sessions, _ = unlearnt_ends(sessions, np.any([own.covers(sessions, ids) for own in records], 0))
        yield sessions


def with_ids(sessions: pa.Table, ids: pa.Array) -> pa.Table:
    return replace_column(
        sessions, "items", as_lists(_texts(ids, flat(sessions, "items")), lengths(sessions))
    )


def _end_of_train(dataset: Dataset) -> int | None:
    """Its last time, if validation comes after that and so has any wrong clocks. It spares reading the split."""
    if not (times := dataset.manifest["splits"]["train"].get("time_range")):
        return ALWAYS
    last = int(np.datetime64(times["last"].removesuffix("Z"), "ns").astype(np.int64))
    ends = (sessions["position"].to_numpy().min() for sessions in read_stored(dataset.stored("validation")))
    return last + 999_999 if last <= min(ends, default=ALWAYS) else None  # the manifest has milliseconds


def _texts(ids: pa.Array, rows: np.ndarray) -> pa.Array:
    return ids.take(rows).cast(pa.string())


def _click_keys(sessions: pa.Table, ids: pa.Array, places: np.ndarray) -> np.ndarray:
    """A session cut at idle gaps is named `USER#N`, and N depends on how far back the log goes."""
    owners = sessions["session_id"].take(np.searchsorted(starts(sessions), places, "right") - 1)
    items, times = _texts(ids, flat(sessions, "items")[places]), flat(sessions, "times")[places]
    return _hashed(pc.replace_substring_regex(owners, r"#\d+$", ""), items, pa.array(times))


def _session_keys(sessions: pa.Table, ids: pa.Array) -> np.ndarray:
    return _hashed(sessions["session_id"], pc.binary_join(with_ids(sessions, ids)["items"], "\x1f"))


def _hashed(*columns: pa.Array) -> np.ndarray:
    """By MD5, since DuckDB's own `hash` may change between releases."""
    if not len(columns[0]):
        return np.empty(0, np.int64)
    with connect(None, 1, most_threads=1) as (db, _):
        db.register("parts", pa.table({f"part{n}": column for n, column in enumerate(columns)}))
        keys = db.sql("SELECT md5_number_lower(concat_ws(chr(31), *COLUMNS(*))) FROM parts").to_arrow_table()
    return keys[0].to_numpy().view(np.int64)
