"""Chooses the columns that order a session's clicks. It stops where they would put clicks out of order."""

import math
import re
from collections import Counter
from itertools import pairwise

import pyarrow as pa

from narm_dist.data.logs import names
from narm_dist.data.logs.columns import find
from narm_dist.data.logs.lists import as_list
from narm_dist.data.logs.table import SAMPLE, Column, Table
from narm_dist.data.logs.times import CLOCK, DATE, DAY, TimeReader, time_reader
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

_EPOCH = re.compile(r"1\d{9}(\d{3}){,3}(\.\d*)?$")
_TIMELY_NAME = re.compile(
    "time|date|stamp|when|epoch|unix|(ts|at|ms|us|ns|utc|sec|seconds|millis|micros|nanos)$|^\\d+$"
)
_COARSE_MS = 100_000  # 32-bit floats keep today's times to 128 s, and print them to 100 s
_ENOUGH_TIMES = 10  # distinct ones, to tell rounding from chance


def time_column(
    table: Table, options: PrepareOptions, among: list[Column]
) -> tuple[Column | None, TimeReader | None]:
    time = find(table, "time", options.time, among)
    if options.time and not time:
        return None, None
    rest = [column for column in among if column != time]
    if time and _looks_like(table, time, CLOCK) and (date := _date(table, rest)) and not time.listed:
        day = f"regexp_replace({date.sql}::VARCHAR, '[ T]00:00:00.*', '')"
        time = Column(f"{date.name} and {time.name}", f"({day} || ' ' || {time.sql}::VARCHAR)", pa.string())
    time = time or _date(table, rest)
    if not time:
        _refuse_unnamed_times(table, rest)
        return None, None
    time = as_list(table, time)
    times = time_reader(table, time, options.time_format)
    if times.counter and not options.time and (date := _date(table, rest)) and date != time:
        raise NarmError(
            f"{table.path}: {time.name!r} holds small numbers and {date.name!r} dates. Choose one with --time, "
            "and name a column that orders clicks within a date with --order."
        )
    return time, times


def order_column(table: Table, given: str | None, among: list[Column]) -> Column | None:
    order = find(table, "order", given, among)
    for column in [] if given or order else among:
        if names.plain(column.name) in ("position", "pos", "rank"):
            raise NarmError(
                f"{table.path} has dates without times, and {column.name!r} could be a click's place in its "
                "session or on the page. Name it with --order, or keep the file's order with --order none."
            )
    return order


def refuse_finer_times(table: Table, date: Column, dates: TimeReader, among: list[Column]) -> None:
    """Dates alone leave a day's clicks in the file's order. That must not happen if some column has their times."""
    for column in among:
        if column == date or column.listed or date.listed:
            continue
        if _looks_like(table, column, CLOCK) or _has_times_of_the_dates(table, column, date, dates):
            raise NarmError(
                f"{table.path}: {date.name!r} has dates alone, and {column.name!r} looks like times of day. If that "
                f"is when each click happened, name it with --time. Otherwise use --time {date.name}."
            )


def _has_times_of_the_dates(table: Table, column: Column, date: Column, dates: TimeReader) -> bool:
    if not (_looks_like(table, column, _EPOCH) or _looks_like(table, column, DATE)):
        return False
    try:
        times = time_reader(table, column, None)
    except NarmError:
        return True  # they are times, and naming them will bring the reason why they cannot be read
    return not times.dates_only and _are_close(table, (column, times), (date, dates))


def holds_start_times(table: Table, session: Column, time: Column, times: TimeReader) -> bool:
    """Whether a session's id is the second at which it began, as in Google Analytics."""
    sample = table.sample(session)
    if time.listed or not sample or not all(re.fullmatch(r"1\d{9}", text) for text in sample):
        return False
    return _are_close(table, (session, time_reader(table, session, "s")), (time, times))


def _are_close(table: Table, *pair: tuple[Column, TimeReader]) -> bool:
    """Whether two columns' times mostly lie within a day and a time zone of each other."""
    (first, first_times), (second, second_times) = pair
    rows = f"SELECT {first.sql} AS time, {second.sql} AS other FROM {table.source} LIMIT {SAMPLE}"
    rows = f"SELECT {first_times.sql} AS parsed, other FROM ({rows})"
    rows = f"SELECT parsed, other AS time FROM ({rows})"
    parsed = table.db.execute(f"SELECT parsed, {second_times.sql} FROM ({rows})").fetchall()
    close = Counter(abs(a - b) < 2 * DAY for a, b in parsed if a is not None and b is not None)
    return close[True] > close[False]


def refuse_rounded_times(table: Table, time: Column, times: TimeReader, key: Column) -> None:
    """Epochs that went through a 32-bit float or a spreadsheet lie on a grid that no clock has.

    They are refused if that gives clicks of one session or user the same time.
    """
    if time.listed or not times.meaning.startswith("epoch"):
        return
    milliseconds = sorted({value // 10**6 for value in times.sample})
    grid = math.gcd(*(later - earlier for earlier, later in pairwise(milliseconds)))
    if len(milliseconds) < _ENOUGH_TIMES or grid < _COARSE_MS or grid % 60_000 == 0:
        return
    groups = f"SELECT 1 FROM {table.source} WHERE {key.sql} IS NOT NULL GROUP BY {key.sql}, {time.sql}"
    if table.db.execute(f"{groups} HAVING count(*) > 1 LIMIT 1").fetchall():
        raise NarmError(
            f"{table.path}: column {time.name!r} has times that have lost their last digits: they move in steps "
            f"of {grid / 1000:g} s, which puts clicks out of order. Export them in full, as 64-bit values. "
            f"If clicks with equal times are in order, add --time-format {times.meaning.split()[-1]}."
        )


def _looks_like(table: Table, column: Column, pattern: re.Pattern[str]) -> bool:
    sample = table.sample(column)
    return 2 * sum(bool(pattern.match(text)) for text in sample) > len(sample)


def _date(table: Table, among: list[Column]) -> Column | None:
    """A column called `day` may as well hold "Monday"."""
    dated = re.compile(rf"{DATE.pattern}|\d{{5}}|\d\d?[ -]\w{{3}}[ -]\d{{4}}|\w{{3}} \d\d?, \d{{4}}")
    usual = [column for column in among if column.likelihood("date")]
    return find(table, "date", None, [column for column in usual if _looks_like(table, column, dated)])


def _refuse_unnamed_times(table: Table, among: list[Column]) -> None:
    """Taking the file's order while the log has times under another name would misorder clicks in silence."""
    for column in among:
        is_timely = _TIMELY_NAME.search(names.plain(column.name))
        if _looks_like(table, column, DATE) or (is_timely and _looks_like(table, column, _EPOCH)):
            raise NarmError(
                f"{table.path}: column {column.name!r} looks like times, but has no usual name. If it is when "
                "each click happened, name it with --time. To take the file's order, use --time none."
            )
