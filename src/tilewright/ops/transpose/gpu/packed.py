"""The variant for short or odd axes: a program moves a box of any extents, packed without gaps.

The box is read in the input's order and written in the result's, so both arrays get long contiguous accesses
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
from tilewright.ops.transpose.gpu.arguments import has_64bit_offsets, pointers
from tilewright.ops.transpose.matrices import launch_order
from tilewright.ops.transpose.problem import TransposeProblem, WordTranspose

_MAX_BYTES = 32 << 10
_MAX_THREAD_WORDS = 64
_MAX_SLAB_BYTES = 1 << 20


class BoxAxis(NamedTuple):
    """An axis along which boxes follow each other. The last box steps back to end where the axis does."""

    boxes: Any
    extent: Any
    last_start: Any
    source: Any
    target: Any


def _contiguous_words(order: list[Run], box: dict[Run, int]) -> tuple[int, Run | None]:
    """The box's contiguous words in the array with this order of axes, and the axis that ends them."""
    words = 1
    for run in order:
        words *= box[run]
        if box[run] < run.extent:
            return words, run
    return words, None


def choose_box(transpose: WordTranspose, capacity: int) -> dict[Run, int]:
    """The box's extent along each axis. It grows for whichever array has fewer contiguous words."""
    orders = (by_source(transpose.runs), list(transpose.runs))
    box = dict.fromkeys(transpose.runs, 1)
    while True:
        for words, run in sorted(
            (_contiguous_words(order, box) for order in orders), key=lambda pair: pair[0]
        ):
            if run is None:
                return box
            room = capacity // (math.prod(box.values()) // box[run])
            # Cuts that fall between sectors keep both vectors and whole sectors.
            grain = max(1, SECTOR_BYTES // transpose.word)
            grain //= math.gcd(grain, words // box[run])
            grown = min(2 * box[run], room if room < grain else (room // grain) * grain)
            if run.extent <= min(room, 3 * box[run]):
                grown = run.extent
            if grown > box[run] and (grown == run.extent or grown % grain == 0 or grown == 2 * box[run]):
                box[run] = grown
                break
        else:
            return box


def _box_in(
    transpose: WordTranspose, box: dict[Run, int], array: str
) -> tuple[list[Run], tuple[Run, ...], int]:
    """The box in the "source" or "target" array: its axes in order, those merged, and its largest vector."""
    order = [
        run for run in (by_source(transpose.runs) if array == "source" else transpose.runs) if box[run] > 1
    ]
    merged = merge_runs(Run(box[run], getattr(run, array)) for run in order) or (UNIT,)
    starts = [
        getattr(run, array) * math.gcd(box[run], run.extent)
        for run in transpose.runs
        if box[run] < run.extent
    ]
    limit = transpose.load_limit if array == "source" else transpose.store_limit
    vector = (
        limit(merged[0].extent, *(run.source for run in merged[1:]), *starts) if merged[0].source == 1 else 1
    )
    return order, merged, vector


def _read_order(transpose: WordTranspose) -> list[Run]:
    """The input's axes, fastest first and in bytes, if small slabs of it stay in their order; else none."""
    order, slowest = by_source(transpose.runs), transpose.runs[-1]
    slab_bytes = transpose.count // slowest.extent * transpose.word
    if order[-1] != slowest or slab_bytes > _MAX_SLAB_BYTES:
        return []
    return [Run(transpose.word, 1), *(Run(run.extent, run.source * transpose.word) for run in order)]


@dataclass(frozen=True)
class Packed(Instance[TransposeProblem]):
    """The variant in which a program moves `boxes` boxes of up to `words` words, which share offsets."""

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
        if problem.input.size and (nbytes := self.words * problem.in_words.word) > _MAX_BYTES:
            yield f"a box has {nbytes} bytes, and the limit is {_MAX_BYTES}"

    def vectors(self, transpose: WordTranspose, device: Device) -> tuple[int, int]:
        """The words per load and per store."""
        box = choose_box(transpose, self.words)
        per_thread = self.words // (self.warps * device.warp_size)
        load, store = (min(_box_in(transpose, box, array)[2], per_thread) for array in ("source", "target"))
        return load, store

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        transpose = problem.in_words
        box = choose_box(transpose, self.words)
        load, store = self.vectors(transpose, device)
        read_order, reads, _ = _box_in(transpose, box, "source")
        write_order, writes, _ = _box_in(transpose, box, "target")
        # What a step along each axis adds to a word's number in the loaded box.
        slots = {run: math.prod(box[inner] for inner in read_order[:at]) for at, run in enumerate(read_order)}
        # For each axis that the box does not span, the boxes along it.
        counts = {
            Run(ceil_div(run.extent, box[run]), run.source * box[run], run.target * box[run]): run
            for run in transpose.runs
            if box[run] < run.extent
        }
        outer = []
        for count in launch_order(list(counts), reads[0].extent, writes[0].extent):
            run = counts[count]
            outer.append(
                BoxAxis(Divider.of(count.extent), box[run], run.extent - box[run], run.source, run.target)
            )
        while len(outer) < 3:  # problems of different ranks then share a binary
            outer.append(BoxAxis(Divider.of(1), 1, 0, 0, 0))
        programs = ceil_div(volume(counts), self.boxes)
        arguments = {
            **pointers(transpose, load, store),
            "source": digits(padded(reads, 2), "source", load, along=True),
            "target": digits(padded(writes, 2), "source", store, along=True),
            "slots": digits(merge_runs(Run(box[run], slots[run]) for run in write_order), "source"),
            "outer": tuple(outer),
            "size": math.prod(box.values()),
            "count": volume(counts),
            "boxes": self.boxes,
            "WORDS": Static(self.words),
            "LOAD": Static(load),
            "STORE": Static(store),
            "prefetch": plan_prefetch(
                problem.input, _read_order(transpose), programs, device, _MAX_SLAB_BYTES
            ),
        }
        kernel = "tilewright.ops.transpose.gpu.packed_kernel:transpose_packed"
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, has_64bit_offsets(transpose)),))
