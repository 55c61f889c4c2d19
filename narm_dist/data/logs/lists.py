"""Columns that hold a list in each row: how text spells one, and what in it is not a click."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from narm_dist.data.logs import names
from narm_dist.data.logs.sql import literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError

# As Python, NumPy, torch, Spark and PostgreSQL print a list. Its elements are in one of the groups.
_PRINTED = (
    r"\s*(?:(?:array|tensor)\()?\[(.*)\](?:,\s*dtype=[^\]]*)?\)?\s*"
    r"|\((.*,.*)\)|(?:WrappedArray|ArraySeq|List)\((.*)\)"
)
_IN_BRACES = r"\{([^:=]*)\}"
_NUMPY_SCALAR = r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)"""
_QUOTED = r"""'[^']*'|"[^"]*\""""
_WITHOUT_COMMAS = rf"\s*(?:(?:{_QUOTED}|[-+\d.e]+|nan)(?:\s+|$))+"
_ONE_ID = re.compile(r"[A-Za-z_-]{,8}\d[\w-]*")
_PADS = ("0", "0.0", "-1", "-1.0", "", "<pad>", "<PAD>", "[PAD]", None)
_ENOUGH_ROWS = 10  # to tell a habit of the file's from chance


def as_list(table: Table, column: Column) -> Column:
    """A CSV file holds a list as text, like "[1, 2]". Any other column comes back as it is."""
    if column.listed or not pa.types.is_string(column.type):
        return column
    sample = table.sample(column)

    def mostly(pattern: str) -> bool:
        return 2 * len(list(filter(re.compile(pattern, re.DOTALL).fullmatch, sample))) > len(sample)

    if mostly(_PRINTED):
        return replace(column, sql=_parsed(column, _PRINTED, r"\1\2\3"), listed=True)
    # A GUID stands in braces too.
    if mostly(_IN_BRACES) and any("," in text for text in sample):
        return replace(column, sql=_parsed(column, _IN_BRACES, r"\1"), listed=True)
    return column


def _parsed(column: Column, pattern: str, elements: str) -> str:
    """A cell that is not a list becomes one missing value, and so is counted as unreadable."""
    cell, whole = column.sql, literal(f"^(?:{pattern})$")
    inside = f"regexp_replace({cell}, {whole}, '{elements}', 's')"
    inside = rf"regexp_replace({inside}, {literal(_NUMPY_SCALAR)}, '\1', 'g')"
    shortened = f"column {column.name!r} has lists that were printed with ... in place of their middle"
    with_commas = rf"""CASE
        WHEN regexp_matches(regexp_replace(text, {literal(_QUOTED)}, '', 'g'), '(^|[\s,])\.\.\.([\s,]|$)')
            THEN error({literal(shortened)})
        WHEN regexp_full_match(text, {literal(_WITHOUT_COMMAS)})
            THEN array_to_string(regexp_extract_all(text, {literal(_QUOTED + r"|\S+")}), ',')
        ELSE rtrim(text, ', ') END"""
    # Most cells take the first branch, which is cheap.
    signs = " OR ".join(f"contains({cell}, {literal(sign)})" for sign in ("(", "\n", "' '", "..."))
    return f"""coalesce(CASE
        WHEN {cell} LIKE '[%,%]' AND NOT ({signs}) THEN TRY_CAST({cell} AS VARCHAR[])
        WHEN regexp_matches({cell}, {whole}, 's')
            THEN TRY_CAST('[' || list_transform([{inside}], lambda text: {with_commas})[1] || ']' AS VARCHAR[])
        END, CASE WHEN {cell} IS NOT NULL THEN [NULL] END)"""


def as_item_list(table: Table, column: Column) -> Column:
    """Also takes ids that only a space or the like stands between."""
    if column.name.endswith(":token_seq"):
        return _split(column, " ")
    if column.name.endswith(":token") and (earlier := table.column_named(f"{names.plain(column.name)}list")):
        # RecBole's session files hold the last click apart from those before it.
        sql = f"list_append(coalesce({_split(earlier, ' ').sql}, []), {column.sql})"
        return Column(f"{earlier.name} and {column.name}", sql, pa.string(), listed=True)
    column = as_list(table, column)
    if column.listed or not pa.types.is_string(column.type):
        return column
    sample = table.sample(column)
    for separator in " ,;|":
        if _are_lists(sample, separator):
            return _split(column, separator)
    several = next(filter(re.compile("[ ,;|]").search, sample), None)
    if several and names.plain(column.field or column.name) == "items":
        raise NarmError(
            f"{table.path}: {several[:80]!r} in column {column.name!r} could be one id or several. "
            "Write lists like [1, 2], or call a column of single ids item_id."
        )
    return column


def _are_lists(cells: list[str], separator: str) -> bool:
    """An id with several parts has the same number of them each time, and a title has words."""
    if separator not in "".join(cells):
        return False
    lists = [[part.strip() for part in cell.strip().split(separator)] for cell in cells]
    return len(set(map(len, lists))) >= 3 and all(
        _ONE_ID.fullmatch(part) for parts in lists for part in parts
    )


def _split(column: Column, separator: str) -> Column:
    pattern = literal(rf"[^\s{separator}]+")
    return replace(column, sql=f"regexp_extract_all({column.sql}, {pattern})", listed=True)


class ListHabits(NamedTuple):
    pads: tuple[str | None, ...] = ()  # values that fill lists up to one length
    are_prefixes: bool = False  # a row repeats its neighbour's clicks, and adds the next


def list_habits(table: Table, column: Column) -> ListHabits:
    """Of a listed column, from its first rows."""
    # The ends of a list tell all that is needed, and a list can be very long.
    ends = f"CASE WHEN len({column.sql}) > 200 THEN {column.sql}[:100] || {column.sql}[-100:] ELSE {column.sql} END"
    rows = [row for (row,) in table.first_rows(f"({ends})::VARCHAR[]") if row]
    if len(rows) < _ENOUGH_ROWS:
        return ListHabits()
    pads = tuple(pad for pad in _PADS if _is_padding(rows, pad))
    return ListHabits(pads, _are_prefixes([[item for item in row if item not in pads] for row in rows]))


def _is_padding(rows: list[list[str | None]], pad: str | None) -> bool:
    """It stands only in one run at the start or the end of a list, and that list is often as long as any."""
    padded = [row for row in rows if pad in row]
    runs = [row.count(pad) for row in padded]
    if 10 * sum(run > 1 for run in runs) < len(rows):
        return False
    at_end = all(row[-run:] == [pad] * run for row, run in zip(padded, runs, strict=True))
    at_start = all(row[:run] == [pad] * run for row, run in zip(padded, runs, strict=True))
    most_usual = max(Counter(map(len, padded)).values())
    return (at_end or at_start) and 10 * most_usual >= len(padded)


def _are_prefixes(rows: list[list[str | None]]) -> bool:
    def is_extended(first: list[str | None], second: list[str | None]) -> bool:
        shorter, longer = sorted((first, second), key=len)
        return len(set(longer)) > 1 and len(longer) > 2 and longer[:-1] == shorter

    return 3 * sum(is_extended(*pair) for pair in pairwise(rows)) > len(rows)
