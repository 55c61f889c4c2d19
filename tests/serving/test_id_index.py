import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.serving.id_index import IdIndex

texts = st.text("07é\0 ", max_size=4)


@given(st.lists(texts, unique=True, max_size=200), st.lists(texts, max_size=50), st.integers(0, 3))
def test_it_finds_what_a_dictionary_does(known, asked, skipped):
    index, row_of = IdIndex(pa.array(known, pa.string())), {text: row for row, text in enumerate(known)}
    for kind in (pa.string(), pa.large_string()):
        found = index.rows(pa.array(asked + known, kind)[skipped:])
        assert found.tolist() == [row_of.get(text, -1) for text in (asked + known)[skipped:]]


def test_numbers_match_by_their_text():
    index = IdIndex(pa.array([7, 2**53 + 1]))
    assert index.rows(pa.array(["007", "7", str(2**53), str(2**53 + 1)])).tolist() == [-1, 0, -1, 1]
    assert index.rows(pa.array([2**53 + 1, 8])).tolist() == [1, -1]
