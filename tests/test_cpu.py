"""What only the CPU has: threads, forks, vector widths and large results."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch
from llvmlite import ir
from support import assert_same, disguise, plan_of, run_python, sample
from vector_widths import SAMPLES, SHAPE

import tilewright as tw
from tilewright.backends.cpu import entry, recycling, threads
from tilewright.ops.pool.cpu import lines
from tilewright.ops.transpose.cpu import blocks
from tilewright.runtime.cache import forget_plans

IMAGES = np.random.default_rng(0).standard_normal((4, 16, 150, 150), np.float32)
CALLS = {
    "sum of all": lambda: tw.reduce(IMAGES, "sum"),
    "sum of columns": lambda: tw.reduce(IMAGES, "sum", (0, 1, 2)),
    "average": lambda: tw.avg_pool(IMAGES, 3, 1, 1),
    "gradient": lambda: tw.pool_backward(IMAGES, "avg", (150, 150), 3, 1, 1),
    "transpose": lambda: tw.transpose(IMAGES),
}


@pytest.fixture(autouse=True)
def default_threads():
    yield
    tw.set_num_threads(None)


@pytest.mark.parametrize("name", CALLS)
def test_results_do_not_depend_on_the_thread_count(name):
    results = set()
    for count in (1, 2, 3, 7):
        tw.set_num_threads(count)
        results.add(CALLS[name]().tobytes())
    assert len(results) == 1
    assert sum(thread.name == "tilewright" for thread in threading.enumerate()) >= 2


def test_small_inputs_and_one_thread_ask_no_helper(monkeypatch):
    monkeypatch.setattr(threads._Helpers, "ask", lambda *_: pytest.fail("it asked"))
    tw.set_num_threads(8)
    tw.avg_pool(IMAGES[:1, :2], 3, 1, 1)
    tw.set_num_threads(1)
    CALLS["average"]()


def test_ctrl_c_waits_for_the_helpers(monkeypatch):
    ask, wanted, out = threads._Helpers.ask, CALLS["average"](), np.zeros_like(IMAGES)

    def interrupted(*arguments):
        ask(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(threads._Helpers, "ask", interrupted)
    tw.set_num_threads(2)
    with pytest.raises(KeyboardInterrupt):
        tw.avg_pool(IMAGES, 3, 1, 1, out=out)
    assert np.array_equal(out, wanted)


def test_a_helpers_refusal_reaches_the_caller():
    tw.set_num_threads(4)
    indices = np.zeros(IMAGES.shape, np.int64)
    indices[-1, -1, -1, -1] = 150 * 150
    for _ in range(10):
        with pytest.raises(tw.ArgumentError, match="out of range"):
            tw.max_unpool(IMAGES, indices, (150, 150))


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_bad_thread_counts(count):
    with pytest.raises(tw.TilewrightError, match="count"):
        tw.set_num_threads(count)


@pytest.mark.parametrize(("asked", "cpus"), [("1", 2), ("1,4", 2), ("64", 1), ("many", 1)])
def test_the_default_respects_affinity_and_omp_num_threads(asked, cpus):
    code = (
        f"import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cpus}]);"
        "import tilewright as tw; print(tw.get_num_threads())"
    )
    assert run_python("-c", code, OMP_NUM_THREADS=asked) == "1\n"


def pool_large(seed):
    x = np.random.default_rng(seed).random((4, 8, 128, 128), np.float32)
    assert_same(tw.max_pool(x, 2), x.reshape(4, 8, 64, 2, 64, 2).max((3, 5)))
    return seed


def test_several_threads_beside_pytorchs():
    def both(seed):
        torch.ones(1 << 20).sum()
        return pool_large(seed)

    tw.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(both, range(32))) == list(range(32))


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_forked_data_loader_workers():
    tw.set_num_threads(2)
    pool_large(0)
    context = multiprocessing.get_context("fork")
    options = {"num_workers": 2, "multiprocessing_context": context, "timeout": 120}
    loader = torch.utils.data.DataLoader(range(6), None, collate_fn=pool_large, **options)
    assert list(loader) == list(range(6))


def test_a_results_memory_is_reused_only_after_its_last_view_dies():
    x = np.arange(recycling.MIN_BYTES // 4 + 1024, dtype=np.int32).reshape(-1, 1024)
    view = tw.transpose(x)[:3]
    address = view.ctypes.data
    other = tw.transpose(x + 1)
    assert np.array_equal(view, x.T[:3])
    assert other.flags.writeable
    del view
    assert tw.transpose(x).ctypes.data == address


@pytest.mark.parametrize("dtype", ["int8", "fp32"])
@pytest.mark.parametrize("perm", [(0, 2, 1), (1, 0, 2)])
def test_results_written_past_the_caches(cpu, dtype, perm, monkeypatch):
    monkeypatch.setattr(blocks, "_MIN_STREAMED_BYTES", 0)
    forget_plans()
    x = sample((2, 601, 531), dtype)
    assert plan_of(tw.transpose, x, perm).program.launches[0].constants[-1]
    cpu.check(tw.transpose, x, perm)
    forget_plans()


@pytest.mark.parametrize(("fn", "dtype"), [(tw.max_pool, "fp32"), (tw.avg_pool, "fp16")])
@pytest.mark.parametrize("offset", [0, 16])
def test_pooling_written_past_the_caches(cpu, fn, dtype, offset, monkeypatch):
    """Only a result that starts on a cache line can be."""
    x, arguments = sample((2, 7, 9, 96), dtype, special=0.01), {"window": 3, "stride": 1, "layout": "NHWC"}
    (wanted,) = cpu.check(fn, x, **arguments)
    monkeypatch.setattr(lines, "_MIN_STREAMED_BYTES", 0)
    forget_plans()
    out = recycling.lease(wanted.nbytes + offset)[offset:].view(wanted.dtype).reshape(wanted.shape)
    assert_same(fn(x, **arguments, out=out), wanted)
    forget_plans()


@pytest.mark.slow_except(dtype=["fp32"])
@pytest.mark.parametrize(
    ("fn", "dtype", "plane", "args", "kwargs"),
    [
        (tw.max_pool, "fp32", (4, 4), (3, 2, 1), {"return_indices": True}),
        (tw.min_pool, "int8", (2, 4, 5), (2,), {}),
        (tw.avg_pool, "bf16", (4, 4), (3, 1, 1), {}),
        (tw.adaptive_avg_pool, "fp16", (17,), (5,), {}),
    ],
)
@pytest.mark.parametrize("how", ["dense", "strided", "reversed"])
def test_tiny_planes_are_pooled_side_by_side(cpu, fn, dtype, plane, args, kwargs, how):
    x = disguise(sample((2, 139, *plane), dtype, special=0.05), how)
    assert "planes" in plan_of(fn, x, *args, **kwargs).program.launches[0].constants
    cpu.check(fn, x, *args, **kwargs)


@pytest.mark.slow
@pytest.mark.skipif("x86" not in llvm.get_process_triple(), reason="names x86 processors")
@pytest.mark.parametrize(
    ("name", "features", "more"),
    [
        ("haswell", "+avx,+avx2,+f16c,+fma", ",+avx512bw"),
        ("haswell", "+avx,+avx2,+f16c,+fma", ""),
        ("x86-64", "+sse2", ""),
    ],
)
@pytest.mark.sampled(2)
def test_every_vector_width_stays_inside_its_arrays(name, features, more, tmp_path):
    """SSE2's vectors are as wide as NEON's, and it has no instructions for halves."""
    where = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python("tests/vector_widths.py", features + more, **where) == "passed\n"


@pytest.mark.parametrize(("fn", "dtype", "args", "kwargs"), SAMPLES)
def test_kernels_compile_to_neon(fn, dtype, args, kwargs):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    launch = plan_of(fn, sample(SHAPE, dtype), *args, **kwargs).program.launches[0]
    module = ir.Module()
    module.triple = "aarch64-unknown-linux-gnu"
    entry.emit(module, "+neon", entry.spec_of(launch)).linkage = ""
    machine = llvm.Target.from_triple(module.triple).create_target_machine(features="+neon", opt=1)
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert any(lanes in assembly for lanes in (".4s", ".8h", ".16b"))
