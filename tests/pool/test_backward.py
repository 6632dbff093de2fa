"""Every variant of the gradient, forced, on seeded random problems, against the reference."""

import math
import random

import numpy as np
import pytest
import torch
from pool_calls import backward_of_winners
from support import DISGUISES, H100, assert_same, disguise, problem_of, reference, sample
from torch.nn import functional

import tilewright as tw
from tilewright.backends.gpu import limits
from tilewright.core.dtypes import FLOATS
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.runtime.cache import forget_plans

GPU_VARIANTS = [variant.variant for variant in POOL_BACKWARD.variants if variant.backend == "gpu"]
GPU_VARIANTS.remove("separable")  # `tw.pool_backward` takes any indices, and it needs a pooling's own


def draw_knobs(pick, variant):
    tile = {"tile_d": pick([1, 2]), "tile_h": pick([1, 2, 3]), "tile_w": pick([1, 2, 4])}
    vector = {"vector": pick([1, 2, 4, 8])}
    return {
        "pixels": vector | tile | {"group": pick([1, 4, 16])},
        "rows": vector | tile,
        "forward": {},
        "columns": vector | {"rows": pick([1, 2, 4, 16])},
        "direct": vector | {"repeat": pick([1, 2, 4])},
        "lines": {"channels": pick([2, 512]), "line": pick([4, 8192])},
    }.get(variant, vector)


def draw_geometry(pick, variant, sizes):
    if variant == "global" or (variant is None and pick(range(6)) == 0):
        return {"window": sizes}
    if variant in ("direct", "lines", "columns", None) and pick(range(2 if variant == "columns" else 4)) == 0:
        return {"output_size": [pick([0, 1, 2, 3, 5, 9]) for _ in sizes]}
    if variant == "columns":
        window = [pick([1, 2, 3, 4]) for _ in sizes]
        geometry = {"window": window, "stride": [taps + pick([0, 0, 1]) for taps in window]}
        return geometry | {"padding": pick([0, 0, 1, "same"]), "ceil_mode": pick([False, True])}
    windows = [[1, 2, 3, 5, 9], [1, 2, 3, 4], [1, 2, 3]][len(sizes) - 1]
    return {
        "window": [pick(windows) for _ in sizes],
        "stride": 1 if variant == "forward" else [pick([1, 1, 2, 2, 3]) for _ in sizes],
        "padding": pick([0, "same", "same", [(pick([0, 1, 4]), pick([0, 1, 4])) for _ in sizes]]),
        "dilation": [pick([1, 1, 1, 1, 2, 3]) for _ in sizes],
        "ceil_mode": pick([False, True]),
    }


def draw_call(pick, variant, dtype, index_dtype):
    rank, layout = pick([1, 2, 2, 3]), pick(["channels_first", "channels_last"])
    sizes = [pick([1, 2, 5, 7]) for _ in range(rank - 1)] + [pick([1, 7, 8, 16, 19])]
    batch, channels = pick([1, 2]), pick([1, 3, 8, 16])
    x = sample((batch, *sizes, channels) if layout == "channels_last" else (batch, channels, *sizes))
    options = draw_geometry(pick, variant, sizes) | {"layout": layout}
    options["index_mode"] = pick(["window", "window", "plane", "flat"])
    forward = tw.adaptive_max_pool if "output_size" in options else tw.max_pool
    _, indices = reference(forward, x, **options, return_indices=True, index_dtype=index_dtype)
    options.pop("output_size", None)
    dy = sample(indices.shape, dtype, pick(range(1000)), special=0.02)
    if index_dtype:
        options["indices"] = disguise(indices, pick(("dense",) * 9 + DISGUISES))
    else:
        options |= {"count_include_pad": pick([True, False]), "divisor": pick([None, None, None, -3])}
    if variant:
        options["config"] = {"variant": variant, **draw_knobs(pick, variant)}
    return disguise(dy, pick(("dense",) * 5 + DISGUISES)), ("max" if index_dtype else "avg", sizes), options


def check_random_call(machine, variant, dtype, index_dtype, seed):
    """Draw until the instance takes the problem. Vector loads are rarely allowed, so odd seeds insist."""
    pick = random.Random(f"{variant}{dtype}{index_dtype}{seed}").choice
    for _ in range(3000):
        try:
            dy, arguments, options = draw_call(pick, variant, dtype, index_dtype)
            if seed % 2 and options.get("config", {}).get("vector") == 1:
                continue
            explanation = machine.explain(tw.pool_backward, dy, *arguments, **options)
        except tw.ArgumentError as error:
            if any(words in str(error) for words in ("no output", "cannot hold", "cannot run")):
                continue
            raise
        unrolled = math.prod(options.get("config", {}).get(f"tile_{axis}", 1) for axis in "dhw")
        cheap = explanation.problem.forward.taps * unrolled <= 72
        if cheap and machine.is_quick(tw.pool_backward, dy, *arguments, **options):
            return machine.check(tw.pool_backward, dy, *arguments, **options)
    pytest.fail(f"{variant} took none of the problems")


@pytest.mark.slow_except(seed=[2, 3, 4, 5])
@pytest.mark.parametrize("variant", [*GPU_VARIANTS, None])
@pytest.mark.parametrize("seed", range(16))
def test_gpu_variant(gpu, variant, seed):
    index_dtype = None if variant == "forward" else ["int8", None, "int64"][seed % 3]
    check_random_call(gpu, variant, FLOATS[seed // 2].name, index_dtype, seed)


def check_winners(machine, seed, sizes, dtype, **options):
    """The data has ties, NaNs and infinities, which must all rank the same way in every window."""
    pick, config = random.Random(seed).choice, options.pop("config")
    op, x = (
        pick(["max", "min"]),
        sample([*map(sizes.get, options["layout"])], seed=seed, special=0.05).round(),
    )
    ranking = {"return_indices": True, "propagate_nan": pick([True, False])}
    if options["index_mode"] == "window":
        ranking["index_dtype"] = "int8"
    _, indices = reference(getattr(tw, f"{op}_pool"), x, **options, **ranking)
    dy = sample(indices.shape, dtype, seed, special=0.02)
    input_size = [sizes[letter] for letter in options["layout"] if letter in "DHW"]
    machine.check(backward_of_winners, dy, op, input_size, indices=indices, **options, config=config)


@pytest.mark.slow_except(seed=[0, 1, 2, 3])
@pytest.mark.parametrize("seed", range(16))
def test_separable_maxima_on_a_gpu(gpu, seed):
    pick, layout = random.Random(seed).choice, ["NCHW", "NHWC"][seed % 2]
    sizes = {"N": 2, "C": pick([3, 4]), "H": pick([6, 9, 13]), "W": pick([7, 8, 12])}
    window, dtype = (pick([2, 3, 5, 6]), pick([1, 4, 5, 6])), pick(["fp16", "bf16", "fp64"])
    padding = [(pick(range(taps)), pick(range(taps))) for taps in window]
    vector = math.gcd(pick([1, 2, 4]), sizes[layout[-1]], 2 if dtype == "fp64" else 4)
    config = {"variant": "separable", "vector": vector, "rows": pick([2, 4, 16]), "columns": 4}
    options = {"window": window, "stride": 1, "padding": padding, "layout": layout, "config": config}
    check_winners(gpu, seed, sizes, dtype, **options, index_mode=["window", "plane"][seed // 2 % 2])


@pytest.mark.parametrize("index_mode", ["window", "plane"])
def test_separable_maxima_take_one_channel_as_rows(gpu, index_mode):
    config = {"variant": "separable", "vector": 4, "rows": 4, "columns": 4}
    options = {"window": 5, "stride": 1, "padding": [(2, 2), (1, 3)], "layout": "NHWC", "config": config}
    check_winners(gpu, 0, {"N": 2, "C": 1, "H": 9, "W": 12}, "fp16", **options, index_mode=index_mode)


@pytest.mark.parametrize(
    ("op", "index_order"), [("max", (0, 1, 2, 3)), ("max", (0, 3, 1, 2)), ("avg", (0, 1, 2, 3))]
)
def test_rows_take_pixels_as_columns(gpu, op, index_order):
    options = {"window": 3, "stride": 1, "padding": [(1, 1), (2, 0)], "layout": "NHWC"}
    x, dy = sample((2, 5, 8, 3)).round(), sample((2, 5, 8, 3), "fp16", special=0.02)
    taps = {"index_mode": "window", "return_indices": True, "index_dtype": "int8"}
    indices = reference(tw.max_pool, x, **options, **taps)[1]
    indices = indices.transpose(index_order).copy().transpose(np.argsort(index_order))
    options |= {"indices": indices, "index_mode": "window"} if op == "max" else {"count_include_pad": False}
    options["config"] = "pool_backward_rows_v4_t1x2x4_w4"
    if not indices.flags.c_contiguous:
        with pytest.raises(tw.UnsupportedError, match="not neighbours"):
            gpu.check(tw.pool_backward, dy, op, (5, 8), **options)
    else:
        gpu.check(tw.pool_backward, dy, op, (5, 8), **options)


@pytest.mark.slow_except(dtype=["fp32"], walk=["images", "rows"])
@pytest.mark.parametrize("dtype", ["fp32", "fp64"])
@pytest.mark.parametrize("walk", ["images", "sliding", "rows", "columns"])
def test_separable_maxima_on_the_cpu(cpu, walk, dtype):
    layouts = {"images": ["NCHW", "NCDHW"], "rows": ["NCW", "NCHW", "NCDHW"]}.get(
        walk, ["NCHW", "NHWC", "NDHWC"]
    )
    for seed in range(40):
        pick = random.Random(seed).choice
        sizes, layout = (
            {"N": 2, "C": pick([3, 20]), "D": 5, "H": pick([5, 9]), "W": pick([5, 19, 40])},
            pick(layouts),
        )
        window = [pick([1, 2, 3, 5]) for _ in layout[2:]]
        stride = [1 if walk in ("images", "sliding") else pick([1, 2, 3]) for _ in window]
        padding = "same" if walk == "images" else [(pick(range(taps)), pick(range(taps))) for taps in window]
        options = {"window": window, "stride": stride, "padding": padding, "layout": layout}
        config = {"walk": walk, "channels": pick([2, 512]), "line": pick([16, 8192])}
        check_winners(cpu, seed, sizes, dtype, **options, index_mode="window", config=config)


@pytest.mark.slow_except(index_dtype=["int8"])
@pytest.mark.parametrize(("dtype", "index_dtype"), [("fp64", None), ("fp64", "int8"), ("bf16", "int64")])
def test_cpu_variant(cpu, dtype, index_dtype):
    for seed in range(100):
        check_random_call(cpu, "lines", dtype, index_dtype, seed)


@pytest.mark.parametrize("variant", GPU_VARIANTS)
def test_64_bit_offsets(gpu, variant, monkeypatch):
    monkeypatch.setattr(limits, "MAX_32BIT_OFFSET", 0)
    forget_plans()
    for index_dtype in [None] if variant == "forward" else [None, "int64"]:
        check_random_call(gpu, variant, "fp16", index_dtype, 1)
    forget_plans()


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("geometry", [(3, 2, 1), (2, 3, 0), ((4, 2), (1, 2), (2, 1)), None])
def test_reference_agrees_with_pytorch(op, geometry):
    x = torch.from_numpy(sample((2, 3, 9, 8), "fp64", special=0)).requires_grad_()
    options = {"return_indices": True} if op == "max" else {}
    if geometry:
        pooled = getattr(functional, f"{op}_pool2d")(x, *geometry, ceil_mode=True, **options)
    else:
        pooled = getattr(functional, f"adaptive_{op}_pool2d")(x, (6, 11), **options)
    y, indices = (pooled[0], pooled[1].numpy()) if op == "max" else (pooled, None)
    dy = sample(y.shape, "fp64", special=0)
    (got,) = reference(
        tw.pool_backward, dy, op, (9, 8), *geometry or (), indices=indices, ceil_mode=bool(geometry)
    )
    np.testing.assert_allclose(got, torch.autograd.grad(y, x, torch.from_numpy(dy))[0], atol=1e-14)


@pytest.mark.parametrize("dtype", ["fp16", "fp64"])
@pytest.mark.parametrize(
    ("config", "layout"),
    [("pool_backward_pixels_v2_t1x3x2_g4_w4", "NHWC"), ("pool_backward_rows_v2_t1x3x4_w4", "NCHW")],
)
def test_overlapping_windows_add_to_the_taps_that_they_name(gpu, dtype, config, layout):
    dy = sample([{"N": 2, "C": 4, "H": 7, "W": 12}[letter] for letter in layout], dtype, special=0.02)
    taps = np.random.default_rng(0).integers(-1, 25, dy.shape, np.int8)
    options = {"indices": taps, "index_mode": "window", "layout": layout, "config": config}
    gpu.check(tw.pool_backward, dy, "max", (7, 12), 5, 1, 2, **options)


@pytest.mark.parametrize("index_mode", ["window", "plane"])
def test_an_index_that_names_no_tap_gets_no_gradient(machine, index_mode):
    """Each is tap 1 in its low bits."""
    indices = np.array([1, 1 + 2**8, 1 + 2**16, 1 + 2**32, 1 - 2**32, 1 - 2**63]).reshape(6, 1, 1)
    on_gpu = [{"variant": variant, "vector": 1} for variant in GPU_VARIANTS if variant != "forward"]
    for config in [None] if machine.device.kind == "cpu" else on_gpu:
        options = {"indices": indices, "index_mode": index_mode, "config": config}
        dx = machine.run(tw.pool_backward, np.ones((6, 1, 1)), "max", 2, 2, **options)
        assert_same(dx, np.array([[[0.0, 1]]] + [[[0, 0]]] * 5))


def test_a_nan_gradient_reaches_only_its_own_tap(machine):
    dy, indices = np.array([[[np.nan, 1, 2.0]]]), np.array([[[1, -1, 1]]], np.int8)
    dx = machine.run(tw.pool_backward, dy, "max", 4, 2, 1, indices=indices, index_mode="window")
    assert_same(dx, np.array([[[0, np.nan, 0, 2]]]))


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("max", 8, 2), {}, "needs indices"),
        (("avg", 8, 2), {"indices": np.zeros((1, 1, 4), int)}, "no indices"),
        (("max", 8, 2), {"indices": np.zeros((1, 1, 3), int)}, "indices has shape"),
        (("max", 8, 2), {"indices": np.zeros((1, 1, 4))}, "indices has dtype"),
        (("max", 8, 2), {"indices": torch.zeros(1, 1, 4).long()}, "like the input"),
        (("avg", 12, 2), {}, "arguments of the forward call"),
        (("avg", 0, 2), {}, "input_size=0"),
        (("avg", 8, None, 2), {}, "stride"),
        (("sum", 8, 2), {}, "op='sum'"),
    ],
)
def test_bad_arguments(arguments, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.pool_backward(np.zeros((1, 1, 4)), *arguments, **options)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("op", ["max", "avg"])
def test_the_heuristic_always_fits_and_compiles_few_kernels(layout, op):
    random_source, chosen = random.Random(0), set()
    for window, stride in [(2, 2), (3, 2), (3, 1), (5, 1), (13, 1), (7, 7), (40, 40)]:
        for _ in range(20):
            sizes = {letter: random_source.randint(1, 60) for letter in layout} | {"C": 64}
            size = [(sizes[letter] - 1) * stride + window for letter in "HW"]
            options = {"layout": layout, "indices": "int16" if op == "max" else None, "index_mode": "window"}
            problem = problem_of(
                tw.pool_backward, [*map(sizes.get, layout)], "bf16", op, size, window, stride, **options
            )
            instance = POOL_BACKWARD.heuristic(problem, H100)
            assert instance.why_not(problem, H100) is None
            chosen.add((window, stride, instance))
    assert len(chosen) <= 7 * 8


@pytest.mark.parametrize("dtype", ["fp8_e4m3", "fp8_e5m2", "bf16"])
@pytest.mark.parametrize(
    ("window", "config"), [(8, "pool_backward_rows_v8_t1x1x2_w4"), (16, "pool_backward_global_v8_w4")]
)
def test_one_gradient_fills_a_whole_vector(gpu, dtype, window, config):
    dy = sample((2, 3, 16 // window), dtype, special=0)
    gpu.check(tw.pool_backward, dy, "avg", 16, window, config=config)
