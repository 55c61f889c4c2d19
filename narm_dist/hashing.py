"""Random bits that depend on a number alone."""

import numba
import numpy as np

u64 = np.uint64


@numba.njit(forceinline=True)
def mix(counter: np.uint64) -> np.uint64:
    """SplitMix64."""
    bits = counter * u64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))
