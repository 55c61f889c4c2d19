"""Makes an output folder appear whole or not at all."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.storage import locked, make_folder, remove

# Holds the intermediate files, and marks the files beside it as safe to delete after a crash.
UNFINISHED = ".unfinished"


class Kind(NamedTuple):
    noun: str
    verb: str
    names: re.Pattern[str]  # of all that an unfinished one can hold


def _check_free(out: UPath, kind: Kind) -> None:
    names = {child.name for child in out.iterdir()} if out.is_dir() else set()
    ours = UNFINISHED in names and all(map(kind.names.fullmatch, names - {UNFINISHED}))
    if out.is_file() or (names and not ours):
        raise NarmError(f"{out} already holds something that is not {kind.noun}. Choose another --out.")


@contextmanager
def staged(out: UPath, kind: Kind) -> Iterator[UPath]:
    """Yields the folder to fill, manifest last.

    A new local folder is filled under another name and renamed. An object store cannot rename, and an
    existing folder may be a mount point, so those are filled in place and count once the manifest is there.
    """
    _check_free(out, kind)
    in_place = bool(out.protocol) or out.exists()
    folder = out if in_place else out.with_name(f".{out.name}{UNFINISHED}")
    created = [] if out.protocol else [path for path in (folder, *folder.parents) if not path.exists()]
    with ExitStack() as stack:
        if not out.protocol:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                locked(folder, f"Another process is {kind.verb} {out}. Wait for it, or choose another --out.")
            )
            _check_free(out, kind)  # another process may have finished meanwhile
        try:
            _empty(folder)
            with scratch(folder):
                yield folder
            if not in_place:
                folder.rename(out)
        except BaseException:
            with suppress(OSError):
                _empty(folder)
                for path in created if in_place else dict.fromkeys([folder, *created]):
                    path.rmdir(recursive=False)
            raise


@contextmanager
def scratch(folder: UPath) -> Iterator[UPath]:
    work = folder / UNFINISHED
    make_folder(work)
    (work / "README").write_text("`narm` is at work here, or was stopped. Running it again cleans up.\n")
    try:
        yield work
    finally:
        remove(work)


def _empty(folder: UPath) -> None:
    children = list(folder.iterdir()) if folder.exists() else []
    for child in sorted(children, key=lambda child: child.name == UNFINISHED):  # the marker goes last
        remove(child)
