import pytest

from narm_dist.errors import NarmError
from tests.data.preparation.shop import prepared, save, sessions_of, stored

SHAPES = {
    "yoochoose": "1,2014-04-07T10:54:09.868Z,22,0\n1,2014-04-07T10:51:09.277Z,11,S\n2,2014-04-07T13:56:37.614Z,33,0\n",
    "diginetica": "session_id;user_id;item_id;timeframe;eventdate\n"
    "1;NA;22;1031018;2016-05-09\n1;NA;11;526309;2016-05-09\n2;7;33;5;2016-05-10\n",
    "retailrocket": "timestamp,visitorid,event,itemid,transactionid\n"
    "1433221392117,9,view,22,\n1433221332117,9,view,11,\n1433229332117,9,addtocart,33,\n",
    "rees46": "event_time,event_type,product_id,category_id,brand,price,user_id,user_session\n"
    "2019-10-01 00:00:09 UTC,view,22,2103807459595387724,a,35.79,5,72d76fde-8bb3\n"
    "2019-10-01 00:00:00 UTC,view,11,2053013552326770905,,33.2,5,72d76fde-8bb3\n"
    "2019-10-01 00:00:11 UTC,cart,33,2053013559792632471,b,543.1,5,9333dfbd-b87a\n",
    "otto": '{"session":0,"events":[{"aid":11,"ts":1659304800025,"type":"clicks"},'
    '{"aid":22,"ts":1659304904511,"type":"carts"}]}\n'
    '{"session":1,"events":[{"aid":33,"ts":1659304800025,"type":"clicks"}]}\n',
    "globo": "user_id,session_id,session_start,session_size,click_article_id,click_timestamp\n"
    "7,1,1506828988000,2,22,1506829330533\n7,1,1506828988000,2,11,1506828988615\n8,2,1506828989000,1,33,1506828989615\n",
    "recbole": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
    "1\t22\t3\t881250999\n1\t11\t3\t881250949\n2\t33\t1\t891717742\n",
    "lists in csv": 'session_id,items\n1,"[11, 22]"\n2,[33]\n',
    "date and clock": "Session,Item,Date,Time\n1,22,2024-01-02,0:01\n1,11,2024-01-01,23:59\n2,33,2024-01-02,9:00\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_known_shapes_need_no_flags(shape, tmp_path):
    assert [items for _, items in sessions_of(save(tmp_path / "log", SHAPES[shape]))] == [
        ["11", "22"],
        ["33"],
    ]


def test_flags_name_other_columns_whatever_their_text(tmp_path):
    log = save(tmp_path / "log.csv", 'Report\n"v\'); --","a""b",wann\n1,y,2\n1,x,1\n')
    assert sessions_of(log, session="v'); --", item='a"b', time="WANN") == [("1", ["x", "y"])]


def test_a_file_without_a_header_takes_positions_and_loses_no_row(tmp_path):
    log = save(tmp_path / "log.csv", "a;2;item\na;1;y\n")
    assert sessions_of(log, session="1", time="2", item="3") == [("a", ["y", "item"])]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "session_id,item_id,product_id\n1,2,3\n",
            {},
            "'item_id' and 'product_id' are equally likely.*--item",
        ),
        ("session_id,thing\n1,2\n", {}, "no item column.*'thing'.*--item"),
        ("who,item_id\n1,2\n", {}, "no session column.*--session.*--user"),
        ("user_id,item_id\n1,2\n", {}, "no time column.*idle gaps"),
        ("session_id,item_id\n1,2\n", {"time": "when"}, "no column called 'when'.*'session_id', 'item_id'"),
        ("session_id,item_id\n1,2\n", {"keep_event": "view"}, "no event column.*--event"),
        ("session_id,item_id,wann\n1,2,2024-01-01 10:00\n", {}, "'wann' looks like times.*--time none"),
        ("session_id,item_id,time,date\n1,2,30,2024-01-01\n", {}, "'time' holds small numbers.*--order"),
        ("session_id,item_id,date,position\n1,2,2024-01-01,1\n", {}, "'position' could be.*--order none"),
        (
            "session,item,date,tick\n1,2,2024-05-01,1714557600000\n",
            {},
            "'tick' looks like times of day.*--time date",
        ),
        ("session,item,ts,zeit\n1,2,2024-05-01,2024-05-01 10:00\n", {}, "'zeit' looks like times of day"),
        ("session,item,date,hms\n1,2,2024-05-01,10:00:03\n", {}, "'hms' looks like times of day"),
        ("session,item,click_ms\n1,2,1714557600000\n", {}, "'click_ms' looks like times"),
        ('{"session":1,"product":"A hat","cart":{"product_id":2,"n":1}}\n', {}, "equally likely.*--item"),
        ("session_id,items\n1,2 3 4\n", {}, "could be one id or several"),
        ("session_id,item_id\n1,2\n2,3\n", {}, "no session has two clicks"),
        (SHAPES["otto"], {"keep_event": "view"}, "no clicks of type view.*--keep-event"),
    ],
)
def test_a_doubtful_or_missing_column_stops_with_the_cure(content, options, message, tmp_path):
    with pytest.raises(NarmError, match=f"log.csv.*{message}"):
        prepared(save(tmp_path / "log.csv", content), **options)


def test_a_date_is_enough_beside_times_of_something_else(tmp_path):
    log = save(
        tmp_path / "log",
        "session,item,date,signed_up\n1,b,2024-05-02,1614557600\n1,a,2024-05-01,1614557600\n",
    )
    assert sessions_of(log) == [("1", ["a", "b"])]


def test_time_none_takes_the_order_of_the_file(tmp_path):
    assert sessions_of(save(tmp_path / "log", SHAPES["globo"]), time="none")[0] == ("1", ["22", "11"])


def test_only_the_chosen_events_are_kept_and_the_rest_are_counted(tmp_path):
    log = save(tmp_path / "log.csv", "session,item,event\n1,a,View\n1,,search\n1,b,buy\n1,c,cart\n")
    dataset = prepared(log, keep_event=["view", "cart"])
    assert [row["items"] for row in stored(dataset, "train")] == [["a", "c"]]
    assert dataset.manifest["dropped"] == {"other_event_type": 2}


def test_sessions_numbered_per_user_are_not_merged(tmp_path):
    log = save(tmp_path / "log.csv", "user_id,session_id,item_id\nu,1,a\nv,1,b\nu,1,c\nv,1,d\n")
    with pytest.raises(NarmError, match=r"several users.*--session user_id\+session_id"):
        prepared(log)
    rows = stored(prepared(log, session="user_id+session_id"), "train")
    assert {row["user_id"]: row["items"] for row in rows} == {"u": ["a", "c"], "v": ["b", "d"]}


def test_a_session_belongs_to_the_user_who_logs_in_during_it(tmp_path):
    log = save(tmp_path / "log.csv", "user_id,session_id,item_id\nNA,1,a\n007,1,b\nNA,2,a\n,2,b\n")
    assert {row["session_id"]: row["user_id"] for row in stored(prepared(log), "train")} == {
        "1": "007",
        "2": None,
    }
