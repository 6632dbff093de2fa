"""No instance asks for more shared memory than its GPU has."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, max_pool_gradient, problem_of, run_forked, sample

import tilewright as tw
from tilewright.backends.launch import prepare
from tilewright.backends.targets import max_shared_bytes, target
from tilewright.engine.build import kernel_folder
from tilewright.ops import OPS

LAST = {"layout": "channels_last"}
INDEXED = {"return_indices": True}
IN_FP64 = {"dtype": "fp64"}
IMAGES, MATRIX = (4, 64, 64, 64), (8192, 8192)
# Each takes 128 KiB: (target, instance, function, shape, dtype, arguments, options)
LARGE = [
    ("sm_86", "pool_doubling_v4_t1_c8192_g1_w16", tw.max_pool, (2, 9000, 64), "fp32", (1500, 1), LAST),
    ("sm_86", "pool_doubling_v1_t4_c2048_g4_w16", tw.avg_pool, IMAGES, "fp32", (2,), LAST),
    ("gfx942", "pool_global_v16_o64_t16_w16", tw.avg_pool, IMAGES, "int8", (64,), LAST),
    ("gfx942", "pool_boxes_v16_o64_t4x4_u1_w16", tw.avg_pool, IMAGES, "fp8_e4m3", (8,), LAST | IN_FP64),
    ("gfx942", "pool_tile_1024x16_1x16_16x1", tw.avg_pool, IMAGES, "int8", (8,), LAST),
    ("sm_86", "reduce_blockwise_v16_o32_t32_u1_w32", tw.reduce, MATRIX, "int8", ("sum", 0), {}),
    ("sm_86", "reduce_threadwise_v16_o1024_u1_w32", tw.reduce, MATRIX, "int8", ("sum", 0), {}),
]


def large_case(number):
    arch, name, fn, shape, dtype, arguments, options = LARGE[number]
    instance = tw.instance(name.partition("_")[0], name)
    return instance, problem_of(fn, shape, dtype, *arguments, **options), target(arch)


def wide_window(dtype, arch, window=1500, fn=tw.max_pool, **options):
    problem, device = problem_of(fn, (2, 9000, 64), dtype, window, 1, **LAST, **options), target(arch)
    return OPS["pool"].heuristic(problem, device), problem, device


def separable_gradient():
    problem = max_pool_gradient(batch=64, channels=64, spatial=[40, 40], window=7, stride=1, **LAST)
    return tw.instance("pool_backward", "pool_backward_separable_v2_t32x2_w4"), problem, target("sm_90")


def compiled_bytes(case):
    """What Triton gives the kernel of a case, which is an expression in this module. Or else the error."""
    code = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from test_shared_memory import *
from tilewright.backends.gpu.compile import compile_launch
instance, problem, device = {case}
try:
    print(compile_launch(instance.lower(problem, device).launches[0], device).metadata.shared)
except tw.UnsupportedError as error:
    print(error)
"""
    return run_forked("-c", code).strip()


@pytest.mark.parametrize("number", range(len(LARGE)))
def test_a_large_tile_objects_only_where_it_does_not_fit(number):
    instance, problem, device = large_case(number)
    wanted = f"it needs 131072 bytes of shared memory, and {device.arch} has {max_shared_bytes(device)}"
    assert instance.why_not(problem, device) == wanted
    assert instance.why_not(problem, target("sm_90" if device.sm else "gfx950")) is None


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(LARGE)))
@pytest.mark.sampled(2)
def test_the_estimate_is_what_triton_takes_and_compiling_refuses_it(number):
    assert f"needs 131072 bytes of shared memory, and {LARGE[number][0]} has" in compiled_bytes(
        f"large_case({number})"
    )


@pytest.mark.parametrize("arch", ["sm_61", "sm_75", "sm_89", "sm_90", "gfx942", "gfx1100"])
def test_wide_windows_still_double_on_every_gpu(arch):
    calls = [(tw.max_pool, {}), (tw.max_pool, INDEXED), (tw.avg_pool, {})]
    for dtype, window, (fn, options) in itertools.product(
        ["fp64", "fp32", "fp16", "int8"], [300, 700, 1500, 2048], calls
    ):
        instance, problem, device = wide_window(dtype, arch, window, fn, **options)
        assert (instance.variant, instance.why_not(problem, device)) == ("doubling", None)


def test_a_gpu_with_room_keeps_the_larger_tile():
    names = [wide_window("fp32", arch)[0].name for arch in ("sm_90", "sm_89")]
    assert names == ["pool_doubling_v4_t1_c8192_g1_w16", "pool_doubling_v4_t1_c4096_g1_w16"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "arch", "kib"), [("fp32", "sm_89", 64), ("fp32", "gfx942", 64), ("int32", "sm_90", 128)]
)
def test_a_window_of_1500_fits(dtype, arch, kib):
    assert compiled_bytes(f"wide_window({dtype!r}, {arch!r}, fn=tw.avg_pool)") == str(kib * 1024)


def test_a_stored_binary_that_is_too_large_is_not_launched(tilewright, monkeypatch):
    problems = [{"dtype": "fp32", "shape": [64, 64], "perm": [1, 0]}]
    Path("c.json").write_text(json.dumps({"variant": "tile", "problems": problems}))
    assert tilewright("build transpose --config c.json --working_path b --gpu_target sm_89").code == 0
    device, instance = target("sm_89"), tw.instance("transpose", "transpose_lds_64x64_2x2_pad")
    program = instance.lower(problem_of(tw.transpose, (64, 64), "fp32"), device)
    monkeypatch.setattr("tilewright.backends.gpu.support.max_shared_bytes", lambda device: 1000)
    refusal = pytest.raises(tw.UnsupportedError, match="bytes of shared memory, and sm_89 has 1000")
    with kernel_folder(Path("b"), device).in_use(), refusal:
        prepare(program, ("x", "y"), device, lambda: 0)


@pytest.mark.gpu
def test_the_limit_is_the_gpus_own(gpu):
    import torch

    properties = torch.cuda.get_device_properties(gpu.device.index)
    assert max_shared_bytes(gpu.device) == getattr(
        properties, "shared_memory_per_block_optin" if gpu.device.sm else "shared_memory_per_block"
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "int32"])
def test_a_window_of_1500_on_a_gpu(gpu, dtype):
    """Integers add in 64 bits, which is too much for the usual tile on any GPU."""
    x = sample((2, 9000, 64), dtype, special=0)
    x += (np.arange(9000) % 1777).astype(x.dtype)[:, None]
    for config in (None, wide_window(dtype, "sm_75", fn=tw.avg_pool)[0]):
        gpu.check(tw.avg_pool, x, 1500, 1, **LAST, config=config)


@pytest.mark.slow
def test_the_separable_gradient_stays_in_registers():
    assert compiled_bytes("separable_gradient()") == "0"
