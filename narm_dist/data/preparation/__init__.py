"""Turns Parquet click logs into a prepared data set."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from narm_dist.data.dataset import FORMAT, MANIFEST, VOCABULARY, Dataset
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError
from narm_dist.storage import PathLike, locate, write_json


def _sessions(db: duckdb.DuckDBPyConnection, logs: Sequence[PathLike]) -> duckdb.DuckDBPyRelation:
    paths = [locate(log) for log in logs]
    rows = db.read_parquet([str(path / "*.parquet" if path.is_dir() else path) for path in paths])
    if "items" in rows.columns:
        return rows.project("session_id, items, row_number() over () as position")
    return rows.aggregate(
        "session_id, list(click_article_id order by click_timestamp) as items,"
        "row_number() over (order by min(click_timestamp), session_id) as position",
        "session_id",
    )


def read_sessions(logs: Sequence[PathLike], options: PrepareOptions) -> Iterator[pa.RecordBatch]:
    with duckdb.connect() as db:
        sessions = _sessions(db, logs).order("position")
        yield from sessions.project("session_id, items::varchar[] as items").to_arrow_reader(8192)


def prepare(logs: Sequence[PathLike], out: PathLike, options: PrepareOptions) -> Dataset:
    folder = locate(out)
    request = repr(([str(locate(log)) for log in logs], asdict(options)))
    if folder.exists() and any(folder.iterdir()):
        if Dataset.open(folder).manifest.get("request") != request:
            raise NarmError(f"{folder} holds another data set. Choose another --out.")
        return Dataset.open(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        rank = "percent_rank() over (order by position)"
        validation = 0.05 if options.validation_share is None else options.validation_share
        end = 1 if options.test else 0.95
        split = f"({rank} > {end * (1 - validation)})::int + ({rank} > {end})::int as split"
        _sessions(db, logs).project(f"*, {split}").to_table("sessions")
        if options.test:
            _sessions(db, options.test).project("*, 2").insert_into("sessions")
        db.execute("""create table clicks as select * exclude (items), unnest(items) item_id,
                generate_subscripts(items, 1) step from sessions where len(items) > 1;
            create table vocabulary as select *,
                row_number() over (order by split, clicks desc, item_id::varchar)::int - 1 as row
            from (select item_id, min(split) split, countif(split = 0)::bigint clicks from clicks group by 1)""")
        items = db.sql("from vocabulary order by row").to_arrow_table()
        pq.write_table(items.select(["item_id", "clicks"]), str(folder / VOCABULARY))
        splits = {}
        for number, name in enumerate(("train", "validation", "test")):
            table = db.sql(f"""select list(row order by step) items, session_id, position
                from clicks c join vocabulary using (item_id) where c.split = {number}
                group by session_id, position order by hash(position)""").to_arrow_table()
            targets = pc.list_value_length(table["items"]).to_numpy() - 1
            starts = np.unique(np.cumsum(targets) // 65_536, return_index=True)[1]
            with pq.ParquetWriter(str(folder / f"{name}.parquet"), table.schema) as writer:
                for start, stop in zip(starts, [*starts[1:], len(table)], strict=False):
                    writer.write_table(table[start:stop])
            files = [{"path": f"{name}.parquet", "targets": np.add.reduceat(targets, starts).tolist()}]
            known = int((items["split"].to_numpy() <= number).sum())
            splits[name] = {"known_items": known, "files": files if len(table) else []}
        totals = "select sum(len(items)), count(*), bit_xor(hash(items, position, split)) from sessions"
        [(clicks, sessions, digest)] = db.sql(totals).fetchall()
    counts = {"clicks": clicks, "sessions": sessions, "items": len(items), "fingerprint": f"{digest:016x}"}
    write_json(folder / MANIFEST, {"format": FORMAT, **counts, "request": request, "splits": splits})
    return Dataset.open(folder)
