import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import buckets, read_sessions
from tests.data.preparation.shop import HEADER, as_csv, clicks, prepared, save, sessions_of


@pytest.fixture
def many_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", 60)
    monkeypatch.setattr(buckets, "TASK_BYTES", 1)


def test_sessions_come_in_order_of_first_appearance_across_files_and_buckets(tmp_path, many_buckets):
    rows = clicks()[::-1]
    save(tmp_path / "logs/1.csv", as_csv(rows[:70]))
    save(tmp_path / "logs/2.csv", as_csv(rows[70:]))
    expected = {}
    for session, item, _ in rows:
        expected.setdefault(str(session), []).insert(0, str(item))
    assert sessions_of(tmp_path / "logs") == list(expected.items())


def test_every_row_of_a_list_file_is_a_session_even_if_empty_or_repeated(tmp_path):
    pq.write_table(
        pa.table({"session_id": [9, 3, 9, 4, None], "items": [[1, 2], [], [3], None, [4]]}), tmp_path / "log"
    )
    assert sessions_of(tmp_path / "log") == [(9, ["1", "2"]), (3, []), (9, ["3"]), (4, []), (None, ["4"])]


def test_sessions_without_ids_are_numbered_however_the_rows_are_spread_over_files(tmp_path, many_buckets):
    table = pa.table({"items": [[n, n + 1] if n % 7 else [] for n in range(300)]})
    (tmp_path / "parts").mkdir()
    for name, part in (("whole", table), ("parts/1", table[:77]), ("parts/2", table[77:])):
        pq.write_table(part, tmp_path / name)
    assert sessions_of(tmp_path / "parts") == [
        (n, list(map(str, items))) for n, items in enumerate(table["items"].to_pylist())
    ]
    assert prepared(tmp_path / "parts").fingerprint == prepared(tmp_path / "whole").fingerprint


def test_a_session_stays_when_none_of_its_clicks_do(tmp_path, caplog):
    log = save(tmp_path / "log.csv", "session,item,event\n1,a,buy\n,,\n2,,view\n3,b,view\n")
    assert sessions_of(log, keep_event="view", max_unreadable=0.5) == [("1", []), ("2", []), ("3", ["b"])]
    assert "'no_item_id': 1" in caplog.text


@pytest.mark.parametrize(("content", "sessions"), [("session,item\n", []), ('{"items": []}\n', [(0, [])])])
def test_a_log_may_hold_no_click_at_all(content, sessions, tmp_path):
    assert sessions_of(save(tmp_path / "log", content)) == sessions


def test_times_and_users_come_as_in_a_stored_split(tmp_path):
    rows = [(1, "a", "2024-01-02T03:04:05.123456789Z", ""), (1, "b", "2024-01-02T03:04:04Z", "007")]
    log = save(tmp_path / "log.csv", as_csv(rows, (*HEADER, "user_id")))
    [batch] = read_sessions([log], PrepareOptions())
    names = ["times", "user_id"]
    assert batch.select(names).to_struct_array() == (
        pq.read_table(prepared(log).blocks("train")[0].path, columns=names).to_struct_array().combine_chunks()
    )
    assert [time.value % 10**9 for time in batch["times"][0]] == [0, 123456789]
