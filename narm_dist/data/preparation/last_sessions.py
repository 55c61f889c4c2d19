"""The split by user: each user's last session is for the test, and the one before it for validation."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from narm_dist.data.preparation.stages import SPLITS
from narm_dist.data.preparation.workspace import Workspace

_BATCH = 1 << 19


def choose_sides(space: Workspace, buckets: int) -> int:
    """Writes each bucket's `sides`: the number of each session's split. Returns the number of test sessions.

    A user's sessions may lie in any bucket, so they are ranked together, out of core. The first always trains.
    """

    def keys(bucket: int) -> pa.Table:
        return space.read("sessions", bucket).select(["user_id", "position", "session_id"])

    starts = [0]

    def batches() -> Iterator[pa.RecordBatch]:
        for table in map(keys, range(buckets)):
            starts.append(starts[-1] + len(table))
            yield from table.append_column("place", [np.arange(*starts[-2:])]).to_batches(_BATCH)

    with space.database() as (db, scratch):
        schema = keys(0).schema.append(pa.field("place", pa.int64()))
        db.register("sessions", pa.RecordBatchReader.from_batches(schema, batches()))
        db.execute("""CREATE TABLE held AS SELECT place, row_number() OVER newest AS age
            FROM sessions WHERE user_id IS NOT NULL
            WINDOW newest AS (PARTITION BY user_id ORDER BY position DESC, session_id DESC, place DESC)
            QUALIFY age <= 2 AND lead(place) OVER newest IS NOT NULL""")
        sides = np.memmap(scratch / "sides", np.int8, "w+", shape=starts[-1])
        for batch in db.sql("FROM held").to_arrow_reader(_BATCH):
            sides[batch["place"].to_numpy()] = len(SPLITS) - batch["age"].to_numpy()
        for bucket in range(buckets):
            space.write(
                "sides", bucket, pa.table({"side": np.array(sides[starts[bucket] : starts[bucket + 1]])})
            )
        return db.execute("SELECT count(*) FROM held WHERE age = 1").fetchall()[0][0]
