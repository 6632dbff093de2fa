"""Run each GPU variant on shapes that leave its last tile part empty. compute-sanitizer watches this."""

import torch

import tilewright as tw
from tilewright.ops import OPS

LAST = {"layout": "channels_last"}
INDEXED = {"return_indices": True}
# (op, instance, function, shape, arguments, options)
CALLS = [
    ("pool", "pool_pixels_v8_t1x2x2_g16_w4", tw.max_pool, (3, 9, 9, 24), (3, 2, 1), LAST),
    ("pool", "pool_rows_v8_t1x2x4_w4", tw.max_pool, (3, 5, 9, 24), (3, 2, 1), INDEXED),
    ("pool", "pool_doubling_v1_t4_c256_g1_w4", tw.avg_pool, (3, 5, 19, 19), (9, 1, 4), {}),
    ("pool", "pool_global_v4_o1_t32_w1", tw.max_pool, (1, 3, 70, 70), (70,), INDEXED),
    ("pool", "pool_tile_32x8_1x4_1x1", tw.min_pool, (3, 9, 9, 3), (5, 2, 3), LAST),
]

if __name__ == "__main__":
    for _, name, fn, shape, arguments, options in CALLS:
        fn(torch.randn(shape).half().cuda(), *arguments, **options, config=name)
    torch.cuda.synchronize()
    variants = {variant for op in OPS.values() for variant in op.variants if variant.backend == "gpu"}
    assert {type(tw.instance(op, name)) for op, name, *_ in CALLS} == variants
    print("ran every variant")
