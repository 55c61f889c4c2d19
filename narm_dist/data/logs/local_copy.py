"""Makes a file readable as a plain local one: downloaded, uncompressed and in UTF-8."""

import lzma
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO

import pyarrow as pa
from upath import UPath

from narm_dist.errors import NarmError

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"BZh\d": "bz2",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_CHUNK = 1 << 22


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


def utf8_copy(path: UPath, local: Path, encoding: str, scratch: Path) -> Path:
    try:
        with (
            local.open(encoding=encoding, newline="") as source,
            (scratch / "utf-8").open("w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(source, copy, _CHUNK)
    except UnicodeError as error:
        raise NarmError(f"{path} is not {encoding} text ({error}). Give another --encoding.") from None
    return scratch / "utf-8"


def not_utf8(path: UPath, evidence: str) -> NarmError:
    return NarmError(
        f"{path} is not UTF-8 text ({evidence}). Name its encoding with --encoding, such as latin-1, cp1252 "
        "or utf-16."
    )


def truncated(path: UPath, evidence: str) -> NarmError:
    return NarmError(f"{path} is truncated or damaged ({evidence}). Copy or export it again.")


def last_unfinished_line(local: Path) -> str:
    """What follows the last line break. A writer that was cut off leaves something there."""
    with local.open("rb") as file:
        file.seek(max(0, local.stat().st_size - _CHUNK))
        tail = file.read()
    return tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :].decode("utf-8-sig", "replace")
