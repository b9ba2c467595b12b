"""The GRU that runs over whole sequences gives what PyTorch's own cell gives, step by step."""

import pytest
import torch

from convoy.models.recurrence import packed, stepped, unrolled
from convoy.models.rows import Rows

STEPS, SEQUENCES, INPUTS, UNITS = 7, 5, 3, 4


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_ragged", [False, True])
def test_outputs_and_gradients_are_those_of_the_plain_loop(seed, is_ragged):
    torch.manual_seed(seed)
    cell = torch.nn.GRUCell(INPUTS, UNITS).double()
    inputs = torch.randn(STEPS, SEQUENCES, INPUTS, dtype=torch.double, requires_grad=True)
    recorded, worth = torch.randn(2, STEPS, SEQUENCES, UNITS, dtype=torch.double)
    first, acting = torch.rand(STEPS, SEQUENCES) < 0.1, torch.rand(STEPS, SEQUENCES) < 0.85
    needed = torch.rand(STEPS, SEQUENCES) < (0.3 if is_ragged else 1)
    rows, counts = packed(Rows(needed.flatten().nonzero()[:, 0], needed.shape))
    assert (sum(counts) < STEPS * SEQUENCES) == is_ragged

    ours = rows.put(unrolled(cell, rows.take(inputs), counts, *map(rows.take, (recorded, first, acting))))
    plain = stepped(cell, inputs, recorded, first, acting)
    torch.testing.assert_close(ours[needed], plain[needed])
    gradients = (torch.autograd.grad((it * worth)[needed].sum(), [inputs, *cell.parameters()]) for it in (ours, plain))
    torch.testing.assert_close(*gradients)
