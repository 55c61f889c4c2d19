import pytest

from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import prepare
from narm_dist.errors import NarmError
from tests.data.preparation.shop import as_csv, clicks, prepared, save, sessions_of, stored


def test_a_folder_is_read_in_the_order_of_its_numbers_without_bookkeeping_files(tmp_path):
    for day in (10, 2, 1):
        save(tmp_path / "logs" / f"day-{day}.csv", f"session,item\n1,{day}\n")
    for name in ("_SUCCESS", ".day-1.csv.crc", "README.md"):
        save(tmp_path / "logs" / name, "not a log")
    save(tmp_path / "logs" / "day-3.csv", "session,item\n")
    dataset = prepared(tmp_path / "logs")
    assert [row["items"] for row in stored(dataset, "train")] == [["1", "2", "10"]]
    assert dataset.manifest["report"]["skipped_files"] == [str(tmp_path / "logs" / "README.md")]


def test_a_glob_matches_and_a_file_named_twice_is_read_once(tmp_path):
    for name in ("a1.csv", "a2.csv", "b.csv"):
        save(tmp_path / name, f"session,item\n1,{name}\n")
    dataset = prepare([tmp_path / "a*.csv", tmp_path / "a1.csv"], tmp_path / "out", PrepareOptions())
    assert [row["items"] for row in stored(dataset, "train")] == [["a1.csv", "a2.csv"]]


def test_leftovers_are_passed_over_by_a_glob_and_in_a_shells_list(tmp_path):
    logs = tmp_path / "_lake"
    for name in (
        "_day=1/a.csv",
        "_temporary/0/attempt/b.csv",
        "_day=1/.spark-staging-1/c.csv",
        "run/data/d.csv",
    ):
        save(logs / name, f"session,item\n1,{name}\n1,last\n")
    save(logs / "run/run.json", "{}")
    ways = [logs], [logs / "**/*.csv"], [logs / "_day=1/a.csv", logs / "_temporary/0/attempt/b.csv"]
    for number, given in enumerate(ways):
        dataset = prepare(given, tmp_path / f"out-{number}", PrepareOptions())
        assert [row["items"] for row in stored(dataset, "train")] == [["_day=1/a.csv", "last"]]


def test_hives_null_partition_is_a_missing_value(tmp_path):
    for user in ("7", "__HIVE_DEFAULT_PARTITION__"):
        save(tmp_path / f"logs/user_id={user}/part-0.csv", "item,time\na,1\nb,2\n")
    with pytest.raises(NarmError, match="no user id"):
        prepared(tmp_path / "logs")
    assert prepared(tmp_path / "logs", max_unreadable=1).manifest["dropped"] == {"no_user_id": 2}


def test_paths_that_look_like_globs_or_sql_are_only_paths(tmp_path):
    folder = tmp_path / "it's [1] * é"
    save(folder / "a1.csv", "session,item\n1,wrong\n1,wrong\n")
    log = save(folder / "a[1].csv", "session,item\n1,a\n1,b\n")
    items = save(folder / "items?.csv", "item_id,category\na,x\n")
    assert [row["items"] for row in stored(prepared(log, items=items), "train")] == [["a", "b"]]


def test_a_partitioned_tree_gives_the_date_and_sessions_cross_midnight(tmp_path):
    save(tmp_path / "logs/date=2024-01-01/part-0.csv", "user,item,time\nu,a,23:20:00\nu,b,23:50:00\n")
    save(tmp_path / "logs/date=2024-01-02/part-0.csv", "user,item,time\nu,c,00:20:00\nu,d,00:50:01\n")
    assert sessions_of(tmp_path / "logs") == [("u#1", ["a", "b", "c"]), ("u#2", ["d"])]
    assert sessions_of(tmp_path / "logs", gap_minutes=31) == [("u#1", ["a", "b", "c", "d"])]


def test_a_folder_of_logs_may_hold_the_test_file_and_the_output(tmp_path):
    save(tmp_path / "train.csv", as_csv(clicks()))
    options = PrepareOptions(test=save(tmp_path / "test.csv", "session,item\n1,new\n1,newer\n"))
    first = prepare([tmp_path], tmp_path / "run" / "data", options)
    assert first.known_items("test") == first.known_items("validation") + 2
    assert prepare([tmp_path], tmp_path / "run" / "data", options) == first


def test_files_with_different_columns_are_refused(tmp_path):
    save(tmp_path / "logs/a.csv", "session,item,time\n1,a,1\n")
    save(tmp_path / "logs/b.csv", "session,item\n1,b\n")
    with pytest.raises(NarmError, match=r"a.csv has .* time, but .*b.csv has .* need the same columns"):
        prepared(tmp_path / "logs")


def test_a_missing_log_is_named(tmp_path):
    with pytest.raises(NarmError, match=r"nothing.csv does not exist"):
        prepared(tmp_path / "nothing.csv")
