"""The coordinator's rules, apart from Ray."""

import pytest

from narm_dist import NarmError
from narm_dist.events import Saved
from narm_dist.runtime.inbox import Sign
from narm_dist.runtime.job import worker_range
from narm_dist.runtime.placement import Placement, place
from narm_dist.runtime.restarts import Restarts
from narm_dist.runtime.watchdog import Watchdog

CARDS = {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("workers", "device", "private", "nodes", "expected"),
    [
        ((2, 2), "auto", True, [{"CPU": 2}], Placement(2, 2, 1, 0, 8)),
        ((3, 3), "auto", True, [{"CPU": 3, "GPU": 2}], Placement(3, 3, 1, 0.5, 5)),
        (None, "auto", False, [{"CPU": 4}, CARDS, CARDS], Placement(1, 8, 1, 1, 4)),
        ((1, 8), "cuda", False, [{}], Placement(1, 8, 1, 1, 4)),
        (None, "cpu", False, [{}, {"CPU": 8, "GPU": 1}, {"CPU": 8}], Placement(1, 2, 8, 0, 8)),
        ((2, 3), "auto", False, [{"CPU": 8}, {"CPU": 8}], Placement(2, 3, 4, 0, 4)),
    ],
)
def test_workers_take_the_gpus_or_share_out_the_cores(workers, device, private, nodes, expected):
    assert place(workers, device, private, nodes, cores=16) == expected


@pytest.mark.parametrize(("fewest", "cpus"), [(1, 4), (3, 2)])
def test_workers_give_up_cores_only_if_too_few_would_fit(fewest, cpus):
    assert place((fewest, 4), "cpu", False, [{"CPU": 8}] * 2, 1).on_fewer([{"CPU": 8}]).cpus == cpus


@pytest.mark.parametrize(
    "wrong", [0, -1, "2:", "3:2", "two", "1:2:3", 1025, 2.0, True, (1, 2, 3), "9" * 5000]
)
def test_a_worker_count_is_n_or_min_and_max(wrong):
    assert [worker_range(given) for given in (3, "3", "1:4", (1, 4))] == [(3, 3), (3, 3), (1, 4), (1, 4)]
    with pytest.raises(NarmError, match="N or MIN:MAX"):
        worker_range(wrong)


def first_verdict(signs_at, stepping=True, leniency=1):
    now = [0]
    watchdog = Watchdog(2, 20, leniency, lambda: now[0], stepping)
    for now[0] in range(1000):
        if verdict := watchdog.verdict(dict(enumerate(signs_at(now[0])))):
            return now[0], verdict
    return None


def test_a_silent_worker_is_named_within_the_limit():
    frozen_at_5 = lambda t: [Sign("a", t, 0), Sign("b", min(t, 5), max(0, t - 5))]  # noqa: E731
    assert first_verdict(frozen_at_5) == (26, "Worker 1 has not answered for 21 s.")


@pytest.mark.parametrize(("stepping", "leniency", "seconds"), [(True, 1, 22), (True, 4, 82), (False, 1, 302)])
def test_workers_that_answer_but_get_nothing_done_are_hung_too(stepping, leniency, seconds):
    assert first_verdict(lambda t: [Sign("a", 7, 0)] * 2, stepping, leniency)[0] == seconds


def test_a_worker_that_never_starts_is_not_waited_for():
    assert first_verdict(lambda t: [Sign("a", 0, 0)], False) == (62, "Not all workers have started in 62 s.")


def test_one_busy_worker_keeps_the_waiting_ones_alive():
    assert first_verdict(lambda t: [Sign("a", t // 15, 0), Sign("b", 0, 0)]) is None


def test_only_failures_with_no_new_checkpoint_between_them_end_a_run():
    restarts = Restarts(2, "train.log", lambda event: None)
    for new in (True, True, False):
        restarts.record("failure", "Lost.")
        restarts.record("resize", "Grown.")
        restarts.record("hang", "Hung.")
        restarts.pass_on(Saved(kind="checkpoint", folder="", time=0, new=new))
    with pytest.raises(NarmError, match=r"Lost\. Giving up after 2 restarts .* train\.log"):
        restarts.record("failure", "Lost.")
