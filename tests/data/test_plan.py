from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.data.dataset import Block
from narm_dist.data.pieces import Recipe, load_piece
from narm_dist.data.plan import EpochPlan
from narm_dist.errors import NarmError
from narm_dist.records import Reading
from tests.support.datasets import write_dataset
from tests.support.tensors import histories_as_lists

HISTORY = 4
PREFIXES = Recipe(Reading(HISTORY))
lengths = st.lists(st.integers(2, 15), min_size=1, max_size=30)


def numbered(tmp_path_factory, lengths, block_sessions):
    """Every click is on an item of its own, so a target names its place in the data."""
    clicks = iter(range(sum(lengths)))
    sessions = [[next(clicks) for _ in range(length)] for length in lengths]
    return sessions, write_dataset(
        tmp_path_factory.mktemp("plan") / "data", sessions, block_sessions=block_sessions
    )


def steps_of(plan, workers=1):
    """For each step, the (history, target) pairs of all workers."""
    steps = [[] for _ in range(plan.first_step, plan.steps)]
    for rank in range(workers):
        streams = range(rank, plan.streams, workers)
        loaded = (load_piece(piece) for piece in plan.pieces(streams))
        for step, (_, (histories,)) in zip(steps, plan.deal([streams], loaded), strict=True):
            assert histories.size <= len(streams) * plan.quota
            step += zip(histories_as_lists(histories), histories.targets.tolist(), strict=True)
    return [sorted(step) for step in steps]


@given(lengths, st.integers(1, 8), st.integers(1, 60), st.integers(0, 9))
def test_an_epoch_has_each_target_once_after_its_latest_clicks(tmp_path_factory, lengths, block, batch, seed):
    sessions, dataset = numbered(tmp_path_factory, lengths, block)
    steps = steps_of(EpochPlan(dataset.blocks("train"), batch, (seed,), PREFIXES))
    depth = {click: at for session in sessions for at, click in enumerate(session) if at}
    assert Counter(target for step in steps for _, target in step) == Counter(list(depth))
    for step in steps:
        assert 0 < len(step) <= batch
        for history, target in step:
            assert history == list(range(target - len(history), target))
            assert (
                len(history) == depth[target]
                if depth[target] <= HISTORY
                else HISTORY / 2 < len(history) <= HISTORY
            )


@given(lengths, st.integers(1, 60), st.integers(2, 14), st.integers(0, 20))
def test_steps_ignore_the_worker_count_and_where_a_run_resumed(
    tmp_path_factory, lengths, batch, workers, skip
):
    plan = EpochPlan(numbered(tmp_path_factory, lengths, 3)[1].blocks("train"), batch, (0,), PREFIXES)
    skip = min(skip, plan.steps)
    assert steps_of(replace(plan, first_step=skip), workers) == steps_of(plan)[skip:]


def test_each_seed_gives_another_order(tmp_path_factory):
    blocks = numbered(tmp_path_factory, [3] * 100, 10)[1].blocks("train")
    assert steps_of(EpochPlan(blocks, 24, (0, 0, 0), PREFIXES)) != steps_of(
        EpochPlan(blocks, 24, (0, 0, 1), PREFIXES)
    )


def test_a_block_that_changed_on_disk_is_refused(tmp_path_factory):
    (block,) = numbered(tmp_path_factory, [3, 4], 10)[1].blocks("train")
    with pytest.raises(NarmError, match="has changed since it was prepared"):
        steps_of(EpochPlan([block._replace(targets=6)], 8, (0,), PREFIXES))


def test_a_lane_reads_a_held_out_users_earlier_sessions_once(tmp_path):
    rows = {
        "items": [[5, 6, 7], [8, 9]],
        "user_id": ["a", "a"],
        "earlier": [[[1, 2], [3, 4]], [[3, 4], [5, 6, 7]]],
    }
    pq.write_table(pa.table(rows), path := str(tmp_path / "block.parquet"))
    recipe = Recipe(Reading(50, earlier_sessions=2), in_lanes=True)
    steps = steps_of(EpochPlan([Block(path, 0, 3)], 1, (0,), recipe))
    assert steps == [[([1, 2, 3, 4, 5], 6)], [([6], 7)], [([7, 8], 9)]]
