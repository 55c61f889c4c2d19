"""What a folder would hold if the process were killed."""

import os
import re
import shutil
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

PASSING = re.compile(r"lesson/|\.unfinished/|\.lease-")  # working files, whose changes make no new moment


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@contextmanager
def at_every_moment(folder, copies):
    """Yields a list of copies of the folder: one from before each renaming or deletion that found it changed."""
    moments, listings = [], [None]

    def listing():
        files = (path for path in folder.rglob("*") if not PASSING.search(str(path.relative_to(folder))))
        return {(path, path.stat().st_ino) for path in files if path.is_file()}

    def watched(change):
        def call(path, *arguments, **options):
            if threading.current_thread() is threading.main_thread() and (now := listing()) != listings[-1]:
                listings.append(now)
                moments.append(copies / str(len(moments)))
                shutil.copytree(folder, moments[-1], ignore=shutil.ignore_patterns("*.lease-*"))
            return change(path, *arguments, **options)

        return call

    with ExitStack() as stack:
        for name in ("replace", "rename", "unlink"):
            stack.enter_context(mock.patch.object(os, name, watched(getattr(os, name))))
        yield moments
