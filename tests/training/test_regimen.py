"""What each stage and turn may change, and what a teacher may touch."""

from itertools import islice

import pytest
import torch

import narm_dist
from narm_dist.data.arrangement import arrange_for
from narm_dist.data.blocks import read_split
from narm_dist.evaluation.metrics import evaluate
from narm_dist.evaluation.scorer import NeuralScorer
from narm_dist.runtime.worker import start_learner
from narm_dist.storage import locate
from narm_dist.training.engine import TorchEngine
from narm_dist.training.feed import Feed, read_in_threads
from narm_dist.training.launching import launcher
from narm_dist.training.schedule import schedule
from tests.support.planted import planted_dataset
from tests.support.runs import table_of
from tests.support.scorers import ALONE
from tests.training.test_presets import config_of

WIDTH = 24
PARALLEL = {
    "embedding": 0,
    "id outputs": WIDTH,
    "feature outputs": 2 * WIDTH,
    "bias": 3 * WIDTH,
    "features": 3 * WIDTH + 1,
}
ID, FEATURE = {"subnets.0", "embedding", "id outputs", "bias"}, {"subnets.1", "feature outputs"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return planted_dataset(tmp_path_factory.mktemp("planted"))


def what_moves(case, settings, dataset, folder, columns, depth):
    """For each turn of each epoch's second step, the parts that it changes. Also returns the learner."""
    short = {"train": {"epochs": 2, "lead_epochs": 1, "catch_up": 0}}
    config = config_of(case).changed(short).changed(settings)
    config = config.changed({"loss.kind": config.loss.kind.replace("auto", "sampled")})
    learner, moved = start_learner(config, dataset, ALONE, TorchEngine), []

    def parts():
        named = dict(
            zip(columns, learner.table.shard.tensor_split(list(columns.values())[1:], 1), strict=True)
        )
        return {name: tensor.clone() for name, tensor in (named | learner.encoder.state_dict()).items()}

    for epoch in schedule(config, arrange_for(config, dataset, locate(folder)))[0]:
        if epoch.afresh:
            learner.forget_gradients()
        steps = Feed([epoch], learner.table, learner.popularity, 1, read_in_threads).steps(epoch)
        for number, (_, batches) in enumerate(islice(steps, 2)):
            for turn in epoch.turns:
                before = parts()
                launcher(learner)(batches, turn)
                changed = [name for name, after in parts().items() if not torch.equal(before[name], after)]
                moved += [{".".join(name.split(".")[:depth]) for name in changed}] * number
    return moved, learner


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
@pytest.mark.parametrize(
    ("way", "expected"),
    [
        ("simultaneous", [ID | FEATURE] * 2),
        ("alternating", [ID, FEATURE]),
        ("residual", [ID, FEATURE, FEATURE]),
        ("interleaved", [ID, FEATURE, ID, FEATURE]),
    ],
)
def test_a_frozen_subnet_and_the_features_never_move(dataset, tmp_path, way, expected, optimizer):
    settings = {"train": {"subnets": way, "optimizer": optimizer}}
    assert what_moves("parallel-rnn", settings, dataset, tmp_path, PARALLEL, 2)[0] == expected


def test_output_embeddings_stay_as_they_were_pre_trained(dataset, tmp_path):
    moved, _ = what_moves("output embeddings", {}, dataset, tmp_path, {"table": 0}, 1)
    assert moved == [{"table", "stack", "decoder"}, {"stack", "decoder"}, {"stack", "decoder"}]


def test_the_teacher_learns_first_then_stands_still_and_has_no_part_in_a_prediction(dataset, tmp_path):
    columns = {"student": 0, "teacher": 2 * WIDTH + 1}
    moved, learner = what_moves("teacher", {}, dataset, tmp_path, columns, 1)
    assert moved == [{"teacher"}, {"student"}, {"student"}]

    student = learner.encoder.served
    scorer = NeuralScorer(student, learner.table.narrowed(student.width), learner.table.items)
    before = evaluate(scorer, read_split(dataset, "test"), [20])
    for tensor in (learner.table.shard[:, student.width :], *learner.encoder.teacher.state_dict().values()):
        tensor.fill_(torch.nan)
    assert evaluate(scorer, read_split(dataset, "test"), [20]) == before and before["recall@20"] > 0


def test_the_teacher_shapes_the_student_and_is_left_out_of_the_saved_model(dataset, tmp_path):
    config = config_of("teacher").changed({"train.epochs": 1})
    slight, strong = (
        table_of(
            narm_dist.train(dataset, tmp_path / str(share), settings=config.flat() | {"loss.teacher": share})
        )
        for share in (1e-9, 0.9)
    )
    assert slight.shape[1] == 2 * WIDTH + 1 and not torch.allclose(slight, strong, atol=0.01)


def test_fine_tuning_passes_over_the_newest_share_after_all_of_it(dataset, tmp_path):
    run = narm_dist.train(
        dataset, tmp_path, settings=config_of("improved-gru4rec").flat() | {"train.epochs": 1}
    )
    (first, second), whole = run.metrics["train"]["epochs"][:2], dataset.targets("train")
    assert (first["name"], first["targets"]) == ("pre-training 1/1", whole) and "validation" not in first
    assert (second["name"], second["targets"]) == ("epoch 1/1", pytest.approx(whole / 4, abs=6))
    assert not (run.path / "arranged").exists()


def test_the_boost_applies_to_the_table_in_the_catch_up_alone(dataset, tmp_path):
    config = config_of("gru4rec").changed({"train": {"catch_up": 1, "catch_up_boost": 3, "lead_epochs": 1}})
    learner, rates = start_learner(config, dataset, ALONE, TorchEngine), []
    for first, *_ in schedule(config, dataset):
        _, batches = next(Feed([first], learner.table, learner.popularity, 1, read_in_threads).steps(first))
        launcher(learner)(batches, first.turns[0])
        rates += [learner.rate.item(), learner.table_rate.item()]
    assert rates == pytest.approx([0.1, 0.1, 0.1, 0.3])
