"""The shapes and instances of Composable Kernel's batched transpose test."""

import math

import pytest
import torch

import tilewright as tw

# (N, C, H, W, the input's layout)
SHAPES = [
    (1, 32, 1, 32, "NCHW"),
    (1, 64, 1, 64, "NCHW"),
    (1, 32, 1, 64, "NCHW"),
    (1, 64, 1, 32, "NCHW"),
    (2, 12, 1, 32, "NHWC"),
    (3, 1334, 1, 37, "NHWC"),
    (4, 27, 1, 32, "NCHW"),
    (5, 1234, 1, 12, "NCHW"),
    (1, 1, 1, 1, "NCHW"),
    (1, 1, 1, 1, "NHWC"),
    (17, 1024, 64, 64, "NCHW"),
    (17, 1024, 64, 64, "NHWC"),
    (16, 64, 32, 128, "NCHW"),
    (16, 64, 128, 32, "NHWC"),
    (1, 2048, 1, 1, "NCHW"),
    (1, 2048, 1, 1, "NHWC"),
    (1, 1, 1024, 1024, "NCHW"),
    (1, 1, 1024, 1024, "NHWC"),
    (8, 16, 8, 16, "NCHW"),
    (8, 16, 8, 16, "NHWC"),
    (1, 64, 1, 1024, "NCHW"),
    (1, 64, 1024, 1, "NHWC"),
]
_BOTH = ["64x64_1x1_nopad", "64x64_2x2_nopad", "128x128_2x2_nopad", "32x64_1x1_nopad", "64x32_1x1_nopad"]
INSTANCES = [
    *(
        (torch.float16, f"{line}_{tile}")
        for tile in ["64x64_1x1_pad", *_BOTH]
        for line in ("universal", "lds")
    ),
    (torch.float8_e4m3fn, "universal_64x64_1x1_pad"),
    (torch.float8_e4m3fn, "lds_64x64_1x1_pad"),
    (torch.float32, "universal_64x64_1x1_pad"),
    (torch.float8_e4m3fn, "universal_256x32_2x2_nopad"),
]
_MAX_INTERPRETED = 4096  # elements


@pytest.mark.parametrize(("dtype", "name"), INSTANCES, ids=str)
def test_matrix(gpu, dtype, name):
    instance, where = (
        tw.instance("transpose", f"transpose_{name}"),
        "cuda" if gpu.device.kind == "gpu" else "cpu",
    )
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[dtype.itemsize]
    assert (len(SHAPES), len(INSTANCES)) == (22, 16)
    for n, c, h, w, src in SHAPES:
        shape, dst, perm = (
            ((n, c, h, w), "NHWC", (0, 2, 3, 1)) if src == "NCHW" else ((n, h, w, c), "NCHW", (0, 3, 1, 2))
        )
        height, width = (c, h * w) if src == "NCHW" else (h * w, c)
        x = torch.empty(shape, dtype=bits, device=where)
        if not instance.pad_m and (height % instance.block_m or width % instance.block_n):
            with pytest.raises(
                tw.UnsupportedError, match=r"pad_[mn] is off, and block_[mn] = \d+ does not divide"
            ):
                tw.convert_layout(x.view(dtype), src, dst, config=instance)
        elif where == "cuda" or math.prod(shape) <= _MAX_INTERPRETED:
            wanted = x.random_(torch.iinfo(bits).min, None).permute(perm).contiguous()
            out = ~wanted
            tw.convert_layout(x.view(dtype), src, dst, out=out.view(dtype), config=instance)
            assert torch.equal(out, wanted), shape
