"""Variances, any and all, tuples of ops, and skipped NaNs: against NumPy, on every variant and walk."""

import warnings

import numpy as np
import pytest
from support import H100, assert_same, numpy_type, plan_of, problem_of, reference, sample

import tilewright as tw
from tilewright.backends.devices import to_numpy
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.cpu import slots
from tilewright.ops.reduce.definitions import REDUCTIONS

NAN, INF = np.nan, np.inf
MOMENTS = ("mean", "var")
_GPU_INSTANCES = [
    "reduce_threadwise_v4_o32_u8_w1",
    "reduce_blockwise_v4_o4_t8_u2_w1",
    "reduce_split_v4_o8_t4_u1_p1_w1",
    "reduce_spans_r32_n128_w4",
]
_CPU_INSTANCES = [f"reduce_slots_n1024_{walk}" for walk in slots.WALKS]


def results_of_each(machine, x, op, axis, **options):
    """The result of every variant or walk that takes the problem, in rows and in columns. x is a matrix."""
    results = {}
    for order in "CF":
        laid_out = np.asarray(x, order=order)
        problem = machine.explain(tw.reduce, laid_out, op, axis, **options).problem
        for name in _CPU_INSTANCES if machine.device.kind == "cpu" else _GPU_INSTANCES:
            gathers = machine.device.kind == "cpu" and name.endswith("columns") != problem.by_columns
            if tw.instance("reduce", name).supports(problem, machine.device) and not gathers:
                results[order, name] = machine.run(tw.reduce, laid_out, op, axis, config=name, **options)
    assert len(results) >= 3
    return results.items()


@pytest.mark.slow_except(length=[40])
@pytest.mark.parametrize("length", [2, 12, 40, 120, 300])
def test_variances_do_not_cancel(machine, length):
    """The rows are far from zero, have an outlier first or last, or are constant."""
    x = (1e4 + np.random.default_rng(0).standard_normal((8, length))).astype(np.float32)
    x[1:4, 0] = 0, 1e8, -1e8
    x[4, -1] = 1e6
    x[5], x[6] = 0.1, -3e30
    x[7] *= -1
    exact = x.astype(np.float64)
    for label, (mean, var) in results_of_each(machine, x, MOMENTS, 1):
        np.testing.assert_allclose(mean, exact.mean(1), 1e-5, err_msg=str(label))
        np.testing.assert_allclose(var, (exact - exact[:, :1]).var(1), 1e-5, err_msg=str(label))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((3, 2**22), 1), ((2**21, 3), 0), ((2**16, 96), 0)])
def test_long_variances_do_not_cancel(machine, shape, axis):
    if machine.device.kind == "interpret":
        pytest.skip("too long for the interpreter")
    x = np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(1e4)
    np.moveaxis(x, axis, 0)[0, 1:3] = 0, 1e8
    _, var = machine.run(tw.reduce, x, MOMENTS, axis)
    np.testing.assert_allclose(var, x.var(axis, np.float64), 1e-5)


@pytest.mark.slow
def test_nans_infinities_and_overflow_stay_in_their_row(machine):
    x = np.float32([[1, 2, 3, 6], [INF, 1, 1, 1], [1, 1, 1, -INF], [1, NAN, 1, 1], [1e30, -1e30, 3e30, 0]])
    for label, (mean, var) in results_of_each(machine, x, MOMENTS, 1):
        np.testing.assert_allclose(mean, [3, INF, -INF, NAN, 7.5e29], 1e-6, err_msg=str(label))
        np.testing.assert_allclose(var, [3.5, NAN, NAN, NAN, INF], 1e-6, err_msg=str(label))


@pytest.mark.slow_except(correction=[1])
@pytest.mark.parametrize(("correction", "wanted"), [(0, 6), (1, 9), (2.5, 36), (-6, 2), (3, NAN), (7, NAN)])
def test_correction(machine, correction, wanted):
    var, std = machine.run(tw.reduce, np.float32([1, 4, 7]), ("var", "std"), correction=correction)
    np.testing.assert_allclose([var, std], [wanted, wanted**0.5], 1e-6)


def test_large_integers_keep_their_differences(machine):
    x = np.int32([1, 4, 7]) + np.int32(2**30)
    assert_same(machine.run(tw.reduce, x, "var", dtype="fp32"), np.array(6, np.float32))


def test_over_nothing(machine):
    found = machine.run(tw.reduce, np.zeros((2, 0), np.float32), ("var", "any", "all"), 1, correction=-1)
    np.testing.assert_array_equal(found, [[NAN] * 2, [False] * 2, [True] * 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "tiny"), [("fp32", 1e-45), ("fp64", 1e-300), ("int64", 2**40), ("bool", 1)]
)
def test_any_and_all(machine, dtype, tiny):
    x = np.array([[0, 0, 0], [0, 0, tiny], [tiny, -tiny, tiny], [tiny, 0, tiny]]).astype(numpy_type(dtype))
    for _, found in results_of_each(machine, x, ("any", "all"), 1):
        assert_same(np.array(found), np.array([x.any(1), x.all(1)]))


_SKIPPING = {
    "sum": np.nansum,
    "prod": np.nanprod,
    "min": np.nanmin,
    "max": np.nanmax,
    "absmax": lambda x, axis: np.nanmax(abs(x), axis),
    "avg": np.nanmean,
    "norm1": lambda x, axis: np.nansum(abs(x), axis),
    "norm2": lambda x, axis: np.nansum(x * x, axis) ** 0.5,
    "sum_square": lambda x, axis: np.nansum(x * x, axis),
    "logsumexp": lambda x, axis: np.log(np.nansum(np.exp(x), axis)),
    "var": lambda x, axis: np.nanvar(x, axis, ddof=1),
    "std": lambda x, axis: np.nanstd(x, axis, ddof=1),
    "any": lambda x, axis: np.any(x, axis, where=~np.isnan(x)),
    "all": lambda x, axis: np.all(x, axis, where=~np.isnan(x)),
}


def _with_nans():
    """Rows with no NaN, a NaN first, few numbers, zeros and no number, and NumPy's results for them."""
    x = sample((6, 12), special=0)
    x[1, ::3] = x[2, 1:] = x[3, :-2] = x[5] = NAN
    x[4] = [0, NAN] * 6
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return x, {op: function(x.astype(np.float64), 1) for op, function in _SKIPPING.items()}


def test_the_reference_skips_nans_as_numpy_does():
    x, wanted = _with_nans()
    found = reference(tw.reduce, x, REDUCTIONS, 1, propagate_nan=False, correction=1)
    for op, values in zip(REDUCTIONS, found, strict=True):
        np.testing.assert_allclose(values, wanted[op], 1e-12, err_msg=op)


@pytest.mark.slow
@pytest.mark.parametrize("ops", [("avg", "std"), REDUCTIONS], ids=len)
def test_every_op_skips_nans(machine, ops):
    x, wanted = _with_nans()
    for label, found in results_of_each(machine, x, ops, 1, propagate_nan=False, correction=1):
        for op, values in zip(ops, found, strict=True):
            np.testing.assert_allclose(values, wanted[op], 1e-5, 1e-6, err_msg=f"{op} {label}")


@pytest.mark.slow
def test_skipping_nans_far_from_zero(machine):
    x = (np.random.default_rng(0).standard_normal((4, 12)) - 1e4).astype(np.float32)
    x[0, 0] = x[1, :9] = x[2, ::2] = NAN
    for label, (_, std) in results_of_each(machine, x, ("avg", "std"), 1, propagate_nan=False, correction=1):
        np.testing.assert_allclose(std, np.nanstd(x, 1, np.float64, ddof=1), 1e-5, err_msg=str(label))


def test_a_mean_that_skips_nans_divides_by_the_count_of_the_others(machine):
    x = np.float32([[NAN, 1, 5, NAN], [NAN] * 4, [NAN, 0, 0, 0]])
    found = machine.run(tw.reduce, x, ("mean", "var", "any"), 1, propagate_nan=False)
    np.testing.assert_array_equal(found, [[3, NAN, 0], [4, NAN, 0], [True, False, False]])


@pytest.mark.parametrize("dtype", ["uint8", "bf16", "fp64"])
@pytest.mark.parametrize("axes", [(0, 2, 3), (0, 1, 2), (2, 3), 0, 3, ()], ids=str)
def test_the_heuristic_supports_large_partial_results(dtype, axes):
    for shape in ((128, 256, 56, 56), (2, 3, 7, 7), (4096, 8, 1, 16)):
        for op in (MOMENTS, ("min", "max", "mean", "std")):
            problem = problem_of(tw.reduce, shape, dtype, op, axes)
            assert REDUCE.choose(problem, H100).why_not(problem, H100) is None


def test_a_tuple_reads_its_input_once(machine):
    x = sample((5, 12), "int16")
    ops = ("max", "mean", "avg", "add", "any", "std")
    results = machine.check(tw.reduce, x, ops, 1)
    assert [each.dtype.name for each in results] == ["int16", "float64", "int16", "int64", "bool", "float64"]
    assert len(plan_of(tw.reduce, machine.put(x), ops, 1).program.launches) == 1
    assert machine.explain(tw.reduce, x, ops, 1).bytes_moved == x.nbytes + sum(y.nbytes for y in results)


@pytest.mark.parametrize("ops", [("min", "max"), ["max", "min"], ("max",)], ids=str)
def test_results_come_as_a_tuple_in_the_order_asked(machine, ops):
    x = machine.put(np.float32([[1, 5], [7, 2]]))
    wanted = [{"min": [1, 2], "max": [5, 7]}[op] for op in ops]
    for _ in range(2):  # the second call is warm
        out = tuple(machine.put(np.zeros(4, np.float32))[::2] for _ in ops)
        fresh, written = tw.reduce(x, ops, 1), tw.reduce(x, ops, 1, out=out)
        assert (type(fresh), type(written)) == (tuple, tuple)
        assert all(returned is given for returned, given in zip(written, out, strict=True))
        assert [to_numpy(y).tolist() for y in (*fresh, *out)] == 2 * wanted


_OUT = np.zeros(3, np.float32)


@pytest.mark.parametrize(
    ("op", "options", "words"),
    [
        ((), {}, "name at least one op"),
        (("sum", "add"), {}, "repeats 'sum'"),
        (("mean", "vra"), {}, "'vra' is unknown"),
        (("mean", ("var",)), {}, "not a string"),
        (("min", "max"), {"return_indices": True}, "return_indices=True needs a single op"),
        (MOMENTS, {"alpha": 2}, "alpha=2 needs a single op"),
        (MOMENTS, {"beta": 1, "out": (_OUT, _OUT.copy())}, "beta=1 needs a single op"),
        (MOMENTS, {"out": _OUT}, "pass a pair, for mean and var"),
        (MOMENTS, {"out": (_OUT, _OUT)}, r"out\[1\] overlaps out\[0\]"),
        (("var",), {"out": (_OUT, _OUT.copy())}, "pass one array"),
        ("mean", {"correction": 1}, "only to 'var' and 'std'"),
        ("var", {"correction": NAN}, "correction=nan"),
        ("var", {"correction": "1"}, "not a real number"),
        ("var", {"dtype": "int32"}, "use a float dtype"),
    ],
)
def test_bad_arguments(op, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.reduce(np.zeros((2, 3), np.float32), op, 0, **options)
