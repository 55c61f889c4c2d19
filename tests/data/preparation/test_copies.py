"""A click that two files hold counts once."""

import gzip
from collections import Counter
from functools import reduce
from operator import or_
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import narm_dist
from narm_dist.data.preparation import buckets
from tests.data.preparation.shop import HEADER, START, as_csv, clicks, prepared, save, sessions_of

CLICK = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(START, START + 2))
ANCHOR = [(9, 0, START), (9, 1, START + 1)]  # so that there is something to train on


@settings(max_examples=12)
@given(
    files=st.lists(st.lists(CLICK, min_size=1, max_size=25), min_size=2, max_size=3),
    bucket=st.sampled_from([9, 99]),
)
def test_a_click_counts_as_often_as_in_the_file_that_has_it_most(files, bucket, tmp_path_factory):
    files, folder = [ANCHOR + files[0], *files[1:]], tmp_path_factory.mktemp("copies")
    logs = [save(folder / "logs" / f"{number}.csv", as_csv(rows)) for number, rows in enumerate(files)]
    expected = reduce(or_, map(Counter, files))
    with mock.patch.object(buckets, "BUCKET_CLICKS", bucket):
        read = Counter(
            (int(session), int(item)) for session, items in sessions_of(folder / "logs") for item in items
        )
        at_once = narm_dist.prepare(logs, folder / "at once")
        for log in logs:
            grown = narm_dist.prepare(log, folder / "grown")
    assert read == Counter((session, item) for session, item, _ in expected.elements())
    assert at_once.manifest["clicks"] == grown.manifest["clicks"] == expected.total()
    assert at_once.manifest["dropped"].get("added_before", 0) == sum(map(len, files)) - expected.total()
    assert at_once.fingerprint == grown.fingerprint


@pytest.mark.parametrize(
    "content",
    [
        as_csv([row[:2] for row in clicks()], HEADER[:2]),
        as_csv([([n, n + 1],) for n in range(50)], ["items"]),
    ],
    ids=["clicks", "lists"],
)
def test_without_times_a_copy_of_a_whole_file_is_left_out(content, tmp_path):
    log = save(tmp_path / "logs/day.csv", content)
    alone = prepared(log)
    save(tmp_path / "logs/day.csv.gz", gzip.compress(content.encode()))
    both = prepared(tmp_path / "logs")
    assert (both.fingerprint, both.manifest["clicks"]) == (alone.fingerprint, alone.manifest["clicks"])
    assert both.manifest["dropped"]["added_before"] == alone.manifest["clicks"]


def test_without_times_the_same_clicks_in_another_order_are_new(tmp_path):
    save(tmp_path / "logs/1.csv", "session,item\n1,a\n1,b\n")
    save(tmp_path / "logs/2.csv", "session,item\n1,b\n1,a\n")
    assert sessions_of(tmp_path / "logs") == [("1", list("abba"))]
