"""CSV and TSV: finds the header and the separator, and accounts for the rows that DuckDB rejects."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from upath import UPath

from narm_dist.data.logs import names
from narm_dist.data.logs.files import last_unfinished_line, truncated
from narm_dist.data.logs.sql import Database, file_literal, literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_LONGEST_LINE = 1 << 24
_YOOCHOOSE_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,\d+,\w+\s*")


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # before the first row of data


class Rejects(NamedTuple):
    blank: int
    malformed: int
    example: str


def open_delimited(db: Database, path: UPath, local: Path, scratch: Path, named: Collection[str]) -> Table:
    """`named` holds the columns that flags name, since those too mark a line as the header."""
    local = _with_one_kind_of_line_end(local, scratch)
    with local.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for _ in range(_HEADER_WITHIN) if (line := file.readline(1 << 16))]
    if any("\0" in line for line in lines):
        raise NarmError(f"{path} is not UTF-8 text, JSON Lines or Parquet. Save it as CSV in UTF-8.")
    header = _find_header([line.rstrip("\n") for line in lines], named)
    columns = [Column(name.strip(), f"c{n}", pa.string()) for n, name in enumerate(header.names)]
    # RecBole writes no quoting, and its titles hold bare quotes.
    quote = literal("" if any(name.endswith(":token") for name in header.names) else '"')
    reader = (
        f"read_csv({file_literal(local)}, auto_detect = false, header = false, skip = {header.lines}, "
        f"delim = {literal(header.separator)}, quote = {quote}, escape = {quote}, compression = 'none', "
        f"columns = { {column.sql: 'VARCHAR' for column in columns} }, hive_partitioning = false, "
        f"max_line_size = {_LONGEST_LINE}, buffer_size = {_LONGEST_LINE}"
    )
    table = Table(db, path, "CSV", f"{reader}, ignore_errors = true)", columns)
    table.counting_source = f"{reader}, store_rejects = true)"
    db.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    last = last_unfinished_line(local)
    if 0 < len(last.strip()) < 1 << 16:
        try:
            cells = next(
                csv.reader([last], delimiter=header.separator[0], strict=True, skipinitialspace=True)
            )
        except csv.Error:
            cells = []
        # A line that starts inside a quoted cell has an odd number of quotes, but parses.
        if len(cells) < len(columns) and not (cells and last.count('"') % 2):
            raise truncated(path, f"it ends in the middle of the row {last[:80]!r}")
        table.last_cell = columns[-1], cells[-1]
    return table


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], named: Collection[str]) -> Header:
    """The line with the most known names. DuckDB's own guess goes by shape, which titles and blanks upset."""
    wanted = {names.plain(name) for name in named if not name.isdigit()} - {"", "none"}

    def merit(row: tuple[int, str, list[str]]) -> tuple[int, int, int, int]:
        number, _, cells = row
        known = {cell for cell in cells if names.is_usual(cell) or names.plain(cell) in wanted}
        return (
            len(known),
            max((names.likelihood("item", cell) for cell in known), default=0),
            -number,
            len(cells),
        )

    rows = [
        (n, separator, _cells(line, separator)) for n, line in enumerate(lines) for separator in _SEPARATORS
    ]
    number, separator, cells = best = max(rows, key=merit, default=(0, ",", []))
    if merit(best)[0] < (2 if any(name.isdigit() for name in named) else 1):
        shapes = Counter((separator, len(cells)) for _, separator, cells in rows if len(cells) > 1)
        usual = [row for row in rows if shapes and (row[1], len(row[2])) == shapes.most_common(1)[0][0]]
        number, separator, cells = usual[0] if usual else best
        if cells and _YOOCHOOSE_ROW.fullmatch(lines[number]):
            return Header(["session_id", "timestamp", "item_id", "category"], separator, number)
        if any(re.match(r"\s*\d", cell) for cell in cells):  # data already, so columns go by number
            return Header([str(n + 1) for n in range(len(cells))], separator, number)
    top = [line for line in lines[number : number + 3] if line.strip()]
    padded = len(cells) > 1 and all(line.count(separator + " ") >= len(cells) - 1 for line in top)
    return Header(cells or [""], separator + " " * padded, number + 1)


def _with_one_kind_of_line_end(local: Path, scratch: Path) -> Path:
    """DuckDB takes mixed line ends only in a mode that also lets rows with shifted columns through."""
    with local.open("rb") as file:
        kinds = set()
        while chunk := file.read(1 << 22):
            chunk += file.read(1) if chunk.endswith(b"\r") else b""
            windows = chunk.count(b"\r\n") if b"\r" in chunk else 0
            kinds |= {"windows"} if windows else set()
            kinds |= {"unix"} if b"\n" in chunk and (not windows or windows < chunk.count(b"\n")) else set()
        if len(kinds) < 2:
            return local
        file.seek(0)
        with (scratch / "lines").open("wb") as copy:
            while lines := file.readlines(1 << 22):
                copy.write(b"".join(lines).replace(b"\r\n", b"\n"))
    return scratch / "lines"


def rejected_rows(table: Table) -> Rejects:
    """After a full read of `counting_source`. Stops where one reject may stand for many rows."""
    if not table.counting_source:
        return Rejects(0, 0, "")
    faults = table.db.execute(r"""
        SELECT CASE
                WHEN encoding THEN 'encoding'
                WHEN long THEN 'long'
                WHEN quoting AND (contains(text, chr(10)) OR contains(text, chr(13))) THEN 'quote'
                WHEN regexp_full_match(text, '[\s,;|]*') THEN 'blank'
                ELSE 'malformed' END,
            count(*), min(line), arg_min(text[:80], line)
        FROM (
            SELECT line, trim(any_value(csv_line), chr(10) || chr(13)) AS text,
                bool_or(error_type = 'INVALID ENCODING') AS encoding,
                bool_or(error_type = 'LINE SIZE OVER MAXIMUM') AS long,
                bool_or(error_type = 'UNQUOTED VALUE') AS quoting
            FROM reject_errors GROUP BY line)
        GROUP BY 1""").fetchall()
    counts = {kind: count for kind, count, *_ in faults}
    where = {kind: f"line {line}, {text!r}" for kind, _, line, text in faults}
    for kind, complaint in (
        ("encoding", "is not UTF-8 text ({}). Save it as CSV in UTF-8."),
        ("quote", "has a quote that is never closed ({}). Close or remove it."),
        ("long", "has a line of more than 16 MB ({}). Close its quote, or save the file as Parquet."),
    ):
        if kind in counts:
            raise NarmError(f"{table.path} {complaint.format(where[kind])}")
    return Rejects(counts.get("blank", 0), counts.get("malformed", 0), where.get("malformed", ""))
