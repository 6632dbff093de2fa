"""A user's program on tensors. mypy checks the types that it asserts, and running it checks them too."""

from typing import assert_type

import torch
from torch import Tensor

import tilewright as tw

x = torch.ones(1, 1, 4, 4)
assert_type(tw.avg_pool(x, 2), Tensor)
assert_type(tw.max_pool(x, 2, return_indices=True), tuple[Tensor, Tensor])
assert_type(tw.reduce(x, "sum", dtype=torch.float32), Tensor)
assert type(assert_type(tw.argmax(x), Tensor)) is Tensor
assert type(assert_type(tw.transpose(torch.nn.Parameter(x)), Tensor)) is Tensor
