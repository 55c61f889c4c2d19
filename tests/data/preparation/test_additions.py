import gzip
import random
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import narm_dist
from narm_dist.data.dataset import Dataset
from narm_dist.data.preparation import buckets
from narm_dist.errors import NarmError
from tests.data.preparation.shop import HEADER, SPLITS, START, as_csv, clicks, save, stored
from tests.support.moments import at_every_moment, contents

ROWS = clicks(90)
DAYS = ROWS[:100], ROWS[100:200], ROWS[200:]


def day(folder, number):
    return save(folder / "logs" / f"day-{number}.csv", as_csv(DAYS[number]))


def described(dataset):
    manifest = dataset.manifest
    counts = [manifest[key] for key in ("fingerprint", "clicks", "sessions", "items", "dropped")]
    return counts, manifest["report"]["rows"], [stored(dataset, split) for split in SPLITS]


@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    header=st.sampled_from([HEADER, ("user_id", *HEADER[1:])]),
    options=st.sampled_from([{}, {"min_item_clicks": 3, "test_share": 0.2}, {"newest": 0.5}]),
    bucket_clicks=st.sampled_from([50, 1000]),
)
def test_day_by_day_is_the_same_as_at_once(seed, header, options, bucket_clicks, tmp_path_factory):
    """Sessions cross the days' ends, times tie, a tenth of the clicks come late, and each log is deleted once read."""
    chance, folder = random.Random(seed), tmp_path_factory.mktemp("days")
    ticks = sorted(chance.randrange(150) for _ in range(90))
    rows = dict.fromkeys(
        (tick // 9 + chance.randrange(3), chance.randrange(9), START + 600 * tick) for tick in ticks
    )
    files = [[("", "", "")], [], []]
    for place, row in enumerate(rows):
        files[min(2, place // 30 + (chance.random() < 0.1))].append(row)
    assume(all(files))
    logs = [save(folder / f"day-{n}.csv", as_csv(rows, header)) for n, rows in enumerate(files)]
    with mock.patch.object(buckets, "BUCKET_CLICKS", bucket_clicks):
        at_once = narm_dist.prepare(logs, folder / "at-once", **options)
        for log in logs:
            grown = narm_dist.prepare(log, folder / "grown", **options)
            log.unlink()
    assert described(grown) == described(at_once)


def test_a_lone_click_before_midnight_joins_its_session_and_a_late_one_finds_its_place(tmp_path):
    for name, rows in {
        "1": [*DAYS[0], ("s", "a", START + 10)],
        "2": [("s", "c", START + 30)],
        "3": [("s", "b", START + 20)],
    }.items():
        dataset = narm_dist.prepare(save(tmp_path / f"{name}.csv", as_csv(rows)), tmp_path / "data")
    assert [row["items"] for row in stored(dataset, "train") if row["session_id"] == "s"] == [["a", "b", "c"]]


def test_a_day_given_again_in_any_form_changes_nothing(tmp_path):
    for number in (0, 1):
        first = narm_dist.prepare(day(tmp_path, number), tmp_path / "data")
    before = contents(tmp_path / "data")
    copy = save(tmp_path / "copy.csv.gz", gzip.compress(as_csv(ROWS[50:150][::-1], delimiter=";").encode()))
    for again in ([tmp_path / "logs"], [day(tmp_path, 1)], [copy, day(tmp_path, 0)]):
        assert narm_dist.prepare(again, tmp_path / "data") == first
    assert contents(tmp_path / "data") == before


def test_only_the_new_files_of_a_folder_are_read_and_two_editions_stay(tmp_path):
    for number in range(3):
        day(tmp_path, number)
        with mock.patch.object(buckets, "open_table", wraps=buckets.open_table) as opened:
            dataset = narm_dist.prepare(tmp_path / "logs", tmp_path / "logs" / "data")
        assert [call.args[1].path.name for call in opened.call_args_list] == [f"day-{number}.csv"]
    assert {path.name for path in dataset.folder.iterdir()} == {
        "dataset.json",
        "clicks",
        "edition-2",
        "edition-3",
    }


def test_a_file_may_grow_or_start_afresh_and_a_double_click_stays_double(tmp_path):
    rows = [*ROWS[:100], ROWS[99], *ROWS[100:]]
    for part in (rows[:100], rows[:200], rows[200:]):
        grown = narm_dist.prepare(save(tmp_path / "today.csv", as_csv(part)), tmp_path / "data")
    at_once = narm_dist.prepare(save(tmp_path / "all.csv", as_csv(rows)), tmp_path / "all")
    assert (grown.fingerprint, grown.manifest["clicks"]) == (at_once.fingerprint, len(rows))
    assert grown.manifest["dropped"]["added_before"] == 100


def test_new_features_are_taken_with_or_without_new_clicks(tmp_path):
    for brand in ("old", "newer"):
        items = save(tmp_path / "items.csv", f"item_id,brand\n3,{brand}\n")
        grown = narm_dist.prepare(day(tmp_path, 0), tmp_path / "data", items=items)
    assert grown.fingerprint == narm_dist.prepare(day(tmp_path, 0), tmp_path / "new", items=items).fingerprint


@pytest.mark.parametrize(
    ("first", "content", "second", "cause"),
    [
        ({"min_item_clicks": 2}, as_csv(DAYS[1]), {}, "another --min-item-clicks"),
        ({}, as_csv([(*row, "u") for row in DAYS[1]], (*HEADER, "user_id")), {}, "need the same columns"),
        ({}, as_csv(DAYS[1])[:-15], {}, "truncated"),
        ({"time": "none"}, as_csv(DAYS[1]), {"time": "none"}, "only to one .* with times"),
    ],
    ids=["flags", "columns", "truncated", "no times"],
)
def test_an_addition_that_does_not_fit_is_refused_and_changes_nothing(
    first, content, second, cause, tmp_path
):
    narm_dist.prepare(day(tmp_path, 0), tmp_path / "data", **first)
    before = contents(tmp_path / "data")
    with pytest.raises(NarmError, match=cause):
        narm_dist.prepare(save(tmp_path / "next.csv", content), tmp_path / "data", **second)
    assert contents(tmp_path / "data") == before


def test_a_kill_leaves_one_whole_edition_and_the_same_command_finishes(tmp_path):
    expected = [described(narm_dist.prepare(day(tmp_path, n), tmp_path / "data")) for n in (0, 1)][1:]
    with at_every_moment(tmp_path / "data", tmp_path / "moments") as moments:
        expected.append(described(narm_dist.prepare(day(tmp_path, 2), tmp_path / "data")))
    seen = [expected.index(described(Dataset.open(moment))) for moment in moments]
    assert seen == sorted(seen) and set(seen) == {0, 1}
    last_chance = moments[seen.count(0) - 1]
    assert described(narm_dist.prepare(day(tmp_path, 2), last_chance)) == expected[1]
