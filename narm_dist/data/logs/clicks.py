"""One file's rows as typed clicks, in the file's order, with every dropped row counted under its reason."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from narm_dist.data.logs.events import ONLY_SHOWN
from narm_dist.data.logs.ids import id_sql
from narm_dist.data.logs.layout import Layout
from narm_dist.data.logs.local_copy import truncated
from narm_dist.data.logs.sql import literal
from narm_dist.data.logs.table import Table
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

_NOT_A_RECORD = ("blank_row", "repeated_header", "malformed_row")
_NOT_A_CLICK = ("other_event_type", "only_shown", "event_without_item", "anonymous_event", "same_event")
_INCOMPLETE = ("no_session_id", "no_user_id", "no_item_id", "unreadable_time", "unreadable_order")
_REASONS = ("kept", *_NOT_A_RECORD, *_NOT_A_CLICK, "empty_session", "padding", *_INCOMPLETE)
UNREADABLE = ("malformed_row", *_INCOMPLETE)
_BATCH = 1 << 18


class ClickReader:
    """Reads `item`, `row`, `key_hash` and `keep`, and whichever of session, user, time and order exist.

    `key_hash` is the same for all clicks that may share a session. `row` counts rows from `first_row`.
    """

    def __init__(self, table: Table, layout: Layout, options: PrepareOptions, first_row: int) -> None:
        self.table, self.layout, self.options = table, layout, options
        self.first_row = self.rows = first_row
        self.counts: Counter[str] = Counter()
        self.wanted_events = [event.strip().lower() for event in options.keep_event]
        # Those of the first rows, and each wanted one that has occurred.
        first_events = table.sample(layout.columns["event"]) if self.wanted_events else []
        self.event_types = {text.strip().lower() for text in first_events}
        self.checksum = 0  # of the clicks in their order, where nothing else tells a copy of the file

    def batches(self, keep_empty: bool) -> Iterator[pa.RecordBatch]:
        """`keep_empty` also keeps, with a null item, the rows that show a session but no usable click."""
        self._check_last_time()
        tallies = self._tallies()
        selected = self._selected(keep_empty) + [f"{sql} AS {name}" for name, sql in tallies.items()]
        query = f"SELECT {', '.join(selected)} FROM ({self._query()})"
        for batch in self.table.db.sql(query).to_arrow_reader(_BATCH):
            self._tally(batch)
            if not self.layout.listed:
                batch = batch.append_column("row", pa.array(np.arange(self.rows, self.rows + len(batch))))
            self.rows = batch["row"][-1].as_py() + 1
            yield batch.drop_columns(list(tallies))
        self._check_unreadable()

    def _selected(self, keep_empty: bool) -> list[str]:
        shape = self.layout.shape
        selected = [f'"{role}"' for role in self.layout.columns if role not in ("item", "event")]
        if shape.listed:
            selected.append("row")
        if keep_empty and not shape.gap_minutes:
            has_key = f'"{shape.key}" IS NOT NULL' if self._needed_key() else "true"
            selected.append("CASE WHEN reason = 0 THEN item END AS item")
            selected.append(f"{has_key} AND (reason = 0 OR reason > {len(_NOT_A_RECORD)}) AS keep")
        else:
            selected += ["item", "reason = 0 AS keep"]
        return [*selected, f'hash("{shape.key}") AS key_hash' if shape.key != "row" else "row AS key_hash"]

    def _tallies(self) -> dict[str, str]:
        """What is selected only to be counted."""
        layout, tallies = self.layout, {"reason": "reason"}
        if layout.items_in_event:
            tallies["others"] = "CASE WHEN reason = 0 THEN items_in_event - 1 ELSE 0 END"
        if self.wanted_events:
            tallies["wanted"] = f"coalesce(list_position([{_literals(self.wanted_events)}], event), 0)"
        if not layout.shape.tells_clicks_apart:
            roles = ", ".join(f'"{role}"' for role in sorted(layout.shape.roles))
            tallies["content"] = f"hash({roles})"
        return tallies

    def _tally(self, batch: pa.RecordBatch) -> None:
        reasons, clicks_before = batch["reason"].to_numpy(), self.counts["kept"]
        self.counts.update(dict(zip(_REASONS, np.bincount(reasons).tolist(), strict=False)))
        if "others" in batch.column_names:
            self.counts["same_event"] += int(batch["others"].to_numpy().sum())
        if "wanted" in batch.column_names:
            counts = np.bincount(batch["wanted"].to_numpy())[1:]
            self.event_types.update(self.wanted_events[number] for number in np.flatnonzero(counts))
        if "content" in batch.column_names:
            hashes = batch["content"].to_numpy()[reasons == 0]
            odd_numbers = np.arange(2 * clicks_before + 1, 2 * self.counts["kept"], 2, dtype=np.uint64)
            self.checksum = (self.checksum + int(hashes @ odd_numbers)) % 2**64

    def _query(self) -> str:
        layout, columns = self.layout, self.layout.columns
        raw = [f'{column.sql} AS "{role}"' for role, column in columns.items()]
        extra = {"items_in_event": layout.items_in_event, "visitor": layout.ga4_visitor}
        extra = {name: sql for name, sql in extra.items() if sql}
        raw += [f"{sql} AS {name}" for name, sql in extra.items()]
        rows, passed_on = f"SELECT {', '.join(raw)} FROM {self.table.source}", list(extra)
        if layout.listed:
            flat = [
                f'unnest(CASE WHEN len("{role}") > 0 THEN "{role}" ELSE [NULL] END) AS "{role}"'
                if column.listed
                else f'"{role}"'
                for role, column in columns.items()
            ]
            numbered = f"SELECT *, row_number() OVER () - 1 + {self.first_row} AS row FROM ({rows})"
            rows = f"SELECT {', '.join(flat + passed_on)}, row, len(item) AS length FROM ({numbered})"
            passed_on += ["row", "length"]
        typed = [f'{self._typed(role)} AS "{role}", "{role}" AS raw_{role}' for role in columns]
        if layout.has_row_for_each_item_of_an_event:
            event = 'CASE WHEN item IS NOT NULL THEN hash(visitor, "time", event) END'
            passed_on.append(f"lag({event}) OVER () = {event} AS continues_event")
        rows = f"SELECT {', '.join(typed + passed_on)} FROM ({rows})"
        cases = " ".join(f"WHEN {test} THEN {_REASONS.index(reason)}" for reason, test in self._tests())
        return f"SELECT *, CASE {cases} ELSE 0 END::UTINYINT AS reason FROM ({rows})"

    def _typed(self, role: str) -> str:
        if role == "time" and self.layout.times:
            return self.layout.times.sql
        if role == "order":
            return 'TRY_CAST("order" AS DECIMAL(38, 9))'
        if role == "event":
            return "lower(trim(event::VARCHAR))" if self.wanted_events else "event::VARCHAR"
        return id_sql(self.table, self.layout.columns[role], role, f'"{role}"')

    def _tests(self) -> Iterator[tuple[str, str]]:
        """The first test that holds gives a row's reason."""
        layout, columns = self.layout, self.layout.columns
        yield from self._tests_for_records()
        if layout.listed:
            yield "empty_session", "coalesce(length, 0) = 0"
        for pad in layout.habits.pads:
            yield "padding", "raw_item IS NULL" if pad is None else f"raw_item::VARCHAR = {literal(pad)}"
        if self.wanted_events:
            yield "other_event_type", f"event IS NULL OR event NOT IN ({_literals(self.wanted_events)})"
        elif "event" in columns:
            yield "only_shown", f"event IN ({_literals(ONLY_SHOWN)})"
        if layout.items_in_event or (layout.ga4_visitor and "event" in columns):
            yield "event_without_item", "item IS NULL"
        if layout.ga4_visitor:
            yield "anonymous_event", "visitor IS NULL"  # of a visitor who refused cookies
        if layout.has_row_for_each_item_of_an_event:
            yield "same_event", "continues_event"
        for role in self._needed_key():
            yield f"no_{role}_id", f'"{role}" IS NULL'
        yield "no_item_id", "item IS NULL"
        for role in ("time", "order"):
            if role in columns:
                yield f"unreadable_{role}", f'"{role}" IS NULL'

    def _tests_for_records(self) -> Iterator[tuple[str, str]]:
        columns, listed = self.layout.columns, self.layout.listed
        empty = [f"raw_{role} IS NULL" for role, column in columns.items() if not column.constant]
        if listed:
            empty.append("length IS NULL")
        if self.table.format == "JSON":
            yield "malformed_row", " AND ".join(empty)
        if self.table.format == "CSV":
            yield "blank_row", " AND ".join(empty)
            if not listed and not columns["item"].name.isdigit():
                # A session id that is made of two columns is named in no header.
                roles = [
                    role for role in ("item", *self._needed_key()) if columns[role] in self.table.columns
                ]
                header = [f"raw_{role} = {literal(columns[role].name)}" for role in roles]
                yield "repeated_header", " AND ".join(header) or "false"

    def _needed_key(self) -> list[str]:
        """The role without which a click belongs to no session. A list without an id is a session by itself."""
        shape = self.layout.shape
        return [] if shape.listed and shape.key != "user" else [shape.key]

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
        if reason == "malformed_row" and self.table.format == "JSON":
            example = "a line that is no JSON record, or whose --encoding is not UTF-8"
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


def _literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))
