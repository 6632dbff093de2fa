"""Every variant, forced, on seeded random problems, against the reference."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from support import DISGUISES, SWEPT_DTYPES, disguise, plan_of, sample

import tilewright as tw
from tilewright.backends.gpu import limits
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool import POOL
from tilewright.ops.pool.gpu import patch
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.runtime.cache import forget_plans

GPU_VARIANTS = [variant.variant for variant in POOL.variants if variant.backend == "gpu"]
# (op, indices, propagate_nan)
RULES = [
    ("max", False, True),
    ("min", True, True),
    ("avg", False, True),
    ("max", True, False),
    ("min", False, False),
]


def draw_knobs(pick, variant):
    warps = pick([1, 2, 4])
    if variant.startswith("marching_"):
        return {**draw_knobs(pick, variant.removeprefix("marching_")), "steps": pick([1, 2, 8])}
    if variant == "pixels":
        tile = {"tile_d": pick([1, 2]), "tile_h": pick([1, 2, 3]), "tile_w": pick([1, 2, 3])}
        return {"vector": pick([1, 2, 4, 8, 16]), **tile, "group": pick([1, 4, 16]), "warps": 4}
    if variant == "rows":
        tile = {"tile_d": pick([1, 2]), "tile_h": pick([1, 2, 3]), "tile_w": pick([1, 2, 4, 8])}
        return {"vector": pick([1, 2, 4, 8]), **tile, "warps": 4}
    if variant == "doubling":
        lanes = {"columns": pick([64, 256]), "group": pick([1, 1, 4]), "warps": 2 * warps}
        return {"vector": pick([1, 1, 2, 8]), "tile_h": pick([1, 3, 4]), **lanes}
    if variant == "boxes":
        lanes = {"outputs": pick([16, 64]), "rows": pick([1, 2]), "columns": pick([1, 4]), "warps": warps}
        return {"vector": pick([1, 2, 8]), "unroll": pick([1, 2, 4]), **lanes}
    if variant == "global":
        return {"vector": pick([1, 2, 8]), "outputs": pick([4, 16]), "taps": pick([2, 8, 64]), "warps": warps}
    if variant == "reduce":
        return {}
    if variant == "tile":
        threads = {"thread_tile_m": pick([1, 2, 4]), "thread_tile_n": pick([1, 2])}
        return {"block_m": pick([128, 256]), "block_n": pick([1, 2, 8]), "warp_m": warps, **threads}
    return {"channels": pick([2, 512]), "line": pick([16, 8192])}


def draw_call(pick, variant, dtype, rule):
    op, indexed, propagate_nan = rule
    indexed = indexed and variant != "reduce"
    rank, last = pick([1, 2, 2, 3]), pick([True, False])
    rank = pick([2, 3]) if "marching" in (variant or "") else rank
    sizes = [pick([1, 2, 5, 7]) for _ in range(rank - 1)] + [pick([1, 7, 8, 16, 19])]
    windows = [[1, 2, 3, 5, 9, 20], [1, 2, 3, 4, 7], [1, 2, 3]][rank - 1]
    options = {
        "window": [pick(windows) for _ in sizes],
        "stride": [pick([1, 1, 2, 2, 3]) for _ in sizes],
        "padding": pick([0, "same", "same", [(pick([0, 1, 4]), pick([0, 1, 4])) for _ in sizes]]),
        "dilation": [pick([1, 1, 1, 2, 3]) for _ in sizes],
        "ceil_mode": pick([False, True]),
    }
    if variant in ("global", "reduce") or (variant is None and pick(range(6)) == 0):
        options = {"window": sizes}
    if op == "avg":
        options |= {"count_include_pad": pick([True, False]), "divisor": pick([None, None, None, 3])}
    else:
        options |= {"propagate_nan": propagate_nan, "return_indices": indexed, "index_dtype": "int32"}
        options["index_mode"] = pick(["plane", "flat", "window"])
    batch, channels = pick([1, 2]), pick([1, 3, 8, 16])
    shape = (batch, *sizes, channels) if last else (batch, channels, *sizes)
    x = sample(shape, dtype, pick(range(1000)), special=pick([0.02, 0.02] if op == "avg" else [0.1, 0.9]))
    if last and pick([True, False]):  # channels-last in memory alone
        x, last = x.transpose(0, -1, *range(1, rank + 1)), False
    options["layout"] = "channels_last" if last else "channels_first"
    if variant:
        options["config"] = {"variant": variant, **draw_knobs(pick, variant)}
    return getattr(tw, f"{op}_pool"), disguise(x, pick(("dense",) * 5 + DISGUISES)), options


def check_random_call(machine, variant, dtype, rule, seed):
    """Draw until the instance takes the problem. Vector loads are rarely allowed, so odd seeds insist."""
    pick = random.Random(f"{variant}{dtype}{rule}{seed}").choice
    for _ in range(5000):
        fn, x, options = draw_call(pick, variant, dtype, rule)
        if seed % 2 and options.get("config", {}).get("vector") == 1:
            continue
        try:
            tw.explain(fn, x, **options | {"config": None})
            explanation = machine.explain(fn, x, **options)
        except tw.ArgumentError as error:
            if "leaves no output" in str(error) or isinstance(error, tw.UnsupportedError):
                continue
            raise
        if math.prod(options["window"]) * explanation.problem.outputs[0].size < 8000 and machine.is_quick(
            fn, x, **options
        ):
            return machine.check(fn, x, **options)
    pytest.fail(f"{variant} took none of the problems")


def rule_for(dtype, number):
    rule = RULES[number % len(RULES)]
    return RULES[0] if dtype == "bool" and rule[0] == "avg" else rule


@pytest.mark.slow_except(dtype=["fp16"], seed=[0, 1])
@pytest.mark.slow_except(variant=[None], seed=[0])
@pytest.mark.parametrize("variant", [*GPU_VARIANTS, None])
@pytest.mark.parametrize("dtype", SWEPT_DTYPES)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(3)
def test_gpu_variant(gpu, variant, dtype, seed):
    turn = SWEPT_DTYPES.index(dtype) + [*GPU_VARIANTS, None].index(variant)
    check_random_call(gpu, variant, dtype, rule_for(dtype, seed + 3 * turn), seed)


# Each pair is one more Numba compilation, so the types take turns at the rules.
@pytest.mark.slow_except(dtype=["fp32"], number=[0])
@pytest.mark.parametrize(
    ("dtype", "number"),
    [*((dtype, n) for n, dtype in enumerate(SWEPT_DTYPES)), *(("fp32", n) for n in (0, 2, 3, 4))],
)
@pytest.mark.sampled(6)
def test_cpu_variant(cpu, dtype, number):
    for seed in range(60 if dtype == "fp32" else 20):  # the types differ only in their arithmetic
        check_random_call(cpu, "lines", dtype, rule_for(dtype, number), seed)


@pytest.mark.slow_except(number=[1])
@pytest.mark.parametrize("variant", GPU_VARIANTS)
@pytest.mark.parametrize("number", [1, 2])
def test_64_bit_offsets(gpu, variant, number, monkeypatch):
    monkeypatch.setattr(limits, "MAX_32BIT_OFFSET", 0)
    forget_plans()
    check_random_call(gpu, variant, "fp16", RULES[number], number)
    forget_plans()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_global_window_split_among_programs(gpu, rule, layout):
    op, indexed, propagate_nan = rule
    x = sample([{"N": 1, "C": 4}.get(letter, 20) for letter in layout], "bf16", special=0.004)
    options = {} if op == "avg" else {"return_indices": indexed, "propagate_nan": propagate_nan}
    options |= {"layout": layout, "config": "pool_global_v4_o4_t4_w1"}
    fn = getattr(tw, f"{op}_pool")
    assert gpu.explain(fn, x, 20, **options).launches == 2
    gpu.check(fn, x, 20, **options)


@pytest.mark.slow_except(rule=[RULES[1]])
@pytest.mark.parametrize("rule", RULES[:3])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_window_31(machine, rule, layout):
    op, indexed, _ = rule
    x = sample([{"N": 1, "C": 2}.get(letter, 20) for letter in layout], special=0.001)
    options = {"return_indices": True, "index_dtype": "int32"} if indexed else {}
    machine.check(getattr(tw, f"{op}_pool"), x, 31, 1, 15, layout=layout, **options)


@pytest.mark.slow_except(rule=[RULES[1]])
@pytest.mark.parametrize("rule", [*RULES[:3], ("max", True, True)])
@pytest.mark.parametrize(
    ("config", "layout", "window", "stride"),
    [
        ("pool_marching_pixels_v2_t1x2x2_s3_g4_w4", "NDHWC", 3, 1),
        ("pool_marching_pixels_v1_t2x1x1_s2_g4_w4", "NDHWC", (5, 1, 2), (2, 1, 1)),
        ("pool_marching_rows_v4_t1x2x4_s4_w4", "NCDHW", (4, 3, 3), 1),
        ("pool_marching_pixels_v2_t4x1x2_s2_g4_w4", "NHWC", (7, 3), 1),
        ("pool_marching_pixels_v1_t1x1x2_s2_g4_w4", "NHWC", (7, 2), (2, 1)),
        ("pool_marching_rows_v4_t2x1x4_s3_w4", "NCHW", (6, 3), 1),
    ],
)
def test_marching_keeps_slabs_between_steps(gpu, rule, config, layout, window, stride):
    op, indexed, _ = rule
    sizes = {"N": 1, "C": 2, "D": 11, "H": 3 if "D" in layout else 17, "W": 4}
    x = sample([sizes[letter] for letter in layout], "fp16", special=0.02)
    options = {"return_indices": True} if indexed else {}
    gpu.check(getattr(tw, f"{op}_pool"), x, window, stride, "same", layout=layout, config=config, **options)


@pytest.mark.slow_except(layout=["NHWC"])
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(
    ("config", "layout", "padding"),
    [
        ("pool_rows_v8_t1x2x8_w4", "NHWC", [(1, 1), (3, 1)]),
        ("pool_rows_v4_t1x2x4_w4", "NWC", [(0, 4)]),
        ("pool_marching_rows_v2_t1x2x2_s2_w4", "NDHWC", [(1, 1), (0, 0), (1, 1)]),
    ],
)
def test_rows_take_pixels_as_columns(gpu, op, config, layout, padding):
    x = sample([{"N": 2, "C": 3, "D": 4, "H": 5, "W": 8}[letter] for letter in layout], "fp16", special=0.02)
    own = {"count_include_pad": False} if op == "avg" else {"return_indices": True, "index_mode": "window"}
    dilation = [1] * (len(padding) - 1) + [sum(padding[-1]) // 2]
    gpu.check(
        getattr(tw, f"{op}_pool"), x, 3, 1, padding, dilation=dilation, layout=layout, config=config, **own
    )


@pytest.mark.parametrize(
    ("channels", "options"), [(4, {}), (3, {"stride": (1, 2)}), (3, {"return_indices": True})]
)
def test_rows_refuse_pixels_that_are_no_columns(gpu, channels, options):
    x = gpu.put(sample((2, 5, 8, channels), "fp16"))[..., :3]
    with pytest.raises(tw.UnsupportedError, match="not neighbours"):
        tw.max_pool(x, 3, **{"stride": 1} | options, layout="NHWC", config="pool_rows_v1_t1x2x2_w4")


@pytest.mark.parametrize(("layout", "group"), [("NCHW", 1), ("NHWC", 2)])
def test_a_lane_pools_an_adaptive_window_in_several_channels(gpu, layout, group, monkeypatch):
    monkeypatch.setattr(patch, "_SMALL_OUTPUTS_PER_CORE", 1 / gpu.device.cores)
    monkeypatch.setattr(patch, "_MAX_REPEAT", 3)
    forget_plans()
    x = sample([{"N": 2, "C": 7, "H": 5, "W": 8}[letter] for letter in layout], "fp16", special=0.02)
    options = {"layout": layout, "config": f"pool_pixels_v1_t1x1x1_g{group}_w1"}
    (launch,) = plan_of(tw.adaptive_avg_pool, gpu.put(x), (7, 3), **options).program.launches
    assert launch.arguments["repeat"] > 1
    gpu.check(tw.adaptive_avg_pool, x, (7, 3), **options)
    gpu.check(tw.adaptive_max_pool, x, (7, 3), return_indices=True, **options)


@pytest.mark.slow_except(op=["max"], dtype=["bf16"])
@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp8_e5m2"])
def test_keys_rank_ties_zeros_nans_and_padding(gpu, op, dtype):
    values = [0.0, -0.0, -np.inf, np.inf, np.nan, 1.5, -1.5, 6e-8, -6e-8]
    rng = np.random.default_rng(0)
    # Each channel has few values, so that every pair of them meets in some window.
    planes = [rng.choice(pair, (5, 9), p=[0.8, 0.2]) for pair in itertools.product(values, repeat=2)]
    x = np.stack(planes)[None].astype(DTYPES[dtype].numpy)
    for mode in ("window", "plane"):
        options = {"return_indices": True, "index_mode": mode, "config": "pool_doubling_v1_t4_c1024_g1_w4"}
        gpu.check(getattr(tw, f"{op}_pool"), x, (2, 3), 1, [(2, 1), (1, 3)], **options)


@pytest.fixture
def pairs_everywhere(gpu, monkeypatch):
    """The interpreter lacks the paired instructions, but can still check how lanes make their pairs."""

    def in_pairs(rule, device):
        return replace(rule, ranking=replace(rule.ranking, codec=replace(rule.codec, work="fp16")))

    if not gpu.device.sm:
        monkeypatch.setattr(GpuWindowReducer, "in_pairs", in_pairs)
    forget_plans()
    yield
    forget_plans()


@pytest.mark.usefixtures("pairs_everywhere")
@pytest.mark.parametrize(("fn", "dtype"), [(tw.max_pool, "fp16"), (tw.min_pool, "bf16")])
@pytest.mark.parametrize(
    ("config", "layout", "geometry", "mode"),
    [
        ("pool_rows_v4_t1x2x4_w4", "NCHW", (5, 1, 2), "window"),
        ("pool_rows_v8_t1x2x4_w4", "NCHW", (3, 2, 1), "plane"),
        ("pool_rows_v1_t1x1x6_w4", "NCHW", (2, 3, 4, 2), "window"),
        ("pool_pixels_v4_t1x2x2_g4_w4", "NHWC", (3, 1, 3), "window"),
    ],
)
def test_paired_merges_rank_ties_zeros_and_nans(gpu, fn, dtype, config, layout, geometry, mode):
    shape = [{"N": 2, "C": 4, "H": 7, "W": 16}[letter] for letter in layout]
    values = [-np.inf, -np.inf, -1, -0.0, 0.0, -0.0, 0.0, np.inf, np.nan]
    # The better a value, the rarer, so that each gets to win and to tie.
    picks = np.random.default_rng(0).choice(values, shape, p=[0.3, 0.3, 0.2, *[0.04] * 4, 0.02, 0.02])
    x = DTYPES[dtype].cast(picks if fn is tw.max_pool else -picks)
    gpu.check(fn, x, *geometry, layout=layout, config=config, return_indices=True, index_mode=mode)


@pytest.mark.parametrize("dtype", ["int8", "int16", "bf16", "fp8_e4m3", "fp8_e5m2"])
def test_padding_of_vector_loads_never_wins(gpu, dtype):
    # Triton packs a fill value with its top bit set wrongly, which once let padding beat these.
    x = DTYPES[dtype].cast(-1 - abs(sample((1, 4, 4, 16), "int8", special=0)))
    gpu.check(tw.max_pool, x, 3, 1, 1, layout="NHWC", config="pool_pixels_v8_t1x1x1_g16_w4")
