"""What a CPU call costs beside its kernel, and how its time and memory grow. Prints a JSON record."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from typing import Any

START = time.perf_counter()
import tilewright as tw  # noqa: E402

IMPORT_SECONDS = time.perf_counter() - START  # NumPy's import included
import numpy as np  # noqa: E402

from tilewright.backends.devices import find_device, toolchain  # noqa: E402

CALLS = {
    "max_pool 3x3": lambda x: tw.max_pool(x, 3, 2, 1),
    "max_pool with indices": lambda x: tw.max_pool(x, 3, 2, 1, return_indices=True),
    "avg_pool 3x3, channels-last": lambda x: tw.avg_pool(x, 3, 1, 1, layout="NHWC"),
    "max_pool 31x31": lambda x: tw.max_pool(x, 31, 1, 15),
    "transpose": lambda x: tw.transpose(x, (0, 2, 3, 1)),
    "reduce, channel mean": lambda x: tw.reduce(x, "avg", (0, 2, 3)),
    "argmax": lambda x: tw.argmax(x, 1),
}
BATCH = 144  # 144 MiB, well past the caches


def median_seconds(name: str, x: np.ndarray, number: int, repeat: int) -> float:
    return statistics.median(timeit.repeat(lambda: CALLS[name](x), number=number, repeat=repeat)) / number


def start_up(name: str) -> dict[str, float]:
    x = np.ones((2, 16, 8, 8), np.float32)
    first = median_seconds(name, x, 1, 1)
    return {"import_s": IMPORT_SECONDS, "first_s": first, "warm_us": median_seconds(name, x, 200, 21) * 1e6}


def at_size(name: str, batch: int) -> dict[str, float]:
    """`extra_bytes` is the growth of the process's peak memory, less the results."""
    CALLS[name](np.ones((2, 64, 64, 64), np.float32))
    x = np.ones((batch, 64, 64, 64), np.float32)
    before, result = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, CALLS[name](x)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    extra = grown - sum(each.nbytes for each in (result if isinstance(result, tuple) else (result,)))
    return {"seconds": median_seconds(name, x, 1, 9), "extra_bytes": max(0, extra)}


def costs(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:

        def in_new_process(*words: object) -> Any:
            command = [sys.executable, __file__, name, *map(str, words)]
            # The first process leaves bytecode, as an install does.
            variables = {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
            return json.loads(subprocess.check_output(command, env=os.environ | variables))

        empty, cached = in_new_process(), in_new_process()
        small, large = in_new_process(BATCH), in_new_process(10 * BATCH)
    return {"empty_cache": empty, "cached": cached, "small": small, "large": large}


def main() -> dict[str, Any]:
    device = find_device("cpu")
    header = {"format": "tilewright-cpu-overheads", "format_version": 1, "device": device.name}
    return {**header, "toolchain": toolchain(device), "calls": {name: costs(name) for name in CALLS}}


if __name__ == "__main__":
    name, batch = (*sys.argv[1:], "", "")[:2]
    print(json.dumps(at_size(name, int(batch)) if batch else start_up(name) if name else main(), indent=1))
