"""How many epochs `train.epochs: auto` allows. It is settled before any worker starts."""

from narm_dist.config import Config

FEWEST, MOST = 2, 8
MOST_UP_TO = 1_000_000  # targets; each eightfold beyond halves the epochs


def with_epochs(config: Config, targets: int) -> Config:
    if config.train.epochs != "auto":
        return config
    epochs = round(MOST * (MOST_UP_TO / max(targets, MOST_UP_TO)) ** (1 / 3))
    return config.changed({"train.epochs": max(FEWEST, epochs)})
