"""How much of a model's step is the host's: eager, its kernels alone, and as a CUDA graph. Prints JSON.

usage: graphs.py MODEL ...
"""

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tilewright.backends.devices import find_device, toolchain
from tilewright.backends.gpu.timing import trace
from tilewright.core.device import Device
from tilewright.torch.model_bench import switch, time_step
from tilewright.torch.model_cases import MODELS, Case, make_step

Step = Callable[[], object]
ROUNDS, STEPS = 7, 5


def in_turns(steps: list[Step], device: Device) -> list[float]:
    rounds = [[time_step(step, device, STEPS)[0] * 1e3 for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def sides(step: Step, device: Device) -> list[Step]:
    """The step without and with `enable`, both warm."""

    def run(enabled: bool) -> None:
        switch(enabled)
        step()

    steps: list[Step] = [partial(run, False), partial(run, True)]
    for each in steps:
        time_step(each, device, 2)
    return steps


def captured(step: Step) -> Step:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
        step()
    return graph.replay


def compare(models: list[str], device: Device) -> Iterator[dict[str, Any]]:
    cases = [Case(model, mode, "eager", 128) for model in models for mode in ("inference", "training")]
    pairs = {case: sides(make_step(case, device), device) for case in cases}
    # Tracing slows later launches, so it comes after every eager step.
    eager = {case: in_turns(steps, device) for case, steps in pairs.items()}
    for case, steps in pairs.items():
        times = {"eager_ms": eager[case], "graph_ms": in_turns([*map(captured, steps)], device)}
        times["kernels_ms"] = [sum(trace(step)) * 1e3 for step in steps]
        before, after = ({key: round(pair[side], 3) for key, pair in times.items()} for side in (0, 1))
        yield {"model": case.model, "mode": case.mode, "before": before, "after": after}


def main(models: list[str]) -> dict[str, Any]:
    device = find_device("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        results = list(compare(models, device))
    header = {"format": "tilewright-graphs", "format_version": 1, "device": device.name}
    return {**header, "toolchain": toolchain(device), "results": results}


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(MODELS):
        sys.exit(f"{__doc__}\nThe models are {', '.join(MODELS)}.")
    print(json.dumps(main(sys.argv[1:]), indent=1))
