"""Logs of analytics events."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import narm_dist
from narm_dist.errors import NarmError
from tests.data.preparation.shop import START, as_csv, prepared, save, sessions_of, stored

# Visitor, second, event, items. Both visitors arrive in the same second, and ann comes back within the idle gap.
EVENTS = [
    ("ann", 0, "page_view", []),
    ("ann", 1, "view_item_list", ["x", "y", "z"]),
    ("ann", 2, "view_item", ["a"]),
    ("bob", 3, "view_item", ["b"]),
    ("bob", 4, "view_promotion", ["sale"]),
    ("bob", 5, "view_item", ["(not set)"]),
    ("ann", 6, "add_to_cart", ["c"]),
    (None, 7, "view_item", ["d"]),
    ("bob", 8, "purchase", ["e", "f", "g"]),
    ("ann", 600, "view_item", ["h"]),
    ("ann", 601, "view_item", ["i"]),
]
SESSIONS = [["a", "c"], ["b", "e"], ["h", "i"]]


def visit(second):
    return START + second // 600 * 600


def ga4_records(as_text=int):
    def parameter(key, number):
        return {"key": key, "value": {"string_value": None, "int_value": as_text(number)}}

    return [
        {
            "event_date": "20231114",
            "event_timestamp": as_text((START + second) * 10**6),
            "event_name": event,
            "event_params": [parameter("ga_session_number", 1), parameter("ga_session_id", visit(second))],
            "user_id": None if second else "logged in",
            "user_pseudo_id": visitor,
            "items": [{"item_id": item, "item_name": "A thing"} for item in items],
        }
        for visitor, second, event, items in EVENTS
    ]


def ga4_export(form, folder):
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(ga4_records()), folder / "log")
    elif form == "json":
        save(folder / "log", "\n".join(map(json.dumps, ga4_records(str))))
    else:
        header = "event_timestamp", "event_name", "user_id", "user_pseudo_id", "ga_session_id", "item_id"
        rows = [
            ((START + second) * 10**6, event, None, visitor, visit(second), item)
            for visitor, second, event, items in EVENTS
            for item in items or [None]
        ]
        save(folder / "log", as_csv(rows, header))
    return folder / "log"


def items_of(dataset):
    return sorted(row["items"] for row in stored(dataset, "train"))


@pytest.mark.parametrize("form", ["parquet", "json", "unnested csv"])
def test_ga4_needs_no_flags(form, tmp_path):
    dataset = prepared(ga4_export(form, tmp_path))
    assert items_of(dataset) == SESSIONS
    assert dataset.manifest["dropped"] == {
        "only_shown": 4 if form == "unnested csv" else 2,
        "event_without_item": 2,
        "anonymous_event": 1,
        "same_event": 2,
    }


@pytest.mark.parametrize(
    ("options", "sessions"),
    [
        ({"gap_minutes": 30}, [["a", "c", "h", "i"], ["b", "e"]]),
        ({"gap_minutes": 5}, SESSIONS),
        ({"session": "user_pseudo_id"}, [["a", "c", "h", "i"], ["b", "e"]]),
        ({"session": "ga_session_id"}, SESSIONS),
        ({"session": "user_pseudo_id+ga_session_id"}, SESSIONS),
        ({"event": "none"}, [["b", "sale", "e"], ["h", "i"], ["x", "a", "c"]]),
        ({"keep_event": ["view_item_list", "view_item"]}, [["h", "i"], ["x", "a"]]),
    ],
)
def test_flags_take_effect_on_ga4(options, sessions, tmp_path):
    assert items_of(prepared(ga4_export("parquet", tmp_path), **options)) == sessions


def test_sessions_that_were_made_from_ga4_keep_their_lists_and_times(tmp_path):
    record = {"user_pseudo_id": "ann", "items": ["b", "a"], "timestamps": [START + 1, START]}
    assert sessions_of(save(tmp_path / "log", json.dumps(record))) == [(0, ["a", "b"])]


def test_other_trackers_events_are_not_sessions_either(tmp_path):
    records = [
        {
            "userId": visitor,
            "timestamp": START + second,
            "event": event.replace("view_item_list", "Product List Viewed"),
        }
        | {"properties": {"products": [{"product_id": item} for item in items]}}
        for visitor, second, event, items in EVENTS
        if visitor == "ann"
    ]
    log = save(tmp_path / "log", "\n".join(map(json.dumps, records)))
    assert sessions_of(log) == [("ann#1", ["a", "c", "h", "i"])]


def test_impressions_are_not_clicks_unless_asked_for(tmp_path):
    log = save(tmp_path / "log", "session,item,event_type\n1,a,click\n1,x,impression\n1,b,click\n")
    assert sessions_of(log) == [("1", ["a", "b"])]
    assert sessions_of(log, event="none") == [("1", ["a", "x", "b"])]


@pytest.mark.parametrize(
    ("start", "sessions"), [(START, 21), (START - 10**7, 20)], ids=["start times", "serial numbers"]
)
def test_an_id_that_is_the_visits_start_time_is_told_apart_by_its_user(start, sessions, tmp_path):
    rows = [(start + n, f"user {n}", item, START + n + item) for n in range(20) for item in (1, 2)]
    rows += [(start, "another", item, START + item) for item in (3, 4)]
    log = save(tmp_path / "log", as_csv(rows, ("visit_id", "visitor_id", "item_id", "time")))
    assert prepared(log).manifest["sessions"] == sessions


def test_a_list_of_other_things_with_types_is_not_the_clicks_events(tmp_path):
    record = {"items": ["a", "b"], "devices": [{"type": "impression", "name": "x"}] * 3}
    assert sessions_of(save(tmp_path / "log", json.dumps(record))) == [(0, ["a", "b"])]


def test_ga_session_id_without_its_visitor_is_taken_only_on_request(tmp_path):
    log = save(tmp_path / "log", f"ga_session_id,item_id\n{START},a\n{START},b\n")
    with pytest.raises(NarmError, match=r"user_pseudo_id.*--session ga_session_id"):
        prepared(log)
    assert items_of(prepared(log, session="ga_session_id")) == [["a", "b"]]


def test_an_event_type_that_never_occurs_is_a_mistake_but_one_day_may_lack_it(tmp_path):
    header = "session,item,time,event\n"
    late = "".join(f"1,a,{n},view\n" for n in range(3000)) + "1,b,3000,Purchase\n"
    first, second = (
        save(tmp_path / "1.csv", header + late),
        save(tmp_path / "2.csv", header + "2,a,9000,view\n"),
    )
    with pytest.raises(NarmError, match=r"no clicks of type purchases.*'view'.*--keep-event"):
        prepared(first, keep_event=["view", "purchases"])
    for log in (first, second):
        dataset = narm_dist.prepare(log, tmp_path / "data", keep_event=["view", "purchase"])
    assert dataset.manifest["clicks"] == 3002
