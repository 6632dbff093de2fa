"""Results whose intermediates leave the range of their type, and bools whose True is not the byte 1."""

import math

import numpy as np
import pytest
import torch
from support import assert_same, numpy_type

import tilewright as tw

LAST = {"layout": "channels_last"}
EXTREMES = [
    *(("fp32", scale) for scale in (1e20, 5e37, 1e-30, 2.0**-147)),
    *(("bf16", scale) for scale in (2.0**100, 2.0**-100)),
    *(("fp64", scale) for scale in (1e300, 1e-300, 2.0**-1070)),
]


def spread_over_the_range(shape, dtype):
    """Neighbours of very different sizes, with runs of zeros, an inf and a NaN."""
    random, limit = np.random.default_rng(0), 1000 if dtype == "fp64" else 120
    exponents = random.integers(-limit, limit, (shape[0], *[1] * (len(shape) - 1)))
    x = np.ldexp(
        random.normal(size=shape), np.clip(exponents + random.integers(-70, 70, shape), -limit, limit)
    )
    x.reshape(-1)[x.size // 2 : x.size // 2 + 40] = 0
    x.reshape(-1)[[3, -3]] = np.inf, np.nan
    return x.astype(numpy_type(dtype))


@pytest.mark.parametrize(("dtype", "scale"), EXTREMES)
def test_a_norm_that_fits_its_type(machine, dtype, scale):
    x = (np.array([[[3, -4, 0, 0]]]) * scale).astype(numpy_type(dtype))
    wanted = pytest.approx([5 * scale, 0], rel=1e-6, abs=0)
    assert list(machine.run(tw.reduce, x.reshape(2, 2), "norm2", 1).astype(float)) == wanted
    assert list(machine.run(tw.lp_pool, x, 2, 2).astype(float).ravel()) == wanted


def test_an_fp64_norm_at_every_exponent(machine):
    """Each row spans a few exponents, so some rows straddle any limit at which a kernel changes scale."""
    random = np.random.default_rng(0)
    exponents = np.arange(-1074, 1021)[:, None] - random.integers(0, [1, 2, 4, 30, 600], (2095, 5))
    x = np.ldexp(random.uniform(1, 2, exponents.shape), exponents) * [1, -1, 1, -1, 1]
    wanted = [math.hypot(*row) for row in x]
    np.testing.assert_array_max_ulp(machine.run(tw.reduce, x, "norm2", 1), np.array(wanted), maxulp=2)


@pytest.mark.slow_except(dtype=["fp32"], p=[3, 100])
@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
@pytest.mark.parametrize(
    ("p", "window", "wanted"),
    [
        (100, [1e-4, 2e-4], 2e-4),
        (1e6, [7e30, 7e30], 7e30 * 2**1e-6),
        (3, [3e30, 4e30, 5e30], 6e30),
        (1e-6, [2, 0], 2),
        (0.5, [1e-37, 4e-37], 9e-37),
        (2, [math.inf, math.inf, 1], math.inf),
    ],
)
def test_any_power(machine, dtype, p, window, wanted):
    x = np.array([[window]], numpy_type(dtype))
    assert machine.run(tw.lp_pool, x, p, len(window)).item() == pytest.approx(wanted, rel=2e-6, abs=0)


def test_the_norm_of_large_integers(machine):
    x = np.full(100, 2**62, np.int64)
    assert machine.run(tw.reduce, x, "norm2", dtype="fp32") == np.float32(10 * 2.0**62)


@pytest.mark.slow_except(dtype=["fp32"])
@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
@pytest.mark.parametrize(
    ("shape", "axis", "config"),
    [
        ((12, 40), 1, "reduce_threadwise_v16_o128_u4_w4"),
        ((12, 200), 1, "reduce_blockwise_v16_o4_t32_u4_w4"),
        ((700, 8), 0, "reduce_split_v16_o8_t16_u4_p8_w4"),
        ((12, 49), 1, "reduce_spans_r64_n64_w4"),
        ((40, 5), 1, None),
    ],
)
def test_every_variant_of_norm2(machine, dtype, shape, axis, config):
    config = None if machine.device.kind == "cpu" else config
    machine.check(tw.reduce, spread_over_the_range(shape, dtype), "norm2", axis, config=config)


@pytest.mark.slow_except(dtype=["fp32"])
@pytest.mark.parametrize(("dtype", "p"), [("fp32", 2), ("fp64", 2), ("bf16", 30)])
@pytest.mark.parametrize(
    ("shape", "arguments", "options", "config"),
    [
        ((3, 5, 5, 8), (3, 1, 1), LAST, "pool_pixels_v2_t1x2x2_g16_w4"),
        ((3, 2, 5, 12), (3, 2, 1), {}, "pool_rows_v2_t1x2x2_w4"),
        ((3, 1, 7, 19), (5, 1, 2), {}, "pool_doubling_v1_t4_c256_g1_w4"),
        ((3, 1, 30, 40), ((30, 40),), {}, "pool_global_v2_o1_t16_w1"),
        ((3, 2, 6, 40), ((3, 20),), {}, "pool_boxes_v1_o32_t1x4_u8_w4"),
        ((3, 5, 5, 2), (3, 2, 1), LAST, "pool_tile_32x8_1x4_1x1"),
    ],
)
def test_every_variant_of_lp_pool(machine, dtype, p, shape, arguments, options, config):
    config = None if machine.device.kind == "cpu" else config
    machine.check(tw.lp_pool, spread_over_the_range(shape, dtype), p, *arguments, **options, config=config)


@pytest.mark.slow_except(p=[2])
@pytest.mark.parametrize("p", [2, 3, 100])
@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 2.0**100), (torch.float64, 2.0**-900)])
def test_a_norms_gradient_does_not_depend_on_the_scale(device, p, dtype, scale):
    x = torch.rand(2, 2, 7, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.5
    x[0, 0, :4] = 0
    plain, scaled = x.clone().requires_grad_(), (x * scale).to(device, dtype).requires_grad_()
    taps = torch.nn.functional.unfold(plain.view(4, 1, 7, 6), (3, 2), (1, 2), 1, (2, 1))
    torch.linalg.vector_norm(taps, p, 1).sum().backward()
    tw.lp_pool(scaled, p, (3, 2), (2, 1), 1, (1, 2)).sum().backward()
    torch.testing.assert_close(scaled.grad.cpu().double(), plain.grad, rtol=1e-4, atol=1e-6)


def test_the_gradient_of_a_large_norm2(device):
    x = torch.tensor([3e20, 4e20], device=device, requires_grad=True)
    tw.reduce(x, "norm2").backward()
    assert x.grad.tolist() == pytest.approx([0.6, 0.8])


def test_a_logsumexp_of_only_minus_infinity_has_no_gradient(device):
    x = torch.tensor([[-math.inf, -math.inf], [-math.inf, 1]], device=device, requires_grad=True)
    (dx,) = torch.autograd.grad(tw.reduce(x, "logsumexp", 1).sum(), x, create_graph=True)
    assert dx.tolist() == [[0, 0], [0, 1]]
    assert torch.autograd.grad(dx.sum(), x)[0].tolist() == [[0, 0], [0, 0]]


@pytest.mark.slow_except(arguments=[("sum", 3), ("max", 3), (2,)])
@pytest.mark.parametrize(
    ("fn", "arguments", "options"),
    [
        *((tw.reduce, (op, 3), {}) for op in ("sum", "mean", "min", "max", "prod", "absmax")),
        (tw.reduce, ("norm2", (0, 2)), {"dtype": "fp32"}),
        (tw.argmax, (3,), {}),
        (tw.argmin, (2,), {}),
        (tw.min_pool, (2,), {}),
        (tw.max_pool, (2,), LAST),
        (tw.max_pool, (2,), {"return_indices": True}),
    ],
)
def test_any_byte_but_zero_is_true(machine, fn, arguments, options):
    raw = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), (1, 2, 6, 4))
    got, wanted = (machine.run(fn, x, *arguments, **options) for x in (raw.view(bool), raw != 0))
    for ours, plain in zip(got, wanted, strict=True):
        assert_same(ours, plain)
        assert ours.tobytes() == plain.tobytes()


def test_a_pillow_mask(machine):
    mask = np.array([[255, 0], [255, 255]], np.uint8).view(bool)
    assert [machine.run(tw.reduce, mask, op).item() for op in ("sum", "max", "min")] == [3, True, False]
