from itertools import pairwise

import pytest

from narm_dist.data.blocks import read_split
from tests.support.datasets import write_dataset

SESSIONS = [[n, n, n] for n in range(1000)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("blocks") / "data", SESSIONS, block_sessions=100)


def sample(dataset, workers, cases):
    parts = (
        part for rank in range(workers) for part in read_split(dataset, "train", rank, workers, cases=cases)
    )
    return sorted(
        part.clicks[start:stop].tolist() for part in parts for start, stop in pairwise(part.offsets)
    )


def test_a_sample_has_whole_sessions_from_all_over_the_split_at_any_worker_count(dataset):
    chosen = sample(dataset, 1, 400)
    assert len(chosen) == 200 and {len(session) for session in chosen} == {3}
    assert len({session[0] % 100 for session in chosen}) > 80
    assert sample(dataset, 3, 400) == chosen


def test_a_split_within_the_limit_is_read_whole(dataset):
    assert len(sample(dataset, 2, 2000)) == len(SESSIONS)
