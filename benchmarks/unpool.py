"""Max pooling and then unpooling on a GPU, as in SegNet, on drawn images. Prints JSON.

usage: unpool.py SEED
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from draw import Draw
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.core.device import Device
from tilewright.engine.measure import Method, measure, measure_copy, rotation

COUNT, LEAST_BYTES, MOST_BYTES = 12, 8 << 20, 256 << 20
METHOD = Method(warmup=3, repeat=20)


def images(seed: int) -> Iterator[Tensor]:
    """The two memory orders take turns."""
    draw = Draw(seed)
    for number in range(COUNT):
        dtype, shape = draw.choice([torch.float16, torch.bfloat16, torch.float32]), list[int]()
        while len(shape) != 4 or not LEAST_BYTES <= math.prod(shape) * dtype.itemsize <= MOST_BYTES:
            batch, channels, spatial = draw.images()
            shape = [batch, channels, *spatial]
        order = torch.channels_last if number % 2 else torch.contiguous_format
        yield torch.randn(shape, dtype=dtype, device="cuda").contiguous(memory_format=order)


def ours(index_dtype: str, x: Tensor) -> Tensor:
    return tw.max_unpool(*tw.max_pool(x, 2, return_indices=True, index_dtype=index_dtype), x.shape[2:])


def pytorch(x: Tensor) -> Tensor:
    return functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape)


def compare(x: Tensor, device: Device) -> dict[str, Any]:
    inputs = rotation(x, METHOD.copies(x.nbytes, device))

    def time_us(call: Callable[[Tensor], Tensor]) -> float:
        torch.testing.assert_close(call(x), pytorch(x), rtol=0, atol=0)
        return round(measure(call, inputs, x.nbytes, device, METHOD).seconds * 1e6, 2)

    def copy_us(bytes_per_window: int) -> float:
        moved = 2 * (x.nbytes + functional.max_pool2d(x, 2).numel() * bytes_per_window)
        return round(measure_copy(moved, device, METHOD).seconds * 1e6, 2)

    found = {"shape": list(x.shape), "dtype": str(x.dtype), "channels_last": not x.is_contiguous()}
    found |= {"pytorch_us": time_us(pytorch), "image_copy_us": copy_us(0)}
    for name, itemsize in (("int32", 4), ("int64", 8)):
        found[name] = {"time_us": time_us(partial(ours, name)), "copy_us": copy_us(x.itemsize + itemsize)}
    return found


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    device, seed = find_device("cuda"), int(sys.argv[1])
    header = {"format": "tilewright-unpool", "format_version": 1, "device": device.name, "seed": seed}
    results = [compare(x, device) for x in images(seed)]
    print(json.dumps({**header, "toolchain": toolchain(device), "results": results}, indent=1))
