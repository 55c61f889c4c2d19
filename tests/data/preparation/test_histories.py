"""Users without sessions."""

import pytest

import narm_dist
from narm_dist.data.preparation import buckets
from tests.data.preparation.shop import START, as_csv, prepared, save, sessions_of, stored

HEADER = "user_id", "item_id", "timestamp"
DAY = 86_400


def orders(seconds):
    return [
        (f"u{user}", item, START + user + second) for user in range(20) for item, second in enumerate(seconds)
    ]


@pytest.mark.parametrize(
    ("seconds", "options", "sessions_each"),
    [
        ([0, 60, DAY, 2 * DAY], {}, 1),
        ([0, 60, DAY], {}, 2),  # loses half, and no more
        ([0, 60, DAY, 2 * DAY], {"gap_minutes": 30}, 3),
        ([0, 60, 120, DAY], {"time": "none"}, 1),
    ],
)
def test_histories_stay_whole_where_the_usual_gap_would_lose_most_targets(
    seconds, options, sessions_each, tmp_path, monkeypatch
):
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", 20)
    log = save(tmp_path / "log", as_csv(orders(seconds), HEADER))
    assert (
        prepared(log, **options).manifest["sessions"]
        == len(sessions_of(log, **options))
        == 20 * sessions_each
    )


def test_the_report_says_so_and_the_test_file_is_read_in_the_same_way(tmp_path):
    log = save(tmp_path / "log", as_csv(orders([0, DAY, 2 * DAY]), HEADER))
    dataset = prepared(log, test=save(tmp_path / "test", as_csv(orders([0, 1, 2, DAY])[:4], HEADER)))
    assert "whole history of user_id" in dataset.manifest["report"]["read_as"][0]["columns"]["session"]
    assert [(row["session_id"], len(row["items"])) for row in stored(dataset, "test")] == [("u0", 4)]


def test_a_growing_data_set_turns_to_histories_as_preparing_at_once_would(tmp_path):
    rows = orders([0, 60, DAY, 2 * DAY])
    for number, day in enumerate([row for row in rows if row[1] in items] for items in ([0, 1], [2], [3])):
        grown = narm_dist.prepare(save(tmp_path / f"logs/{number}", as_csv(day, HEADER)), tmp_path / "data")
    assert (grown.fingerprint, grown.manifest["sessions"]) == (prepared(tmp_path / "logs").fingerprint, 20)
