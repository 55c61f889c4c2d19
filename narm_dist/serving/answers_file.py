"""`narm recommend --sessions`: answers streamed into a Parquet file, which appears whole or not at all."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.storage import make_folder, replacing


def write_answers(tables: Iterator[pa.Table], out: UPath) -> int:
    """Returns the number of rows."""
    if out.exists():
        raise NarmError(f"{out} exists already. Delete it, or choose another --out.")
    if (first := next(tables, None)) is None:
        raise NarmError("There are no sessions to recommend for.")
    make_folder(out.parent)
    written = 0
    with replacing(out) as sink, pq.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            written += len(table)
    return written
