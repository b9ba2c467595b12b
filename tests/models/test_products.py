import pytest
import torch

from convoy.models.products import LARGE, products_of
from convoy.models.rows import ROW_COUNTS, rows_of


@pytest.mark.parametrize("size", [0, LARGE])
def test_products_and_their_gradients_keep_the_precision_of_float32(size):
    torch.manual_seed(0)
    values, weights = torch.randn(1500, 128), torch.randn(128, 128, requires_grad=True)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with products_of(size):
        product = values @ weights
        product.backward(values)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    # bfloat16 would be off by about 0.1 in the first, and by 0.5 in the second.
    assert (product - values.double() @ weights.double()).abs().max() < 2e-4
    assert (weights.grad - values.double().T @ values.double()).abs().max() < 1e-2


def test_selections_hold_all_who_are_present_and_have_few_sizes():
    torch.manual_seed(0)
    sizes = set()
    for share in torch.linspace(0.01, 0.8, 200):
        present = torch.rand(40, 8, 4) < share
        rows = rows_of(present)
        assert rows.take(present).sum() == present.sum() > len(rows.places) - present.numel() / ROW_COUNTS
        sizes.add(len(rows.places))
    assert len(sizes) <= ROW_COUNTS
