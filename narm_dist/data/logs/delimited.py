"""CSV and TSV: finds the header and the separator."""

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
from narm_dist.data.logs.lines import LONGEST_LINE, Lines, count_lines
from narm_dist.data.logs.sql import Database, file_literal, literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_YOOCHOOSE_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,\d+,\w+\s*")


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # before the first row of data


def open_delimited(db: Database, path: UPath, local: Path, scratch: Path, named: Collection[str]) -> Table:
    """`named` holds the columns that flags name, since those too mark a line as the header."""
    local, filled = count_lines(local, scratch)
    with local.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for _ in range(_HEADER_WITHIN) if (line := file.readline())]
    if any("\0" in line for line in lines):
        raise NarmError(f"{path} is not UTF-8 text, JSON Lines or Parquet. Save it as CSV in UTF-8.")
    header = _find_header([line.rstrip("\n")[: 1 << 16] for line in lines], named)
    columns = [Column(name.strip(), f"c{n}", pa.string()) for n, name in enumerate(header.names)]
    # RecBole writes no quoting, and its titles hold bare quotes.
    quoted = not any(name.endswith(":token") for name in header.names)
    quote = literal('"' * quoted)
    buffer = min(LONGEST_LINE, local.stat().st_size + 1024)  # setting one up costs more than a small file
    source = (
        f"read_csv({file_literal(local)}, auto_detect = false, header = false, skip = {header.lines}, "
        f"delim = {literal(header.separator)}, quote = {quote}, escape = {quote}, compression = 'none', "
        f"columns = { {column.sql: 'VARCHAR' for column in columns} }, hive_partitioning = false, "
        f"max_line_size = {buffer}, buffer_size = {buffer}, ignore_errors = true)"
    )
    filled -= sum(line != "\n" for line in lines[: header.lines])
    table = Table(db, path, "CSV", source, columns)
    table.lines = Lines(path, local, header.lines, filled, header.separator, quoted, len(columns))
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
