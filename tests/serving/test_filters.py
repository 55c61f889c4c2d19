import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import narm_dist
from narm_dist.data.logs.item_lists import read_item_list
from narm_dist.errors import NarmError
from narm_dist.storage import locate
from tests.support.datasets import chain_sessions, write_dataset, write_log
from tests.support.seasons import SMALL

ITEMS = 401
some_items = st.lists(st.integers(0, ITEMS + 5), max_size=30)
many_items = st.builds(
    lambda start, step: list(range(start, ITEMS, step)), st.integers(0, 9), st.integers(1, 3)
)


@pytest.fixture(scope="module", params=["narm", "narm-paper", "hybrid", "item-knn"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("filters")
    dataset = write_dataset(folder / "data", chain_sessions(500, ITEMS), block_sessions=500)
    return narm_dist.train(dataset, folder / "run", request.param, SMALL | {"train.epochs": 1})


@pytest.fixture(scope="module")
def model(run):
    return narm_dist.load(run)


@settings(max_examples=25)
@given(
    sessions=st.lists(some_items, min_size=1, max_size=3),
    k=st.sampled_from([1, 20, 200]),
    exclude_seen=st.booleans(),
    allow=st.none() | some_items | many_items,
    deny=st.none() | some_items | many_items,
)
def test_an_answer_is_the_whole_ranking_without_what_is_unwanted(
    model, sessions, k, exclude_seen, allow, deny
):
    wanted = {item for item in model.item_ids.to_pylist() if allow is None or item in allow} - set(deny or ())
    assume(wanted)
    wishes = {"exclude_seen": exclude_seen, "allow": allow, "deny": deny}
    wholes, answers = model.recommend_many(sessions, ITEMS), model.recommend_many(sessions, k, **wishes)
    for session, whole, answer in zip(sessions, wholes, answers, strict=True):
        score_of = dict(zip(*whole, strict=True))
        left = [item for item in whole.items if item in wanted and not (exclude_seen and item in session)]
        for items in (answer.items, model.recommend(session, k, **wishes).items):
            assert len(set(items)) == len(left[:k]) and set(items) <= set(left)
            assert [score_of[item] for item in items] == pytest.approx(
                [score_of[i] for i in left[:k]], abs=1e-4
            )


def test_a_file_of_sessions_gets_the_same_answers_in_any_slices(run, model, tmp_path, monkeypatch):
    sessions = [[], [999], *chain_sessions(30, ITEMS, seed=1)]
    wishes = {"exclude_seen": True, "allow": sessions[2] + [1, 2, 3]}
    expected = [answer.items for answer in model.recommend_many(sessions, 5, **wishes)]
    for module in ("model", "filters"):
        monkeypatch.setattr(f"narm_dist.serving.{module}.LISTED_AT_ONCE", 40)
    assert (
        narm_dist.recommend(run, write_log(tmp_path / "log", sessions), tmp_path / "out", 5, **wishes) == 32
    )
    assert pq.read_table(tmp_path / "out")["items"].to_pylist() == expected and len(expected[2]) < 5
    with pytest.raises(NarmError, match="leave no item"):
        model.recommend([1], allow=["unknown"])


@pytest.mark.parametrize(
    "content",
    [
        b"007\n12\n",
        b'\xef\xbb\xbf"007"\r\n\r\n12',
        b"Out of stock\n\nname;SKU\nlamp;007\nmug;12\n",
        b'{"item_id": "007"}\n{"item_id": 12}\n',
        None,
    ],
)
def test_a_list_is_lines_or_a_table(content, tmp_path):
    pq.write_table(pa.table({"id": ["007", None, "12"]}), tmp_path / "list")
    if content:
        (tmp_path / "list").write_bytes(content)
    assert read_item_list(locate(tmp_path / "list")) == ["007", "12"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"1.50683E+15\n", "rounded"), (b"a,b\n", "no id column"), (b"\xe9\n", "UTF-8")]
)
def test_a_list_that_could_be_misread_is_refused(content, cause, tmp_path):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(NarmError, match=cause):
        read_item_list(locate(tmp_path / "list"))
