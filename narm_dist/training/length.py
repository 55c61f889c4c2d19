"""The passes that `auto` allows in `train.epochs` and `train.catch_up`. They are settled before any worker starts."""

from narm_dist.config import Config

FEWEST, MOST = 2, 8
MOST_UP_TO = 1_000_000  # targets; each eightfold beyond halves the epochs
HALVING = [16, 8, 4, 2, 1, 0.5, 0.25, 0.125]  # from twice the epochs down, so that a short run stays short
WIDE_UP_TO = 50_000_000  # targets; finding the newest training sessions takes a reading of them all


def with_passes(config: Config, targets: int) -> Config:
    epochs, sizes = config.train.epochs, config.train.catch_up
    if epochs == "auto":
        epochs = max(FEWEST, round(MOST * (MOST_UP_TO / max(targets, MOST_UP_TO)) ** (1 / 3)))
    if sizes == "auto":
        sizes = [size for size in HALVING if size <= (2 * epochs if targets <= WIDE_UP_TO else 1)]
    return config.changed({"train.epochs": epochs, "train.catch_up": sizes})
