"""Time every candidate instance of the norms on a GPU, beside the floor and PyTorch.

    python benchmarks/norms.py [--dtype bf16] [--only REGEX] [--json FILE]
    python benchmarks/norms.py --target sm_90    # needs no GPU: compile, and name the kernels that spill

Times are the kernels' own, in microseconds, with a cold cache. The floor is the time of a copy, scaled to
three passes over x for the forward pass, five for the backward pass and two for inference. A result that
differs from the plain call's fails the run.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton

import tilewright as tw
from tilewright.backends.cpu.host import available_cores
from tilewright.backends.gpu.compile import compile_launch
from tilewright.backends.gpu.signature import BinaryKey
from tilewright.backends.gpu.timing import complete_trace, trace
from tilewright.backends.launch import prepare
from tilewright.backends.targets import target
from tilewright.backends.tensors import TORCH, gpu_device, torch_dtype
from tilewright.core.device import Device
from tilewright.core.program import GpuLaunch, Program
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS
from tilewright.ops.norm.peers import FORMULAS
from tilewright.ops.norm.problem import NormProblem

# ResNet-50's batch norms, as (channels, side).
RESNET = [
    (64, 112), (64, 56), (256, 56), (128, 56), (128, 28), (512, 28),
    (256, 28), (256, 14), (1024, 14), (512, 14), (512, 7), (2048, 7),
]  # fmt: skip
# The group norms of Stable Diffusion's decoder and U-Net, as (batch, channels, side).
DIFFUSION = [(4, 128, 512), (4, 512, 64), (16, 320, 64), (16, 640, 32), (16, 1280, 16), (16, 1280, 8)]
REPEAT = 3


class Case(NamedTuple):
    """A problem with the programs of its candidates, by name. The first is the heuristic's."""

    group: str
    name: str
    passes: int
    problem: NormProblem
    programs: dict[str, Program]


def entries(batch: int) -> Iterator[tuple[str, str, int, dict[str, Any]]]:
    """Each workload's group, op, passes and entry."""
    for channels, side in RESNET:
        entry = {"op": "batch", "batch": batch, "channels": channels, "spatial": [side, side]}
        yield "batch-forward", "norm", 3, entry
        yield "batch-backward", "norm_backward", 5, entry
        if channels * side >= 7168:
            yield "batch-inference", "norm", 2, entry | {"training": False}
    for samples, channels, side in DIFFUSION:
        entry = {"op": "group", "groups": 32, "batch": samples, "channels": channels, "spatial": [side, side]}
        yield "group-forward", "norm", 3, entry
        yield "group-backward", "norm_backward", 5, entry


def cases(flags: argparse.Namespace, device: Device) -> Iterator[Case]:
    for group, op, passes, entry in entries(flags.batch):
        parameters = "fp32" if entry["op"] == "batch" and flags.dtype != "fp64" else flags.dtype
        shared = {"dtype": flags.dtype, "parameter_dtype": parameters, "activation": flags.activation}
        for tag, layout in (("cf", "channels_first"), ("cl", "channels_last")):
            name = f"{entry['batch']}x{entry['channels']}x{entry['spatial'][0]}"
            if not re.search(flags.only, f"{group}/{tag}/{name}"):
                continue
            problem = make_workload(OPS[op], entry | shared | {"layout": layout}).problem
            programs: dict[str, Program] = {}
            for instance in (OPS[op].heuristic(problem, device), *tw.instances(op)):
                if instance.supports(problem, device):
                    program = instance.lower(problem, device)
                    is_lean = sum(view.nbytes for view in program.workspaces) < problem.x.nbytes
                    if not programs or (is_lean and program not in programs.values()):
                        programs[instance.name.removeprefix(f"{op}_")] = program
            yield Case(f"{group}/{tag}", name, passes, problem, programs)


def spilled_bytes(launch: GpuLaunch, device: Device) -> int:
    """Compile a launch into Triton's cache, and give the size of its threads' stack."""
    compiled = compile_launch(launch, device)
    if not device.sm:
        return 0
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        Path(binary.name).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"STACK:(\d+)", usage)[0])


def compile_all(found: Sequence[Case], device: Device) -> None:
    launches = {
        BinaryKey.of(launch): (f"{case.group}/{case.name} {name}", launch)
        for case in found
        for name, program in case.programs.items()
        for launch in program.launches
    }
    with ProcessPoolExecutor(available_cores(), multiprocessing.get_context("spawn")) as pool:
        spills = pool.map(partial(spilled_bytes, device=device), [launch for _, launch in launches.values()])
        for (label, launch), spilled in zip(launches.values(), spills, strict=True):
            if spilled:
                print(f"{label}: {launch.kernel.partition(':')[2]} spills {spilled} bytes")
    print(f"{len(launches)} binaries", flush=True)


def pytorch_call(problem: NormProblem, tensors: dict[str, torch.Tensor]) -> Callable[[], object]:
    names = [name for name in problem.inputs.names if name not in ("dy", "mean", "rstd")]
    formula, inputs = (
        FORMULAS["torch"](problem),
        {name: tensors[name].detach() for name in problem.inputs.names},
    )
    if not problem.is_backward:
        return partial(formula, *inputs.values())
    leaves = [inputs[name].requires_grad_() for name in names]
    return partial(torch.autograd.grad, formula(*inputs.values()), leaves, inputs["dy"], retain_graph=True)


def kernel_times(
    calls: dict[str, Callable[[], object]], counts: dict[str, int], device: Device
) -> dict[str, list[float]]:
    """The median time of each kernel of each call, from one trace. `counts` has each call's kernels."""
    filler = torch.zeros(device.cache_bytes, dtype=torch.int32, device="cuda")
    flush = partial(torch.amax, filler.view(-1, 1024), 1)  # reading leaves no dirty lines for the next call

    def work() -> None:
        for _ in range(REPEAT):
            for call in calls.values():
                flush()
                call()

    total = REPEAT * (len(calls) + sum(counts.values()))
    records = iter(complete_trace(work, lambda count: count == total))
    samples = defaultdict(list)
    for _ in range(REPEAT):
        for name in calls:
            next(records)
            samples[name].append([next(records) * 1e6 for _ in range(counts[name])])
    return {
        name: [round(statistics.median(each), 1) for each in zip(*rows, strict=True)]
        for name, rows in samples.items()
    }


def measure(case: Case, device: Device) -> dict[str, Any]:
    problem = case.problem
    tensors = {
        name: torch.empty_strided(
            view.shape, view.strides, dtype=torch_dtype(view.dtype), device="cuda"
        ).uniform_(0.5, 2)
        for name, view in problem.operands.items()
    }
    x, result = tensors["x"], tensors[problem.outputs.names[0]]
    calls: dict[str, Callable[[], object]] = {
        "copy": partial(torch.neg, x, out=result),
        "pytorch": pytorch_call(problem, tensors),
    }
    calls["pytorch"]()
    counts = {"copy": 1, "pytorch": max(len(trace(calls["pytorch"])) for _ in range(2))}
    workspaces, wanted, wrong = [], None, []
    for name, program in case.programs.items():
        own = [TORCH.allocator(view, x)() for view in program.workspaces]
        workspaces.append(own)
        launch = prepare(program, problem.operands.names, device, TORCH.stream_getter(x))
        calls[name] = partial(launch, [each.data_ptr() for each in (*tensors.values(), *own)])
        counts[name] = len(program.launches)
        result.fill_(torch.nan)
        calls[name]()
        if wanted is None:
            wanted = result.clone()
        if not torch.allclose(result, wanted, rtol=0.02, atol=0.02):
            wrong.append(name)
    kernels = kernel_times(calls, counts, device)
    return {
        "group": case.group,
        "name": case.name,
        "floor": round(kernels["copy"][0] * case.passes / 2, 1),
        "pytorch": round(sum(kernels["pytorch"]), 1),
        "instances": {name: kernels[name] for name in case.programs},
        "wrong": wrong,
    }


def plain_and_best(row: dict[str, Any]) -> tuple[float, float]:
    times = [sum(kernels) for kernels in row["instances"].values()]
    return times[0], min(times)


def show(row: dict[str, Any]) -> None:
    plain = next(iter(row["instances"]))
    best = min(row["instances"], key=lambda name: sum(row["instances"][name]))
    words = [f"{row['group']}/{row['name']}: floor {row['floor']:.0f}, PyTorch {row['pytorch']:.0f}"]
    words += [f"{name} {sum(row['instances'][name]):.0f}" for name in dict.fromkeys((plain, best))]
    words += [f"WRONG {name}" for name in row["wrong"]]
    print(", ".join(words), flush=True)


def summarise(rows: Sequence[dict[str, Any]]) -> None:
    print("geometric means: the plain call's share of the floor, the best's, and the speed against PyTorch")
    for group in dict.fromkeys(row["group"] for row in rows):
        own = [(row, *plain_and_best(row)) for row in rows if row["group"] == group]
        ratios = [
            (row["floor"] / plain, row["floor"] / best, row["pytorch"] / plain) for row, plain, best in own
        ]
        means = [f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True)]
        print(f"{group}: {', '.join(means)}x (lowest {min(each[2] for each in ratios):.2f}x)")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dtype", default="bf16", choices=("fp16", "bf16", "fp32", "fp64"))
    parser.add_argument("--activation", choices=("relu", "silu"))
    parser.add_argument("--batch", type=int, default=128, help="of the batch norms")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--json", type=Path, help="write the time of every kernel of every candidate here")
    modes.add_argument("--target", help="only compile, for this architecture")
    flags = parser.parse_args()
    if not flags.target and not torch.cuda.is_available():
        parser.error("there is no GPU to time on; pass --target to only compile")
    device = target(flags.target) if flags.target else gpu_device(0)
    found = list(cases(flags, device))
    if not found:
        parser.error(f"no case matches --only {flags.only}")
    compile_all(found, device)
    if flags.target:
        return 0
    rows = []
    for case in found:
        rows.append(measure(case, device))
        show(rows[-1])
        if flags.json:
            flags.json.write_text(json.dumps({"device": device.name, "dtype": flags.dtype, "rows": rows}))
    summarise(rows)
    return int(any(row["wrong"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
