"""The harness, which verifies and times any number of instances on one problem."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Generic

import numpy as np

from tilewright.backends.arrays import kind_of
from tilewright.backends.devices import duplicate, to_device, to_numpy, use_device
from tilewright.backends.launch import prepare
from tilewright.core.device import Device
from tilewright.core.dtypes import from_numpy_dtype
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div
from tilewright.core.op import Expected, Op
from tilewright.core.problem import P, Problem
from tilewright.core.program import Launcher, Program
from tilewright.core.views import VECTOR_BYTES, View
from tilewright.engine.data import make_input, make_inputs, require_memory, with_special_values
from tilewright.engine.kernels import KernelFolder
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.verify import Mismatch, expected_outputs, first_mismatch, poison
from tilewright.engine.worker import Failure
from tilewright.runtime.plan import interpreting

_FEW_OUTPUTS = 1024  # with fewer, NaNs could hide a fault, so data without NaNs is checked too

Arrays = Mapping[str, np.ndarray]


def bytes_needed(problem: Problem, *, verify: bool) -> int:
    """Roughly the host memory that a harness takes. A reference may hold two fp64 numbers per output."""
    blocks = sum((view.reach + 1) * view.dtype.itemsize for view in problem.operands)
    expected = sum(2 * view.nbytes + 16 * view.size for view in problem.outputs) if verify else 0
    return problem.bytes_moved + blocks + expected


@contextmanager
def running_on(device: Device) -> Iterator[None]:
    """Make this the device that calls run on and wait for."""
    with use_device(device), interpreting() if device.kind == "interpret" else nullcontext():
        yield


def _start(view: View) -> int:
    """The byte offset of a view's first element in its block. It gives the element the view's alignment."""
    # With negative strides, some elements lie below the first.
    below = sum((1 - extent) * min(step, 0) for extent, step in zip(view.shape, view.strides, strict=True))
    return (ceil_div(below * view.dtype.itemsize, VECTOR_BYTES) * VECTOR_BYTES) + (
        view.alignment % VECTOR_BYTES
    )


def _viewed(block: np.ndarray, view: View, dtype: np.dtype[Any]) -> np.ndarray:
    strides = [step * view.dtype.itemsize for step in view.strides]
    return np.ndarray(view.shape, dtype, block, _start(view), strides)


@dataclass
class _DataSet:
    """One set of inputs with its reference. A block is a device buffer that holds one strided array."""

    inputs: list[Any]  # blocks
    expected: Sequence[Expected]
    poisons: list[np.ndarray]
    initial: list[Any]  # blocks of what the outputs hold before a run
    proven: list[Any] | None = None  # blocks of outputs that passed; equal ones need no second comparison


class Harness(Generic[P]):
    """A problem's data and reference, laid out with its strides and alignments. Use it inside `running_on`.

    With `given` inputs, it uses those and generates the others. Without, it also checks special values.
    """

    def __init__(self, op: Op[P], problem: P, device: Device, given: Arrays | None = None) -> None:
        self.op = op
        self.problem = problem
        self.device = device
        self._given = given
        # A structured type has no name by which to find it.
        self._types = {from_numpy_dtype(x.dtype): x.dtype.newbyteorder("=") for x in (given or {}).values()}
        self._copies: list[Sequence[Any]] = []

    def _type(self, view: View) -> np.dtype[Any]:
        return self._types.get(view.dtype, view.dtype.numpy)

    def _block(self, values: np.ndarray | None, view: View) -> Any:
        block = np.zeros(2 * VECTOR_BYTES + (view.reach + 1) * view.dtype.itemsize, np.uint8)
        if values is not None:
            _viewed(block, view, self._type(view))[...] = values
        return to_device(block, self.device)

    def _read(self, blocks: Sequence[Any]) -> list[np.ndarray]:
        pairs = zip(blocks, self.problem.outputs, strict=True)
        return [_viewed(to_numpy(block), view, self._type(view)) for block, view in pairs]

    @cached_property
    def inputs(self) -> Arrays:
        """The plain data on the host, by name."""
        return make_inputs(self.problem, self.problem.fill, given=self._given)

    @cached_property
    def _earlier(self) -> Arrays:
        """What the outputs that are read hold before a run."""
        return {
            name: make_input(self.problem.outputs[name], "integers", 1) for name in self.problem.outputs_read
        }

    def _input_blocks(self, inputs: Arrays) -> list[Any]:
        return [self._block(inputs[name], view) for name, view in self.problem.inputs.items()]

    def _plain_blocks(self) -> list[Any]:
        outputs = [self._block(self._earlier.get(name), view) for name, view in self.problem.outputs.items()]
        return self._input_blocks(self.inputs) + outputs

    def _data_set(self, inputs: Arrays) -> _DataSet:
        outputs = self.problem.outputs
        expected = expected_outputs(self.op, self.problem, {**inputs, **self._earlier})
        poisons = [poison(each, self._type(view)) for each, view in zip(expected, outputs, strict=True)]
        named = zip(outputs.items(), poisons, strict=True)
        initial = [self._block(self._earlier.get(name, wrong), view) for (name, view), wrong in named]
        return _DataSet(self._input_blocks(inputs), expected, poisons, initial)

    @cached_property
    def cases(self) -> list[_DataSet]:
        """The data to verify on. Generated floats get NaNs and infinities in about a third of the results."""
        problem = self.problem
        size = problem.independent_results
        if self._given is not None or not problem.input.dtype.is_float or problem.fill == "bits":
            return [self._data_set(self.inputs)]
        first = problem.inputs.names[0]
        # Each result reads about flops / size elements, so this many special ones reach a third of them.
        count = max(3, (problem.input.size * size) // (3 * max(problem.flops, size)))
        special = self._data_set({**self.inputs, first: with_special_values(self.inputs[first], count)})
        return [self._data_set(self.inputs), special] if size < _FEW_OUTPUTS else [special]

    def _launcher(self, program: Program, like: Any) -> Launcher:
        """The compiled program with its workspaces, as a function of the operands' addresses."""
        kind = kind_of("x", like)
        launch = prepare(program, self.problem.operands.names, self.device, kind.stream_getter(like))
        workspaces = [kind.allocator(view, like)() for view in program.workspaces]
        return lambda addresses: launch([*addresses, *map(kind.address, workspaces)])

    def _addresses(self, blocks: Sequence[Any]) -> list[int]:
        address = kind_of("x", blocks[0]).address
        return [
            address(block) + _start(view) for block, view in zip(blocks, self.problem.operands, strict=True)
        ]

    def _launch(self, program: Program, blocks: Sequence[Any]) -> None:
        self._launcher(program, blocks[0])(self._addresses(blocks))

    def verify(self, program: Program) -> Mismatch | None:
        """Run the program into poisoned outputs, and compare them with the reference."""
        for case in self.cases:
            outputs = list(map(duplicate, case.initial))
            self._launch(program, case.inputs + outputs)
            if case.proven and all(bool((a == b).all()) for a, b in zip(outputs, case.proven, strict=True)):
                continue
            if mismatch := first_mismatch(self._read(outputs), case.expected, case.poisons):
                return mismatch
            case.proven = outputs
        return None

    def results(self, program: Program) -> list[np.ndarray]:
        """The outputs for the plain data, on the host."""
        blocks = self._plain_blocks()
        self._launch(program, blocks)
        return self._read(blocks[len(self.problem.inputs) :])

    def rotate(self, method: Method) -> None:
        """Make the copies that timed calls take turns on."""
        if len(self._copies) != (count := method.copies(self.problem.bytes_moved, self.device)):
            self._copies = list(zip(*(rotation(block, count) for block in self._plain_blocks()), strict=True))

    def time(self, program: Program, method: Method) -> Timing:
        """Time the program. Its inputs and its outputs both rotate, and no allocation is timed."""
        self.rotate(method)
        launch = self._launcher(program, self._copies[0][0])
        nbytes = self.problem.bytes_moved
        return measure(launch, list(map(self._addresses, self._copies)), nbytes, self.device, method)


@dataclass(frozen=True)
class HarnessSpec:
    """What a worker needs to build a harness. With `kernels`, GPU binaries come from that folder."""

    op: Op
    problem: Problem
    device: Device
    kernels: KernelFolder | None = field(default=None, compare=False)


_latest: dict[HarnessSpec, Harness] = {}


def _harness(spec: HarnessSpec) -> Harness:
    if spec not in _latest:
        _latest.clear()
        _latest[spec] = Harness(spec.op, spec.problem, spec.device)
    return _latest[spec]


def set_up(spec: HarnessSpec, verify: bool, method: Method | None = None) -> None:
    """In a worker: make the data and the reference, and start the GPU's tracer. Each is done only once."""
    harness = _harness(spec)
    with use_device(spec.device):
        require_memory(bytes_needed(spec.problem, verify=verify))
        if verify:
            _ = harness.cases
        if method:
            harness.rotate(method)
            if spec.device.kind == "gpu":
                from tilewright.backends.gpu.timing import trace

                trace(lambda: None)


def compile_program(spec: HarnessSpec, program: Program) -> None:
    """In a worker: compile a CPU program, so that its first run does not."""
    prepare(program, spec.problem.operands.names, spec.device, lambda: 0)


@cache
def time_copy(nbytes: int, device: Device, method: Method) -> Timing:
    """In a worker: time a copy that moves this many bytes. Each size is timed once."""
    with use_device(device):
        return measure_copy(nbytes, device, method)


def examine(
    spec: HarnessSpec, instance: Instance, verify: bool, method: Method | None
) -> Timing | Failure | None:
    """In a worker: verify the instance, then time it."""
    harness = _harness(spec)
    program = instance.lower(spec.problem, spec.device)
    with use_device(spec.device), spec.kernels.in_use() if spec.kernels else nullcontext():
        if verify and (mismatch := harness.verify(program)):
            return Failure("mismatch", str(mismatch))
        return harness.time(program, method) if method else None
