"""Every variant of the filters, forced, against the reference."""

import numpy as np
import pytest
from filter_calls import disk
from support import disguise, sample

import tilewright as tw
from tilewright.api.filter import window_filter
from tilewright.core.dtypes import DTYPES
from tilewright.ops.filter.problem import MODES

CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
# name: (op, dtype, shape, arguments)
CASES = {
    "box": ("max", "fp32", (9, 24), {"size": (3, 5), "origin": (1, -1)}),
    "blur": ("mean", "uint8", (10, 48), {"size": (6, 4), "mode": "mirror"}),
    "rgb": ("mean", "uint8", (5, 16, 3), {"size": (2, 3, 1), "mode": "constant", "cval": 200}),
    "odd-width": ("min", "fp32", (5, 13), {"size": 3, "mode": ("wrap", "nearest")}),
    "volume": ("mean", "fp32", (4, 3, 8), {"size": (5, 2, 3), "mode": "constant", "cval": 1.5}),
    "long-line": ("max", "fp32", (300,), {"size": 150, "origin": -20}),
    "long-rows": ("mean", "uint8", (2, 200), {"size": (1, 140), "mode": "constant", "cval": 9}),
    "long-columns": ("mean", "fp32", (40, 6), {"size": (301, 1), "mode": "wrap"}),
    "wide-mean": ("mean", "int64", (6, 7), {"size": (2, 3), "mode": "constant", "cval": -(2**62)}),
    "disk": ("max", "fp32", (30, 12), {"footprint": disk(3).tolist(), "mode": "constant", "cval": 1}),
    "cross-of-axes": ("min", "fp32", (4, 2, 9), {"footprint": CROSS, "axes": (0, 2), "flipped": True}),
    "gaps-in-a-line": ("max", "fp32", (20,), {"footprint": [1, 0, 0, 1, 1], "mode": "wrap"}),
    "no-window": ("max", "fp32", (3, 5), {"size": 1}),
    "no-axes": ("mean", "fp32", (), {"size": 3}),
}


@pytest.mark.slow_except(name=["box", "disk"])
@pytest.mark.parametrize("name", CASES)
def test_instances(machine, name):
    """The interpreter runs only the default instance."""
    op, dtype, shape, arguments = CASES[name]
    x = sample(shape, dtype, special=0.01 if dtype == "fp32" else 0.15)
    found = machine.explain(window_filter, x, op, **arguments)
    stock = [] if machine.device.kind == "interpret" else tw.instances("filter")
    for instance in {found.instance, *(each for each in stock if each.supports(found.problem, found.device))}:
        machine.check(window_filter, x, op, **arguments, config=instance, copies=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", [name for name, each in DTYPES.items() if each.kind in ("int", "float", "bool")]
)
@pytest.mark.sampled(3)
def test_types(machine, dtype):
    """Each type takes one of the ops, since each pair is another kernel."""
    op = ("max", "mean", "min")[list(DTYPES).index(dtype) % 3]
    machine.check(window_filter, sample((3, 7), dtype), op, 2, mode="constant", cval=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "source", "target", "cval"),
    [
        ("mean", "uint8", "fp32", 3),
        ("mean", "int16", "int16", 0.5),
        ("mean", "uint64", "uint64", 2**64 - 1),
        ("max", "uint8", "fp64", -0.5),
        ("min", "int32", "uint8", 0),
    ],
)
def test_other_result_types_and_border_values(machine, op, source, target, cval):
    machine.check(window_filter, sample((3, 7), source), op, 2, mode="constant", cval=cval, dtype=target)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["misaligned", "strided", "reversed"])
def test_strided_arrays_need_no_copy(machine, how):
    x = disguise(sample((5, 20), special=0.02), how)
    machine.check(window_filter, x, "max", 3, slices=[[(1, 2, 0), (3, 1, 2)]], copies=0)


@pytest.mark.slow
def test_a_tall_patch_with_a_window_along_its_rows_only(gpu):
    gpu.check(window_filter, sample((17, 9)), "max", (1, 3), config="filter_separable_t16x4_l4_f32_w4")


@pytest.mark.slow_except(taps=[6, 9])
@pytest.mark.parametrize("taps", [2, 6, 9, 100, 255, 256, 257, 258])
def test_byte_means_round_to_nearest_even_for_every_sum(cpu, taps):
    """Each window has one more than the window before it."""
    x = np.repeat(np.arange(256, dtype=np.uint8), taps)
    cpu.check(window_filter, x, "mean", taps, mode="nearest")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("op", "dtype"), [("mean", "fp32"), ("mean", "uint8"), ("max", "fp32")])
def test_tiles_and_threads_change_no_bit_on_the_cpu(cpu, op, dtype, mode):
    x = DTYPES[dtype].cast(np.random.default_rng(0).random((23, 41, 150)) * 255)
    arguments = {"size": (5, 8, 31), "mode": mode, "cval": 0.1 if dtype == "fp32" else 3}
    (wanted,) = cpu.check(window_filter, x, op, **arguments)
    for config in ("filter_rings_l64_r1_fused", "filter_rings_l256_r4_apart"):
        np.testing.assert_array_equal(window_filter(x, op, **arguments, config=config), wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [3, 15, 31, 101, 301])
@pytest.mark.parametrize(
    ("op", "dtype"), [("max", "uint8"), ("mean", "uint8"), ("min", "bf16"), ("mean", "fp32")]
)
def test_images_of_many_programs(gpu, op, dtype, size):
    gpu.check(window_filter, sample((2, 333, 1040), dtype, special=1e-6), op, size, axes=(1, 2))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    import torch

    x = torch.zeros(2**16 + 1, 2**15, dtype=torch.uint8, device="cuda")
    x[-1, -2] = 9
    for window in ({"size": 3}, {"footprint": CROSS}):
        y = window_filter(x, "max", **window)
        assert y.count_nonzero() == y[-2:, -3:].count_nonzero() == (6 if "size" in window else 4)
