"""Train a next-click recommender from anonymous sessions."""

import os
from typing import TYPE_CHECKING, Any

from narm_dist.errors import NarmError, Refused

if TYPE_CHECKING:
    from narm_dist.api import (
        compare,
        evaluate,
        export,
        load,
        plan,
        prepare,
        publish,
        recommend,
        roll_back,
        serve,
        train,
    )

__version__ = "0.2.0"

# OpenMP threads wait for work by spinning, for several milliseconds by default. If another program takes one
# core, a step of many small operations then runs ten times slower. OpenMP reads this when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__all__ = [
    "NarmError",
    "Refused",
    "compare",
    "evaluate",
    "export",
    "load",
    "plan",
    "prepare",
    "publish",
    "recommend",
    "roll_back",
    "serve",
    "train",
]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `narm --help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from narm_dist import api

    return getattr(api, name)
