import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.data import arrangement
from narm_dist.data.arrangement import Selection, arrange
from narm_dist.data.blocks import read_block
from narm_dist.data.users import with_earlier
from narm_dist.records import Reading
from narm_dist.storage import locate
from tests.support.planted import planted_dataset

READING = Reading(history=2, earlier_sessions=3)


def earlier_than(own, sessions):
    others = [
        s
        for s in sessions
        if own["user_id"] and s["user_id"] == own["user_id"] and s["times"][-1] < own["times"][0]
    ]
    return [s["items"][-2:] for s in sorted(others, key=lambda s: s["times"][-1])[-3:]]


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "'", None]), st.integers(0, 9), st.integers(0, 3)), min_size=1
    )
)
def test_earlier_sessions_are_the_users_latest_that_had_ended(given):
    sessions = [
        {"items": [f"{n}-{at}" for at in range(3)], "times": [start, start, start + lasts], "user_id": user}
        for n, (user, start, lasts) in enumerate(given)
    ]
    schema = pa.schema(
        {"items": pa.list_(pa.string()), "times": pa.list_(pa.int64()), "user_id": pa.string()}
    )
    found = pa.Table.from_batches(with_earlier(pa.Table.from_pylist(sessions, schema).to_batches(2), READING))
    assert found["items"].to_pylist() == [own["items"] for own in sessions]
    assert found["earlier"].to_pylist() == [earlier_than(own, sessions) for own in sessions]


def rows_of(dataset, name):
    columns = ["items", "times", "user_id", "position", "earlier"]
    return [row for block in dataset.blocks(name) for row in read_block(block, columns).to_pylist()]


def test_a_run_gets_each_users_sessions_together_and_the_newest_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(arrangement, "BLOCK_TARGETS", 1)
    monkeypatch.setattr("narm_dist.data.users.BATCH", 500)
    dataset, selections = planted_dataset(tmp_path), [Selection("train", share) for share in (0.1, 0.5)]
    arranged = arrange(dataset, locate(tmp_path / "arranged"), READING, selections)
    train = rows_of(arranged, "train")
    assert len(arranged.blocks("train")) > 1
    assert sorted(row["position"] for row in train) == sorted(
        row["position"] for row in rows_of(dataset, "train")
    )
    for user in {row["user_id"] for row in train} - {None}:
        places, positions = zip(
            *((n, r["position"]) for n, r in enumerate(train) if r["user_id"] == user), strict=True
        )
        assert places[-1] - places[0] == len(places) - 1 and list(positions) == sorted(positions)

    everything = train + rows_of(arranged, "validation") + (test := rows_of(arranged, "test"))
    assert [row["earlier"] for row in test] == [earlier_than(row, everything) for row in test]
    for selection in selections:
        positions = sorted(row["position"] for row in rows_of(arranged, str(selection)))
        assert positions == sorted(row["position"] for row in train)[-len(positions) :]
        assert arranged.targets(str(selection)) == pytest.approx(
            selection.share * dataset.targets("train"), abs=6
        )
