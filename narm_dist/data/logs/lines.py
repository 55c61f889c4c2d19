"""Accounts for every line of a delimited file.

DuckDB passes over malformed rows. Its own record of them costs a kilobyte each and can be incomplete, so the
lines are counted here, and looked at only if there are more of them than rows.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from upath import UPath

from narm_dist.data.logs.local_copy import not_utf8
from narm_dist.errors import NarmError

LONGEST_LINE = 1 << 24
_CHUNK = 1 << 17  # stays in the cache
_UNIT_SEPARATOR = "\x1f"
_UNDECODED = re.compile("[\udc80-\udcff]")


def count_lines(local: Path, scratch: Path) -> tuple[Path, int]:
    """The file, or a copy with one kind of line end, and the number of its lines that are not empty.

    DuckDB takes mixed line ends only in a mode that also lets rows with shifted columns through.
    """
    filled = feeds = returns = 0
    after_end = True
    with local.open("rb") as file:
        while chunk := file.read(_CHUNK).removeprefix(codecs.BOM_UTF8):
            ends = np.frombuffer(chunk, np.uint8) == ord("\n")
            feeds += int(np.count_nonzero(ends))
            if b"\r" in chunk:
                is_return = np.frombuffer(chunk, np.uint8) == ord("\r")
                returns += int(np.count_nonzero(is_return))
                ends |= is_return
            filled += int(np.count_nonzero(ends[:-1] > ends[1:])) + (after_end and not ends[0])
            after_end = bool(ends[-1])
        if feeds == returns or not (feeds and returns):
            return local, filled
        file.seek(0)
        with (scratch / "lines").open("wb") as copy:
            while chunk := file.read(_CHUNK) + file.readline():
                copy.write(chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    return scratch / "lines", filled


class Syntax(NamedTuple):
    separator: str
    quote: str  # empty for none

    def reader(self, lines: Iterable[str], strict: bool = False, skip_spaces: bool = False) -> Any:
        """Python's own, which takes separators of one character only."""
        separator = self.separator
        if len(separator) == 2 and separator.endswith(" "):
            separator, skip_spaces = separator[0], True
        elif len(separator) > 1:
            lines, separator = (
                (line.replace(self.separator, _UNIT_SEPARATOR) for line in lines),
                _UNIT_SEPARATOR,
            )
        return csv.reader(
            lines,
            delimiter=separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=skip_spaces and separator != " ",
            strict=strict,
        )


class Rejects(NamedTuple):
    blank: int = 0
    malformed: int = 0
    example: str = ""


@dataclass(frozen=True)
class Lines:
    path: UPath
    local: Path
    skip: int  # lines before the first row
    filled: int  # lines after those that are not empty
    syntax: Syntax
    width: int
    is_quote_assumed: bool

    def rejects(self, rows_read: int, tolerated_share: float) -> Rejects:
        """Stops where a fault takes good rows with it. Past the tolerated share the counts are estimates."""
        missing = self.filled - rows_read
        blank = malformed = continued = 0
        example = undecoded = ""
        for number, lines, cells in self._doubtful_rows() if missing > 0 else ():
            text = "".join(lines)
            if cells is not None and len(cells) >= self.width and not any(cells[self.width :]):
                if self.is_quote_assumed and self._are_rows(lines):
                    raise NarmError(
                        f"{self.path} has a quote that makes one cell of {len(lines):,} lines which look like "
                        f"rows ({_where(number, text)}). If its cells are never quoted, add --quote none. "
                        "If that really is one cell, add --quote '\"'."
                    )
                continued += sum(line != "\n" for line in lines[1:])
                undecoded = undecoded or (_where(number, text) if _has_undecoded(text) else "")
            elif cells is None or len(lines) > 1:
                raise NarmError(
                    f"{self.path} has a stray quote ({_where(number, text)}). "
                    "If its cells are never quoted, add --quote none. Otherwise remove it, or quote the whole cell."
                )
            elif not text.strip(" \t\n,;|"):
                blank += text != "\n"
            else:
                malformed, example = malformed + 1, example or _where(number, text)
            if len(text) > LONGEST_LINE:
                raise NarmError(
                    f"{self.path} has a row of over 16 MB ({_where(number, text)}). Save the file as Parquet."
                )
            if blank + malformed + continued >= missing:
                break
            if malformed > tolerated_share * self.filled + 1000:
                undecoded = ""
                break
        # Bytes that are not UTF-8 do no harm in a column that is not read, and then no line is left over.
        if undecoded and blank + malformed + continued < missing:
            raise not_utf8(self.path, undecoded)
        return Rejects(blank, max(0, missing - blank - continued), example or "a row unlike the header")

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one quoted row would each be a row like the first, if quotes meant nothing."""
        rows = [line.split(self.syntax.separator) for line in lines if line.strip()]
        whole = [row for row in rows[1:] if len(row) == self.width]
        if len(rows[0]) != self.width or 2 * len(whole) <= len(rows) - 1:
            return False
        # Prose has commas too, but no number in the place where the first row has one.
        forms = [_number_form(cell) for cell in rows[0]]
        return "\t" in self.syntax.separator or all(
            any(form and form == _number_form(cell) for form, cell in zip(forms, row, strict=True))
            for row in whole
        )

    def _doubtful_rows(self) -> Iterator[tuple[int, list[str], list[str] | None]]:
        """Line number, lines and cells, leaving out the stretches that are plainly in order."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        with self.local.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            number = 1 + len(list(islice(file, self.skip)))
            while chunk := file.read(_CHUNK) + file.readline():
                count = chunk.count("\n") + (not chunk.endswith("\n"))
                even = (
                    chunk.count(self.syntax.separator) == count * (self.width - 1)
                    and len(chunk) < LONGEST_LINE
                )
                has_quotes = self.syntax.quote and self.syntax.quote in chunk
                # A short and a long row can cancel out. They are still counted, but give no example.
                if even and not has_quotes and not _has_undecoded(chunk):
                    number += count
                    continue
                for lines, cells in self._rows(chunk, count, file):
                    yield number, lines, cells
                    number += len(lines)

    def _rows(self, chunk: str, count: int, rest: TextIO) -> Iterator[tuple[list[str], list[str] | None]]:
        """The chunk's rows. The last may run on into the rest of the file. No cells means bad quoting."""
        taken: list[str] = []

        def source() -> Iterator[str]:
            for line in chain(io.StringIO(chunk), iter(rest.readline, "")):
                taken.append(line)
                yield line

        reader = self.syntax.reader(source(), strict=True)
        while reader.line_num < count:
            try:
                cells = next(reader, None)
            except csv.Error:
                cells = None
            yield taken.copy(), cells
            taken.clear()


def _number_form(cell: str) -> str:
    """The cell with each run of digits as a 0; empty if it has none."""
    form, numbers = re.subn(r"\d+", "0", cell.strip())
    return form if numbers else ""


def _where(number: int, text: str) -> str:
    return f"line {number}, {text[:80].splitlines()[0]!r}"


def _has_undecoded(text: str) -> bool:
    return not text.isascii() and bool(_UNDECODED.search(text))
