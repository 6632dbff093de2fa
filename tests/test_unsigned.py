"""uint16, uint32 and uint64 in every op, on values whose top bit is set. NumPy and Python's ints judge."""

import numpy as np
import pytest
import torch
from support import WIDE_UNSIGNED, assert_same

import tilewright as tw

pytestmark = [pytest.mark.parametrize("dtype", WIDE_UNSIGNED), pytest.mark.slow_except(dtype=["uint64"])]


def anywhere(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def test_maxima_and_minima_of_windows(machine, dtype):
    x = anywhere((1, 2, 40), dtype)
    pairs = x.reshape(1, 2, 20, 2)
    assert_same(machine.check(tw.max_pool, x, 2)[0], pairs.max(-1))
    values, taps = machine.check(tw.min_pool, x, 2, return_indices=True, index_mode="window")
    assert_same(values, pairs.min(-1))
    assert_same(taps, pairs.argmin(-1))


@pytest.mark.parametrize("divisor", [None, -3])
def test_averages_of_windows(machine, dtype, divisor):
    x = anywhere((1, 2, 40), dtype) >> (dtype == "uint64")  # its sums must fit 64 bits
    quotients = x.reshape(1, 2, 20, 2).astype(object).sum(-1) // abs(divisor or 2)
    wanted = (-quotients if divisor else quotients) % (np.iinfo(dtype).max + 1)
    assert_same(machine.check(tw.avg_pool, x, 2, divisor=divisor)[0], wanted.astype(dtype))


def test_reductions(machine, dtype):
    x = anywhere((3, 50), dtype)
    total, average, largest, norm = machine.check(tw.reduce, x, ("sum", "avg", "absmax", "norm1"), 1)
    assert_same(total, x.sum(1))
    assert_same(average, (x.sum(1) // 50).astype(dtype))
    assert_same(largest, x.max(1).astype(np.uint64))
    assert_same(norm, total)
    assert_same(machine.check(tw.argmin, x, 1)[0], x.argmin(1))
    np.testing.assert_allclose(machine.check(tw.reduce, x, "mean", 1)[0], x.mean(1), rtol=1e-14)


@pytest.mark.parametrize("propagate_nan", [True, False])
def test_the_average_of_one_element_is_exact(machine, dtype, propagate_nan):
    x = anywhere((9, 1), dtype)
    assert_same(machine.check(tw.reduce, x, "avg", 1, propagate_nan=propagate_nan)[0], x[:, 0])


def test_tensors_keep_their_type(dtype):
    x = anywhere((1, 2, 40), dtype)
    values, indices = tw.max_pool(torch.from_numpy(x), 2, return_indices=True)
    restored = tw.transpose(tw.max_unpool(values, indices, (40,)), (0, 2, 1))
    assert restored.dtype == getattr(torch, dtype)
    assert_same(restored.numpy().reshape(20, 2, 2).max(1).T, x.reshape(2, 20, 2).max(-1))
