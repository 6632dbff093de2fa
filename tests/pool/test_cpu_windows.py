"""The CPU's walks for windows that tile a row, and for long ones."""

import random

import numpy as np
import pytest
from support import plan_of, sample

import tilewright as tw


@pytest.mark.slow_except(window=[2])
@pytest.mark.parametrize(
    ("fn", "dtype", "window", "channels", "options"),
    [
        (tw.avg_pool, "uint8", 2, 1, {"rounding": "nearest"}),
        (tw.min_pool, "fp16", 4, 3, {"propagate_nan": False}),
        (tw.avg_pool, "fp64", 8, 3, {"propagate_nan": False}),
    ],
)
def test_blocks_up_to_any_end_of_a_row(cpu, fn, dtype, window, channels, options):
    for width in (*range(window, 140, 7), 517, 1024):
        x = sample((5, width, channels), dtype, width, special=0.02)
        config = {"walk": "blocks", "line": 16 if width == 517 else 4096}
        cpu.check(fn, x, (2, window), layout="HWC", ceil_mode=width % 2 == 1, config=config, **options)


def tiled_rows(window):
    """Geometries whose windows tile the rows, and do anything in depth and height."""
    pick = random.Random(window).choice
    for width in (*range(window, 140, 5), 517):
        depth, height = pick([1, 2]), pick([1, 2, 3])
        padding = [(0, 0), (pick([0, height - 1]), 0), (0, 0)]
        yield (3, 6, width), ((depth, height, window), (pick([1, 2]), pick([1, 2, 4]), window), padding)


@pytest.mark.slow_except(window=[2])
@pytest.mark.parametrize(
    ("fn", "dtype", "window", "options"),
    [
        (tw.max_pool, "fp32", 2, {"index_mode": "window"}),
        (tw.min_pool, "bf16", 4, {"index_mode": "flat", "propagate_nan": False}),
        (tw.max_pool, "uint8", 8, {"index_mode": "plane"}),
        (tw.min_pool, "fp64", 8, {"index_mode": "window"}),
    ],
)
def test_blocks_with_indices(cpu, fn, dtype, window, options):
    for seed, (sizes, geometry) in enumerate(tiled_rows(window)):
        x = sample((1, 2, *sizes), dtype, seed, special=0.95 if seed % 3 else 0.05)
        config = {"walk": "blocks", "line": 1 if seed % 4 == 0 else 4096}
        cpu.check(fn, x, *geometry, ceil_mode=seed % 2 == 1, return_indices=True, config=config, **options)


@pytest.mark.slow_except(window=[2])
@pytest.mark.parametrize(
    ("op", "dtype", "window", "options"),
    [
        ("max", "fp32", 2, {}),
        ("avg", "fp32", 2, {"count_include_pad": False}),
        ("max", "bf16", 8, {}),
        ("avg", "fp64", 4, {"divisor": 5}),
    ],
)
def test_disjoint_gradients_up_to_any_end_of_a_row(cpu, op, dtype, window, options):
    for seed, (sizes, geometry) in enumerate(tiled_rows(window)):
        shape = tw.max_pool(sample((1, 2, *sizes)), *geometry).shape
        dy = sample(shape, dtype, seed)
        # Some name padding, and some no tap at all.
        taps = np.random.default_rng(seed).integers(-1, 6 * window, shape, np.int8 if seed % 2 else np.int64)
        indexing = {"indices": taps, "index_mode": "window"} if op == "max" else {}
        config = {"walk": "disjoint", "line": (1, 32, 4096)[seed % 3]}
        dy = dy[..., ::-1] if seed % 5 == 0 else dy
        cpu.check(tw.pool_backward, dy, op, sizes, *geometry, config=config, **indexing, **options)


@pytest.mark.slow_except(fn=[tw.max_pool])
@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (tw.max_pool, {"return_indices": True}),
        (tw.min_pool, {"return_indices": True, "index_mode": "window", "propagate_nan": False}),
        (tw.avg_pool, {"count_include_pad": False, "propagate_nan": False}),
    ],
)
def test_doubling_with_any_digits_and_padding(cpu, fn, options):
    pick = random.Random(0).choice
    for window in (*range(1, 40), 63, 64, 65, 255, 256, 1000):
        dilation, x = pick([1, 1, 3]), sample((2, pick([3, 50, 400]), pick([1, 1, 3])), special=0.004)
        left = pick([0, window, 2 * window * dilation])
        padding = [(0, 0), (left, max(window * dilation - left, pick([0, 70])))]
        config = {"walk": "doubling", "line": pick([16, 4096])}
        geometry = ((pick([1, 2]), window), (1, pick([1, 1, 2, 7])), padding, (1, dilation))
        cpu.check(fn, x, *geometry, layout="HWC", config=config, **options)


@pytest.mark.parametrize(("layout", "shape"), [("W", (1000,)), ("W", (1 << 16,)), ("WC", (1 << 16, 3))])
def test_no_window_is_too_long_for_its_kernel(layout, shape):
    """Neighbouring windows then cost about the same."""
    x = np.zeros(shape, np.float32)
    plans = [plan_of(tw.avg_pool, x, window, 1, "same", layout=layout) for window in (99, 4096, 4097, 10**6)]
    assert len({plan.program.launches[0].constants for plan in plans}) == 1


def test_a_long_sum_does_not_drift():
    x = np.full(1 << 20, 0.1, np.float32)
    np.testing.assert_allclose(tw.avg_pool(x, 10**6, 1, layout="W"), x[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "window", "indexed", "is_short"),
    [
        ("fp16", 2, False, True),
        ("fp32", 2, False, False),
        ("fp16", 3, False, False),
        ("fp16", 2, True, False),
    ],
)
def test_disjoint_16_bit_windows_take_short_lines(cpu, dtype, window, indexed, is_short):
    x, options = sample((2, 8, 90, 48), dtype), {"stride": 2, "layout": "NHWC", "return_indices": indexed}
    assert tw.explain(tw.max_pool, x, window, **options).instance.line == (2048 if is_short else 16384)
    cpu.check(tw.max_pool, x, window, **options)
