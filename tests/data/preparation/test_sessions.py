import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from narm_dist.data.preparation.sessionise import encode

NUMBERS = st.integers(0, 20).map(str) | st.integers(0, 10**20).map(str)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(NUMBERS, min_size=2), st.lists(st.none() | st.text("0179-+x ", max_size=3), max_size=1))
@example(["1", "7"], ["07"])
@example(["9", "7", "9", "12", "7"], [])
def test_ids_are_numbered_by_first_appearance_whether_or_not_they_look_like_integers(numbers, others):
    ids = numbers + others
    distinct = list(dict.fromkeys(id for id in ids if id is not None))
    codes, dictionary = encode(pa.chunked_array([pa.array(ids)[:1], pa.array(ids)[1:]]))
    assert dictionary.to_pylist() == distinct
    assert codes.tolist() == [-1 if id is None else distinct.index(id) for id in ids]
