"""Dwell, click dropout, earlier sessions and the teacher's future, against lists built one click at a time."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.data.histories import every_prefix, futures, join, whole_sessions
from narm_dist.data.sessions import Sessions
from narm_dist.data.windows import lay_out, lay_out_backwards
from narm_dist.records import Reading
from tests.support.tensors import histories_as_lists, sessions_of

items = st.lists(st.integers(0, 9), max_size=5)
click = st.tuples(
    st.integers(-1, 9), st.sampled_from([0, 9, 10, 25, 500]), st.booleans()
)  # item, dwell, dropped
session = st.tuples(st.lists(click, max_size=6), st.lists(items, max_size=4))
readings = st.builds(
    Reading, st.integers(1, 12), st.sampled_from([0, 10]), st.integers(1, 4), st.integers(0, 3)
)


def by_definition(reading, clicks, earlier):
    """The (item, opens a session) pairs that are read at the moment of the last of `clicks`."""
    read = [*earlier[::-1][: reading.earlier_sessions][::-1], []]
    for at, (item, dwell, dropped) in enumerate(clicks):
        boosted = reading.dwell_seconds and at < len(clicks) - 1
        read[-1] += (
            [item] * (min(dwell // 10 + 1, reading.most_copies) if boosted else 1) * (not (dropped and at))
        )
    return [(item, at == 0) for own in read for at, item in enumerate(own)][-reading.history :]


def as_read(histories, reading):
    windows, marked = lay_out(histories), bool(reading.earlier_sessions)
    runs = [slice(at + 1 - windows.span[at], at + 1) for at in windows.at]
    return [(windows.rows[run].tolist(), marked and windows.opens[run].tolist()) for run in runs]


@given(st.lists(session, max_size=4), readings, st.randoms())
def test_only_real_clicks_are_predicted_and_from_nothing_later(given, reading, random):
    columns = {
        "items": pa.array([[item for item, *_ in clicks] for clicks, _ in given], pa.list_(pa.int32())),
        "times": pa.array(
            [np.cumsum([0] + [c[1] * 10**9 for c in clicks])[:-1] for clicks, _ in given],
            pa.list_(pa.int64()),
        ),
        "earlier": pa.array([earlier for _, earlier in given], pa.list_(pa.list_(pa.int32()))),
    }
    order = random.sample(range(len(given)), len(given))
    sessions = Sessions.from_batch(pa.record_batch(columns)).take(np.array(order, int)).below(10)
    given = [([c for c in given[n][0] if c[0] >= 0], given[n][1]) for n in order]

    def expected(prefixes):
        pairs = (zip(*by_definition(reading, *prefix), strict=True) for prefix in prefixes)
        return [(list(rows), bool(reading.earlier_sessions) and list(opens)) for rows, opens in pairs]

    dropped = np.array([c[2] for clicks, _ in given for c in clicks], bool)
    prefixes = every_prefix(sessions, reading, dropped=dropped)
    prefixes = join([prefixes.part(0, 2), prefixes.part(2, 99)])
    assert prefixes.targets.tolist() == [c[0] for clicks, _ in given for c in clicks[1:]]
    assert as_read(prefixes, reading) == expected(
        (c[:n], past) for c, past in given for n in range(1, len(c))
    )
    undropped = [([(*c[:2], False) for c in clicks], past) for clicks, past in given if clicks]
    assert as_read(whole_sessions(sessions, reading), reading) == expected(undropped)


@given(
    st.lists(st.lists(st.integers(0, 99), min_size=2, max_size=9), min_size=1, max_size=5), st.integers(1, 6)
)
def test_the_teacher_reads_what_follows_the_target_backwards(lists, history):
    expected = [own[at + 1 :][:history] for own in lists for at in range(1, len(own))]
    after = futures(sessions_of(lists), history, 1)
    after = join([after.part(0, 3), after.part(3, 99)])
    assert histories_as_lists(after) == expected
    windows, exists = lay_out_backwards(after, 50)
    read = [
        windows.rows[at + 1 - windows.span[at] : at + 1].tolist() * int(n)
        for at, n in zip(windows.at, exists, strict=True)
    ]
    assert read == [own[::-1] for own in expected] + [[]] * (50 - len(expected))
