"""The variant for large windows that share few taps, such as most adaptive ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.gpu.limits import register_cap, relayout_pays
from tilewright.backends.gpu.shared_memory import exchange_objections
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Scalar, Static
from tilewright.ops.pool.gpu.arguments import Frame, Geometry, Lanes, Rule
from tilewright.ops.pool.problem import PoolProblem

_MAX_THREAD_ELEMENTS = 256


@dataclass(frozen=True)
class Box:
    """The compile-time shape of a program's work. A step loads `down` x `along` taps in each lane."""

    vector: int
    outputs: int
    rows: int
    columns: int
    down: int
    along: int
    channels_last: bool
    relayouts: bool


def _frame(geometry: Geometry) -> Frame:
    """Windows and strides are passed at run time, since adaptive ones change with every image size."""
    frame, problem = geometry.frame(fixed_window=True), geometry.problem
    present = list(zip("dhw", geometry.axes, strict=True))[-geometry.rank :]
    lines = {name: getattr(frame, name)._replace(window=a.window, stride=a.stride) for name, a in present}
    return frame._replace(**lines, divisor=Scalar(problem.fixed_divisor * (problem.op == "avg"), "int64"))


@dataclass(frozen=True)
class Boxes(Instance[PoolProblem]):
    """`rows` x `columns` lanes walk each of a program's `outputs` windows, `unroll` taps at a time."""

    variant = "boxes"
    pattern = "pool_boxes_v{vector}_o{outputs}_t{rows}x{columns}_u{unroll}_w{warps}"
    writes_strided = True

    vector: int = knob(1, powers_of_two(16))
    outputs: int = knob(32, powers_of_two(1024))
    rows: int = knob(1, powers_of_two(256))
    columns: int = knob(4, powers_of_two(1024))
    unroll: int = knob(8, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(1, 4, 1, 32), cls(1, 1, 4, 32), cls(4, 128, 1, 1, 4), cls(8, 16, 2, 4, 4))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        lanes, threads = self.outputs * self.rows * self.columns, self.warps * device.warp_size
        if (held := lanes * self.vector * self.unroll // threads) > _MAX_THREAD_ELEMENTS:
            yield f"a thread would hold {held} elements, and the limit is {_MAX_THREAD_ELEMENTS}"
        yield from Geometry.of(problem).channel_vector_objections(self.vector)
        types = Rule.of(problem, device, fixed_window=False).part_types
        yield from exchange_objections(lanes, self.vector, types, self.warps, device)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry, last = Geometry.of(problem), problem.channels_last
        steps = (self.unroll, 1) if geometry.rank > 1 else (1, self.unroll)
        elements = self.outputs * self.rows * self.columns * self.vector
        relayouts = last and relayout_pays(
            self.outputs * self.vector, self.rows * self.columns, self.warps, 8
        )
        box = Box(self.vector, self.outputs, self.rows, self.columns, *steps, last, relayouts)
        vectors, outs = problem.channels // self.vector, [axis.out for axis in reversed(geometry.axes)]
        outputs = problem.output.size // self.vector
        programs = ceil_div(outputs, self.outputs)
        arguments = {
            **geometry.buffers(self.vector, self.vector),
            "frame": _frame(geometry),
            "lanes": Lanes.of(1, vectors, *outs, vectors),
            # Padding costs no steps, however wide it is.
            "longest": tuple(min(axis.window, ceil_div(axis.size, axis.dilation)) for axis in geometry.axes),
            "RULE": Static(Rule.of(problem, device, fixed_window=False)),
            "BOX": Static(box),
        }
        kernel, wide = "tilewright.ops.pool.gpu.boxes_kernel:pool_boxes", geometry.is_wide(outputs)
        registers = register_cap(self.warps, elements * self.unroll)
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, wide, registers),))
