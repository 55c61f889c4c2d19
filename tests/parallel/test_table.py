import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.checkpoint.files import TableWriting, read_table, write_tensors
from narm_dist.parallel import table as table_module
from narm_dist.parallel.group import Group
from narm_dist.parallel.routing import distinct_by_owner
from narm_dist.parallel.table import Table
from narm_dist.storage import locate
from tests.support.ranks import run_ranks

ALONE = Group(torch.device("cpu"))
SIZES = (101, 2)  # with two items, the third worker's shard is empty


def seeded(items, group, seed=7):
    table = Table(items, 6, group)
    table.initialise(seed, 0.1)
    return table


def queries_of(rank):
    return torch.randn((4, 0, 9)[rank], 6, generator=torch.Generator().manual_seed(rank))


def search_and_save(group, folder):
    table_module.HOST_SLAB_BYTES, results = 200, {}
    for items in SIZES:
        table = seeded(items, group)
        best = table.top_k(queries_of(group.rank), min(5, items - 1), lambda rows: 2 * rows, limit=items - 1)
        results[items] = (
            best,
            TableWriting(locate(folder / str(items)), table, {"vectors": table.shard}).entries(group),
        )
    return results


@pytest.fixture(scope="module")
def three_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    return folder, run_ranks(search_and_save, 3, folder)


@pytest.mark.parametrize("items", SIZES)
def test_top_k_over_shards_is_that_of_the_whole_table(three_workers, items):
    for rank, results in enumerate(three_workers[1]):
        expected = (queries_of(rank) @ (2 * seeded(items, ALONE).shard[:-1]).T).topk(min(5, items - 1))
        assert results[items][0].rows.tolist() == expected.indices.tolist()
        torch.testing.assert_close(results[items][0].scores, expected.values)


def test_shards_start_alike_and_load_as_one_table(three_workers):
    (folder, results), table = three_workers, Table(101, 6, ALONE)
    read_table(locate(folder / "101"), results[0][101][1], ALONE, {"vectors": table.shard})
    assert torch.equal(table.shard, seeded(101, ALONE).shard)


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 6), st.integers(1, 9))
def test_any_number_of_workers_read_the_pieces_of_any_other(tmp_path_factory, items, writers, readers, size):
    folder, whole, entries = locate(tmp_path_factory.mktemp("pieces")), torch.arange(float(items)), []
    for shard in (range(rank, items, writers) for rank in range(writers)):
        for rows in (shard[at : at + size] for at in range(0, len(shard), size)):
            entry = write_tensors(folder, "table", {"vectors": whole[list(rows)]})
            entries.append(entry | {"first_row": rows.start, "step": writers, "rows": len(rows)})
    for rank in range(readers):
        shard = torch.full_like(whole[rank::readers], -1)
        read_table(folder, entries, Group(ALONE.device, rank, readers), {"vectors": shard})
        assert torch.equal(shard, whole[rank::readers])


def test_first_vectors_are_independent_with_the_given_deviation():
    one, other = seeded(20_000, ALONE).shard, seeded(20_000, ALONE, seed=8).shard
    columns = torch.cat([one, one.roll(1, 0), other], 1)
    torch.testing.assert_close(columns.T.cov(), 0.01 * torch.eye(18), atol=4e-4, rtol=0)


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**31 - 1), min_size=1), st.integers(1, 7))
def test_routing_lists_each_row_once_under_its_owner(rows, workers):
    places, counts, order = distinct_by_owner(np.array(rows, np.int32), workers)
    listed = places.astype(np.int64) * workers + np.repeat(np.arange(workers), counts)
    assert sorted(listed) == sorted(set(rows))
    assert listed[order].tolist() == rows
