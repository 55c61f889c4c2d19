"""Finds the files that a path, folder or glob stands for, and makes each readable as a plain local file."""

import glob
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
from upath import UPath

from narm_dist.data.dataset import MANIFEST, VOCABULARY
from narm_dist.errors import NarmError
from narm_dist.storage import PathLike, locate

_LOG_NAME = re.compile(
    r"(^[^.]+|\.(csv|tsv|tab|txt|dat|log|inter|json|jsonl|ndjson|parquet|pq|parq|gz|zst|bz2|xz|lz4|zip))$",
    re.IGNORECASE,
)
_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"BZh\d": "bz2",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_CHUNK = 1 << 22


class LogFile(NamedTuple):
    path: UPath
    size: int
    version: str  # changes whenever the file is written


class Listing(NamedTuple):
    files: list[LogFile]
    skipped: list[str]  # empty, or in a folder and not named like a log


def find_files(paths: Sequence[PathLike], other_inputs: Collection[UPath] = ()) -> Listing:
    """Each file once, in the order given. Folders and globs leave out `other_inputs`, such as test files."""
    found: dict[UPath, LogFile] = {}
    skipped, others = [], set(map(_real, other_inputs))
    for given in map(locate, paths):
        for path in _expand(given):
            if path != given and _real(path) in others:
                continue
            file = _describe(path)
            if file.size and (path == given or _LOG_NAME.search(path.name)):
                found.setdefault(_real(path), file)
            else:
                skipped.append(str(path))
    if not found:
        raise NarmError(
            f"{', '.join(map(str, paths)) or 'The list of logs'} is empty or holds no log. "
            "Give CSV, TSV, JSON Lines or Parquet files."
        )
    return Listing(list(found.values()), skipped)


def _real(path: UPath) -> UPath:
    return path if path.protocol else path.resolve()


def _expand(path: UPath) -> list[UPath]:
    if path.exists():
        return list(_walk(path))
    matches = path.fs.glob(path.path) if glob.has_magic(path.path) else []
    if not matches:
        raise NarmError(f"{path} does not exist, and matches no file. Check the path.")
    matched = [path.with_segments(path.fs.unstrip_protocol(m) if path.protocol else m) for m in matches]
    return _walk_all(matched)


def _walk(path: UPath) -> Iterator[UPath]:
    if path.is_dir():
        yield from _walk_all(list(path.iterdir()))
    elif path.is_file():
        yield path
    else:
        raise NarmError(f"{path} is not a regular file. Save the log to a file first.")


def _walk_all(paths: list[UPath]) -> list[UPath]:
    """Numbers in names sort by value, so that day-2 comes before day-10."""

    def natural(path: UPath) -> list[str | int]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", str(path)))]

    wanted = [path for path in paths if not path.name.startswith((".", "_")) and not _is_output(path)]
    return [file for path in sorted(wanted, key=natural) for file in _walk(path)]


def _is_output(path: UPath) -> bool:
    """A data set, a run or a model that was written beside the logs."""
    marks: tuple[tuple[str, ...], ...] = (
        (MANIFEST, VOCABULARY),
        (MANIFEST, "clicks"),
        ("run.json", "data"),
        ("run.json", "test"),
    )
    marks += ("published.json", "versions"), ("model.json",)
    return path.is_dir() and any(all((path / name).exists() for name in names) for names in marks)


def _describe(path: UPath) -> LogFile:
    if not path.protocol:
        status = path.stat()
        return LogFile(path, status.st_size, str(status.st_mtime_ns))
    details = path.fs.info(path.path)
    return LogFile(path, details["size"], str(details.get("ETag") or path.fs.ukey(path.path)))


def plain_copy(path: UPath, scratch: Path) -> Path:
    """The file itself if it is local and uncompressed; otherwise such a copy in `scratch`.

    DuckDB could stream some of these, but on one thread, and without checking that the stream is whole.
    """
    local = Path(path.path)
    if path.protocol:
        local = scratch / "download"
        path.fs.get_file(path.path, str(local))
    with local.open("rb") as file:
        start = file.read(8)
    codec = next((name for magic, name in _CODECS.items() if re.match(magic, start)), None)
    if codec is None:
        return local
    plain = scratch / "plain"
    with plain.open("wb") as target:
        try:
            with _decompressed(local, codec, path) as source:
                shutil.copyfileobj(source, target, _CHUNK)
        except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            raise truncated(path, f"{codec}: {error}") from None
    return plain


def _decompressed(local: Path, codec: str, name: UPath) -> IO[bytes]:
    if codec == "xz":
        return lzma.open(local)
    if codec != "zip":
        return pa.input_stream(str(local), compression=codec)
    with zipfile.ZipFile(local) as archive:
        members = [m for m in archive.namelist() if not m.endswith("/") and not m.startswith("__MACOSX")]
        if len(members) != 1:
            raise NarmError(
                f"{name} is a workbook or an archive of {len(members)} files. Save it as CSV, or unpack it."
            )
        return archive.open(members[0])


def truncated(path: UPath, evidence: str) -> NarmError:
    return NarmError(f"{path} is truncated or damaged ({evidence}). Copy or export it again.")


def last_unfinished_line(local: Path) -> str:
    """What follows the last line break. A writer that was cut off leaves something there."""
    with local.open("rb") as file:
        file.seek(max(0, local.stat().st_size - _CHUNK))
        tail = file.read()
    return tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :].decode("utf-8-sig", "replace")
