"""Confidence intervals by resampling whole sessions, since the cases of one session are not independent."""

import zlib

import numpy as np

from narm_dist.data.sessions import Sessions

# Sessions are dealt round these many lots, and lots are resampled, so memory does not grow with the data.
LOTS = 4096
RESAMPLES = 1000
LEVEL = 0.95


def lots_of_cases(sessions: Sessions) -> np.ndarray:
    """Depends on these sessions alone, and so not on which worker reads them."""
    cases = sessions.lengths[sessions.lengths > 1].astype(np.int32) - 1
    return np.repeat((zlib.crc32(cases.tobytes()) + np.arange(len(cases))) % LOTS, cases)


def intervals(sums: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """The percentile bootstrap's [N, 2] bounds on N means, from each lot's [N, LOTS] sums and its case count."""
    sums, cases = sums[:, cases > 0], cases[cases > 0]
    generator, lots = np.random.default_rng(0), len(cases)
    draws = np.stack(
        [np.bincount(generator.integers(lots, size=lots), minlength=lots) for _ in range(RESAMPLES)], 1
    )
    return np.quantile(sums @ draws / (cases @ draws), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1).T
