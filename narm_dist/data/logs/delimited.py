"""CSV and TSV: finds the header and the separator."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from upath import UPath

from narm_dist.data.logs import names
from narm_dist.data.logs.lines import LONGEST_LINE, Lines, Syntax, count_lines
from narm_dist.data.logs.local_copy import last_unfinished_line, not_utf8, truncated
from narm_dist.data.logs.sql import Database, file_literal, literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.options import Dialect
from narm_dist.errors import NarmError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50  # lines
_YOOCHOOSE_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,\d+,\w+\s*")


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # before the first row of data


def open_delimited(
    db: Database, path: UPath, local: Path, scratch: Path, named: Collection[str], dialect: Dialect
) -> Table:
    local, filled = count_lines(local, scratch)
    with local.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for _ in range(_HEADER_WITHIN) if (line := file.readline())]
    if any("\0" in line for line in lines):
        raise not_utf8(path, "nor is it Parquet")
    quote = '"' if dialect.quote is None else dialect.quote
    top = [line.rstrip("\n")[: 1 << 16] for line in lines]
    header = _find_header(top, named, _separators(dialect), quote)
    if dialect.quote is None and all(re.fullmatch(r"'.+'", name) for name in header.names):
        raise NarmError(f'{path} has its cells in single quotes. Add --quote "\'".')
    columns = [Column(name.strip(), f"c{n}", pa.string()) for n, name in enumerate(header.names)]
    # RecBole writes no quoting, and its titles hold bare quotes.
    if dialect.quote is None and any(name.endswith(":token") for name in header.names):
        quote = ""
    buffer = min(LONGEST_LINE, local.stat().st_size + 1024)  # setting one up costs more than a small file
    source = (
        f"read_csv({file_literal(local)}, auto_detect = false, header = false, skip = {header.lines}, "
        f"delim = {literal(header.separator)}, quote = {literal(quote)}, escape = {literal(quote)}, "
        f"columns = { {column.sql: 'VARCHAR' for column in columns} }, hive_partitioning = false, "
        f"max_line_size = {buffer}, buffer_size = {buffer}, compression = 'none', ignore_errors = true)"
    )
    filled -= sum(line != "\n" for line in lines[: header.lines])
    table = Table(db, path, "CSV", source, columns)
    syntax = Syntax(header.separator, quote)
    table.lines = Lines(path, local, header.lines, filled, syntax, len(columns), dialect.quote is None)
    last = last_unfinished_line(local)
    if 0 < len(last.strip()) < 1 << 16:
        try:
            cells = next(syntax.reader([last], strict=True, skip_spaces=True))
        except csv.Error:
            cells = []
        starts_inside_quotes = cells and quote and last.count(quote) % 2  # such a line still parses
        if len(cells) < len(columns) and not starts_inside_quotes:
            raise truncated(path, f"it ends in the middle of the row {last[:80]!r}")
        table.last_cell = columns[-1], cells[-1]
    return table


def _separators(dialect: Dialect) -> Sequence[str]:
    """The item file need not have the log's separator."""
    if dialect.separator is None:
        return _SEPARATORS
    if dialect.is_optional:
        return [dialect.separator, *_SEPARATORS]
    return [dialect.separator]


def _find_header(lines: list[str], named: Collection[str], separators: Sequence[str], quote: str) -> Header:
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

    rows: list[tuple[int, str, list[str]]] = [
        (number, separator, next(Syntax(separator, quote).reader([line], skip_spaces=True), []))
        for number, line in enumerate(lines)
        for separator in separators
    ]
    number, separator, cells = best = max(rows, key=merit, default=(0, separators[0], []))
    if merit(best)[0] < (2 if any(name.isdigit() for name in named) else 1):
        shapes = Counter((separator, len(cells)) for _, separator, cells in rows if len(cells) > 1)
        commonest = max(shapes, key=lambda shape: (shapes[shape], shape[1]), default=None)
        usual = [row for row in rows if (row[1], len(row[2])) == commonest]
        number, separator, cells = usual[0] if usual else best
        if cells and _YOOCHOOSE_ROW.fullmatch(lines[number]):
            return Header(["session_id", "timestamp", "item_id", "category"], separator, number)
        if any(re.match(r"\s*\d", cell) for cell in cells):  # data already, so columns go by number
            return Header([str(n + 1) for n in range(len(cells))], separator, number)
    top = [re.sub('"[^"]*"', '""', line) for line in lines[number : number + 3] if line.strip()]
    is_spaced = all(line.count(separator + " ") >= len(cells) - 1 for line in top)
    if is_spaced and len(cells) > 1 and separator in tuple(_SEPARATORS):
        separator += " "
    return Header(cells or [""], separator, number + 1)
