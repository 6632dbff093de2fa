"""The kernel of the `spans` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode
from tilewright.backends.gpu.lanes import as_constexpr, offset_of
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.parts import (
    add_anchored,
    as_part,
    empty_part,
    finish,
    merge_along,
    widened,
)


@triton.jit
def reduce_spans(
    x: tl.tensor,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    length: tl.tensor,
    RULE: tl.constexpr,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(outputs.dtype) * ROWS
    lane = tl.arange(0, ROWS * LENGTH // VECTOR)[:, None]
    pointers = x + (first // VECTOR * length + lane) * VECTOR + tl.arange(0, VECTOR)[None, :]
    span = tl.ravel(tl.load(pointers, lane * VECTOR < tl.minimum(outputs - first, ROWS) * length))

    # Neighbouring threads take neighbouring rows, so most of each sum stays within one thread.
    slot = tl.arange(0, ROWS * LENGTH)
    dealt = tl.gather(span, slot % ROWS * length.to(tl.int32) + slot // ROWS, 0)
    values = decode(tl.reshape(dealt, (LENGTH, ROWS)), as_constexpr(RULE.source))
    position, output = tl.arange(0, LENGTH)[:, None], first + tl.arange(0, ROWS)[None, :]
    missing = tl.full((), float("-inf") if RULE.op == "logsumexp" else RULE.neutral, values.dtype)
    values = tl.where(position < length, values, missing)
    if RULE.anchored:
        total = add_anchored(empty_part(output, as_constexpr(RULE.total), RULE), (values,), 0, RULE)
    else:
        total = merge_along(as_part(values, position, RULE), 0, RULE)
    finish(widened(total, RULE), offset_of(output, target), output < outputs, epilogue, RULE)
