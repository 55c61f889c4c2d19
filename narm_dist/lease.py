"""Keeps two jobs from writing one run, on a local disk, a network file system or S3.

A job creates the file `.lease-N`, exclusively, and keeps rewriting it. The highest N holds the folder. A lease
that stops changing is taken over with N + 1, so no clocks are compared. A holder that was only paused finds that out
at `Lease.check`, which comes before every write that counts.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.events import Report, note
from narm_dist.storage import create_file, names_in, read_file, remove, write_file

PREFIX = ".lease-"
RENEW_SECONDS, STALE_SECONDS = 5.0, 30.0


@dataclass(frozen=True)
class Lease:
    folder: UPath
    number: int
    token: str

    @property
    def path(self) -> UPath:
        return self.folder / f"{PREFIX}{self.number}"

    def is_held(self) -> bool:
        number, holder = _newest(self.folder)
        return number == self.number and holder.get("token") == self.token

    def check(self) -> None:
        if not self.is_held():
            raise NarmError(
                f"This job no longer holds {self.folder}: another has taken it over, or it was deleted."
            )

    def text(self, renewals: int) -> bytes:
        me = psutil.Process()
        holder = {"token": self.token, "machine": _machine(), "pid": me.pid, "started": me.create_time()}
        return json.dumps(holder | {"renewals": renewals}).encode()


@contextmanager
def leased(folder: UPath, report: Report, if_taken: str | None = None) -> Iterator[Lease]:
    number, holder = _newest(folder)
    if number and not _has_ended(folder, number, holder, report):
        raise _in_use(folder, holder, if_taken)
    lease, ended = Lease(folder, number + 1, uuid.uuid4().hex), threading.Event()
    create_file(lease.path, lease.text(0))
    if not lease.is_held():
        raise _in_use(folder, _newest(folder)[1], if_taken)

    def renew() -> None:
        for renewals in count(1):
            if ended.wait(RENEW_SECONDS):
                return
            with suppress(OSError, NarmError):
                lease.check()
                write_file(lease.path, lease.text(renewals))

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        ended.set()
        with suppress(OSError, NarmError):  # then it goes stale instead
            lease.check()
            renewing.join()
            for name in names_in(folder):
                if name.startswith((PREFIX, f".{PREFIX}")) and name != lease.path.name:
                    remove(folder / name)
            remove(lease.path)


def _newest(folder: UPath) -> tuple[int, dict[str, Any]]:
    """The highest lease's number, or 0, and what it says."""
    ends = [name.removeprefix(PREFIX) for name in names_in(folder) if name.startswith(PREFIX)]
    number = max((int(end) for end in ends if end.isdecimal()), default=0)
    with suppress(FileNotFoundError, ValueError):  # just released, or not yet filled
        return number, json.loads(read_file(folder / f"{PREFIX}{number}")) if number else {}
    return number, {}


def _has_ended(folder: UPath, number: int, holder: dict[str, Any], report: Report) -> bool:
    if holder.get("machine") == _machine():
        try:
            process = psutil.Process(holder["pid"])
            if process.create_time() == holder["started"]:
                return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
    report(note(f"Another job has held {folder}. Watching for {STALE_SECONDS:g} s whether it still does."))
    deadline = time.monotonic() + STALE_SECONDS
    while (now := _newest(folder)) == (number, holder) and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 10)
    return now == (number, holder) or not now[0]


def _machine() -> list[Any]:
    """Equal only for processes that see each other's ids. Containers can share a host name and not that."""
    namespace = Path("/proc/self/ns/pid")
    return [socket.gethostname(), int(psutil.boot_time()), os.path.realpath(namespace).rpartition("/")[2]]


def _in_use(folder: UPath, holder: dict[str, Any], message: str | None) -> NarmError:
    who = f" (process {holder['pid']} on {holder['machine'][0]})" if holder else ""
    return NarmError(message or f"Another run is writing to {folder}{who}. Stop it, or choose another --out.")
