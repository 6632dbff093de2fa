"""One problem's data and reference, kept ready so that many instances can be checked and timed on it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.backends.arrays import kind_of
from tilewright.backends.devices import current, duplicate, place, to_numpy
from tilewright.backends.launch import prepare
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div
from tilewright.core.op import Expected, Op, Problem
from tilewright.core.program import Launcher
from tilewright.core.views import VECTOR_BYTES, View
from tilewright.engine.data import make_input, require_memory, with_special_values
from tilewright.engine.kernels import KernelFolder
from tilewright.engine.measure import Method, Timing, measure, rotation
from tilewright.engine.trial import bytes_needed
from tilewright.engine.verify import Mismatch, first_mismatch, poison
from tilewright.engine.worker import Failure

_FEW_OUTPUTS = 1024  # NaNs could hide a fault in so few, so plain data is checked too


def _start(view: View) -> int:
    """Where the first element lies in a block that holds the view, with its alignment."""
    below = sum((1 - extent) * min(step, 0) for extent, step in zip(view.shape, view.strides, strict=True))
    return ceil_div(below * view.dtype.itemsize, VECTOR_BYTES) * VECTOR_BYTES + view.alignment % VECTOR_BYTES


def _viewed(block: np.ndarray, view: View) -> np.ndarray:
    strides = [step * view.dtype.itemsize for step in view.strides]
    return np.ndarray(view.shape, view.dtype.numpy, block, _start(view), strides)


def _laid_out(values: np.ndarray, view: View) -> np.ndarray:
    block = np.zeros(2 * VECTOR_BYTES + (view.reach + 1) * view.dtype.itemsize, np.uint8)
    _viewed(block, view)[...] = values
    return block


@dataclass
class _Data:
    """Blocks on the device. `proven` holds outputs that matched the reference."""

    x: Any
    expected: Sequence[Expected]
    poisons: list[np.ndarray]
    fillings: list[Any]
    proven: list[Any] | None = None


class Rig:
    def __init__(self, op: Op, problem: Problem, device: Device) -> None:
        require_memory(
            2 * bytes_needed(problem, verify=True) + problem.input.reach * problem.input.dtype.itemsize
        )
        self.op, self.problem, self.device = op, problem, device
        self._views = problem.buffers
        self._indices = problem.sample_indices()
        self._index_blocks = [place(_laid_out(each, self._views[-1]), device) for each in self._indices]
        self._turns: list[Sequence[Any]] = []

    def _data(self, values: np.ndarray) -> _Data:
        problem, block = self.problem, _laid_out(values, self.problem.input)
        priors = [make_input(view, "integers", seed=1) for view in problem.outputs[: problem.reads_output]]
        expected = self.op.reference(problem, _viewed(block, problem.input), *priors, *self._indices)
        poisons = [
            poison(each, view.dtype.numpy) for each, view in zip(expected, problem.outputs, strict=True)
        ]
        fillings = map(_laid_out, priors + poisons[len(priors) :], problem.outputs)
        return _Data(
            place(block, self.device), expected, poisons, [place(each, self.device) for each in fillings]
        )

    @cached_property
    def _plain_values(self) -> np.ndarray:
        return make_input(self.problem.input, self.problem.fill)

    @cached_property
    def datasets(self) -> list[_Data]:
        """Data with ties, and for floats with NaNs and infinities in about a third of the results."""
        problem, size = self.problem, self.problem.outputs[0].size
        if not problem.input.dtype.is_float or problem.fill == "bits":
            return [self._data(self._plain_values)]
        count = max(3, problem.input.size * size // (3 * max(problem.flops, size)))
        special = with_special_values(self._plain_values, count)
        return [self._data(values) for values in [self._plain_values] * (size < _FEW_OUTPUTS) + [special]]

    def _launcher(self, instance: Instance, like: Any) -> Launcher:
        """A function of the addresses of the input and the outputs."""
        kind, program = kind_of("x", like), instance.lower(self.problem, self.device)
        launch = prepare(program, self.device, kind.stream_getter(like))
        workspaces = [kind.allocator(view, like)() for view in program.workspaces]
        return lambda addresses: launch([*addresses, *map(kind.address, workspaces)])

    def _addresses(self, blocks: Sequence[Any]) -> list[int]:
        address = kind_of("x", blocks[0]).address
        return [address(block) + _start(view) for block, view in zip(blocks, self._views, strict=True)]

    def verify(self, instance: Instance) -> Mismatch | None:
        for data in self.datasets:
            outputs = list(map(duplicate, data.fillings))
            self._launcher(instance, data.x)(self._addresses([data.x, *outputs, *self._index_blocks]))
            if data.proven and all(bool((a == b).all()) for a, b in zip(outputs, data.proven, strict=True)):
                continue
            results = list(map(_viewed, map(to_numpy, outputs), self.problem.outputs))
            if mismatch := first_mismatch(results, data.expected, data.poisons):
                return mismatch
            data.proven = outputs
        return None

    def rotate(self, method: Method) -> None:
        """Make the copies that timed calls take turns on."""
        if len(self._turns) != (count := method.copies(self.problem.bytes_moved, self.device)):
            values = [self._plain_values, *(np.zeros((), view.dtype.numpy) for view in self.problem.outputs)]
            blocks = (
                place(block, self.device) for block in map(_laid_out, values + self._indices, self._views)
            )
            self._turns = list(zip(*(rotation(block, count) for block in blocks), strict=True))

    def time(self, instance: Instance, method: Method) -> Timing:
        self.rotate(method)
        launch, nbytes = self._launcher(instance, self._turns[0][0]), self.problem.bytes_moved
        return measure(launch, list(map(self._addresses, self._turns)), nbytes, self.device, method)


@dataclass(frozen=True)
class Setting:
    """What a worker needs for a rig. With `kernels`, GPU binaries come from that folder."""

    op: Op = dataclasses.field(compare=False)
    problem: Problem
    device: Device
    kernels: KernelFolder | None = dataclasses.field(default=None, compare=False)


_rigs: dict[Setting, Rig] = {}


def _rig(setting: Setting) -> Rig:
    if setting not in _rigs:
        _rigs.clear()
        _rigs[setting] = Rig(setting.op, setting.problem, setting.device)
    return _rigs[setting]


def set_up(setting: Setting, verify: bool, method: Method | None = None) -> None:
    """In a worker: all that is done once, which is the data, the reference and starting the GPU's tracer."""
    rig = _rig(setting)
    with current(setting.device):
        if verify:
            _ = rig.datasets
        if method:
            rig.rotate(method)
            if setting.device.kind == "gpu":
                from tilewright.backends.gpu.timing import trace

                trace(lambda: None)


def examine(
    setting: Setting, instance: Instance, verify: bool, method: Method | None
) -> Timing | Failure | None:
    """In a worker: check the instance, then time it."""
    rig = _rig(setting)
    with current(setting.device), setting.kernels.in_use() if setting.kernels else nullcontext():
        if verify and (mismatch := rig.verify(instance)):
            return Failure("mismatch", str(mismatch))
        return rig.time(instance, method) if method else None
