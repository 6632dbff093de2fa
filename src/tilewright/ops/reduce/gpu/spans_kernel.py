"""The kernel of the `spans` variant. docs/walkthrough.md explains it step by step."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import offset_of
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.epilogue import finish
from tilewright.ops.reduce.gpu.parts import as_total, reduce_columns


@triton.jit
def reduce_spans(
    x: tl.tensor,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    length: tl.tensor,
    REDUCTION: tl.constexpr,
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
    columns = tl.reshape(transposed, (LENGTH, ROWS))

    # Mask the positions past the end of a row, and reduce the others.
    position = tl.arange(0, LENGTH)[:, None]
    row = first_row + tl.arange(0, ROWS)[None, :]
    total = reduce_columns(columns, position < length, position, row, REDUCTION)

    # Run the epilogue, which stores one result for each row.
    finish(as_total(total, REDUCTION), offset_of(row, target), row < outputs, epilogue, REDUCTION)
