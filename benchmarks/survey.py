"""Time the tuner's candidates on each workload of a large suite, on a GPU. Prints a JSON line for each.

`tilewright tune` needs seconds for a workload's reference and workers. Here all workloads share the
compilers, and candidates are compared with the plain call's result on the GPU, which takes far less.
A workload with a gradient has two lines, for its forward and its backward pass.

Given an earlier survey, a .jsonl file, it times that one's workloads and candidates too.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fit_table import RULES
from surveyed import read_survey

from tilewright.backends.devices import find_device
from tilewright.backends.launch import prepare
from tilewright.backends.targets import target
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div
from tilewright.core.program import Program
from tilewright.core.views import View
from tilewright.engine.kernels import COMPILE_SECONDS, Compilers, KernelFolder
from tilewright.engine.measure import Method, measure_copy
from tilewright.engine.tune import MAX_COMPILE_SECONDS, neighbours, seeds
from tilewright.engine.workloads import Workload, read_workloads
from tilewright.ops import OPS
from tilewright.runtime.registry import resolve

_CALLS = 5
_MIN_GAIN = 0.01


class Search:
    """One workload's candidates. The first is the plain call's. A gradient's indices are `forward`'s."""

    def __init__(self, workload: Workload, device: Device, forward: "Search | None" = None) -> None:
        self.workload, self.device, self.forward = workload, device, forward
        self.default = workload.op.heuristic(workload.problem, device)
        self.programs, self.times = dict[Instance, Program](), dict[Instance, float]()
        self.wrong: list[str] = []
        self.admit(self.default)

    def admit(self, instance: Instance) -> bool:
        if not instance.supports(self.workload.problem, self.device):
            return False
        program = instance.lower(self.workload.problem, self.device)
        if is_new := program not in self.programs.values():
            self.programs[instance] = program
        return is_new

    def near(self, instance: Instance, count: int) -> list[Instance]:
        return list(itertools.islice(filter(self.admit, neighbours(instance)), count))

    @property
    def best(self) -> Instance:
        best = min(self.times, key=self.times.__getitem__)
        return best if self.times[best] < (1 - _MIN_GAIN) * self.times[self.default] else self.default

    def _data(self) -> list[Any]:
        """For each operand, enough copies that a call finds its own cold."""
        problem = self.workload.problem
        count = max(2, Method().copies(problem.bytes_moved, self.device))
        blocks = {name: _blocks(view, count) for name, view in problem.operands.items()}
        _fill(blocks[problem.inputs.names[0]], problem.input)
        if self.forward and "indices" in problem.inputs.names:
            pooling = self.forward.workload.problem
            x, y = _fill(_blocks(pooling.input, 1), pooling.input), _blocks(pooling.output, 1)
            launch = self.forward.launcher(self.forward.default)
            for indices in blocks["indices"]:
                launch([each.data_ptr() for each in (x, y, indices)])
        return list(blocks.values())

    def kernel_times(self, batch: Sequence[Instance], calls: int) -> dict[Instance, list[float]]:
        """Microseconds of each launch, for the default and for those of the batch that agree with it."""
        import torch

        from tilewright.backends.gpu.timing import complete_trace

        problem, blocks = self.workload.problem, self._data()
        addresses = [[each.data_ptr() for each in turn] for turn in zip(*blocks, strict=True)]
        turns, launchers, wanted = itertools.cycle(addresses), dict[Instance, Callable[..., None]](), None
        for instance in dict.fromkeys([self.default, *batch]):
            launchers[instance] = self.launcher(instance)
            outputs = [each[0].fill_(77) for each in blocks[len(problem.inputs) :]]
            launchers[instance](addresses[0])
            wanted = wanted or [torch.clone(each) for each in outputs]
            if not all(map(_agree, outputs, wanted, problem.outputs)):
                self.wrong.append(instance.name)
                del launchers[instance]
        for _ in addresses:
            launchers[self.default](next(turns))
        order = [instance for instance in launchers for _ in range(calls + 1)]
        total = sum(len(self.programs[instance].launches) for instance in order)
        times = iter(complete_trace(lambda: [launchers[each](next(turns)) for each in order], total.__eq__))
        found = {}
        for instance in launchers:
            rows = [[next(times) for _ in self.programs[instance].launches] for _ in range(calls + 1)]
            found[instance] = [1e6 * statistics.median(each) for each in zip(*rows[1:], strict=True)]
        return found

    def race(self, batch: Sequence[Instance], calls: int) -> dict[Instance, float]:
        return {each: round(sum(times), 2) for each, times in self.kernel_times(batch, calls).items()}

    def launcher(self, instance: Instance) -> Callable[[Sequence[int]], None]:
        program = self.programs[instance]
        launch = prepare(program, self.workload.problem.operands.names, self.device, lambda: 0)
        workspaces = [_blocks(view, 1) for view in program.workspaces]
        return lambda addresses: launch([*addresses, *(each.data_ptr() for each in workspaces)])

    def record(self) -> dict[str, Any]:
        """The winner is timed again, since the least of many times is too low."""
        final = self.race([self.best], 4 * _CALLS) if self.best != self.default else self.times
        copy = measure_copy(self.workload.problem.bytes_moved, self.device, Method(1, _CALLS))
        return {
            "format_version": 1,
            "op": self.workload.op.name,
            "workload": (self.forward or self).workload.entry,
            "copy": round(1e6 * copy.seconds, 2),
            "default": [self.default.name, final[self.default]],
            "best": [self.best.name, final[self.best]],
            "times": {instance.name: time for instance, time in self.times.items()},
            "wrong": self.wrong,
        }


def _blocks(view: View, count: int) -> Any:
    import torch

    return torch.empty(count, ceil_div(view.nbytes, 512) * 512, dtype=torch.uint8, device="cuda")


def _fill(block: Any, view: View) -> Any:
    """Random bytes. With the top bit of each exponent clear, they are finite in every type."""
    return block.random_(0, 256).bitwise_and_(1 if view.dtype.name == "bool" else 0xBF)


def _agree(found: Any, wanted: Any, view: View) -> bool:
    """Sums in another order may round differently."""
    from tilewright.backends.tensors import torch_dtype

    if found.equal(wanted) or not view.dtype.is_float:
        return found.equal(wanted)
    ours, theirs = (each[: view.nbytes].view(torch_dtype(view.dtype)).double() for each in (found, wanted))
    noise = 0.01 * float(theirs.nan_to_num(0, 0, 0).abs().mean())
    return ours.allclose(theirs, max(0.01, 2.0**-view.dtype.mantissa_bits), noise, equal_nan=True)


def searches_of(workload: Workload, device: Device) -> list[Search]:
    if not workload.steps:
        return [Search(workload, device)]
    forward = Search(workload.steps[0], device)
    return [forward, Search(workload.steps[1], device, forward)]


def compiled(compilers: Compilers, batches: dict[Search, list[Instance]], seconds: float) -> Iterable[Any]:
    """Each search with those of its batch that compiled in time."""
    infos = compilers.ensure(
        (
            launch
            for search in batches
            for each in batches[search]
            for launch in search.programs[each].launches
        ),
        seconds=seconds,
    )
    for search, batch in batches.items():
        yield (
            search,
            [
                each
                for each in batch
                if not compilers.folder.failure_in(search.programs[each].launches, infos)
            ],
        )


def read_suite(path: Path, device: Device) -> dict[Search, list[Instance]]:
    """Each search, with the candidates that an earlier survey timed and those of the table's rules."""
    lines = read_survey(path) if path.suffix == ".jsonl" else []
    earlier = {(line.workload.name, line.step.op.name): line.times for line in lines}
    workloads = {line.workload.name: line.workload for line in lines}.values() or read_workloads(path, OPS)
    batches = {}
    for workload in workloads:
        for search in searches_of(workload, device):
            op, problem = search.workload.op, search.workload.problem
            known = [resolve(op, name) for name in earlier.get((workload.name, op.name), ())]
            ruled = [RULES[op.name](problem, device)] if op.name in RULES else []
            batches[search] = list(filter(search.admit, [*ruled, *known]))
    return batches


def main(flags: argparse.Namespace, kernels: Path) -> None:
    device = target(flags.target) if flags.target else find_device("cuda")
    batches = read_suite(flags.suite, device)
    searches = list(batches)
    for search in searches:
        batches[search] += search.near(search.default, flags.neighbours)
    for search in searches if flags.seeds else ():
        batches[search] += seeds(search.workload.op, search.admit)
    with Compilers(KernelFolder(kernels, device)) as compilers, compilers.folder.in_use():
        list(compiled(compilers, {search: [search.default] for search in searches}, COMPILE_SECONDS))
        for later in reversed(range(flags.rounds)):
            for search, batch in compiled(compilers, batches, MAX_COMPILE_SECONDS):
                if flags.target:
                    return
                if batch or not search.times:
                    search.times |= search.race(batch, _CALLS)
                if later:
                    batches[search] = (
                        search.near(search.best, flags.neighbours) if search.best != search.default else []
                    )
                else:
                    print(json.dumps(search.record()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--neighbours", type=int, default=16, help="of the fastest instance, in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--no-seeds", dest="seeds", action="store_false", help="leave out the other variants")
    parser.add_argument("--kernels", type=Path, help="a folder that keeps the binaries")
    parser.add_argument("--target", help="only compile the first round for this GPU, which need not be here")
    with tempfile.TemporaryDirectory() as scratch:
        main(flags := parser.parse_args(), flags.kernels or Path(scratch))
