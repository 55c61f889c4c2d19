"""Brings each user's sessions together, out of core."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa

from narm_dist import pulse
from narm_dist.data.logs.sql import Database, connect
from narm_dist.data.options import PrepareOptions
from narm_dist.records import Reading

BATCH = 1 << 12  # sessions


@contextmanager
def by_user(batches: Iterable[pa.RecordBatch]) -> Iterator["UserSessions"]:
    """The batches have `items`, `times`, `user_id`, and a number `split`. There is at least one."""
    first = next(batches := iter(batches))
    schema = first.schema.set(first.schema.get_field_index("times"), pa.field("times", pa.list_(pa.int64())))

    def numbered() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in chain([first], batches):
            pulse.beat()
            yield batch.cast(schema).append_column("number", pa.arange(done, done + len(batch)))
            done += len(batch)

    with connect(None, PrepareOptions().memory_gb) as (db, _):
        given = schema.append(pa.field("number", pa.int64()))
        db.register("given", pa.RecordBatchReader.from_batches(given, numbered()))
        # A session without a user is its own.
        db.execute("""CREATE TABLE sessions AS SELECT *, times[-1] AS ended,
            CASE WHEN user_id IS NULL THEN number END AS stranger FROM given""")
        yield UserSessions(db, schema.names)


class UserSessions:
    def __init__(self, db: Database, columns: list[str]) -> None:
        self.db, self.columns = db, ", ".join(columns)

    def split(
        self, number: int, reading: Reading | None = None, grouped: bool = True
    ) -> pa.RecordBatchReader:
        """Grouped by user and oldest first, or else in the order given.

        With a `reading`, the column `earlier` lists the user's latest sessions that ended before each began, from
        its own split or a lower one.
        """
        source, columns = f"(FROM sessions WHERE split = {number}) own", self.columns
        if reading:
            source += f""" ASOF LEFT JOIN (
                SELECT user_id AS owner, ended AS until, list(items[-{reading.history}:]) OVER (
                    PARTITION BY user_id ORDER BY ended, number ROWS {reading.earlier_sessions - 1} PRECEDING
                ) AS so_far
                FROM sessions WHERE split <= {number} AND user_id IN (SELECT user_id FROM {source})
                QUALIFY row_number() OVER (PARTITION BY user_id, ended ORDER BY number DESC) = 1
            ) ON user_id = owner AND times[1] > until"""
            columns += ", coalesce(so_far, []) AS earlier"
        order = "hash(user_id, stranger), user_id, ended, number" if grouped else "number"
        query = f"SELECT {columns} FROM {source} ORDER BY {order}"
        return self.db.sql(query).to_arrow_reader(BATCH)


def with_earlier(batches: Iterable[pa.RecordBatch], reading: Reading) -> Iterator[pa.RecordBatch]:
    """A log's sessions, each with its user's earlier ones if the model reads those and the log can tell."""
    batches = iter(batches)
    for first in batches:
        if not (reading.earlier_sessions and {"times", "user_id"} <= set(first.column_names)):
            yield from chain([first], batches)
            return
        with by_user(in_split(batch, 0) for batch in chain([first], batches)) as users:
            yield from users.split(0, reading, grouped=False)


def in_split(batch: pa.RecordBatch, number: int) -> pa.RecordBatch:
    return batch.append_column("split", pa.repeat(number, len(batch)))
