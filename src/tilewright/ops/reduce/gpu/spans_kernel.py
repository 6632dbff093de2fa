"""The kernel of the `spans` variant. docs/walkthrough.md explains it step by step."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode
from tilewright.backends.gpu.lanes import as_constexpr, offset_of
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.parts import (
    add_anchored,
    as_part,
    as_total,
    empty_part,
    finish,
    merge_along,
)


@triton.jit
def reduce_spans(
    x: tl.tensor,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    length: tl.tensor,
    REDUCER: tl.constexpr,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Reduce ROWS rows of `length` elements in each program. LENGTH is a power of two, at least `length`."""
    # Load the rows as one span of vectors, wherever each row ends.
    first_row = tl.program_id(0).to(outputs.dtype) * ROWS
    lane = tl.arange(0, ROWS * LENGTH // VECTOR)[:, None]
    pointers = x + (first_row // VECTOR * length + lane) * VECTOR + tl.arange(0, VECTOR)[None, :]
    in_span = lane * VECTOR < tl.minimum(outputs - first_row, ROWS) * length
    span = tl.ravel(tl.load(pointers, in_span))

    # Transpose it, so that neighbouring threads hold neighbouring rows and a sum stays within a thread.
    cell = tl.arange(0, ROWS * LENGTH)
    transposed = tl.gather(span, (cell % ROWS) * length.to(tl.int32) + cell // ROWS, 0)
    values = decode(tl.reshape(transposed, (LENGTH, ROWS)), as_constexpr(REDUCER.source))

    # Mask the positions past the end of a row, and reduce the others.
    position = tl.arange(0, LENGTH)[:, None]
    row = first_row + tl.arange(0, ROWS)[None, :]
    neutral = tl.full((), float("-inf") if REDUCER.op == "logsumexp" else REDUCER.neutral, values.dtype)
    values = tl.where(position < length, values, neutral)
    if REDUCER.anchored:
        total = add_anchored(empty_part(row, as_constexpr(REDUCER.total), REDUCER), (values,), 0, REDUCER)
    else:
        total = merge_along(as_part(values, position, REDUCER), 0, REDUCER)

    # Run the epilogue, which stores one result for each row.
    finish(as_total(total, REDUCER), offset_of(row, target), row < outputs, epilogue, REDUCER)
