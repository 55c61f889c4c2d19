"""Makes an output folder appear whole or not at all."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.events import ignore
from narm_dist.lease import PREFIX as LEASE
from narm_dist.lease import Lease, leased
from narm_dist.storage import locked, make_folder, names_in, remove, write_file, write_json

# Holds the intermediate files, and marks the files beside it as safe to delete after a crash.
UNFINISHED = ".unfinished"


class Kind(NamedTuple):
    noun: str
    verb: str
    names: re.Pattern[str]  # of all that an unfinished one can hold


class Stage(NamedTuple):
    folder: UPath  # to fill
    lease: Lease | None  # on an object store, which has no locks

    @property
    def is_held(self) -> bool:
        return self.lease is None or self.lease.is_held()

    def finish(self, name: str, manifest: dict[str, Any]) -> None:
        """The manifest comes last."""
        if self.lease:
            self.lease.check()
        write_json(self.folder / name, manifest)


def _check_free(out: UPath, kind: Kind) -> None:
    names = set(_contents(out)) if out.is_dir() else set()
    ours = UNFINISHED in names and all(map(kind.names.fullmatch, names - {UNFINISHED}))
    if out.is_file() or (names and not ours):
        raise NarmError(f"{out} already holds something that is not {kind.noun}. Choose another --out.")


@contextmanager
def staged(out: UPath, kind: Kind) -> Iterator[Stage]:
    """A new local folder is filled under another name and renamed. An object store cannot rename, and an
    existing folder may be a mount point, so those are filled in place and count once the manifest is there.
    """
    _check_free(out, kind)
    in_place = bool(out.protocol) or out.exists()
    folder = out if in_place else out.with_name(f".{out.name}{UNFINISHED}")
    created = [] if out.protocol else [path for path in (folder, *folder.parents) if not path.exists()]
    busy = f"Another process is {kind.verb} {out}. Wait for it, or choose another --out."
    make_folder(folder)
    with leased(folder, ignore, busy) if out.protocol else locked(folder, busy) as lease:
        stage = Stage(folder, lease)
        try:
            _check_free(out, kind)
        except NarmError:
            raise NarmError(f"Another process has just finished {kind.verb} {out}.") from None
        try:
            _empty(folder)
            _mark(folder / UNFINISHED)
            yield stage
            remove(folder / UNFINISHED)
            if not in_place:
                folder.rename(out)
        except BaseException:
            with suppress(OSError, NarmError):
                if stage.is_held:  # or the files are by now another job's
                    _empty(folder)
                for path in created if in_place else dict.fromkeys([folder, *created]):
                    path.rmdir(recursive=False)
            raise


@contextmanager
def scratch(folder: UPath) -> Iterator[UPath]:
    """The caller must be the folder's only writer."""
    _mark(work := folder / UNFINISHED)
    try:
        yield work
    finally:
        remove(work)


def _mark(work: UPath) -> None:
    make_folder(work)
    write_file(work / "README", b"`narm` is at work here, or was stopped. Running it again cleans up.\n")


def _contents(folder: UPath) -> list[str]:
    return [name for name in names_in(folder) if not name.startswith(LEASE)]


def _empty(folder: UPath) -> None:
    for name in sorted(_contents(folder), key=lambda name: name == UNFINISHED):  # the marker goes last
        remove(folder / name)
