"""Numba's compiler, with a cache that also works where the installation and the home folder are read-only."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

# Compiles a function once for all processes, and lets other threads run beside it.
cached: Any = partial(numba.njit, cache=True, nogil=True)


@cache
def spare_cache_folder() -> Path:
    """Among the temporary files. A cache holds code, so no other user may be able to write to it."""
    folder = Path(tempfile.gettempdir(), f"narm-cache-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not (stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022):
        folder = Path(tempfile.mkdtemp(prefix="narm-cache-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _place_caches() -> None:
    try:
        cached(lambda: None)
    except RuntimeError:  # Numba can write neither beside the source nor under the home folder
        os.environ["NUMBA_CACHE_DIR"] = str(spare_cache_folder() / "numba")
        numba.config.reload_config()
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        # Triton keeps its kernels there, and DeepSpeed makes a folder for them even on a CPU.
        os.environ.setdefault("TRITON_HOME", str(spare_cache_folder()))
        os.environ.setdefault("TRITON_CACHE_DIR", str(spare_cache_folder() / "triton"))


_place_caches()
