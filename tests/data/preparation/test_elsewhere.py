"""The same result from Ray workers and through an S3 server."""

import gzip

import pyarrow.parquet as pq
import pytest

import narm_dist
from narm_dist.data.options import PrepareOptions
from narm_dist.data.preparation import buckets, catalogue, prepare
from narm_dist.errors import NarmError
from narm_dist.runtime.ray_cluster import connect, scratch_folder
from tests.data.preparation.shop import SPLITS, as_csv, clicks, save, stored

ROWS = clicks(400, items=150)
PARTS = {
    "day=1/a.csv": as_csv(ROWS[:600]).encode(),
    "day=2/b.csv.gz": gzip.compress(as_csv(ROWS[600:]).encode()),
}
OPTIONS = PrepareOptions(min_item_clicks=5)


@pytest.fixture(scope="module")
def s3(s3):
    s3.pipe({f"shop/logs/{name}": content for name, content in PARTS.items()})
    return s3


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Prepared in this process, with enough buckets, shards and scans to spread over workers."""
    monkeypatch.setattr(buckets, "BUCKET_CLICKS", 400)
    monkeypatch.setattr(buckets, "TASK_BYTES", 1)
    monkeypatch.setattr(catalogue, "SHARD_ENTRIES", 300)
    for name, content in PARTS.items():
        save(tmp_path / "logs" / name, content)
    return prepare([tmp_path / "logs"], tmp_path / "local", OPTIONS)


def names_in(s3, folder):
    return sorted(path.removeprefix(folder + "/") for path in s3.find(folder))


@pytest.mark.parametrize("logs", ["s3://shop/logs", "s3://shop/logs/*/*.csv*"])
def test_logs_on_s3_give_the_same_data_set(logs, s3, local, tmp_path):
    assert prepare([logs], tmp_path / "data", OPTIONS).fingerprint == local.fingerprint


def test_a_data_set_on_s3_replaces_a_killed_attempt_and_is_reused(s3, local):
    s3.pipe({"shop/data/.unfinished/README": b"x", "shop/data/train-00009.parquet": b"x"})
    first = prepare(["s3://shop/logs"], "s3://shop/data", OPTIONS)
    assert names_in(s3, "shop/data") == names_in(local.folder.fs, local.folder.path)
    assert s3.cat("shop/data/train-00000.parquet") == (local.folder / "train-00000.parquet").read_bytes()
    assert (
        prepare(["s3://shop/logs"], "s3://shop/data", OPTIONS, lambda *_: pytest.fail("read again")) == first
    )


def test_a_data_set_on_s3_takes_another_day(s3, local):
    for day in (1, 2):
        dataset = prepare([f"s3://shop/logs/day={day}"], "s3://shop/grown", OPTIONS)
    assert dataset.fingerprint == local.fingerprint and dataset.vocabulary.exists()


def test_errors_on_s3_leave_nothing_and_lose_nothing(s3):
    with pytest.raises(NarmError, match="Lower --min-item-clicks"):
        prepare(["s3://shop/logs"], "s3://shop/failed", PrepareOptions(min_item_clicks=999))
    with pytest.raises(NarmError, match="not a prepared data set"):
        prepare(["s3://shop/logs"], "s3://shop/logs", OPTIONS)
    with pytest.raises(NarmError, match="s3://no-such-bucket"):
        prepare(["s3://no-such-bucket/logs"], "s3://shop/failed", OPTIONS)
    assert (names_in(s3, "shop/failed"), names_in(s3, "shop/logs")) == ([], sorted(PARTS))


def test_two_ray_workers_store_and_recommend_what_one_process_does(s3, local, tmp_path, monkeypatch):
    monkeypatch.setattr("narm_dist.serving.model.LISTED_AT_ONCE", 500)
    run = narm_dist.train(local, tmp_path / "run", "pop")
    narm_dist.recommend(run, tmp_path / "logs", tmp_path / "alone", 10, exclude_seen=True)
    with scratch_folder() as scratch, connect(2, scratch):
        from narm_dist.runtime.ray_tasks import map_buckets

        on_ray = prepare([tmp_path / "logs"], tmp_path / "ray", OPTIONS, map_buckets)
        narm_dist.recommend(run, tmp_path / "logs", tmp_path / "together", 10, workers=2, exclude_seen=True)
        through_s3 = prepare(["s3://shop/logs"], "s3://shop/ray", OPTIONS, map_buckets)
        with pytest.raises(NarmError, match=r"^\S+bad.csv has no item column"):
            prepare(
                [tmp_path / "logs", save(tmp_path / "bad.csv", "a,b\n")],
                tmp_path / "failed",
                OPTIONS,
                map_buckets,
            )
    assert on_ray.fingerprint == through_s3.fingerprint == local.fingerprint
    assert all(stored(on_ray, split) == stored(local, split) for split in SPLITS)
    assert pq.read_table(tmp_path / "together") == pq.read_table(tmp_path / "alone")
    assert not list(tmp_path.glob("*failed*"))
    assert not s3.find("shop/ray/.unfinished")
