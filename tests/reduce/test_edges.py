"""Answers worked out by hand, on the CPU and on every GPU variant that takes the problem."""

import numpy as np
import pytest
from support import assert_same, numpy_type, sample

import tilewright as tw
from tilewright.backends.devices import to_numpy

NAN, INF = np.nan, np.inf
_GPU_VARIANTS = [
    "reduce_threadwise_v1_o32_u1_w1",
    "reduce_blockwise_v1_o4_t8_u2_w1",
    "reduce_split_v1_o32_t1_u1_p1_w1",
    "reduce_spans_r8_n8_w2",
]


@pytest.fixture
def expect(machine):
    """Reduce one row with the default instance and each variant, and compare."""

    def check(fn, row, *args, wanted, source="fp32", **kwargs):
        x = np.array(row).astype(numpy_type(source))
        problem = machine.explain(fn, x, *args, **kwargs).problem
        forced = [
            name for name in _GPU_VARIANTS if tw.instance("reduce", name).supports(problem, machine.device)
        ]
        assert len(forced) >= 3 or machine.device.kind == "cpu"
        for config in (None, *forced):
            result = machine.run(fn, x, *args, config=config, **kwargs)
            assert isinstance(result, np.ndarray)
            np.testing.assert_array_equal(result, wanted, str(config))
        return result

    return check


@pytest.mark.parametrize(
    ("row", "index"),
    [
        ([NAN, INF], 0),
        ([INF, NAN, NAN], 1),
        ([-INF] * 5, 0),
        ([-0.0, 0.0], 0),
        ([0.0, -0.0], 0),
        ([1, 3, 3], 1),
    ],
)
def test_argmax(expect, row, index):
    expect(tw.argmax, row, wanted=index)


def test_argmin_that_skips_nans(expect):
    expect(tw.argmin, [NAN, INF, NAN], propagate_nan=False, wanted=1)
    expect(tw.argmin, [NAN] * 3, propagate_nan=False, wanted=0)


def test_index_is_row_major_over_ascending_axes(machine):
    x = np.zeros((3, 2, 4), np.float32)
    x[2, 0, 1] = x[1, 1, 3] = x[2, 1, 0] = 1
    for layout in (x, np.asfortranarray(x)):
        assert machine.run(tw.argmax, layout, (2, 0)).tolist() == [9, 7]


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ([-INF, -INF], -INF),
        ([INF, 1e30, INF], INF),
        ([INF, NAN], NAN),
        ([1000, -INF], 1000),
        ([-3.4e38], -3.4e38),
    ],
)
def test_logsumexp_at_the_extremes(expect, row, wanted):
    expect(tw.reduce, row, "logsumexp", wanted=np.float32(wanted))


def test_integers(expect):
    assert expect(tw.reduce, [127] * 3, "sum", source="int8", wanted=381).dtype == np.int64
    assert expect(tw.reduce, [-128, -128, 6], "avg", source="int8", wanted=-83).dtype == np.int8
    assert expect(tw.reduce, [1, 2], "mean", source="int8", wanted=1.5).dtype == np.float64
    expect(tw.reduce, [5, -128], "absmax", source="int8", wanted=128)
    expect(tw.reduce, [2**62] * 3, "sum", source="int64", dtype="int64", wanted=-(2**62))


@pytest.mark.slow_except(op=["sum", "avg", "min"])
@pytest.mark.parametrize(
    ("op", "wanted"),
    [("sum", 0), ("prod", 1), ("avg", NAN), ("norm2", 0), ("logsumexp", -INF), ("absmax", 0), ("min", INF)],
)
def test_over_nothing(expect, op, wanted):
    expect(tw.reduce, np.zeros((2, 0)), op, 1, propagate_nan=False, wanted=[wanted] * 2)


def test_no_outputs(machine):
    assert machine.run(tw.reduce, np.zeros((0, 3), np.float32), "sum", 1, keepdims=True).shape == (0, 1)


def test_no_axes_applies_the_op_to_each_element(expect):
    expect(tw.reduce, [-3, 4], "norm2", (), wanted=[3, 4])
    expect(tw.reduce, -3, "norm2", wanted=3)


def test_alpha_and_beta(machine):
    x, spaced = machine.put(np.ones((3, 2), np.float32)), machine.put(np.float32([10, 1, 20, 1]))
    tw.reduce(x, "sum", 0, alpha=2, beta=0.5, out=spaced[::2])
    assert to_numpy(spaced).tolist() == [11, 1, 16, 1]


def test_out_is_not_read_when_beta_is_0(machine):
    out = machine.put(np.float32([NAN, INF]))
    tw.reduce(machine.put(np.ones((3, 2), np.float32)), "sum", 0, alpha=2, out=out)
    assert_same(to_numpy(out), np.float32([6, 6]))


@pytest.mark.parametrize(("rank", "axes"), [(12, (0, 1, 2)), (12, range(0, 12, 2)), (16, range(1, 16, 2))])
def test_many_axes(machine, rank, axes):
    interpreted = machine.device.kind == "interpret"
    shape = [
        1 if interpreted and axis > 9 else 3 if rank == 12 and not interpreted else 2 for axis in range(rank)
    ]
    x = sample(shape, special=0)
    machine.check(tw.reduce, x, "avg", axes)
    machine.check(tw.argmax, x, axes)
    assert machine.explain(tw.reduce, x, "avg", axes).copies == ()


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((2**26,), 0), ((2**24, 4), 0)])
def test_long_sum_is_about_as_exact_as_a_pairwise_one(machine, shape, axis):
    if machine.device.kind == "interpret":
        pytest.skip("too long for the interpreter")
    x = np.random.default_rng(0).random(shape, np.float32)
    exact = x.sum(axis, np.float64)
    pairwise = np.ascontiguousarray(x.T).sum(-1)
    one_rounding = np.spacing(pairwise)
    assert (
        abs(machine.run(tw.reduce, x, "sum", axis) - exact) <= abs(pairwise - exact) + 2 * one_rounding
    ).all()


@pytest.mark.parametrize("shape", [(2**15, 512), (3 * 2**16 + 5, 64)])
def test_the_parts_of_a_split_sum_are_added_in_pairs(cpu, shape):
    """Added one after another, they lose over three units in the last place."""
    x = np.random.default_rng(0).random(shape, np.float32)
    assert cpu.explain(tw.reduce, x, "sum", 0).launches == 2
    found = cpu.run(tw.reduce, x, "sum", 0)
    assert (abs(found - x.sum(0, np.float64)) / np.spacing(found)).max() < 2.5


def test_a_split_sum_gives_the_same_bits_every_time(machine):
    x = np.random.default_rng(0).standard_normal(
        (600 if machine.device.kind == "interpret" else 10**6, 2), "f4"
    )
    assert machine.explain(tw.reduce, x, "sum", 0).launches == 2 or machine.device.kind == "interpret"
    assert len({machine.run(tw.reduce, x, "sum", 0).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize(("op", "indexed"), [("sum", False), ("max", True), ("logsumexp", False)])
@pytest.mark.parametrize("channels", [2, 3, 31])
def test_many_pixels_of_few_channels(cpu, op, indexed, channels):
    x = sample((3, 9001, channels), special=0.0001)
    cpu.check(tw.reduce, x[:, 1:], op, (0, 1), return_indices=indexed)
    cpu.check(tw.reduce, x, op, 1, return_indices=indexed)
