"""Compile every GPU variant for one target, and print what came out as JSON.

    python tests/cross_compile.py TARGET [INSTANCE ...]

It runs as a script, because a process that interprets Triton kernels cannot also compile them.
"""

import json
import re
import sys

from pool_calls import backward_of_winners
from support import problem_of

import tilewright as tw
from tilewright.backends.gpu.compile import compile_launch
from tilewright.backends.targets import target
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS

LAST = {"layout": "channels_last"}
INDEXED = {"return_indices": True}
TAPS = {"indices": "int8", "index_mode": "window"}
SKIPS = {"propagate_nan": False, "dtype": "fp32"}
BACK = "pool_backward"
IMAGES = (8, 32, 32, 32)
# (op, instance, function, shape, dtype, arguments, options)
CASES = [
    ("pool", "pool_pixels_v8_t1x2x2_g16_w4", tw.max_pool, IMAGES, "fp16", (3, 2, 1), LAST),
    ("pool", "pool_pixels_v16_t1x1x1_g16_w4", tw.avg_pool, IMAGES, "fp8_e4m3", (2,), LAST),
    ("pool", "pool_rows_v8_t1x2x4_w4", tw.avg_pool, IMAGES, "uint8", (2,), {"rounding": "nearest"}),
    ("pool", "pool_rows_v8_t1x1x4_w4", tw.min_pool, IMAGES, "bf16", (2,), INDEXED),
    ("pool", "pool_marching_pixels_v8_t1x1x1_s8_g16_w4", tw.max_pool, (2, *IMAGES), "bf16", (2, 1), LAST),
    ("pool", "pool_marching_rows_v4_t1x1x4_s8_w4", tw.avg_pool, (2, *IMAGES), "fp16", ((2, 1, 1), 1), SKIPS),
    ("pool", "pool_doubling_v1_t2_c256_g1_w4", tw.max_pool, IMAGES, "fp8_e5m2fnuz", (9, 1, 4), {}),
    ("pool", "pool_global_v8_o1_t256_w4", tw.max_pool, (1, 2, 512, 512), "int16", (512,), INDEXED),
    ("pool", "pool_boxes_v8_o16_t2x4_u4_w4", tw.adaptive_max_pool, IMAGES, "bf16", (3,), LAST | INDEXED),
    ("pool", "pool_by_reduce", tw.avg_pool, IMAGES, "fp16", (32,), {}),
    ("pool", "pool_tile_128x1_1x1_2x1", tw.avg_pool, IMAGES, "fp64", (2,), LAST),
    ("pool", "pool_pixels_v4_t1x1x1_g16_w4", tw.adaptive_max_pool, IMAGES, "bf16", (20,), LAST | INDEXED),
    ("pool", "pool_rows_v1_t1x1x1_w4", tw.lp_pool, IMAGES, "fp16", (5.5, 2), {}),
    (
        BACK,
        f"{BACK}_pixels_v8_t1x1x1_g16_w4",
        tw.pool_backward,
        IMAGES,
        "bf16",
        ("max", 64, 3, 2, 1),
        LAST | TAPS,
    ),
    (
        BACK,
        f"{BACK}_rows_v8_t1x1x4_w4",
        tw.pool_backward,
        IMAGES,
        "fp16",
        ("avg", 64, 2),
        {"ceil_mode": True},
    ),
    (BACK, f"{BACK}_separable_v4_t32x4_w4", backward_of_winners, IMAGES, "fp32", ("max", 32, 3, 1, 1), TAPS),
    (BACK, f"{BACK}_columns_v8_t16_w4", tw.pool_backward, IMAGES, "bf16", ("avg", 50), LAST),
    (BACK, f"{BACK}_global_v8_w4", tw.pool_backward, (8, 32, 1, 1), "fp16", ("max", 7), TAPS),
    (BACK, f"{BACK}_by_forward", tw.pool_backward, IMAGES, "fp32", ("avg", 33, 2, 1), {}),
    (BACK, f"{BACK}_direct_v1_r4_w4", tw.pool_backward, IMAGES, "fp64", ("avg", 50), {}),
    ("unpool", "unpool_owners_b512_w4", tw.max_unpool, IMAGES, "fp16", ("int64", 64), {}),
    ("unpool", "unpool_cells_v8_w4", tw.max_unpool, IMAGES, "fp16", ("int64", 64), {}),
    ("transpose", "transpose_universal_64x64_1x1_pad", tw.transpose, (256, 256), "fp16", (), {}),
    ("transpose", "transpose_lds_64x64_1x1_pad", tw.transpose, (256, 256), "fp16", (), {}),
    ("transpose", "transpose_direct_l4_w4", tw.transpose, IMAGES, "fp64", ((0, 2, 1, 3),), {}),
    ("transpose", "transpose_thin_v16_l1_w4", tw.transpose, (4096, 3), "uint8", (), {}),
    ("transpose", "transpose_packed_n2048_b1_w4", tw.transpose, (4096, 49), "fp16", (), {}),
    ("reduce", "reduce_threadwise_v16_o128_u4_w4", tw.argmax, IMAGES, "bf16", (1,), {}),
    ("reduce", "reduce_blockwise_v16_o1_t128_u4_w4", tw.reduce, IMAGES, "int4", ("avg", (0, 2, 3)), {}),
    ("reduce", "reduce_split_v16_o8_t16_u4_p8_w4", tw.reduce, (4096, 64), "fp32", ("logsumexp", 0), {}),
    ("reduce", "reduce_spans_r64_n64_w4", tw.reduce, (4096, 49), "fp8_e4m3", ("norm2", 1), {}),
    ("reduce", "reduce_split_v4_o32_t8_u4_p2_w8", tw.reduce, (4096, 128), "fp32", (("mean", "var"), 0), {}),
    (
        "reduce",
        "reduce_blockwise_v8_o4_t32_u2_w4",
        tw.reduce,
        (64, 4096),
        "bf16",
        (("min", "std", "any"), 1),
        {"propagate_nan": False},
    ),
    ("reduce", "reduce_tile_16x128_2x2_8x64_1x8", tw.reduce, IMAGES, "fp16", ("avg", (2, 3)), {}),
    # Tiles too small for the instructions that take several elements at once.
    ("pool", "pool_boxes_v1_o1_t4x32_u8_w4", tw.max_pool, IMAGES, "fp8_e4m3fnuz", (30,), {}),
    ("reduce", "reduce_threadwise_v1_o1_u1_w1", tw.reduce, (5, 7), "fp8_e5m2fnuz", ("max", 0), {}),
]
# The filters' instances, and their workload entries. The first one's second launch takes scans.
FILTERS = {
    "filter_separable_t2x4_l4_f1_w4": {"op": "mean", "dtype": "fp32", "shape": [512, 512], "size": [301, 3]},
    "filter_footprint_r2_w4": {"op": "max", "dtype": "bf16", "shape": [64, 64], "radius": 2},
}
# The norms' instances, by their names after the op's, and what their workload entries add to NORM.
NORM = {
    "op": "batch",
    "dtype": "bf16",
    "layout": "channels_first",
    "batch": 8,
    "channels": 64,
    "spatial": [16, 16],
}
NORMS = {
    "columns_l8_u4_r4_w4": {"op": "group", "groups": 8, "activation": "silu", **LAST},
    "planes_u4_r8_n2_w4": {"dtype": "fp64", "activation": "silu"},
    "channels_u4_w16": {"parameter_dtype": "fp32", "activation": "relu"},
    "registers_w4": {"dtype": "fp16"},
}


def describe(instance, problem, device):
    assert instance.why_not(problem, device) is None, instance.why_not(problem, device)
    kernels = [compile_launch(launch, device) for launch in instance.lower(problem, device).launches]
    text = kernels[0].asm["ptx" if device.sm else "amdgcn"]
    wide = r"{}\.global\S*\.(v4\.b32|v2\.b64)" if device.sm else r"(global|buffer)_{}_(dwordx4|b128)"
    return {
        "variant": instance.variant,
        "binary_bytes": min(len(kernel.asm["cubin" if device.sm else "hsaco"]) for kernel in kernels),
        "shared_bytes": kernels[0].metadata.shared,
        "wide_loads": bool(re.search(wide.format("ld" if device.sm else "load"), text)),
        "wide_stores": bool(re.search(wide.format("st" if device.sm else "store"), text)),
    }


if __name__ == "__main__":
    arch, *only = sys.argv[1:]
    found = {}
    for op, name, fn, shape, dtype, arguments, options in CASES:
        if only and name not in only:
            continue
        problem = problem_of(fn, shape, dtype, *arguments, **options)
        found[name] = {"op": op, **describe(tw.instance(op, name), problem, target(arch))}
    for op in ("norm", "norm_backward"):
        for name, entry in ((f"{op}_{rest}", NORM | own) for rest, own in NORMS.items()):
            if name in only or not only:
                problem = make_workload(OPS[op], entry).problem
                found[name] = {"op": op, **describe(tw.instance(op, name), problem, target(arch))}
    for name, entry in FILTERS.items():
        if name in only or not only:
            problem = make_workload(OPS["filter"], entry).problem
            found[name] = {"op": "filter", **describe(tw.instance("filter", name), problem, target(arch))}
    print(json.dumps(found))
