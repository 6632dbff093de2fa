"""The gradients of variances, of tuples of ops, and of ops that skip NaNs."""

import math

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import tilewright as tw
from tilewright.ops.reduce.definitions import REDUCTIONS, VARIANCE_OPS

NAN, INF = math.nan, math.inf


def leaf(values, device):
    return torch.as_tensor(values, dtype=torch.float64).to(device).requires_grad_()


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.slow_except(op=[("mean", "var")])
@pytest.mark.parametrize("op", ["var", "std", ("std",), ("mean", "var"), REDUCTIONS], ids=str)
def test_first_and_second_derivatives(device, op):
    def results(x):
        found = tw.reduce(x, op, 1, correction=1)
        return found if isinstance(op, str) else tuple(y for y in found if y.is_floating_point())

    x = leaf(normal(2, 4), device)
    assert gradcheck(results, x)
    assert gradgradcheck(results, x)


@pytest.mark.slow_except(op=["avg"])
@pytest.mark.parametrize("op", [op for op in REDUCTIONS if op not in ("any", "all")])
def test_a_skipped_nan_is_as_if_absent(device, op):
    options = {"correction": 1} if op in VARIANCE_OPS else {}
    numbers = leaf(normal(1, 3), device)
    nans = torch.full((1, 5), NAN, dtype=torch.float64, device=device)

    def with_nans(numbers):
        row = torch.cat([nans[:, :1], numbers, nans[:, :1]], 1)
        return torch.cat([row, nans])

    x = with_nans(numbers)
    y = tw.reduce(x, op, 1, propagate_nan=False, **options)
    (dx,) = grad(y, x, torch.ones_like(y))
    (wanted,) = grad(tw.reduce(numbers, op, 1, **options), numbers)
    assert_close(dx, with_nans(wanted).nan_to_num(0))
    assert gradgradcheck(lambda n: tw.reduce(with_nans(n), op, 1, propagate_nan=False, **options)[0], numbers)


def test_the_index_of_only_skipped_nans_gets_no_gradient(device):
    x = leaf([[NAN, NAN], [NAN, 2]], device)
    y, _ = tw.reduce(x, "max", 1, propagate_nan=False, return_indices=True)
    assert grad(y.sum(), x)[0].tolist() == [[0, 0], [0, 1]]


def test_a_result_that_is_not_used_adds_no_nans(device):
    x = leaf([[1, INF], [2, 2]], device)
    mean, _, nonzero = tw.reduce(x, ("mean", "std", "any"), 1)
    assert not nonzero.requires_grad
    assert grad(mean.sum(), x)[0].tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_the_gradient_of_std_is_0_for_equal_elements(device):
    x = leaf([0.1] * 3, device)
    assert grad(tw.reduce(x, "std"), x)[0].tolist() == [0, 0, 0]


@pytest.mark.slow
def test_the_gradient_of_a_variance_far_from_zero(device):
    x = (normal(50) + 1e4).float().to(device).requires_grad_()
    exact = x.double()
    wanted = grad(exact.var(correction=0), exact)[0].float()
    assert_close(grad(tw.reduce(x, "var"), x)[0], wanted, rtol=0, atol=1e-7)


@pytest.mark.slow
def test_tuples_under_compile_and_vmap(device):
    def statistics(x):
        mean, var, nonzero = tw.reduce(x, ("mean", "var", "all"), -1, correction=1)
        (highest,) = tw.reduce(x, ("max",), -1)
        return mean * var * nonzero + highest

    x = leaf(normal(2, 4), device)
    wanted = x.mean(-1) * x.var(-1) + x.amax(-1)
    wanted_gradient = grad(wanted.sum(), x)
    for function in (torch.compile(statistics, backend="aot_eager", fullgraph=True), torch.vmap(statistics)):
        found = function(x)
        assert_close((found, grad(found.sum(), x)), (wanted, wanted_gradient))
