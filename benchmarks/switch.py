"""What `tw.torch.enable()` costs: host time per call, first steps, compiling and memory. Prints JSON.

usage: switch.py cuda|cpu [host] [first-steps] [compiling] [memory]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.core.device import Device
from tilewright.runtime.native.build import load
from tilewright.torch.model_bench import switch, time_step
from tilewright.torch.model_cases import MODELS, SURVEY, Case, make_step

ROUNDS, REPEATS, SHAPES = 41, 100, 100_000
CHAIN = 50  # pools for each backward pass, whose own start would otherwise be most of the time


def calls(device: Device) -> dict[str, tuple[Callable[[], object], bool]]:
    """name: (the call, whether it is taken). The tensors are so small that only the host's time counts."""
    x = torch.rand(2, 16, 8, 8, device=str(device))
    leaf, dy, target = x.clone().requires_grad_(), torch.rand_like(x), torch.empty_like(x)
    turned = x.mT

    def gradient(pool: Callable[..., torch.Tensor]) -> Callable[[], object]:
        def chain() -> None:
            y = leaf
            for _ in range(CHAIN):
                y = pool(y, 3, 1, 1)
            torch.autograd.grad(y, leaf, dy)

        return chain

    return {
        "max_pool2d, taken": (lambda: functional.max_pool2d(x, 3, 1, 1), True),
        "max_pool2d with its gradient, taken": (gradient(functional.max_pool2d), True),
        "avg_pool2d, taken": (lambda: functional.avg_pool2d(x, 3, 1, 1), True),
        "avg_pool2d with its gradient, taken": (gradient(functional.avg_pool2d), True),
        "sum, taken": (lambda: x.sum(1), True),
        "contiguous, taken": (turned.contiguous, True),
        "max_pool2d, left": (lambda: functional.max_pool2d(x, 3, 1, 1), False),
        "sum, left": (lambda: x.sum(1), False),
        "copy_, left": (lambda: target.copy_(x), False),
    }


def host_times(device: Device) -> dict[str, Any]:
    def queue(call: Callable[[], object]) -> float:
        time_step(call, device, 2)
        count = REPEATS // CHAIN if call.__name__ == "chain" else REPEATS
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / REPEATS * 1e6

    # The first `enable` registers kernels that stay in the dispatcher, so PyTorch alone is timed first.
    unregistered = {
        name: statistics.median(queue(call) for _ in range(ROUNDS))
        for name, (call, _) in calls(device).items()
    }
    found = {}
    for name, (call, is_taken) in calls(device).items():
        rounds = []
        for _ in range(ROUNDS):
            theirs = queue(call)
            with tw.torch.enable(force=is_taken):
                rounds.append((theirs, queue(call)))
        found[name] = {
            "unregistered_us": round(unregistered[name], 2),
            "pytorch_us": round(statistics.median(theirs for theirs, _ in rounds), 2),
            "extra_us": round(statistics.median(ours - theirs for theirs, ours in rounds), 2),
        }
    return found


def first_step(model: str, device: Device) -> float:
    """The seconds that `enable` and the first training step after it take, over a later step of PyTorch's."""
    entry = SURVEY[model]
    step = make_step(Case(model, "training", "", entry.batch, entry.has_channels_last, autocast=True), device)
    time_step(step, device, 1)
    before, start = time_step(step, device, 1)[0], time.perf_counter()
    tw.torch.enable()
    time_step(step, device, 1)
    return round(time.perf_counter() - start - before, 2)


def first_steps(device: Device) -> dict[str, Any]:
    def cold_and_warm(model: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"TRITON_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache}
            command = [sys.executable, __file__, str(device), "--first-step", model]
            return {
                key: float(subprocess.check_output(command, env=environment)) for key in ("cold_s", "warm_s")
            }

    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        return dict(zip(SURVEY, pool.map(cold_and_warm, SURVEY), strict=True))


def compile_seconds(model: str, mode: str, side: str, device: Device) -> float:
    step = make_step(Case(model, mode, "", MODELS[model].batch, runner="compiled"), device)
    start = time.perf_counter()
    switch(side == "after")
    time_step(step, device, 1)
    return round(time.perf_counter() - start, 2)


def compiling(device: Device) -> dict[str, Any]:
    """The seconds of a compiled model's first step, with no cache of graphs.

    Run `tilewright bench --models --only compiled` first, which fills the cache of kernels.
    """
    no_graph_cache = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}

    def seconds(words: tuple[str, ...]) -> float:
        command = [sys.executable, __file__, str(device), "--compile", *words]
        return float(subprocess.check_output(command, env=os.environ | no_graph_cache))

    runs = list(product(("resnet18", "s3d"), ("inference", "training"), ("before", "after")))
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        return dict(zip(map("/".join, runs), pool.map(seconds, runs), strict=True))


def memory(device: Device) -> dict[str, Any]:
    """The process's resident MiB along the way, as every call brings a new shape."""
    x, sizes = torch.rand(2**22, device=str(device)), {}
    with tw.torch.enable():
        for count in range(1, SHAPES + 1):
            x[: 16 * (2**14 + count)].view(-1, 16).amax(1)
            if count in (1, SHAPES // 10, SHAPES // 2, SHAPES):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes[count] = pages * os.sysconf("SC_PAGESIZE") >> 20
    return sizes


PARTS = {"host": host_times, "first-steps": first_steps, "compiling": compiling, "memory": memory}
IN_NEW_PROCESS = {"--first-step": first_step, "--compile": compile_seconds}

if __name__ == "__main__":
    parts = sys.argv[2:] or list(PARTS)
    if not sys.argv[1:] or not (parts[0] in IN_NEW_PROCESS or set(parts) <= set(PARTS)):
        sys.exit(__doc__)
    device = find_device(sys.argv[1])
    if parts[0] in IN_NEW_PROCESS:
        print(IN_NEW_PROCESS[parts[0]](*parts[1:], device))
    else:
        load()
        header = {"format": "tilewright-switch", "format_version": 1, "device": device.name}
        found = {part: PARTS[part](device) for part in parts}
        print(json.dumps({**header, "toolchain": toolchain(device), **found}, indent=1))
