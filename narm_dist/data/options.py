"""What `narm prepare` can be told. The command's flags and their help are made from these fields."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from narm_dist.errors import NarmError

LAST_SESSION = "last-session"
PROTOCOLS: dict[str, dict[str, float]] = {
    "diginetica": {"min_item_clicks": 5, "test_days": 7},
    "yoochoose": {"min_item_clicks": 5, "test_days": 1},
    "yoochoose-1-4": {"min_item_clicks": 5, "test_days": 1, "newest": 1 / 4},
    "yoochoose-1-64": {"min_item_clicks": 5, "test_days": 1, "newest": 1 / 64},
    LAST_SESSION: {},
}


class Dialect(NamedTuple):
    """How a text file is written. None is the usual way."""

    separator: str | None = None
    quote: str | None = None  # empty for none
    encoding: str | None = None
    is_optional: bool = False  # the file may have a usual separator instead


def _option(default: Any, metavar: str, meaning: str, reading: bool = False) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": meaning, "reading": reading})


def _column(meaning: str) -> Any:
    return _option(None, "COL", meaning, reading=True)


@dataclass(frozen=True)
class PrepareOptions:
    test: Sequence[str] = _option((), "FILE", "Test sessions, used untouched. May be repeated.")
    items: str | None = _option(None, "FILE", "Item features: an id column, and categories, text or vectors.")

    session: str | None = _column("Column of session ids; A+B joins two.")
    item: str | None = _column("Column of item ids.")
    time: str | None = _column("Column of click times; 'none' takes the file's order.")
    user: str | None = _column("Column of user ids.")
    order: str | None = _column("Column of numbers that orders clicks with the same date.")
    event: str | None = _column("Column of event types.")
    keep_event: Sequence[str] = _option((), "TYPE", "Keep only this event type. May be repeated.", True)
    time_format: str | None = _option(
        None,
        "FORMAT",
        "day-first, month-first, s, ms, us, ns, spreadsheet, or a pattern like %d/%m/%Y.",
        True,
    )
    gap_minutes: float | None = _option(
        None,
        "N",
        "Cut each user's clicks into sessions at this idle gap. Without session ids it is 30, unless that "
        "would lose most targets.",
        True,
    )
    separator: str | None = _option(
        None, "TEXT", "Between a text file's cells, if not a comma, semicolon, tab or pipe.", True
    )
    quote: str | None = _option(None, "CHAR|none", 'Around a cell, if not ".', True)
    encoding: str | None = _option(
        None, "NAME", "Of text files, if not UTF-8: latin-1, cp1252, utf-16...", True
    )
    max_unreadable: float = _option(0.01, "SHARE", "Stop if more of a file's rows are unreadable.", True)

    test_share: float | None = _option(
        None, "SHARE", "Newest share of targets to test on (0.05, up to about 100,000); 0 for none."
    )
    test_days: float | None = _option(None, "N", "Test on the last N days instead.")
    validation_share: float | None = _option(
        None, "SHARE", "The same as --test-share, for validation among the training sessions."
    )
    min_item_clicks: int | None = _option(None, "N", "Drop items with fewer training clicks.")
    newest: float | None = _option(None, "SHARE", "Keep only this newest share of the training sessions.")
    protocol: str | None = _option(None, "NAME", f"A paper's filters and split: {', '.join(PROTOCOLS)}.")
    memory_gb: float = _option(3.0, "GB", "Memory for each process that reads logs; the rest spills.", True)

    def __post_init__(self) -> None:
        # Python callers pass paths, lists, or one value where several may stand.
        for name in ("test", "keep_event"):
            given = getattr(self, name) or ()
            several = isinstance(given, Sequence) and not isinstance(given, str)
            object.__setattr__(self, name, tuple(map(_text, given if several else [given])))
        if self.items is not None:
            object.__setattr__(self, "items", _text(self.items))
        self._check()
        self._check_dialect()

    @property
    def dialect(self) -> Dialect:
        separator = "\t" if self.separator in ("\\t", "tab") else self.separator
        return Dialect(separator, "" if self.quote == "none" else self.quote, self.encoding)

    def _check_dialect(self) -> None:
        separator, quote, encoding, _ = self.dialect
        if separator is not None and not (
            _fits(separator, 4) and separator and (quote or '"') not in separator
        ):
            raise NarmError(
                f"--separator must be 1 to 4 bytes without a quote or a line end, not {separator!r}."
            )
        if quote is not None and not (_fits(quote, 1) and quote not in tuple(" ,;|\t")):
            raise NarmError(
                f"--quote must be none, or one ASCII character that is no separator, not {quote!r}."
            )
        try:
            "".encode(codecs.lookup(encoding or "utf-8").name)  # the second refuses zip and the like
        except (LookupError, TypeError):
            raise NarmError(
                f"--encoding takes a name like latin-1, cp1252 or utf-16, not {encoding!r}."
            ) from None

    def _check(self) -> None:
        for name, allowed, wanted in (
            ("max_unreadable", lambda x: 0 <= x <= 1, "from 0 to 1"),
            ("test_share", lambda x: 0 <= x < 1, "at least 0 and below 1"),
            ("validation_share", lambda x: 0 <= x < 1, "at least 0 and below 1"),
            ("newest", lambda x: 0 < x <= 1, "above 0 and at most 1"),
            ("gap_minutes", lambda x: 0 < x < 1e8, "above 0 and below 100,000,000"),
            ("test_days", lambda x: 0 < x < 1e5, "above 0 and below 100,000"),
            ("min_item_clicks", lambda x: x >= 1, "at least 1"),
            ("memory_gb", lambda x: 0.5 <= x < 1e6, "at least 0.5"),
        ):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and allowed(value)):
                raise NarmError(f"{flag(name)} must be a number {wanted}, not {value!r}.")
        if self.protocol is not None and self.protocol not in PROTOCOLS:
            raise NarmError(f"--protocol must be one of {', '.join(PROTOCOLS)}, not {self.protocol!r}.")
        if bool(self.test) + (self.test_share is not None) + (self.test_days is not None) > 1:
            raise NarmError("--test, --test-share and --test-days each choose the test set. Give only one.")
        for name in ("test", "test_share", "test_days", "validation_share", "newest"):
            if self.protocol == LAST_SESSION and getattr(self, name) not in (None, ()):
                raise NarmError(f"--protocol {LAST_SESSION} chooses every split. Leave out {flag(name)}.")

    def with_protocol(self) -> "PrepareOptions":
        """Spells the protocol out. Options given beside it win."""
        implied: dict[str, Any] = dict(PROTOCOLS.get(self.protocol or "", {}))
        if self.test or self.test_share is not None:
            implied.pop("test_days", None)
        return replace(
            self, **{name: value for name, value in implied.items() if getattr(self, name) is None}
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _fits(text: object, most_bytes: int) -> bool:
    """Whether DuckDB's reader takes it."""
    return isinstance(text, str) and len(text.encode()) <= most_bytes and not set(text) & set("\r\n\0")


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
