"""The CPU tables of docs/benchmarks.md: each figure beside its peer or its floor, measured in the same run."""

import narm_dist  # noqa: F401  sets up OpenMP, which must come before torch
