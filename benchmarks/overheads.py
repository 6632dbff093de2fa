"""What a call costs on a GPU beside its kernel, and whether cold timing is cold. Prints a JSON record."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.nn import functional

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.backends.gpu.compile import binary_count
from tilewright.engine.measure import Method, measure, rotation

Call = Callable[[torch.Tensor], Any]

# name: (ours, PyTorch's)
CALLS: dict[str, tuple[Call, Call]] = {
    "max_pool 3x3": (lambda x: tw.max_pool(x, 3, 2, 1), lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "max_pool with indices": (
        lambda x: tw.max_pool(x, 3, 2, 1, return_indices=True),
        lambda x: functional.max_pool2d(x, 3, 2, 1, return_indices=True),
    ),
    "avg_pool 3x3": (lambda x: tw.avg_pool(x, 3, 1, 1), lambda x: functional.avg_pool2d(x, 3, 1, 1)),
    "max_pool 31x31": (lambda x: tw.max_pool(x, 31, 1, 15), lambda x: functional.max_pool2d(x, 31, 1, 15)),
    "transpose": (lambda x: tw.transpose(x, (0, 2, 3, 1)), lambda x: x.permute(0, 2, 3, 1).contiguous()),
    "reduce, image mean": (lambda x: tw.reduce(x, "avg", (2, 3)), lambda x: x.mean((2, 3))),
    "reduce, channel mean": (lambda x: tw.reduce(x, "avg", (0, 2, 3)), lambda x: x.mean((0, 2, 3))),
    "argmax": (lambda x: tw.argmax(x, 1), lambda x: x.argmax(1)),
}
FORMATS = {"channels_first": torch.contiguous_format, "channels_last": torch.channels_last}


def images(*shape: int, order: str = "channels_first") -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float16, device="cuda", memory_format=FORMATS[order])


def host_times(calls: tuple[Call, Call]) -> dict[str, float]:
    """Microseconds to queue a call on an input so small that the GPU never holds the host up."""
    x, samples = images(2, 16, 8, 8), ([], [])
    for _ in range(21):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call(x)
            times.append((time.perf_counter() - start) / 200 * 1e6)
    ours, theirs = (round(statistics.median(times), 2) for times in samples)
    return {"host_us": ours, "pytorch_host_us": theirs}


def compile_costs(name: str, order: str) -> dict[str, float]:
    """The first call of a process, which also imports Triton; then 100 more sizes."""
    call, x = CALLS[name][0], images(64, 64, 56, 56, order=order)
    torch.cuda.synchronize()
    start = time.perf_counter()
    call(x)
    torch.cuda.synchronize()
    seconds, draw = time.perf_counter() - start, random.Random(0).randint
    for _ in range(100):
        call(images(draw(1, 64), 64, draw(7, 300), draw(7, 300), order=order))
    return {"first_call_s": round(seconds, 2), "kernels": binary_count()}


def in_new_process(name: str, order: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        return json.loads(subprocess.check_output([sys.executable, __file__, name, order], env=environment))


def cold_and_warm() -> dict[str, float]:
    x, device, times = images(8, 64, 128, 128), find_device("cuda"), {}
    methods = {
        "rotated": Method(flush_cache=False),
        "flushed": Method(rotating_count=1),
        "warm": Method(flush_cache=False, rotating_count=1),
    }
    for label, method in methods.items():
        inputs = rotation(x, method.copies(x.nbytes, device))
        timing = measure(lambda x: tw.max_pool(x, 2), inputs, x.nbytes, device, method)
        times[f"{label}_us"] = round(timing.seconds * 1e6, 2)
    return {"input_bytes": x.nbytes, **times}


def main() -> dict[str, Any]:
    calls: dict[str, dict[str, Any]] = {name: host_times(pair) for name, pair in CALLS.items()}
    jobs = [(name, order) for name in CALLS for order in FORMATS]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        for (name, order), costs in zip(jobs, pool.map(lambda job: in_new_process(*job), jobs), strict=True):
            calls[name][order] = costs
    device = find_device("cuda")
    header = {"format": "tilewright-overheads", "format_version": 1, "device": device.name}
    return {**header, "toolchain": toolchain(device), "calls": calls, "cache": cold_and_warm()}


if __name__ == "__main__":
    print(json.dumps(compile_costs(*sys.argv[1:]) if sys.argv[1:] else main(), indent=1))
