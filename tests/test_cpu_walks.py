"""The CPU's walks have names. Each can be forced, says why it cannot run, and is within the tuner's reach."""

import dataclasses

import differential
import numpy as np
import pytest
from support import plan_of, sample

import tilewright as tw
from tilewright.engine.tune import neighbours

LAST = {"layout": "channels_last"}
TAPS = {"indices": np.zeros((2, 3, 4, 4), np.int8), "index_mode": "window"}
# (op, walk): a call whose default it is, as (function, shape, arguments, options)
DEFAULTS = {
    ("pool", "pixels"): (tw.max_pool, (2, 9, 9, 64), (3, 2, 1), LAST),
    ("pool", "planes"): (tw.max_pool, (2, 64, 4, 4), (2,), {}),
    ("pool", "packed_pixels"): (tw.max_pool, (2, 9, 9, 3), (2,), LAST),
    ("pool", "direct_pixels"): (tw.max_pool, (2, 32, 32, 64), (16,), LAST),
    ("pool", "rows"): (tw.max_pool, (2, 3, 32, 32), (2,), {}),
    ("pool", "flat_rows"): (tw.max_pool, (2, 3, 32, 32), (3, 2, 1), {}),
    ("pool", "images"): (tw.max_pool, (2, 3, 32, 32), (3, 1, 1), {}),
    ("pool", "gathered_rows"): (tw.max_pool, (2, 3, 32, 32), (5,), {}),
    ("pool", "direct_rows"): (tw.max_pool, (2, 3, 32, 32), (16,), {}),
    ("pool", "blocks"): (tw.max_pool, (2, 3, 4, 512), (2,), {}),
    ("pool", "doubling"): (tw.max_pool, (2, 3, 100), (32, 1), {}),
    ("pool_backward", "pixels"): (tw.pool_backward, (2, 4, 4, 16), ("avg", 8, 2), LAST),
    ("pool_backward", "columns"): (tw.pool_backward, (2, 4, 4, 3), ("avg", 8, 2), LAST),
    ("pool_backward", "rows"): (tw.pool_backward, (2, 3, 4, 4), ("avg", 8, 2), {}),
    ("pool_backward", "disjoint"): (tw.pool_backward, (2, 3, 8, 8), ("avg", 16, 2), {}),
    ("pool_backward", "sliding"): (tw.pool_backward, (2, 3, 4, 4), ("avg", 6, 3, 1), {}),
    ("pool_backward", "images"): (tw.pool_backward, (2, 3, 4, 4), ("avg", 4, 3, 1, 1), {}),
    ("pool_backward", "planes"): (tw.pool_backward, (2, 3, 1, 1), ("avg", 7, 7), {}),
    ("pool_backward", "scatter"): (tw.pool_backward, (2, 3, 4, 4), ("max", 8, 2), TAPS),
    ("transpose", "rows"): (tw.transpose, (4, 5, 64), ((1, 0, 2),), {}),
    ("transpose", "squares"): (tw.transpose, (40, 50), (), {}),
    ("transpose", "interleave"): (tw.transpose, (3, 50), (), {}),
    ("transpose", "deinterleave"): (tw.transpose, (50, 3), (), {}),
}
RARELY_DRAWN = ("blocks", "disjoint", "doubling")  # see pool/test_cpu_windows.py
DRAWS = {
    "pool": differential.pooling,
    "pool_backward": differential.gradient,
    "transpose": differential.transposing,
}


def stock_with(op, walk):
    return next(each for each in tw.instances(op) if each.knobs.get("walk") == walk)


def test_every_walk_has_a_case():
    walks = {(op, each.knobs.get("walk")) for op in DRAWS for each in tw.instances(op)}
    assert {(op, walk) for op, walk in walks if walk} == set(DEFAULTS)


@pytest.mark.parametrize(("op", "walk"), DEFAULTS)
def test_explain_names_the_walk(op, walk):
    fn, shape, arguments, options = DEFAULTS[op, walk]
    plan = plan_of(fn, sample(shape), *arguments, **options)
    assert plan.instance.name.endswith(f"_{walk}")
    assert tw.instance(op, plan.instance.name) == tw.instance(op, plan.instance.config) == plan.instance
    # The name without a walk runs the same kernel.
    short = plan.instance.name.removesuffix(f"_{walk}")
    assert plan_of(fn, sample(shape), *arguments, **options, config=short).program == plan.program


def test_global_windows_are_handed_to_the_reductions(cpu):
    x = sample((2, 5, 7, 7))
    cpu.check(tw.max_pool, x, 7)
    plan = plan_of(tw.max_pool, x, 7)
    assert plan.instance.name == "pool_cpu_by_reduce"
    assert plan_of(tw.max_pool, x, 7, config="pool_lines_c512_l4096").program == plan.program
    forced = plan_of(tw.max_pool, x, 7, config={"walk": "pixels"})
    assert forced.program.launches[0].kernel.endswith("pool_lines")
    with pytest.raises(tw.UnsupportedError, match="not the whole image"):
        tw.max_pool(x, 2, config="pool_cpu_by_reduce")


@pytest.mark.parametrize(
    ("op", "walk", "instead_of", "words"),
    [
        ("pool", "rows", "pixels", "needs channels-first memory"),
        ("pool", "packed_pixels", "rows", "channels that are neighbours"),
        ("pool", "rows", "gathered_rows", "stride along the width is 5"),
        ("pool_backward", "sliding", "rows", "stride of 1"),
        ("pool_backward", "disjoint", "sliding", "do not tile a row"),
        ("pool_backward", "scatter", "rows", "needs indices"),
        ("transpose", "rows", "squares", "different fastest axes"),
        ("transpose", "interleave", "squares", "pixels with 2 to 8 channels"),
    ],
)
def test_a_walk_says_why_it_cannot_run(op, walk, instead_of, words):
    fn, shape, arguments, options = DEFAULTS[op, instead_of]
    with pytest.raises(tw.UnsupportedError, match=words):
        fn(sample(shape), *arguments, **options, config=stock_with(op, walk))


@pytest.mark.slow_except(stride=[2], fn=[tw.max_pool])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("fn", "options"), [(tw.max_pool, {"index_mode": "window"}), (tw.min_pool, {"propagate_nan": False})]
)
def test_flat_rows_never_name_padding(cpu, fn, options, stride):
    """Most windows here hold nothing that beats their padding."""
    random, worst = np.random.default_rng(stride), -np.inf if fn is tw.max_pool else np.nan
    for _ in range(60):
        shape = (1, 2, *random.integers((3, 7), 40))
        x = random.choice(np.float32([worst, np.inf, np.nan, 1]), shape, p=[0.9, 0.02, 0.02, 0.06])
        window, padding = random.integers(1, (4, 4)), random.integers(0, 5, (2, 2)).tolist()
        geometry = (window, (random.integers(1, 3), stride), padding, (1, random.integers(1, 4)))
        config = {"walk": "flat_rows", "line": int(random.choice([16, 256, 4096]))}
        cpu.check(fn, x, *geometry, **options, return_indices=True, config=config)


@pytest.mark.slow_except(fn=[tw.max_pool], dtype=["fp32"])
@pytest.mark.parametrize(
    ("fn", "dtype", "options"),
    [
        (tw.max_pool, "fp32", {"return_indices": True, "index_mode": "window"}),
        (tw.min_pool, "bf16", {"return_indices": True, "index_mode": "flat", "propagate_nan": False}),
        (tw.max_pool, "uint8", {}),
        (tw.avg_pool, "fp64", {"count_include_pad": False}),
        (tw.avg_pool, "fp16", {"propagate_nan": False}),
    ],
)
def test_images_that_keep_their_size(cpu, fn, dtype, options):
    random = np.random.default_rng(0)
    for seed in range(40):
        sizes = random.integers(2, 20, 2) if seed % 2 else random.integers((1, 2, 2), 9)
        window = random.integers(1, np.minimum(sizes, 6) + 1)
        padding = [
            (left, taps - 1 - left) for taps, left in zip(window, random.integers(window), strict=True)
        ]
        x = sample((2, 3, *sizes), dtype, seed, special=random.choice([0.05, 0.95]))
        cpu.check(fn, x, window, 1, padding, **options, config={"walk": "images"})
        if fn is tw.avg_pool and dtype == "fp64":
            cpu.check(
                tw.pool_backward, x, "avg", sizes, window, 1, padding, **options, config={"walk": "images"}
            )


def test_the_tuner_reaches_other_walks():
    found = tw.explain(tw.max_pool, sample((2, 3, 32, 32)), 3, 1, 1)
    reached = {each.walk for each in neighbours(found.instance) if each.supports(found.problem, found.device)}
    assert reached >= {"pixels", "planes", "rows", "flat_rows", "gathered_rows", "direct_rows"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "walk"), [each for each in DEFAULTS if each[1] != "images"]
)  # few draws suit it
@pytest.mark.sampled(5)
def test_a_forced_walk_runs_whatever_it_accepts(cpu, op, walk):
    """With small tasks and strided results too, and on problems that the heuristic gives to other walks."""
    count = 2 if walk in RARELY_DRAWN else 30
    checked = 0
    for seed in range(18_000):
        draw = differential.Draw(f"{walk}{seed}", ["fp32"], 20_000)
        knobs = {"channels": draw.one(2, 512), "line": draw.one(16, 8192)}
        if op == "transpose":
            knobs = {"side": draw.one(4, 64)}
        config = dataclasses.replace(stock_with(op, walk), **knobs)
        try:
            fn, x, options = DRAWS[op](draw)
            problem = tw.explain(fn, x, **options, config=config).problem
        except tw.ArgumentError:
            continue
        if problem.flops > 2_000_000 or x.size == 0:
            continue
        slices = [draw.slice_of_larger(len(view.shape), True) for view in problem.outputs]
        cpu.check(fn, x, **options, config=config, slices=draw.one((), slices))
        checked += 1
        if checked == count:
            return
    pytest.fail(f"{walk} took only {checked} problems")


@pytest.mark.slow_except(fn=[tw.max_pool])
@pytest.mark.parametrize(
    ("fn", "options"), [(tw.max_pool, {"index_mode": "window"}), (tw.min_pool, {"propagate_nan": False})]
)
def test_direct_pixels_carry_winners_between_steps(cpu, fn, options):
    """A row has several steps, one window is shared among threads, and some hold only the worst value."""
    random, worst = np.random.default_rng(0), -np.inf if fn is tw.max_pool else np.nan
    for channels, window, padding in [(338, (3, 29), 0), (70, (2, 45), 1), (5, (1, 900), (0, 3))]:
        values = np.float32([worst, np.inf, np.nan, 1])
        x = random.choice(values, (1, *window, channels), p=[0.97, 0.01, 0.01, 0.01])
        config = {"walk": "direct_pixels"}
        cpu.check(fn, x, window, window, padding, return_indices=True, config=config, **LAST, **options)
