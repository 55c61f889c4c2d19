"""Rows that hold a list of clicks."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.errors import NarmError
from tests.data.preparation.shop import START, as_csv, prepared, save, sessions_of

CHANCE = np.random.default_rng(0)
LISTS = [
    [7],
    *(CHANCE.integers(1, 300, CHANCE.integers(1, 9)).tolist() for _ in range(40)),
    list(range(1, 60)),
]
EXPECTED = [list(map(str, items)) for items in LISTS]
SPELLINGS = {
    "Python": str,
    "Python, of text": lambda items: str(list(map(str, items))),
    "a tuple": lambda items: str(tuple(items)),
    "JSON": lambda items: json.dumps(items, separators=(",", ":")),
    "NumPy": lambda items: str(np.array(items)),
    "NumPy, of text": lambda items: str(np.array(items).astype(str)),
    "NumPy, of floats": lambda items: str(np.array(items, float)),
    "NumPy's repr": lambda items: repr(np.array(items, np.int32)),
    "NumPy's scalars": lambda items: str(list(np.array(items))),
    "NumPy's strings": lambda items: str(list(np.array(items).astype(str))),
    "PostgreSQL": lambda items: "{" + ",".join(map(str, items)) + "}",
    "Spark": lambda items: f"WrappedArray({', '.join(map(str, items))})",
    "spaces": lambda items: " ".join(map(str, items)),
    "pipes": lambda items: "|".join(map(str, items)),
}


def items_of(log, **options):
    return [items for _, items in sessions_of(log, **options)]


def json_log(folder, records, name="log"):
    return save(folder / name, "\n".join(map(json.dumps, records)))


@pytest.mark.parametrize("column", ["items", "item_id"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_is_the_same_however_it_was_printed(spelling, column, tmp_path):
    rows = enumerate(map(SPELLINGS[spelling], LISTS))
    assert items_of(save(tmp_path / "log", as_csv(rows, ("session_id", column)))) == EXPECTED


@settings(max_examples=15)
@given(
    lists=st.lists(
        st.lists(st.text("ab1 ,().[]", min_size=1).filter(str.strip), min_size=1, max_size=30), min_size=1
    ),
    printed=st.sampled_from([list, np.array]),
)
def test_text_ids_in_a_printed_list_stay_whole(lists, printed, tmp_path_factory):
    rows = enumerate(str(printed(items)) for items in lists)
    assert (
        items_of(save(tmp_path_factory.mktemp("lists") / "log", as_csv(rows, ("session", "items")))) == lists
    )


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000)), r"printed with \.\.\."),
        (str(np.array([1234567891, 1], float)), "rounded"),
        (json.dumps([{"item_id": 1, "price": 2}] * 2), "holds records as text"),
    ],
    ids=["shortened", "rounded", "records"],
)
def test_a_list_that_has_lost_its_ids_is_refused(cell, message, tmp_path):
    with pytest.raises(NarmError, match=message):
        prepared(save(tmp_path / "log", as_csv([(1, cell)], ("session", "items"))))


@pytest.mark.parametrize(
    "ids", [["Blue Hat 2", "Hat", "The Red Hat of 1999"], ["1 a1", "2 a2"], ["(a)", "{1-2}"]]
)
def test_a_single_id_may_look_somewhat_like_a_list(ids, tmp_path):
    assert items_of(save(tmp_path / "log", as_csv([(1, id) for id in ids], ("session", "item")))) == [ids]


@pytest.mark.parametrize(("pad", "on_left"), [(0, False), (0, True), (-1, False), (None, False)])
def test_padding_is_not_an_item(pad, on_left, tmp_path):
    filling = [[pad] * (59 - len(items)) for items in LISTS]
    padded = [more + items if on_left else items + more for items, more in zip(LISTS, filling, strict=True)]
    pq.write_table(pa.table({"item_id-list": padded}), tmp_path / "log")
    assert items_of(tmp_path / "log") == EXPECTED
    assert prepared(tmp_path / "log").manifest["dropped"]["padding"] == sum(map(len, filling))


def test_the_spaces_in_a_quoted_list_are_no_part_of_the_separator(tmp_path):
    assert items_of(save(tmp_path / "log", 'session_id, items\n1,"[1, 2]"\n2,"[3, 4]"\n')) == [
        ["1", "2"],
        ["3", "4"],
    ]


def test_an_item_may_be_called_0(tmp_path):
    lists = [[1, 0, 0], [0, 0, 2], [3, 0, 4]] * 10
    pq.write_table(pa.table({"items": [list(map(str, items)) for items in lists]}), tmp_path / "log")
    assert prepared(tmp_path / "log").manifest["clicks"] == 90


def recbole_file(folder, lists):
    rows = [(number, " ".join(map(str, items[:-1])), items[-1]) for number, items in enumerate(lists)]
    header = "session_id:token", "item_id_list:token_seq", "item_id:token"
    return save(folder / "log.inter", as_csv(rows, header, delimiter="\t"))


def test_recboles_history_and_target_make_one_session(tmp_path):
    assert items_of(recbole_file(tmp_path, LISTS)) == EXPECTED


def test_a_row_for_each_prefix_is_not_trained_on_but_each_gets_an_answer(tmp_path):
    prefixes = [(n, items[:end]) for n, items in enumerate(LISTS) for end in range(2, len(items) + 1)]
    with_ids = json_log(tmp_path, ({"session_id": n, "items": items} for n, items in prefixes))
    for log in (with_ids, recbole_file(tmp_path, [items for _, items in prefixes])):
        with pytest.raises(NarmError, match="a row for each prefix"):
            prepared(log)
        assert items_of(log) == [list(map(str, items)) for _, items in prefixes]


def test_rows_with_one_session_id_are_one_session_in_the_order_of_their_times(tmp_path):
    rows = [(1, 9000, "cd"), (2, 5, "x"), (1, 0, "ab"), (None, 1, "y"), (None, 2, "z")]
    log = json_log(
        tmp_path, ({"session": s, "time": START + t, "items": list(items)} for s, t, items in rows)
    )
    assert sessions_of(log) == [(1, list("abcd")), (2, ["x"]), (None, ["y"]), (None, ["z"])]


@pytest.mark.parametrize(
    ("later", "options", "sessions"),
    [(60, {}, ["abcd"]), (86_400, {}, ["ab", "cd"]), (86_400, {"session": "session"}, ["abcd"])],
    ids=["across midnight", "numbered afresh", "by flag"],
)
def test_a_session_goes_on_in_another_file_only_if_it_does_so_soon(later, options, sessions, tmp_path):
    for name, second, items in (("logs/1", 0, "ab"), ("logs/2", later, "cd")):
        json_log(tmp_path, [{"session": 1, "time": START + second, "items": list(items)}], name)
    assert items_of(tmp_path / "logs", **options) == list(map(list, sessions))


def test_without_times_a_row_joins_the_one_above_it_or_any_by_flag(tmp_path):
    log = json_log(
        tmp_path, ({"session": s, "items": [item]} for s, item in zip("1121", "abcd", strict=True))
    )
    assert items_of(log) == [["a", "b"], ["c"], ["d"]]
    assert items_of(log, session="session") == [["a", "b", "d"], ["c"]]


def test_a_gap_that_is_given_cuts_and_joins_lists(tmp_path):
    baskets = [(0, "ab"), (60, "c"), (9000, "de")]
    by_user = json_log(
        tmp_path, ({"user": "u", "time": START + t, "items": list(items)} for t, items in baskets)
    )
    assert items_of(by_user) == [["a", "b"], ["c"], ["d", "e"]]
    assert sessions_of(by_user, gap_minutes=30) == [("u#1", list("abc")), ("u#2", list("de"))]
    timed = json_log(tmp_path, [{"items": list("abc"), "times": [START, START + 1, START + 9000]}], "timed")
    assert sessions_of(timed, gap_minutes=30) == [("0#1", ["a", "b"]), ("0#2", ["c"])]
    with pytest.raises(NarmError, match="no time column"):
        prepared(json_log(tmp_path, [{"user": 1, "items": [1, 2]}], "untimed"), gap_minutes=30)
