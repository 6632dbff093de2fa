"""Composable Kernel's tiles and names, and the shapes of its pooling tests and examples."""

import itertools

import numpy as np
import pytest
from support import problem_of, sample

import tilewright as tw
from tilewright.backends.gpu.signature import BinaryKey
from tilewright.backends.targets import target

# (channels-last shape, window, stride, padding, dilation, spatial extents of the result)
SHAPES = [
    ((1, 8, 8, 32), 2, 2, 0, 1, (4, 4)),
    ((2, 16, 16, 32), 3, 2, 1, 1, (8, 8)),
    ((1, 32, 32, 64), 2, 2, 0, 1, (16, 16)),
    ((1, 16, 16, 64), 3, 1, 1, 1, (16, 16)),
    ((1, 16, 16, 256), 2, 2, 0, 1, (8, 8)),
    ((4, 16, 16, 32), 2, 2, 0, 1, (8, 8)),
    ((2, 32, 16, 64), 3, 2, 1, 1, (16, 8)),
    ((1, 32, 32, 32), 5, 2, 2, 1, (16, 16)),
    ((1, 14, 14, 128), 7, 1, 3, 1, (14, 14)),
    ((1, 32, 32, 64), 3, 1, 2, 2, (32, 32)),
    ((2, 16, 16, 32), 3, 2, [(0, 1), (0, 1)], 1, (8, 8)),
    ((1, 64, 64, 64), 2, 2, 0, 1, (32, 32)),
    ((1, 32, 32, 32), (3, 2), 2, [(1, 0), (0, 0)], 1, (16, 16)),
    ((2, 16, 16, 64), 2, 1, 0, 1, (15, 15)),
    ((1, 16, 16, 32), 2, 2, 0, 1, (8, 8)),
    ((128, 71, 71, 192), 3, 2, 1, 1, (36, 36)),
    ((1, 4, 4, 4, 32), 2, 2, 0, 1, (2, 2, 2)),
    ((2, 16, 16, 16, 128), 3, 2, 1, 1, (8, 8, 8)),
    ((1, 8, 8, 8, 32), 3, 2, 1, 1, (4, 4, 4)),
    ((2, 8, 8, 8, 64), 2, 2, 0, 1, (4, 4, 4)),
    ((1, 4, 16, 16, 32), 2, 2, 0, 1, (2, 8, 8)),
    ((2, 30, 30, 30, 32), 2, 2, 1, 1, (16, 16, 16)),
    ((2, 30, 30, 30, 32), 2, 2, 0, 1, (15, 15, 15)),
    ((2, 30, 30, 30, 32), 3, 2, 0, 1, (14, 14, 14)),
    ((4, 64, 64, 64, 64), 2, 2, 0, 1, (32, 32, 32)),
    ((4, 64, 64, 64, 64), 3, 2, 0, 1, (31, 31, 31)),
]
CK_OPTIONS = {"layout": "channels_last", "return_indices": True, "index_mode": "flat", "index_dtype": "int32"}


def ck_input(shape):
    """One random image, repeated with a shift: drawing 10^8 values would take most of the test's time."""
    image = sample(shape[1:], "fp16", special=0.01)
    return np.stack([np.roll(image, number) for number in range(shape[0])])


@pytest.mark.slow_except(case=[SHAPES[1], SHAPES[9], SHAPES[12], SHAPES[18]])
@pytest.mark.parametrize("case", SHAPES, ids=lambda case: "x".join(map(str, case[0])))
def test_shapes(machine, case):
    shape, *geometry, pooled = case
    assert problem_of(tw.max_pool, shape, "fp16", *geometry, **CK_OPTIONS).outputs[0].shape[1:-1] == pooled
    if machine.device.kind == "interpret":  # the full shapes would take hours
        shape = (1, *(min(extent, 8) for extent in shape[1:-1]), 8)
    elif machine.device.kind == "cpu":
        shape = (min(shape[0], 1 if shape[1] > 60 else 4), *shape[1:])
    x = ck_input(shape)
    values, indices = machine.check(tw.max_pool, x, *geometry, **CK_OPTIONS)
    if machine.device.kind != "cpu":
        name = f"pool{len(pooled)}d_fp16_max_True_True_128x1_1x1_2x1"
        tiled = machine.run(tw.max_pool, x, *geometry, **CK_OPTIONS, config=name)
        assert (tiled[1] == indices).all()
        assert ((tiled[0] == values) | (values != values)).all()


def test_tile_that_spreads_the_window_over_warps(gpu):
    config = "pool_fp32_2d_max_idx_nan_2x1024_2x2_1x512_1x8"
    gpu.check(tw.max_pool, sample((1, 4, 4, 2)), 3, 2, 1, **CK_OPTIONS, config=config)


@pytest.mark.parametrize(
    "name",
    [
        "pool3d_fp16_max_True_False_128x1_1x1_2x1",
        "pool_fp16_2d_max_idx_nonan_128x1_1x1_128x1_2x1",
        "pool_fp8_e5m2_3d_avg_noidx_nan_256x2_2x1_128x2_4x1",
        "pool_tile_128x1_1x1_2x1",
    ],
)
def test_names_parse_back(name):
    instance = tw.instance("pool", name)
    assert instance.name == name
    assert tw.instance("pool", instance.knobs | {"variant": "tile"}) == instance


@pytest.mark.parametrize(
    ("tile", "arch", "reason"),
    [
        ("32x1_1x1_1x1", "sm_90", None),
        ("32x1_1x1_1x1", "gfx942", "multiple of the warp size, 64"),
        ("512x1_1x1_1x1", "sm_90", "the limit is 256"),
        ("512x1_1x1_16x1", "sm_90", "more than 16 bytes"),
        ("128x1_1x2_1x1", "sm_90", "do not divide"),
        ("128x1_1x1_1x2", "sm_90", "thread tile does not divide"),
        ("4096x1_64x1_1x1", "sm_90", "more than 1024 threads"),
        ("128x1_4x1_128x1_4x1", "sm_90", "does not divide the block"),
    ],
)
def test_tile_rules(tile, arch, reason):
    problem = problem_of(tw.max_pool, (1, 8, 8, 32), "fp16", 2, layout="NHWC")
    found = tw.instance("pool", f"pool_tile_{tile}").why_not(problem, target(arch))
    assert found is None if reason is None else reason in found


def test_named_traits_must_match_the_call():
    problem = problem_of(tw.max_pool, (1, 8, 8, 32), "fp16", 2, **CK_OPTIONS)
    right = ("2", "fp16", "max", "True", "True")
    wrong = ("3", "fp32", "min", "False", "False")
    for traits in itertools.product(*zip(right, wrong, strict=True)):
        instance = tw.instance("pool", "pool{}d_{}_{}_{}_{}_128x1_1x1_2x1".format(*traits))
        assert instance.supports(problem, target("sm_90")) == (traits == right)


def test_one_binary_serves_every_geometry():
    instance, keys = tw.instance("pool", "pool_tile_128x1_1x1_2x1"), set()
    for shape, *geometry, _ in [*SHAPES[:16], ((1, 9, 9, 3), 4, 3, 2, 2, None)]:
        problem = problem_of(tw.max_pool, shape, "fp16", *geometry, **CK_OPTIONS)
        keys |= {BinaryKey.of(launch) for launch in instance.lower(problem, target("sm_90")).launches}
    assert len(keys) == 1
