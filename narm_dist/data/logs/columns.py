"""Finds the column that plays a role: by flag, else by its name. Where that is a guess, it stops."""

from narm_dist.data.logs import names
from narm_dist.data.logs.table import Column, Table
from narm_dist.errors import NarmError


def require(table: Table, role: str, given: str | None, among: list[Column] | None = None) -> Column:
    column = find(table, role, given, table.columns if among is None else among)
    if column is None:
        raise missing(table, role)
    return column


def find(table: Table, role: str, given: str | None, among: list[Column]) -> Column | None:
    if given is not None:
        return _named(table, role, given)
    best = likeliest(role, among)
    if len(best) > 1:
        listing = " and ".join(repr(column.name) for column in best)
        flag = "time" if role == "date" else role
        raise NarmError(
            f"{table.path}: {listing} are equally likely {role} columns. Choose one with --{flag}."
        )
    return best[0] if best else None


def likeliest(role: str, among: list[Column]) -> list[Column]:
    def merit(column: Column) -> tuple[bool, bool, bool, int]:
        # A click's own time beats its session's, a plain column beats a field of some record, and a field that
        # has a usual name beats one that is known by its record's.
        per_click = column.listed and role != "item"
        return per_click, not column.field, not column.alias, column.likelihood(role)

    usual = [column for column in among if column.likelihood(role)]
    best = [column for column in usual if merit(column) == max(map(merit, usual))]
    if role == "item" and best and best[0].likelihood(role) <= names.likelihood(role, "product"):
        # `product` or `content` may be a title or a text, where a record has the id.
        best += [column for column in usual if column.likelihood(role) > best[0].likelihood(role)]
    return best


def id_column(table: Table, item: str | None, may_lack_header: bool = False) -> Column:
    """Of a file about items. The log's name for it is tried first, but the two files need not agree."""
    scalars = [column for column in table.columns if not column.listed]
    called = {names.plain(column.name): column for column in scalars}
    if not (item or "").isdecimal() and (column := called.get(names.plain(item or "item_id"))):
        return column
    column = find(table, "item", None, scalars) or called.get("id")
    if column is None and may_lack_header:
        column = called.get("1")  # its columns then go by number
    if column is None:
        raise NarmError(
            f"{table.path} has no id column among {table.column_names()}. Call one item_id."
            + table.separator_hint()
        )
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
        f"Give --{role} a name or a position from 1 among {table.column_names()}." + table.separator_hint()
    )


def missing(table: Table, role: str, alternative: str = "") -> NarmError:
    return NarmError(
        f"{table.path} has no {role} column with a usual name: its columns are {table.column_names()}. "
        f"Name one with --{role}{alternative}.{table.separator_hint()}"
    )
