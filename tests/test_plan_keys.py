"""A cached plan serves only calls whose arguments have the same values."""

from collections import UserDict

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.torch import functional


class Size:
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value

    def __imul__(self, factor):
        self.value *= factor
        return self


@pytest.mark.parametrize("pool", [functional.max_pool2d, functional.avg_pool2d, tw.max_pool])
@pytest.mark.parametrize("make", [torch.tensor, np.array, Size])
@pytest.mark.parametrize("nested", [False, True])
def test_an_argument_that_changes_in_place(pool, make, nested):
    x, size = torch.rand(1, 1, 8, 8), make(2)
    window = (size, size) if nested else size
    assert [pool(x, window).shape[-1] for _ in range(3)] == [4, 4, 4]
    size *= 2
    assert pool(x, window).shape[-1] == 2


@pytest.mark.parametrize("pool", [functional.max_pool2d, tw.max_pool])
def test_a_warm_call_still_refuses_a_float_window(pool):
    x = torch.rand(1, 1, 8, 8)
    for _ in range(3):
        pool(x, 2)
    with pytest.raises(tw.ArgumentTypeError, match=r"window=2\.0"):
        pool(x, 2.0)


def test_numbers_with_the_same_bytes():
    x = np.ones(3)
    assert tw.reduce(x, "sum", alpha=np.float64(2)) == 6
    assert tw.reduce(x, "sum", alpha=np.float64(2).view(np.int64)) == 3 * 2.0**62


def test_a_list_that_changes_before_the_gradient_is_taken():
    x, window = torch.rand(1, 1, 6, 10, requires_grad=True), [2, 5]
    y = tw.avg_pool(x, window)
    window[:] = 3, 2
    y.sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 0.1))


def test_a_config_that_changes_in_place():
    class Knobs(UserDict):
        def __repr__(self):
            return "knobs"

    x, config = np.ones((4, 4), np.float32), Knobs(variant="slots", width=256)
    tw.reduce(x, "sum", config=config)
    config["width"] = 3
    with pytest.raises(tw.ArgumentError, match="width=3"):
        tw.reduce(x, "sum", config=config)
