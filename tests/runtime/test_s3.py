import io

import pyarrow.parquet as pq
import pytest

import narm_dist
from tests.support.datasets import chain_sessions, write_log
from tests.support.runs import table_of, train_until
from tests.support.tensors import assert_near

SETTINGS = {
    "model": {"embedding_dropout": 0, "hidden_dropout": 0},
    "train": {"epochs": 2, "device": "cpu"},
    "checkpoint.every_seconds": 0,
}
LOG = "s3://shop/log.parquet"


def test_a_run_on_s3_stops_resumes_and_recommends(s3, tmp_path):
    s3.put(str(write_log(tmp_path / "log.parquet", chain_sessions(300, 53))), LOG)
    local = narm_dist.train(tmp_path / "log.parquet", tmp_path / "run", settings=SETTINGS)

    train_until(1, LOG, "s3://shop/run", settings=SETTINGS)
    with pytest.raises(narm_dist.NarmError, match="holds another run"):
        narm_dist.train(LOG, "s3://shop/run")
    remote = narm_dist.train(LOG, "s3://shop/run", settings=SETTINGS)
    assert_near([table_of(remote)], [table_of(local)], 1e-3)
    names = {path.split("/")[2] for path in s3.find("shop/run")}
    assert names == {"data", "model", "test", "run.json", "metrics.json", "report.html", "checkpoints"}

    assert narm_dist.recommend("s3://shop/run", LOG, "s3://shop/answers.parquet") == 300
    assert pq.read_table(io.BytesIO(s3.cat("shop/answers.parquet"))).num_rows == 300
