from collections import Counter
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from narm_dist.data.preparation import buckets, catalogue, store
from narm_dist.errors import NarmError
from tests.data.preparation.shop import (
    HEADER,
    SPLITS,
    START,
    as_csv,
    clicks,
    prepared,
    save,
    stored,
    vocabulary,
)

DAY = 86_400


def plain_sessions(rows, gap=None):
    """The definition: a stable sort by time, grouped by key, and cut where the key was idle too long."""
    sessions, visits = {}, Counter()
    for key, item, time in sorted(rows, key=lambda row: row[2]):
        if gap and (not visits[key] or time * 10**9 - sessions[f"{key}#{visits[key]}"][-1][1] > gap * 10**9):
            visits[key] += 1
        sessions.setdefault(f"{key}#{visits[key]}" if gap else str(key), []).append((str(item), time * 10**9))
    return sessions


def steps(sessions):
    return Counter((name, *step) for name, session in sessions for step in pairwise(session))


def clicks_in(rows):
    return [(row["session_id"], list(zip(row["items"], row["times"], strict=True))) for row in rows]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 12), st.integers(0, 40)), min_size=12, max_size=70
    ),
    by_user=st.booleans(),
    share=st.sampled_from([None, 0, 0.2, 0.5]),
    bucket_clicks=st.sampled_from([20, 1000]),
)
def test_every_step_of_every_session_lands_in_one_split_and_training_precedes_the_rest(
    rows, by_user, share, bucket_clicks, tmp_path_factory
):
    rows = [(key, item, START + 600 * tick) for key, item, tick in rows]
    expected = plain_sessions(rows, 1800 if by_user else None)
    if by_user and 2 * steps(expected.items()).total() < steps(plain_sessions(rows).items()).total():
        expected = plain_sessions(rows)  # the gaps would lose most targets
    assume(steps(expected.items()) and len({row[2] for row in rows}) > 1)
    header = ("user_id" if by_user else "session_id", "item_id", "timestamp")
    log = save(tmp_path_factory.mktemp("split") / "log.csv", as_csv(rows, header))
    with (
        mock.patch.object(buckets, "BUCKET_CLICKS", bucket_clicks),
        mock.patch.object(catalogue, "SHARD_ENTRIES", bucket_clicks),
    ):
        dataset = prepared(log, test_share=share, validation_share=share)
    train, validation, test = splits = [stored(dataset, split) for split in SPLITS]

    assert steps(clicks_in(train + validation + test)) == steps(expected.items())
    assert train and all(len(row["items"]) > 1 for rows in splits for row in rows)
    assert all(a["times"][-1] < b["times"][-1] for a in train for b in validation)
    assert all(a["times"][-1] < b["times"][1] for a in train + validation for b in test)
    assert share != 0 or not validation + test

    manifest, items = dataset.manifest, vocabulary(dataset)
    kept = (
        sum(len(row["items"]) for rows in splits for row in rows) - manifest["report"]["sessions_cut_in_two"]
    )
    assert kept + sum(manifest["dropped"].values()) == manifest["clicks"] == len(rows)
    assert (manifest["sessions"], manifest["items"]) == (len(expected), len({row[1] for row in rows}))

    counts = Counter(item for row in train for item in row["items"])
    order = sorted(counts, key=lambda item: (-counts[item], item))
    for name, sessions in zip(SPLITS, splits, strict=True):
        order += sorted({item for row in sessions for item in row["items"]} - set(order))
        assert dataset.known_items(name) == len(order)
        assert dataset.targets(name) == sum(len(row["items"]) - 1 for row in sessions)
    assert (items["item_id"], items["clicks"]) == (order, [counts[item] for item in order])
    by_time = sorted((time, item) for _, session in clicks_in(train + validation) for item, time in session)
    assert [time and time.value for time in items["last_click"]] == list(
        map({i: t for t, i in by_time}.get, order)
    )


@settings(max_examples=8)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 11), st.integers(0, 9), st.integers(0, 30)), min_size=30, max_size=60
    ),
    bucket_clicks=st.sampled_from([10, 1000]),
)
def test_last_session_holds_out_each_users_last_two_whole(rows, bucket_clicks, tmp_path_factory):
    rows = [(key, item, START + tick, key % 4 or "") for key, item, tick in rows]
    sessions = {name: s for name, s in plain_sessions([row[:3] for row in rows]).items() if len(s) > 1}
    expected = {"train": dict(sessions), "validation": {}, "test": {}}
    for user in (1, 2, 3):
        own = sorted((s[-1][1], name) for name, s in sessions.items() if int(name) % 4 == user)
        for split, (_, name) in zip(("test", "validation"), own[:0:-1], strict=False):
            expected[split][name] = expected["train"].pop(name)
    assume(expected["test"] and len({row[2] for row in rows}) > 1)
    log = save(tmp_path_factory.mktemp("users") / "log.csv", as_csv(rows, (*HEADER, "user_id")))
    with mock.patch.object(buckets, "BUCKET_CLICKS", bucket_clicks):
        dataset = prepared(log, protocol="last-session")
    assert {split: dict(clicks_in(stored(dataset, split))) for split in SPLITS} == expected


def steady(days, per_day=100):
    """Two-click sessions at even steps."""
    starts = [START + n * DAY // per_day for n in range(days * per_day)]
    return [(n, (n + step) % 17, start + step) for n, start in enumerate(starts) for step in (0, 1)]


def test_by_default_a_twentieth_is_held_out_twice(tmp_path):
    dataset = prepared(save(tmp_path / "log.csv", as_csv(steady(4))))
    assert [dataset.targets(split) for split in SPLITS] == [361, 19, 20]


def test_the_default_share_is_capped_and_a_given_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("narm_dist.data.preparation.cuts.DEFAULT_MOST_TARGETS", 10)
    dataset = prepared(save(tmp_path / "log.csv", as_csv(steady(4))), test_share=0.25)
    assert [dataset.targets(split) for split in SPLITS] == [290, 10, 100]


@pytest.mark.parametrize("strays", [0, 5])
@pytest.mark.parametrize(("options", "targets"), [({"test_days": 1}, 100), ({}, 25)])
def test_stray_times_do_not_empty_the_test_set(strays, options, targets, tmp_path):
    late = [(n, 3, START + (20 + 9 * n) * DAY) for n in range(strays)]
    dataset = prepared(save(tmp_path / "log.csv", as_csv(steady(5) + late)), **options)
    assert dataset.targets("test") == targets + strays


def test_without_times_the_last_sessions_of_the_file_are_held_out(tmp_path):
    rows = [(name, step) for name in "zyxwvutsrq" for step in (1, 2)]
    dataset = prepared(
        save(tmp_path / "log.csv", as_csv(rows, ("session", "item"))), test_share=0.2, validation_share=0.25
    )
    oldest_first = [sorted(stored(dataset, split), key=lambda row: row["position"]) for split in SPLITS]
    assert ["".join(row["session_id"] for row in rows) for rows in oldest_first] == ["zyxwvu", "ts", "rq"]


def test_a_log_of_one_date_is_split_by_the_order_of_the_file(tmp_path):
    rows = [(session, item, "2024-01-02") for session, item, _ in steady(1)]
    dataset = prepared(save(tmp_path / "log.csv", as_csv(rows)))
    assert [row["session_id"] for row in stored(dataset, "test")] == ["95", "96", "97", "98", "99"]


def test_a_given_test_set_is_untouched_and_changes_nothing_before_it(tmp_path):
    log = save(tmp_path / "log.csv", as_csv(clicks()))
    test_rows = [(1, "new", START - 5), (1, 3, START - 4), (1, "rare", START + DAY), (2, 3, START)]
    with_test = prepared(log, test=save(tmp_path / "test.csv", as_csv(test_rows)), min_item_clicks=6)
    without = prepared(log, test_share=0, min_item_clicks=6)
    assert [row["items"] for row in stored(with_test, "test")] == [["new", "3", "rare"]]
    assert all(stored(with_test, split) == stored(without, split) for split in SPLITS[:2])
    assert vocabulary(with_test)["item_id"] == [*vocabulary(without)["item_id"], "new", "rare"]


def test_a_given_test_set_leaves_all_training_targets_in_train_and_validation(tmp_path):
    log = save(tmp_path / "log.csv", as_csv(clicks()))
    dataset = prepared(log, test=save(tmp_path / "test.csv", as_csv(clicks(seed=1))))
    kept = stored(dataset, "train") + stored(dataset, "validation")
    assert dict(clicks_in(kept)) == {name: s for name, s in plain_sessions(clicks()).items() if len(s) > 1}


@pytest.mark.parametrize("bucket_clicks", [300, 10_000])
def test_a_protocol_filters_by_training_clicks_alone(bucket_clicks, tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", bucket_clicks)
    monkeypatch.setattr(catalogue, "SHARD_ENTRIES", 30)
    rows = steady(5)
    rows += [(n, "late hit", rows[2 * n][2] + 2) for n in (395, 396, 397, 398, *range(450, 460))]
    rows += [(n, "old hit", rows[2 * n][2] + 2) for n in (0, 1, 2, 3, 395)]
    dataset = prepared(save(tmp_path / "log.csv", as_csv(rows)), protocol="yoochoose-1-4")
    training = stored(dataset, "train") + stored(dataset, "validation")
    assert sorted(int(row["session_id"]) for row in training) == list(range(300, 400))
    assert {item for row in training for item in row["items"] if "hit" in item} == {"old hit"}
    assert sum("late hit" in row["items"] for row in stored(dataset, "test")) == 10
    assert dataset.manifest["dropped"] == {"older_than_newest_share": 604, "rare_item": 4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_days": 7}, "Lower --test-days"),
        ({"test_days": 1, "time": "none"}, "no times.*--test-share"),
        ({"min_item_clicks": 999}, "Lower --min-item-clicks"),
        ({"test_share": 1}, "--test-share must be"),
        ({"test": "a", "test_days": 1}, "Give only one"),
        ({"protocol": "other"}, "--protocol must be one of"),
        ({"protocol": "last-session"}, "no users.*--user"),
        ({"protocol": "last-session", "user": "item_id", "test_days": 1}, "Leave out --test-days"),
        ({"protocol": "last-session", "user": "session_id", "time": "none"}, "no times.*--time"),
        ({"protocol": "last-session", "user": "session_id"}, "no user with two sessions"),
        ({"time_format": "other"}, "--time-format must be"),
    ],
)
def test_options_that_leave_nothing_or_mean_nothing_are_refused(options, message, tmp_path):
    with pytest.raises(NarmError, match=message):
        prepared(save(tmp_path / "log.csv", as_csv(steady(2))), **options)


def test_row_groups_are_even_and_each_mixes_old_and_new_sessions(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "ROW_GROUP_TARGETS", 100)
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", 300)
    dataset = prepared(save(tmp_path / "log.csv", as_csv(steady(10))), test_share=0, validation_share=0)
    assert [block.targets for block in dataset.blocks("train")] == pytest.approx([100] * 10, abs=1)
    days = [int(row["session_id"]) // 100 for row in stored(dataset, "train")]
    assert all(len(set(days[start : start + 100])) >= 9 for start in range(0, 1000, 100))


def test_a_very_long_session_stays_whole(tmp_path):
    rows = [("bot", n % 1000) for n in range(200_000)] + [(n // 2, n) for n in range(100)]
    log = save(tmp_path / "log.csv", as_csv(rows, ("session", "item")))
    dataset = prepared(log, test_share=0, validation_share=0)
    assert all(block.targets for block in dataset.blocks("train"))
    [bot] = [row["items"] for row in stored(dataset, "train") if row["session_id"] == "bot"]
    assert bot == [str(n % 1000) for n in range(200_000)]
