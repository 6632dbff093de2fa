"""The instance for a plain call: a pure function of the problem and the device.

Sizes enter only through a few classes, so a stream of different ones compiles few kernels. A thread
spends some 250 instructions outside its loop, so each class gives it at least 32 bytes to read.
"""

from __future__ import annotations

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.reduce.gpu.arguments import vector_limit
from tilewright.ops.reduce.gpu.spans import Spans, has_dense_rows
from tilewright.ops.reduce.gpu.strategies import Blockwise, Split, Threadwise
from tilewright.ops.reduce.problem import ReduceProblem

VARIANTS = (Threadwise, Blockwise, Split, Spans)

_SHORT_RUN = 256  # only runs this short get a class for half-width vectors
_MOST_SPAN_LENGTH = 64
_MOST_WARP_ROW_BYTES = 16 << 10
_FEW_ROWS_PER_CORE = 8
_LANES_TO_FILL_A_CORE = 512
_SHORT_COLUMN = 32


def _rows(problem: ReduceProblem, device: Device) -> Instance:
    itemsize, count, limit = problem.input.dtype.itemsize, problem.count, vector_limit(problem)
    full = VECTOR_BYTES // itemsize
    short_run = bool(problem.reduced) and problem.reduced[0].extent <= _SHORT_RUN
    vector = limit if limit == full or (short_run and 2 * limit == full) else 1
    unroll = 4 if vector > 1 else 8
    if (
        problem.outputs[0].size <= _FEW_ROWS_PER_CORE * device.cores
        or count * itemsize > _MOST_WARP_ROW_BYTES
    ):
        return Split(vector, 1, 4 if vector * itemsize >= 8 else 16, warps=8, terms=256, per_core=4)
    if vector < full and count <= _MOST_SPAN_LENGTH and has_dense_rows(problem):
        length = max(4, next_power_of_two(count))
        rows = min(max(128, 4096 // length), (32 << 10) // (length * itemsize))
        return Spans(rows, length, warps=min(4, rows // 32))
    vectors = next_power_of_two(count // vector)
    if vectors <= 4:
        return Threadwise(vector, 256 if vectors == 1 else 128, vectors)
    if vectors <= 4 * unroll:
        return Blockwise(vector, 32, vectors // 4, terms=4)
    lanes = 16 if vectors <= 16 * unroll and vector > 1 else 32
    return Blockwise(vector, 128 // lanes, unroll, terms=lanes)


def _columns(problem: ReduceProblem, device: Device) -> Instance:
    itemsize, outputs, limit = problem.input.dtype.itemsize, problem.outputs[0].size, vector_limit(problem)
    half = max(2, 8 // itemsize)  # half-width vectors make twice the lanes, with fewer registers each
    vector = half if limit >= half else 1
    if outputs // vector >= _LANES_TO_FILL_A_CORE * device.cores or problem.count <= 8:
        return Threadwise(vector, 128, 2 if problem.count <= 2 else 8)
    if problem.count <= _SHORT_COLUMN:
        return Blockwise(vector, 64, 8, warps=8, terms=4)
    vector = min(8, limit) if limit * itemsize == VECTOR_BYTES else vector
    lanes = min(16 if vector > 1 else 32, next_power_of_two(outputs // vector))
    return Split(vector, lanes, 4 if vector * itemsize >= 8 else 16, warps=8, terms=256 // lanes, per_core=4)


def choose(problem: ReduceProblem, device: Device) -> Instance:
    return _columns(problem, device) if problem.by_columns else _rows(problem, device)
