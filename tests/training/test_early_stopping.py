import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import narm_dist
from narm_dist.config import load_config
from narm_dist.training.position import Mark, Position
from tests.support.datasets import chain_sessions, write_dataset
from tests.support.runs import checkpoints_of, table_of, train_aloud, train_until

SETTINGS = {
    "model": {"embedding": 16, "hidden": 16, "history": 5},
    "train": {"batch_size": 24, "epochs": 60, "device": "cpu", "schedule": "constant", "patience": 3},
    "train.catch_up": 2,
    "checkpoint": {"every_seconds": 0, "keep": 1},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """So small that the model soon learns it by heart."""
    splits = (chain_sessions(count, 53, seed) for seed, count in enumerate((60, 60, 20)))
    return write_dataset(tmp_path_factory.mktemp("stopping") / "data", *splits)


@pytest.fixture(scope="module")
def stopped(dataset, tmp_path_factory):
    return narm_dist.train(dataset, tmp_path_factory.mktemp("stopped"), settings=SETTINGS)


def validations(run):
    return [epoch["validation"] for epoch in run.metrics["train"]["epochs"] if "validation" in epoch]


def test_the_model_is_the_one_that_training_up_to_the_best_epoch_gives(dataset, stopped, tmp_path):
    best, scores = stopped.metrics["train"]["best_epoch"], validations(stopped)
    assert len(scores) == best + 3 < 60
    assert stopped.metrics["validation"] == scores[best - 1] == max(scores[::-1], key=lambda s: s["ndcg@20"])
    short = narm_dist.train(dataset, tmp_path, settings=SETTINGS | {"train.epochs": best})
    assert (
        torch.equal(table_of(stopped), table_of(short)) and stopped.metrics["test"] == short.metrics["test"]
    )


def test_a_finished_run_keeps_the_checkpoints_of_its_best_and_last_epochs(stopped):
    best = stopped.metrics["train"]["best_epoch"]
    assert [Mark.parse(folder.name).number for folder in checkpoints_of(stopped)] == [best, best + 3]


@pytest.mark.parametrize(
    "after_best", [2, 3, 4], ids=["while waiting", "at the last epoch", "while catching up"]
)
def test_resuming_remembers_the_best_epoch_and_the_patience_spent(dataset, stopped, tmp_path, after_best):
    assert all(
        epoch["steps"] <= 16 for epoch in stopped.metrics["train"]["epochs"]
    )  # so a pause ends an epoch
    train_until(stopped.metrics["train"]["best_epoch"] + after_best, dataset, tmp_path, settings=SETTINGS)
    resumed = narm_dist.train(dataset, tmp_path, settings=SETTINGS)
    assert validations(resumed) == validations(stopped) and torch.equal(table_of(resumed), table_of(stopped))


def test_if_the_best_epoch_is_lost_the_results_describe_the_last(dataset, stopped, tmp_path):
    best = stopped.metrics["train"]["best_epoch"]
    train_until(best + 2, dataset, tmp_path, settings=SETTINGS)
    shutil.rmtree(checkpoints_of(tmp_path)[0])
    resumed, said = train_aloud(dataset, tmp_path, settings=SETTINGS)
    assert f"Epoch {best} was the best, but is lost" in said
    assert resumed.metrics["validation"] == validations(stopped)[-1]


def test_validation_can_skip_epochs_but_never_the_last(dataset, tmp_path):
    run = narm_dist.train(
        dataset, tmp_path, settings=SETTINGS | {"train.epochs": 5, "evaluation.every_epochs": 2}
    )
    assert ["validation" in epoch for epoch in run.metrics["train"]["epochs"][:5]] == [0, 1, 0, 1, 1]


CONFIGS = [load_config(settings={"train.patience": patience}) for patience in range(4)]


@given(st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=9), st.sampled_from(CONFIGS))
def test_the_best_epoch_and_the_patience_follow_the_usual_running_count(scores, config):
    best, record, waited = len(scores), -1, 0
    for number, score in enumerate(scores, 1):
        if score is not None:
            best, record, waited = (number, score, 0) if score >= record else (best, record, waited + 1)
    position = Position([{} if score is None else {"validation": {"ndcg@20": score}} for score in scores])
    assert position.best_epoch(config) == best
    assert position.has_stalled(config) == (config.train.patience > 0 and waited >= config.train.patience)
