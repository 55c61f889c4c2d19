"""One file's rows as typed clicks, in the file's order, with every dropped row counted under its reason."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from narm_dist.data.logs.columns import Layout
from narm_dist.data.logs.files import truncated
from narm_dist.data.logs.sql import literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

_NOT_A_RECORD = ("blank_row", "repeated_header", "malformed_row")
_INCOMPLETE = ("no_session_id", "no_user_id", "no_item_id", "unreadable_time", "unreadable_order")
_REASONS = ("kept", *_NOT_A_RECORD, "other_event_type", "empty_session", *_INCOMPLETE)
UNREADABLE = ("malformed_row", *_INCOMPLETE)
_PLACEHOLDERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N", "undefined")
_ROUNDED = r"\d([.,]\d+)?[Ee]\+(1[1-9]|[23]\d)"  # what a spreadsheet makes of a long number
_BATCH = 1 << 18


def id_sql(table: Table, column: Column, role: str, value: str) -> str:
    """The id as text, exactly as written; NULL where it is missing."""
    lost = f"column {column.name!r} has ids that were rounded or are not whole, like "
    refusal = f"error({literal(lost)} || {value} || '. Ids must be saved as text or integers')"
    if pa.types.is_floating(column.type):
        exact = 2 ** (53 if pa.types.is_float64(column.type) else 24)
        return f"""CASE WHEN {value} IS NULL OR isnan({value}) THEN NULL
            WHEN {value} = trunc({value}) AND abs({value}) < {exact} THEN {value}::BIGINT::VARCHAR
            ELSE {refusal} END"""
    if not pa.types.is_string(column.type):
        return f"{value}::VARCHAR"
    ids = [text for text in table.sample(column) if text not in _PLACEHOLDERS]
    # Among numbers NA is a missing value, but among words it may be an item.
    wordy = role == "item" and not all(re.fullmatch(r"\d+(\.0)?", text) for text in ids)
    missing = ", ".join(map(literal, ("", " ") if wordy else ("", " ", *_PLACEHOLDERS)))
    # One missing id makes pandas write a whole column of integers as 12.0.
    floats = bool(ids) and all(re.fullmatch(r"\d+\.0", text) for text in ids)
    text = rf"regexp_replace({value}, '^(\d+)\.0$', '\1')" if floats else value
    # Most ids take the first branch, which is cheap.
    return rf"""CASE WHEN ascii({value}) BETWEEN 48 AND 57 AND NOT contains({value}, '+') THEN {text}
        WHEN {value} LIKE '%+%' AND regexp_full_match({value}, '{_ROUNDED}') THEN {refusal}
        WHEN {value} NOT IN ({missing}) THEN {value} END"""


def has_integer_ids(column: Column) -> bool:
    type = column.type if column.declared is None else column.declared
    return pa.types.is_integer(type) or pa.types.is_floating(type) or pa.types.is_decimal(type)


class ClickReader:
    """Reads `item`, `row`, `key_hash` and `keep`, and whichever of session, user, time and order exist.

    `key_hash` is the same for all clicks that may share a session. `row` counts rows from `first_row`.
    """

    def __init__(self, table: Table, layout: Layout, options: PrepareOptions, first_row: int) -> None:
        self.table, self.layout, self.options = table, layout, options
        self.first_row = self.rows = first_row
        self.counts: Counter[str] = Counter()

    def batches(self, keep_empty: bool) -> Iterator[pa.RecordBatch]:
        """`keep_empty` also keeps, with a null item, the rows that show a session but no usable click."""
        self._check_last_time()
        roles = [role for role in self.layout.columns if role not in ("item", "event")]
        key = "session" if "session" in roles else '"user"' if self._key() else "NULL"
        selected = [f'"{role}"' for role in roles] + ["row"] * self.layout.listed
        if keep_empty and not self.layout.gap_minutes:
            has_key = f"{key} IS NOT NULL" if self._key() else "true"
            selected += ["CASE WHEN reason = 0 THEN item END AS item"]
            selected += [f"{has_key} AND (reason = 0 OR reason > {len(_NOT_A_RECORD)}) AS keep"]
        else:
            selected += ["item", "reason = 0 AS keep"]
        rows = self._query()
        query = f"SELECT {', '.join(selected)}, hash({key}) AS key_hash, reason FROM ({rows})"
        for batch in self.table.db.sql(query).to_arrow_reader(_BATCH):
            counts = np.bincount(batch["reason"].to_numpy()).tolist()
            self.counts.update(dict(zip(_REASONS, counts, strict=False)))
            if not self.layout.listed:
                batch = batch.append_column("row", pa.array(np.arange(self.rows, self.rows + len(batch))))
            self.rows = batch["row"][-1].as_py() + 1
            yield batch.drop_columns("reason")
        self._check_unreadable()

    def _query(self) -> str:
        columns = self.layout.columns
        raw = ", ".join(f'{column.sql} AS "{role}"' for role, column in columns.items())
        rows = f"SELECT {raw} FROM {self.table.source}"
        if self.layout.listed:
            flat = ", ".join(
                f'unnest(CASE WHEN len("{role}") > 0 THEN "{role}" ELSE [NULL] END) AS "{role}"'
                if column.listed
                else f'"{role}"'
                for role, column in columns.items()
            )
            numbered = f"SELECT *, row_number() OVER () - 1 + {self.first_row} AS row FROM ({rows})"
            rows = f"SELECT {flat}, row, len(item) AS length FROM ({numbered})"
        typed = [f'{self._typed(role)} AS "{role}", "{role}" AS raw_{role}' for role in columns]
        rows = f"SELECT {', '.join(typed + ['row, length'] * self.layout.listed)} FROM ({rows})"
        cases = " ".join(f"WHEN {test} THEN {_REASONS.index(reason)}" for reason, test in self._tests())
        return f"SELECT *, CASE {cases} ELSE 0 END::UTINYINT AS reason FROM ({rows})"

    def _typed(self, role: str) -> str:
        if role == "time" and self.layout.times:
            return self.layout.times.sql
        if role == "order":
            return 'TRY_CAST("order" AS DECIMAL(38, 9))'
        if role == "event":
            return "lower(trim(event::VARCHAR))"
        return id_sql(self.table, self.layout.columns[role], role, f'"{role}"')

    def _tests(self) -> Iterator[tuple[str, str]]:
        """The first test that holds gives a row's reason."""
        columns, listed = self.layout.columns, self.layout.listed
        in_file = [role for role, column in columns.items() if not column.sql.startswith("'")]
        blank = " AND ".join([f"raw_{role} IS NULL" for role in in_file] + ["length IS NULL"] * listed)
        if self.table.format == "JSON":
            yield "malformed_row", blank
        if self.table.format == "CSV":
            yield "blank_row", blank
            if not listed and not columns["item"].name.isdigit():
                header = [f"raw_{role} = {literal(columns[role].name)}" for role in ("item", *self._key())]
                yield "repeated_header", " AND ".join(header)
        if listed:
            yield "empty_session", "coalesce(length, 0) = 0"
        if wanted := ", ".join(literal(event.strip().lower()) for event in self.options.keep_event):
            yield "other_event_type", f"event IS NULL OR event NOT IN ({wanted})"
        for role in self._key():
            yield f"no_{role}_id", f'"{role}" IS NULL'
        yield "no_item_id", "item IS NULL"
        for role in ("time", "order"):
            if role in columns:
                yield f"unreadable_{role}", f'"{role}" IS NULL'

    def _key(self) -> list[str]:
        """The role without which a click belongs to no session."""
        return [] if self.layout.listed else ["session" if "session" in self.layout.columns else "user"]

    def _check_last_time(self) -> None:
        """A time that was cut short often still reads as one."""
        column, last = self.table.last_cell or (None, "")
        if column and column == self.layout.columns.get("time"):
            *widths, width = (
                len(re.sub(r"\.\d*", "", text)) for text in [*self.table.sample(column)[:-1], last]
            )
            if len(set(widths)) == 1 and width < widths[0] >= 10:
                raise truncated(self.table.path, f"it ends in the middle of the time {last!r}")

    def _check_unreadable(self) -> None:
        rejects = self.table.rejects(self.rows - self.first_row, self.options.max_unreadable)
        self.counts.update(blank_row=rejects.blank, malformed_row=rejects.malformed)
        unreadable = sum(self.counts[reason] for reason in UNREADABLE)
        total = unreadable + self.counts["kept"]
        if unreadable <= self.options.max_unreadable * total:
            return
        reason = max(UNREADABLE, key=lambda reason: self.counts[reason])
        example = rejects.example if reason == "malformed_row" else ""
        raise NarmError(
            f"{self.table.path}: {unreadable:,} of {total:,} rows are unreadable, and the limit is "
            f"{100 * self.options.max_unreadable:g}%. The main cause is {reason.replace('_', ' ')}, as in "
            f"{example or self._example(reason)}. Correct the file or the flags, or raise --max-unreadable "
            "to drop such rows."
        )

    def _example(self, reason: str) -> str:
        cells = ", ".join(f"coalesce(raw_{role}::VARCHAR, '')[:60]" for role in self.layout.columns)
        rows = f"FROM ({self._query()}) WHERE reason = {_REASONS.index(reason)} LIMIT 1"
        [values] = self.table.db.execute(f"SELECT {cells} {rows}").fetchall()
        pairs = zip(self.layout.columns.values(), values, strict=True)
        return ", ".join(f"{column.name}={value!r}" for column, value in pairs)
