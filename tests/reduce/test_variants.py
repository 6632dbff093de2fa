"""Every variant, forced, on seeded random problems, against the reference."""

import math
import random

import numpy as np
import pytest
from support import DISGUISES, SWEPT_DTYPES, disguise, numpy_type, sample

import tilewright as tw
from tilewright.backends.gpu import limits
from tilewright.core.dtypes import DTYPES
from tilewright.engine.tune import neighbours
from tilewright.ops.reduce.cpu import slots
from tilewright.ops.reduce.definitions import RANKING_OPS, REDUCTIONS, VARIANCE_OPS
from tilewright.runtime.cache import forget_plans

VARIANTS = ["threadwise", "blockwise", "split", "spans", None]
STATISTICS = (*VARIANCE_OPS, "any", "all")
# (op, indices, propagate_nan)
RULES = [(op, False, True) for op in REDUCTIONS if op not in STATISTICS] + [
    ("max", True, True),
    ("min", True, False),
    ("absmax", True, True),
]
RULES += [("max", False, False), ("absmax", True, False)]
STATISTICS_RULES = [
    *((op, False, True) for op in (*STATISTICS, ("mean", "var"), ("min", "max"))),
    *((op, False, False) for op in ("sum", "avg", "prod", "norm2", "logsumexp", "std", ("max", "min"))),
    (("absmax", "std", "sum", "any", "min"), False, True),
    (("all", "max", "mean", "var", "norm1"), False, False),
]


def draw_config(pick, variant, fixed):
    tile = {"vector": pick([2, 16]), "outputs": pick([4, 16]), "unroll": pick([1, 2]), "warps": pick([1, 4])}
    knobs = {
        "threadwise": tile | {"outputs": pick([32, 128])},
        "blockwise": tile | {"terms": pick([2, 16])},
        "split": tile | {"terms": pick([4, 16]), "per_core": 1},
        "spans": {"rows": pick([4, 32]), "length": pick([16, 64]), "warps": pick([2, 4])},
        "slots": {"width": pick([4, 1024])},
    }
    return variant and {"variant": variant, **knobs[variant], **fixed}


def draw_input(pick, shape, dtype, op):
    if op == "prod" and DTYPES[dtype].is_float:  # longer products of larger numbers would overflow
        odds = min(0.3, 6 / math.prod(shape))
        weights = [(1 - odds) / 2] * 2 + [odds / 2] * 2
        return np.random.default_rng(0).choice([1, -1, 1.5, -0.5], shape, p=weights).astype(numpy_type(dtype))
    special = pick([0.02, 0.2, 0.98] if op in RANKING_OPS else [0, 0, 0.01])
    x = sample(shape, dtype, pick(range(1000)), special=special)
    return x | 1 if op == "prod" and dtype.startswith("int") and dtype != "int4" else x


def check_random_call(machine, variant, dtype, rule, seed, **knobs):
    """Odd seeds draw extents that allow vectors. The result's type depends on the rule alone."""
    op, indexed, propagate_nan = rule
    generator = random.Random(f"{variant}{dtype}{rule}{seed}")
    pick = generator.choice
    options = {"return_indices": indexed, "propagate_nan": propagate_nan}
    if op in ("norm2", "logsumexp") or (op, dtype) == ("avg", "bool"):
        options["dtype"] = None if DTYPES[dtype].is_float else "fp32"
    for _ in range(20_000):
        rank = pick([1, 2, 2, 3, 3, 4, 6])
        shape = [pick([2, 3, 16, 32, 48] if seed % 2 else [1, 2, 3, 5, 7, 12, 49, 130]) for _ in range(rank)]
        if not 20 < math.prod(shape) < 3000:
            continue
        axes = generator.sample(range(-rank, 0), pick([0, *[*range(1, rank + 1)] * 4]))
        x = draw_input(pick, shape, dtype, op)
        if not seed % 2:
            x = disguise(x.copy(order=pick("CCF")), pick(("dense",) * 3 + DISGUISES))
        options |= {"keepdims": pick([True, False]), "config": draw_config(pick, variant, knobs)}
        try:
            explanation = machine.explain(tw.reduce, x, op, axes, **options)
        except tw.UnsupportedError:
            continue
        result = explanation.problem.outputs[0]
        if (variant == "split" and explanation.launches == 1) or (variant != "slots" and result.size > 300):
            continue
        if variant != "split" and not machine.is_quick(tw.reduce, x, op, axes, **options):
            continue
        if pick(range(4)) == 0 and isinstance(op, str):
            options |= {"alpha": 3, "beta": -2, "prior": sample(result.shape, result.dtype, special=0)}
        return machine.check(tw.reduce, x, op, axes, **options)
    pytest.fail(f"{variant} took none of the problems")


@pytest.mark.slow_except(dtype=["fp16"])
@pytest.mark.slow_except(variant=[None], seed=[0])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", SWEPT_DTYPES)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(2)
def test_gpu_variant(gpu, variant, dtype, seed):
    """Each type meets every rule, and each variant does too."""
    turn = SWEPT_DTYPES.index(dtype) + 3 * VARIANTS.index(variant) + seed
    check_random_call(gpu, variant, dtype, RULES[turn % len(RULES)], seed)


@pytest.mark.slow_except(dtype=["fp16"], seed=[0], variant=[None])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", SWEPT_DTYPES)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.sampled(3)
def test_gpu_variant_on_statistics(gpu, variant, dtype, seed):
    turn = SWEPT_DTYPES.index(dtype) + 3 * VARIANTS.index(variant) + 7 * seed
    check_random_call(gpu, variant, dtype, STATISTICS_RULES[turn % len(STATISTICS_RULES)], seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "rule"), [*zip(SWEPT_DTYPES, STATISTICS_RULES[::-1], strict=True)], ids=str
)
@pytest.mark.sampled(5)
def test_cpu_variant_on_statistics(cpu, dtype, rule, monkeypatch):
    for seed in range(12):
        if seed == 6:
            monkeypatch.setattr(slots, "_MIN_TASK_ELEMENTS", 8)
        check_random_call(cpu, "slots", dtype, rule, seed)


# Each pair is one more Numba compilation, so the types take turns at the rules.
@pytest.mark.slow_except(dtype=["fp32"], rule=[RULES[5]])
@pytest.mark.parametrize(
    ("dtype", "rule"),
    [*zip(SWEPT_DTYPES, RULES[::-1], strict=True), ("fp32", RULES[5]), ("int64", RULES[4])],
    ids=str,
)
@pytest.mark.sampled(6)
def test_cpu_variant(cpu, dtype, rule, monkeypatch):
    count = 80 if dtype == "fp32" else 30  # the types differ only in their arithmetic
    for seed in range(count):
        if seed == count // 2:
            monkeypatch.setattr(slots, "_MIN_TASK_ELEMENTS", 8)
        check_random_call(cpu, "slots", dtype, rule, seed)


# (shape, axes, the walk of a plain call, the other walks that can run it)
WALK_CASES = [
    ((40, 3), 1, "short_rows", ["columns", "rows", "medium_rows", "stacked_rows"]),
    ((70, 21, 6), (0, 2), "stacked_rows", ["columns", "rows"]),
    ((5, 3, 12), (0, 2), "rows", ["columns", "stacked_rows"]),
    ((9, 49), 1, "medium_rows", ["columns", "rows"]),
    ((3, 700), 1, "rows", ["columns"]),
    ((5, 3, 20), (0, 2), "rows", ["columns"]),
    ((300, 3), 0, "narrow_columns", ["columns", "rows"]),
    ((2, 70, 3), 1, "columns", ["narrow_columns", "rows", "medium_rows"]),
    ((20, 70), 0, "columns", ["rows", "medium_rows"]),
    ((6, 5), (), "columns", ["rows", "medium_rows"]),
]


@pytest.mark.parametrize(("shape", "axes", "default", "others"), WALK_CASES, ids=str)
def test_cpu_walks_are_named_and_can_be_forced(cpu, shape, axes, default, others):
    x = sample(shape)
    explanation = tw.explain(tw.reduce, x, "max", axes, return_indices=True)
    assert explanation.instance.name == f"reduce_slots_n1024_{default}"
    tunable = {each.walk for each in neighbours(explanation.instance)}
    assert tunable >= set(slots.WALKS)
    cpu.check(tw.reduce, x, "max", axes, return_indices=True, config="reduce_slots_n1024")
    for walk in slots.WALKS:
        name = f"reduce_slots_n1024_{walk}"
        assert tw.instance("reduce", {"walk": walk}) == tw.instance("reduce", name)
        if walk == default or walk in others:
            cpu.check(tw.reduce, x, "max", axes, return_indices=True, config=name)
        else:
            with pytest.raises(tw.UnsupportedError, match=name):
                tw.reduce(x, "max", axes, config=name)


@pytest.mark.parametrize(
    ("length", "dtype", "op", "walk"),
    [
        (15, "fp32", "max", "medium_rows"),
        (14, "fp32", "max", "short_rows"),
        (11, "fp32", "max", "short_rows"),
        (15, "fp16", "max", "short_rows"),
        (15, "fp32", "logsumexp", "short_rows"),
    ],
)
def test_cheap_reductions_of_long_odd_rows_avoid_shuffles(length, dtype, op, walk):
    assert tw.explain(tw.reduce, sample((40, length), dtype), op, 1).instance.walk == walk


@pytest.mark.slow_except(dtype=["fp16", "fp64"], length=[6])
@pytest.mark.parametrize("dtype", ["fp16", "fp32", "fp64"])
@pytest.mark.parametrize("length", [2, 6, 9])
def test_cpu_short_rows_of_reducers_with_several_fields(cpu, dtype, length):
    x = sample((70, length), dtype)
    cpu.check(tw.reduce, x, "max", 1, return_indices=True)
    cpu.check(tw.reduce, x, ("var", "norm2", "logsumexp"), 1, propagate_nan=False)


@pytest.mark.slow_except(dtype=["fp32"])
@pytest.mark.parametrize("dtype", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("task_elements", [64, 1 << 18])
def test_cpu_stacked_rows_in_blocks_and_splits(cpu, dtype, task_elements, monkeypatch):
    monkeypatch.setattr(slots, "_MIN_TASK_ELEMENTS", task_elements)
    forget_plans()
    x = sample((7, 2, 23, 37, 3), dtype, special=0.002)[:, :, ::2]
    options = {"axis": (0, 2, 4), "config": "reduce_slots_n1024_stacked_rows"}
    cpu.check(tw.reduce, x, "min", return_indices=True, **options)
    cpu.check(tw.reduce, x, ("sum", "max", "var"), **options)


@pytest.mark.slow
@pytest.mark.parametrize("walk", slots.WALKS)
@pytest.mark.parametrize("rule", [RULES[5], RULES[11]], ids=str)
def test_cpu_walk_on_random_problems(cpu, walk, rule, monkeypatch):
    for seed in range(30):
        if seed == 15:
            monkeypatch.setattr(slots, "_MIN_TASK_ELEMENTS", 8)
        check_random_call(cpu, "slots", "fp32", rule, seed, walk=walk)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("rule", [RULES[5], RULES[10]], ids=str)
def test_64_bit_offsets(gpu, variant, rule, monkeypatch):
    monkeypatch.setattr(limits, "MAX_32BIT_OFFSET", 0)
    forget_plans()
    check_random_call(gpu, variant, "fp16", rule, 5)
    forget_plans()


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("fp64", "fp8_e4m3"),
        ("fp64", "bf16"),
        ("fp16", "fp64"),
        ("int8", "fp16"),
        ("int32", "int4"),
        ("uint8", "bool"),
    ],
)
@pytest.mark.parametrize("op", ["sum", "max"])
def test_result_types(gpu, source, result, op):
    gpu.check(tw.reduce, sample((9, 12), source, special=0.02), op, 1, dtype=result)


@pytest.mark.slow_except(rule=[RULES[0], ("max", True, True)], dtype=["fp16"])
@pytest.mark.parametrize("rule", RULES + STATISTICS_RULES, ids=str)
@pytest.mark.parametrize("dtype", ["fp16", "fp32", "int8"])
@pytest.mark.sampled(6)
def test_rows_that_start_and_end_within_vectors(gpu, rule, dtype):
    op, indexed, propagate_nan = rule
    options = {"return_indices": indexed, "propagate_nan": propagate_nan}
    if op in ("norm2", "logsumexp") and dtype == "int8":
        options["dtype"] = "fp32"
    pick = random.Random(f"{rule}{dtype}").choice
    for shape, config in ((16, 131), "blockwise_v16_o4_t16_u2_w2"), ((3, 1283), "split_v16_o4_t16_u1_p1_w2"):
        x = draw_input(pick, shape, dtype, op)
        if indexed:  # winners in the head and in the tail, and a row of ties
            x[1, 0], x[2, -1], x[0] = 127, 127, -np.inf if DTYPES[dtype].is_float else -128
        found = gpu.explain(tw.reduce, x, op, 1, config=f"reduce_{config}", **options)
        assert found.instance.vector_for(found.problem) * x.itemsize == 16
        gpu.check(tw.reduce, x, op, 1, config=f"reduce_{config}", **options)
