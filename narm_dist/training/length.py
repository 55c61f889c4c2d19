"""The passes that `auto` allows in `train.epochs` and `train.catch_up`. They are settled before any worker starts."""

from narm_dist.config import Config

FEWEST, MOST = 2, 8
MOST_UP_TO = 1_000_000  # targets; each eightfold beyond halves the epochs
NARROWING = [8, 4, 2, 1, 0.5, 0.25, 0.125]
WIDE_UP_TO = 50_000_000  # targets; finding the newest training sessions takes a reading of them all


def with_passes(config: Config, targets: int) -> Config:
    epochs = round(MOST * (MOST_UP_TO / max(targets, MOST_UP_TO)) ** (1 / 3))
    sizes = [size for size in NARROWING if size <= 1 or targets <= WIDE_UP_TO]
    settled = {"train.epochs": max(FEWEST, epochs), "train.catch_up": sizes}
    return config.changed({key: value for key, value in settled.items() if config.flat()[key] == "auto"})
