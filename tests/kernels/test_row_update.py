import torch
from hypothesis import given
from hypothesis import strategies as st

from narm_dist.kernels import row_update


@given(st.lists(st.integers(0, 8), max_size=40), st.integers(1, 20), st.booleans())
def test_both_forms_take_adagrads_step_with_each_rows_summed_gradient(places, width, by_element):
    torch.manual_seed(0)
    places, values = torch.tensor(places, dtype=torch.int32), torch.randn(len(places), width)
    dense = 0.5 * torch.zeros(9, width).index_add(0, places, values)
    sums = 0.1 + (dense.square() if by_element else dense.square().mean(1))
    for prefix in ("", "plain_"):
        shard, accumulators, claims = (
            torch.zeros(9, width),
            torch.full_like(sums, 0.1),
            torch.empty(9, dtype=torch.int32),
        )
        gradient = getattr(row_update, f"{prefix}summed_by_place")(places, values.clone(), claims)
        getattr(row_update, f"{prefix}update_rows")(shard, accumulators, gradient, *torch.tensor([0.5, 2]))
        torch.testing.assert_close([accumulators, shard], [sums, -2 * dense / sums.view(9, -1).sqrt()])
