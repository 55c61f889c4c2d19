"""Decides which column plays which role: by flag, else by its name. Where that is a guess, it stops."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa

from narm_dist.data.logs import names
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.logs.times import CLOCK, DATE, TimeReader, time_reader
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError


@dataclass(frozen=True)
class Layout:
    columns: dict[str, Column]  # by role: item, and any of session, user, time, order and event
    times: TimeReader | None
    gap_minutes: float | None  # where sessions are to be cut at idle gaps

    @property
    def listed(self) -> bool:
        """One row per session, not per click."""
        return self.columns["item"].listed

    def describe(self) -> dict[str, str]:
        chosen = {role: column.name for role, column in self.columns.items()}
        if self.gap_minutes:
            owner = chosen.get("session") or chosen["user"]
            chosen["session"] = f"{owner}, cut at gaps over {self.gap_minutes:g} minutes"
        chosen.setdefault("session", "one to a row")
        chosen["time"] = (
            f"{chosen['time']} ({self.times.meaning})" if self.times else "none: the file's order"
        )
        return chosen


def named_columns(options: PrepareOptions) -> list[str]:
    flags = (options.session, options.item, options.time, options.user, options.order, options.event)
    return [name for given in flags if given for name in {given, *given.split("+")}]


def choose_layout(table: Table, options: PrepareOptions) -> Layout:
    item = require(table, "item", options.item)
    if options.item or names.plain(item.name).endswith("s"):
        item = as_list(table, item)
    # Beside a list of items, other lists run in step with it. Beside a single item they mean nothing.
    others = [
        column for column in table.columns if column.name != item.name and (item.listed or not column.listed)
    ]
    scalars = [column for column in others if not column.listed]
    session = _session(table, options.session, scalars)
    user = find(table, "user", options.user, scalars)
    others = [column for column in others if column not in (session, user)]
    time, times = _time(table, options, others)
    order = _order(table, options.order, others) if options.order or (times and times.dates_only) else None
    event = require(table, "event", options.event, others) if options.keep_event else None

    gap = None if item.listed else options.gap_minutes or (None if session else 30)
    if gap and user and not options.session:
        session = None
    if gap and not (session or user):
        raise _missing(table, "session", " or name a column of user ids with --user")
    if gap and not time:
        raise _missing(table, "time", " since sessions are cut at idle gaps, or name a column with --session")
    chosen = {"session": session, "item": item, "time": time, "user": user, "order": order, "event": event}
    return Layout({role: column for role, column in chosen.items() if column}, times, gap)


def require(table: Table, role: str, given: str | None, among: list[Column] | None = None) -> Column:
    column = find(table, role, given, table.columns if among is None else among)
    if column is None:
        raise _missing(table, role)
    return column


def find(table: Table, role: str, given: str | None, among: list[Column]) -> Column | None:
    if given is not None:
        return _named(table, role, given)

    def merit(column: Column) -> tuple[bool, bool, int]:
        # A click's own time beats its session's, and a plain column beats a field of some record.
        per_click = column.listed and role != "item"
        return per_click, not column.field, names.likelihood(role, column.field or column.name)

    usual = [column for column in among if merit(column)[-1]]
    best = [column for column in usual if merit(column) == max(map(merit, usual))]
    if len(best) > 1:
        listing = " and ".join(repr(column.name) for column in best)
        flag = "time" if role == "date" else role
        raise NarmError(
            f"{table.path}: {listing} are equally likely {role} columns. Choose one with --{flag}."
        )
    return best[0] if best else None


def id_column(table: Table, item: str | None) -> Column:
    """Of a file about items. The log's name for it is tried first, but the two files need not agree."""
    scalars = [column for column in table.columns if not column.listed]
    called = {names.plain(column.name): column for column in scalars}
    column = (
        called.get(names.plain(item or "item_id")) or find(table, "item", None, scalars) or called.get("id")
    )
    if column is None:
        raise NarmError(f"{table.path} has no id column among {table.column_names()}. Call one item_id.")
    return column


def _named(table: Table, role: str, given: str) -> Column | None:
    exact = [column for column in table.columns if given == column.name]
    wanted = names.plain(given)
    alike = [c for c in table.columns if wanted and wanted in (names.plain(c.name), names.plain(c.field))]
    if len(exact or alike) == 1:
        return (exact or alike)[0]
    if given.lower() == "none":
        return None
    if given.isdecimal() and 1 <= int(given) <= len(table.columns):
        return table.columns[int(given) - 1]
    raise NarmError(
        f"{table.path} has {'several columns' if exact or alike else 'no column'} called {given!r}. "
        f"Give --{role} a name or a position from 1 among {table.column_names()}."
    )


def _missing(table: Table, role: str, alternative: str = "") -> NarmError:
    return NarmError(
        f"{table.path} has no {role} column with a usual name: its columns are {table.column_names()}. "
        f"Name one with --{role}{',' * bool(alternative)}{alternative}."
    )


def _session(table: Table, given: str | None, among: list[Column]) -> Column | None:
    """`user_id+visit` makes one id of two columns."""
    if not given or "+" not in given or any(column.name == given for column in among):
        return find(table, "session", given, among)
    parts = [require(table, "session", name).sql for name in given.split("+")]
    escaped = [f"replace(replace({part}::VARCHAR, '%', '%25'), '#', '%23')" for part in parts]
    return Column(given, "(" + " || '#' || ".join(escaped) + ")", pa.string())


def as_list(table: Table, column: Column) -> Column:
    """A CSV file holds a list as text, like "[1, 2]"."""
    name = names.plain(column.field or column.name)
    if column.listed or not pa.types.is_string(column.type):
        return column
    sample = table.sample(column)
    if sample and 2 * sum(text.startswith("[") and text.endswith("]") for text in sample) > len(sample):
        # A cell that is not a list becomes one missing value, and so is counted as unreadable.
        broken = f"CASE WHEN {column.sql} IS NOT NULL THEN [NULL] END"
        return replace(column, sql=f"coalesce(TRY_CAST({column.sql} AS VARCHAR[]), {broken})", listed=True)
    if name == "items" and (several := next((text for text in sample if re.search("[ ,;|]", text)), None)):
        raise NarmError(
            f"{table.path}: {several[:80]!r} in column {column.name!r} could be one id or several. "
            "Write lists like [1, 2], or call a column of single ids item_id."
        )
    return column


def _looks_like(table: Table, column: Column, pattern: re.Pattern[str]) -> bool:
    sample = table.sample(column)
    return 2 * sum(bool(pattern.match(text)) for text in sample) > len(sample)


def _time(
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


def _order(table: Table, given: str | None, among: list[Column]) -> Column | None:
    order = find(table, "order", given, among)
    for column in [] if given or order else among:
        if names.plain(column.name) in ("position", "pos", "rank"):
            raise NarmError(
                f"{table.path} has dates without times, and {column.name!r} could be a click's place in its "
                "session or on the page. Name it with --order, or keep the file's order with --order none."
            )
    return order


def _date(table: Table, among: list[Column]) -> Column | None:
    """A column called `day` may as well hold "Monday"."""
    dated = re.compile(rf"{DATE.pattern}|\d{{5}}|\d\d?[ -]\w{{3}}[ -]\d{{4}}|\w{{3}} \d\d?, \d{{4}}")
    usual = [column for column in among if names.likelihood("date", column.field or column.name)]
    return find(table, "date", None, [column for column in usual if _looks_like(table, column, dated)])


def _refuse_unnamed_times(table: Table, among: list[Column]) -> None:
    """Taking the file's order while the log has times under another name would misorder clicks in silence."""
    epoch = re.compile(r"1\d{9}(\d{3}){,3}(\.\d*)?$")
    for column in among:
        timely = re.search("time|date|ts$|at$|when|epoch|^[0-9]+$", names.plain(column.name))
        if _looks_like(table, column, DATE) or (timely and _looks_like(table, column, epoch)):
            raise NarmError(
                f"{table.path}: column {column.name!r} looks like times, but has no usual name. If it is when "
                "each click happened, name it with --time. To take the file's order, use --time none."
            )
