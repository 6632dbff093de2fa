"""The plain call's choice, for an H100. Nothing is compiled."""

import random

import pytest
from support import H100, max_pool_gradient, problem_of

import tilewright as tw
from tilewright.backends.gpu.prefetch import plan_prefetch
from tilewright.backends.gpu.signature import BinaryKey
from tilewright.backends.targets import target
from tilewright.core.dtypes import DTYPES
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.doubling import plan_steps
from tilewright.ops.pool.gpu.heuristic import by_rules, choose
from tilewright.ops.pool.gpu.table import kind_of


@pytest.mark.slow_except(fn=["max"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "geometry", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (13, 1, 6), (31, 1, 15), None]
)
@pytest.mark.parametrize("fn", ["max", "indices", "avg"])
def test_100_sizes_need_at_most_8_kernels(layout, geometry, fn):
    draw, keys = random.Random(0).randint, set()
    options = {"layout": layout} | ({"return_indices": True} if fn == "indices" else {})
    for _ in range(100):
        sizes = {"N": draw(1, 64), "C": 64, "H": draw(7, 300), "W": draw(7, 300)}
        window = geometry or [(sizes["H"], sizes["W"])]
        shape = [sizes[letter] for letter in layout]
        problem = problem_of(tw.avg_pool if fn == "avg" else tw.max_pool, shape, "fp16", *window, **options)
        keys |= set(map(BinaryKey.of, choose(problem, H100).lower(problem, H100).launches))
    assert len(keys) <= 8


@pytest.mark.parametrize(
    ("shape", "layout", "variant"),
    [
        ((9, 136, 19, 24, 24), "NCDHW", "marching_rows"),
        ((9, 19, 24, 24, 136), "NDHWC", "marching_pixels"),
        ((1, 16, 19, 24, 24), "NCDHW", "rows"),
        ((90, 136, 3, 24, 24), "NCDHW", "rows"),
    ],
)
def test_only_large_and_deep_volumes_march(shape, layout, variant):
    assert choose(problem_of(tw.max_pool, shape, "bf16", 3, 1, 1, layout=layout), H100).variant == variant


@pytest.mark.parametrize("channels", [50, 5000])
@pytest.mark.parametrize(("length", "variant"), [(17, "pixels"), (101, "boxes"), (251, "boxes")])
def test_long_adaptive_windows_of_signals_take_boxes(channels, length, variant):
    problem = problem_of(tw.adaptive_max_pool, (8, channels, length), "fp32", 6)
    assert choose(problem, H100).variant == variant


@pytest.mark.parametrize(
    ("dtype", "window", "least_bytes"), [("int8", 3, 128), ("fp16", 3, 128), ("fp16", 9, 32)]
)
def test_odd_channels_still_fill_lines_or_sectors(dtype, window, least_bytes):
    instance = choose(problem_of(tw.max_pool, (9, 91, 91, 301), dtype, window, 1, layout="NHWC"), H100)
    assert instance.group * instance.vector * DTYPES[dtype].itemsize >= least_bytes


@pytest.mark.parametrize(
    ("channels", "width", "stride", "variant"),
    [
        (3, 224, 1, "rows"),
        (3, 226, 1, "rows"),
        (3, 225, 1, "pixels"),
        (3, 224, 2, "pixels"),
        (8, 224, 1, "pixels"),
    ],
)
def test_odd_pixels_are_columns_where_rows_have_longer_vectors(channels, width, stride, variant):
    problem = problem_of(tw.max_pool, (64, 224, width, channels), "fp16", 3, stride, 1, layout="NHWC")
    assert choose(problem, H100).variant == variant


@pytest.mark.parametrize(
    ("layout", "channels", "indices", "window", "variant"),
    [
        ("NHWC", 65, False, 9, "marching_pixels"),
        ("NHWC", 64, False, 9, "doubling"),
        ("NHWC", 8, False, 9, "doubling"),
        ("NHWC", 8, True, 9, "marching_pixels"),
        ("NHWC", 64, True, 15, "doubling"),
        ("NCHW", 64, False, 9, "doubling"),
        ("NCHW", 64, True, 9, "marching_rows"),
    ],
)
def test_wide_windows_march_with_indices_or_long_odd_pixels(layout, channels, indices, window, variant):
    shape = [{"N": 32, "C": channels, "H": 80, "W": 80}[letter] for letter in layout]
    problem = problem_of(tw.max_pool, shape, "fp16", window, 1, "same", layout=layout, return_indices=indices)
    assert choose(problem, H100).variant == variant


@pytest.mark.parametrize(("batch", "is_flat"), [(1, True), (16, False)])
def test_tiny_problems_double_one_row_at_a_time(batch, is_flat):
    instance = choose(problem_of(tw.max_pool, (batch, 32, 24, 24), "fp16", 13, 1, 6), H100)
    assert (instance.variant, instance.tile_h == 1) == ("doubling", is_flat)


def test_the_choice_always_supports_the_problem():
    pick = random.Random(0).choice
    for _ in range(3000):
        rank = pick([1, 2, 3])
        shape = [pick([1, 2, 3, 8, 33, 64, 1000]) for _ in range(rank + 2)]
        window, stride, dilation = (
            [pick(values) for _ in range(rank)]
            for values in ([1, 2, 3, 5, 8, 31, 500], [1, 1, 2, 3, 8, 100], [1, 1, 1, 2, 50])
        )
        options = {"layout": pick(["channels_first", "channels_last"]), "return_indices": pick([True, False])}
        problem = problem_of(
            tw.max_pool, shape, pick(list(DTYPES)), window, stride, "same", dilation, **options
        )
        instance = choose(problem, H100)
        assert instance.why_not(problem, H100) is None, (instance, problem)


def test_only_split_global_windows_need_a_workspace():
    def workspaces(shape, window):
        problem = problem_of(tw.avg_pool, shape, "fp16", window)
        return choose(problem, H100).lower(problem, H100).workspaces

    assert not workspaces((128, 64, 112, 112), 3)
    assert not workspaces((128, 2048, 7, 7), 7)
    assert workspaces((1, 3, 2048, 2048), 2048)


@pytest.mark.parametrize("may_overlap", [False, True])
def test_doubling_steps_cover_the_window(may_overlap):
    for window in range(1, 130):
        runs = [[0]]
        for step in plan_steps(window, may_overlap):
            runs.append(runs[step.own] + [tap + shift for shift in step.shifts for tap in runs[-1]])
        assert sorted(set(runs[-1]) if may_overlap else runs[-1]) == list(range(window))


def test_only_an_input_that_is_read_in_order_is_prefetched():
    def streamed(strides, window, stride):
        view = View((4, 8, 64, 64), strides, DTYPES["fp16"])
        options = POOL.options_type(op="max", window=window, stride=stride)
        order = Geometry.of(POOL.describe(Operands(x=view), options)).read_order()
        return plan_prefetch(view, order, 64, H100, lead_bytes=1024).end.value

    for strides in [(32768, 4096, 64, 1), (32768, 1, 512, 8), (65536, 4096, 64, 1)]:
        assert streamed(strides, 3, 2) == 4 * 32768 * 2 // 128 - 1
    assert streamed((32768, 4096, 64, 1), 2, 4) == 0
    for strides in [
        (0, 4096, 64, 1),
        (32768, 4096, -64, 1),
        (32769, 4096, 64, 1),
        (65536, 1, 1024, 16),
        (4096, 16384, 64, 1),
    ]:
        assert streamed(strides, 3, 2) == 0


def test_the_shipped_table_is_used_and_fits():
    pick, used = random.Random(0).choice, 0
    for _ in range(300):
        shape = [pick([40, 480]), pick([3, 64, 75]), *[pick([56, 57, 58, 60])] * 2]
        geometry, layout = pick([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2)]), pick(["NCHW", "NHWC"])
        shape = shape if layout == "NCHW" else [shape[0], *shape[2:], shape[1]]
        problem = problem_of(pick([tw.max_pool, tw.avg_pool]), shape, "bf16", *geometry, layout=layout)
        used += choose(problem, H100) != by_rules(problem, H100)
        assert choose(problem, H100).supports(problem, H100)
        assert choose(problem, target("gfx942")) == by_rules(problem, target("gfx942"))
    assert used


def test_a_kind_holds_one_variant_of_odd_pixels():
    problems = [
        problem_of(tw.max_pool, (64, 224, width, 3), "fp16", 3, 1, 1, layout="NHWC")
        for width in range(220, 228)
    ]
    choices = {(kind_of(each, H100), by_rules(each, H100)) for each in problems}
    assert len(choices) == len(dict(choices)) == 3


def test_few_windows_of_one_vector_take_a_program_each():
    problem = problem_of(tw.adaptive_max_pool, (10, 660, 660, 4), "bf16", 3, layout="NHWC")
    assert choose(problem, H100).outputs == 1


@pytest.mark.parametrize(
    ("dtype", "arch", "variant"),
    [
        ("fp16", "sm_90", "pixels"),
        ("int16", "sm_90", "marching_pixels"),
        ("fp16", "gfx942", "marching_pixels"),
    ],
)
def test_wide_patches_with_indices_need_paired_merges(dtype, arch, variant):
    problem = problem_of(tw.max_pool, (32, 80, 80, 64), dtype, 7, 1, 3, layout="NHWC", return_indices=True)
    assert by_rules(problem, target(arch)).variant == variant


@pytest.mark.parametrize(
    ("width", "window", "stride", "start"),
    [
        (64, 7, 1, "rows_v4_t1x4x4"),
        (63, 7, 1, "separable"),
        (64, 9, 1, "separable"),
        (8, 2, 2, "rows_v4"),
        (16, 2, 2, "rows_v8"),
    ],
)
def test_the_gradient_of_rows(width, window, stride, start):
    geometry = {"window": window, "stride": stride, "padding": (window - 1) // 2}
    problem = max_pool_gradient(
        batch=64, channels=256, spatial=[64, width], layout="channels_first", **geometry
    )
    assert POOL_BACKWARD.heuristic(problem, target("sm_80")).name.startswith(f"pool_backward_{start}")


@pytest.mark.parametrize(
    ("dtype", "channels", "indices", "variant"),
    [
        ("fp16", 103, True, "marching_pixels"),
        ("fp32", 103, False, "marching_pixels"),
        ("fp32", 64, True, "doubling"),
        ("fp16", 3, False, "doubling"),
    ],
)
def test_strided_windows_of_volumes_march(dtype, channels, indices, variant):
    shape = (16, 30, 30, 30, channels)
    problem = problem_of(tw.max_pool, shape, dtype, 5, 3, layout="NDHWC", return_indices=indices)
    assert choose(problem, H100).variant == variant


@pytest.mark.parametrize("window", [7, 9, 13])
@pytest.mark.parametrize("channels", [32, 85])
@pytest.mark.parametrize("batch", [5, 80])
def test_the_table_leaves_strips_to_the_rules(window, channels, batch):
    problem = problem_of(tw.avg_pool, (batch, 175, 175, channels), "bf16", window, 1, "same", layout="NHWC")
    assert choose(problem, H100) == by_rules(problem, H100)


def test_planes_under_two_windows_tall_have_no_kind():
    kinds = [
        kind_of(problem_of(tw.max_pool, (64, 512, rows, 41), "fp16", 11, 1, 5), H100) for rows in (21, 22)
    ]
    assert [kind is None for kind in kinds] == [True, False]


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_boxes_read_a_sector_of_each_odd_pixel(dtype):
    instance = choose(problem_of(tw.adaptive_avg_pool, (32, 150, 150, 85), dtype, 7, layout="NHWC"), H100)
    assert instance.outputs * instance.vector * DTYPES[dtype].itemsize >= 32
