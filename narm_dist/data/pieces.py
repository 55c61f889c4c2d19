"""Turns a piece of the epoch plan into the histories that training reads."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narm_dist.data.blocks import read_block
from narm_dist.data.dataset import Block
from narm_dist.data.histories import every_prefix, futures
from narm_dist.data.sessions import Sessions, offsets_of, runs
from narm_dist.records import Histories, Reading

MOST_REPLAYED = 32  # clicks, since a step lasts as long as its longest history


class Recipe(NamedTuple):
    reading: Reading
    click_dropout: float = 0
    in_lanes: bool = False  # session-parallel, or user-parallel for a model that reads earlier sessions
    with_future: bool = False

    def nothing(self) -> Histories:
        """No histories, with the fields that this recipe's have."""
        empty = np.empty(0, np.int32)
        none = Histories(empty, empty, empty, empty)
        return none._replace(
            opens=empty if self.reading.earlier_sessions else None,
            lanes=empty if self.in_lanes else None,
            future=none if self.with_future else None,
        )


class Piece(NamedTuple):
    """The targets `start:stop` of a shuffled block, which one stream reads."""

    block: Block
    recipe: Recipe
    seed: tuple[int, ...]
    start: int
    stop: int
    taken: int  # of those, by steps before a resumed run's first
    stream: int
    first_step: int
    lanes: range  # the stream's, which take its targets in turn
    before: int  # the stream's targets that precede this piece


def training_columns(reading: Reading) -> list[str]:
    return reading.columns + ["user_id"] * bool(reading.earlier_sessions)


def load_piece(piece: Piece) -> Histories:
    (reading, click_dropout, in_lanes, with_future), generator = (
        piece.recipe,
        np.random.default_rng(piece.seed),
    )
    block = read_block(piece.block, training_columns(reading))
    order, returning = _shuffled(block, generator)
    if "earlier" in block.column_names:
        # Held-out sessions lie apart from their user's earlier ones. A lane reads those when it takes the user up.
        firsts = block["earlier"].take(pa.array(np.arange(len(block)), mask=returning))
        block = block.drop_columns("earlier").append_column("earlier", firsts)
        reading = reading._replace(history=min(reading.history, MOST_REPLAYED))
    sessions = Sessions.from_batch(block).take(order)
    dropped = generator.random(len(sessions.clicks)) < click_dropout if click_dropout else None
    # Half-overlapping windows: a long session costs at most twice as much per target as a short one.
    stride = (reading.history + 1) // 2
    histories = every_prefix(sessions, reading, stride, dropped)
    if with_future:
        histories = histories._replace(future=futures(sessions, reading.history, stride))
    if in_lanes:
        follows = np.ones(histories.size, bool)
        follows[offsets_of(sessions.lengths - 1)[:-1]] = returning[order]
        return _in_lanes(histories, follows, piece).part(piece.taken, histories.size)
    return histories.part(piece.start + piece.taken, piece.stop)


def _shuffled(block: pa.RecordBatch, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An order of the sessions, and which go on from the one before. A user's stay together, in order."""
    returning = np.zeros(len(block), bool)
    if "user_id" not in block.column_names:
        return generator.permutation(len(block)), returning
    users = block["user_id"]
    returning[1:] = pc.equal(users[1:], users[:-1]).fill_null(False).to_numpy(zero_copy_only=False)
    order = generator.permutation(len(block) + 1)[np.cumsum(~returning)].argsort(kind="stable")
    return order, returning


def _in_lanes(histories: Histories, follows: np.ndarray, piece: Piece) -> Histories:
    """Gives each lane an equal run of the piece's targets, and lists a target from each lane in turn.

    One that `follows` the last in its lane has only the clicks since then for a history. A lane that begins in
    the middle of a session reads that session from its start.
    """
    count, width = piece.stop - piece.start, len(piece.lanes)
    rounds, slots = np.divmod(np.arange(count), width)
    chosen = piece.start + offsets_of(np.bincount(slots))[slots] + rounds
    goes_on, end = follows[chosen] & (rounds > 0), histories.end[chosen]
    span = np.where(goes_on, end - histories.end[chosen - 1], histories.span[chosen])
    lanes = np.array(piece.lanes, np.int32)[(slots + piece.before) % width]
    places, (clicks, _, _, targets, opens, *_) = runs(end - span, span), histories
    return Histories(
        clicks[places],
        offsets_of(span)[1:],
        span,
        targets[chosen],
        None if opens is None else opens[places],
        np.where(goes_on, lanes, ~lanes),
    )
