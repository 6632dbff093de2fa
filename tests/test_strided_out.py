"""Pooling and transposes write straight into slices of larger arrays."""

import dataclasses

import numpy as np
import pytest
from support import H100, assert_same, plan_of, problem_of, reference, sample

import tilewright as tw
from tilewright.backends.cpu import recycling
from tilewright.backends.devices import to_numpy
from tilewright.backends.gpu.prefetch import Prefetch, SegmentedPrefetch
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops import OPS
from tilewright.ops.pool.cpu import lines
from tilewright.runtime import outputs, store
from tilewright.runtime.cache import forget_plans

WHOLE, ALIGNED, ODD, STEP = (0, 1, 0), (16, 1, 32), (1, 1, 2), (0, 2, 0)
FIRST, LAST = {"layout": "channels_first"}, {"layout": "channels_last"}
INDEXED = {"return_indices": True}


def cut(rank, **cuts):
    """Cuts of the axes that are named, as in a1=ODD."""
    return [cuts.get(f"a{axis}", WHOLE) for axis in range(rank)]


def pooling_slices(rank, layout):
    channels, width = (1, rank - 1) if layout == "channels_first" else (rank - 1, rank - 2)
    return {
        "channels": cut(rank, **{f"a{channels}": ALIGNED}),
        "odd channels": cut(rank, **{f"a{channels}": ODD}),
        "crop": cut(rank, **{f"a{width}": ALIGNED, f"a{width - 1}": ODD}),
        "batch": cut(rank, a0=(1, 2, 1)),
        "steps": cut(rank, **{f"a{channels}": STEP, f"a{width}": STEP}),
        "another order": [*cut(rank), list(range(rank))[::-1]],
    }


# (instance, function, shape, arguments, options)
GPU_POOLS = [
    ("pool_pixels_v4_t1x2x2_g16_w4", tw.max_pool, (2, 5, 5, 8), (3, 2, 1), LAST | INDEXED),
    ("pool_rows_v4_t1x2x2_w4", tw.max_pool, (2, 3, 5, 8), (2,), FIRST | INDEXED),
    ("pool_rows_v4_t1x2x2_w4", tw.max_pool, (2, 3, 16), (2,), FIRST | INDEXED),
    ("pool_marching_pixels_v2_t1x1x2_s2_g4_w4", tw.max_pool, (2, 4, 2, 3, 4), (2, 1), LAST | INDEXED),
    ("pool_marching_rows_v2_t2x1x2_s2_w4", tw.max_pool, (2, 2, 5, 3, 4), ((2, 2, 1), 1), FIRST | INDEXED),
    ("pool_doubling_v1_t2_c256_g1_w4", tw.max_pool, (2, 3, 4, 7), ((2, 5), 1), FIRST | INDEXED),
    ("pool_doubling_v4_t2_c64_g2_w4", tw.avg_pool, (2, 4, 7, 8), ((2, 5), 1), LAST),
    ("pool_boxes_v4_o16_t1x2_u2_w4", tw.adaptive_max_pool, (2, 5, 5, 8), (2,), LAST | INDEXED),
    ("pool_global_v4_o4_t8_w1", tw.max_pool, (2, 3, 3, 8), (3,), LAST | INDEXED),
    ("pool_global_v1_o4_t1_w1", tw.max_pool, (2, 2, 4, 4), (4,), FIRST | INDEXED),  # split in two
    ("pool_by_reduce", tw.avg_pool, (2, 3, 3, 8), (3,), LAST),
    ("pool_by_reduce", tw.max_pool, (2, 8, 3, 3), (3,), FIRST),
    ("pool_tile_128x1_1x1_2x1", tw.max_pool, (2, 4, 4, 8), (2,), LAST | INDEXED),
]
CPU_POOLS = [
    (None, tw.max_pool, (2, 5, 5, 70), (3, 1, 1), LAST),
    (None, tw.max_pool, (2, 5, 9, 3), (3, 2, 1), LAST | INDEXED),
    (None, tw.max_pool, (2, 2, 40, 20), ((2, 16),), LAST | INDEXED),
    (None, tw.max_pool, (2, 40, 4, 4), (2,), FIRST | INDEXED),
    (None, tw.max_pool, (2, 3, 4, 64), ((2, 16),), FIRST | INDEXED),
    (None, tw.max_pool, (2, 3, 4, 150), (2,), FIRST | INDEXED),
    (None, tw.avg_pool, (2, 3, 6, 40), (3, 1, 1), FIRST),
    (None, tw.adaptive_max_pool, (2, 3, 5, 47), ((2, 20),), FIRST | INDEXED),
    (None, tw.avg_pool, (2, 3, 3, 40), (3,), LAST),
    (None, tw.max_pool, (2, 40, 3, 3), (3,), FIRST),
]
# (instance, shape, perm)
GPU_TRANSPOSES = [
    ("transpose_lds_32x32_1x1_pad", (2, 40, 12), (0, 2, 1)),
    ("transpose_lds_64x16_1x1_pad", (2, 70, 5), (0, 2, 1)),  # its tiles overlap
    ("transpose_universal_32x32_1x1_pad", (2, 40, 12), (0, 2, 1)),
    ("transpose_direct_l4_w4", (3, 2, 16), (1, 0, 2)),
    ("transpose_thin_v16_l1_w4", (2, 16, 3), (0, 2, 1)),
    ("transpose_thin_v16_l1_w4", (2, 3, 16), (0, 2, 1)),
    ("transpose_packed_n256_b2_w4", (2, 40, 7), (0, 2, 1)),
]
CPU_TRANSPOSES = [
    ("transpose_blocks_s16", (2, 70, 37), (0, 2, 1)),
    ("transpose_blocks_s16", (3, 2, 300), (1, 0, 2)),
    (None, (2, 50, 3), (0, 2, 1)),
    (None, (2, 3, 50), (0, 2, 1)),
]
TRANSPOSE_SLICES = [
    *(cut(3, **{axis: how}) for axis in ("a1", "a2") for how in (ALIGNED, ODD, STEP)),
    cut(3, a0=(1, 2, 1)),
    [*cut(3, a0=ODD), (2, 0, 1)],
]


def check_pooling(machine, config, fn, shape, arguments, options, kinds):
    """The indices are cut first like the values, and then in another way."""
    x, slices = sample(shape, "fp16"), pooling_slices(len(shape), options["layout"])
    for kind in kinds:
        copies = 0 if config is None or kind in ("channels", "batch") else None
        for other in dict.fromkeys([kind, "batch"] if "return_indices" in options else [kind]):
            cuts = [slices[kind], slices[other]]
            machine.check(fn, x, *arguments, **options, config=config, slices=cuts, copies=copies)


@pytest.mark.slow_except(case=GPU_POOLS[:2])
@pytest.mark.parametrize("case", GPU_POOLS, ids=lambda case: case[0])
def test_every_gpu_pooling_variant(gpu, case):
    check_pooling(gpu, *case, kinds=("channels", "crop", "odd channels"))


@pytest.mark.slow_except(case=GPU_POOLS[:1])
@pytest.mark.parametrize("case", GPU_POOLS[:2] + GPU_POOLS[8:12], ids=lambda case: case[0])
def test_the_gpu_heuristic_writes_any_slice(gpu, case):
    check_pooling(gpu, None, *case[1:], kinds=("odd channels", "steps", "another order"))


@pytest.mark.slow_except(case=[CPU_POOLS[0], CPU_POOLS[5]])
@pytest.mark.parametrize("case", CPU_POOLS)
def test_every_cpu_pooling_kernel(cpu, case):
    check_pooling(cpu, *case, kinds=pooling_slices(4, "channels_first"))


def test_the_cases_cover_every_gpu_variant():
    for op, cases in (("pool", GPU_POOLS), ("transpose", GPU_TRANSPOSES)):
        variants = {variant for variant in OPS[op].variants if variant.backend == "gpu"}
        assert {type(tw.instance(op, case[0])) for case in cases} == variants


@pytest.mark.slow_except(config=[GPU_TRANSPOSES[0][0]])
@pytest.mark.parametrize(("config", "shape", "perm"), GPU_TRANSPOSES)
def test_every_gpu_transpose_variant(gpu, config, shape, perm):
    x = sample(shape, "fp16")
    for cuts in TRANSPOSE_SLICES:
        gpu.check(tw.transpose, x, perm, config=config, slices=[cuts], copies=None if "thin" in config else 0)
        gpu.check(tw.transpose, x, perm, slices=[cuts], copies=0)


@pytest.mark.parametrize(("config", "shape", "perm"), CPU_TRANSPOSES)
def test_every_cpu_transpose_kernel(cpu, config, shape, perm):
    for cuts in [*TRANSPOSE_SLICES, cut(3, a2=(0, -1, 0))]:
        cpu.check(tw.transpose, sample(shape), perm, config=config, slices=[cuts], copies=0)


@pytest.mark.parametrize("how", [ALIGNED, (0, 1, 4)])
def test_results_large_enough_for_streaming_stores(cpu, how):
    x = np.random.default_rng(0).random((1, 128, 130, 128), np.float32)
    larger = np.zeros(2 * x.size + 64, np.float32)
    start, channels = -larger.ctypes.data % 64 // 4, how[0] + 128 + how[2]
    larger = larger[start : start + 128 * 130 * channels].reshape(1, 128, 130, channels)
    out = larger[..., how[0] : how[0] + 128]
    for fn, arguments, options in ((tw.max_pool, (3, 1, 1), LAST), (tw.transpose, ((0, 3, 2, 1),), {})):
        assert_same(fn(x, *arguments, **options, out=out), fn(x, *arguments, **options))
        out[...] = 0
        assert not larger.any()


@pytest.mark.parametrize(("dtype", "index_dtype"), [("fp32", "int64"), ("fp16", "int8")])
def test_streaming_stores_of_values_and_indices(dtype, index_dtype, monkeypatch):
    x = sample((2, 7, 9, 192), dtype)
    options = {**LAST, **INDEXED, "index_dtype": index_dtype}
    wanted = tw.max_pool(x, 3, 2, 1, **options)
    monkeypatch.setattr(lines, "_MIN_STREAMED_BYTES", 0)
    forget_plans()
    # Leased memory starts on a cache line.
    larger = [recycling.lease(2 * each.nbytes).view(each.dtype).reshape(2, 4, 5, 384) for each in wanted]
    for each in larger:
        each[...] = 7
    tw.max_pool(x, 3, 2, 1, **options, out=tuple(each[..., 192:] for each in larger))
    forget_plans()
    for each, values in zip(larger, wanted, strict=True):
        assert_same(each, np.concatenate([np.full_like(values, 7), values], -1))


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_sppf_fills_its_concatenation(machine, layout, monkeypatch):
    axis, levels = 1 if layout == "channels_first" else 3, [sample((2, 8, 8, 8))]
    for _ in range(3):
        levels += reference(tw.max_pool, levels[-1], 5, 1, 2, layout=layout)
    block = machine.put(np.concatenate([levels[0], *[np.zeros_like(levels[0])] * 3], axis))
    parts = [block[(*[slice(None)] * axis, slice(8 * at, 8 * at + 8))] for at in range(4)]
    assert tw.explain(tw.max_pool, parts[0], 5, 1, 2, layout=layout, out=parts[1]).copies == ()
    tw.max_pool(parts[0], 5, 1, 2, layout=layout, out=parts[1])
    with monkeypatch.context() as patch:
        patch.delattr(outputs.OverlapCheck, "_share_memory")  # warm calls remember its answer
        for at in (1, 2):
            tw.max_pool(parts[at], 5, 1, 2, layout=layout, out=parts[at + 1])
    assert_same(to_numpy(block), np.concatenate(levels, axis))
    shifted = block[(*[slice(None)] * axis, slice(4, 12))]
    for _ in range(2):
        with pytest.raises(tw.ArgumentError, match="out overlaps x"):
            tw.max_pool(parts[0], 5, 1, 2, layout=layout, out=shifted)


def test_a_config_that_cannot_write_a_slice_goes_through_a_copy(gpu):
    x, config = sample((2, 3, 4, 8)), "pool_rows_v4_t1x2x2_w4"
    gpu.check(tw.max_pool, x, 2, config=config, slices=[cut(4, a3=STEP)], copies=1)
    out = gpu.put(np.zeros((2, 3, 2, 8), np.float32))[..., ::2]
    (copy,) = gpu.explain(tw.max_pool, x, 2, config=config, out=out).copies
    assert f"config={config} cannot write it in place: the elements of a row are not neighbours" in copy
    with pytest.raises(tw.UnsupportedError, match="not the whole image"):
        tw.max_pool(gpu.put(x), 2, config="pool_by_reduce", out=out)


def test_a_variant_writes_dense_results_unless_it_says_otherwise(cpu, monkeypatch):
    monkeypatch.setattr(type(tw.instance("transpose", "transpose_blocks_s64")), "writes_strided", False)
    forget_plans()
    cpu.check(tw.transpose, sample((5, 6)), config="transpose_blocks_s64", slices=[cut(2, a1=ODD)], copies=1)
    forget_plans()


def test_reductions_keep_the_copy(cpu):
    cpu.check(tw.reduce, sample((4, 5, 6)), "max", 1, slices=[cut(2, a1=ODD)], copies=1)


def test_tunings_of_slices(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    x, larger = sample((2, 8, 8, 8)), np.zeros((2, 16, 4, 4), np.float32)
    plans = [plan_of(tw.max_pool, x, 2), plan_of(tw.max_pool, x, 2, out=larger[:, 8:])]
    names = ["pool_lines_c64_l2048", "pool_lines_c64_l1024"]

    def chosen():
        return [tw.explain(tw.max_pool, x, 2, out=out).instance.name for out in (None, larger[:, 8:])]

    for plan, name, wanted in zip(plans, names, ([names[0]] * 2, names), strict=True):
        store.save(plan.op, plan.problem, plan.device, tw.instance("pool", name), {})
        assert chosen() == wanted
    forget_plans()


@pytest.mark.slow
def test_tune_takes_a_slice(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    x, out = sample((2, 8, 8, 8)), np.zeros((2, 16, 4, 4), np.float32)[:, 8:]
    tuning = tw.tune(tw.max_pool, x, 2, out=out, seconds=1)
    found = tw.explain(tw.max_pool, x, 2, out=out)
    assert (found.instance, found.source, found.copies) == (tuning.instance, "tuning store", ())
    assert tw.explain(tw.max_pool, x, 2).source == "heuristic"
    forget_plans()


def as_channel_slice(view, axis):
    shape = [2 * extent if at == axis else extent for at, extent in enumerate(view.shape)]
    return View(view.shape, View.dense(shape, view.dtype).strides, view.dtype)


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), (5, 1, 2), (13, 1, 6), (64,)])
@pytest.mark.parametrize("indexed", [False, True])
def test_aligned_channel_slices_run_what_dense_arrays_do(layout, arguments, indexed):
    shape, axis = ((32, 128, 64, 64), 1) if layout is FIRST else ((32, 64, 64, 128), 3)
    dense = problem_of(tw.max_pool, shape, "fp16", *arguments, **layout, return_indices=indexed)
    problem = dense.writing_into([as_channel_slice(view, axis) for view in dense.outputs])
    problem = dataclasses.replace(problem, inputs=Operands(x=as_channel_slice(dense.input, axis)))
    instance = OPS["pool"].heuristic(dense, H100)
    assert OPS["pool"].heuristic(problem, H100) == instance
    ours, theirs = (instance.lower(each, H100).launches[0].arguments for each in (problem, dense))
    assert (ours["x"], ours.get("y")) == (theirs["x"], theirs.get("y"))
    if isinstance(theirs.get("prefetch"), Prefetch):
        assert isinstance(ours["prefetch"], SegmentedPrefetch)
        assert ours["prefetch"][:3] == theirs["prefetch"]


@pytest.mark.gpu
@pytest.mark.parametrize(("layout", "window"), [(FIRST, 5), (FIRST, 13), (LAST, 13)])
def test_slices_large_enough_to_prefetch(gpu, layout, window):
    shape, axis = ((16, 256, 40, 40), 1) if layout is FIRST else ((16, 40, 40, 256), 3)
    x, out = gpu.put(sample(shape, "fp16")).chunk(2, axis)
    wanted = tw.max_pool(x.contiguous(), window, 1, window // 2, **layout)
    assert_same(to_numpy(tw.max_pool(x, window, 1, window // 2, **layout, out=out)), to_numpy(wanted))
