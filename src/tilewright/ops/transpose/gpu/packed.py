"""The variant for short or odd axes: a program moves a box of any extents, packed without gaps.

The box is read in the input's order and written in the result's, so both sides see long stretches
even where no single axis is long, and vectors may cross the ends of rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import GATHERING_WARPS, SECTOR_BYTES
from tilewright.backends.gpu.prefetch import plan_prefetch
from tilewright.core.axes import UNIT, Run, by_source, digits, merge_runs, padded, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Program, Static
from tilewright.ops.transpose.gpu.arguments import needs_64bit, pointers
from tilewright.ops.transpose.problem import Moves, TransposeProblem
from tilewright.ops.transpose.sides import interleaved

_MAX_BYTES = 32 << 10
_MAX_THREAD_WORDS = 64
_MAX_SLAB_BYTES = 1 << 20


class Outer(NamedTuple):
    """An axis along which boxes follow each other. The last box steps back to end where the axis does."""

    boxes: Any
    extent: Any
    last_start: Any
    source: Any
    target: Any


def _stretch(order: list[Run], box: dict[Run, int]) -> tuple[int, Run | None]:
    """The words that the box holds in a row on one side, and the axis that cuts the row short."""
    words = 1
    for run in order:
        words *= box[run]
        if box[run] < run.extent:
            return words, run
    return words, None


def choose_box(moves: Moves, capacity: int) -> dict[Run, int]:
    """The box's extent along each axis. It grows on whichever side has the shorter stretch."""
    orders, box = (by_source(moves.runs), list(moves.runs)), dict.fromkeys(moves.runs, 1)
    while True:
        for stretch, run in sorted((_stretch(order, box) for order in orders), key=lambda pair: pair[0]):
            if run is None:
                return box
            room = capacity // (math.prod(box.values()) // box[run])
            # Cuts that fall between sectors keep both vectors and whole sectors.
            grain = max(1, SECTOR_BYTES // moves.word)
            grain //= math.gcd(grain, stretch // box[run])
            grown = min(2 * box[run], room if room < grain else room // grain * grain)
            grown = run.extent if run.extent <= min(room, 3 * box[run]) else grown
            if grown > box[run] and (grown == run.extent or grown % grain == 0 or grown == 2 * box[run]):
                box[run] = grown
                break
        else:
            return box


def _side(moves: Moves, box: dict[Run, int], side: str) -> tuple[list[Run], tuple[Run, ...], int]:
    """The box's axes in one side's order, the same merged, and the widest vector there."""
    order = [run for run in (by_source(moves.runs) if side == "source" else moves.runs) if box[run] > 1]
    merged = merge_runs(Run(box[run], getattr(run, side)) for run in order) or (UNIT,)
    starts = [
        getattr(run, side) * math.gcd(box[run], run.extent) for run in moves.runs if box[run] < run.extent
    ]
    limit = moves.load_limit if side == "source" else moves.store_limit
    vector = (
        limit(merged[0].extent, *(run.source for run in merged[1:]), *starts) if merged[0].source == 1 else 1
    )
    return order, merged, vector


def _read_order(moves: Moves) -> list[Run]:
    """The input's axes, fastest first and in bytes, if small slabs of it stay in their order; else none."""
    order, slowest = by_source(moves.runs), moves.runs[-1]
    slab_bytes = moves.count // slowest.extent * moves.word
    if order[-1] != slowest or slab_bytes > _MAX_SLAB_BYTES:
        return []
    return [Run(moves.word, 1), *(Run(run.extent, run.source * moves.word) for run in order)]


@dataclass(frozen=True)
class Packed(Instance[TransposeProblem]):
    """A box has at most `words` words. A program moves `boxes` of them, and works out their offsets once."""

    variant = "packed"
    pattern = "transpose_packed_n{words}_b{boxes}_w{warps}"
    writes_strided = True

    words: int = knob(2048, powers_of_two(1 << 15))
    boxes: int = knob(1, range(1, 65))
    warps: int = knob(4, GATHERING_WARPS)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(1024), cls(4096, 1, 8), cls(4096, 4, 8))

    def objections(self, problem: TransposeProblem, device: Device) -> Iterable[str]:
        threads = self.warps * device.warp_size
        if not threads <= self.words <= threads * _MAX_THREAD_WORDS:
            yield f"{threads} threads share {self.words} words, and each must have 1 to {_MAX_THREAD_WORDS}"
        if problem.input.size and (nbytes := self.words * problem.moves.word) > _MAX_BYTES:
            yield f"a box has {nbytes} bytes, and the limit is {_MAX_BYTES}"

    def vectors(self, moves: Moves, device: Device) -> tuple[int, int]:
        """Words per load and per store."""
        box, per_thread = choose_box(moves, self.words), self.words // (self.warps * device.warp_size)
        return min(_side(moves, box, "source")[2], per_thread), min(
            _side(moves, box, "target")[2], per_thread
        )

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        moves = problem.moves
        box, (load, store) = choose_box(moves, self.words), self.vectors(moves, device)
        read_order, reads, _ = _side(moves, box, "source")
        write_order, writes, _ = _side(moves, box, "target")
        slots = {run: math.prod(box[inner] for inner in read_order[:at]) for at, run in enumerate(read_order)}
        counts = {
            Run(ceil_div(run.extent, box[run]), run.source * box[run], run.target * box[run]): run
            for run in moves.runs
            if box[run] < run.extent
        }
        outer = tuple(
            Outer(Divider.of(count.extent), box[run], run.extent - box[run], run.source, run.target)
            for count in interleaved(list(counts), reads[0].extent, writes[0].extent)
            for run in [counts[count]]
        )
        programs = ceil_div(volume(counts), self.boxes)
        arguments = {
            **pointers(moves, load, store),
            "source": digits(padded(reads, 2), "source", load, along=True),
            "target": digits(padded(writes, 2), "source", store, along=True),
            "slots": digits(merge_runs(Run(box[run], slots[run]) for run in write_order), "source"),
            "outer": outer + (Outer(Divider.of(1), 1, 0, 0, 0),) * (3 - len(outer)),
            "size": math.prod(box.values()),
            "count": volume(counts),
            "boxes": self.boxes,
            "WORDS": Static(self.words),
            "LOAD": Static(load),
            "STORE": Static(store),
            "prefetch": plan_prefetch(problem.input, _read_order(moves), programs, device, _MAX_SLAB_BYTES),
        }
        kernel = "tilewright.ops.transpose.gpu.packed_kernel:transpose_packed"
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, needs_64bit(moves)),))
