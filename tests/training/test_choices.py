import re

import pytest

from narm_dist import NarmError
from narm_dist.config import load_config, parse_setting
from narm_dist.training.choices import choose
from narm_dist.training.memory import explaining_shortage, remedy
from narm_dist.training.sizing import Hardware, Size

LAPTOP = Hardware("cpu", "the CPU", 16 << 30, {"fp32": 1e11, "bf16": 1e11}, 2e-3, 5e-6, has_bf16=False)
CARD = Hardware("cuda", "a card", 80 << 30, {"fp32": 3e13, "bf16": 3e14}, 3e-4, 3e-8, has_bf16=True)


@pytest.mark.parametrize(
    ("hardware", "items", "targets", "kind", "reason"),
    [
        (LAPTOP, 500, 10**7, "full", "cheap"),
        (LAPTOP, 43_000, 700_000, "sampled", "times as long"),
        (LAPTOP, 10**7, 10**9, "sampled", "needs .* GB of 17"),
        (CARD, 43_000, 700_000, "full", "cheap"),
        (CARD, 10**7, 10**9, "sampled", "times as long"),
        (CARD, 10**8, 10**9, "sampled", "needs .* GB of 86"),
    ],
)
def test_auto_falls_back_from_full_softmax_and_says_why(hardware, items, targets, kind, reason):
    config, chosen = choose(load_config(), items, targets, hardware, {})
    assert config.loss.kind == chosen["loss.kind"]["value"] == kind
    assert re.search(reason, chosen["loss.kind"]["reason"])
    assert "auto" not in (config.train.model_dump() | config.loss.model_dump()).values()


def test_a_given_value_is_kept():
    config, chosen = choose(load_config(settings={"loss.kind": "full"}), 10**6, 10**6, LAPTOP, {})
    assert config.loss.kind == "full" and "loss.kind" not in chosen


def test_a_run_resumed_on_another_device_keeps_its_loss_and_batch():
    first, chosen = choose(load_config(), 43_000, 10**9, CARD, {})
    second, _ = choose(load_config(), 43_000, 10**9, LAPTOP, chosen)
    assert second == first.changed({"train.device": "cpu", "train.precision": "fp32"})


@pytest.mark.parametrize(
    ("settings", "items", "key"),
    [
        ({"train.batch_size": 1 << 23, "model.hidden": 256}, 10**6, "train.accumulation"),
        ({"loss.kind": "full"}, 10**8, "loss.kind"),
        ({}, 10**9, "model.embedding"),
    ],
)
def test_the_suggested_setting_fits(settings, items, key):
    config = choose(load_config(settings=settings), items, 10**9, CARD, {})[0]
    assert not Size(config, items, CARD).fits
    suggestion = dict([parse_setting(re.search(r"--set (\S+)\.$", remedy(Size(config, items, CARD)))[1])])
    assert list(suggestion) == [key] and Size(config.changed(suggestion), items, CARD).fits


def test_a_table_larger_than_memory_is_refused_before_it_is_made():
    size = Size(choose(load_config(), 10**8, 10**9, LAPTOP, {})[0], 10**8, LAPTOP)
    with pytest.raises(NarmError, match=r"Out of memory.*--workers 3"), explaining_shortage(size):
        pytest.fail("training began")


@pytest.mark.parametrize("more", [{"sharing": 4}, {"input_rows": 4 * 10**8}], ids=str)
def test_the_memory_check_counts_all_workers_of_a_machine_and_all_rows_of_the_table(more):
    config = choose(load_config(), 10**8, 10**9, LAPTOP, {})[0]
    with explaining_shortage(Size(config, 10**8, LAPTOP, workers=4)):
        pass
    with (
        pytest.raises(NarmError, match="Out of memory"),
        explaining_shortage(Size(config, 10**8, LAPTOP, 4, **more)),
    ):
        pytest.fail("training began")


@pytest.mark.parametrize(
    ("hardware", "items", "targets", "expected"),
    [
        (LAPTOP, 500, 10**4, (8, 128, 1024)),
        (LAPTOP, 43_000, 700_000, (8, 1024, 4096)),
        (LAPTOP, 10**6, 8 * 10**6, (4, 8192, 4096)),
        (CARD, 10**7, 10**9, (2, 131072, 8192)),
    ],
)
def test_epochs_batch_and_negatives_follow_from_the_data_and_the_device(hardware, items, targets, expected):
    config = choose(load_config(), items, targets, hardware, {})[0]
    assert (config.train.epochs, config.train.batch_size, config.loss.negatives) == expected


@pytest.mark.parametrize(("hardware", "targets"), [(LAPTOP, 10**8), (CARD, 10**9)])
def test_validation_among_ten_million_items_takes_under_a_tenth_of_an_epoch(hardware, targets):
    size = Size(choose(load_config(), 10**7, targets, hardware, {})[0], 10**7, hardware)
    seconds = size.config.evaluation.validation_cases * size.case_seconds()
    assert 0.02 < seconds / size.epoch_seconds(targets) < 0.1


@pytest.mark.parametrize(
    ("has_bf16", "targets", "expected"),
    [(True, 10**6, "bf16"), (True, 10**4, "fp32"), (False, 10**6, "fp32")],
)
def test_a_cpu_takes_bf16_where_it_saves_time(has_bf16, targets, expected):
    config = choose(load_config(), 43_000, targets, LAPTOP._replace(has_bf16=has_bf16), {})[0]
    assert config.train.precision == expected
