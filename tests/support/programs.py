import os
import shutil

import pytest


def need(*programs):
    """`.ci/run` installs these, and sets CI."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {' and '.join(missing)} on PATH")
