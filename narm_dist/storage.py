"""Local and S3 paths behind one type, and the JSON documents stored at them."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from upath import UPath

from narm_dist.errors import NarmError

PathLike = str | os.PathLike[str] | UPath


class DamagedDocument(NarmError):
    pass


def locate(path: PathLike) -> UPath:
    """An absolute path, since workers run in other directories."""
    located = UPath(path)
    return located if located.protocol else UPath(os.path.abspath(os.path.expanduser(str(located))))  # noqa: PTH100, PTH111


def remove(path: UPath) -> None:
    """Deletes a file or a folder, if it is there. File by file, since fsspec's own `rm` takes a path as a glob."""
    path.fs.invalidate_cache()
    if not path.protocol and path.is_dir():
        shutil.rmtree(path.path)
        return
    for file in path.fs.find(path.path):
        path.fs.rm_file(file)


@contextmanager
def locked(folder: UPath, if_taken: str) -> Iterator[None]:
    """Keeps other processes out of a local folder. The system drops the lock if its holder dies."""
    if folder.protocol:
        yield
        return
    handle = os.open(folder.path, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise NarmError(if_taken) from None
        yield
    finally:
        os.close(handle)


def write_json(path: UPath, document: dict[str, Any]) -> None:
    """Readers see the whole document or none of it."""
    text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    if path.protocol:  # an object store's writes are atomic already
        path.write_text(text)
        return
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text)
    partial.rename(path)


def read_json(path: UPath, newest_format: int) -> dict[str, Any]:
    """Reads a document that carries a `format` version, refusing one from a later release."""
    try:
        document = json.loads(path.read_bytes())
        version = int(document["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedDocument(f"{path} is damaged or was not written by narm-dist ({error!r}).") from None
    if version > newest_format:
        raise NarmError(
            f"{path} has format {version}, and this release reads up to {newest_format}. Upgrade narm-dist."
        )
    return document
