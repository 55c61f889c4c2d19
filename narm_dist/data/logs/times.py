"""Works out how a column writes times, and gives the SQL that makes them nanoseconds since 1970, in UTC.

No time passes through a float: a double cannot hold today's date to the microsecond.
"""

import re
from statistics import median_low
from typing import NamedTuple

import pyarrow as pa

from narm_dist.data.logs.sql import literal
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError

DAY = 86_400 * 10**9
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)(\b|T)")

_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?(e[+-]?\d+)?\s*", re.IGNORECASE)
# An epoch needs ten digits to show its seconds, in any unit.
_TOO_FEW_DIGITS = re.compile(r"\d([.,]\d{,8})?[Ee]\+?(0?9|1\d)")
_YEAR_LAST = r"^\s*(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4})|[/.](\d\d)\b),?"
_CLOCKS = (" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%z")
_EARLIEST_EPOCH = 10**17  # 1973. From then until 2262 a number's size tells its unit.


class TimeReader(NamedTuple):
    sql: str  # of a column called `time`; NULL where it is unreadable
    meaning: str
    sample: tuple[int, ...]  # the first times that can be read

    @property
    def dates_only(self) -> bool:
        """All at one time of day, which is midnight in some zone."""
        clocks = {time % DAY for time in self.sample}
        are_whole_days_apart = len(clocks) == 1 and len(set(self.sample)) > 1
        return any(self.sample) and (clocks == {0} or are_whole_days_apart)

    @property
    def counter(self) -> bool:
        """Small numbers, which order clicks but name no date."""
        return bool(self.sample) and median_low(self.sample) < _EARLIEST_EPOCH


def time_reader(table: Table, column: Column, given: str | None) -> TimeReader:
    if pa.types.is_float32(column.type) and any(abs(float(text)) > 2**24 for text in table.sample(column)):
        raise _refusal(
            table,
            column,
            "holds 32-bit floats, which round times by up to minutes and so put clicks out of order. "
            "Export it as 64-bit values, or use --time none if the rows are in click order",
        )
    sql, meaning = _choose(table, column, given)
    sample = table.sample(column)
    query = f"SELECT {sql} FROM (SELECT unnest($1::VARCHAR[]) AS time)"
    parsed = [time for (time,) in table.db.execute(query, [sample]).fetchall() if time is not None]
    if sample and not parsed:
        raise _refusal(
            table,
            column,
            f"has times like {sample[0]!r}, which cannot be read as {meaning}. "
            "Describe them with --time-format, or name another column with --time",
        )
    return TimeReader(sql, meaning, tuple(parsed))


def _refusal(table: Table, column: Column, complaint: str) -> NarmError:
    return NarmError(f"{table.path}: column {column.name!r} {complaint}.")


def _choose(table: Table, column: Column, given: str | None) -> tuple[str, str]:
    sample = table.sample(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "TRY(epoch_ns(TRY_CAST(time AS TIMESTAMPTZ_NS)))", "timestamps"
    if given in _UNITS:
        return _number(column, _UNITS[given]), f"epoch {given}"
    if given == "spreadsheet":
        days = "TRY_CAST(replace(time::VARCHAR, ',', '.') AS DOUBLE) - 25569"
        return f"TRY(round(({days}) * 86400000)::BIGINT * 1000000)", "spreadsheet days"
    if given and "%" in given:
        return _strptime("time::VARCHAR", [given]), given
    if given not in (None, "day-first", "month-first"):
        raise NarmError(
            "--time-format must be day-first, month-first, s, ms, us, ns, spreadsheet "
            f"or a pattern like '%d/%m/%Y %H:%M', not {given!r}."
        )
    numbers = [text for text in sample if _NUMBER.fullmatch(text)]
    if 2 * len(numbers) > len(sample):
        return _numeric(table, column, numbers)
    if 2 * sum(bool(re.match(_YEAR_LAST, text)) for text in sample) > len(sample):
        order = given or _day_or_month_first(table, column)
        day = "%d/%m/" if order == "day-first" else "%m/%d/"
        slashed = rf"regexp_replace(time, '{_YEAR_LAST}', '\1/\2/\3\4')"
        return _strptime(slashed, _with_clocks(day + "%y", day + "%Y")), f"{order} dates"
    # Nearly every row takes the first branch. The others allow " +0200", "10:00:00,5", AM/PM and month names.
    tidied = r"regexp_replace(regexp_replace(trim(time::VARCHAR), ' ([+-]\d)', '\1'), '(:\d\d),', '\1.')"
    iso = [f"TRY(epoch_ns(TRY_CAST({text} AS TIMESTAMPTZ_NS)))" for text in ("time", tidied)]
    spelt = _strptime("time::VARCHAR", _with_clocks("%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"))
    return f"coalesce({iso[0]}, {iso[1]}, {spelt})", "ISO 8601"


def _with_clocks(*dates: str) -> list[str]:
    return [date + clock for clock in _CLOCKS for date in dates]


def _strptime(text: str, patterns: list[str]) -> str:
    return f"TRY(epoch_ns(try_strptime({text}, [{', '.join(map(literal, patterns))}])))"


def _number(column: Column, unit: int) -> str:
    whole = f"TRY_CAST(time AS BIGINT) * {unit}::BIGINT"
    if pa.types.is_integer(column.type):
        return f"TRY({whole})"
    # A double goes by way of its shortest text, so that it reads the same as in a CSV file.
    exact = f"(TRY_CAST(replace(time::VARCHAR, ',', '.') AS DECIMAL(28, 9)) * {unit})::BIGINT"
    if not pa.types.is_string(column.type):
        return f"TRY({exact})"
    return f"TRY(coalesce(CASE WHEN NOT contains(time, '.') THEN {whole} END, {exact}))"


def _numeric(table: Table, column: Column, numbers: list[str]) -> tuple[str, str]:
    for pattern, shape in (("%Y%m%d", ""), ("%Y%m%d%H%M%S", r"\d{6}")):
        if all(re.fullmatch(r"(199|20\d)\d(0[1-9]|1[0-2])[0-3]\d" + shape, text) for text in numbers):
            return _strptime("time::VARCHAR", [pattern]), pattern
    if pa.types.is_string(column.type) and all(_TOO_FEW_DIGITS.fullmatch(text) for text in numbers):
        raise _refusal(
            table, column, f"has times rounded to a few digits, like {numbers[0]!r}. Export them in full"
        )
    values = [float(text.replace(",", ".")) for text in numbers]
    daylike = any(value % 1 for value in values) or column.likelihood("date")
    if daylike and min(values) > 36_526 and max(values) < 51_136:  # the years 2000 to 2040
        raise _refusal(
            table,
            column,
            f"has times like {numbers[0]!r}, which could be seconds or a spreadsheet's days. "
            "Add --time-format s or --time-format spreadsheet",
        )
    typical = median_low(values)
    for name, unit in _UNITS.items():
        if _EARLIEST_EPOCH <= typical * unit < 1000 * _EARLIEST_EPOCH:
            # A zero or a value in another unit would otherwise jump to the front of its session.
            return (
                f"nullif(greatest({_number(column, unit)}, {_EARLIEST_EPOCH}), {_EARLIEST_EPOCH})",
                f"epoch {name}",
            )
    return _number(column, _UNITS["s"]), "seconds"


def _day_or_month_first(table: Table, column: Column) -> str:
    """The whole file is asked, since a sorted log may not reach the 13th for millions of rows."""
    first, second = (f"TRY_CAST(regexp_extract(value, '{_YEAR_LAST}', {n}) AS INT)" for n in (1, 2))
    [(day_first, month_first, unclear)] = table.db.execute(f"""
        SELECT count(*) FILTER (a > 12), count(*) FILTER (b > 12), min(value) FILTER (a <> b)
        FROM (SELECT value, {first} AS a, {second} AS b FROM ({table.values(column)}))""").fetchall()
    if unclear and bool(day_first) == bool(month_first):
        raise _refusal(
            table,
            column,
            f"has dates like {unclear!r}, which could be day-first or month-first. "
            "Add --time-format day-first or --time-format month-first",
        )
    return "month-first" if month_first else "day-first"
