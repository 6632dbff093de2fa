"""A drop-in's result lies in memory as PyTorch's does on that device."""

import pytest
import torch
from torch.nn import functional as theirs

from tilewright.torch import functional as ours

NAMES = ["max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d", "max_unpool{}d"]
NAMES += ["adaptive_max_pool{}d", "adaptive_avg_pool{}d"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channels_last_inputs(device, name, rank):
    name, last = name.format(rank), torch.rand(2, *[4] * rank, 3, device=device).movedim(-1, 1)
    for x in (last, last[0], last.clone().requires_grad_()):
        indices = torch.arange(4**rank, device=device).view([4] * rank).expand(x.shape)
        arguments = (x, indices, 2) if "unpool" in name else (x, 2)
        got, wanted = (getattr(module, name)(*arguments) for module in (ours, theirs))
        for a, b in zip(got, wanted, strict=True) if isinstance(got, tuple) else [(got, wanted)]:
            assert a.stride() == b.stride(), (x.shape, x.requires_grad)
