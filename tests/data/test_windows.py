import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.data.histories import every_prefix, join, whole_sessions
from narm_dist.data.windows import lay_out
from narm_dist.records import Reading
from tests.support.tensors import histories_as_lists, sessions_of

sessions = st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=8)


@given(sessions, st.integers(1, 6))
def test_a_history_is_the_last_clicks_of_its_prefix(lists, history):
    prefixes = every_prefix(sessions_of(lists), Reading(history))
    assert histories_as_lists(prefixes) == [s[:end][-history:] for s in lists for end in range(1, len(s))]
    assert prefixes.targets.tolist() == [click for s in lists for click in s[1:]]
    assert histories_as_lists(whole_sessions(sessions_of(lists), Reading(history))) == [
        s[-history:] for s in lists if s
    ]


@given(sessions, st.integers(1, 6), st.integers(0, 30), st.integers(0, 60), st.booleans())
def test_windows_tile_the_positions_and_each_history_opens_its_own(lists, history, cut, positions, whole):
    source = sessions_of(lists)
    histories = (
        whole_sessions(source, Reading(history))
        if whole
        else every_prefix(source, Reading(history), (history + 1) // 2)
    )
    histories = join([histories.part(cut, 99), histories.part(0, cut)])
    starts, lengths, span, at, rows, depth, *_ = lay_out(histories, 70, positions)

    assert sorted(
        p for start, length in zip(starts, lengths, strict=True) for p in range(start, start + length)
    ) == list(range(len(rows)))
    assert (np.diff(lengths) <= 0).all() and len(rows) >= positions and len(at) >= 70
    assert all(
        depth[start : start + n].tolist() == list(range(n)) for start, n in zip(starts, lengths, strict=True)
    )
    at = at[: histories.size]
    assert np.flatnonzero(span).tolist() == at.tolist()
    assert [rows[p - span[p] + 1 : p + 1].tolist() for p in at] == histories_as_lists(histories)
    assert {p - span[p] + 1 for p in at} <= set(starts[lengths > 0])


def test_a_session_is_read_once_and_a_very_long_one_twice():
    for length, most in ((20, 19), (100_000, 200_000)):
        rows = lay_out(every_prefix(sessions_of([range(length)]), Reading(20), stride=10)).rows
        assert len(rows) <= most
