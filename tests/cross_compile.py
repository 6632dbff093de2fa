"""Compile every GPU variant for one target, and print what came out as JSON.

It runs as a script, because a process that interprets Triton kernels cannot also compile them.
"""

import json
import re
import sys

from support import problem_of

import tilewright as tw
from tilewright.backends.gpu.compile import compile_launch
from tilewright.core.device import target

LAST = {"layout": "channels_last"}
INDEXED = {"return_indices": True}
IMAGES = (8, 32, 32, 32)
# (op, instance, function, shape, dtype, arguments, options)
CASES = [
    ("pool", "pool_pixels_v8_t1x2x2_g16_w4", tw.max_pool, IMAGES, "fp16", (3, 2, 1), LAST),
    ("pool", "pool_pixels_v16_t1x1x1_g16_w4", tw.avg_pool, IMAGES, "fp8_e4m3", (2,), LAST),
    ("pool", "pool_rows_v8_t1x1x4_w4", tw.min_pool, IMAGES, "bf16", (2,), INDEXED),
    ("pool", "pool_doubling_v1_t2_c256_g1_w4", tw.max_pool, IMAGES, "fp8_e5m2fnuz", (9, 1, 4), {}),
    ("pool", "pool_global_v8_o1_t256_w4", tw.max_pool, (1, 2, 512, 512), "int16", (512,), INDEXED),
    ("pool", "pool_tile_128x1_1x1_2x1", tw.avg_pool, IMAGES, "fp64", (2,), LAST),
]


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
    found = {}
    for op, name, fn, shape, dtype, arguments, options in CASES:
        problem = problem_of(fn, shape, dtype, *arguments, **options)
        found[name] = {"op": op, **describe(tw.instance(op, name), problem, target(sys.argv[1]))}
    print(json.dumps(found))
