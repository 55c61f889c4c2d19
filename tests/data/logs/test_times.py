from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from narm_dist.errors import NarmError
from tests.data.preparation.shop import as_csv, prepared, save, sessions_of, stored

MOMENTS = [datetime(2024, 1, 2, 9, 5, tzinfo=UTC), datetime(2024, 1, 13, 21, 30, tzinfo=UTC)]
NANOSECONDS = [int(moment.timestamp()) * 10**9 for moment in MOMENTS]


def log_of(tmp_path, times):
    return save(tmp_path / "log.csv", as_csv([(1, f"item {n}", time) for n, time in enumerate(times)]))


def times_of(log, **options):
    [session] = stored(prepared(log, **options), "train")
    return session["times"]


@pytest.mark.parametrize(
    ("pattern", "hours"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", 0),
        ("%Y-%m-%d %H:%M", 0),
        ("%Y-%m-%d %H:%M:%S UTC", 0),
        ("%Y-%m-%dT%H:%M:%S.%f+02:00", 2),
        ("%Y-%m-%d %H:%M:%S -0800", -8),
        ("%Y-%m-%d %H:%M:%S Europe/Paris", 1),
        ("%Y-%m-%d %I:%M:%S %p", 0),
        ("%Y/%m/%d %H:%M:%S", 0),
        ("%d.%m.%Y %H:%M", 0),
        ("%d/%m/%y %H:%M", 0),
        ("%m/%d/%Y %I:%M %p", 0),
        ("%d %b %Y %H:%M:%S", 0),
        ("%Y%m%d%H%M%S", 0),
    ],
)
def test_written_times_are_read_as_the_same_moments(pattern, hours, tmp_path):
    local = [moment.astimezone(timezone(timedelta(hours=hours))).strftime(pattern) for moment in MOMENTS]
    assert times_of(log_of(tmp_path, local)) == NANOSECONDS


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_an_epoch_unit_is_told_by_its_size(unit, tmp_path):
    assert times_of(log_of(tmp_path, [time // unit for time in NANOSECONDS])) == NANOSECONDS


@pytest.mark.parametrize(
    "times",
    [
        ["1704186300000000002", "1704186300000000001"],
        ["1704186300.000000002", "1704186300,000000001"],
        ["2024-01-02T09:05:00.000000002Z", "2024-01-02T10:05:00.000000001+01:00"],
    ],
)
def test_one_nanosecond_decides_the_order(times, tmp_path):
    log = log_of(tmp_path, times)
    assert sessions_of(log) == [("1", ["item 1", "item 0"])]
    assert times_of(log) == [NANOSECONDS[0] + 1, NANOSECONDS[0] + 2]


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (["45293.378472222", "45304.895833333"], "spreadsheet"),
        (["9h05 2-1-2024", "21h30 13-1-2024"], "%Hh%M %d-%m-%Y"),
    ],
)
def test_a_given_format_is_followed(times, time_format, tmp_path):
    assert times_of(log_of(tmp_path, times), time_format=time_format) == NANOSECONDS


def test_dates_that_could_be_day_first_or_month_first_need_the_flag(tmp_path):
    log = log_of(tmp_path, ["01/02/2024 10:00", "02/01/2024 10:00"])
    with pytest.raises(
        NarmError, match=r"log.csv.*'01/02/2024 10:00'.*day-first or month-first.*--time-format"
    ):
        prepared(log)
    assert sessions_of(log, time_format="day-first") == [("1", ["item 1", "item 0"])]
    assert sessions_of(log, time_format="month-first") == [("1", ["item 0", "item 1"])]


def test_a_late_thirteenth_settles_which_comes_first(tmp_path):
    [(_, items)] = sessions_of(log_of(tmp_path, ["01/02/2024"] * 3000 + ["13/01/2024"]))
    assert items[0] == "item 3000"


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["soon", "later"], "cannot be read.*--time-format"),
        (["45293.37", "45293.38"], "seconds or a spreadsheet's days"),
        (["1.70419E+12", "1.70419E+12"], "rounded to a few digits"),
    ],
)
def test_times_that_cannot_be_trusted_are_refused(times, message, tmp_path):
    with pytest.raises(NarmError, match=f"log.csv: column 'timestamp'.*{message}"):
        prepared(log_of(tmp_path, times))


SECONDS = np.arange(1_714_521_601, 1_714_581_601, 41)


@pytest.mark.parametrize(
    "times",
    [
        [f"{time:.7e}" for time in SECONDS],
        [f"{time * 1000:.6E}".replace("+", "") for time in SECONDS],
        SECONDS.astype(np.float32).astype(np.float64),
        SECONDS.astype(np.float32).astype(np.int64),
        (SECONDS * 1000).astype(np.float32).astype(np.int64),
        [np.format_float_positional(time) for time in SECONDS.astype(np.float32)],
        (SECONDS * 1000).round(-6),
    ],
    ids=["pandas", "Java", "widened", "as integers", "milliseconds", "shortest", "spreadsheet"],
)
def test_times_that_have_lost_their_last_digits_are_refused(times, tmp_path):
    with pytest.raises(NarmError, match=r"column 'timestamp' has times .* digits"):
        prepared(log_of(tmp_path, times))


@pytest.mark.parametrize(
    "times",
    [[f"{time:.9e}" for time in SECONDS], SECONDS // 3600 * 3600, np.unique(SECONDS.round(-2))],
    ids=["all digits", "whole hours", "coarse without ties"],
)
def test_round_times_alone_are_no_sign_of_damage(times, tmp_path):
    assert len(sessions_of(log_of(tmp_path, times))[0][1]) == len(times)


def test_doubles_read_as_their_text_does_and_float32_is_refused(tmp_path):
    seconds = [1704186300.277, 1704186301.5]
    for name, type in (("64", pa.float64()), ("32", pa.float32())):
        pq.write_table(
            pa.table({"session": [1, 1], "item": [1, 2], "time": pa.array(seconds, type)}), tmp_path / name
        )
    assert (
        times_of(tmp_path / "64")
        == times_of(log_of(tmp_path, seconds))
        == [1704186300277 * 10**6, 17041863015 * 10**8]
    )
    with pytest.raises(NarmError, match="32-bit floats"):
        prepared(tmp_path / "32")


def test_equal_times_keep_the_order_of_a_file_that_is_read_on_several_threads(tmp_path):
    """The file is larger than DuckDB's buffer, and its one earlier click forces a real sort."""
    items = [f"{n * 7919 % 400_009:0100}" for n in range(400_000)]
    log = save(
        tmp_path / "log.csv",
        "session,item,time\n" + "".join(f"1,{item},5\n" for item in items) + "1,first,4\n",
    )
    assert sessions_of(log) == [("1", ["first", *items])]
