"""The kernel of the `packed` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide, offset_of
from tilewright.backends.gpu.prefetch_kernel import prefetch_l2


@triton.jit
def _corner(box: tl.tensor, outer: tl.tuple) -> tl.tuple:
    """A box's offsets in the input and in the result. Boxes that overlap write the same words."""
    source, target = tl.zeros_like(box), tl.zeros_like(box)
    for i in tl.static_range(len(outer)):
        box, digit = divide(box, outer[i].boxes)
        start = tl.minimum(digit * outer[i].extent, outer[i].last_start)
        source += start * outer[i].source
        target += start * outer[i].target
    return source, target


@triton.jit
def transpose_packed(
    x: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    slots: tl.tuple,
    outer: tl.tuple,
    size: tl.tensor,
    count: tl.tensor,
    boxes: tl.tensor,
    WORDS: tl.constexpr,
    LOAD: tl.constexpr,
    STORE: tl.constexpr,
    prefetch: tl.tuple,
) -> None:
    """Load each box in the input's order, reorder it through shared memory, and store it in the result's."""
    prefetch_l2(x, prefetch)
    reader = tl.arange(0, WORDS // LOAD)[:, None].to(size.dtype)
    writer = tl.arange(0, WORDS // STORE)[:, None].to(size.dtype)
    read_offsets, write_offsets = offset_of(reader, source), offset_of(writer, target)
    # Lanes past the box's end may name any slot, as long as it exists.
    order = (offset_of(tl.arange(0, WORDS).to(size.dtype), slots) & (WORDS - 1)).to(tl.int32)
    first = tl.program_id(0).to(size.dtype) * boxes
    for box in range(first, tl.minimum(first + boxes, count)):
        read_at, write_at = _corner(tl.cast(box, size.dtype), outer)
        pointers = x + (read_at // LOAD + read_offsets) * LOAD + tl.arange(0, LOAD)[None, :]
        words = tl.gather(tl.ravel(tl.load(pointers, reader * LOAD < size)), order, 0)
        pointers = y + (write_at // STORE + write_offsets) * STORE + tl.arange(0, STORE)[None, :]
        tl.store(pointers, tl.reshape(words, pointers.shape), writer * STORE < size)
