"""Decides what a file's rows are, and which of its columns plays which role."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from narm_dist.data.logs import names
from narm_dist.data.logs.columns import find, likeliest, missing, require
from narm_dist.data.logs.events import ga4_session, ga4_visitor, rows_are_events
from narm_dist.data.logs.ids import id_sql
from narm_dist.data.logs.lists import ListHabits, as_item_list, list_habits
from narm_dist.data.logs.table import Column, Table
from narm_dist.data.logs.time_columns import (
    holds_start_times,
    order_column,
    refuse_finer_times,
    refuse_rounded_times,
    time_column,
)
from narm_dist.data.logs.times import TimeReader
from narm_dist.data.options import PrepareOptions
from narm_dist.errors import NarmError

DEFAULT_GAP_MINUTES = 30


class Shape(NamedTuple):
    """What all files of one log must agree on."""

    roles: frozenset[str]  # item, and any of session, user, time and order
    listed: bool  # a row holds a list of clicks
    gap_minutes: float | None  # where sessions are to be cut at idle gaps

    @property
    def key(self) -> str:
        """What the clicks of one session have in common: `session`, `user` or `row`."""
        if "session" in self.roles:
            return "session"
        return "row" if self.listed and not (self.gap_minutes and "user" in self.roles) else "user"

    @property
    def tells_clicks_apart(self) -> bool:
        """Only a time, and a session or user, tell a click from a copy of it in another file."""
        return "time" in self.roles and self.key != "row"


@dataclass(frozen=True)
class Layout:
    columns: dict[str, Column]  # by role: those of `Shape`, and event
    times: TimeReader | None
    gap_minutes: float | None
    habits: ListHabits = field(default_factory=ListHabits)
    items_in_event: str | None = None  # SQL for their number, where a row is an event with a list of them
    ga4_visitor: str | None = None  # SQL for that id, in a log from Google Analytics 4

    @property
    def listed(self) -> bool:
        return self.columns["item"].listed

    @property
    def shape(self) -> Shape:
        return Shape(frozenset(self.columns) - {"event"}, self.listed, self.gap_minutes)

    @property
    def has_row_for_each_item_of_an_event(self) -> bool:
        """As GA4's export has, once its `items` are unnested."""
        is_flat = not (self.listed or self.items_in_event)
        return bool(self.ga4_visitor and is_flat and {"time", "event"} <= set(self.columns))

    def describe(self) -> dict[str, str]:
        chosen = {role: column.name for role, column in self.columns.items()}
        chosen["session"] = chosen.get(self.shape.key, "one to a row")
        if self.gap_minutes:
            chosen["session"] += f", cut at gaps over {self.gap_minutes:g} minutes"
        if self.items_in_event:
            chosen["item"] += ", the first of each event"
        if self.habits.pads:
            chosen["item"] += f", a list padded with {' and '.join(map(repr, self.habits.pads))}"
        chosen["time"] = (
            f"{chosen['time']} ({self.times.meaning})" if self.times else "none: the file's order"
        )
        return chosen


def named_columns(options: PrepareOptions) -> list[str]:
    flags = (options.session, options.item, options.time, options.user, options.order, options.event)
    return [name for given in flags if given for name in {given, *given.split("+")}]


def choose_layout(table: Table, options: PrepareOptions) -> Layout:
    named_item = require(table, "item", options.item)
    item = as_item_list(table, named_item)
    # Beside a list of items, other lists run in step with it. Beside a single item they mean nothing.
    others = [
        column for column in table.columns if column != named_item and (item.listed or not column.listed)
    ]
    scalars = [column for column in others if not column.listed]
    visitor = ga4_visitor(table)
    if visitor:
        others = _in_step_with(item, others)
    session = _session(table, options.session, scalars)
    user = visitor if visitor and not options.user else find(table, "user", options.user, scalars)
    others = [column for column in others if column not in (session, user)]
    time, times = time_column(table, options, others)
    order = (
        order_column(table, options.order, others) if options.order or (times and times.dates_only) else None
    )
    event = _event(table, options, _in_step_with(item, others))

    if time and times:
        if times.dates_only and not (options.time or options.order or order):
            refuse_finer_times(table, time, times, others)
        if (key := session or user) and not options.time_format:
            refuse_rounded_times(table, time, times, key)
    if session:
        session = _unique_session(table, options, session, visitor or user, time, times)

    items_in_event = None
    if rows_are_events(table, item, time, event or table.column_named("event_name")):
        # Nothing says in which order an event's items were chosen, so none may be another's target.
        present = f"list_filter({item.sql}, lambda id: id::VARCHAR NOT IN ('', '(not set)'))"
        item, items_in_event = replace(item, sql=f"{present}[1]", listed=False), f"len({present})"
    if options.gap_minutes and user and not options.session:
        session = None
    elif not (session or item.listed or time) and options.time:
        session = user  # with --time none there is no gap to cut at
    gap = _gap(table, options, item, session or user, time) if options.gap_minutes or not session else None

    chosen = {"session": session, "item": item, "time": time, "user": user, "order": order, "event": event}
    return Layout(
        {role: column for role, column in chosen.items() if column},
        times,
        gap,
        list_habits(table, item) if item.listed else ListHabits(),
        items_in_event,
        visitor.sql if visitor and not item.listed else None,
    )


def _gap(
    table: Table, options: PrepareOptions, item: Column, key: Column | None, time: Column | None
) -> float | None:
    if item.listed and not options.gap_minutes:
        return None
    if not (key or (time and time.listed)):
        raise missing(table, "session", ", or name a column of user ids with --user")
    if not time:
        cure = (
            ", since sessions are cut at idle gaps; or name a column with --session, which may be the users'"
        )
        raise missing(table, "time", cure)
    return options.gap_minutes or DEFAULT_GAP_MINUTES


def _event(table: Table, options: PrepareOptions, among: list[Column]) -> Column | None:
    """Without flags it serves only to leave out what was merely shown, so a doubt about it stops nothing."""
    if options.keep_event:
        return require(table, "event", options.event, among)
    if options.event:
        return find(table, "event", options.event, among)
    texts = [column for column in among if pa.types.is_string(column.type)]
    return next(iter(likeliest("event", texts)), None)


def _in_step_with(item: Column, columns: list[Column]) -> list[Column]:
    """Without the fields of other lists of records than the items', such as GA4's parameters."""
    record = item.name.partition(".")[0] + "."
    return [
        column for column in columns if not (column.listed and column.field) or column.name.startswith(record)
    ]


def _session(table: Table, given: str | None, among: list[Column]) -> Column | None:
    """`user_id+visit` makes one id of two columns."""
    if (parameter := ga4_session(table)) and parameter not in table.columns:
        table.columns.append(parameter)
        among = [*among, parameter]
    if not given or "+" not in given or any(column.name == given for column in among):
        return find(table, "session", given, among)
    parts = [require(table, "session", name) for name in given.split("+")]
    return _joined(given, [_id(table, part) for part in parts])


def _unique_session(
    table: Table,
    options: PrepareOptions,
    session: Column,
    user: Column | None,
    time: Column | None,
    times: TimeReader | None,
) -> Column:
    """Visits that begin in the same second share an id that is their start time. Their users tell them apart."""
    is_ga4 = names.plain(session.field or session.name) == "gasessionid"
    if is_ga4 and not (user or options.session):
        raise NarmError(
            f"{table.path}: {session.name!r} is the second at which a visit began, so visitors can share one. "
            f"Export user_pseudo_id too, or take it as it is with --session {session.name}."
        )
    if not user or user == session:
        return session
    if not (is_ga4 or (time and times and holds_start_times(table, session, time, times))):
        return session
    return _joined(f"{user.name}+{session.name}", [f"coalesce({_id(table, user)}, '')", _id(table, session)])


def _id(table: Table, column: Column) -> str:
    return id_sql(table, column, "session", column.sql)


def _joined(name: str, ids: list[str]) -> Column:
    escaped = [f"replace(replace({id}, '%', '%25'), '#', '%23')" for id in ids]
    return Column(name, "(" + " || '#' || ".join(escaped) + ")", pa.string())
