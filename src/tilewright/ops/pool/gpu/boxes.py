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
from tilewright.ops.pool.gpu.arguments import Geometry, LaneDividers, PoolParams
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem

_MAX_THREAD_ELEMENTS = 256


@dataclass(frozen=True)
class BoxShape:
    """The compile-time shape of a program's work. A lane loads `unroll_h` x `unroll_w` taps a step."""

    vector: int
    outputs: int
    rows: int
    columns: int
    unroll_h: int
    unroll_w: int
    channels_last: bool
    relayouts: bool


def _params(geometry: Geometry) -> PoolParams:
    """The kernel's parameters. Windows are passed at run time, since adaptive ones change with the image."""
    params = geometry.params(fixed_window=True)
    present = list(zip("dhw", geometry.axes, strict=True))[-geometry.rank :]
    axes = {name: getattr(params, name)._replace(window=a.window, stride=a.stride) for name, a in present}
    return params._replace(**axes, divisor=Scalar(geometry.divisor, "int64"))


@dataclass(frozen=True)
class Boxes(Instance[PoolProblem]):
    """The variant in which `rows` x `columns` lanes share each of a program's `outputs` windows."""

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
        lanes = self.outputs * self.rows * self.columns
        threads = self.warps * device.warp_size
        if (held := lanes * self.vector * self.unroll // threads) > _MAX_THREAD_ELEMENTS:
            yield f"a thread would hold {held} elements, and the limit is {_MAX_THREAD_ELEMENTS}"
        yield from Geometry.of(problem).channel_vector_objections(self.vector)
        types = GpuWindowReducer.of(problem, device, fixed_window=True).part_types
        yield from exchange_objections(lanes, self.vector, types, self.warps, device)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry = Geometry.of(problem)
        unrolls = (self.unroll, 1) if geometry.rank > 1 else (1, self.unroll)
        elements = self.outputs * self.rows * self.columns * self.vector
        relayouts = problem.channels_last and relayout_pays(
            self.outputs * self.vector, self.rows * self.columns, self.warps, 8
        )
        box = BoxShape(
            self.vector, self.outputs, self.rows, self.columns, *unrolls, problem.channels_last, relayouts
        )
        vectors = problem.channels // self.vector
        outs = [axis.out for axis in reversed(geometry.axes)]
        outputs = problem.output.size // self.vector
        programs = ceil_div(outputs, self.outputs)
        arguments = {
            **geometry.buffers(self.vector, self.vector),
            "params": _params(geometry),
            "dividers": LaneDividers.of(1, vectors, *outs, vectors),
            # Padding costs no steps, however wide it is.
            "max_taps": tuple(min(axis.window, ceil_div(axis.size, axis.dilation)) for axis in geometry.axes),
            "REDUCER": Static(GpuWindowReducer.of(problem, device, fixed_window=True)),
            "BOX": Static(box),
        }
        kernel = "tilewright.ops.pool.gpu.boxes_kernel:pool_boxes"
        wide = geometry.has_64bit_offsets(outputs)
        registers = register_cap(self.warps, elements * self.unroll)
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, wide, registers),))
