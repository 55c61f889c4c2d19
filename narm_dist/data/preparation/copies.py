"""Finds the clicks that two files both hold, as when exports overlap or a day is saved in two formats.

Within one file every row counts, since people do click twice in a second. So a click is kept as often as the file
that has it most often.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.preparation.buckets import Log
from narm_dist.data.preparation.sessionise import ClickOrder

ADDED_BEFORE = "added_before"
ARCHIVED = -1  # stands for all the files whose clicks a data set has kept, which count as one


class Copies(NamedTuple):
    """By the number of the file that had them."""

    of_any_click: Counter[int]
    of_archived_clicks: Counter[int]

    @classmethod
    def none(cls) -> "Copies":
        return cls(Counter(), Counter())

    def plus(self, other: "Copies") -> "Copies":
        return Copies(
            self.of_any_click + other.of_any_click, self.of_archived_clicks + other.of_archived_clicks
        )


class Files(NamedTuple):
    """Tells which of a log's new files a row came from."""

    first_rows: np.ndarray  # the archive's rows come before the first
    # Files with the same clicks as an earlier one, where single clicks cannot be told apart.
    whole_copies: list[int]

    @classmethod
    def of(cls, log: Log, archived_files: int = 0) -> "Files | None":
        """None if there is only one."""
        files = log.every_file
        if len(files) < 2:
            return None
        first_rows = np.cumsum([0] + [file.rows for file in files])[archived_files:-1]
        seen, whole_copies = set(), []
        for number, file in enumerate(files[archived_files:]):
            if file.checksum and file.checksum in seen:
                whole_copies.append(number)
            seen.add(file.checksum)
        return cls(first_rows, whole_copies)

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first_rows, rows, "right") - 1


def find_copies(
    clicks: pa.Table, order: ClickOrder, files: Files, by_click: bool
) -> tuple[np.ndarray, Copies]:
    """Marks each click that is a copy. Unless they can be told apart `by_click`, only whole files are."""
    is_copy, rows = np.zeros(len(clicks), bool), clicks["row"].to_numpy()
    of_archived = np.empty(0, np.int64)
    if by_click and len(suspects := _simultaneous_across_files(order, rows, files)):
        copies, of_archived = _copies_among(clicks.take(suspects), files.of_rows(rows[suspects]))
        is_copy[suspects[copies]] = True
    elif files.whole_copies:
        is_copy = np.isin(files.of_rows(rows), files.whole_copies)
    return is_copy, Copies(_counted(files.of_rows(rows[is_copy])), _counted(of_archived))


def _simultaneous_across_files(order: ClickOrder, rows: np.ndarray, files: Files) -> np.ndarray:
    """The clicks whose session or user has a click at the same time in another file. Most logs have none."""
    assert order.times is not None
    tied = np.flatnonzero((order.times[1:] == order.times[:-1]) & (order.keys[1:] == order.keys[:-1]))
    first, second = order.places[tied], order.places[tied + 1]
    split = np.flatnonzero(files.of_rows(rows[first]) != files.of_rows(rows[second]))
    if not len(split):
        return split
    runs = np.cumsum(np.diff(tied, prepend=-2) > 1)  # of equal times
    is_mixed = np.isin(runs, runs[split])
    is_suspect = np.zeros(len(rows), bool)
    is_suspect[first[is_mixed]] = is_suspect[second[is_mixed]] = True
    return np.flatnonzero(is_suspect)


def _copies_among(clicks: pa.Table, files: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the copies, and the file of each one whose original is archived."""
    click = np.zeros(len(clicks), np.int64)  # equal for equal clicks
    for column in clicks.drop_columns("row").columns:
        codes = pc.dictionary_encode(column.combine_chunks(), "encode").indices.to_numpy()
        click = _codes(click * len(clicks) + codes)
    # The nth time that a file has a click is a copy if an earlier file has it an nth time too.
    nth = _times_before(_codes(click * (files.max() + 2) + (files - ARCHIVED)))
    occurrence = _codes(click * len(clicks) + nth)
    earliest = np.full(len(clicks), files.max())
    np.minimum.at(earliest, occurrence, files)
    copies = np.flatnonzero(files > earliest[occurrence])
    return copies, files[copies][earliest[occurrence[copies]] == ARCHIVED]


def _codes(values: np.ndarray) -> np.ndarray:
    return pa.array(values).dictionary_encode().indices.to_numpy().astype(np.int64)


def _times_before(codes: np.ndarray) -> np.ndarray:
    """For each code, how often it has occurred so far."""
    order, counts = codes.argsort(kind="stable"), np.bincount(codes)
    before = np.empty_like(codes)
    before[order] = np.arange(len(codes)) - (counts.cumsum() - counts).repeat(counts)
    return before


def _counted(files: np.ndarray) -> Counter[int]:
    return +Counter(dict(enumerate(np.bincount(files).tolist())))
