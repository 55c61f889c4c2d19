import pytest

import narm_dist
from narm_dist import NarmError
from narm_dist.config import load_config, parse_setting
from tests.support.datasets import chain_sessions, write_log


@pytest.mark.parametrize(
    ("preset", "settings", "reason"),
    [
        ("narm", "model.encoder=gru", "model.recency is True, but the gru encoder has no such part"),
        ("narm", "model.layers=2", "gru4rec for that key"),
        ("narm", "train.batches=lanes", "looks back at every click"),
        ("narm", "train.subnets=residual", "needs two subnets"),
        ("narm", "train.pretrain=true", "train.recent below 1"),
        ("narm", "train.catch_up=[0.5]", "a pass of size 1 or more"),
        ("narm", "loss.negatives=0", "no negatives"),
        ("gru4rec", "model.hidden=64", "as wide as the state, 64, not 100"),
        ("gru4rec", "train.click_dropout=0.1", "needs train.batches=prefixes"),
        ("gru4rec", "loss.teacher=0.2", "reads the rest of a session backwards"),
        ("hgru4rec", "train.batches=prefixes", "carrying each user's state"),
        ("hgru4rec", "model.earlier_sessions=0", "1 or more"),
        ("hgru4rec", "baseline.kind=pop hybrid.form=weighted", "neither users nor features"),
        ("parallel-rnn", "model.decoder=bilinear", "output weights of its own"),
        ("parallel-rnn", "model.subnets=concatenated train.subnets=alternating", "needs two subnets"),
        ("improved-gru4rec", "loss.kind=cosine", "ranked by that cosine alone"),
        ("improved-gru4rec", "loss.kind=full loss.teacher=0.2", "needs loss.kind=sampled"),
        ("item-knn", "model.dwell_seconds=75", "are for networks"),
    ],
)
def test_settings_that_make_no_sense_together_are_refused_with_the_reason(preset, settings, reason):
    with pytest.raises(NarmError, match=reason):
        load_config(preset, dict(map(parse_setting, settings.split())))


@pytest.mark.parametrize(
    ("preset", "lacking"),
    [
        ("hgru4rec", "users.*--user"),
        ("gru4rec-dwell", "times.*--time"),
        ("parallel-rnn", "features.*--items"),
    ],
)
def test_data_that_lacks_what_a_model_reads_is_refused_and_the_folder_stays_free(tmp_path, preset, lacking):
    log = write_log(tmp_path / "log.parquet", chain_sessions(30, 9))
    with pytest.raises(NarmError, match=f"needs {lacking}"):
        narm_dist.train(log, tmp_path / "run", preset)
    with pytest.raises(NarmError, match=f"needs {lacking}"):
        narm_dist.plan(tmp_path / "run" / "data", preset)
    assert narm_dist.train(log, tmp_path / "run", "pop").metrics["validation"]["cases"]
