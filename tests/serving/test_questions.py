"""Times and earlier sessions, through the API, the command and a log."""

import json
from datetime import datetime, timedelta

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import narm_dist
from narm_dist import NarmError
from narm_dist.cli.main import app
from tests.support.planted import planted_dataset
from tests.training.test_presets import config_of

LOG = """session_id,user_id,item_id,time
late,ann,article,2024-01-02 10:00:00
late,ann,back,2024-01-02 10:06:40
early,ann,home,2024-01-01 10:00:00
early,ann,taste-1,2024-01-01 10:00:01
other,bob,article,2024-01-03 10:00:00
other,bob,back,2024-01-03 10:00:05
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("questions"), config_of("hgru4rec")
    settings = config.flat() | {"model.dwell_seconds": 75, "train.epochs": 1}
    return narm_dist.train(planted_dataset(folder), folder / "run", settings=settings)


def test_every_way_of_asking_reads_the_same_times_and_earlier_sessions(run, tmp_path):
    model, items, earlier = narm_dist.load(run), ["article", "back"], [["home", "never seen", "taste-1"]]
    ann, bob = model.recommend_many([items] * 2, 3, times=[[7, 407], [0, 5]], earlier=[earlier, []])
    assert bob.scores == pytest.approx(model.recommend(items, 3).scores, abs=1e-5)
    for partly in ({"times": [0, 400]}, {"earlier": earlier}):
        assert model.recommend(items, 3, **partly).scores != pytest.approx(ann.scores, abs=1e-4)

    moments = [datetime(2024, 1, 1) + timedelta(seconds=n) for n in (0, 400)]
    assert model.recommend(items, 3, times=moments, earlier=earlier).scores == pytest.approx(
        ann.scores, abs=1e-5
    )
    flags = ["-k", "3", "--json", "--seconds", "0,400", "--earlier", 'home,"a, b",taste-1']
    printed = CliRunner().invoke(app, ["recommend", str(run.path), *items, *flags]).stdout
    assert json.loads(printed)["scores"] == pytest.approx(ann.scores, abs=1e-5)

    (tmp_path / "log.csv").write_text(LOG)
    narm_dist.recommend(run, tmp_path / "log.csv", tmp_path / "out.parquet", 3)
    late, _, other = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert late["scores"] + other["scores"] == pytest.approx(ann.scores + bob.scores, abs=1e-5)
    assert narm_dist.evaluate(run, tmp_path / "log.csv")["cases"] == 3


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"times": [0]}, "one time for each item"),
        ({"times": [5, 0]}, "in the order of its clicks"),
        ({"times": [0, float("nan")]}, "finite"),
        ({"times": ["noon", "one"]}, "seconds or a datetime"),
        ({"earlier": ["home", "taste-1"]}, "A session is a list"),
    ],
)
def test_a_mistake_in_them_is_named(run, given, cause):
    with pytest.raises(NarmError, match=cause):
        narm_dist.load(run).recommend(["article", "back"], **given)


def test_an_id_from_undecodable_bytes_is_refused(run):
    with pytest.raises(NarmError, match="valid Unicode"):
        narm_dist.load(run).recommend(["home", b"caf\xe9".decode(errors="surrogateescape")])
