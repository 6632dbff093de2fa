"""Answers worked out by hand, on the CPU and on every GPU variant that takes the problem."""

import numpy as np
import pytest
from support import assert_same, disguise, numpy_type, sample

import tilewright as tw

NAN, INF = np.nan, np.inf
_GPU_VARIANTS = [
    "pool_pixels_v1_t1x2x2_g16_w4",
    "pool_rows_v1_t1x2x2_w4",
    "pool_doubling_v1_t2_c128_g1_w4",
    "pool_global_v1_o16_t8_w4",
    "pool_tile_32x4_1x2_1x1",
]


@pytest.fixture
def expect(machine):
    """Pool one signal with the default instance and each variant, and compare with a list."""

    def check(fn, signal, *args, dtype="fp32", values, indices=None, **kwargs):
        x = np.array([[signal]]).astype(numpy_type(dtype))
        if indices is not None:
            kwargs["return_indices"] = True
        problem = machine.explain(fn, x, *args, **kwargs).problem
        forced = [
            name for name in _GPU_VARIANTS if tw.instance("pool", name).supports(problem, machine.device)
        ]
        assert len(forced) >= 4 or machine.device.kind == "cpu"
        for config in (None, *forced):
            result = machine.run(fn, x, *args, config=config, **kwargs)
            assert_same(result if indices is None else result[0], np.array([[values]]).astype(x.dtype))
            assert indices is None or result[1].tolist() == [[indices]], config

    return check


def test_window_of_only_negative_infinity_names_its_first_real_tap(expect):
    expect(tw.max_pool, [-INF] * 4, 3, 2, 1, values=[-INF, -INF], indices=[0, 1])
    expect(tw.max_pool, [-INF] * 4, 4, values=[-INF], indices=[0])


def test_last_nan_wins_when_nans_propagate(expect):
    expect(tw.max_pool, [NAN, NAN, NAN, NAN, INF, 1, 1, 2, 3], 3, values=[NAN, NAN, 3], indices=[2, 3, 8])
    expect(tw.max_pool, [NAN, 9, NAN, 1], 4, values=[NAN], indices=[2])


def test_skipped_nans(expect):
    signal = [NAN, NAN, NAN, -INF, NAN]
    options = {"propagate_nan": False}
    expect(tw.max_pool, signal, 3, 2, 1, **options, values=[NAN, -INF, -INF], indices=[0, 3, 3])
    expect(tw.max_pool, signal, 3, 2, 1, **options, values=[NAN, -INF, -INF])


def test_first_tap_wins_ties_after_a_relu(expect):
    expect(
        tw.max_pool, np.maximum([-1, -2, -3, 4, 4, -1], 0), 3, 1, values=[0, 4, 4, 4], indices=[0, 3, 3, 3]
    )


def test_zeros_tie_and_the_winner_keeps_its_sign(machine):
    x = np.array([[[-0.0, 0.0, 0.0, -0.0]]], np.float32)
    values, indices = machine.run(tw.max_pool, x, 2, return_indices=True)
    assert (np.signbit(values).tolist(), indices.tolist()) == ([[[True, False]]], [[[0, 2]]])


def test_padding_never_beats_negative_integers(expect):
    expect(tw.max_pool, [-7, -128, -128, -128], 2, 2, 1, dtype="int8", values=[-7, -128, -128])


def test_int8_limits_under_min(expect):
    signal = [127, 5, -128, 127]
    expect(tw.min_pool, signal, 2, 2, 1, dtype="int8", values=[127, -128, 127], indices=[0, 2, 3])


@pytest.mark.parametrize(("dtype", "identity"), [("fp32", -INF), ("fp8_e4m3", -448), ("int8", -128)])
def test_window_wholly_in_padding(expect, dtype, identity):
    expect(tw.max_pool, [1, 2], 2, 2, 2, dtype=dtype, values=[identity, 2, identity], indices=[-1, 1, -1])


def test_empty_windows_without_indices(expect):
    expect(tw.max_pool, [1, 2], 2, 2, 2, propagate_nan=False, values=[-INF, 2, -INF])
    expect(tw.avg_pool, [1, 2], 2, 2, 2, count_include_pad=False, values=[0, 1.5, 0])


def test_dilation_can_step_over_the_whole_image(expect):
    expect(tw.max_pool, [5], 2, 1, 1, 2, values=[-INF], indices=[-1])


def test_ceil_mode_divisor_counts_padding_but_not_overhang(expect):
    signal = [3, 6, 9, 12]
    expect(tw.avg_pool, signal, 3, 2, 1, ceil_mode=True, values=[3, 9, 6])
    expect(tw.avg_pool, signal, 3, 2, 1, ceil_mode=True, count_include_pad=False, values=[4.5, 9, 12])
    expect(tw.avg_pool, signal, 3, 2, 1, ceil_mode=True, divisor=-2, values=[-4.5, -13.5, -6])


def test_ceil_mode_drops_a_window_that_starts_in_the_right_padding(expect):
    expect(tw.max_pool, [1, 2, 3], 2, 2, 1, ceil_mode=True, values=[1, 3])


@pytest.mark.parametrize(
    ("padding", "values"),
    [("same", [2, 3, 3]), ("same_lower", [1, 2, 3]), ([(0, 1)], [2, 3, 3]), ("valid", [2, 3])],
)
def test_padding_forms(expect, padding, values):
    expect(tw.max_pool, [1, 2, 3], 2, 1, padding, values=values)


def test_integer_average_divides_toward_zero_without_overflow(expect):
    expect(tw.avg_pool, [-7, 0, 7, 0, 127, 127, -128, -128], 2, dtype="int8", values=[-3, 3, 127, -128])


def test_infinity_touches_only_its_own_windows(expect):
    expect(tw.avg_pool, [1, INF, 3, 5, 7, NAN, 1, 1], 2, 1, values=[INF, INF, 4, 6, NAN, NAN, 1])


def test_fp8_without_infinity_saturates(expect):
    expect(tw.avg_pool, [448, 448, -448, -448], 2, divisor=1, dtype="fp8_e4m3", values=[448, -448])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_64x64_fp16_ones_average_to_exactly_one(machine, layout):
    x = np.ones([{"N": 1, "C": 2}.get(letter, 64) for letter in layout], np.float16)
    assert machine.run(tw.avg_pool, x, 64, layout=layout).ravel().tolist() == [1, 1]


@pytest.mark.slow_except(channels=[3])
@pytest.mark.parametrize("channels", [1, 3, 257])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_odd_channel_counts(machine, channels, layout):
    shape = [{"N": 2, "C": channels, "H": 5, "W": 6}[letter] for letter in layout]
    machine.check(tw.max_pool, sample(shape, "fp16"), 3, 2, 1, layout=layout, return_indices=True)


@pytest.mark.parametrize("how", ["misaligned", "cropped", "strided", "reversed"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_views_are_read_in_place(machine, how, layout):
    x = disguise(sample((2, 8, 8, 8), "fp16"), how)
    machine.check(tw.max_pool, x, 3, 2, 1, layout=layout, return_indices=True)
    assert machine.explain(tw.max_pool, x, 3, layout=layout).copies == ()


def test_broadcast_input(machine):
    machine.check(tw.avg_pool, np.broadcast_to(sample((1, 1, 1, 7)), (2, 3, 5, 7)), 3, 1, 1)


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4)])
def test_empty_batch_or_channels(machine, shape):
    values, indices = machine.run(tw.max_pool, np.zeros(shape, np.float32), 2, return_indices=True)
    assert values.shape == indices.shape == (*shape[:2], 2, 2)


def test_result_keeps_the_memory_order(machine):
    x = sample((2, 4, 6, 8)).transpose(0, 3, 1, 2)
    assert machine.run(tw.avg_pool, x, 2).transpose(0, 2, 3, 1).flags.c_contiguous
    assert machine.run(tw.avg_pool, x.copy(), 2).flags.c_contiguous


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_narrow_rows_at_stride_two(cpu, width):
    """A row's last vector is wider than the row, and must not spoil those of the stride's other phase."""
    cpu.check(tw.max_pool, sample((1, 2, 5, width), special=0), (3, 1), (2, 1))
