from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.kernels.cpu import screening
from narm_dist.kernels.cpu.screening import Screen
from narm_dist.kernels.top_k import merge_top_k, no_best

K = 3  # small, so that a few thousand items take the GPU's screened path


def search(queries, items, device, k=K):
    """In two slabs, over table rows 1, 3, 5 and so on."""
    best, rows, middle = no_best(len(queries), k, device), range(1, 2 * len(items), 2), len(items) // 2
    for part in (slice(middle), slice(middle, None)):
        best = merge_top_k(best, queries.to(device), items[part].to(device), rows[part])
    return best.scores.cpu(), best.rows.cpu()


def check(queries, items, device, k=K):
    (scores, rows), expected = (
        search(queries, items, device, k),
        (queries.double() @ items.double().T).topk(k),
    )
    assert torch.equal(rows, 2 * expected.indices.int() + 1)
    torch.testing.assert_close(scores, expected.values.float(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("queries", [5, 31])
def test_finds_the_highest_scores(backend, queries):
    check(torch.randn(queries, 20), torch.randn(3301, 20), backend.device)


@given(st.integers(1, 700), st.integers(1, 40), st.integers(1, 30), st.sampled_from([1e-4, 1, 1e4]))
def test_screening_misses_nothing_even_among_items_that_its_bytes_cannot_tell_apart(count, width, k, spread):
    torch.manual_seed(count)
    query, table = torch.randn(width), 1 + spread * torch.randn(count, 1 + width) * torch.rand(count, 1)
    with mock.patch.object(screening, "KEPT_BYTES", count % 2 * screening.KEPT_BYTES):
        screen = Screen.of(table, lambda some: 2 * some[:, 1:])
    (scores,), (rows,) = map(torch.from_numpy, screen.top_k(query[None].numpy(), k := min(k, count)))
    items = 2 * table[:, 1:]
    exact, rounding = items.double() @ query.double(), 1e-6 * float(items.norm(dim=1).max() * query.norm())
    for expected in (exact.topk(k).values, exact[rows]):
        torch.testing.assert_close(scores.double(), expected, rtol=0, atol=rounding)
    assert len(set(rows.tolist())) == k


def test_screening_lists_nan_first_and_the_lowest_of_tied_rows_in_any_slabs(monkeypatch):
    monkeypatch.setattr(screening, "SLAB", 1)
    items = torch.ones(900, 5)
    items[700, 2], items[600] = torch.nan, 2
    scores, rows = Screen.of(items, lambda some: some).top_k(items[:1].numpy(), 4)
    assert (scores.tolist(), rows.tolist()) == ([[torch.inf, 10, 5, 5]], [[700, 600, 0, 1]])


@pytest.mark.parametrize("queries", [2, 35])
def test_tells_apart_scores_that_half_precision_cannot(backend, queries):
    items = torch.randn(3301, 20) / 10
    items[torch.randperm(3301)[:30]] = 1 + 2e-5 * torch.arange(30)[:, None]
    check(torch.ones(queries, 20), items, backend.device)


@given(st.integers(9, 70), st.integers(30, 400), st.integers(1, 70), st.sampled_from([1e-3, 1, 1e4]))
def test_a_rough_scan_misses_nothing_at_any_shape_or_spread(count, item_count, width, spread):
    torch.manual_seed(item_count)
    queries, items = torch.randn(count, width), 1 + spread * torch.randn(item_count, width)
    (scores, rows), exact = (
        search(queries, items, torch.device("cpu"), 7),
        queries.double() @ items.double().T,
    )
    rounding = 1e-6 * float(items.norm(dim=1).max() * queries.norm(dim=1).max())
    for expected in (exact.topk(7).values, exact.gather(1, rows.long() // 2)):
        torch.testing.assert_close(scores.double(), expected, rtol=0, atol=rounding)


def test_a_gpu_still_screens_a_table_whose_first_rows_score_highest(backend, monkeypatch):
    if backend.name not in ("interpreter", "cuda"):
        pytest.skip("only the GPU's search has groups")
    from narm_dist.kernels.cuda import top_k

    monkeypatch.setattr(top_k, "plain_merge_top_k", unscreened := mock.Mock(wraps=top_k.plain_merge_top_k))
    popularity = 1 / torch.arange(1, 9001).pow(0.2)
    check(torch.rand(6, 20), popularity[:, None] + torch.randn(9000, 20) / 100, backend.device)
    scored = sum(len(call.args[1]) * len(call.args[2]) for call in unscreened.call_args_list)
    assert scored < 6 * 9000 / 5


def test_all_scores_may_be_negative(backend):
    check(torch.rand(4, 20), -torch.rand(3301, 20), backend.device)


def test_a_mass_of_ties_gives_distinct_items(backend):
    scores, rows = search(torch.tensor([[1.0] * 20, [0.0] * 20]), torch.ones(3301, 20), backend.device)
    assert scores.tolist() == [[20] * K, [0] * K]
    assert [len(set(row) - {-1}) for row in rows.tolist()] == [K, K]


@pytest.mark.parametrize("queries", [1, 25])
def test_a_nan_score_is_listed_first_as_infinity(backend, queries):
    items = torch.randn(3301, 20)
    items[2000] = torch.nan
    scores, rows = search(torch.randn(queries, 20), items, backend.device)
    assert (scores[0, 0], rows[0, 0]) == (torch.inf, 4001)


def test_places_beyond_the_catalogue_stay_empty(backend):
    assert search(torch.ones(1, 1), torch.tensor([[1.0], [2.0]]), backend.device)[1].tolist() == [[3, 1, -1]]


@pytest.mark.gpu
def test_a_large_catalogue_is_searched_exactly():
    generator = torch.Generator().manual_seed(0)
    queries, items = (torch.randn(count, 128, generator=generator) for count in (300, 300_001))
    scores, _ = search(queries, items, torch.device("cuda"), 21)
    expected = (queries.double().cuda() @ items.double().cuda().T).topk(21).values
    torch.testing.assert_close(scores, expected.float().cpu(), rtol=1e-5, atol=1e-5)
