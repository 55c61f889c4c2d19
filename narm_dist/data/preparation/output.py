"""Makes the output folder appear whole or not at all."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from upath import UPath

from narm_dist.errors import NarmError
from narm_dist.storage import locked, remove

# Holds the intermediate files, and marks the files beside it as safe to delete after a crash.
UNFINISHED = ".unfinished"
_OURS = re.compile(
    rf"{UNFINISHED}|(items|features|(train|validation|test)-\d+)\.parquet|\.dataset\.json\.[0-9a-f]+"
)


def _check_free(out: UPath) -> None:
    names = [child.name for child in out.iterdir()] if out.is_dir() else []
    if out.is_file() or (names and not (UNFINISHED in names and all(map(_OURS.fullmatch, names)))):
        raise NarmError(
            f"{out} already holds something that is not a prepared data set. Choose another --out."
        )


@contextmanager
def staged(out: UPath) -> Iterator[UPath]:
    """Yields the folder to fill, manifest last.

    A new local folder is filled under another name and renamed. An object store cannot rename, and an
    existing folder may be a mount point, so those are filled in place and count once the manifest is there.
    """
    _check_free(out)
    in_place = bool(out.protocol) or out.exists()
    folder = out if in_place else out.with_name(f".{out.name}{UNFINISHED}")
    created = [] if out.protocol else [path for path in (folder, *folder.parents) if not path.exists()]
    with ExitStack() as stack:
        if not out.protocol:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(
                locked(folder, f"Another process is preparing {out}. Wait for it, or choose another --out.")
            )
            _check_free(out)  # another process may have finished meanwhile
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
    if not work.protocol:
        work.mkdir(exist_ok=True)
    (work / "README").write_text(
        "`narm prepare` is at work here, or was stopped. Running it again cleans up.\n"
    )
    try:
        yield work
    finally:
        remove(work)


def _empty(folder: UPath) -> None:
    children = list(folder.iterdir()) if folder.exists() else []
    for child in sorted(children, key=lambda child: child.name == UNFINISHED):  # the marker goes last
        remove(child)
