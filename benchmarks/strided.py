"""Dense results against channel slices, and YOLO's SPPF block against PyTorch's. Prints JSON.

usage: strided.py [DEVICE [WORD]]    with WORD, only the cases that have it in their name

A GPU's times are its kernels' own, on cold data. A CPU's are the best of many interleaved calls.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.backends.gpu.timing import device_times, trace
from tilewright.core.device import Device

Step = Callable[[], object]
ORDERS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
GPU_ROUNDS, CPU_ROUNDS = 7, 25
GPU_BATCH, CPU_BATCH = 64, 8
# name: (function, one image's shape, arguments, options)
POOLS = {
    "max 2x2": (tw.max_pool, (128, 112, 112), (2,), {}),
    "max 3x3 s2": (tw.max_pool, (128, 112, 112), (3, 2, 1), {}),
    "max 3x3 s2 indices": (tw.max_pool, (128, 56, 56), (3, 2, 1), {"return_indices": True}),
    "avg 3x3 s1": (tw.avg_pool, (128, 56, 56), (3, 1, 1), {}),
    "max 5x5 s1": (tw.max_pool, (256, 40, 40), (5, 1, 2), {}),
    "max 13x13 s1": (tw.max_pool, (256, 40, 40), (13, 1, 6), {}),
    "avg global": (tw.avg_pool, (2048, 14, 14), (14,), {}),
}
# name: (one image's shape, permutation, the result's channel axis)
TRANSPOSES = {
    "NCHW to NHWC": ((128, 56, 56), (0, 2, 3, 1), 3),
    "NHWC to NCHW": ((56, 56, 128), (0, 3, 1, 2), 1),
    "NHWC to NCHW 7x7": ((7, 7, 2048), (0, 3, 1, 2), 1),
}


def best_us(steps: dict[str, Step], device: Device) -> dict[str, float]:
    for step in steps.values():
        step()
    if device.kind == "gpu":
        return kernels_us(steps, device)
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(CPU_ROUNDS):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            samples[name].append(time.perf_counter() - start)
    return {name: round(min(times) * 1e6, 1) for name, times in samples.items()}


def kernels_us(steps: dict[str, Step], device: Device) -> dict[str, float]:
    """The median time of each step's kernels. A large read empties the cache before each."""
    flush = torch.ones(device.cache_bytes, dtype=torch.int32, device=str(device)).max
    flush()
    flush_kernels = len(trace(flush))

    def rounds(step: Step) -> None:
        for _ in range(GPU_ROUNDS):
            flush()
            step()

    times = {}
    for name, step in steps.items():
        seconds = device_times(partial(rounds, step), GPU_ROUNDS, flush_kernels)
        times[name] = round(statistics.median(seconds) * 1e6, 1)
    return times


def random(shape: Sequence[int], device: Device) -> torch.Tensor:
    if device.kind == "gpu":
        return torch.randn(GPU_BATCH, *shape, dtype=torch.float16, device=str(device))
    return torch.randn(CPU_BATCH, *shape)


def channel_slice(dense: torch.Tensor, axis: int) -> torch.Tensor:
    """The same values, as the second quarter of an array with four times the channels."""
    return torch.cat([dense] * 4, axis).chunk(4, axis)[1]


def compare(
    fn: Callable[..., Any], x: torch.Tensor, axes: tuple[int, int], device: Device, *args: Any, **kwargs: Any
) -> dict[str, Any]:
    """`axes` are the channel axes of the input and of the result."""
    dense = fn(x, *args, **kwargs)
    if isinstance(dense, tuple):
        dense = tuple(map(torch.zeros_like, dense))  # from the same allocator as the slices
        sliced: Any = tuple(channel_slice(each, axes[1]) for each in dense)
    else:
        dense = torch.zeros_like(dense)
        sliced = channel_slice(dense, axes[1])
    calls = {
        "dense": (x, dense),
        "sliced_out": (x, sliced),
        "both_sliced": (channel_slice(x, axes[0]), sliced),
    }
    plans = {name: tw.explain(fn, x, *args, **kwargs, out=out) for name, (x, out) in calls.items()}
    times = best_us(
        {name: partial(fn, x, *args, **kwargs, out=out) for name, (x, out) in calls.items()}, device
    )
    torch.testing.assert_close(sliced, dense)
    return {
        "instances": list(dict.fromkeys(plan.instance.name for plan in plans.values())),
        "copies": sum(len(plan.copies) for plan in plans.values()),
        "us": times,
        "speed": {name: round(times["dense"] / times[name], 3) for name in ("sliced_out", "both_sliced")},
    }


def sppf(x: torch.Tensor, device: Device) -> dict[str, Any]:
    """Three 5x5 pools, concatenated with their input. `in_place` finds that input in the first slice."""
    block = torch.cat([x] * 4, 1)
    parts = block.chunk(4, 1)

    def with_cat(pool: Callable[..., torch.Tensor]) -> torch.Tensor:
        levels = [x]
        for _ in range(3):
            levels.append(pool(levels[-1], 5, 1, 2))
        return torch.cat(levels, 1)

    def in_place() -> None:
        for level in range(3):
            tw.max_pool(parts[level], 5, 1, 2, out=parts[level + 1])

    def with_first_copy() -> None:
        parts[0].copy_(x)
        in_place()

    steps: dict[str, Step] = {
        "pytorch": partial(with_cat, functional.max_pool2d),
        "with_cat": partial(with_cat, tw.max_pool),
        "with_first_copy": with_first_copy,
        "in_place": in_place,
    }
    record = {"us": best_us(steps, device)}
    torch.testing.assert_close(block, with_cat(functional.max_pool2d))
    return record


def results(device: Device, word: str) -> Iterator[dict[str, Any]]:
    for order, memory_format in ORDERS.items():
        for name, (fn, shape, arguments, options) in POOLS.items():
            if word in (case := f"{name} {order}"):
                x = random(shape, device).contiguous(memory_format=memory_format)
                yield {"case": case, **compare(fn, x, (1, 1), device, *arguments, **options)}
        if word in (case := f"SPPF {order}"):
            x = random((256, 20, 20), device).contiguous(memory_format=memory_format)
            yield {"case": case, **sppf(x, device)}
    for name, (shape, perm, axis) in TRANSPOSES.items():
        if word in name:
            yield {
                "case": name,
                **compare(tw.transpose, random(shape, device), (perm[axis], axis), device, perm),
            }


def main(name: str = "auto", word: str = "") -> dict[str, Any]:
    device = find_device(name)
    torch.manual_seed(0)
    header = {"format": "tilewright-strided", "format_version": 1, "device": device.name}
    return {**header, "toolchain": toolchain(device), "results": list(results(device, word))}


if __name__ == "__main__":
    if len(sys.argv) > 3:
        sys.exit(__doc__)
    print(json.dumps(main(*sys.argv[1:]), indent=1))
