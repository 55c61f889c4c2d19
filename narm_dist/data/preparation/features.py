"""Item features from `--items`: categories, text and vectors, stored in the vocabulary's order."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from narm_dist.data.dataset import FEATURES, Dataset
from narm_dist.data.logs.columns import id_column
from narm_dist.data.logs.files import LogFile
from narm_dist.data.logs.formats import open_table
from narm_dist.data.logs.ids import id_sql
from narm_dist.data.logs.lists import as_list
from narm_dist.data.logs.local_copy import plain_copy
from narm_dist.data.logs.sql import Database, file_literal, identifier, literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation.fingerprint import Fingerprint
from narm_dist.data.preparation.workspace import Workspace, open_file
from narm_dist.errors import NarmError

_DECIMAL = re.compile(r"-?\d*\.?\d+(e[+-]?\d+)?", re.IGNORECASE)
_BATCH = 1 << 15


@dataclass(frozen=True)
class Features:
    """Read and checked before the logs, which take longer, and kept in a local file until items have rows."""

    path: UPath
    kinds: dict[str, str]  # by column
    copy: Path

    @classmethod
    def read(
        cls, db: Database, file: LogFile, options: PrepareOptions, scratch: Path, copy: Path
    ) -> "Features":
        path, item, dialect = file.path, options.item, options.dialect._replace(is_optional=True)
        with open_table(db, file, scratch, [item or "", "id"], dialect) as table:
            key = id_column(table, item, may_lack_header=True)
            described = [column for column in table.columns if column != key and table.sample(column)]
            kinds = [_kind(table, column) for column in described]
            labels = [_label(column) for column in described]
            if not kinds or len({label.lower() for label in ["item_id", *labels]}) <= len(labels):
                raise NarmError(
                    f"{path} needs an id column and filled, distinctly named feature columns. "
                    f"It has {table.column_names()}."
                )
            features = cls(path, {label: kind for label, (kind, _) in zip(labels, kinds, strict=True)}, copy)
            values = ", ".join(
                f"{sql} AS {identifier(label)}" for label, (_, sql) in zip(labels, kinds, strict=True)
            )
            db.execute(f"""CREATE TABLE given AS SELECT {id_sql(table, key, "item", key.sql)} AS item_id,
                {values}, count(*) AS " copies" FROM {table.source} GROUP BY ALL""")
            features._check(table)
        distinct = 'SELECT * EXCLUDE (" copies") FROM given WHERE item_id IS NOT NULL'
        db.execute(f"COPY ({distinct}) TO {literal(str(copy))} (FORMAT parquet)")
        return features

    @classmethod
    def stored(cls, dataset: Dataset, space: Workspace) -> "Features":
        """Those of a prepared data set, for another vocabulary."""
        assert dataset.features
        kinds, copy = dataset.manifest["features"]["columns"], Path(space.folder.path, "features")
        with space.database() as (db, scratch):
            source = f"read_parquet({file_literal(plain_copy(dataset.features, scratch))}, hive_partitioning = false)"
            described = " OR ".join(f"{identifier(label)} IS NOT NULL" for label in kinds)
            db.execute(f"COPY (FROM {source} WHERE {described}) TO {literal(str(copy))} (FORMAT parquet)")
        return cls(dataset.features, kinds, copy)

    def _check(self, table: Table) -> None:
        def refuse_any(query: str, complaint: str) -> None:
            for (value,) in table.db.execute(f"{query} LIMIT 1").fetchall():
                raise NarmError(f"{self.path}: {complaint.replace('{}', repr(value), 1)}")

        [(rows,)] = table.db.execute('SELECT coalesce(sum(" copies"), 0) FROM given').fetchall()
        if (rejects := table.rejects(rows, 0)).malformed:
            raise NarmError(f"{self.path} has a row with the wrong fields ({rejects.example}). Correct it.")
        labels = ", ".join(f"{identifier(label)}::VARCHAR" for label in self.kinds)
        blank = f"coalesce({labels}) IS NULL" if table.format != "JSON" else "false"
        refuse_any(
            f"SELECT coalesce({labels}, '')[:60] FROM given WHERE item_id IS NULL AND NOT {blank}",
            "a row is malformed or has no item id ({}). Correct or remove it.",
        )
        refuse_any(
            "SELECT item_id FROM given WHERE item_id IS NOT NULL GROUP BY 1 HAVING count(*) > 1",
            "item {} has several rows that differ. Keep one.",
        )
        for label in (label for label, kind in self.kinds.items() if kind == "vector"):
            vector = identifier(label)
            refuse_any(
                f"""SELECT item_id FROM given WHERE len({vector}) <> (SELECT mode(len({vector})) FROM given)
                OR len(list_filter({vector}, lambda x: isfinite(x))) < len({vector})""",
                f"item {{}} has a value in {label!r} that is no finite number, or a vector of another length "
                "than the rest. Correct it, or leave it empty.",
            )

    def store(self, db: Database, folder: UPath) -> dict[str, Any]:
        """Needs the view `vocabulary`. Items that were never clicked follow its rows, so models can add them."""
        db.execute(f"""
            CREATE VIEW given AS FROM read_parquet({file_literal(self.copy)}, hive_partitioning = false);
            CREATE TABLE places AS SELECT coalesce(item, item_id) AS id, row, item_id IS NOT NULL AS described
                FROM vocabulary FULL JOIN (SELECT item_id FROM given) ON item = item_id""")
        counts = "count(*) FILTER (described AND row IS NOT NULL), count(*) FILTER (row IS NULL)"
        [(matched, unclicked)] = db.execute(f"SELECT {counts} FROM places").fetchall()
        if not matched:
            raise NarmError(
                f"{self.path} describes none of the clicked items. Write its ids as the log does."
            )
        # Two statements, since a join and a sort that both spill need twice the memory.
        db.execute("""CREATE TABLE joined AS SELECT p.id AS item_id, p.row AS " row", given.* EXCLUDE (item_id)
            FROM places p LEFT JOIN given ON p.id = given.item_id""")
        rows = db.sql(
            'SELECT * EXCLUDE (" row") FROM joined ORDER BY " row" NULLS LAST, item_id'
        ).to_arrow_reader(_BATCH)
        content = Fingerprint()
        with open_file(folder / FEATURES, "wb") as file, pq.ParquetWriter(file, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)
                content.add(batch.columns)
        return {
            "path": FEATURES,
            "columns": self.kinds,
            "described_items": matched,
            "unclicked_items": unclicked,
            "fingerprint": f"{list(self.kinds.values())} {content}",
        }


def _label(column: Column) -> str:
    return re.sub(r":(token|float)(_seq)?$", "", column.name) or column.sql


def _kind(table: Table, column: Column) -> tuple[str, str]:
    """Whole numbers are taken for codes, and others for measures: vectors of one."""
    if column.name.endswith(":float_seq"):
        return "vector", f"TRY_CAST(string_split({column.sql}, ' ') AS FLOAT[])"
    column = as_list(table, column)
    sample = table.sample(column)
    numbers = [text for text in sample if _DECIMAL.fullmatch(text)]
    measured = 2 * len(numbers) > len(sample) and (
        column.name.endswith(":float") or any(float(text) % 1 for text in numbers)
    )
    if column.listed and (measured or pa.types.is_floating(column.declared or column.type)):
        return "vector", f"TRY_CAST({column.sql} AS FLOAT[])"
    if column.listed:
        return "text", f"array_to_string({column.sql}::VARCHAR[], ' ')"
    if measured:
        missing = f"{column.sql} IS NULL OR lower({column.sql}::VARCHAR) IN ('', 'na', 'n/a', 'nan', 'null')"
        return "vector", f"CASE WHEN NOT ({missing}) THEN [TRY_CAST({column.sql} AS FLOAT)] END"
    wordy = any(" " in text for text in sample) and 2 * len(set(sample)) > len(sample)
    named = re.search("title|description|text|summary|tags|genres|:token_seq$", column.name.lower())
    whole = r"regexp_replace({}, '^(\d+)\.0$', '\1')" if len(numbers) == len(sample) else "{}"
    return (
        "text" if wordy or named else "category",
        f"nullif({whole.replace('{}', column.sql + '::VARCHAR')}, '')",
    )
