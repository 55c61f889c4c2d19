"""Local and S3 paths behind one type, and the JSON documents stored at them."""

import errno
import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from upath import UPath

from narm_dist import pulse
from narm_dist.errors import NarmError

PathLike = str | os.PathLike[str] | UPath
_URL = re.compile(r"([a-z][a-z\d+.-]+):/(.*)", re.IGNORECASE | re.DOTALL)
_S3_SCHEMES = ("s3", "s3a", "s3n")  # Hadoop and Spark write the last two


class DamagedDocument(NarmError):
    pass


def locate(path: PathLike) -> UPath:
    """An absolute path, since workers run in other directories."""
    text = str(path) if isinstance(path, UPath) else os.fspath(path)
    scheme, rest = match.groups() if (match := _URL.fullmatch(text)) else ("", text)
    if scheme.lower() in _S3_SCHEMES:
        from narm_dist.s3 import PatientPath  # s3fs takes a second to import

        if not rest.strip("/"):
            raise NarmError(f"{text} names no bucket. Write it like s3://shop/logs.")
        return PatientPath(
            f"s3://{rest.lstrip('/')}", **path.storage_options if isinstance(path, UPath) else {}
        )
    if scheme.lower() == "file":
        rest = "/" + rest.removeprefix("/localhost/").lstrip("/")
    elif scheme:
        raise NarmError(
            f"{text} cannot be used: paths are local or s3://, not {scheme}://. Copy or mount the files, or reach "
            "another store that speaks S3's protocol by setting AWS_ENDPOINT_URL."
        )
    return UPath(os.path.abspath(os.path.expanduser(rest)))  # noqa: PTH100, PTH111


def make_folder(path: UPath) -> None:
    """An object store has none."""
    if not path.protocol:
        path.mkdir(parents=True, exist_ok=True)


def remove(path: UPath) -> None:
    """Deletes a file or a folder, if it is there. File by file, since fsspec's own `rm` takes a path as a glob."""
    if not path.protocol and path.is_dir():
        shutil.rmtree(path.path)
        return
    for file in path.fs.find(path.path):
        path.fs.rm_file(file)
        pulse.beat()


def names_in(folder: UPath) -> list[str]:
    """Empty if there is no such folder."""
    try:
        return [entry.rstrip("/").rpartition("/")[2] for entry in folder.fs.ls(folder.path, detail=False)]
    except FileNotFoundError:
        return []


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


@contextmanager
def replacing(path: UPath) -> Iterator[IO[bytes]]:
    """A file to write. Readers see all of it or what was there before, even after a power cut."""
    if path.protocol:  # an object appears only when it is committed
        file = path.fs.open(path.path, "wb", autocommit=False)
        try:
            with file:
                yield file
            file.commit()
        except BaseException:
            file.discard()
            raise
        return
    partial = Path(path.path).with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path.path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: UPath, content: bytes) -> None:
    if path.protocol:
        path.fs.pipe_file(path.path, content)
    else:
        with replacing(path) as file:
            file.write(content)
    pulse.beat()


def copy_file(source: UPath, target: UPath) -> None:
    with source.open("rb") as file, replacing(target) as sink:
        shutil.copyfileobj(file, sink, 1 << 23)
    pulse.beat()


def create_file(path: UPath, content: bytes) -> None:
    """Does nothing if there is one already. Of several who try at once, one gets its content in."""
    try:
        if path.protocol:
            path.fs.pipe_file(path.path, content, mode="create")
        else:
            with Path(path.path).open("xb") as file:
                file.write(content)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            path.unlink(missing_ok=True)  # it was made, and stayed empty
        if not (isinstance(error, FileExistsError) or http_status(error) in (409, 412)):
            raise


def http_status(error: BaseException) -> int:
    """Of the S3 answer that s3fs turned into this error; 0 if there was none."""
    return getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def read_file(path: UPath) -> bytes:
    """A small file comes in one request, so on S3 it is never caught between two versions."""
    content = path.fs.cat_file(path.path)
    pulse.beat()
    return content


def write_json(path: UPath, document: dict[str, Any]) -> None:
    write_file(path, (json.dumps(document, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: UPath, newest_format: int) -> dict[str, Any]:
    """Reads a document that carries a `format` version, refusing one from a later release."""
    try:
        document = json.loads(read_file(path))
        version = int(document["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedDocument(f"{path} is damaged or was not written by narm-dist ({error!r}).") from None
    if version > newest_format:
        raise NarmError(
            f"{path} has format {version}, and this release reads up to {newest_format}. Upgrade narm-dist."
        )
    return document
