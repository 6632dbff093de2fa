"""An average's `dtype`, `rounding` and skipped NaNs."""

import random
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from pool.test_variants import GPU_VARIANTS, draw_call
from support import assert_same, reference, sample

import tilewright as tw
from tilewright.engine.workloads import make_workload
from tilewright.ops.pool import POOL

NEAREST = {"rounding": "nearest"}
SKIP = {"propagate_nan": False}
# (x's type, options)
RULES = [
    ("uint8", NEAREST),
    ("fp16", {"dtype": "fp32", **SKIP}),
    ("int8", {"dtype": "uint64", **NEAREST}),
    ("bool", {"dtype": "bf16"}),
    ("uint16", {"dtype": "int64", "divisor": 1}),
    ("int32", {"dtype": "fp16"}),
    ("int64", {"divisor": -4, **NEAREST}),
    ("uint64", {"dtype": "fp64"}),
    ("uint64", NEAREST),
    ("fp64", {"dtype": "fp8_e4m3", **SKIP}),
]


def check_random_average(machine, variant, number):
    dtype, rule = RULES[number]
    pick = random.Random(f"{variant}{number}").choice
    for _ in range(5000):
        _, x, options = draw_call(pick, variant, dtype, ("avg", False, True))
        options |= rule
        try:
            problem = machine.explain(tw.avg_pool, x, **options).problem
        except tw.ArgumentError:
            continue
        if problem.flops < 8000 and machine.is_quick(tw.avg_pool, x, **options):
            return machine.check(tw.avg_pool, x, **options)
    pytest.fail(f"{variant} took none of the problems")


@pytest.mark.slow_except(variant=["pixels"])
@pytest.mark.parametrize("variant", [each for each in GPU_VARIANTS if each != "reduce"])
def test_gpu_variant_counts_nans(gpu, variant):
    check_random_average(gpu, variant, 1)


@pytest.mark.slow_except(number=[0])
@pytest.mark.parametrize("number", [0, 2, 3, 5, 6, 8])
def test_gpu_types(gpu, number):
    """Every variant ends in the same division."""
    check_random_average(gpu, "boxes", number)


@pytest.mark.slow_except(number=[0])
@pytest.mark.parametrize("number", range(len(RULES)))
def test_cpu_variant(cpu, number):
    check_random_average(cpu, "lines", number)


@pytest.mark.parametrize(("dtype", "options"), RULES[:2])
def test_a_global_window(machine, dtype, options):
    machine.check(tw.avg_pool, sample((2, 3, 5, 6), dtype, special=0.02), (5, 6), **options)


@pytest.mark.slow
def test_nans_are_counted_across_a_split_window(gpu):
    x, config = sample((1, 20, 20, 4), special=0.004), "pool_global_v4_o4_t4_w1"
    assert gpu.explain(tw.avg_pool, x, 20, layout="NHWC", config=config, **SKIP).launches == 2
    gpu.check(tw.avg_pool, x, 20, layout="NHWC", config=config, **SKIP)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
@pytest.mark.parametrize("divisor", [2, 3, -4])
def test_the_reference_rounds_as_python_does(dtype, divisor):
    x = sample((200,), dtype)
    (got,) = reference(tw.avg_pool, x, 1, layout="W", divisor=divisor, dtype="uint64", **NEAREST)
    assert got.tolist() == [round(Fraction(each, divisor)) % 2**64 for each in x.tolist()]


@pytest.mark.parametrize("rounding", ["toward_zero", "nearest"])
def test_every_16_bit_sum_divides_exactly(rounding):
    x = np.arange(1 << 16, dtype=np.uint16)
    for divisor in (2, 3, 6, 7, 9, 64, 225, 255, 257, 32768, 32769, 65535):
        exact = np.rint(x / divisor) if rounding == "nearest" else x // divisor
        assert_same(tw.avg_pool(x, 1, layout="W", divisor=divisor, rounding=rounding), exact.astype(x.dtype))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "taps"), [("uint8", (257, 258, 32896)), ("int16", (65535, 65537))])
def test_sums_at_the_limits_of_narrow_types(cpu, dtype, taps):
    limits = np.iinfo(dtype)
    for window in taps:
        x = np.repeat(np.array([limits.max, limits.min, limits.max], dtype), window)
        cpu.check(tw.avg_pool, x, window, 1, layout="W", **NEAREST)


def test_skipping_nans_is_numpys_nanmean():
    x = sample((9, 11), "fp64", special=0)
    x[np.random.default_rng(0).random(x.shape) < 0.6] = np.nan
    windows = sliding_window_view(x, (2, 2))
    with warnings.catch_warnings(action="ignore"):
        means = np.nanmean(windows, (2, 3))
    assert np.isnan(means).any()
    np.testing.assert_allclose(tw.avg_pool(x, 2, 1, layout="HW", **SKIP), means, atol=1e-14)
    # Counted padding is zeros. A window of other padding alone has no NaN to give.
    gap = np.float64([np.nan])
    assert_same(tw.avg_pool(gap, 2, 1, 2, layout="W", **SKIP), np.zeros(4))
    uncounted = tw.avg_pool(gap, 2, 1, 2, layout="W", count_include_pad=False, **SKIP)
    assert_same(uncounted, np.float64([0, np.nan, np.nan, 0]))


def test_cks_flag_does_not_make_an_average_skip_nans():
    entry = {"op": "avg", "dtype": "fp32", "batch": 1, "channels": 1, "spatial": [4], "window": 2}
    assert not make_workload(POOL, entry | SKIP).problem.counts_nans


@pytest.mark.slow_except(options=[{"ceil_mode": True}])
@pytest.mark.parametrize("options", [{"ceil_mode": True}, {"count_include_pad": False}, {"divisor": 5}])
def test_gradient_skips_nans(device, options):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(5, 6, 2, dtype=torch.float64, generator=generator).to(device).requires_grad_()
    gaps = torch.where(torch.rand(x.shape, generator=generator) < 0.5, torch.nan, 0).to(device)

    def function(x):
        return tw.avg_pool(x + gaps, (2, 3), 2, 1, (2, 1), layout="HWC", **options, **SKIP).nan_to_num()

    assert torch.autograd.gradcheck(function, (x,), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, (x,), fast_mode=True)


@pytest.mark.parametrize(
    ("source", "result"), [(torch.float16, torch.float32), (torch.float32, torch.bfloat16)]
)
def test_gradient_has_the_inputs_type(device, source, result):
    x = torch.ones(4, 6, dtype=source, device=device, requires_grad=True)
    y = tw.avg_pool(x, (2, 3), layout="HW", dtype=result)
    y.backward(torch.ones_like(y))
    assert y.dtype == result
    assert torch.equal(x.grad, torch.full_like(x, 1 / 6))


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        ("bool", {}, "pass a float dtype"),
        ("uint8", {"dtype": bool}, "dtype=.*bool|dtype is bool"),
        ("fp32", {"dtype": "int32"}, "not a float type"),
        ("uint8", {"rounding": "up"}, "rounding='up' is unknown"),
        ("fp32", {"propagate_nan": "no"}, "not a bool"),
    ],
)
def test_errors(dtype, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.avg_pool(sample((4,), dtype), 2, layout="W", **options)
