"""Run a `tilewright bench` suite in several processes that share one GPU, and write one record.

Checking a workload and compiling for it take far longer than timing it, so they run in parallel. A lock
lets one process time at once. The others can still interrupt a kernel that runs for over a millisecond.
The exit status is 1 if a workload fails or its result is wrong.
"""

import argparse
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing.synchronize import Lock
from pathlib import Path
from typing import Any

from tilewright.backends.cpu.host import available_cores
from tilewright.backends.devices import find_device
from tilewright.cli.bench import find_peers
from tilewright.cli.suite import chosen_workloads
from tilewright.core.device import Device
from tilewright.core.files import write_json
from tilewright.engine import bench, measure
from tilewright.engine.harness import running_on


def take_turns(lock: Lock, device: Device) -> None:
    """Make this process hold the lock while it times."""
    if device.kind == "gpu":
        from tilewright.backends.gpu.timing import trace

        trace(lambda: None)  # the profiler takes seconds to start, and the others would wait
    unlocked = measure.measure

    def locked(call: Callable[[Any], Any], inputs: Sequence[Any], *rest: Any) -> measure.Timing:
        call(inputs[0])  # it may compile
        with lock:
            return unlocked(call, inputs, *rest)

    measure.measure = bench.measure = locked


def free_cached_memory() -> None:
    """The processes' caches together could fill the GPU."""
    import torch

    torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def run(flags: argparse.Namespace, name: str, device: Device, method: measure.Method) -> bench.Json:
    (workload,) = (each for each in chosen_workloads(flags, device) if each.name == name)
    with running_on(device):
        result = bench.run_workload(
            workload, device, find_peers(flags.peers, device)[0], method, lambda _: None
        )
    if device.kind == "gpu":
        free_cached_memory()
    return result


def main(flags: argparse.Namespace) -> int:
    device, method = find_device(flags.device), measure.Method(warmup=3, repeat=flags.repeat)
    names = [each.name for each in chosen_workloads(flags, device)]
    document = bench.new_document(device, method, *find_peers(flags.peers, device))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(flags.jobs, context, take_turns, (context.Lock(), device)) as pool:
        futures = {pool.submit(run, flags, name, device, method): name for name in names}
        for done in as_completed(futures):
            if error := done.exception():
                print(f"{futures[done]}: {type(error).__name__}: {error}", file=sys.stderr)
                continue
            result = done.result()
            print(result["name"], result.get("share_of_copy", "WRONG"), flush=True)
            results = sorted([*document["results"], result], key=lambda each: names.index(each["name"]))
            document |= {"results": results, "summary": bench.summarise(results)}
            write_json(flags.record, document)
    return int(sum(result["verified"] for result in document["results"]) < len(names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="the JSON file to write")
    parser.add_argument("workloads", nargs="?", type=Path, help="as for `tilewright bench`")
    parser.add_argument("--only", action="append", metavar="PATTERN")
    parser.add_argument("--peers", metavar="A,B")
    parser.add_argument("--repeat", type=int, default=20)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--jobs", type=int, default=available_cores(), help="processes (default: the cores)")
    raise SystemExit(main(parser.parse_args()))
