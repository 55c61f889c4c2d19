from collections import Counter
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from narm_dist.data.logs import lines
from narm_dist.errors import NarmError
from tests.data.preparation.shop import as_csv, clicks, prepared, save, sessions_of

ROWS = clicks()
CLEAN = as_csv(ROWS)


def test_every_dropped_row_is_counted_under_its_reason(tmp_path):
    bad = [
        "1,2",
        "1,2,3,4",
        ",2,1700000000",
        "NULL,2,1700000000",
        "1,,1700000000",
        "1,NA,1700000000",
        "1,2,0",
        ",,",
    ]
    manifest = prepared(
        save(tmp_path / "log.csv", "\n".join([*CLEAN.splitlines(), *bad, ""])), max_unreadable=0.1
    ).manifest
    del manifest["dropped"]["one_click_session"]
    assert manifest["dropped"] == {
        "malformed_row": 2,
        "no_session_id": 2,
        "no_item_id": 2,
        "unreadable_time": 1,
        "blank_row": 1,
    }
    assert (manifest["report"]["rows"], manifest["clicks"]) == (len(ROWS) + len(bad), len(ROWS))


def test_malformed_json_lines_are_counted(tmp_path):
    record = '{"session": 1, "item": 2}\n'
    log = save(tmp_path / "log", record * 9 + '{"session": \n' + record * 99)
    assert prepared(log).manifest["dropped"]["malformed_row"] == 1


@pytest.mark.parametrize(
    ("row", "cause"), [("1,2,soon", "unreadable time.*'soon'"), ("1,2", "malformed row.*'1,2'")]
)
def test_too_many_unreadable_rows_stop_with_an_example(row, cause, tmp_path):
    with pytest.raises(NarmError, match=rf"log.csv: 5 of \d+ rows .* limit is 1%.*{cause}.*--max-unreadable"):
        prepared(save(tmp_path / "log.csv", CLEAN + f"{row}\n" * 5))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    kinds=st.lists(st.sampled_from(["good", "multiline", "short", "long", "spaces", "empty"]), max_size=40),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_the_counts_are_exact_for_any_mix_of_good_and_bad_lines(kinds, line_end, tmp_path_factory):
    texts = {
        "good": "1,a,note",
        "multiline": '1,a,"one\n\ntwo ""2"""',
        "short": "1,a",
        "long": "1,a,b,c",
        "spaces": " ",
        "empty": "",
    }
    kinds = ["good", *kinds, "good"]
    content = "\n".join(["session,item,note", *(texts[kind] for kind in kinds), ""]).replace("\n", line_end)
    with mock.patch.object(lines, "_CHUNK", 16):
        manifest = prepared(save(tmp_path_factory.mktemp("mix") / "log", content), max_unreadable=1).manifest
    count = Counter(kinds)
    assert manifest["clicks"] == count["good"] + count["multiline"]
    malformed = count["short"] + count["long"]
    assert Counter(manifest["dropped"]) == Counter(malformed_row=malformed, blank_row=count["spaces"])


def test_bytes_that_are_not_utf8_do_no_harm_in_an_unused_column(tmp_path):
    log = save(tmp_path / "log", "session,item,note\n1,a,é\n \n1,b,é\n".encode("latin-1"))
    assert sessions_of(log) == [("1", ["a", "b"])]
