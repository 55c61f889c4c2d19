import numpy as np
import pytest

from narm_dist.data.popularity import Popularity
from tests.support.datasets import write_dataset


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_negatives_follow_training_clicks_to_the_power(tmp_path, power):
    train = [[0] * 16, [1] * 4, [2] * 4, [3, 4]]
    popularity = Popularity.of(write_dataset(tmp_path / "data", train, [[5, 5, 5, 4]], [[6, 0]]), power)
    expected = (
        np.array([16, 4, 4, 1, 1, 1]) ** power
    )  # the validation item counts once, the test item not at all
    generator = np.random.default_rng(0)
    drawn = np.concatenate([popularity.draw(7, generator) for _ in range(4000)])
    assert np.bincount(drawn) / len(drawn) == pytest.approx(expected / expected.sum(), abs=0.005)
    assert np.repeat(popularity.chance, np.diff(popularity.edges)) == pytest.approx(expected / expected.sum())
