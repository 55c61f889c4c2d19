"""From click logs to a prepared data set, out of core. docs/data.md describes the steps."""

from narm_dist.data.preparation.reading import read_sessions
from narm_dist.data.preparation.request import prepare
from narm_dist.data.preparation.workspace import MapBuckets

__all__ = ["MapBuckets", "prepare", "read_sessions"]
