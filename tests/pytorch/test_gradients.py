"""Gradients through the public functions."""

import gc
import weakref

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.nn import functional

import tilewright as tw

NAN, INF = float("nan"), float("inf")
INDEXED = {"return_indices": True}


def unpool(x, index_mode):
    indices = torch.arange(x.numel(), device=x.device).view(x.shape) * 5 % 13 - 1  # duplicates, and -1
    return tw.max_unpool(x, indices, (3, 4), index_mode=index_mode)


CALLS = {
    "max": lambda x: tw.max_pool(x, 3, 2, 1),
    "max dilated, in NHWC": lambda x: tw.max_pool(
        x, 2, 1, [(3, 0), 1], (1, 2), layout="NHWC", ceil_mode=True
    ),
    "max with indices": lambda x: tw.max_pool(x, 2, 1, **INDEXED)[0],
    "max with flat indices": lambda x: tw.max_pool(x, 2, 1, **INDEXED, index_mode="flat", layout="NHWC")[0],
    "max 3-D": lambda x: tw.max_pool(x[None], 2, 1),
    "max global": lambda x: tw.max_pool(x, (4, 5)),
    "min 1-D": lambda x: tw.min_pool(x[0], 3, 1, "same"),
    "avg": lambda x: tw.avg_pool(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "avg dilated": lambda x: tw.avg_pool(x, 2, 1, "same", 2, divisor=-3),
    "norm 2": lambda x: tw.lp_pool(x, 2, 3, 2, 1),
    "norm 1.5": lambda x: tw.lp_pool(x, 1.5, 2, 1),
    "adaptive avg": lambda x: tw.adaptive_avg_pool(x, (3, 7)),
    "adaptive max": lambda x: tw.adaptive_max_pool(x, (6, 3)),
    "adaptive to nothing": lambda x: tw.adaptive_max_pool(x, (0, 3)).sum() + x,
    "unpool": lambda x: unpool(x, "plane"),
    "unpool flat": lambda x: unpool(x, "flat"),
    "pool_backward": lambda x: tw.pool_backward(x, "avg", (8, 10), 2),
    "transpose": lambda x: tw.transpose(x, (2, 0, 3, 1)),
    "convert_layout": lambda x: tw.convert_layout(x, "NCHW", "NHWC"),
    "scaled sum": lambda x: tw.reduce(x, "sum", (), alpha=-2.5),
    "absmax with indices": lambda x: tw.reduce(x, "absmax", (1, 3), **INDEXED)[0],
    **{
        op: lambda x, op=op: tw.reduce(x, op, (1, -1), keepdims=op < "n")
        for op in ("mean", "prod", "min", "max", "absmax", "norm1", "norm2", "sum_square", "logsumexp")
    },
}


@pytest.mark.slow_except(name=["max", "avg", "adaptive avg", "unpool", "transpose", "mean"])
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_first_and_second_derivatives(device, name, memory_format):
    torch.manual_seed(0)
    x = torch.randn(1, 2, 4, 5, dtype=torch.float64).to(device, memory_format=memory_format).requires_grad_()

    def finite(x):  # a window of padding alone is -inf
        return CALLS[name](x).clamp(min=-1e6)

    assert gradcheck(finite, x)
    assert gradgradcheck(finite, x)


def test_derivatives_of_a_product_with_zeros():
    x = torch.tensor([[0.0, 2, 3], [0, 0, 4], [0, 0, 0]], dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda x: tw.reduce(x, "prod", 1), x)
    assert gradgradcheck(lambda x: tw.reduce(x, "prod", 1), x)


def saved_by(function, x):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda t: t):
        function(x)
    return [(tensor.dtype, tuple(tensor.shape)) for tensor in saved]


def test_max_saves_one_byte_for_each_output_and_an_average_nothing(device):
    x = torch.randn(1, 2, 24, 24, device=device, dtype=torch.float64, requires_grad=True)
    assert saved_by(lambda x: tw.max_pool(x, 3, 2, 1), x) == [(torch.int8, (1, 2, 12, 12))]
    assert saved_by(lambda x: tw.adaptive_max_pool(x, 7), x) == [(torch.int8, (1, 2, 7, 7))]
    assert saved_by(lambda x: tw.max_pool(x, 12), x) == [(torch.int16, (1, 2, 2, 2))]
    assert saved_by(lambda x: tw.avg_pool(x, 2), x) == []
    assert tw.explain(tw.max_pool, x, 2).problem.outputs[1].dtype.name == "int8"


def test_the_input_can_be_freed_and_the_result_overwritten():
    leaf = torch.randn(1, 2, 4, 4, dtype=torch.float64, requires_grad=True)
    x = leaf * 2
    y, watch = tw.max_pool(x, 2).relu_(), weakref.ref(x)
    del x
    gc.collect()
    assert watch() is None
    torch.testing.assert_close(
        grad(y.sum(), leaf), grad(functional.max_pool2d(leaf * 2, 2).relu().sum(), leaf)
    )


@pytest.mark.parametrize("x_last", [False, True])
@pytest.mark.parametrize("size", [2, 8])
def test_the_gradient_has_the_memory_order_of_x_whatever_dy_has(device, x_last, size):
    x = torch.randn(2, 8, 8, 8, device=device, dtype=torch.float64)
    x = (x.movedim(-1, 1) if x_last else x).requires_grad_()
    y, theirs = tw.avg_pool(x, size), functional.avg_pool2d(x.cpu(), size)
    wide = torch.randn(2, 16, *y.shape[2:], device=device, dtype=x.dtype)
    for dy in (wide[:, :8], wide.to(memory_format=torch.channels_last)[:, 8:], wide[0, 0, 0, 0].expand_as(y)):
        (dx,) = grad(y, x, dy, retain_graph=True)
        assert dx.stride() == x.stride()
        torch.testing.assert_close(dx, grad(theirs, x, dy.cpu(), retain_graph=True)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (lambda x: tw.max_pool(x, 2), [5, 5, -INF, -INF], [1, 0, 1, 0]),
        (lambda x: tw.max_pool(x, 4), [NAN, 9, NAN, 1], [0, 0, 1, 0]),
        (lambda x: tw.max_pool(x, 2, padding=2), [1, 2, 4, 3], [0, 1, 1, 0]),
        (
            lambda x: tw.max_pool(x, 2, config=tw.explain(tw.max_pool, x, 2).instance),
            [1, 2, 4, 3],
            [0, 1, 1, 0],
        ),
        (lambda x: tw.lp_pool(x, 2, 2), [0, 0, 3, -4], [0, 0, 0.6, -0.8]),
        (lambda x: tw.lp_pool(x, 1.5, 2), [0, 0, 0, -4], [0, 0, 0, -1]),
        (lambda x: tw.reduce(x, "max"), [5, 1, 5, 5], [1 / 3, 0, 1 / 3, 1 / 3]),
        (lambda x: tw.reduce(x, "max"), [NAN, 1, NAN, 5], [0.5, 0, 0.5, 0]),
        (lambda x: tw.reduce(x, "absmax"), [-5, 1, 5, 0], [-0.5, 0, 0.5, 0]),
        (lambda x: tw.reduce(x, "max", **INDEXED)[0], [1, 5, 5, 5], [0, 1, 0, 0]),
        (lambda x: tw.reduce(x, "norm2"), [0, 0, 0, 0], [0, 0, 0, 0]),
        (lambda x: tw.reduce(x, "prod"), [2, 0, 3, 4], [0, 24, 0, 0]),
        (
            lambda x: tw.reduce(x[..., :0], "max", -1) + tw.reduce(x[..., :0], "prod", -1),
            [1, 2, 3, 4],
            [0] * 4,
        ),
    ],
)
def test_ties_zeros_and_nans(device, function, x, wanted):
    x = torch.tensor([[x]], dtype=torch.float64, device=device, requires_grad=True)
    y = function(x)
    assert grad(y, x, torch.ones_like(y))[0].flatten().tolist() == pytest.approx(wanted)


def test_a_narrow_type_adds_in_fp32_and_rounds_once(device):
    x = torch.zeros(1, 1, 600, dtype=torch.bfloat16, device=device)
    x[..., 300] = 1
    y, _ = tw.max_pool(x.requires_grad_(), 512, 1, 211, **INDEXED)
    assert grad(y.sum(), x)[0][0, 0, 300] == 512  # a bf16 sum of ones stops at 256


def test_indices_need_no_gradient():
    x = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert not tw.argmax(x, 1).requires_grad
    assert torch.equal(tw.argmax(x, 1), x.argmax(1))
