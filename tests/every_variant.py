"""Run each GPU variant on shapes that leave its last tile part empty. compute-sanitizer watches this."""

import torch
from filter_calls import disk
from norm_calls import norm_backward
from pool_calls import backward_of_winners

import tilewright as tw
from tilewright.api.filter import window_filter
from tilewright.ops import OPS

LAST = {"layout": "channels_last"}
INDEXED = {"return_indices": True}
TAPS = {"indices": True, "index_mode": "window"}
BACK = "pool_backward"
# (op, instance, function, shape, arguments, options)
CALLS = [
    ("pool", "pool_pixels_v8_t1x2x2_g16_w4", tw.max_pool, (3, 9, 9, 24), (3, 2, 1), LAST),
    ("pool", "pool_rows_v8_t1x2x4_w4", tw.max_pool, (3, 5, 9, 24), (3, 2, 1), INDEXED),
    ("pool", "pool_rows_v8_t1x2x4_w4", tw.max_pool, (3, 5, 399, 408), (2,), {}),  # large enough to prefetch
    ("pool", "pool_rows_v8_t1x2x8_w4", tw.avg_pool, (3, 9, 24, 3), (3, 1, 1), LAST),
    ("pool", "pool_marching_pixels_v2_t4x1x4_s2_g32_w4", tw.max_pool, (3, 19, 9, 6), (7, 1, 3), LAST),
    ("pool", "pool_doubling_v1_t4_c256_g1_w4", tw.max_pool, (3, 5, 19, 19), (9, 1, 4), INDEXED),
    ("pool", "pool_marching_pixels_v8_t1x2x2_s4_g16_w4", tw.max_pool, (2, 7, 5, 5, 24), (3, 1, 1), LAST),
    ("pool", "pool_marching_rows_v4_t2x2x4_s2_w4", tw.max_pool, (2, 3, 7, 5, 12), (3, 1, 1), INDEXED),
    ("pool", "pool_doubling_v1_t4_c256_g1_w4", tw.avg_pool, (3, 5, 19, 19), (9, 1, 4), {}),
    ("pool", "pool_global_v4_o1_t32_w1", tw.max_pool, (1, 3, 70, 70), (70,), INDEXED),
    ("pool", "pool_boxes_v8_o16_t2x4_u4_w4", tw.adaptive_max_pool, (3, 19, 19, 24), (4,), LAST | INDEXED),
    ("pool", "pool_boxes_v1_o32_t1x4_u8_w4", tw.avg_pool, (3, 5, 19, 19), (9, 7, 4), {}),
    ("pool", "pool_by_reduce", tw.avg_pool, (3, 5, 7, 7), (7,), {}),
    ("pool", "pool_tile_32x8_1x4_1x1", tw.min_pool, (3, 9, 9, 3), (5, 2, 3), LAST),
    ("pool", "pool_pixels_v4_t1x1x1_g16_w4", tw.adaptive_max_pool, (3, 9, 9, 24), (6,), LAST | INDEXED),
    ("pool", "pool_tile_32x8_1x4_1x1", tw.adaptive_avg_pool, (3, 9, 9, 3), (6,), LAST),
    (
        BACK,
        f"{BACK}_pixels_v8_t1x2x2_g16_w4",
        tw.pool_backward,
        (3, 5, 5, 24),
        ("max", 9, 3, 2, 1),
        LAST | TAPS,
    ),
    (BACK, f"{BACK}_rows_v8_t1x2x4_w4", tw.pool_backward, (3, 5, 5, 12), ("max", (9, 24), 3, 2, 1), TAPS),
    (
        BACK,
        f"{BACK}_rows_v4_t1x2x4_w4",
        tw.pool_backward,
        (3, 9, 8, 3),
        ("max", (9, 8), 3, 1, 1),
        LAST | TAPS,
    ),
    (BACK, f"{BACK}_separable_v2_t4x4_w4", backward_of_winners, (3, 5, 9, 6), ("max", (9, 6), 5, 1, 2), TAPS),
    (BACK, f"{BACK}_columns_v2_t4_w4", tw.pool_backward, (3, 5, 2, 3), ("max", (9, 14), 4), TAPS),
    (BACK, f"{BACK}_columns_v8_t4_w4", tw.pool_backward, (3, 5, 5, 8), ("avg", 13), LAST),
    (BACK, f"{BACK}_global_v8_w4", tw.pool_backward, (3, 8, 1, 1), ("max", 7), TAPS),
    (BACK, f"{BACK}_by_forward", tw.pool_backward, (3, 5, 7, 7), ("avg", 9, 3, 1), {}),
    (BACK, f"{BACK}_direct_v1_r4_w4", tw.pool_backward, (3, 5, 7, 7), ("avg", 19), {}),
    ("unpool", "unpool_owners_b512_w4", tw.max_unpool, (3, 5, 7, 7), (), {"indices": True, "output_size": 3}),
    (
        "unpool",
        "unpool_cells_v8_w4",
        tw.max_unpool,
        (3, 5, 3, 4),
        (),
        {"indices": True, "output_size": (7, 8)},
    ),
    ("transpose", "transpose_lds_64x64_2x2_pad", tw.transpose, (3, 72, 37), ((0, 2, 1),), {}),
    ("transpose", "transpose_lds_128x32_4x2_pad", tw.transpose, (7, 23, 5, 9), ((3, 2, 1, 0),), {}),
    ("transpose", "transpose_universal_64x64_1x1_pad", tw.transpose, (3, 72, 40), ((0, 2, 1),), {}),
    ("transpose", "transpose_direct_l4_w4", tw.transpose, (3, 7, 40), ((1, 0, 2),), {}),
    ("transpose", "transpose_thin_v16_l1_w4", tw.transpose, (5, 40, 3), ((0, 2, 1),), {}),
    ("transpose", "transpose_packed_n2048_b3_w4", tw.transpose, (3, 200, 49), ((0, 2, 1),), {}),
    ("reduce", "reduce_threadwise_v16_o128_u4_w4", tw.argmax, (3, 21, 40), (1,), {}),
    ("reduce", "reduce_blockwise_v16_o4_t32_u4_w4", tw.reduce, (3, 5, 72), ("avg", (0, 2)), {}),
    ("reduce", "reduce_split_v16_o8_t16_u4_p8_w4", tw.reduce, (700, 24), ("logsumexp", 0), {}),
    ("reduce", "reduce_split_v4_o8_t16_u4_p8_w4", tw.reduce, (700, 24), (("mean", "var", "any"), 0), {}),
    ("reduce", "reduce_spans_r64_n64_w4", tw.reduce, (72, 49), ("max", 1), INDEXED),
    ("reduce", "reduce_tile_128x128_4x1_32x128_8x8", tw.reduce, (130, 9, 72), ("avg", (1, 2)), {}),
    ("filter", "filter_separable_t4x8_l8_f32_w4", window_filter, (3, 19, 40), ("max", (1, 7, 5)), {}),
    ("filter", "filter_separable_t4x4_l4_f32_w4", window_filter, (19, 21, 3), ("mean", (3, 3, 1)), {}),
    ("filter", "filter_separable_t2x4_l4_f32_w4", window_filter, (75, 301), ("mean", (51, 201)), {}),
    ("filter", "filter_footprint_r2_w4", window_filter, (19, 21), ("min", None, disk(3).tolist()), {}),
]
# (the instance's name after the op's, shape, groups, options). Each also runs its gradient.
NORMS = [
    ("columns_l8_u4_r4_w4", (3, 19, 19, 24), None, LAST),
    ("columns_l8_u4_r4_w4", (3, 19, 19, 24), 4, LAST),
    ("columns_l8_u4_r4_w4", (37, 8, 7, 7), None, {}),
    ("planes_u4_r8_n2_w4", (5, 3, 38, 36), None, {}),
    ("planes_u4_r8_n2_w4", (5, 6, 9, 7), 2, {}),
    ("channels_u4_w16", (5, 3, 38, 36), None, {}),
    ("registers_w4", (5, 3, 6, 6), None, {}),
    ("registers_w4", (3, 5, 5, 24), None, LAST),
    ("registers_w4", (3, 6, 5, 5), 2, {}),
    ("registers_w4", (3, 5, 5, 24), 4, LAST),
]


def run_norm(name, shape, groups, options):
    x = torch.randn(shape).half().cuda()
    channels = shape[-1] if options else shape[1]
    mean, variance, weight, bias = (torch.ones(channels).cuda() for _ in range(4))
    if groups is None:
        tw.batch_norm(x, mean, variance, weight, bias, training=True, **options, config=f"norm_{name}")
        tw.batch_norm(x, mean, variance, weight, bias, **options)
    else:
        tw.group_norm(x, groups, weight, bias, **options, config=f"norm_{name}")
        mean = torch.ones(shape[0], groups).cuda()
    saved = {"mean": mean, "rstd": mean, "groups": groups}
    norm_backward(x, x, weight, bias, **saved, **options, config=f"norm_backward_{name}")


if __name__ == "__main__":
    for _, name, fn, shape, arguments, options in CALLS:
        # Some of these indices are out of range, which must not take a kernel out of its arrays.
        indices = {"indices": torch.randint(-3, 12, shape).char().cuda()} if "indices" in options else {}
        fn(torch.randn(shape).half().cuda(), *arguments, **options | indices, config=name)
    for each in NORMS:
        run_norm(*each)
    torch.cuda.synchronize()
    variants = {variant for op in OPS.values() for variant in op.variants if variant.backend == "gpu"}
    ran = [(op, name) for op, name, *_ in CALLS]
    ran += [(op, f"{op}_{name}") for op in ("norm", "norm_backward") for name, *_ in NORMS]
    assert {type(tw.instance(op, name)) for op, name in ran} == variants
    print("ran every variant")
